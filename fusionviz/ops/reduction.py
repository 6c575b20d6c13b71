"""Reductions, and the softmaxes and norms, which reduce a row and then rescale it."""

from collections.abc import Callable, Sequence
from math import inf, prod
from typing import Any

import numpy as np
import scipy

from fusionviz.ir.attributes import AttributeReader, choice, flag, number
from fusionviz.ir.definition import Access, Family, Inferred, OpDefinition, define
from fusionviz.ir.dtypes import is_float
from fusionviz.ir.index_map import Index, IndexMap
from fusionviz.ir.op import Op
from fusionviz.ir.scalar import (
    Expr,
    Let,
    Position,
    Previous,
    Reduce,
    Scalar,
    call,
    cast,
    clamp,
    common_type,
    nearest,
    where,
)
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import Shape
from fusionviz.ops.broadcast import broadcast_map, by_channel, check_broadcast
from fusionviz.ops.elementwise import quotient_reference

Axes = tuple[int, ...]


def _normalize_shape(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    attrs.axes("axes", len(shapes[0]), [-1])
    axis = attrs.axis("channel_axis", len(shapes[0]), None) if attrs.has("channel_axis") else None
    check_broadcast(shapes[1:], shapes[0], axis)
    return Inferred(shapes[0])


def _normalize_map(op: Op, shapes: Sequence[Shape]) -> IndexMap:
    operands = [broadcast_map(shape, op.result.shape, op.attrs.get("channel_axis")) for shape in shapes]
    return IndexMap(tuple(operands), normalized=op.attrs["axes"])


def _reduce_shape(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    (shape,) = shapes
    axes = attrs.axes("axes", len(shape), [-1])
    attrs.choice("mode", REDUCE_MODES, "sum")
    keep = attrs.flag("keepdims", True)
    result = tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keep or axis not in axes)
    return Inferred(result, prod(shape[axis] for axis in axes))


def _reduce_map(op: Op, shapes: Sequence[Shape]) -> IndexMap:
    (shape,), axes = shapes, sorted(op.attrs["axes"])
    kept = [axis for axis in range(len(shape)) if op.attrs["keepdims"] or axis not in axes]
    indices = tuple(
        Index(reduction=axes.index(axis)) if axis in axes else Index(kept.index(axis))
        for axis in range(len(shape))
    )
    return IndexMap((indices,), tuple(shape[axis] for axis in axes), tiled=len(axes))


NORMALIZE = Access(Family.REDUCTION, _normalize_shape, _normalize_map, normalizes=True)
REDUCE = Access(Family.REDUCTION, _reduce_shape, _reduce_map)


def _sum(body: Expr, name: str = "sum") -> Reduce:
    return Reduce(name, "sum", body)


class OnlineSoftmax:
    """The parts of a softmax whose row arrives in slices, with a running maximum as in FlashAttention."""

    def __init__(self, x: Expr, *, allows_infinity: bool = False) -> None:
        """A term of +∞ makes the total NaN, as in a plain softmax, or +∞ if it `allows_infinity`."""
        self.maximum = Reduce("max", "max", x)
        # While every value so far is masked with −∞, subtracting the maximum would give NaN.
        size = call("abs", self.maximum) if allows_infinity else -self.maximum
        shift = Let("shift", where(call("eq", size, inf), 0, self.maximum))
        self._factor = Let("rescale", call("exp", Previous("max", self.maximum.dtype) - shift))
        self.weight = Let("exp", call("exp", x - shift))
        self.total = self.sum("sum", self.weight)

    def sum(self, name: str, body: Expr) -> Reduce:
        """A sum of terms that are proportional to `weight`."""
        return Reduce(name, "sum", body, rescale=Previous(name, body.dtype) * self._factor)


def _running_moments(x: Expr) -> tuple[Reduce, Reduce]:
    """The mean of a row that arrives in slices, and its sum of squared deviations.

    This is Welford's update. It sums only differences from a running mean, so a large mean loses no digits.
    """
    x = cast(x, common_type(x, least="float32"))
    count, seen = _sum(cast(1, "int64"), "count"), Previous("count", "int64")
    old_mean, old_squares = Previous("mean", x.dtype), Previous("squares", x.dtype)
    part, part_mean = Previous("count", "int64", of_part=True), Previous("mean", x.dtype, of_part=True)
    share = Let("share", 1 / cast(count, x.dtype))
    mean = Reduce("mean", "sum", (x - old_mean) * share, merge=(part_mean - old_mean) * (part * share))
    centred, moved = Let("centred", x - mean), old_mean - mean
    return mean, Reduce("squares", "sum", centred * centred, rescale=old_squares + seen * moved * moved)


def _mean(op: Op, x: Expr) -> Scalar:
    if is_float(x.dtype):
        return _sum(x) / op.terms
    return call("quotient", _sum(cast(x, common_type(x, least="int64"))), op.terms)


def _variance(op: Op, x: Expr) -> Scalar:
    _, squares = _running_moments(x)
    return squares / max(op.terms - op.parameters["correction"], 0)


def _log_sum_exp(op: Op, x: Expr) -> Scalar:
    softmax = OnlineSoftmax(x, allows_infinity=True)
    return call("log", softmax.total) + softmax.maximum


def _first_extreme(op: Op, x: Expr) -> Scalar:
    """Argmax or argmin: the first row-major position that holds the extreme value, or a NaN."""
    best, position = Reduce("best", op.attrs["mode"].removeprefix("arg"), x), Position(common_type(op.terms))

    def is_best(value: Expr) -> Expr:
        return (
            call("eq", value, best) | call("isnan", value) if is_float(x.dtype) else call("eq", value, best)
        )

    earlier = where(is_best(Previous("best", best.dtype)), Previous("position", position.dtype), op.terms)
    return Reduce("position", "min", where(is_best(x), position, op.terms), rescale=earlier)


def _first_extreme_reference(function: Callable[..., Any]) -> Callable[[Op, Array, Axes], Any]:
    def reference(op: Op, x: Array, axes: Axes) -> Any:
        rows = np.moveaxis(x, sorted(axes), range(x.ndim - len(axes), x.ndim))
        return function(rows.reshape(*rows.shape[: x.ndim - len(axes)], -1), -1)

    return reference


def _variance_reference(op: Op, x: Array, axes: Axes) -> Any:
    deviations = x - x.sum(axes, keepdims=True) / op.terms
    return (deviations**2).sum(axes) / max(op.terms - op.parameters["correction"], 0)


REDUCE_MODES: dict[str, tuple[Callable[[Op, Expr], Scalar], Callable[[Op, Array, Axes], Any]]] = {
    "sum": (lambda op, x: _sum(x), lambda op, x, axes: x.sum(axes)),
    "mean": (_mean, lambda op, x, axes: quotient_reference(op, x.sum(axes), op.terms)),
    "max": (
        lambda op, x: Reduce("max", "max", x),
        lambda op, x, axes: x.max(axes, initial=nearest(-inf, x.dtype.name)),
    ),
    "min": (
        lambda op, x: Reduce("min", "min", x),
        lambda op, x, axes: x.min(axes, initial=nearest(inf, x.dtype.name)),
    ),
    "prod": (lambda op, x: Reduce("product", "prod", x), lambda op, x, axes: x.prod(axes)),
    "l1": (lambda op, x: _sum(call("abs", x)), lambda op, x, axes: abs(x).sum(axes)),
    "l2": (lambda op, x: call("sqrt", _sum(x * x)), lambda op, x, axes: (x**2).sum(axes) ** 0.5),
    "sumsquare": (lambda op, x: _sum(x * x), lambda op, x, axes: (x**2).sum(axes)),
    "var": (_variance, _variance_reference),
    "logsum": (lambda op, x: call("log", _sum(x)), lambda op, x, axes: np.log(x.sum(axes))),
    "logsumexp": (_log_sum_exp, lambda op, x, axes: np.logaddexp.reduce(x, axes)),
    "argmax": (_first_extreme, _first_extreme_reference(np.argmax)),
    "argmin": (_first_extreme, _first_extreme_reference(np.argmin)),
}
"""The formula and the reference for each `mode` of a reduce."""
_IN_FLOAT64 = ("l2", "logsum", "logsumexp")
"""For an integer result, these modes work in float64 and then drop the fraction."""


def _reduce(op: Op, x: Expr) -> Scalar:
    if not op.parameters["yields"]:
        is_fraction = op.attrs["mode"] in _IN_FLOAT64 and not is_float(op.result.dtype)
        result = REDUCE_MODES[op.attrs["mode"]][0](op, cast(x, "float64") if is_fraction else x)
        if op.result.dtype == "bool":  # The maximum of no flags is false, where that of no numbers is −∞.
            return result > 0
        return cast(result, op.result.dtype) if is_fraction else result
    # The scale or the zero point with which dynamic quantisation maps the input's range to 8 bits.
    low, high = call("min", Reduce("min", "min", x), 0), call("max", Reduce("max", "max", x), 0)
    scale = where(call("eq", low, high), 1, call("exact_div", high - low, 255))
    zero_point = call("round", clamp(call("exact_div", -low, scale), 0, 255))
    return scale if op.parameters["yields"] == "scale" else zero_point


def _reduce_reference(op: Op, x: Array) -> Any:
    if not op.parameters["yields"]:
        x = x.astype(np.float64) if op.attrs["mode"] in _IN_FLOAT64 and x.dtype.kind != "f" else x
        result = np.reshape(REDUCE_MODES[op.attrs["mode"]][1](op, x, op.attrs["axes"]), op.result.shape)
        return result > 0 if op.result.dtype == "bool" else result
    low, high = (extreme(op.attrs["axes"], initial=0).reshape(op.result.shape) for extreme in (x.min, x.max))
    scale = np.where(high == low, 1, (high - low) / 255)
    return scale if op.parameters["yields"] == "scale" else np.around(np.clip(-low / scale, 0, 255))


def _softmax(op: Op, x: Expr) -> Scalar:
    weight = Let("exp", call("exp", x - (maximum := Reduce("max", "max", x))))
    return _made_safe(op, maximum, weight / _sum(weight))


def _made_safe(op: Op, maximum: Expr, share: Expr) -> Expr:
    """A `safe` softmax gives zeros, and not NaN, for a row that is all −∞."""
    return where(call("eq", maximum, -inf), 0, share) if op.parameters["safe"] else share


def _softmax_reference(op: Op, x: Array) -> Any:
    is_hidden = op.parameters["safe"] and np.isneginf(x).all(op.attrs["axes"], keepdims=True)
    return np.where(is_hidden, 0, scipy.special.softmax(x, op.attrs["axes"]))


def _log_softmax(op: Op, x: Expr) -> Scalar:
    shifted = Let("shifted", x - Reduce("max", "max", x))
    return shifted - call("log", _sum(call("exp", shifted)))


def _log_softmax_reference(op: Op, x: Array) -> Any:
    shifted = x - x.max(op.attrs["axes"], keepdims=True)
    return shifted - np.logaddexp.reduce(shifted, op.attrs["axes"], keepdims=True)


def _streamed_softmax(op: Op, x: Expr) -> Scalar:
    softmax = OnlineSoftmax(x)
    return _made_safe(op, softmax.maximum, call("exp", x - softmax.maximum) / softmax.total)


def _streamed_log_softmax(op: Op, x: Expr) -> Scalar:
    softmax = OnlineSoftmax(x)
    return x - softmax.maximum - call("log", softmax.total)


def _scaled(op: Op, x: Expr, variance: Expr, scale: Expr | None = None, bias: Expr | None = None) -> Scalar:
    result = x / call("sqrt", variance + op.parameters["epsilon"])
    result = result if scale is None else result * scale
    return result if bias is None else result + bias


def _rms_norm(op: Op, x: Expr, *affine: Expr) -> Scalar:
    return _scaled(op, x, _sum(x * x, "squares") / op.reduced_elements, *affine)


def _layer_norm(op: Op, x: Expr, *affine: Expr) -> Scalar:
    return _rms_norm(op, Let("centred", x - _sum(x) / op.reduced_elements), *affine)


def _streamed_layer_norm(op: Op, x: Expr, *affine: Expr) -> Scalar:
    mean, squares = _running_moments(x)
    return _scaled(op, x - mean, squares / op.reduced_elements, *affine)


def _norm_reference(op: Op, x: Array, *affine: Array) -> Any:
    axes, given = op.attrs["axes"], by_channel(affine, op.attrs.get("channel_axis"), x.ndim)
    scale, bias = given[0] if given else 1, sum(given[1:])
    mean = x.mean(axes, keepdims=True) if op.kind == "layernorm" else 0
    variance = np.mean((x - mean) ** 2, axes, keepdims=True)
    return (x - mean) * (variance + op.parameters["epsilon"]) ** -0.5 * scale + bias


_EPSILON = {"epsilon": number(1e-5)}

# fmt: off
define(
    OpDefinition("softmax", NORMALIZE, 5, _softmax, _softmax_reference, parameters={"safe": flag()},
                 aten="_softmax", streamed_formula=_streamed_softmax),
    OpDefinition("logsoftmax", NORMALIZE, 5, _log_softmax, _log_softmax_reference,
                 aten="_log_softmax", streamed_formula=_streamed_log_softmax),
    OpDefinition("layernorm", NORMALIZE, 5, _layer_norm, _norm_reference, (1, 3), _EPSILON,
                 aliases=("layernormalization",), aten="layer_norm", streamed_formula=_streamed_layer_norm),
    OpDefinition("rmsnorm", NORMALIZE, 4, _rms_norm, _norm_reference, (1, 2), _EPSILON,
                 aliases=("rmsnormalization",), aten="rms_norm", streamed_formula=_rms_norm),
    OpDefinition("reduce", REDUCE, 1, _reduce, _reduce_reference,
                 parameters={"yields": choice("", "scale", "zero_point"), "correction": number(0)},
                 aten="sum"),
)
# fmt: on
