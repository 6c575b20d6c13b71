"""Convolutions, pools and resizing."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from fusionviz.importers.aten.emitter import AtenEmitter
from fusionviz.importers.aten.operators.products import factor
from fusionviz.importers.aten.operators.table import Translation, translates
from fusionviz.ir.errors import GraphError
from fusionviz.ir.source import Array
from fusionviz.ops import resampling
from fusionviz.ops.composite import positions, reshaped

Sides = Sequence[int]
"""One number for every spatial axis, or one for each."""


def any_batch(translation: Translation) -> Translation:
    """Lets an operator whose name ends with its rank, such as `conv2d`, take an image without a batch."""

    def translate(emit: AtenEmitter, x: str, *arguments: Any, **keywords: Any) -> str | Sequence[str | None]:
        if f"{len(emit.shape(x)) - 1}d" not in emit.target:
            return translation(emit, x, *arguments, **keywords)
        found = translation(emit, emit.reshape(x, (1, *emit.shape(x))), *arguments, **keywords)
        return [
            each and emit.reshape(each, emit.result.shape)
            for each in ([found] if isinstance(found, str) else found)
        ]

    return translate


def _window(rank: int, stride: Sides, padding: Sides, dilation: Sides) -> dict[str, Any]:
    strides, pads, dilations = (each_axis(sides, rank) for sides in (stride, padding, dilation))
    return {"strides": strides, "pads": pads * 2, "dilations": dilations}


def each_axis(sides: Sides, rank: int) -> list[int]:
    return list(sides) * (rank // len(sides))


@translates("conv1d conv2d conv3d")
@any_batch
def _convolve(
    emit: AtenEmitter,
    x: str,
    weight: str,
    bias: str | None = None,
    stride: Sides = (1,),
    padding: Sides | str = (0,),
    dilation: Sides = (1,),
    groups: int = 1,
) -> str:
    sides = emit.shape(weight)[2:]
    window = _window(len(sides), stride, (0,) if isinstance(padding, str) else padding, dilation)
    if padding == "same":
        totals = [(side - 1) * step for side, step in zip(sides, window["dilations"], strict=True)]
        window["pads"] = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    return emit.typed(
        "conv2d", factor(emit, x), factor(emit, weight), *filter(None, [bias]), group=groups, **window
    )


@translates("conv_transpose1d conv_transpose2d conv_transpose3d")
@any_batch
def _conv_transpose(
    emit: AtenEmitter,
    x: str,
    weight: str,
    bias: str | None = None,
    stride: Sides = (1,),
    padding: Sides = (0,),
    output_padding: Sides = (0,),
    groups: int = 1,
    dilation: Sides = (1,),
) -> str:
    x, weight, image = factor(emit, x), factor(emit, weight), emit.result.shape[2 - len(emit.shape(x)) :]
    strides, crops, dilations = (each_axis(sides, len(image)) for sides in (stride, padding, dilation))
    return resampling.transposed_convolution(
        emit, x, weight, bias, image, strides=strides, crops=crops, dilations=dilations, groups=groups
    )


@translates("convolution _convolution")
def _convolution(
    emit: AtenEmitter,
    x: str,
    weight: str,
    bias: str | None,
    stride: Sides,
    padding: Sides,
    dilation: Sides,
    transposed: bool,
    output_padding: Sides,
    groups: int,
    *_: object,
) -> str | Sequence[str | None]:
    if transposed:
        return _conv_transpose(emit, x, weight, bias, stride, padding, output_padding, groups, dilation)
    return _convolve(emit, x, weight, bias, stride, padding, dilation, groups)


@translates("max_pool1d max_pool2d max_pool3d max_pool2d_with_indices max_pool3d_with_indices")
@translates("_low_memory_max_pool_with_offsets")
@any_batch
def _max_pool(
    emit: AtenEmitter,
    x: str,
    kernel: Sides,
    stride: Sides = (),
    padding: Sides = (0,),
    dilation: Sides = (1,),
    ceil_mode: bool = False,
) -> list[str]:
    rank = len(emit.shape(x)) - 2
    window = _window(rank, stride or kernel, padding, dilation)
    window |= {"kernel_shape": each_axis(kernel, rank), "ceil_mode": ceil_mode}
    largest = emit("maxpool", x, name="max_pool", **window)
    return [largest, emit("argmaxpool", x, **window)] if emit.target.endswith("_indices") else [largest]


@translates("avg_pool1d avg_pool2d avg_pool3d")
@any_batch
def _average_pool(
    emit: AtenEmitter,
    x: str,
    kernel: Sides,
    stride: Sides = (),
    padding: Sides = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> str:
    rank = len(emit.shape(x)) - 2
    if divisor and ceil_mode:
        raise GraphError("its windows have a divisor of their own, and may reach beyond the padding")
    if divisor:
        means = _average_pool(emit, x, kernel, stride, padding)
        return emit.typed("mul", str(means), prod(each_axis(kernel, rank)) / divisor, name="rescaled")
    window = _window(rank, stride or kernel, padding, (1,))
    return emit(
        "avgpool",
        x,
        kernel_shape=each_axis(kernel, rank),
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        **window,
    )


def _adaptive_windows(emit: AtenEmitter, x: str) -> tuple[list[Array], list[int] | None]:
    """For each spatial axis, the positions in each window. A short window repeats its last.

    The second result has the sides of the windows, if they are all alike and do not overlap.
    """
    given = emit.shape(x)[2:]
    sizes, windows = list(zip(given, emit.result.shape[-len(given) :], strict=True)), []
    for size, count in sizes:
        starts, ends = np.arange(count) * size // count, -(-np.arange(1, count + 1) * size // count)
        windows.append(np.minimum(starts[:, None] + np.arange((ends - starts).max()), ends[:, None] - 1))
    return windows, None if any(size % count for size, count in sizes) else [
        size // count for size, count in sizes
    ]


@translates(
    "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d"
)
@any_batch
def _adaptive_average_pool(emit: AtenEmitter, x: str, sizes: object) -> str | Sequence[str | None]:
    windows, sides = _adaptive_windows(emit, x)
    if sides:
        return _average_pool(emit, x, sides)
    taps = {}
    for axis, places in enumerate(windows, 2):
        is_last, lengths = places == places[:, -1:], places[:, -1:] - places[:, :1] + 1
        taps[axis] = resampling.Taps(
            places, np.where(is_last, 1 / is_last.sum(1, keepdims=True), 1) / lengths
        )
    return resampling.resample(emit, x, taps)


@translates("adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d")
@any_batch
def _adaptive_max_pool(emit: AtenEmitter, x: str, sizes: object) -> list[str | None]:
    """The largest elements, and their positions in the flattened image."""
    (windows, sides), (batch, channels, *image) = _adaptive_windows(emit, x), emit.shape(x)
    table = np.zeros((1, 1), np.int64)
    for places, size in zip(windows, image, strict=True):
        joined = table[:, None, :, None] * size + places[None, :, None, :]
        table = joined.reshape(len(table) * len(places), -1)
    shape, flat = (
        (batch, channels, *map(len, windows)),
        reshaped(emit, x, (batch, channels, prod(image)), "flat"),
    )
    seen = emit("gather", flat, emit.table("windows", table), name="seen", axis=2)
    over_window: dict[str, Any] = {"axes": [3], "keepdims": False}
    best = emit("reduce", seen, name="best", mode="argmax", dtype="int64", **over_window)
    at = emit("add", best, positions(emit, "starts", table.shape[:1], step=table.shape[1]), name="in_windows")
    where = reshaped(
        emit, emit("gather", emit.table("places", table.ravel()), at, name="place"), shape, "places"
    )
    if sides:
        return [_max_pool(emit, x, sides)[0], where]
    return [reshaped(emit, emit("reduce", seen, mode="max", **over_window), shape, "largest"), where]


@translates("upsample_nearest1d upsample_nearest2d upsample_nearest3d")
@translates("_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d")
def _upsample_nearest(emit: AtenEmitter, x: str, size: object, *scales: Sides | float | None) -> str:
    steps, centre = _steps(emit, x, scales).items(), 0.5 if "exact" in emit.target else 0
    taps = {
        axis: resampling.nearest_taps(np.floor((np.arange(emit.result.shape[axis]) + centre) * step))
        for axis, step in steps
    }
    return resampling.resample(emit, x, taps)


def _interpolation(is_cubic: bool) -> Translation:
    def translate(
        emit: AtenEmitter, x: str, size: object, align_corners: bool, *scales: Sides | float | None
    ) -> str:
        taps = {}
        for axis, step in _steps(emit, x, scales).items():
            before, after = emit.shape(x)[axis], emit.result.shape[axis]
            places = (
                np.linspace(0, before - 1, after) if align_corners else (np.arange(after) + 0.5) * step - 0.5
            )
            taps[axis] = resampling.cubic_taps(places) if is_cubic else resampling.linear_taps(places)
        return resampling.resample(emit, x, taps)

    return translate


def _steps(emit: AtenEmitter, x: str, scales: Sequence[Any]) -> dict[int, float]:
    """For each spatial axis, how far the input moves from one result to the next."""
    given = dict(enumerate(scales[0] if scales and isinstance(scales[0], list) else scales, 2))
    sizes = list(enumerate(zip(emit.shape(x), emit.result.shape, strict=True)))[2:]
    return {axis: 1 / given[axis] if given.get(axis) else before / after for axis, (before, after) in sizes}


translates("upsample_linear1d upsample_bilinear2d upsample_trilinear3d")(_interpolation(is_cubic=False))
translates("upsample_bicubic2d")(_interpolation(is_cubic=True))
