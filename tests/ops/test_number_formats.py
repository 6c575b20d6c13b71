"""Each type has its real size and its real arithmetic. NumPy and ml_dtypes give the expected values."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx
import pytest

import fusionviz
from fusionviz import Kernel, Schedule
from fusionviz.cost.dtypes import retyped
from fusionviz.importers.onnx.nodes import dtype_of
from fusionviz.ir.source import Sample
from fusionviz.ir.tensor import DTYPE_BITS
from fusionviz.ops.evaluation import evaluate
from fusionviz.ops.number_formats import FLOAT_FORMATS
from tests.support.graphs import graph_of
from tests.support.onnx_text import assert_agrees_with_onnx_runtime, load_text
from tests.support.op_cases import one_op
from tests.support.running import SortingSource

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (2, 4, 8, 16, 32, 64)]


def assert_gives(kind, operands, attrs, expected, what_if=None):
    """Both the reference and the loop nest must give exactly the expected values."""
    graph = one_op(kind, [(each.shape, each.dtype.name) for each in operands], attrs)
    expected = expected.astype(np.float64) if expected.dtype.kind not in "iu" else expected
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(evaluate(graph.ops[0], operands), expected)
    source = SortingSource()
    source.sample = Sample("NumPy", {f"x{at}": each for at, each in enumerate(operands)}, {"y": expected})
    verified = fusionviz.verify(retyped(replace(graph, open_source=lambda: source), what_if))
    assert [check.error for check in verified.checks] == [0, 0]


@pytest.mark.parametrize("name", sorted(set(onnx.TensorProto.DataType.keys()) - {"UNDEFINED", "STRING"}))
def test_every_onnx_type_has_its_size(name):
    element_type = onnx.TensorProto.DataType.Value(name)
    eight = np.ones(8, onnx.helper.tensor_dtype_to_np_dtype(element_type))
    assert DTYPE_BITS[dtype_of(element_type)] == len(onnx.numpy_helper.from_array(eight).raw_data)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_a_cast_to_an_integer_keeps_the_low_bits(dtype):
    x = np.int64([0, 1, -1, 7, -9, 128, 200, -129, 70_000, -70_000, 2**31, 2**40 + 3, -(2**40) - 3])
    assert_gives("cast", [x], {"dtype": dtype}, x.astype(getattr(ml_dtypes, dtype, dtype)))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64"])
def test_unsigned_subtraction_wraps(dtype):
    x, y = np.array([0, 5, 3], dtype), np.array([1, 2, 200], dtype)
    assert_gives("sub", [x, y], {}, x - y)


def test_signed_arithmetic_wraps(tmp_path):
    x = np.int8([100, -100, 3])
    for attrs in {}, {"wraps": True}:
        assert_gives("mul", [x, x], attrs, x * x)
    text = "g (int8[4,8] x) => (y) <int8 k = {127}> { y = Add(x, k) }"
    assert_agrees_with_onnx_runtime(load_text(tmp_path, text), 0)


def test_an_integer_mean_and_power_truncate(tmp_path):
    x = np.int32([[1, 2], [-1, -2], [3, 3]])
    assert_gives("reduce", [x], {"mode": "mean"}, np.int32([[1], [-1], [3]]))
    assert_gives("pow", [np.int32([2, 10]), np.float32([0.5, -1])], {"dtype": "int32"}, np.int32([1, 0]))
    text = "g (int32[4,8] x) => (y) <int64[1] axes = {1}> { y = ReduceMean(x, axes) }"
    assert_agrees_with_onnx_runtime(load_text(tmp_path, text), 0)


@pytest.mark.parametrize("saturate", [True, False])
@pytest.mark.parametrize("form", FLOAT_FORMATS)
def test_a_cast_to_a_narrow_float_rounds_and_saturates(form, saturate):
    dtype = f"float{1 + int(form[1]) + int(form[3])}"
    real = getattr(ml_dtypes, f"{dtype}_{form}", None) or getattr(ml_dtypes, f"{dtype}_{form}fn")
    numbers = np.arange(2 ** DTYPE_BITS[dtype], dtype=np.uint8).view(real).astype(np.float32)
    numbers = np.unique(numbers[np.isfinite(numbers)])
    ties = (numbers[1:] + numbers[:-1]) / 2
    x = np.concatenate(
        [numbers, ties, ties * 1.001, ties * 0.999, numbers * 1.1, [1e9, -np.inf]], dtype=np.float32
    )
    expected = (x.clip(numbers[0], numbers[-1]) if saturate else x).astype(real)
    assert_gives("cast", [x], {"dtype": dtype, "format": form, "saturate": saturate}, expected)


@pytest.mark.parametrize("what_if", ["uint8", "float8"])
def test_a_what_if_type_changes_no_value(what_if):
    x, y = np.float64([0.25, 1000]), np.float64([3, 0.5])
    assert_gives("sub", [x, y], {}, x - y, what_if)
    assert_gives("cast", [x], {"dtype": "float32"}, x, what_if)


def test_attention_in_slices_still_rounds_weights_that_are_cast_to_float8():
    ops = "s matmul q k", "p softmax s", ("rounded cast p", {"dtype": "float8"}), "y matmul rounded v"
    graph = graph_of({"q": (4, 4), "k": (4, 12), "v": (12, 4)}, *ops, dtype="float32")
    assert (
        fusionviz.verify(graph, Schedule([Kernel(tuple(graph.op), (2, 2), 4)]), hardware="h100").problems
        == []
    )
