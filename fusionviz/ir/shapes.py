"""Shape inference: one function for each way in which an op arranges its operands."""

from collections.abc import Sequence
from itertools import zip_longest
from math import prod
from typing import NamedTuple

from fusionviz.ir.attributes import AttributeReader
from fusionviz.ir.errors import GraphError
from fusionviz.ir.tensor import Shape

REDUCE_MODES = (
    "sum",
    "mean",
    "max",
    "min",
    "prod",
    "l1",
    "l2",
    "sumsquare",
    "logsum",
    "logsumexp",
    "argmax",
    "argmin",
)


class Inferred(NamedTuple):
    shape: Shape
    terms: int = 1
    """How many values are combined into one result element: K, a window's size, a reduced row's length."""


def broadcast(shapes: Sequence[Shape]) -> Shape:
    extents = []
    for column in zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1):
        sizes = set(column) - {1}
        if len(sizes) > 1:
            raise GraphError(f"shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast")
        extents.append(sizes.pop() if sizes else 1)
    return tuple(reversed(extents))


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(extent in (1, full) for extent, full in pairs)


def along_axis(shape: Shape, axis: int, rank: int) -> Shape:
    """The shape in which a per-channel vector broadcasts along `axis`."""
    return shape + (1,) * (rank - axis - 1) if len(shape) == 1 else shape


def _check_parameters(parameters: Sequence[Shape], result: Shape, axis: int | None = None) -> None:
    for shape in parameters:
        if not broadcasts_to(shape if axis is None else along_axis(shape, axis, len(result)), result):
            raise GraphError(
                f"an operand of shape {list(shape)} does not suit a result of shape {list(result)}"
            )


def elementwise(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    return Inferred(broadcast(shapes))


def per_channel(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    rank = len(shapes[0])
    axis = attrs.axis("axis", rank, min(1, rank - 1)) if rank else None
    _check_parameters(shapes[1:], shapes[0], axis)
    return Inferred(shapes[0])


def normalize(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    attrs.axes("axes", len(shapes[0]), [-1])
    axis = attrs.axis("channel_axis", len(shapes[0]), None) if attrs.has("channel_axis") else None
    _check_parameters(shapes[1:], shapes[0], axis)
    return Inferred(shapes[0])


def reduce(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    (shape,) = shapes
    axes = attrs.axes("axes", len(shape), [-1])
    attrs.choice("mode", REDUCE_MODES, "sum")
    keep = attrs.flag("keepdims", True)
    result = tuple(
        1 if axis in axes else extent for axis, extent in enumerate(shape) if keep or axis not in axes
    )
    return Inferred(result, prod(shape[axis] for axis in axes))


def matmul(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    left, right = shapes[:2]
    if not left or not right:
        raise GraphError("a matmul cannot take a scalar")
    if attrs.flag("transpose_a", False):
        left = left[:-2] + left[-2:][::-1]
    if attrs.flag("transpose_b", False):
        right = right[:-2] + right[-2:][::-1]
    depth = right[-2] if len(right) > 1 else right[0]
    if left[-1] != depth:
        raise GraphError(f"cannot multiply {list(left)} by {list(right)}: {left[-1]} is not {depth}")
    result = broadcast([left[:-2], right[:-2]]) + left[-2:-1] + (right[-1:] if len(right) > 1 else ())
    _check_parameters(shapes[2:], result)
    return Inferred(result, depth)


def _window_extents(image: Shape, kernel: Shape, attrs: AttributeReader, *, round_up: bool = False) -> Shape:
    count = len(kernel)
    strides = attrs.integers("strides", [1] * count, count=count, least=1)
    dilations = attrs.integers("dilations", [1] * count, count=count, least=1)
    pads = attrs.integers("pads", [0], least=0)
    if len(pads) not in (1, count, 2 * count):
        raise GraphError(f"'pads' needs 1, {count} or {2 * count} numbers, not {len(pads)}")
    pads *= 2 * count // len(pads)
    attrs.settle("pads", pads)
    extents = []
    for axis, (size, stride) in enumerate(zip(image, strides, strict=True)):
        room = size + pads[axis] + pads[axis + count] - dilations[axis] * (kernel[axis] - 1) - 1
        extent = (-(-room // stride) if round_up else room // stride) + 1
        if round_up and (extent - 1) * stride >= size + pads[axis]:
            extent -= 1  # ONNX drops a last window that would start in the padding.
        if extent < 1 or kernel[axis] < 1:
            raise GraphError(f"a window of {list(kernel)} does not fit an image of {list(image)}")
        extents.append(extent)
    return tuple(extents)


def convolution(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    image, weight = shapes[:2]
    if len(image) < 3 or len(weight) != len(image):
        raise GraphError(
            "a convolution takes [batch, channels, ...] and [filters, channels ÷ group, ...] of one rank, "
            f"not {list(image)} and {list(weight)}"
        )
    groups = attrs.integer("group", 1, least=1)
    if image[1] != weight[1] * groups or weight[0] % groups:
        raise GraphError(f"a weight of {list(weight)} in {groups} group(s) does not suit {image[1]} channels")
    if attrs.integers("kernel_shape", weight[2:], count=len(weight) - 2) != weight[2:]:
        raise GraphError(f"'kernel_shape' disagrees with the weight's {list(weight[2:])}")
    result = (image[0], weight[0], *_window_extents(image[2:], weight[2:], attrs))
    _check_parameters(shapes[2:], result, 1)
    return Inferred(result, prod(weight[1:]))


def pool(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    (image,) = shapes
    if len(image) < 3:
        raise GraphError(f"pooling takes [batch, channels, ...], not {list(image)}")
    kernel = attrs.integers("kernel_shape", count=len(image) - 2, least=1)
    extents = _window_extents(image[2:], kernel, attrs, round_up=attrs.flag("ceil_mode", False))
    return Inferred(image[:2] + extents, prod(kernel))


def transpose(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    (shape,) = shapes
    axes = list(range(len(shape)))
    order = attrs.axes("perm", len(shape), axes[:-2] + axes[-2:][::-1])
    if len(order) != len(shape):
        raise GraphError(f"'perm' must name all {len(shape)} axes")
    return Inferred(tuple(shape[axis] for axis in order))


def reshape(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    asked = attrs.integers("shape", least=-1)
    elements, known = prod(shapes[0]), prod(extent for extent in asked if extent != -1)
    result = tuple(elements // max(known, 1) if extent == -1 else extent for extent in asked)
    if asked.count(-1) > 1 or prod(result) != elements:
        raise GraphError(f"cannot reshape {list(shapes[0])} to {list(asked)}")
    attrs.settle("shape", result)
    return Inferred(result)


def expand(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    return Inferred(broadcast([shapes[0], attrs.integers("shape", least=0)]))


def slice_ranges(shape: Shape, *columns: Sequence[int]) -> list[range]:
    """The indices that a slice takes on each axis, from its axes, starts, ends and steps."""
    ranges = [range(extent) for extent in shape]
    for axis, start, end, step in zip(*columns, strict=True):
        ranges[axis] = ranges[axis][start:end:step]
    return ranges


def strided_slice(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    (shape,) = shapes
    starts = attrs.integers("starts")
    ends = attrs.integers("ends", count=len(starts))
    steps = attrs.integers("steps", [1] * len(starts), count=len(starts))
    axes = attrs.axes("axes", len(shape), list(range(len(starts))))
    if len(axes) != len(starts) or 0 in steps:
        raise GraphError("a slice needs one axis for each start, and no step of 0")
    return Inferred(tuple(len(taken) for taken in slice_ranges(shape, axes, starts, ends, steps)))


def concat(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    first = shapes[0]
    axis = attrs.axis("axis", len(first), -1)
    for shape in shapes:
        if len(shape) != len(first) or shape[:axis] + shape[axis + 1 :] != first[:axis] + first[axis + 1 :]:
            raise GraphError(f"cannot join {list(first)} and {list(shape)} along axis {axis}")
    return Inferred((*first[:axis], sum(shape[axis] for shape in shapes), *first[axis + 1 :]))


def pad(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    (shape,) = shapes
    pads = attrs.integers("pads", count=2 * len(shape), least=0)
    return Inferred(tuple(extent + pads[axis] + pads[axis + len(shape)] for axis, extent in enumerate(shape)))


def gather(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    table, indices = shapes
    axis = attrs.axis("axis", len(table), 0)
    return Inferred(table[:axis] + indices + table[axis + 1 :])


def opaque(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    shape = attrs.integers("shape", shapes[0] if shapes else None, least=0)
    if attrs.has("macs") and attrs.integer("macs", 0, least=0) > 1e30:
        raise GraphError("'macs' must be at most 1e30")
    attrs.keep_all()
    return Inferred(shape)
