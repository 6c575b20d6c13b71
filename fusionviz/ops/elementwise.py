"""Elementwise ops. To add one, add an entry to the call of `define` below."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from math import inf, pi, sqrt
from typing import Any

import numpy as np
import scipy

from fusionviz.ir.attributes import AttributeReader, choice, flag, number
from fusionviz.ir.definition import Access, Family, Inferred, OpDefinition, define
from fusionviz.ir.index_map import IndexMap
from fusionviz.ir.op import Op
from fusionviz.ir.scalar import Expr, Let, Scalar, call, clamp, where
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import Shape, integer_range
from fusionviz.ops.broadcast import broadcast, broadcast_map, by_channel, check_broadcast
from fusionviz.ops.number_formats import (
    ROUNDING,
    WRAPPING,
    converted,
    converted_reference,
    truncated,
    truncated_reference,
    wrapped,
    wrapped_reference,
)


def _per_channel_shape(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    rank = len(shapes[0])
    check_broadcast(shapes[1:], shapes[0], attrs.axis("axis", rank, min(1, rank - 1)) if rank else None)
    return Inferred(shapes[0])


def broadcast_operands(op: Op, shapes: Sequence[Shape]) -> IndexMap:
    axis = op.attrs.get("axis")
    return IndexMap(tuple([broadcast_map(shape, op.result.shape, axis) for shape in shapes]))


POINTWISE = Access(
    Family.ELEMENTWISE,
    lambda shapes, attrs: Inferred(broadcast(shapes)),
    broadcast_operands,
    typed_operands=None,
)
PER_CHANNEL = Access(Family.ELEMENTWISE, _per_channel_shape, broadcast_operands)


def pointwise(
    kind: str, flops: float, formula: Callable[..., Scalar], reference: Callable[..., Any], **more: Any
) -> OpDefinition:
    """The definition of an op whose operands broadcast against each other."""
    return OpDefinition(kind, POINTWISE, flops, formula, reference, **more)


def _folded(ufunc: Any, arrays: Sequence[Array]) -> Any:
    return reduce(ufunc, arrays) if len(arrays) > 1 else ufunc(*arrays)


def _primitive(
    onnx: str, flops: float, function: str, ufunc: Any, aten: str = "", **more: Any
) -> OpDefinition:
    """An op that is a single primitive of the scalar language. Its kind is its ONNX name in lower case."""
    return pointwise(
        onnx.lower(),
        flops,
        lambda op, *operands: call(function, *operands),
        lambda op, *arrays: _folded(ufunc, arrays),
        **{"inputs": (ufunc.nin, ufunc.nin), "onnx_imports": (onnx,), "aten": aten or function} | more,
    )


def _arithmetic(onnx: str, function: str, ufunc: Any, **more: Any) -> OpDefinition:
    """A primitive whose result can overflow an integer type."""
    return replace(
        _primitive(onnx, 1, function, ufunc, parameters=WRAPPING, **more),
        formula=lambda op, *operands: wrapped(op, call(function, *operands)),
        reference=lambda op, *arrays: wrapped_reference(op, _folded(ufunc, arrays)),
    )


def _per_channel(
    kind: str, flops: float, formula: Callable[..., Scalar], reference: Callable[..., Any], **more: Any
) -> OpDefinition:
    def aligned(op: Op, x: Array, *others: Array) -> Any:
        return reference(op, x, *by_channel(others, op.attrs.get("axis"), x.ndim))

    return OpDefinition(kind, PER_CHANNEL, flops, formula, aligned, **more)


def _silu(op: Op, x: Expr) -> Scalar:
    alpha = op.parameters["alpha"]
    return x / (1 + call("exp", -x if alpha == 1 else -alpha * x))


def _mod(op: Op, x: Expr, y: Expr) -> Scalar:
    if op.parameters["fmod"]:
        return call("fmod", x, y)
    remainder = Let("remainder", call("fmod", x, y))
    return where(call("sign", remainder) * y < 0, remainder + y, remainder)


def _gelu(op: Op, x: Expr) -> Scalar:
    if op.parameters["approximate"] == "tanh":
        return 0.5 * x * (1 + call("tanh", sqrt(2 / pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + call("erf", x * sqrt(0.5)))


def _gelu_reference(op: Op, x: Array) -> Any:
    if op.parameters["approximate"] == "tanh":
        return x * scipy.special.expit(sqrt(8 / pi) * (x + 0.044715 * x**3))
    return x * scipy.special.ndtr(x)


def _clip_bounds(op: Op, operands: Sequence[Any]) -> tuple[Any, Any]:
    """Operands win over attributes. A `min` of "none" says that the only operand given is the upper bound."""
    given = [-inf, *operands] if op.parameters["min"] == "none" else list(operands)
    low, high, *_ = given + [op.parameters["min"], op.parameters["max"]][len(given) :]
    return low, high


def _clip(op: Op, x: Expr, *bounds: Expr) -> Scalar:
    low, high = _clip_bounds(op, bounds)
    result = x if low == -inf else call("max", x, low)
    return result if high == inf else call("min", result, high)


def _batchnorm(
    op: Op, x: Expr, scale: Scalar = 1, bias: Scalar = 0, mean: Scalar = 0, variance: Scalar = 1
) -> Scalar:
    factor = Let("factor", scale / call("sqrt", variance + op.parameters["epsilon"]))
    return x * factor + (bias - mean * factor)


def _batchnorm_reference(
    op: Op, x: Array, scale: Any = 1, bias: Any = 0, mean: Any = 0, variance: Any = 1
) -> Any:
    return (x - mean) / np.sqrt(variance + op.parameters["epsilon"]) * scale + bias


def _quantize(op: Op, x: Expr, scale: Expr, zero: Scalar = 0.0) -> Scalar:
    if limits := integer_range(op.result.dtype):
        return clamp(call("round", x / scale) + zero, *limits)
    return converted(op, x / scale + zero)


def _quantize_reference(op: Op, x: Array, scale: Array, zero: Any = 0) -> Any:
    if limits := integer_range(op.result.dtype):
        return np.clip(np.around(x / scale) + zero, *limits)
    return converted_reference(op, x / scale + zero)


# Each entry gives the kind, the flops for one element, the formula, and an independent reference.
# fmt: off
define(
    _arithmetic("Add", "add", np.add, inputs=(2, None), onnx_imports=("Add", "Sum")),
    _arithmetic("Mul", "mul", np.multiply, inputs=(2, None)),
    _primitive("Max", 1, "max", np.maximum, "maximum", inputs=(2, None)),
    _primitive("Min", 1, "min", np.minimum, "minimum", inputs=(2, None)),
    _arithmetic("Sub", "sub", np.subtract),
    _arithmetic("Neg", "neg", np.negative),
    _arithmetic("Abs", "abs", np.abs),
    _primitive("Sign", 1, "sign", np.sign),
    _primitive("Floor", 1, "floor", np.floor),
    _primitive("Ceil", 1, "ceil", np.ceil),
    _primitive("Round", 1, "round", np.rint),
    _primitive("Equal", 1, "eq", np.equal, dtype="bool"),
    _primitive("Less", 1, "lt", np.less, dtype="bool"),
    _primitive("LessOrEqual", 1, "le", np.less_equal, dtype="bool"),
    _primitive("Greater", 1, "gt", np.greater, dtype="bool"),
    _primitive("GreaterOrEqual", 1, "ge", np.greater_equal, dtype="bool"),
    _primitive("And", 1, "and", np.logical_and, "logical_and", dtype="bool"),
    _primitive("Or", 1, "or", np.logical_or, "logical_or", dtype="bool"),
    _primitive("Xor", 1, "xor", np.logical_xor, "logical_xor", dtype="bool"),
    _primitive("Not", 1, "not", np.logical_not, "logical_not", dtype="bool"),
    _primitive("IsNaN", 1, "isnan", np.isnan, dtype="bool"),
    _primitive("Sqrt", 2, "sqrt", np.sqrt, positive=(0,)),
    _primitive("Exp", 4, "exp", np.exp),
    _primitive("Log", 4, "log", np.log, positive=(0,)),
    _primitive("Sin", 4, "sin", np.sin),
    _primitive("Cos", 4, "cos", np.cos),
    _primitive("Tanh", 4, "tanh", np.tanh),
    pointwise("erf", 4, lambda op, x: call("erf", x), lambda op, x: scipy.special.erf(x),
              onnx="Erf", aten="erf"),
    pointwise("relu", 1, lambda op, x: call("max", x, 0), lambda op, x: x.clip(0), onnx="Relu", aten="relu"),
    pointwise("div", 1, lambda op, x, y: truncated(op, x / y),
              lambda op, x, y: truncated_reference(op, x / y),
              inputs=(2, 2), positive=(1,), onnx_imports=("Div",), aten="div"),
    pointwise("pow", 2, lambda op, x, y: truncated(op, call("pow", x, y)),
              lambda op, x, y: truncated_reference(op, x**y),
              inputs=(2, 2), positive=(0,), onnx_imports=("Pow",), aten="pow"),
    pointwise("reciprocal", 1, lambda op, x: 1 / x, lambda op, x: np.reciprocal(x),
              positive=(0,), onnx="Reciprocal", aten="reciprocal"),
    pointwise("rsqrt", 2, lambda op, x: 1 / call("sqrt", x), lambda op, x: np.sqrt(x) ** -1,
              positive=(0,), aten="rsqrt"),
    pointwise("mod", 2, _mod, lambda op, x, y: np.fmod(x, y) if op.parameters["fmod"] else x % y,
              inputs=(2, 2), parameters={"fmod": flag()}, positive=(1,),
              onnx_imports=("Mod",), aten="remainder"),
    pointwise("cast", 1, converted, converted_reference,
              parameters=ROUNDING, onnx_imports=("Cast", "CastLike"), aten="_to_copy"),
    pointwise("where", 1, lambda op, *operands: where(*operands), lambda op, *arrays: np.where(*arrays),
              inputs=(3, 3), onnx_imports=("Where",), aten="where"),
    pointwise("clip", 2, _clip,
              lambda op, x, *bounds: np.clip(x, *_clip_bounds(op, bounds)),
              inputs=(1, 3), parameters={"min": number(-inf, "none"), "max": number(inf)},
              onnx_imports=("Clip",), aten="clamp"),
    pointwise("sigmoid", 4, lambda op, x: 1 / (1 + call("exp", -x)), lambda op, x: scipy.special.expit(x),
              onnx="Sigmoid", aten="sigmoid"),
    pointwise("silu", 5, _silu, lambda op, x: x * scipy.special.expit(op.parameters["alpha"] * x),
              parameters={"alpha": number(1.0)}, aliases=("swish",), onnx_imports=("Swish",), aten="silu"),
    pointwise("softplus", 5, lambda op, x: call("max", x, 0) + call("log", 1 + call("exp", -call("abs", x))),
              lambda op, x: np.logaddexp(x, 0), onnx="Softplus", aten="softplus"),
    pointwise("gelu", 8, _gelu, _gelu_reference,
              parameters={"approximate": choice("none", "tanh")}, onnx="Gelu", aten="gelu"),
    pointwise("prelu", 2, lambda op, x, slope: where(x < 0, slope * x, x),
              lambda op, x, slope: x.clip(min=0) + slope * x.clip(max=0),
              inputs=(2, 2), onnx_imports=("PRelu",), aten="_prelu_kernel"),
    pointwise("leakyrelu", 2, lambda op, x: where(x < 0, op.parameters["alpha"] * x, x),
              lambda op, x: x.clip(min=0) + op.parameters["alpha"] * x.clip(max=0),
              parameters={"alpha": number(0.01)}, onnx="LeakyRelu", aten="leaky_relu"),
    pointwise("elu", 5, lambda op, x: where(x < 0, op.parameters["alpha"] * (call("exp", x) - 1), x),
              lambda op, x: x.clip(min=0) + op.parameters["alpha"] * np.expm1(x.clip(max=0)),
              parameters={"alpha": number(1.0)}, onnx="Elu", aten="elu"),
    pointwise("hardsigmoid", 4, lambda op, x: clamp(op.parameters["alpha"] * x + op.parameters["beta"], 0, 1),
              lambda op, x: (op.parameters["alpha"] * x + op.parameters["beta"]).clip(0, 1),
              parameters={"alpha": number(0.2), "beta": number(0.5)}, onnx="HardSigmoid"),
    pointwise("hardswish", 4, lambda op, x: x * clamp(x / 6 + 0.5, 0, 1),
              lambda op, x: x * (x + 3).clip(0, 6) / 6, onnx="HardSwish", aten="hardswish"),
    _per_channel("batchnorm", 2, _batchnorm, _batchnorm_reference,
                 inputs=(1, 5), parameters={"epsilon": number(1e-5)}, positive=(4,),
                 aliases=("batchnormalization",), onnx_imports=("BatchNormalization",), aten="batch_norm"),
    _per_channel("quantize", 3, _quantize, _quantize_reference,
                 inputs=(2, 3), parameters=ROUNDING, dtype="uint8", positive=(1,),
                 onnx_imports=("QuantizeLinear",)),
    _per_channel("dequantize", 2, lambda op, x, scale, zero=0.0: (x - zero) * scale,
                 lambda op, x, scale, zero=0: np.multiply(np.subtract(x, zero), scale),
                 inputs=(2, 3), dtype="float32", onnx_imports=("DequantizeLinear",)),
    # Any elementwise op of which only the cost is known. It has a loop nest, but cannot be run.
    OpDefinition("pointwise", POINTWISE, 1, lambda op, *operands: call("pointwise", *operands),
                 inputs=(1, None)),
)
# fmt: on
