"""What a result's type does to its value: integers wrap around, and floats of 8 bits or fewer round.

Each rule is here twice, as a formula for the loop nests and as a NumPy reference that checks the formula.
"""

from math import inf, log, nan
from typing import Any, NamedTuple

import numpy as np

from fusionviz.ir.attributes import choice, flag
from fusionviz.ir.op import Op
from fusionviz.ir.scalar import Let, Scalar, call, clamp, where
from fusionviz.ir.tensor import DTYPE_BITS, NARROW_FLOATS, integer_range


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
WRAPPING = {"wraps": flag()}
"""The parameter that makes arithmetic on signed integers wrap around. Unsigned arithmetic always does."""


def converted(op: Op, value: Scalar) -> Scalar:
    """The value after a cast to the type of the op's result."""
    if op.result.dtype == "bool":
        return call("not", call("eq", value, 0))
    if op.result.dtype == "int64":
        return call("trunc", value)
    if integer_range(op.result.dtype):
        return _low_bits(op, value)
    return _rounded(op, value) if op.result.dtype in NARROW_FLOATS else value


def converted_reference(op: Op, x: Any) -> Any:
    if op.result.dtype == "bool":
        return x != 0
    if op.result.dtype == "int64":
        return np.trunc(x)
    if integer_range(op.result.dtype):
        return _low_bits_reference(op, x)
    return _rounded_reference(op, x) if op.result.dtype in NARROW_FLOATS else x


def wrapped(op: Op, value: Scalar) -> Scalar:
    """The result of arithmetic that may leave the range of an integer type."""
    return _low_bits(op, value) if _wraps(op) else value


def wrapped_reference(op: Op, x: Any) -> Any:
    return _low_bits_reference(op, x) if _wraps(op) else x


def truncated(op: Op, value: Scalar) -> Scalar:
    """The result of arithmetic that may give a fraction, such as a quotient or a mean."""
    return call("trunc", value) if integer_range(op.result.dtype) else value


def truncated_reference(op: Op, x: Any) -> Any:
    return np.trunc(x) if integer_range(op.result.dtype) else x


def _wraps(op: Op) -> bool:
    return op.result.dtype.startswith(("uint", "int") if op.parameters["wraps"] else "uint")


def _low_bits(op: Op, value: Scalar) -> Scalar:
    dtype = op.result.dtype
    return call("unsigned" if dtype.startswith("u") else "signed", value, DTYPE_BITS[dtype])


def _low_bits_reference(op: Op, x: Any) -> Any:
    spare = 64 - DTYPE_BITS[op.result.dtype]
    whole = np.nan_to_num(np.fmod(x, 2.0**64), nan=0)
    bits = np.abs(whole).astype(np.uint64)
    shifted = np.asarray(np.where(whole < 0, np.subtract(0, bits), bits) << spare)
    return (shifted if op.result.dtype.startswith("u") else shifted.view(np.int64)) >> spare


def _format(op: Op) -> FloatFormat:
    form = FLOAT_FORMATS[op.parameters["format"] or NARROW_FLOATS[op.result.dtype]]
    return form._replace(overflow=None) if op.parameters["saturate"] else form


def _rounded(op: Op, value: Scalar) -> Scalar:
    """Rounds to the nearest number of the format, and to an even mantissa in a tie."""
    mantissa_bits, least_exponent, largest, overflow = _format(op)
    bound = largest if overflow is None else 2 * largest
    x = Let("bounded", clamp(value, -bound, bound))
    # If the logarithm is off by one next to a power of two, either spacing rounds to that power.
    exponent = call("floor", call("log", call("max", call("abs", x), 2.0**least_exponent)) / log(2))
    spacing = Let("spacing", call("pow", 2, call("max", exponent, least_exponent) - mantissa_bits))
    rounded = call("round", x / spacing) * spacing
    if overflow is None:
        return rounded
    named = Let("rounded", rounded)
    return where(call("abs", named) > largest, named * overflow, named)


def _rounded_reference(op: Op, x: Any) -> Any:
    mantissa_bits, least_exponent, largest, overflow = _format(op)
    shift = mantissa_bits - np.maximum(np.frexp(x)[1] - 1, least_exponent)
    rounded = np.ldexp(np.rint(np.ldexp(x, shift)), -shift)
    return np.where(np.abs(rounded) > largest, np.copysign(overflow or largest, x), rounded)
