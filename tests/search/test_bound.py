"""The search's lower bound: no schedule beats it, and it counts what can be worked out by hand."""

from dataclasses import replace

import pytest

import fusionviz
from fusionviz import Hardware, Kernel, Schedule
from fusionviz.cost.rules import cost_model
from fusionviz.generate import generate
from fusionviz.search.bound import lower_bound
from tests.support.bounds import GRAPHS, floors_and_prices
from tests.support.graphs import graph_of, price
from tests.support.random_graphs import (
    random_device,
    random_gpu,
    random_graph,
    random_hardware,
    random_schedule,
    with_random_splits,
)

# Only arithmetic takes time, and a flop takes a cycle.
FLOPS = Hardware(10**9, 1e12, 0, 8, 1, 1)
FIRST_ROW = {"axes": [0], "starts": [0], "ends": [1]}


def bound(graph, hardware=FLOPS):
    return lower_bound(cost_model(graph, hardware))


def test_no_random_schedule_beats_the_bound_and_no_kernel_its_floor():
    for seed in range(500):
        graph, hardware = random_graph(seed), random_hardware(seed)
        model = cost_model(graph, hardware)
        cost = model.price(random_schedule(graph, hardware, seed))
        assert lower_bound(model) <= cost.latency * (1 + 1e-9), seed
        for kernel in (kernel for kernel in cost.kernels if not kernel.is_free):
            assert model.kernel_floor(graph.in_order(kernel.ops)).compute_time <= kernel.compute_time * (
                1 + 1e-9
            ), seed


def test_the_bound_worked_by_hand():
    graph = graph_of({"x": (10, 10)}, "a relu x", "b matmul a w", "c relu b", weights={"w": (10, 20)})
    # Two launches; then 100 + 200 bytes in and 200 out, or 300 flops and 4,000 of the matmul's.
    assert lower_bound(cost_model(graph, Hardware(1000, 0.5, 7, 2, 100, 100))) == 14 + 1000
    assert lower_bound(cost_model(graph, Hardware(1000, 50, 7, 2, 10, 3))) == pytest.approx(14 + 400 + 100)


@pytest.mark.parametrize("kind", GRAPHS)
def test_no_schedule_on_a_gpu_beats_the_bound_and_no_kernel_its_floor(kind):
    pairs = [(seed, *pair) for seed in range(40) for pair in floors_and_prices(GRAPHS[kind](seed), seed)]
    assert len(pairs) > 200
    assert [seed for seed, floor, price in pairs if floor > price * (1 + 1e-9)] == []


def test_work_ahead_of_a_slice_counts_as_far_as_the_slice_needs_it():
    """One query needs all ten keys: 10 rows of k, and one row each of q and s."""
    ops = "q matmul x w", "k matmul x w", ("s matmul q k", {"transpose_b": True}), ("y slice s", FIRST_ROW)
    graph = graph_of({"x": (10, 4)}, *ops, weights={"w": (4, 4)})
    assert bound(graph) == pytest.approx(2 * (10 * 4 * 4 + 4 * 4 + 10 * 4))


def test_work_that_cannot_share_a_kernel_with_the_slice_counts_whole():
    graph = graph_of({"x": (10, 4)}, "a relu x", "b relu a", "c relu b", ("y slice c", FIRST_ROW))
    assert bound(graph) == pytest.approx(3 * 4)
    assert bound(graph, replace(FLOPS, max_fusion_depth=3)) == pytest.approx(40 + 2 * 4)


def test_the_rows_that_a_gather_picks_are_read():
    graph = graph_of({"at": (3,)}, "rows gather table at", "y relu rows", weights={"table": (100, 8)})
    assert bound(graph, Hardware(1000, 1, 0, 8, 1e12, 1e12)) == pytest.approx(3 + 3 * 8 + 3 * 8)


@pytest.mark.parametrize(("depth", "launches"), [(8, 1), (2, 2)])
def test_each_launch_and_each_matmul_of_a_chain_waits_for_memory_once(depth, launches):
    gpu = Hardware(10**6, 1e12, 100, depth, 1e12, 1e12, cores=4, gpu_rules=True, memory_latency=30)
    ops = "a matmul x w", "b matmul a w", "beside matmul x w", "c matmul b beside"
    graph = graph_of({"x": (4, 4)}, *ops, weights={"w": (4, 4)})
    assert bound(graph, gpu) == pytest.approx(launches * (100 + 30) + 3 * 30)


@pytest.mark.parametrize("mask", [{"causal": True}, {"window": 64}])
def test_masked_attention_still_loads_every_key_and_value_once(mask):
    graph = generate("attention", {"sequence": 1024, "heads": 2, "head_size": 64, "dtype": "float16", **mask})
    cost = price(graph, Kernel(tuple(graph.op), (1, 64, 64), 64), hardware="h100").kernels[0]
    assert [cost.tensors[name].loaded_bytes for name in ("key", "value")] == [2 * 1024 * 64 * 2] * 2


def test_a_tile_that_is_no_power_of_two_beats_the_proof_but_not_the_bound():
    graph = graph_of({"x": (768, 2048), "w": (2048, 1000)}, "h matmul x w", dtype="float16")
    found = fusionviz.explain(graph, "search", hardware="h100")
    by_hand = fusionviz.evaluate(graph, Schedule([Kernel(("h",), (60, 128), 64)]), hardware="h100")
    assert found.optimal
    assert (
        found.lower_bound
        <= by_hand.latency
        < fusionviz.evaluate(graph, found.schedule, hardware="h100").latency
    )


@pytest.mark.parametrize("seed", range(30))
def test_the_bound_that_a_search_reports_is_below_schedules_with_any_tiles(seed):
    graph, hardware = random_graph(seed, 3), (random_hardware, random_device, random_gpu)[seed % 3](seed)
    reported = fusionviz.explain(graph, "search", hardware=hardware, iterations=2000).lower_bound
    schedules = [with_random_splits(random_schedule(graph, hardware, each), each) for each in range(20)]
    schedules += [random_schedule(graph, hardware, each) for each in range(20)]
    assert reported <= min(
        fusionviz.evaluate(graph, each, hardware=hardware).latency for each in schedules
    ) * (1 + 1e-9)
