"""Resizing and transposed convolution, as ordinary ops."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from fusionviz.ir.errors import GraphError
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import Shape, Tensor
from fusionviz.ops.composite import Emitter, reshaped


class Taps(NamedTuple):
    """For each position along a resized axis, the positions that it reads, and their weights."""

    indices: Array
    weights: Array


def nearest_taps(indices: Array) -> Taps:
    return Taps(indices[:, None], np.ones((len(indices), 1)))


def linear_taps(places: Array) -> Taps:
    """`places` are in the input's coordinates."""
    indices = np.floor(places)[:, None] + np.arange(2)
    return Taps(indices, 1 - abs(indices - places[:, None]))


def cubic_taps(places: Array, a: float = -0.75) -> Taps:
    indices = np.floor(places)[:, None] + np.arange(-1, 3)
    d = abs(indices - places[:, None])
    return Taps(
        indices, np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
    )


def resample(emit: Emitter, x: str, taps: dict[int, Taps]) -> str:
    """Resize each axis in turn. Axes that only repeat their elements need no gather, and go together."""
    shape, dtype = emit.tensor(x).shape, emit.tensor(x).dtype
    counts = [1] * len(shape)
    for axis, (positions, weights) in taps.items():
        indices, (count, rest) = positions.clip(0, shape[axis] - 1), divmod(len(positions), shape[axis])
        picked = np.take_along_axis(indices, weights.argmax(1)[:, None], 1)[:, 0]
        if not ((weights == 0) | (weights == 1)).all() or (weights.sum(1) != 1).any():
            rows = emit("gather", x, table(emit, "taps", indices, "int64"), name="tapped", axis=axis)
            shares = table(
                emit, "weights", weights.reshape(*weights.shape, *[1] * len(shape[axis + 1 :])), dtype
            )
            x = emit(
                "reduce",
                emit("mul", rows, shares, name="weighted"),
                name="blended",
                axes=[axis + 1],
                keepdims=False,
            )
        elif not rest and np.array_equal(picked, np.arange(shape[axis]).repeat(count)):
            counts[axis] = count
        else:
            x = emit("gather", x, table(emit, "nearest", picked, "int64"), name="picked", axis=axis)
    if prod(counts) == 1:
        return x
    pairs = list(zip(emit.tensor(x).shape, counts, strict=True))
    spaced = reshaped(emit, x, tuple(side for size, _ in pairs for side in (size, 1)), "spaced")
    repeated = emit("expand", spaced, name="repeated", shape=[side for pair in pairs for side in pair])
    return emit("reshape", repeated, name="resized", shape=list(map(prod, pairs)))


def table(emit: Emitter, name: str, values: Array, dtype: str) -> str:
    """A constant with these values."""
    return emit.constant(Tensor(name, values.shape, dtype, values=tuple(map(float, values.flat))))


def transposed_convolution(
    emit: Emitter,
    x: str,
    weight: str,
    bias: str | None,
    image: Shape,
    *,
    strides: Sequence[int],
    crops: Sequence[int],
    dilations: Sequence[int],
    groups: int,
) -> str:
    """One ordinary convolution gives every phase of the strides as channels, which are then interleaved.

    `image` is the result's spatial shape, and `crops` is what is cut from the start of each of its axes.
    """
    if min(crops) < 0:
        raise GraphError("its result is larger than its padding allows")
    (batch, _, *given), rank = emit.tensor(x).shape, len(image)
    macs = emit.tensor(x).elements * prod(emit.tensor(weight).shape[1:])
    filters = _phase_filters(emit, dilated(emit, weight, dilations), strides, groups)
    taps = emit.tensor(filters).shape[2:]
    # The windows that would be cut from the start as a whole are not computed.
    skipped = np.minimum(np.floor_divide(crops, strides), np.subtract(taps, 1))
    crops = (crops - skipped * strides).tolist()
    counts = -(-np.add(crops, image) // strides)
    pads = [*(taps - skipped - 1).tolist(), *np.maximum(counts + skipped - given, 0).tolist()]
    phases = emit("conv2d", x, filters, name="phases", pads=pads, group=groups, macs=macs)
    steps = emit.tensor(phases).shape[2:]
    if prod(strides) > 1:
        apart = emit("reshape", phases, name="by_phase", shape=[batch, -1, *strides, *steps])
        order = [0, 1, *[axis for at in range(2, 2 + rank) for axis in (at + rank, at)]]
        shape = [batch, -1, *map(prod, zip(steps, strides, strict=True))]
        phases = emit(
            "reshape", emit("transpose", apart, name="interleaved", perm=order), name="whole", shape=shape
        )
    if any(crops) or emit.tensor(phases).shape[2:] != tuple(image):
        ends = [crop + size for crop, size in zip(crops, image, strict=True)]
        phases = emit("slice", phases, name="cropped", axes=list(range(2, 2 + rank)), starts=crops, ends=ends)
    if bias is None:
        return phases
    return emit("add", phases, emit("reshape", bias, name="bias", shape=[-1, *[1] * rank]), name="biased")


def dilated(emit: Emitter, weight: str, dilations: Sequence[int]) -> str:
    """Filters or images with zeros after each element, along their spatial axes."""
    if prod(dilations) == 1:
        return weight
    pairs = list(zip(emit.tensor(weight).shape, (1, 1, *dilations), strict=True))
    spaced = emit("reshape", weight, name="spaced", shape=[side for size, _ in pairs for side in (size, 1)])
    pads = [0] * 2 * len(pairs) + [side for _, gap in pairs for side in (0, gap - 1)]
    return emit(
        "reshape", emit("pad", spaced, name="gaps", pads=pads), name="dilated", shape=list(map(prod, pairs))
    )


def _phase_filters(emit: Emitter, weight: str, strides: Sequence[int], groups: int) -> str:
    """From [inputs, outputs ÷ groups, ...] to [outputs × phases, inputs ÷ groups, ...], taps reversed."""
    (inputs, outputs, *window), rank = emit.tensor(weight).shape, len(strides)
    taps = [-(-size // stride) for size, stride in zip(window, strides, strict=True)]
    if any(missing := [-size % stride for size, stride in zip(window, strides, strict=True)]):
        weight = emit("pad", weight, name="padded", pads=[0] * (rank + 4) + missing)
    split = [
        groups,
        inputs // groups,
        outputs,
        *[side for pair in zip(taps, strides, strict=True) for side in pair],
    ]
    order = [0, 2, *range(4, len(split), 2), 1, *range(3, len(split), 2)]
    moved = emit("transpose", emit("reshape", weight, name="split", shape=split), name="moved", perm=order)
    filters = emit("reshape", moved, name="filters", shape=[-1, inputs // groups, *taps])
    if prod(taps) == 1:
        return filters
    axes, ends = list(range(2, 2 + rank)), [-each - 1 for each in taps]
    return emit(
        "slice", filters, name="reversed", axes=axes, starts=[-1] * rank, ends=ends, steps=[-1] * rank
    )
