"""Types, and the faults of arithmetic that `verify` must be able to see. NumPy gives the expected values."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import fusionviz
from fusionviz import FusionvizError, Kernel, Schedule
from fusionviz.ir.graph import build_graph
from fusionviz.ir.op import OpSpec
from fusionviz.ir.scalar import Let, Reduce, call, cast, where
from fusionviz.ir.tensor import Tensor
from fusionviz.ops import OPS
from tests.support.c_files import QUICK, build, exported_c, needs_compiler, one_kernel_each, outputs_of
from tests.support.c_files import call as call_c
from tests.support.graphs import UNIT, graph_of
from tests.support.onnx_export import exported
from tests.support.onnx_export import outputs_of as onnx_outputs
from tests.support.op_cases import M, one_op

STREAMING = replace(UNIT, gpu_rules=True)


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        ("int8", "uint8", "int16"),
        ("int32", "uint8", "int32"),
        ("float16", "bfloat16", "float32"),
        ("int64", "float16", "float16"),
        ("bool", "int8", "int8"),
        ("float32", "float64", "float64"),
    ],
)
def test_two_tensors_promote_as_in_pytorch(left, right, expected):
    for types in (left, right), (right, left):
        assert one_op("add", [(M, each) for each in types], {}).tensor["y"].dtype == expected


def test_a_fraction_of_integers_is_a_float_though_it_is_priced_as_an_integer():
    graph = graph_of({"x": (4,)}, "e exp x", "y add e x", "half div x x", ("z exp x", {"dtype": "int8"}))
    assert {op.result.dtype for op in graph.ops} == {"int8"}
    assert [op.result.dtype for op in graph.typed.ops] == ["float32", "float32", "int8", "int8"]


@pytest.mark.parametrize("action", [fusionviz.verify, exported])
def test_an_op_on_bits_refuses_floats(action):
    with pytest.raises(FusionvizError, match="a bitwiseand takes integers, not float32"):
        action(one_op("bitwiseand", [M, M], {}))


def _naive_layer_norm(op, x):
    mean = Let("mean", Reduce("sum", "sum", x) / op.reduced_elements)
    variance = Reduce("squares", "sum", x * x) / op.reduced_elements - mean * mean
    return (x - mean) / call("sqrt", call("max", variance, 0) + 1e-5)


FAULTS = {
    "E[x²] − E[x]²": ("layernorm", [(4, 64)], {"streamed_formula": _naive_layer_norm}, "large means"),
    "a quotient through float32": (
        "div",
        [(M, "int64"), (M, "int64")],
        {"formula": lambda op, x, y: cast(x / y, "int64")},
        "large integers",
    ),
    "a maximum through float32": (
        "max",
        [(M, "int32"), (M, "int32")],
        {"formula": lambda op, x, y: cast(call("max", cast(x, "float32"), y), "int32")},
        "large integers",
    ),
    "a ReLU that drops NaN": ("relu", [M], {"formula": lambda op, x: where(x > 0, x, 0)}, "NaN"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_that_only_hard_inputs_show_does_not_verify(monkeypatch, fault):
    kind, operands, change, inputs = FAULTS[fault]
    graph = one_op(kind, operands, {})
    schedule = one_kernel_each(graph, 4, 16)
    assert fusionviz.verify(graph, schedule, hardware=STREAMING).problems == []
    monkeypatch.setitem(OPS, kind, replace(OPS[kind], **change))
    result = fusionviz.verify(graph, schedule, hardware=STREAMING)
    assert result.checks[0].ok and inputs in result.problems[0] and not result.to_json()["ok"]


def test_hard_inputs_that_the_budget_has_no_time_for_are_named():
    graph = graph_of({"x": (1000, 1000)}, "y relu x", dtype="float32")
    result = fusionviz.verify(graph, Schedule([Kernel(("y",), 1000)]), hardware=UNIT, budget=0.03)
    assert (result.ok, result.trials) == (True, ()) and "no time to run 1 of the kernels" in result.notes[0]


@needs_compiler
@pytest.mark.parametrize(("depth", "split"), [(None, None), (1, None), (7, 3), (64, 5), (500, 2), (None, 4)])
def test_variance_is_stable_under_every_depth_and_split(tmp_path, depth, split):
    x = np.float32(300 + 0.1 * np.random.default_rng(0).normal(size=(3, 4, 250)))
    ops = ("y layernorm x", {"axes": [1, 2]}), ("v reduce x", {"mode": "var", "axes": [1, 2]})
    graph = graph_of({"x": x.shape}, *ops, dtype="float32")
    schedule = one_kernel_each(graph, 16, depth, split)
    assert fusionviz.verify(graph, schedule, hardware=STREAMING).problems == []
    text = exported_c(graph, schedule, STREAMING).text
    found, exact = call_c(build(text, tmp_path, QUICK), text, {"x": x}), np.float64(x)
    variance = exact.var((1, 2), keepdims=True)
    np.testing.assert_allclose(found["v"], variance, rtol=3e-3)
    expected = (exact - exact.mean((1, 2), keepdims=True)) / np.sqrt(variance + 1e-5)
    np.testing.assert_allclose(found["y"], expected, rtol=2e-3, atol=5e-3)


@needs_compiler
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_cast_to_a_half_float_rounds_in_c_and_in_onnx(tmp_path, dtype):
    with np.errstate(all="ignore"):
        numbers = np.arange(2**16, dtype=np.uint16).view(dtype).astype(np.float32)
        ties = numbers[1:] / 2 + numbers[:-1] / 2
        x = np.concatenate([numbers, ties, np.nextafter(ties, 0), np.float32([65519.9, 65520, 3.4e38])])
        expected = x.astype(dtype).astype(np.float32)
    ops = ("h cast x", {"dtype": np.dtype(dtype).name}), ("y cast h", {"dtype": "float32"})
    graph = graph_of({"x": x.shape}, *ops, dtype="float32")
    found = outputs_of(graph, Schedule([Kernel(("h", "y"), 4096)]), {"x": x}, tmp_path)
    np.testing.assert_array_equal(found["y"], expected)
    np.testing.assert_array_equal(onnx_outputs(exported(graph), {"x": x})[0], expected)


@needs_compiler
def test_integers_are_exact_to_64_bits_in_c_and_in_onnx(tmp_path):
    x = np.int64([2**62 + 1, -(2**55) - 3, 2000000011, -(2**63), 7])
    y, n = np.int64([3, 7, -3, 5, -2]), np.int64([0, 1, 33, 63, 64])
    expected = {"floordiv x y": x // y, "mod x y": x % y, "mul x y": x * y, "max x y": np.maximum(x, y)}
    expected |= {"shiftleft x n": x << n, "shiftright x n": x >> n, "bitwisexor x y": x ^ y, "abs x": abs(x)}
    expected |= {"prefixsum x": x.cumsum(), "matmul x y": x @ y}
    ops = [f"{text.split()[0]} {text}" for text in expected]
    graph, values = graph_of(dict.fromkeys("xyn", (5,)), *ops, dtype="int64"), {"x": x, "y": y, "n": n}
    in_c = outputs_of(graph, one_kernel_each(graph, 2, 2, 2), values, tmp_path).values()
    for found in in_c, onnx_outputs(exported(graph), values):
        assert dict(zip(expected, (each.tolist() for each in found), strict=True)) == {
            name: each.tolist() for name, each in expected.items()
        }


def _lookup(rows):
    weights = [Tensor("rows", (len(rows),), "int64", values=rows)]
    return build_graph("g", [Tensor("table", (3, 2))], weights, [OpSpec("y", "gather", ["table", "rows"])])


@pytest.mark.parametrize("index", [3, -4])
def test_verify_names_an_index_that_is_out_of_range(index):
    assert fusionviz.verify(_lookup((2, -3))).ok
    with pytest.raises(
        FusionvizError, match=f"the index {index} into 'table' is out of range for an axis of 3"
    ):
        fusionviz.verify(_lookup((0, index)))


@needs_compiler
@pytest.mark.parametrize("op", ["y gather table rows", ("y scatter table table rows", {"axes": [0]})])
def test_the_c_file_reports_an_index_that_is_out_of_range(tmp_path, op):
    graph = graph_of({"table": (3,), "rows": (3,)}, op, dtype="int64")
    text = exported_c(graph, one_kernel_each(graph, 2), UNIT).text
    library = build(text, tmp_path)
    assert call_c(library, text, {"table": [5, 6, 7], "rows": [-1, 1, -3]})["y"].tolist() == [7, 6, 5]
    for index in 3, -4:
        with pytest.raises(IndexError):
            call_c(library, text, {"table": [5, 6, 7], "rows": [0, index, 1]})


@needs_compiler
def test_an_output_that_its_reader_never_touches_is_still_written(tmp_path):
    """An exclusive sum along an axis of one element reads nothing."""
    prefix = "b prefixsum a", {"axis": 0, "exclusive": True, "reverse": True}
    graph = graph_of({"x": (1, 33)}, "a neg x", prefix, "y softmax b", outputs=["a", "y"], dtype="float32")
    schedule, x = Schedule([Kernel(("a", "b", "y"), (1, 4), 16)]), np.arange(33.0)[None]
    assert fusionviz.verify(graph, schedule, hardware="a100").problems == []
    text = exported_c(graph, schedule, "a100").text
    np.testing.assert_array_equal(call_c(build(text, tmp_path, QUICK), text, {"x": x})["a"], -x)
