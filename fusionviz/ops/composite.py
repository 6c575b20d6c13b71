"""Decompositions: composite ops written once in terms of ordinary ops, for every importer and template.

Each function takes an `Emit` and tensor names, emits its ops in order, and returns the names of its results.
"""

from collections.abc import Sequence
from itertools import accumulate
from math import prod
from typing import Any, Protocol

from fusionviz.ir.errors import GraphError, unknown
from fusionviz.ir.tensor import Shape, Tensor

_LOSS_REDUCTIONS = ("none", "sum", "mean")


class Emit(Protocol):
    def __call__(self, kind: str, *inputs: str, name: str | None = None, **attrs: Any) -> str:
        """Add one op to the graph, and return the name of its result. `name` is a suggestion for that."""


class Emitter(Emit, Protocol):
    """An `Emit` for the decompositions that depend on shapes, or need constants."""

    def tensor(self, name: str) -> Tensor:
        """An operand, or the result of an op that was emitted."""

    def constant(self, tensor: Tensor) -> str:
        """Add a weight to the graph, and return its name. The tensor's own name is a suggestion for that."""


def scalar(emit: Emitter, name: str, value: float, dtype: str) -> str:
    return emit.constant(Tensor(name, (), dtype, values=(value,)))


def positions(emit: Emitter, name: str, shape: Shape, start: int = 0, step: int = 1) -> str:
    """A constant that holds evenly spaced integers."""
    values = tuple(start + step * index for index in range(prod(shape)))
    return emit.constant(Tensor(name, shape, "int64", values=values))


def reshaped(emit: Emitter, x: str, shape: Shape, name: str) -> str:
    """`x` in this shape. No op is emitted if it already has it."""
    return x if emit.tensor(x).shape == shape else emit("reshape", x, name=name, shape=shape)


def attention(
    emit: Emit, query: str, transposed_key: str, value: str, scale: str, mask: str | None = None
) -> str:
    """softmax(query · keyᵀ × scale + mask) · value"""
    scores = emit("mul", emit("matmul", query, transposed_key, name="scores"), scale, name="scaled")
    weights = emit("softmax", emit("add", scores, mask, name="masked") if mask else scores)
    return emit("matmul", weights, value, name="context")


def soft_cap(emit: Emitter, x: str, cap: float) -> str:
    """cap × tanh(x ÷ cap), which keeps `x` within ±cap."""
    limit = scalar(emit, "softcap", cap, emit.tensor(x).dtype)
    return emit("mul", emit("tanh", emit("div", x, limit)), limit, name="capped")


def rotary(emit: Emitter, x: str, cos: str, sin: str, name: str) -> str:
    """Rotates each element in the first half of the last axis with its counterpart in the second half."""
    half = emit.tensor(x).shape[-1] // 2
    first, second = split(emit, x, -1, [half, half], [f"{name}_first", f"{name}_second"])
    turned = emit("concat", emit("neg", second, name=f"{name}_negated"), first, name=f"{name}_turned")
    terms = emit("mul", x, cos, name=f"{name}_cos"), emit("mul", turned, sin, name=f"{name}_sin")
    return emit("add", *terms, name=name)


def rotary_by_halves(emit: Emitter, x: str, cos: str, sin: str, is_interleaved: bool) -> str:
    """As `rotary`, with one angle for each pair. Elements beyond the pairs stay as they are.

    If it `is_interleaved`, the two elements of a pair are neighbours.
    """
    *rows, size = emit.tensor(x).shape
    if (turned := 2 * emit.tensor(cos).shape[-1]) < size:
        head, rest = split(emit, x, -1, [turned, size - turned], ["turning", "still"])
        return emit("concat", rotary_by_halves(emit, head, cos, sin, is_interleaved), rest, name="rotated")
    if not is_interleaved:
        cos, sin = (emit("concat", each, each, name="doubled") for each in (cos, sin))
        return rotary(emit, x, cos, sin, "rotary")
    cos, sin = (reshaped(emit, each, (*emit.tensor(each).shape, 1), "by_pair") for each in (cos, sin))
    pairs = rotary(emit, reshaped(emit, x, (*rows, size // 2, 2), "pairs"), cos, sin, "rotary")
    return reshaped(emit, pairs, (*rows, size), "rotated")


def group_norm(emit: Emitter, x: str, groups: int, gains: Sequence[str], epsilon: float) -> str:
    """`gains` are the scale and perhaps the bias, with a value for each channel or for each group."""
    batch, channels, *image = shape = emit.tensor(x).shape
    grouped = reshaped(emit, x, (batch, groups, channels // groups, prod(image)), "groups")
    gains = [emit("reshape", each, name="by_group", shape=[groups, -1, 1]) for each in gains]
    return reshaped(emit, emit("layernorm", grouped, *gains, axes=[2, 3], epsilon=epsilon), shape, "normed")


def split(emit: Emit, x: str, axis: int, sizes: Sequence[int], names: Sequence[str]) -> list[str]:
    """Consecutive slices of these sizes along one axis."""
    pieces = zip(names, accumulate(sizes, initial=0), sizes, strict=False)
    return [
        emit("slice", x, name=name, axes=[axis], starts=[at], ends=[at + size]) for name, at, size in pieces
    ]


def dynamic_quantize(emit: Emit, x: str, rank: int, names: Sequence[str]) -> list[str]:
    """The input in 8 bits, its scale and its zero point. The last two each take a pass over the input."""
    scale, zero_point = (
        emit("reduce", x, name=name, axes=list(range(rank)), mode="max", keepdims=False, yields=what)
        for name, what in zip(names[1:], ("scale", "zero_point"), strict=True)
    )
    return [emit("quantize", x, scale, zero_point, name=names[0]), scale, zero_point]


def norm_statistics(emit: Emitter, x: str, axes: Sequence[int], epsilon: float, dtype: str) -> list[str]:
    """The mean of each row of a layer norm, and the reciprocal of its standard deviation."""
    length = prod(emit.tensor(x).shape[axis] for axis in axes)
    mean = emit("reduce", x, name="mean", axes=axes, mode="mean", dtype=dtype)
    centred = emit("sub", x, mean, name="centred", dtype=dtype)
    squares = emit("reduce", centred, name="squares", axes=axes, mode="sumsquare")
    variance = emit("div", squares, scalar(emit, "length", length, dtype), name="variance")
    return [mean, emit("rsqrt", emit("add", variance, scalar(emit, "epsilon", epsilon, dtype)))]


def cross_entropy(
    emit: Emitter,
    scores: str,
    labels: str,
    class_weights: str | None = None,
    *,
    is_normalized: bool = False,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> str:
    """logsumexp(scores) − scores[label], over the classes on axis 1, so that the scores are read once.

    `is_normalized` says that the scores are logarithms of probabilities, whose logsumexp is zero.
    """
    if reduction not in _LOSS_REDUCTIONS:
        raise GraphError(unknown("reduction", reduction, _LOSS_REDUCTIONS))
    dtype, classes = emit.tensor(scores).dtype, emit.tensor(scores).shape[1]
    # An ignored label may be any number. The remainder makes it a valid index. Any other label that
    # is out of range leads past the end of the scores, so that the gather reports it.
    checks = {"outside": emit.tensor(scores).shape[0] * classes}
    checks |= {} if ignore_index is None else {"ignored": ignore_index}
    valid = emit("mod", labels, scalar(emit, "classes", classes, "int64"), name="class", **checks)
    picked = _picked(emit, scores, valid)
    if is_normalized:
        losses = emit("neg", picked, name="losses")
    else:
        total = emit("reduce", scores, name="logsumexp", axes=[1], mode="logsumexp", keepdims=False)
        losses = emit("sub", total, picked, name="losses")
    weights = class_weights and emit("gather", class_weights, valid, name="weights")
    if weights:
        losses = emit("mul", losses, weights, name="weighted")
    if ignore_index is not None:
        ignored = emit("equal", labels, scalar(emit, "ignore_index", ignore_index, "int64"), name="ignored")
        zero = scalar(emit, "zero", 0, dtype)
        losses = emit("where", ignored, zero, losses, name="kept")
        weights = emit("where", ignored, zero, weights or scalar(emit, "one", 1, dtype), name="kept_weights")
    if reduction == "none":
        return losses
    everything: dict[str, Any] = {"axes": list(range(len(emit.tensor(labels).shape))), "keepdims": False}
    if reduction == "sum" or not weights:
        return emit("reduce", losses, mode=reduction, **everything)
    # The sums are float32, since a count soon passes the largest float16.
    everything["dtype"] = "float64" if dtype == "float64" else "float32"
    total = emit("reduce", losses, name="total", **everything)
    return emit("div", total, emit("reduce", weights, name="total_weight", **everything), dtype=dtype)


def _picked(emit: Emitter, scores: str, labels: str) -> str:
    """Each position's score for its label, gathered from the flattened scores."""
    shape = emit.tensor(scores).shape
    batch, _, *inner = shape
    strides = [prod(shape[axis + 1 :]) for axis in range(len(shape))]
    if inner:
        labels = emit("mul", labels, scalar(emit, "class_stride", strides[1], "int64"), name="class_offset")
    extents = (batch, *inner)
    offsets = [
        positions(emit, "offsets", (extent, *[1] * (len(inner) - axis)), step=stride)
        for axis, (extent, stride) in enumerate(zip(extents, (strides[0], *strides[2:]), strict=True))
    ]
    flat = emit("reshape", scores, name="flat", shape=[-1])
    return emit("gather", flat, emit("add", labels, *offsets, name="index"), name="picked")
