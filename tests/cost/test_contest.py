import json
import random
from contextlib import suppress
from itertools import product
from math import ceil

import pytest

import fusionviz
from fusionviz import FusionvizError, Kernel, Schedule
from fusionviz.cost.rules import cost_model
from fusionviz.formats.contest import read_problem, read_solution
from fusionviz.search.bound import lower_bound
from tests.support.contest import contest_graph, random_problem, walk_solution
from tests.support.models import contest


def priced(problem, solution):
    graph = read_problem(problem, "test")
    return fusionviz.evaluate(graph, read_solution(solution, graph))


def test_the_statements_twelve_examples():
    examples = json.loads((contest() / "worked-examples.json").read_text())
    assert len(examples) == 12
    for example in examples:
        cost = priced(example["problem"], example["solution"])
        assert cost.feasible == (example["expected"] != "out of memory")
        if cost.feasible:
            assert [kernel.latency for kernel in cost.kernels] == pytest.approx(
                example["expected"], rel=1e-12
            )


def test_the_top_solvers_solutions_give_their_records():
    records = json.loads((contest() / "best-known.json").read_text())
    paths = sorted((contest() / "solutions").glob("*.json"))
    assert paths
    for path in paths:
        graph = fusionviz.load(contest() / "benchmarks" / path.name)
        cost = fusionviz.evaluate(graph, fusionviz.load_schedule(path, graph))
        assert cost.feasible
        assert round(cost.latency, 1) == records[path.stem]["best_of_top_two"]


def random_subgraph_solution(problem, rng):
    """All ops in one subgraph, with a tile whose sides often equal its depth, so that slices coincide."""
    depth = rng.choice([1, 1, 2, 3, 4, 8])
    width, height = (rng.choice([depth, depth, 1, 2, 5, 8]) for _ in "wh")
    read = {tensor for sources in problem["inputs"] for tensor in sources}
    outputs = [tensor for (tensor,) in problem["outputs"] if tensor not in read]
    rows = max(ceil(problem["heights"][tensor] / height) for tensor in outputs)
    columns = max(ceil(problem["widths"][tensor] / width) for tensor in outputs)
    tiles = list(product(range(rows), range(columns)))
    key = rng.choice(
        [
            lambda row, column: (row, column),
            lambda row, column: (column, row),
            lambda row, column: (row, -column if row % 2 else column),
            lambda row, column: (column, -row if column % 2 else row),
            lambda row, column: (-row, column),
            lambda row, column: (row // 2, rng.random()),
        ]
    )
    return {
        "subgraphs": [list(range(len(problem["inputs"])))],
        "granularities": [[width, height, depth]],
        "tensors_to_retain": [[]],
        "traversal_orders": [
            [row * columns + column for row, column in sorted(tiles, key=lambda at: key(*at))]
        ],
    }


def test_the_closed_form_equals_a_walk_of_every_step():
    compared = 0
    for seed in range(1200):
        problem = random_problem(seed, 1 + seed % 5)
        solution = random_subgraph_solution(problem, random.Random(seed))
        with suppress(FusionvizError):
            (kernel,) = priced(problem, solution).kernels
            ((latency, *counts),) = walk_solution(problem, solution)
            assert kernel.latency == pytest.approx(latency, rel=1e-9), seed
            assert [kernel.bytes_loaded, kernel.bytes_stored, kernel.peak_fast_bytes] == counts, seed
            graph = read_problem(problem, "test")
            model = cost_model(graph, graph.hardware)
            assert lower_bound(model) <= latency * (1 + 1e-9), seed
            floor = model.kernel_floor(kernel.ops)
            assert floor.compute_time <= kernel.compute_time * (1 + 1e-9), seed
            assert all(size <= kernel.tensors[name].loaded_bytes for name, size in floor.loaded_bytes.items())
            assert sum(floor.buffer_bytes.values()) <= kernel.peak_fast_bytes, seed
            compared += 1
    assert compared > 500


def test_a_billion_steps_are_not_walked():
    graph = contest_graph([(4096, 4096)] * 2, ("M", 4096, 0, 1), bandwidth=1)
    cost = fusionviz.evaluate(graph, Schedule([Kernel(("0",), (1, 1), 1)]))
    # Each step loads two elements and computes for one cycle; each tile's last also writes one.
    assert cost.latency == 4096**2 * (2 * 4096 + 1)


@pytest.mark.parametrize("seed", range(12))
def test_the_automatic_tile_is_as_fast_as_any(seed):
    graph = read_problem(random_problem(seed, 1 + seed % 2, extents=(4, 8, 12), native=4), "test")
    model, ops = cost_model(graph, graph.hardware), tuple(graph.op)
    latencies = []
    for height, width, depth, order in product(*[range(1, 5)] * 3, ("snake", "column-snake")):
        with suppress(FusionvizError):
            cost = model.price_kernel(Kernel(ops, (height, width), depth, order=order))
            latencies += [cost.latency] * cost.fits
    if latencies:
        assert model.price_kernel(Kernel(ops)).latency == pytest.approx(min(latencies))
    else:
        with pytest.raises(FusionvizError):
            model.price_kernel(Kernel(ops))


# 0 = relu(t0); 1 = 0 @ t1; 2 = relu(1); 3 = 1 + 2; 4 = relu(t2), on its own.
CHAIN = contest_graph(
    [(64, 64), (64, 256), (8, 8)], ("P", 1, 0), ("M", 1, 3, 1), ("P", 1, 4), ("P", 1, 4, 5), ("P", 1, 2)
)


def kernels(*specs):
    return [Kernel(tuple(spec)) if isinstance(spec, str) else spec for spec in specs]


@pytest.mark.parametrize(
    ("specs", "reason"),
    [
        (("0", "1", "23"), "no kernel computes '4'"),
        (("1", "0", "23", "4"), "K1: it reads '0', which no earlier kernel computes"),
        (("0", "1", "32", "4"), "K3: it lists '3' before '2'"),
        (("0", "1", "234"), "K3: it is not connected"),
        (("0", "12", "3", "4"), "K3: it reads '1', which is ephemeral in K2"),
        (("0", Kernel(("1",), retain=("1",)), "2", "3", "4"), "K4: it reads '1', which K2 retains"),
        (("0", Kernel(("1",), retain=("0",)), "23", "4"), "K2 does not compute '0'"),
        (("0", "1", "23", Kernel(("4",), retain=("4",))), "'4' is an output of the graph, which K4 retains"),
        (
            ("0", Kernel(("1",), (64, 256), 64), "23", "4"),
            "K2: its tile's width of 256 is above the native 128",
        ),
        (("0", "1", Kernel(("2", "3"), (8, 8), 129), "4"), "K3: its depth of 129 is above the native 128"),
        (("0", Kernel(("1",), (64, 64), 128), "23", "4"), "K2: its depth of 128 is above K = 64"),
        ((Kernel(("0", "1"), (64, 32), 64), "23", "4"), "width must be at least K = 64, not 32"),
        (("0", Kernel(("1",), (64, 128), 64, order=(0, 0)), "23", "4"), "each tile from 0 to 1 once"),
    ],
)
def test_each_broken_rule_is_named(specs, reason):
    with pytest.raises(FusionvizError, match=reason):
        fusionviz.evaluate(CHAIN, Schedule(kernels(*specs)))


def test_a_pointwise_op_cannot_feed_a_sum_longer_than_native():
    graph = contest_graph([(64, 256), (256, 64)], ("P", 1, 0), ("M", 1, 2, 1))
    with pytest.raises(FusionvizError, match="width K = 256, but the native width is 128"):
        fusionviz.evaluate(graph, Schedule(kernels("01")))


def test_a_retained_tensor_fills_the_next_kernel_even_if_that_does_not_read_it():
    schedule = Schedule(kernels("0", Kernel(("1", "2"), retain=("1",)), Kernel(("4",), (8, 8)), "123"))
    cost = fusionviz.evaluate(CHAIN, schedule)
    assert cost.kernels[2].peak_fast_bytes == 64 * 256 + 2 * 8 * 8
    assert cost.warnings == ("K2 retains '1', which the next kernel does not read",)


def test_the_automatic_tile_divides_a_ragged_extent_evenly():
    # Nine tiles take the 272 x 272 elements in and out at 20 a cycle, and hide their compute only if even.
    graph = contest_graph([(272, 272)], ("P", 800, 0), bandwidth=20)
    assert fusionviz.evaluate(graph).latency == pytest.approx(2 * 272**2 / 20)
