"""Pools, and the ops that change an image's size."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict, Unpack

import numpy as np

from fusionviz.importers.onnx.emitter import OnnxEmitter, UnsupportedError
from fusionviz.importers.onnx.operators.table import translates
from fusionviz.ir.errors import ShapeMismatchError
from fusionviz.ir.index_map import window_reach
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import Shape
from fusionviz.ops import resampling

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


class _Window(TypedDict, total=False):
    auto_pad: str
    dilations: list[int]
    kernel_shape: list[int]
    pads: list[int]
    strides: list[int]


class ConvolutionWindow(_Window, total=False):
    group: int


class _PoolWindow(_Window, total=False):
    ceil_mode: int
    count_include_pad: int


def window_attributes(image: Shape, sides: Sequence[int], window: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes with `auto_pad` turned into `pads`. `sides` is the window, unless they say otherwise."""
    attrs = {"kernel_shape": list(sides), **window}
    if (mode := attrs.pop("auto_pad", "")).startswith("SAME"):
        strides, dilations = (attrs.get(name, [1] * len(image[2:])) for name in ("strides", "dilations"))
        columns = zip(image[2:], strides, map(window_reach, attrs["kernel_shape"], dilations), strict=True)
        totals = [max((n - 1) // stride * stride + reach - n, 0) for n, stride, reach in columns]
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        attrs["pads"] = less + more if mode == "SAME_UPPER" else more + less
    return attrs


@translates("MaxPool AveragePool GlobalMaxPool GlobalAveragePool")
def _pool(emit: OnnxEmitter, x: str, *, storage_order: int = 0, **window: Unpack[_PoolWindow]) -> str:
    kind, image = emit.node.op_type.removeprefix("Global"), emit.shape(x)
    return emit(kind, x, **window_attributes(image, image[2:], window))


@translates("ConvTranspose")
def _conv_transpose(
    emit: OnnxEmitter,
    x: str,
    weight: str,
    bias: str | None = None,
    *,
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
    **window: Unpack[ConvolutionWindow],
) -> str:
    (_, channels, *given), (expected, _, *sides) = emit.shape(x), emit.shape(weight)
    if channels != expected:
        raise ShapeMismatchError(f"its image has {channels} channels, and its weight has {expected}")
    image, zeros, ones = emit.result.shape[2:], [0] * len(sides), [1] * len(sides)
    strides, dilations = window.get("strides", ones), window.get("dilations", ones)
    crops, mode = window.get("pads", zeros)[: len(sides)], window.get("auto_pad", "")
    if output_shape or mode.startswith("SAME"):
        reaches = map(window_reach, sides, dilations)
        axes = zip(given, strides, reaches, output_padding or zeros, image, strict=True)
        totals = [
            max((n - 1) * stride + reach + extra - wanted, 0) for n, stride, reach, extra, wanted in axes
        ]
        crops = [total // 2 if mode == "SAME_UPPER" else total - total // 2 for total in totals]
    groups = window.get("group", 1)
    return resampling.transposed_convolution(
        emit, x, weight, bias, image, strides=strides, crops=crops, dilations=dilations, groups=groups
    )


@translates("Resize Upsample", covers_every_shape=False)
def _resize(
    emit: OnnxEmitter,
    x: str,
    region: str | None = None,
    factors: str | None = None,
    sizes: str | None = None,
    *,
    axes: list[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    extrapolation_value: float = 0,
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    scales: list[float] | None = None,
) -> str:
    """Before opset 11 the scales are the second input, and positions count from the corner."""
    before, after, is_old = emit.shape(x), emit.result.shape, emit.opset < 11
    axes = [axis % len(before) for axis in axes or range(len(before))]
    scales = emit.numbers(region if is_old else factors, "scales", scales)
    taps, transformation = {}, "asymmetric" if is_old else coordinate_transformation_mode
    for axis, scale in zip(axes, scales or [after[axis] / before[axis] for axis in axes], strict=True):
        places = _places(transformation, before[axis], after[axis], scale)
        if mode == "nearest":
            rounding = nearest_mode if not is_old else "ceil" if scale < 1 else "floor"
            taps[axis] = resampling.nearest_taps(_ROUNDINGS[rounding](places))
        elif mode == "cubic":
            taps[axis] = resampling.cubic_taps(places, cubic_coeff_a)
        elif mode in ("linear", "bilinear"):
            taps[axis] = resampling.linear_taps(places)
        else:
            raise UnsupportedError(f"the mode {mode!r}")
    return resampling.resample(emit, x, taps)


def _places(transformation: str, before: int, after: int, scale: float) -> Array:
    """Where each position of the result lies in the input."""
    steps = np.arange(after, dtype=float)
    match transformation:
        case "asymmetric":
            return steps / scale
        case "align_corners":
            return steps * (before - 1) / max(after - 1, 1)
        case "pytorch_half_pixel" if after == 1:
            return steps
        case "half_pixel" | "pytorch_half_pixel":
            return (steps + 0.5) / scale - 0.5
    raise UnsupportedError(f"the coordinate transformation {transformation!r}")
