"""Views are not kernels, and no fuser keeps a kernel for which a GPU has no good tile."""

import pytest

import fusionviz
from fusionviz.analysis.replay import groups_after
from fusionviz.cost.rules import cost_model
from fusionviz.fusers.registry import BUILT_IN
from tests.support.graphs import fused, graph_of, groups
from tests.support.llama import LLAMA_3_8B, llama

FRAMEWORKS = ("greedy", "patterns", "tvm", "xla", "inductor")
ROWS = {"starts": [0], "ends": [16]}


@pytest.mark.parametrize("fuser", FRAMEWORKS)
def test_a_transposed_weight_goes_into_each_matmul_that_reads_it(fuser):
    fusion = fused(fuser, "t transpose w", "a matmul x t", "e exp z", "b matmul e t")
    matmuls = [set(kernel.ops) for kernel in fusion.schedule.kernels if set(kernel.ops) != {"e"}]
    assert all("t" in ops and ops & {"a", "b"} for ops in matmuls)


@pytest.mark.parametrize("fuser", FRAMEWORKS)
def test_a_chain_of_views_is_read_through(fuser):
    views = (
        ("s slice w", ROWS),
        ("r reshape s", {"shape": [1, 16, 32]}),
        ("e expand r", {"shape": [2, 16, 32]}),
    )
    assert groups(fused(fuser, *views, "t transpose e", "y matmul x t").schedule) == ["s r e t y"]


@pytest.mark.parametrize("fuser", FRAMEWORKS)
def test_a_view_that_is_an_output_is_written_by_its_producer(fuser):
    assert groups(fused(fuser, "y matmul x w", "t transpose y").schedule) == ["y t"]


@pytest.mark.parametrize("fuser", FRAMEWORKS)
def test_a_view_of_an_input_that_an_opaque_op_reads_stays_a_kernel(fuser):
    assert groups(fused(fuser, "t transpose x", "y mystery t").schedule) == ["t", "y"]


def test_the_reason_names_the_strides():
    assert "as strides" in fused("tvm", "t transpose w", "y matmul x t").why("t", "y").reason


def test_greedy_gives_a_lone_matmul_on_a_gpu_the_tile_that_the_others_get():
    graph = graph_of({"x": (197, 3072)}, "y matmul x w", weights={"w": (3072, 768)}, dtype="bfloat16")
    greedy, unfused = (
        fusionviz.evaluate(graph, fusionviz.fuse(graph, name, hardware="h100"), hardware="h100")
        for name in ("greedy", "unfused")
    )
    assert greedy.latency == unfused.latency


def test_a_kernel_without_a_good_tile_is_cut():
    """Rows, columns and rows again: each row of the result needs all of the first softmax."""
    ops = "a softmax x", "t transpose a", "b softmax t", "u transpose b", "y softmax u"
    graph = graph_of({"x": (16_384, 16_384)}, *ops, dtype="float32")
    fusion = fusionviz.explain(graph, "inductor", hardware="h100")
    fused_time, apart = (
        fusionviz.evaluate(graph, schedule, hardware="h100").latency for schedule in (fusion.schedule, None)
    )
    assert fused_time < 1.5 * apart
    assert sorted(groups_after(graph, fusion.decisions)) == sorted(
        each.ops for each in fusion.schedule.kernels
    )
    assert "no tile suits" in fusion.why("a", "y").reason


@pytest.fixture(scope="module")
def decoding():
    graph = llama(1, 1, 8192, **LLAMA_3_8B)
    return cost_model(graph, graph.machine("h100"))


@pytest.mark.parametrize("fuser", FRAMEWORKS)
def test_a_step_of_decode_copies_no_weight_and_makes_no_kernel_of_a_view(decoding, fuser):
    graph, cost = decoding.graph, decoding.price(BUILT_IN[fuser].run(decoding).schedule)
    transposed = [op.name for op in graph.ops if op.inputs[0].endswith("_weight")]
    assert len(transposed) == 8
    for kernel in (kernel for kernel in cost.kernels if not kernel.is_free):
        assert not any(kernel.tensors[name].stored for name in kernel.ops if name in transposed)
        assert {graph.op[name].kind for name in kernel.ops} - {"transpose", "slice", "expand", "reshape"}
