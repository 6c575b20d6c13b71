"""The ONNX nodes that change an image's size, as ordinary ops."""

from collections.abc import Callable

import numpy as np

from fusionviz.importers.onnx.translate import OnnxNode, UnsupportedError
from fusionviz.ir.errors import ShapeMismatchError
from fusionviz.ir.index_map import window_reach
from fusionviz.ir.source import Array
from fusionviz.ops import resampling
from fusionviz.ops.composite import Emitter

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def conv_transpose(emit: Emitter, node: OnnxNode) -> list[str]:
    if (given := emit.tensor(node.inputs[1]).shape)[0] != node.shape[1]:
        raise ShapeMismatchError(f"its image has {node.shape[1]} channels, and its weight has {given[0]}")
    window, image = emit.tensor(node.inputs[1]).shape[2:], node.result_shape[2:]
    strides, dilations = (node.attrs.get(name, [1] * len(window)) for name in ("strides", "dilations"))
    crops, mode = node.attrs.get("pads", [0] * len(window))[: len(window)], node.attrs.get("auto_pad", "")
    if "output_shape" in node.attrs or mode.startswith("SAME"):
        extras = node.attrs.get("output_padding", [0] * len(window))
        sides = zip(node.shape[2:], strides, map(window_reach, window, dilations), extras, image, strict=True)
        totals = [
            max((size - 1) * stride + reach + extra - wanted, 0)
            for size, stride, reach, extra, wanted in sides
        ]
        crops = [total // 2 if mode == "SAME_UPPER" else total - total // 2 for total in totals]
    x, weight, bias, groups = *node.inputs[:2], node.input(2), node.attrs.get("group", 1)
    return [
        resampling.transposed_convolution(
            emit, x, weight, bias, image, strides=strides, crops=crops, dilations=dilations, groups=groups
        )
    ]


def resize(emit: Emitter, node: OnnxNode) -> list[str]:
    """Before opset 11 the scales are the second input, and positions count from the corner."""
    attrs, is_old = node.attrs, node.opset < 11
    axes = [axis % len(node.shape) for axis in attrs.get("axes", range(len(node.shape)))]
    scales = node.setting("scales", 1 if is_old else 2) or [
        node.result_shape[axis] / node.shape[axis] for axis in axes
    ]
    taps, mode = {}, attrs.get("mode", "nearest")
    for axis, scale in zip(axes, scales, strict=True):
        transformation = attrs.get("coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel")
        places = _places(transformation, node.shape[axis], node.result_shape[axis], scale)
        if mode == "nearest":
            older = "ceil" if scale < 1 else "floor"
            taps[axis] = resampling.nearest_taps(
                _ROUNDINGS[attrs.get("nearest_mode", older if is_old else "round_prefer_floor")](places)
            )
        elif mode == "cubic":
            taps[axis] = resampling.cubic_taps(places, attrs.get("cubic_coeff_a", -0.75))
        elif mode in ("linear", "bilinear"):
            taps[axis] = resampling.linear_taps(places)
        else:
            raise UnsupportedError(f"the mode {mode!r}")
    return [resampling.resample(emit, node.inputs[0], taps)]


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
