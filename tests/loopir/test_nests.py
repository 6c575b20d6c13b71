import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

import fusionviz
from fusionviz import FusionvizError, Kernel, Schedule
from fusionviz.cost.rules import cost_model
from fusionviz.execute.verification import error_between, starting_values
from fusionviz.ir.graph import build_graph
from fusionviz.ir.op import OpSpec
from fusionviz.ir.tensor import Tensor
from fusionviz.loopir.nodes import Within
from fusionviz.loopir.scopes import LoopScopes
from fusionviz.ops import OPS, elementwise, reduction
from fusionviz.ops.evaluation import evaluate
from fusionviz.render.export.loops import kernel_loops, schedule_loops
from tests.support.graphs import NODE_LIST, ROOT, UNIT, graph_of, worked
from tests.support.onnx_export import assert_same_in_onnx_runtime, exported
from tests.support.op_cases import CASES, one_op, plain_case
from tests.support.printed import run_printed
from tests.support.random_attention import random_attention
from tests.support.random_graphs import random_graph


def priced(graph, *kernels, hardware=UNIT):
    model = cost_model(graph, hardware)
    return model.dataflow(Schedule(kernels)), model.price(Schedule(kernels))


def printed(graph, tile, depth=None, hardware=UNIT):
    return kernel_loops(*priced(graph, Kernel(tuple(graph.op), tile, depth), hardware=hardware), 0).text


def test_a_ragged_matmul_hoists_what_the_inner_loop_does_not_move():
    graph = graph_of({"x": (10, 6), "w": (6, 8)}, "h matmul x w", "y relu h", dtype="float32")
    assert (
        printed(graph, (4, 4))
        == """\
tensor x: float32[10, 6]  # slow memory
tensor w: float32[6, 8]  # slow memory
tensor y: float32[10, 8]  # slow memory
buffer x_tile: float32[4, 6]  # fast memory
buffer w_tile: float32[6, 4]  # fast memory
buffer h: float32[4, 4]  # fast memory
buffer y_tile: float32[4, 4]  # fast memory

for i0 in range(3):
  load x_tile = x[4*i0 : min(4*i0 + 4, 10), 0 : 6]
  for i1 in range(2):
    load w_tile = w[0 : 6, 4*i1 : 4*i1 + 4]
    produce h[d0 in 4*i0 : min(4*i0 + 4, 10), d1 in 4*i1 : 4*i1 + 4]:  # matmul
      h[d0, d1] = sum(x_tile[d0, r0] * w_tile[r0, d1] for r0 in 0 : 6)
    produce y_tile[d0 in 4*i0 : min(4*i0 + 4, 10), d1 in 4*i1 : 4*i1 + 4]:  # relu
      y_tile[d0, d1] = max(h[d0, d1], 0)
    store y[4*i0 : min(4*i0 + 4, 10), 4*i1 : 4*i1 + 4] = y_tile"""
    )
    on_cores = printed(graph, (4, 4), hardware=replace(UNIT, cores=2))
    assert "\n  parallel for i1 in range(2):\n    load x_tile" in on_cores


@pytest.mark.parametrize(
    ("mode", "dtype", "lines"),
    [
        (
            "max",
            "float32",
            [
                "y_tile[d0] = -inf",
                "y_tile[d0] = max(y_tile[d0], max(x_tile[d0, r0] for r0 in 4*k0 : 4*k0 + 4))",
            ],
        ),
        (
            "mean",
            "int8",
            [
                "y_sum[d0] += sum(int64(x_tile[d0, r0]) for r0 in 4*k0 : 4*k0 + 4)",
                "y_tile[d0] = int8(int32(quotient(y_sum[d0], 8)))",
            ],
        ),
    ],
)
def test_a_sliced_reduction_combines_in_its_own_way(mode, dtype, lines):
    text = printed(
        graph_of({"x": (2, 8)}, ("y reduce x", {"mode": mode, "keepdims": False}), dtype=dtype), (2,), 4
    )
    assert set(lines) <= {line.strip() for line in text.splitlines()}


def test_a_nest_is_as_long_for_a_trillion_tiles_as_for_four():
    few, many = (printed(graph_of({"x": (size, size)}, "y relu x"), (1, 1)) for size in (2, 10**6))
    assert re.sub(r"\b2\b", "1000000", few) == many


def assert_text_computes_the_result(graph, tile, depth, split=None, hardware=UNIT):
    kernel = Kernel(tuple(graph.op), tile, depth, split=split)
    values = starting_values(graph, None, 0, [])
    with np.errstate(all="ignore"):
        found = run_printed(kernel_loops(*priced(graph, kernel, hardware=hardware), 0).text, values)
        for op in graph.typed.ops:
            values[op.name] = evaluate(op, [values[name] for name in op.inputs])
    for name in graph.outputs:
        result = np.reshape([found[name][at] for at in np.ndindex(values[name].shape)], values[name].shape)
        assert error_between(result, values[name]) < 1e-6, graph.name


def test_the_text_alone_is_enough_to_compute_every_kind_of_op():
    for case in (case for case in CASES if case[0] != "reshape"):  # Alone, a reshape is free.
        graph = one_op(*case)
        assert_text_computes_the_result(graph, (3,) * len(graph.ops[0].result.shape), 3)


@pytest.mark.parametrize("batch", range(2))
def test_the_text_alone_is_enough_to_compute_a_random_kernel(batch):
    graphs = [random_graph(seed, most_ops=6) for seed in range(60 * batch, 60 * batch + 60)]
    graphs = [graph for graph in graphs if not graph.opaque_ops]
    assert len(graphs) > 40
    for number, graph in enumerate(graphs):
        assert_text_computes_the_result(graph, 1 + number % 4, None)


@pytest.mark.parametrize("split", [None, 3])
def test_the_text_alone_is_enough_to_compute_streamed_rows_and_splits(split):
    graphs = [graph for seed in range(50) if not (graph := random_graph(seed, most_ops=6)).opaque_ops]
    for number, graph in enumerate(graphs):
        assert_text_computes_the_result(graph, 1 + number % 4, 2, split, replace(UNIT, gpu_rules=True))


def test_the_text_alone_is_enough_to_compute_masked_attention():
    for graph, schedule in map(random_attention, range(20)):
        (kernel,), hardware = schedule.kernels, replace(UNIT, gpu_rules=True)
        assert_text_computes_the_result(graph, kernel.tile, kernel.depth, kernel.split, hardware)


def test_the_text_alone_is_enough_to_compute_attention_online():
    graph = graph_of(
        {"q": (4, 3), "k": (3, 7), "v": (7, 3)},
        "s matmul q k",
        "p softmax s",
        "o matmul p v",
        dtype="float32",
    )
    assert "online" in printed(graph, (2, 3), 3)
    assert_text_computes_the_result(graph, (2, 3), 3)


def test_names_become_identifiers_and_are_otherwise_quoted():
    names = ["for", "d0", "a\nimport os", "a import os", "9", "ü", "exp", "x\x1b[2J"]
    specs = [OpSpec(name, "relu", [source]) for source, name in pairwise(names)]
    text = printed(build_graph("g", [Tensor("for", (2,))], [], specs), (1,))
    declared = re.findall(r"^(?:tensor|buffer) (.*?):", text, re.MULTILINE)
    assert len(set(declared)) == len(declared) == 10 and all(map(str.isidentifier, declared))
    assert all(repr(name) in text for name in names) and text.replace("\n", "").isprintable()
    assert run_printed(text, {"t_for": np.array([-1, 2])})["x_2J"] == {(0,): 0, (1,): 2}


def test_a_kernel_without_a_nest_says_why():
    graph = graph_of(
        {"x": (4,)}, ("r reshape x", {"shape": [2, 2]}), "s sort r", "y pointwise s", dtype="float32"
    )
    flow, cost = priced(graph, *(Kernel((name,)) for name in graph.op))
    text = schedule_loops(flow, cost)
    assert "# K1 has no loop nest: it only renames" in text and "# K2 has no loop nest: an opaque op" in text
    assert "y_tile[d0, d1] = pointwise(s_tile[d0, d1])" in text
    listed = fusionviz.load(NODE_LIST / "long-skip.json")
    with pytest.raises(FusionvizError, match="a node list declares the result of '0'"):
        kernel_loops(*priced(listed, *(Kernel((name,)) for name in listed.op)), 0)


def test_a_load_that_is_hoisted_too_far_does_not_verify(monkeypatch):
    graph, place = graph_of({"x": (4, 4)}, "y relu x"), LoopScopes._placement

    def only_at_first(self, tiled):
        scope, conditions = place(self, tiled)
        return scope, conditions if tiled.bounds else (Within(self._step(scope), 0, 1),)

    monkeypatch.setattr(LoopScopes, "_placement", only_at_first)
    with pytest.raises(FusionvizError, match="reads 'x' outside the region that is in its buffer"):
        fusionviz.verify(graph, Schedule([Kernel(("y",), 2)]), hardware=UNIT)


def test_the_manual_shows_what_is_printed_and_its_new_ops_work(monkeypatch):
    (nest,), (entry, mode) = (
        re.findall("```text\n(.*?)\n```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)
        for page in ("architecture.md", "contributing.md")
    )
    assert printed(worked("matmul"), 128).endswith(f"\n\n{nest}")
    monkeypatch.setitem(OPS, "softsign", eval(entry, vars(elementwise)))
    graph = one_op(*plain_case("softsign"))
    assert fusionviz.verify(graph).ok
    assert_same_in_onnx_runtime(graph, exported(graph))
    monkeypatch.setitem(reduction.REDUCE_MODES, *eval(f"{{{mode}}}", vars(reduction)).popitem())
    graph = one_op("reduce", [(5, 7)], {"mode": "range"})
    assert fusionviz.verify(graph, Schedule([Kernel(("y",), 2, 2, split=3)]), hardware=UNIT).problems == []
    assert_same_in_onnx_runtime(graph, exported(graph))
