"""The elementwise ops of a math library, and those on the bits of integers."""

from collections.abc import Callable
from math import inf
from typing import Any

import numpy as np

from fusionviz.ir.attributes import number
from fusionviz.ir.definition import OpDefinition, define
from fusionviz.ir.dtypes import is_float
from fusionviz.ir.op import Op
from fusionviz.ir.scalar import Expr, Let, Scalar, call, cast, where
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import DTYPE_BITS
from fusionviz.ops.elementwise import pointwise, primitive, rounds_up

_LARGEST = {name: float(np.finfo(name).max) for name in ("float16", "float32", "float64")}
_LARGEST["bfloat16"] = (2 - 2**-7) * 2.0**127


def _floor_divide(op: Op, x: Expr, y: Expr) -> Scalar:
    """Floats go by the exact remainder, as in Python, since x ÷ y may round up to a whole number."""
    remainder = Let("remainder", call("fmod", x, y))
    if not is_float(x.dtype):
        return call("quotient", x, y) - rounds_up(remainder, y)
    quotient = call("round", call("exact_div", x - remainder, y)) - rounds_up(remainder, y)
    return where(call("eq", y, 0), x / y, quotient)


def _log_add_exp(op: Op, x: Expr, y: Expr) -> Scalar:
    """Two equal infinities have no difference."""
    gap = where(call("eq", x, y), 0, call("abs", x - y))
    return call("max", x, y) + call("log1p", call("exp", -gap))


def _replacements(op: Op) -> list[float]:
    """For NaN, +∞ and −∞. By default an infinity becomes the nearest finite number of the type."""
    largest = _LARGEST.get(op.result.dtype, _LARGEST["float32"])
    defaults = {"nan": 0, "posinf": largest, "neginf": -largest}
    return [each if op.parameters[name] is None else op.parameters[name] for name, each in defaults.items()]


def _nan_to_num(op: Op, x: Expr) -> Scalar:
    if not is_float(x.dtype):
        return x
    nan, high, low = _replacements(op)
    return where(call("isnan", x), nan, where(call("eq", x, inf), high, where(call("eq", x, -inf), low, x)))


def _shift(function: str) -> Callable[[Op, Expr, Expr], Scalar]:
    def formula(op: Op, x: Expr, count: Expr) -> Scalar:
        """A count that is negative, or as large as the type, shifts every bit out."""
        fits = (count >= 0) & (count < DTYPE_BITS[op.result.dtype])
        emptied = -cast(x < 0, x.dtype) if function == "shr" else 0
        return where(fits, call(function, x, where(fits, count, 0)), emptied)

    return formula


def _bitwise_not(op: Op, x: Expr) -> Scalar:
    return call("not", x) if op.result.dtype == "bool" else call("bitxor", x, cast(-1, "int32"))


def _bitwise_not_reference(op: Op, x: Array) -> Any:
    return x == 0 if op.result.dtype == "bool" else ~x


def _library(name: str, flops: float, **more: Any) -> OpDefinition:
    """A function that NumPy, ATen and the scalar language have under one name, and ONNX lacks."""
    return primitive(name, flops, name, getattr(np, name), onnx_imports=(), **more)


# fmt: off
define(
    *(primitive(name.title(), 4, name, getattr(np, name))
      for name in ("tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh")),
    *(_library(name, 4, positive=(0,)) for name in ("log1p", "log2", "log10")),
    *(_library(name, 4) for name in ("expm1", "atan2", "hypot")),
    *(_library(name, 1) for name in ("trunc", "copysign")),
    *(primitive(f"Bitwise{name.title()}", 1, f"bit{name}", getattr(np, f"bitwise_{name}"), f"bitwise_{name}",
                takes_integers=True) for name in ("and", "or", "xor")),
    pointwise("bitwisenot", 1, _bitwise_not, _bitwise_not_reference,
              takes_integers=True, onnx_imports=("BitwiseNot",), aten="bitwise_not"),
    pointwise("shiftleft", 1, _shift("shl"), lambda op, x, count: x << count,
              inputs=(2, 2), takes_integers=True, aten="bitwise_left_shift"),
    pointwise("shiftright", 1, _shift("shr"), lambda op, x, count: x >> count,
              inputs=(2, 2), takes_integers=True, aten="bitwise_right_shift"),
    pointwise("floordiv", 2, _floor_divide, lambda op, x, y: x // y,
              inputs=(2, 2), positive=(1,), aten="floor_divide"),
    pointwise("logaddexp", 5, _log_add_exp, lambda op, x, y: np.logaddexp(x, y),
              inputs=(2, 2), aten="logaddexp"),
    pointwise("nantonum", 3, _nan_to_num, lambda op, x: np.nan_to_num(x, True, *_replacements(op)),
              parameters=dict.fromkeys(("nan", "posinf", "neginf"), number(None)), aten="nan_to_num"),
)
# fmt: on
