"""The arithmetic of elementwise ops, norms and reductions.

Each function writes into `out`, its first argument. Every type is carried as floats, flags as 0 and 1.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fusionviz.ir.errors import RunError
from fusionviz.ir.op import Op
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import integer_range

Arithmetic = Callable[..., object]

_EPSILON = 1e-5


@cache
def _special() -> Any:
    from scipy import special  # It takes longer to import than a small graph takes to price.

    return special


def _ufunc(function: Any) -> Arithmetic:
    return lambda out, *operands: function(*operands, out=out)


def _folded(function: Any) -> Arithmetic:
    def fold(out: Array, first: Array, second: Array, *others: Array) -> None:
        function(first, second, out=out)
        for other in others:
            function(out, other, out=out)

    return fold


def _formula(function: Callable[..., Any]) -> Arithmetic:
    return lambda out, *operands: np.copyto(out, function(*operands))


def _sigmoid(out: Array, x: Array) -> Array:
    np.tanh(np.multiply(x, 0.5, out=out), out=out)
    out *= 0.5
    out += 0.5
    return out


def _gelu(op: Op) -> Arithmetic:
    if op.attrs.get("approximate") == "tanh":
        return _formula(lambda x: 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x))))
    return lambda out, x: np.multiply(_special().ndtr(x, out=out), x, out=out)


def _clip(op: Op) -> Arithmetic:
    lowest, highest = op.attrs.get("min", -np.inf), op.attrs.get("max", np.inf)
    if lowest == "none":
        return _ufunc(np.minimum)
    return lambda out, x, low=lowest, high=highest: np.minimum(np.maximum(x, low), high, out=out)


def _cast(op: Op) -> Arithmetic:
    if op.result.dtype == "bool":
        return lambda out, x: np.not_equal(x, 0, out=out)
    return _ufunc(np.trunc) if integer_range(op.result.dtype) else np.copyto


def _batchnorm(op: Op) -> Arithmetic:
    def batchnorm(
        out: Array, x: Array, scale: Any = 1, bias: Any = 0, mean: Any = 0, variance: Any = 1
    ) -> None:
        factor = scale / (variance + op.attrs.get("epsilon", _EPSILON)) ** 0.5
        np.multiply(x, factor, out=out)
        out += bias - mean * factor

    return batchnorm


def _quantize(op: Op) -> Arithmetic:
    limits = integer_range(op.result.dtype)
    if limits is None:
        return _formula(lambda x, scale, zero=0: x / scale + zero)
    return _formula(lambda x, scale, zero=0: np.clip(np.rint(x / scale) + zero, *limits))


def _softmax(op: Op) -> Arithmetic:
    axes = op.attrs["axes"]

    def softmax(out: Array, x: Array) -> None:
        np.subtract(x, x.max(axes, keepdims=True), out=out)
        if op.kind == "logsoftmax":
            out -= np.log(np.exp(out).sum(axes, keepdims=True))
        else:
            out /= np.exp(out, out=out).sum(axes, keepdims=True)

    return softmax


def _norm(op: Op) -> Arithmetic:
    axes, epsilon = op.attrs["axes"], op.attrs.get("epsilon", _EPSILON)

    def norm(out: Array, x: Array, scale: Array | None = None, bias: Array | None = None) -> None:
        if op.kind == "layernorm":
            x = np.subtract(x, x.mean(axes, keepdims=True), out=out)
        np.divide(x, np.sqrt(np.square(x).mean(axes, keepdims=True) + epsilon), out=out)
        if scale is not None:
            out *= scale
        if bias is not None:
            out += bias

    return norm


_PLAIN: dict[str, Arithmetic] = {
    "add": _folded(np.add),
    "mul": _folded(np.multiply),
    "max": _folded(np.maximum),
    "min": _folded(np.minimum),
    **{
        kind: _ufunc(function)
        for kind, function in {
            "sub": np.subtract,
            "neg": np.negative,
            "round": np.rint,
            "pow": np.power,
            "erf": lambda x, out: _special().erf(x, out),
            "lessorequal": np.less_equal,
            "greaterorequal": np.greater_equal,
            **{kind: getattr(np, f"logical_{kind}") for kind in ("and", "or", "xor", "not")},
            **{kind: getattr(np, kind) for kind in ("abs", "sign", "floor", "ceil", "reciprocal", "isnan")},
            **{kind: getattr(np, kind) for kind in ("equal", "less", "greater")},
            **{kind: getattr(np, kind) for kind in ("sqrt", "exp", "log", "sin", "cos", "tanh")},
        }.items()
    },
    "relu": lambda out, x: np.maximum(x, 0, out=out),
    "rsqrt": lambda out, x: np.reciprocal(np.sqrt(x, out=out), out=out),
    "sigmoid": _sigmoid,
    "silu": lambda out, x: np.multiply(_sigmoid(out, x), x, out=out),
    "softplus": lambda out, x: np.logaddexp(x, 0, out=out),
    "hardswish": _formula(lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    "prelu": _formula(lambda x, slope: np.where(x < 0, slope * x, x)),
    "where": _formula(np.where),
    "dequantize": _formula(lambda x, scale, zero=0: (x - zero) * scale),
}
_BY_ATTRIBUTES: dict[str, Callable[[Op], Arithmetic]] = {
    "div": lambda op: (
        _formula(lambda a, b: np.trunc(a / b)) if integer_range(op.result.dtype) else _ufunc(np.divide)
    ),
    "mod": lambda op: _ufunc(np.fmod if op.attrs.get("fmod") else np.mod),
    "leakyrelu": lambda op: _formula(lambda x: np.where(x < 0, op.attrs.get("alpha", 0.01) * x, x)),
    "elu": lambda op: _formula(lambda x: np.where(x < 0, op.attrs.get("alpha", 1) * np.expm1(x), x)),
    "hardsigmoid": lambda op: _formula(
        lambda x: np.clip(op.attrs.get("alpha", 0.2) * x + op.attrs.get("beta", 0.5), 0, 1)
    ),
    "gelu": _gelu,
    "clip": _clip,
    "cast": _cast,
    "batchnorm": _batchnorm,
    "quantize": _quantize,
    **dict.fromkeys(("softmax", "logsoftmax"), _softmax),
    **dict.fromkeys(("layernorm", "rmsnorm"), _norm),
}


def arithmetic_of(op: Op) -> Arithmetic:
    """For an elementwise op, a softmax or a norm."""
    if op.kind == "pointwise":
        return _unknown
    return _PLAIN.get(op.kind) or _BY_ATTRIBUTES[op.kind](op)


def _unknown(*arrays: Array) -> None:
    """The tile player follows such an op's regions, and never calls this."""
    raise RunError("a pointwise op's arithmetic is not known")


def _unchanged(values: Array) -> Array:
    return values


_REDUCTIONS: dict[str, tuple[Callable[..., Any], Any, Callable[..., Any]]] = {
    "sum": (_unchanged, np.add, _unchanged),
    "max": (_unchanged, np.maximum, _unchanged),
    "min": (_unchanged, np.minimum, _unchanged),
    "prod": (_unchanged, np.multiply, _unchanged),
    "l1": (np.abs, np.add, _unchanged),
    "l2": (np.square, np.add, np.sqrt),
    "sumsquare": (np.square, np.add, _unchanged),
    "logsum": (_unchanged, np.add, np.log),
    "logsumexp": (_unchanged, np.logaddexp, _unchanged),
}
"""By mode: what is done to each value, how values combine, and what is done to the total."""


class Reduction:
    """Takes a reduce op's input in slices."""

    def __init__(self, op: Op, shape: tuple[int, ...]) -> None:
        self._op, self._axes, self._mode = op, tuple(sorted(op.attrs["axes"])), op.attrs["mode"]
        self._row = [shape[axis] for axis in self._axes]
        self._state: list[Any] = []

    def add(self, values: Array, origin: list[int], is_first: bool) -> None:
        if "yields" in self._op.attrs:
            low, high = (0, 0) if is_first else self._state
            self._state = [min(low, values.min()), max(high, values.max())]
        elif self._mode.startswith("arg"):
            self._add_candidates(values if self._mode == "argmax" else -values, origin, is_first)
        else:
            prepare, combine, _ = _REDUCTIONS.get(self._mode, _REDUCTIONS["sum"])
            empty = {np.maximum: {"initial": -np.inf}, np.minimum: {"initial": np.inf}}.get(combine, {})
            part = combine.reduce(prepare(values), self._axes, **empty)
            self._state = [part if is_first else combine(self._state[0], part)]

    def finish(self, out: Array) -> None:
        if "yields" in self._op.attrs:  # Of dynamic quantisation to 8 bits.
            low, high = self._state
            scale = (high - low) / 255 or 1
            total = scale if self._op.attrs["yields"] == "scale" else np.rint(np.clip(-low / scale, 0, 255))
        elif self._mode in _REDUCTIONS:
            total = _REDUCTIONS[self._mode][2](self._state[0])
        else:
            total = self._state[0] / self._op.terms if self._mode == "mean" else self._state[1]
        np.copyto(out, np.reshape(total, out.shape))

    def _add_candidates(self, values: Array, origin: list[int], is_first: bool) -> None:
        rows = np.moveaxis(values, self._axes, range(-len(self._axes), 0))
        piece = rows.shape[-len(self._axes) :]
        rows = rows.reshape(*rows.shape[: -len(self._axes)], -1)
        within = np.unravel_index(rows.argmax(-1), piece)
        place = np.ravel_multi_index(
            [at + origin[axis] for at, axis in zip(within, self._axes, strict=True)], self._row
        )
        best = rows.max(-1)
        if not is_first:
            old, old_place = self._state
            stays = (old > best) | ((old == best) & (old_place < place))
            best, place = np.where(stays, old, best), np.where(stays, old_place, place)
        self._state = [best, place]
