"""Matmuls and convolutions, of floats and of integers."""

from typing import Any, Unpack

from fusionviz.importers.onnx.emitter import OnnxEmitter, UnsupportedError
from fusionviz.importers.onnx.operators.images import ConvolutionWindow, window_attributes
from fusionviz.importers.onnx.operators.table import translates
from fusionviz.ir.errors import ShapeMismatchError
from fusionviz.ops.einsum import einsum


@translates("MatMul Gemm")
def _matmul(
    emit: OnnxEmitter,
    left: str,
    right: str,
    bias: str | None = None,
    *,
    alpha: float | None = None,
    beta: float | None = None,
    transA: int = 0,
    transB: int = 0,
) -> str:
    return emit("matmul", left, right, bias, alpha=alpha, beta=beta, transpose_a=transA, transpose_b=transB)


def _sides(*zeros: str | None) -> list[int]:
    """Which of the two operands have zero points."""
    return [side for side, zero in enumerate(zeros) if zero]


@translates("MatMulInteger")
def _integer_matmul(emit: OnnxEmitter, left: str, right: str, *zeros: str | None) -> str:
    # The left operand's zero points may be a vector with one for each row, which does not broadcast that way.
    if zeros and zeros[0] and emit.shape(zeros[0])[-1:] > (1,):
        raise UnsupportedError("a zero point for each row")
    return emit("matmul", left, right, *zeros, zero_points=_sides(*zeros))


@translates("Einsum")
def _einsum(emit: OnnxEmitter, *operands: str, equation: str) -> str:
    return einsum(emit, equation, operands)


@translates("Conv ConvInteger")
def _convolution(
    emit: OnnxEmitter, x: str, weight: str, *extras: str | None, **window: Unpack[ConvolutionWindow]
) -> str:
    """`extras` are a bias, or else the zero points of integers."""
    if 0 in emit.result.shape[2:] and 0 not in emit.shape(x):
        raise ShapeMismatchError("the window is larger than the padded image")
    sides = _sides(*extras) if emit.node.op_type == "ConvInteger" else None
    attrs = window_attributes(emit.shape(x), emit.shape(weight)[2:], window)
    return emit("conv2d", x, weight, *extras, zero_points=sides, **attrs)


@translates("QLinearMatMul QLinearConv", covers_every_shape=False)
def _quantized_product(emit: OnnxEmitter, *operands: str, **window: Unpack[ConvolutionWindow]) -> str:
    """A product of integers, which is scaled and quantised again."""
    x, x_scale, x_zero, weight, scale, zero, result_scale, result_zero, *bias = operands
    if emit.tensor(x_scale).elements > 1:
        raise UnsupportedError
    integers: dict[str, Any] = {"zero_points": [0, 1], "name": "product", "dtype": "int32"}
    if emit.node.op_type == "QLinearMatMul":
        product = emit("matmul", x, weight, x_zero, zero, **integers)
    else:
        attrs = window_attributes(emit.shape(x), emit.shape(weight)[2:], window)
        product = emit("conv2d", x, weight, x_zero, zero, **attrs, **integers)
        by_channel = [-1] + [1] * len(emit.shape(x)[2:])
        scale = emit("reshape", scale, name="scales", shape=by_channel)
        if any(bias):
            product = emit(
                "add", product, emit("reshape", *bias, name="bias", shape=by_channel), name="biased"
            )
    scaled = emit("mul", product, x_scale, scale, name="scaled")
    return emit("quantize", scaled, result_scale, result_zero, dtype=emit.tensor(result_zero).dtype)
