"""Matmuls, attention, convolutions and pools."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from fusionviz.importers.aten.emitter import AtenEmitter
from fusionviz.importers.aten.operators.table import Translation, translates
from fusionviz.ir.errors import GraphError
from fusionviz.ir.tensor import Band
from fusionviz.ops import resampling
from fusionviz.ops.attention import Masking, grouped_attention
from fusionviz.ops.einsum import einsum

Sides = Sequence[int]
"""One number for every spatial axis, or one for each."""


def _untransposed(emit: AtenEmitter, x: str) -> tuple[str, bool]:
    """A matmul reads through a swap of the last two axes, as a library's does."""
    axes = tuple(range(len(emit.shape(x))))
    if (op := emit.ops.get(x)) and op.kind == "transpose" and op.attrs["perm"] == axes[:-2] + axes[:-3:-1]:
        return op.inputs[0], True
    return x, False


@translates("matmul mm bmm mv dot")
def _matmul(emit: AtenEmitter, left: str, right: str, *bias: str, **scales: float) -> str:
    (a, transpose_a), (b, transpose_b) = _untransposed(emit, left), _untransposed(emit, right)
    return emit.typed("matmul", a, b, *bias, transpose_a=transpose_a, transpose_b=transpose_b, **scales)


@translates("addmm baddbmm")
def _add_matmul(
    emit: AtenEmitter, bias: str, left: str, right: str, beta: float = 1, alpha: float = 1
) -> str:
    scales = {name: value for name, value in (("alpha", alpha), ("beta", beta)) if value != 1}
    return _matmul(emit, left, right, *([bias] if beta else []), **scales)


@translates("linear")
def _linear(emit: AtenEmitter, x: str, weight: str, bias: str | None = None) -> str:
    return emit.typed("matmul", x, weight, *filter(None, [bias]), transpose_b=True)


@translates("einsum")
def _einsum(emit: AtenEmitter, equation: str, tensors: Sequence[str], path: object = None) -> str:
    return einsum(emit, equation, tensors)


@translates("outer")
def _outer(emit: AtenEmitter, column: str, row: str) -> str:
    return emit.typed("mul", emit.reshape(column, [*emit.shape(column), 1]), row)


@translates("scaled_dot_product_attention")
def _attention(
    emit: AtenEmitter,
    query: str,
    key: str,
    value: str,
    attn_mask: str | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> str:
    if dropout_p or len(emit.shape(query)) > 4:
        raise GraphError("it has dropout, or more than four axes")
    if attn_mask and emit.uniform_value(attn_mask) == (emit.tensor(attn_mask).dtype == "bool"):
        attn_mask = None  # It hides nothing.
    query, key, value = [emit.reshape(each, (1, 1, *emit.shape(each))[-4:]) for each in (query, key, value)]
    mask = attn_mask and emit.reshape(attn_mask, (1, 1, 1, *emit.shape(attn_mask))[-4:])
    stages = grouped_attention(
        emit, query, key, value, Masking(mask, Band() if is_causal else None), scale=scale
    )
    return emit.reshape(stages.context, emit.result.shape)


@translates("_scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu")
def _flash_attention(
    emit: AtenEmitter,
    query: str,
    key: str,
    value: str,
    dropout_p: float = 0,
    is_causal: bool = False,
    *_: object,
    attn_mask: str | None = None,
    scale: float | None = None,
) -> str:
    return _attention(emit, query, key, value, attn_mask, dropout_p, is_causal, scale)


@translates("_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention")
def _efficient_attention(
    emit: AtenEmitter,
    query: str,
    key: str,
    value: str,
    bias: str | None,
    keeps_sums: bool,
    dropout_p: float = 0,
    is_causal: bool = False,
    *_: object,
    scale: float | None = None,
) -> str:
    return _attention(emit, query, key, value, bias, dropout_p, is_causal, scale)


def _window(rank: int, stride: Sides, padding: Sides, dilation: Sides) -> dict[str, Any]:
    strides, pads, dilations = (_each_axis(sides, rank) for sides in (stride, padding, dilation))
    return {"strides": strides, "pads": pads * 2, "dilations": dilations}


def _each_axis(sides: Sides, rank: int) -> list[int]:
    return list(sides) * (rank // len(sides))


@translates("conv1d conv2d conv3d")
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
    return emit.typed("conv2d", x, weight, *filter(None, [bias]), group=groups, **window)


@translates("conv_transpose1d conv_transpose2d conv_transpose3d")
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
    image = emit.result.shape[2:]
    strides, crops, dilations = (_each_axis(sides, len(image)) for sides in (stride, padding, dilation))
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
) -> str:
    if transposed:
        return _conv_transpose(emit, x, weight, bias, stride, padding, output_padding, groups, dilation)
    return _convolve(emit, x, weight, bias, stride, padding, dilation, groups)


@translates("convolution_backward")
def _convolution_backward(
    emit: AtenEmitter, gradient: str, x: str, weight: str, *rest: object
) -> list[str | None]:
    """The gradients of the input and of the weight each take the MACs of the convolution."""
    is_transposed = rest[4]
    macs = emit.tensor(x if is_transposed else gradient).elements * prod(emit.shape(weight)[1:])
    gradients = [
        emit("convolution_backward", gradient, other, shape=result.shape, dtype=result.dtype, macs=macs)
        if result
        else None
        for result, other in zip(emit.results, (weight, x), strict=False)
    ]
    axes = [axis for axis in range(len(emit.shape(gradient))) if axis != 1]
    return [*gradients, emit("reduce", gradient, name="bias_gradient", axes=axes, keepdims=False)]


@translates("max_pool1d max_pool2d max_pool3d max_pool2d_with_indices max_pool3d_with_indices")
@translates("_low_memory_max_pool_with_offsets")
def _max_pool(
    emit: AtenEmitter,
    x: str,
    kernel: Sides,
    stride: Sides = (),
    padding: Sides = (0,),
    dilation: Sides = (1,),
    ceil_mode: bool = False,
) -> str:
    rank = len(emit.shape(x)) - 2
    window = _window(rank, stride or kernel, padding, dilation)
    return emit(
        "maxpool", x, name="max_pool", kernel_shape=_each_axis(kernel, rank), ceil_mode=ceil_mode, **window
    )


@translates("avg_pool1d avg_pool2d avg_pool3d")
def _average_pool(
    emit: AtenEmitter,
    x: str,
    kernel: Sides,
    stride: Sides = (),
    padding: Sides = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> str:
    rank = len(emit.shape(x)) - 2
    window = _window(rank, stride or kernel, padding, (1,))
    return emit(
        "avgpool",
        x,
        kernel_shape=_each_axis(kernel, rank),
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        **window,
    )


def _ratios(larger: Sequence[int], smaller: Sequence[int]) -> list[int]:
    if any(not side or extent % side for extent, side in zip(larger, smaller, strict=True)):
        raise GraphError("its sizes are no whole multiples of each other")
    return [extent // side for extent, side in zip(larger, smaller, strict=True)]


def _adaptive(pool: Translation) -> Translation:
    return lambda emit, x, sizes: pool(emit, x, _ratios(emit.shape(x), emit.result.shape)[2:])


translates("adaptive_avg_pool1d adaptive_avg_pool2d _adaptive_avg_pool2d adaptive_avg_pool3d")(
    _adaptive(_average_pool)
)
translates("adaptive_max_pool1d adaptive_max_pool2d")(_adaptive(_max_pool))


@translates("upsample_nearest1d upsample_nearest2d upsample_nearest3d")
def _upsample_nearest(emit: AtenEmitter, x: str, size: object, *scales: Sides | float | None) -> str:
    steps = _steps(emit, x, scales).items()
    taps = {
        axis: resampling.nearest_taps(np.floor(np.arange(emit.result.shape[axis]) * step))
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
