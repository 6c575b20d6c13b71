"""The gradients of convolutions and pools, as ordinary ops."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from fusionviz.ir.dtypes import register_type
from fusionviz.ir.index_map import window_reach
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import Shape
from fusionviz.ops.composite import Emitter, reshaped, scalar
from fusionviz.ops.resampling import Taps, dilated, resample, table


class Window(NamedTuple):
    """For each spatial axis, how a convolution's window moves. `pads` lie before the image."""

    strides: Sequence[int]
    pads: Sequence[int]
    dilations: Sequence[int]
    groups: int


def convolved(emit: Emitter, x: str, weight: str, counts: Shape, window: Window, **attrs: Any) -> str:
    """A convolution with so many windows on each axis, for which the image's end is padded or cut."""
    sides = zip(counts, emit.tensor(weight).shape[2:], *window[:3], strict=True)
    ends = [
        max((count - 1) * stride + window_reach(taps, dilation) - pad, 1)
        for count, taps, stride, pad, dilation in sides
    ]
    x = _cropped(emit, x, ends)
    pads = [*window.pads, *(end - size for end, size in zip(ends, emit.tensor(x).shape[2:], strict=True))]
    attrs |= {"strides": window.strides, "dilations": window.dilations, "group": window.groups}
    return _cropped(emit, emit("conv2d", x, weight, pads=pads, **attrs), counts)


def filter_gradient(emit: Emitter, x: str, gradient: str, taps: Shape, window: Window) -> str:
    """The image convolved with the result's gradient, with the batch and the channels swapped in both."""
    (batch, channels, *image), groups = emit.tensor(x).shape, window.groups
    swapped = [1, 0, *range(2, 2 + len(image))]
    if groups == 1:
        x = emit("transpose", x, name="by_channel", perm=swapped)
    else:
        x = emit("reshape", x, name="groups", shape=[batch, groups, channels // groups, *image])
        x = emit("transpose", x, name="by_channel", perm=[2, 1, 0, *range(3, 3 + len(image))])
        x = emit("reshape", x, name="by_group", shape=[channels // groups, groups * batch, *image])
    filters = emit("transpose", gradient, name="by_filter", perm=swapped)
    window = window._replace(strides=window.dilations, dilations=window.strides)
    sums = convolved(emit, x, filters, taps, window, name="filter_gradient", sliced_window=True)
    return emit("transpose", sums, name="as_filters", perm=swapped)


def max_pool_gradient(emit: Emitter, gradient: str, places: str, shape: Shape, rank: int) -> str:
    """Adds each element of the gradient where its maximum was. The last `rank` axes are the image's."""
    planes, zero = prod(shape[:-rank]), scalar(emit, "zero", 0, emit.tensor(gradient).dtype)
    zeros = emit("expand", zero, name="zeros", shape=[planes, prod(shape[-rank:])])
    pooled = planes, prod(emit.tensor(gradient).shape[-rank:])
    updates, places = (reshaped(emit, each, pooled, "planes") for each in (gradient, places))
    spread = emit("scatter", zeros, updates, places, name="spread", axes=[1], reduction="sum")
    return reshaped(emit, spread, shape, "images")


class PoolWindows(NamedTuple):
    """Along one axis, where each window of a pool starts and ends. Both may lie outside the image."""

    starts: Array
    ends: Array


def average_pool_gradient(
    emit: Emitter, gradient: str, image: Shape, windows: Sequence[PoolWindows], divisors: Array
) -> str:
    """Each pixel gets a share from every window that holds it. `divisors` has a number for each window."""
    dtype, sides, steps = emit.tensor(gradient).dtype, list[int](), list[int]()
    for starts, ends in windows:
        sides += set((ends - starts).tolist())
        steps += set(np.diff(starts).tolist()) or sides[-1:]
    is_regular = len(sides) == len(steps) == len(image) and min(steps) > 0
    overlaps = is_regular and any(side > step for side, step in zip(sides, steps, strict=True))
    shares = (prod(sides) if overlaps else 1) / (divisors.flat[0] if np.ptp(divisors) == 0 else divisors)
    if np.any(shares != 1):
        factors = table(emit, "shares", np.asarray(shares), register_type(dtype))
        gradient = emit("mul", gradient, factors, name="shared", dtype=dtype)
    if overlaps:  # With zeros between the windows' shares, each pixel's sum is a pool of stride 1.
        spaced = dilated(emit, gradient, steps)
        before = [side - 1 + int(each.starts[0]) for side, each in zip(sides, windows, strict=True)]
        missing = np.subtract(image, emit.tensor(spaced).shape[2:]) + sides - 1 - before
        pads = [*before, *missing.clip(0).tolist()]
        sums = emit("avgpool", spaced, name="spread", kernel_shape=sides, pads=pads, count_include_pad=True)
        return _cropped(emit, sums, image)
    sizes = [min(size, int(each.ends[-1])) for size, each in zip(image, windows, strict=True)]
    spread = resample(emit, gradient, dict(enumerate(map(_windows_over, sizes, windows), 2)))
    unseen = np.subtract(image, sizes).tolist()
    return emit("pad", spread, name="unseen", pads=[0] * (len(image) + 4) + unseen) if any(unseen) else spread


def _windows_over(size: int, windows: PoolWindows) -> Taps:
    """For each pixel, the windows that hold it."""
    first, stop = (np.searchsorted(each, np.arange(size), "right")[:, None] for each in reversed(windows))
    numbers = first + np.arange(max((stop - first).max(), 1))
    return Taps(numbers, (numbers < stop) * 1.0)


def _cropped(emit: Emitter, x: str, image: Sequence[int]) -> str:
    """`x` without whatever lies beyond these spatial extents."""
    ends = list(map(min, image, given := emit.tensor(x).shape[2:]))
    if tuple(ends) == given:
        return x
    axes = list(range(2, 2 + len(ends)))
    return emit("slice", x, name="cropped", axes=axes, starts=[0] * len(ends), ends=ends)
