"""Conversion to the type of an op's result, which for a float of 8 bits or fewer is a formula of its own."""

from math import inf, nan
from typing import Any, NamedTuple

import numpy as np

from fusionviz.ir import dtypes
from fusionviz.ir.attributes import choice, flag
from fusionviz.ir.op import Op
from fusionviz.ir.scalar import Expr, Let, call, cast, clamp, where
from fusionviz.ir.tensor import NARROW_FLOATS


class FloatFormat(NamedTuple):
    mantissa_bits: int
    least_exponent: int
    """That of the smallest normal number."""
    largest: float
    overflow: float | None = None
    """What a larger value becomes without saturation. None for a format that always saturates."""


FLOAT_FORMATS = {
    "e4m3fn": FloatFormat(3, -6, 448, nan),
    "e4m3fnuz": FloatFormat(3, -7, 240, nan),
    "e5m2": FloatFormat(2, -14, 57344, inf),
    "e5m2fnuz": FloatFormat(2, -15, 57344, nan),
    "e2m3": FloatFormat(3, 0, 7.5),
    "e3m2": FloatFormat(2, -2, 28),
    "e2m1": FloatFormat(1, 0, 6),
}

ROUNDING = {"format": choice("", *FLOAT_FORMATS), "saturate": flag(True)}
"""The parameters of an op that converts to a float of 8 bits or fewer."""


def converted(op: Op, value: Expr) -> Expr:
    return _rounded(op, value) if op.result.dtype in NARROW_FLOATS else cast(value, op.result.dtype)


def converted_reference(op: Op, x: Any) -> Any:
    return (
        _rounded_reference(op, x)
        if op.result.dtype in NARROW_FLOATS
        else dtypes.converted(x, op.result.dtype)
    )


def _format(op: Op) -> FloatFormat:
    form = FLOAT_FORMATS[op.parameters["format"] or NARROW_FLOATS[op.result.dtype]]
    return form._replace(overflow=None) if op.parameters["saturate"] else form


def _rounded(op: Op, value: Expr) -> Expr:
    """Rounds to the nearest number of the format, and to an even mantissa in a tie."""
    mantissa_bits, least_exponent, largest, overflow = _format(op)
    bound = largest if overflow is None else 2 * largest
    x = Let("bounded", clamp(value, -bound, bound))
    # If the logarithm is off by one next to a power of two, either spacing rounds to that power.
    exponent = call("floor", call("log2", call("max", call("abs", x), 2.0**least_exponent)))
    spacing = Let("spacing", call("pow", 2, call("max", exponent, least_exponent) - mantissa_bits))
    rounded = call("round", call("exact_div", x, spacing)) * spacing
    if overflow is None:
        return rounded
    named = Let("rounded", rounded)
    return where(call("abs", named) > largest, named * overflow, named)


def _rounded_reference(op: Op, x: Any) -> Any:
    mantissa_bits, least_exponent, largest, overflow = _format(op)
    shift = mantissa_bits - np.maximum(np.frexp(x)[1] - 1, least_exponent)
    rounded = np.ldexp(np.rint(np.ldexp(x, shift)), -shift)
    return np.where(np.abs(rounded) > largest, np.copysign(overflow or largest, x), rounded)
