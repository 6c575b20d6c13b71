"""The scalar primitives that ONNX lacks, in terms of those that it has."""

from collections.abc import Callable
from math import inf, log, pi

from fusionviz.ir.scalar import Expr, call, cast, where


def _log1p(x: Expr) -> Expr:
    """1 + x is rounded, and the ratio of x to what is left of it makes up for that."""
    return where(call("eq", 1 + x, 1) | call("eq", x, inf), x, call("log", 1 + x) * (x / (1 + x - 1)))


def _expm1(x: Expr) -> Expr:
    half = call("tanh", x / 2)
    return where(call("abs", x) < 1, 2 * half / (1 - half), call("exp", x) - 1)


def _is_negative(x: Expr) -> Expr:
    """It holds for −0 too."""
    return (x < 0) | (1 / x < 0)


def _copysign(x: Expr, y: Expr) -> Expr:
    return call("abs", x) * where(_is_negative(y), -1, 1)


def _atan2(y: Expr, x: Expr) -> Expr:
    is_diagonal = call("eq", call("abs", y), call("abs", x))
    angle = call("atan", where(is_diagonal, call("sign", call("abs", y)), call("abs", y / x)))
    return _copysign(where(_is_negative(x), pi - angle, angle), y)


def _hypot(x: Expr, y: Expr) -> Expr:
    small, large = (call(each, call("abs", x), call("abs", y)) for each in ("min", "max"))
    ratio = where(call("eq", small, large), 1, small / large)
    return large * call("sqrt", 1 + ratio * ratio)


def _power_of_two(exponent: Expr) -> Expr:
    """It wraps around as a shift does."""
    half = call("quotient", exponent, 2)
    return call("pow", 2, half) * call("pow", 2, exponent - half)


def _shift_right(x: Expr, bits: Expr) -> Expr:
    """A division that rounds down, in two steps since the divisor may not fit the type."""
    half, below = call("quotient", bits, 2), cast(x < 0, x.dtype)
    return call("quotient", x + below, call("pow", 2, half), call("pow", 2, bits - half)) - below


SPELLED_OUT: dict[str, Callable[..., Expr]] = {
    "trunc": lambda x: where(x < 0, call("ceil", x), call("floor", x)),
    "log1p": _log1p,
    "expm1": _expm1,
    "log2": lambda x: cast(call("log", cast(x, "float64")) / log(2), x.dtype),
    "log10": lambda x: cast(call("log", cast(x, "float64")) / log(10), x.dtype),
    "copysign": _copysign,
    "atan2": _atan2,
    "hypot": _hypot,
    "shl": lambda x, bits: x * _power_of_two(bits),
    "shr": _shift_right,
}
