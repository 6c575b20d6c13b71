from dataclasses import FrozenInstanceError, replace

import pytest

from fusionviz import FusionvizError, Hardware, Kernel
from fusionviz.ir.presets import preset
from fusionviz.ir.tensor import Tensor
from tests.support.graphs import UNIT, graph_of


@pytest.mark.parametrize(
    ("shapes", "kind", "attrs", "expected"),
    [
        ([(4, 1, 3), (5, 1)], "add", {}, (4, 5, 3)),
        ([(7, 1, 2, 3), (5, 3, 4)], "matmul", {}, (7, 5, 2, 4)),
        ([(3,), (5, 3, 4)], "matmul", {}, (5, 4)),
        ([(2, 3), (3,)], "matmul", {}, (2,)),
        ([(3, 2), (4, 3), (4,)], "Gemm", {"transA": 1, "transB": 1}, (2, 4)),
        ([(1, 3, 224, 224), (64, 3, 7, 7)], "conv2d", {"stride": 2, "padding": 3}, (1, 64, 112, 112)),
        ([(1, 4, 10), (6, 2, 3)], "conv", {"groups": 2, "dilation": 2}, (1, 6, 6)),
        ([(1, 1, 6, 6)], "maxpool", {"kernel": 3, "stride": 2, "ceil_mode": True}, (1, 1, 3, 3)),
        ([(2, 3, 4)], "reduce", {}, (2, 3, 1)),
        ([(2, 3, 4)], "reduce", {"axes": [0, 2], "keepdims": False}, (3,)),
        ([(2, 3, 4)], "transpose", {}, (2, 4, 3)),
        ([(2, 3, 4)], "reshape", {"shape": [-1, 4]}, (6, 4)),
        ([(2, 10)], "slice", {"axis": 1, "start": -7, "end": 99, "step": 3}, (2, 3)),
        ([(2, 3), (2, 5)], "concat", {}, (2, 8)),
        ([(50, 8), (2, 3)], "gather", {}, (2, 3, 8)),
    ],
)
def test_shapes_are_inferred(shapes, kind, attrs, expected):
    tensors = {f"t{index}": shape for index, shape in enumerate(shapes)}
    assert graph_of(tensors, (f"y {kind} {' '.join(tensors)}", attrs)).tensor["y"].shape == expected


@pytest.mark.parametrize(
    ("ops", "message"),
    [
        (["a relu b", "b relu a"], "cycle: (a → b → a|b → a → b)"),
        (["a relu x", "b add a c", "c relu b"], "cycle: (b → c → b|c → b → c)"),
        (["a relu a"], "cycle: a → a"),
        (["a relu xx"], "op 'a': unknown input 'xx'; did you mean 'x'"),
        (["x relu x"], "'x' is used twice"),
        (["a matmul x x"], r"op 'a': cannot multiply \[2, 3\] by \[2, 3\]"),
        (["a add x"], "add takes at least 2"),
        ([("a softmax x", {"axis": 2})], "axis 2 is outside"),
        ([("a transpose x", {"prem": [1, 0]})], "unknown attribute 'prem'; did you mean 'perm'"),
        ([("a reshape x", {"shape": [4, -1]})], "cannot reshape"),
        ([], "no ops"),
    ],
)
def test_a_bad_graph_is_refused_with_its_cause(ops, message):
    with pytest.raises(FusionvizError, match=message):
        graph_of({"x": (2, 3)}, *ops)


def test_ops_may_come_in_any_order_and_unread_results_are_outputs():
    graph = graph_of({"x": (2,)}, "c relu b", "b relu a", "a relu x", "d exp a")
    assert [op.name for op in graph.ops] == ["a", "b", "c", "d"]
    assert graph.outputs == ("c", "d")


def test_the_fingerprint_follows_structure_and_not_sizes():
    def fingerprint(shape=(2, 2), dtype="int8", last="b add a x"):
        return graph_of({"x": shape}, "a relu x", last, dtype=dtype).fingerprint

    assert fingerprint() == fingerprint(shape=(9, 9), dtype="float16")
    assert len({fingerprint(last=last) for last in ("b add a x", "b mul a x", "b add a a", "c add a x")}) == 4


def test_int4_packs_two_to_a_byte():
    assert Tensor("w", (3, 3), "int4").nbytes == 5


def test_values_are_frozen_and_hashable():
    graph = graph_of({"x": (2, 2)}, "a softmax x")
    assert (
        len({graph, graph_of({"x": (2, 2)}, "a softmax x"), Kernel(["a"], [1, 2]), Kernel(("a",), (1, 2))})
        == 2
    )
    with pytest.raises(FrozenInstanceError):
        graph.name = "other"


def test_presets_have_their_published_figures():
    assert preset("expert") == Hardware(655_360, 6, 5000, 4, 1024, 64)
    assert preset("medium", tensor_bytes=1000).fast_mem_capacity == 4000
    gpu = preset("generic-gpu")
    assert gpu.seconds(gpu.kernel_launch_cost) == pytest.approx(1e-6)
    assert gpu.slow_mem_bandwidth * gpu.memory_efficiency * gpu.clock_hz == pytest.approx(0.8 * 900e9)
    assert gpu.matrix_rate * gpu.compute_efficiency * gpu.clock_hz == pytest.approx(0.8 * 10e12)


@pytest.mark.parametrize("field", ["slow_mem_bandwidth", "kernel_launch_cost", "vector_rate", "clock_hz"])
@pytest.mark.parametrize("value", [-1, float("nan"), float("inf")])
def test_impossible_hardware_is_refused_by_name(field, value):
    with pytest.raises(FusionvizError, match=field):
        replace(UNIT, **{field: value})
