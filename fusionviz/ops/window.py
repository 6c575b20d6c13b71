"""Convolutions and pools, with any number of spatial axes. Tensors are [batch, channels, ...]."""

from collections.abc import Iterator, Sequence
from math import inf, prod
from typing import Any

import numpy as np

from fusionviz.ir.attributes import AttributeReader, flag
from fusionviz.ir.definition import Access, Family, Inferred, OpDefinition, define
from fusionviz.ir.dtypes import exact_matmul, is_float
from fusionviz.ir.errors import GraphError, ShapeMismatchError
from fusionviz.ir.index_map import GroupedChannel, Index, IndexMap, result_indices, window_reach
from fusionviz.ir.limits import MAX_INDEX
from fusionviz.ir.op import Op
from fusionviz.ir.scalar import Inside, Operand, Position, Reduce, Scalar, call, nearest, where
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import Shape
from fusionviz.ops.broadcast import broadcast_map, by_channel, check_broadcast
from fusionviz.ops.contraction import ZERO_POINTS, K, contract, contract_reference


def _window_counts(image: Shape, kernel: Shape, attrs: AttributeReader, *, round_up: bool = False) -> Shape:
    """How many windows fit along each spatial axis."""
    rank = len(kernel)
    strides = attrs.integers("strides", [1] * rank, count=rank, least=1)
    dilations = attrs.integers("dilations", [1] * rank, count=rank, least=1)
    pads = attrs.integers("pads", [0], least=0)
    if len(pads) not in (1, rank, 2 * rank):
        raise GraphError(f"'pads' needs 1, {rank} or {2 * rank} numbers, not {len(pads)}")
    pads *= 2 * rank // len(pads)
    attrs.settle("pads", pads)
    counts = []
    for axis, (size, stride) in enumerate(zip(image, strides, strict=True)):
        if size + pads[axis] + pads[axis + rank] > MAX_INDEX:
            raise GraphError(f"'pads' of {list(pads)} give the image an index that does not fit in 64 bits")
        room = size + pads[axis] + pads[axis + rank] - window_reach(kernel[axis], dilations[axis])
        count = (-(-room // stride) if round_up else room // stride) + 1
        if round_up and (count - 1) * stride >= size + pads[axis]:
            count -= 1  # ONNX drops a last window that would start in the padding.
        if count < 1 or kernel[axis] < 1:
            raise GraphError(f"a window of {list(kernel)} does not fit an image of {list(image)}")
        counts.append(count)
    return tuple(counts)


def _convolution_shape(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    image, weight = shapes[:2]
    if len(image) < 3 or len(weight) != len(image):
        raise ShapeMismatchError(
            "a convolution takes [batch, channels, ...] and [filters, channels ÷ group, ...] of one rank, "
            f"not {list(image)} and {list(weight)}"
        )
    groups = attrs.integer("group", 1, least=1)
    if weight[0] % groups:
        raise ShapeMismatchError(f"a weight of {list(weight)} cannot be divided into {groups} groups")
    if image[1] != weight[1] * groups:
        raise ShapeMismatchError(
            f"a weight of {list(weight)} in {groups} group(s) does not suit {image[1]} channels: "
            f"it takes {weight[1] * groups}"
        )
    if attrs.integers("kernel_shape", weight[2:], count=len(weight) - 2) != weight[2:]:
        raise ShapeMismatchError(f"'kernel_shape' disagrees with the weight's {list(weight[2:])}")
    result = (image[0], weight[0], *_window_counts(image[2:], weight[2:], attrs))
    check_broadcast(shapes[2:], result, 1)
    if attrs.has("macs"):
        attrs.integer("macs", 0, least=0)
    attrs.keep("channels_last")
    if attrs.has("sliced_window"):
        attrs.flag("sliced_window", False)
    return Inferred(result, prod(weight[1:]))


def _pool_shape(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    (image,) = shapes
    if len(image) < 3:
        raise GraphError(f"pooling takes [batch, channels, ...], not {list(image)}")
    kernel = attrs.integers("kernel_shape", count=len(image) - 2, least=1)
    counts = _window_counts(image[2:], kernel, attrs, round_up=attrs.flag("ceil_mode", False))
    return Inferred(image[:2] + counts, prod(kernel))


def _window_indices(op: Op, first_reduction: int) -> list[Index]:
    """On each spatial axis, `stride * pixel + dilation * tap - pad`."""
    columns = zip(op.attrs["strides"], op.attrs["dilations"], op.attrs["pads"], strict=False)
    return [
        Index(2 + axis, first_reduction + axis, stride, dilation, -pad, padded=True)
        for axis, (stride, dilation, pad) in enumerate(columns)
    ]


def _convolution_map(op: Op, shapes: Sequence[Shape]) -> IndexMap:
    (filters, channels, *kernel), groups, result = shapes[1], op.attrs["group"], op.result.shape
    channel = K if groups == 1 else GroupedChannel(groups, filters // groups, channels)
    image = (Index(0), channel, *_window_indices(op, 1))
    weight = (Index(1), *[Index(reduction=axis) for axis in range(1 + len(kernel))])
    operands = (image, weight, *[broadcast_map(shape, result, 1) for shape in shapes[2:]])
    tiled = 1 + len(kernel) if op.attrs.get("sliced_window") else 1
    return IndexMap(operands, (channels, *kernel), tiled, rows=(0, *range(2, len(result))), columns=(1,))


def _pool_map(op: Op, shapes: Sequence[Shape]) -> IndexMap:
    return IndexMap(((Index(0), Index(1), *_window_indices(op, 0)),), op.attrs["kernel_shape"])


def _prefix_shape(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    """A scan adds each element once, so it counts as one term although its window is the whole axis."""
    attrs.axis("axis", len(shapes[0]), -1)
    attrs.flag("exclusive", False)
    attrs.flag("reverse", False)
    return Inferred(shapes[0])


def _prefix_map(op: Op, shapes: Sequence[Shape]) -> IndexMap:
    axis, gap, indices = op.attrs["axis"], int(op.attrs["exclusive"]), list(result_indices(len(shapes[0])))
    length = shapes[0][axis]
    indices[axis] = Index(axis, 0, offset=gap if op.attrs["reverse"] else 1 - length - gap, padded=True)
    return IndexMap((tuple(indices),), (length,))


def _prefix_reference(op: Op, x: Array) -> Any:
    rows = np.moveaxis(x, op.attrs["axis"], -1)[..., :: -1 if op.attrs["reverse"] else 1]
    sums = np.cumulative_sum(rows, axis=-1, include_initial=op.attrs["exclusive"])[..., : rows.shape[-1]]
    return np.moveaxis(sums[..., :: -1 if op.attrs["reverse"] else 1], -1, op.attrs["axis"])


PREFIX = Access(Family.WINDOW, _prefix_shape, _prefix_map)
CONVOLUTION = Access(Family.WINDOW, _convolution_shape, _convolution_map, contracts=True, typed_operands=2)
POOL = Access(Family.WINDOW, _pool_shape, _pool_map)


def _average_pool(op: Op, x: Operand) -> Scalar:
    pads, rank = op.attrs["pads"], len(op.attrs["kernel_shape"])
    margins = [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)]
    counted = Inside(x.position, tuple(margins) if op.parameters["count_include_pad"] else ())
    return Reduce("sum", "sum", x) / Reduce("count", "sum", counted)


def _taps(op: Op, image: Any, fill: float, overhang: float) -> Iterator[tuple[tuple[int, ...], Array]]:
    """For references: each place in the window, with the element that it sees in every window.

    `fill` is the padding's value, and `overhang` the value beyond the padding, where `ceil_mode` can reach.
    """
    pads, strides, dilations = (op.attrs[name] for name in ("pads", "strides", "dilations"))
    rank, counts = len(strides), op.result.shape[2:]
    image = np.pad(image, [(0, 0), (0, 0), *zip(pads, pads[rank:], strict=False)], constant_values=fill)
    if op.attrs.get("ceil_mode"):
        reaches = map(window_reach, op.attrs["kernel_shape"], dilations)
        beyond = [(0, min(stride, reach)) for stride, reach in zip(strides, reaches, strict=True)]
        image = np.pad(image, [(0, 0), (0, 0), *beyond], constant_values=overhang)
    for tap in np.ndindex(op.attrs["kernel_shape"]):
        cuts = [slice(at * gap, None, by) for at, gap, by in zip(tap, dilations, strides, strict=True)]
        yield tap, image[..., *cuts][..., *map(slice, counts)]


def _convolution_reference(op: Op, image: Array, weight: Array, *extras: Array) -> Any:
    groups, (batch, filters, *pixels) = op.attrs["group"], op.result.shape

    def convolve(image: Array, weight: Any) -> Array:
        total = np.zeros((batch, groups, filters // groups, prod(pixels)), image.dtype)
        for tap, seen in _taps(op, image, 0, 0):
            matrices = weight[..., *tap].reshape(groups, filters // groups, weight.shape[1])
            columns = seen.reshape(batch, groups, weight.shape[1], prod(pixels))
            total += exact_matmul(np.ascontiguousarray(matrices), columns)
        return total.reshape(op.result.shape)

    return contract_reference(op, convolve, image, weight, *by_channel(extras, 1, image.ndim))


def _max_pool(op: Op, x: Operand) -> Scalar:
    return Reduce("max", "max", x.padded(nearest(-inf, op.result.dtype)))


def _max_pool_reference(op: Op, image: Array) -> Any:
    least = nearest(-inf, op.result.dtype)
    return np.max([seen for _, seen in _taps(op, image, least, least)], axis=0)


def _argmax_pool(op: Op, x: Operand) -> Scalar:
    """The first place in the window that holds its maximum or a NaN, counted row by row through the image."""
    seen = x.padded(nearest(-inf, x.dtype))
    is_best = call("eq", seen, Reduce("best", "max", seen))
    is_best = is_best | call("isnan", seen) if is_float(x.dtype) else is_best
    place = where(is_best & Inside(x.position), Position("int64", in_image=True), MAX_INDEX)
    return Reduce("place", "min", place)


def _argmax_pool_reference(op: Op, image: Array) -> Any:
    numbers = np.arange(prod(image.shape[2:])).reshape(1, 1, *image.shape[2:])
    best, found = np.zeros(op.result.shape, image.dtype), np.full(op.result.shape, -1)
    for (_, seen), (_, places) in zip(_taps(op, image, 0, 0), _taps(op, numbers, -1, -1), strict=True):
        is_better = (places >= 0) & ((found < 0) | (seen > best) | (np.isnan(seen) & ~np.isnan(best)))
        best, found = np.where(is_better, seen, best), np.where(is_better, places, found)
    return np.where(found < 0, MAX_INDEX, found)


def _average_pool_reference(op: Op, image: Array) -> Any:
    counted = _taps(op, np.ones_like(image[:1, :1]), op.parameters["count_include_pad"], 0)
    return sum(seen for _, seen in _taps(op, image, 0, 0)) / sum(seen for _, seen in counted)


# fmt: off
define(
    OpDefinition("conv2d", CONVOLUTION, 2, contract, _convolution_reference, (2, 4), ZERO_POINTS,
                 aliases=("conv", "conv1d", "conv3d"),
                 aten="convolution"),
    OpDefinition("maxpool", POOL, 1, _max_pool, _max_pool_reference,
                 aliases=("maxpool2d",), aten="max_pool2d"),
    OpDefinition("argmaxpool", POOL, 1, _argmax_pool, _argmax_pool_reference, dtype="int64"),
    OpDefinition("avgpool", POOL, 1, _average_pool, _average_pool_reference,
                 parameters={"count_include_pad": flag()}, aliases=("averagepool", "avgpool2d"),
                 aten="avg_pool2d"),
    OpDefinition("prefixsum", PREFIX, 1, lambda op, x: Reduce("sum", "sum", x), _prefix_reference,
                 aten="cumsum"),
)
# fmt: on
