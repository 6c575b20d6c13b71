"""Elementwise ops. To add one, add an entry to the call of `define` below."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import inf, pi, sqrt
from typing import Any

import numpy as np
import scipy

from fusionviz.ir.attributes import AttributeReader, choice, flag, number
from fusionviz.ir.definition import Access, Family, Inferred, OpDefinition, define
from fusionviz.ir.dtypes import is_float
from fusionviz.ir.index_map import IndexMap
from fusionviz.ir.op import Op
from fusionviz.ir.scalar import Call, Expr, Let, Scalar, call, cast, clamp, nearest, where
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import DTYPE_BITS, Shape, integer_range
from fusionviz.ops.broadcast import broadcast, broadcast_map, by_channel, check_broadcast
from fusionviz.ops.number_formats import ROUNDING, converted, converted_reference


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


def primitive(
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


def _per_channel(
    kind: str, flops: float, formula: Callable[..., Scalar], reference: Callable[..., Any], **more: Any
) -> OpDefinition:
    def aligned(op: Op, x: Array, *others: Array) -> Any:
        return reference(op, x, *by_channel(others, op.attrs.get("axis"), x.ndim))

    return OpDefinition(kind, PER_CHANNEL, flops, formula, aligned, **more)


def _silu(op: Op, x: Expr) -> Scalar:
    alpha = op.parameters["alpha"]
    return x / (1 + call("exp", -x if alpha == 1 else -alpha * x))


def _sign(op: Op, x: Expr) -> Scalar:
    if op.parameters["nan"] is None or not is_float(x.dtype):
        return call("sign", x)
    return where(call("isnan", x), op.parameters["nan"], call("sign", x))


def _sign_reference(op: Op, x: Array) -> Any:
    return np.sign(x) if op.parameters["nan"] is None else np.nan_to_num(np.sign(x), nan=op.parameters["nan"])


def _div(op: Op, x: Expr, y: Expr) -> Scalar:
    return call("exact_div" if is_float(x.dtype) else "quotient", x, y)


def quotient_reference(op: Op, x: Any, y: Any) -> Any:
    """An integer result drops its fraction."""
    if x.dtype.kind != "f":
        return (x - np.fmod(x, y)) // y
    return x / y if is_float(op.result.dtype) else np.trunc(x / y)


def _pow(op: Op, x: Expr, y: Expr) -> Scalar:
    """An integer to the power of a float takes a float64, since the result may be an integer again."""
    is_mixed = is_float(x.dtype) and not is_float(op.result.dtype)
    return call("pow", cast(x, "float64") if is_mixed else x, y)


def _pow_reference(op: Op, x: Array, y: Array) -> Any:
    if x.dtype.kind == "f":
        return x**y if is_float(op.result.dtype) else np.trunc(x**y)
    return np.where((y >= 0) | (abs(x) == 1), x ** np.where(y < 0, y % 2, y), 0)


def rounds_up(remainder: Expr, y: Expr) -> Expr:
    """Whether the division that left this remainder of `fmod` rounded up, and not down."""
    return cast(remainder, "bool") & ((remainder < 0) ^ (y < 0))


def _mod(op: Op, x: Expr, y: Expr) -> Scalar:
    if op.parameters["fmod"]:
        return call("fmod", x, y)
    remainder = Let("remainder", call("fmod", x, y))
    result = where(rounds_up(remainder, y), remainder + y, remainder)
    outside, ignored = op.parameters["outside"], op.parameters["ignored"]
    if outside is None:
        return result
    is_index = (x < y) & (x >= -y) if ignored is None else (x < y) & (x >= 0) | call("eq", x, ignored)
    return where(is_index, result, nearest(outside, "int64"))


def _mod_reference(op: Op, x: Array, y: Array) -> Any:
    if op.parameters["fmod"]:
        return np.fmod(x, y)
    outside, ignored = op.parameters["outside"], op.parameters["ignored"]
    if outside is None:
        return x % y
    is_index = np.isin(x // y, (-1, 0)) if ignored is None else (x // y == 0) | (x == ignored)
    return np.where(is_index, x % y, nearest(outside, "int64"))


def _gelu(op: Op, x: Expr) -> Scalar:
    if op.parameters["approximate"] == "tanh":
        return 0.5 * x * (1 + call("tanh", sqrt(2 / pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + call("erf", x * sqrt(0.5)))


def _gelu_reference(op: Op, x: Array) -> Any:
    if op.parameters["approximate"] == "tanh":
        return x * scipy.special.expit(sqrt(8 / pi) * (x + 0.044715 * x**3))
    return x * scipy.special.ndtr(x)


def _clip_bounds(op: Op, operands: Sequence[Any]) -> list[Any]:
    """Operands win over attributes. A `min` of "none" says that the only operand given is the upper bound.

    A bound that no value can pass is None.
    """
    least, most = integer_range(op.result.dtype) or (-inf, inf)
    low, high = op.parameters["min"], op.parameters["max"]
    given = [None, *operands] if low == "none" else list(operands)
    stated = [None if low == "none" or low <= least else low, None if high >= most else high]
    stated = [
        int(each) if each is not None and each % 1 == 0 and abs(each) < 2**63 else each for each in stated
    ]
    return (given + stated[len(given) :])[:2]


def _clip(op: Op, x: Expr, *bounds: Expr) -> Scalar:
    low, high = _clip_bounds(op, bounds)
    result = x if low is None else call("max", x, low)
    return result if high is None else call("min", result, high)


def _batchnorm(
    op: Op, x: Expr, scale: Scalar = 1, bias: Scalar = 0, mean: Scalar = 0, variance: Scalar = 1
) -> Scalar:
    variance = variance if isinstance(variance, Expr) else cast(variance, x.dtype)
    return (x - mean) * Let("factor", scale / call("sqrt", variance + op.parameters["epsilon"])) + bias


def _batchnorm_reference(
    op: Op, x: Array, scale: Any = 1, bias: Any = 0, mean: Any = 0, variance: Any = 1
) -> Any:
    return (x - mean) / np.sqrt(variance + op.parameters["epsilon"]) * scale + bias


def _quantize(op: Op, x: Expr, scale: Expr, zero: Scalar = 0.0) -> Scalar:
    if limits := integer_range(op.result.dtype):
        return clamp(call("round", call("exact_div", x, scale)) + zero, *limits)
    return converted(op, call("exact_div", x, scale) + zero)


def _quantize_reference(op: Op, x: Array, scale: Array, zero: Any = 0) -> Any:
    if limits := integer_range(op.result.dtype):
        return np.clip(np.around(x / scale) + zero, *limits)
    return converted_reference(op, x / scale + zero)


# Each entry gives the kind, the flops for one element, the formula, and an independent reference.
# fmt: off
define(
    primitive("Add", 1, "add", np.add, inputs=(2, None), onnx_imports=("Add", "Sum")),
    primitive("Mul", 1, "mul", np.multiply, inputs=(2, None)),
    primitive("Max", 1, "max", np.maximum, "maximum", inputs=(2, None)),
    primitive("Min", 1, "min", np.minimum, "minimum", inputs=(2, None)),
    primitive("Sub", 1, "sub", np.subtract),
    primitive("Neg", 1, "neg", np.negative),
    primitive("Abs", 1, "abs", np.abs),
    primitive("Floor", 1, "floor", np.floor),
    primitive("Ceil", 1, "ceil", np.ceil),
    primitive("Equal", 1, "eq", np.equal, dtype="bool"),
    primitive("Less", 1, "lt", np.less, dtype="bool"),
    primitive("LessOrEqual", 1, "le", np.less_equal, dtype="bool"),
    primitive("Greater", 1, "gt", np.greater, dtype="bool"),
    primitive("GreaterOrEqual", 1, "ge", np.greater_equal, dtype="bool"),
    primitive("And", 1, "and", np.logical_and, "logical_and", dtype="bool"),
    primitive("Or", 1, "or", np.logical_or, "logical_or", dtype="bool"),
    primitive("Xor", 1, "xor", np.logical_xor, "logical_xor", dtype="bool"),
    primitive("Not", 1, "not", np.logical_not, "logical_not", dtype="bool"),
    primitive("IsNaN", 1, "isnan", np.isnan, dtype="bool"),
    primitive("Sqrt", 2, "sqrt", np.sqrt, positive=(0,)),
    primitive("Exp", 4, "exp", np.exp),
    primitive("Log", 4, "log", np.log, positive=(0,)),
    primitive("Sin", 4, "sin", np.sin),
    primitive("Cos", 4, "cos", np.cos),
    primitive("Tanh", 4, "tanh", np.tanh),
    pointwise("erf", 4, lambda op, x: call("erf", x), lambda op, x: scipy.special.erf(x),
              onnx="Erf", aten="erf"),
    pointwise("relu", 1, lambda op, x: call("max", x, 0), lambda op, x: x.clip(0), onnx="Relu", aten="relu"),
    pointwise("round", 1, lambda op, x: call("round", x), lambda op, x: x.round(),
              onnx="Round", aten="round"),
    pointwise("sign", 1, _sign, _sign_reference, parameters={"nan": number(None)},
              onnx_imports=("Sign",), aten="sign"),
    pointwise("div", 1, _div, quotient_reference,
              inputs=(2, 2), positive=(1,), onnx_imports=("Div",), aten="div"),
    pointwise("pow", 2, _pow, _pow_reference,
              inputs=(2, 2), positive=(0,), onnx_imports=("Pow",), aten="pow"),
    pointwise("reciprocal", 1, lambda op, x: 1 / x, lambda op, x: x**-1.0,
              positive=(0,), onnx="Reciprocal", aten="reciprocal"),
    pointwise("rsqrt", 2, lambda op, x: 1 / call("sqrt", x), lambda op, x: np.sqrt(x) ** -1,
              positive=(0,), aten="rsqrt"),
    pointwise("mod", 2, _mod, _mod_reference, inputs=(2, 2), positive=(1,),
              parameters={"fmod": flag(), "outside": number(None), "ignored": number(None)},
              onnx_imports=("Mod",), aten="remainder"),
    pointwise("cast", 1, converted, converted_reference,
              parameters=ROUNDING, aten="_to_copy"),
    pointwise("where", 1, lambda op, *operands: where(*operands), lambda op, *arrays: np.where(*arrays),
              inputs=(3, 3), onnx_imports=("Where",), aten="where"),
    pointwise("clip", 2, _clip,
              lambda op, x, *bounds: np.clip(x, *_clip_bounds(op, bounds)),
              inputs=(1, 3), parameters={"min": number(-inf, "none"), "max": number(inf)}, aten="clamp"),
    pointwise("sigmoid", 4, lambda op, x: 1 / (1 + call("exp", -x)), lambda op, x: scipy.special.expit(x),
              onnx="Sigmoid", aten="sigmoid"),
    pointwise("silu", 5, _silu, lambda op, x: x * scipy.special.expit(op.parameters["alpha"] * x),
              parameters={"alpha": number(1.0)}, aliases=("swish",), onnx_imports=("Swish",), aten="silu"),
    pointwise("softplus", 5, lambda op, x: call("max", x, 0) + call("log1p", call("exp", -call("abs", x))),
              lambda op, x: np.logaddexp(x, 0), onnx="Softplus", aten="softplus"),
    pointwise("gelu", 8, _gelu, _gelu_reference,
              parameters={"approximate": choice("none", "tanh")}, onnx="Gelu", aten="gelu"),
    pointwise("prelu", 2, lambda op, x, slope: where(x < 0, slope * x, x),
              lambda op, x, slope: x * np.where(x >= 0, 1, slope),
              inputs=(2, 2), aten="_prelu_kernel"),
    pointwise("leakyrelu", 2, lambda op, x: where(x < 0, op.parameters["alpha"] * x, x),
              lambda op, x: x.clip(min=0) + op.parameters["alpha"] * x.clip(max=0),
              parameters={"alpha": number(0.01)}, onnx="LeakyRelu", aten="leaky_relu"),
    pointwise("elu", 5, lambda op, x: where(x < 0, op.parameters["alpha"] * call("expm1", x), x),
              lambda op, x: x.clip(min=0) + op.parameters["alpha"] * np.expm1(x.clip(max=0)),
              parameters={"alpha": number(1.0)}, onnx="Elu", aten="elu"),
    pointwise("hardsigmoid", 4, lambda op, x: clamp(op.parameters["alpha"] * x + op.parameters["beta"], 0, 1),
              lambda op, x: (op.parameters["alpha"] * x + op.parameters["beta"]).clip(0, 1),
              parameters={"alpha": number(0.2), "beta": number(0.5)}, onnx="HardSigmoid"),
    pointwise("hardswish", 4, lambda op, x: x * clamp(x / 6 + 0.5, 0, 1),
              lambda op, x: x * (x + 3).clip(0, 6) / 6, onnx="HardSwish", aten="hardswish"),
    _per_channel("batchnorm", 2, _batchnorm, _batchnorm_reference,
                 inputs=(1, 5), parameters={"epsilon": number(1e-5)}, positive=(4,),
                 aliases=("batchnormalization",), aten="batch_norm"),
    _per_channel("quantize", 3, _quantize, _quantize_reference,
                 inputs=(2, 3), parameters=ROUNDING, dtype="uint8", positive=(1,)),
    _per_channel("dequantize", 2, lambda op, x, scale, zero=0.0: (x - zero) * scale,
                 lambda op, x, scale, zero=0: np.multiply(np.subtract(x, zero), scale),
                 inputs=(2, 3), dtype="float32", parameters={"scaled": choice("", *DTYPE_BITS)}),
    # Any elementwise op of which only the cost is known. It has a loop nest, but cannot be run.
    OpDefinition("pointwise", POINTWISE, 1, lambda op, *xs: Call("pointwise", xs, xs[0].dtype),
                 inputs=(1, None)),
)
# fmt: on
