"""The arithmetic of matmuls, convolutions and pools, a slice at a time."""

from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fusionviz.execute.boxes import Box
from fusionviz.ir.op import Op
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import Shape


def as_matrices(op: Op, out: Array, left: Array, right: Array) -> tuple[Array, Array, Array]:
    """Views in which a matmul is a plain product of matrices."""
    if right.ndim == 1:
        out, right = out[..., None], right[:, None]
    elif op.attrs["transpose_b"]:
        right = right.mT
    if left.ndim == 1:
        return out[..., None, :], left[None], right
    return out, left.mT if op.attrs["transpose_a"] else left, right


def zero_points(op: Op, extras: Sequence[Array]) -> list[Array | None]:
    """Of an integer contraction's two factors."""
    given = dict(zip(op.attrs.get("zero_points", ()), extras, strict=False))
    return [given.get(0), given.get(1)]


def shifted(values: Array, zero: Array | None) -> Array:
    return values if zero is None else values - zero


def multiply(out: Array, left: Array, right: Array, is_first: bool, zeros: Sequence[Array | None]) -> None:
    left, right = shifted(left, zeros[0]), shifted(right, zeros[1])
    if is_first:
        np.matmul(left, right, out=out)
    else:
        out += left @ right


class OnlineProduct:
    """softmax(logits) · values, from slices of both, with a running maximum and sum for each row."""

    def add(
        self, out: Array, logits: Array, values: Array, is_first: bool, zeros: Sequence[Array | None]
    ) -> None:
        # A slice may be masked out whole; the floor keeps −∞ − −∞ from arising.
        peak = logits.max(-1, keepdims=True, initial=np.finfo(logits.dtype).min)
        if not is_first:
            peak = np.maximum(peak, self._peak)
            rescale = np.exp(self._peak - peak)
            out *= rescale
        weights = np.exp(logits - peak)
        total = weights.sum(-1, keepdims=True)
        self._total: Array = total if is_first else self._total * rescale + total
        self._peak: Array = peak
        multiply(out, weights, values, is_first, zeros)

    def finish(self, out: Array) -> None:
        out /= self._total


def add_biases(op: Op, out: Array, *extras: Array) -> None:
    if (alpha := op.attrs.get("alpha", 1)) != 1:
        out *= alpha
    beta = op.attrs.get("beta", 1)
    for bias in () if "zero_points" in op.attrs else extras:
        out += bias if beta == 1 else beta * bias


def window_view(op: Op, image: Array) -> Array:
    """From a padded [batch, groups, channels, ...] to [batch, groups, channels, taps ..., pixels ...]."""
    rank, strides, gaps = image.ndim - 3, op.attrs["strides"], op.attrs["dilations"]
    widths = [(size - 1) * gap + 1 for size, gap in zip(op.attrs["kernel_shape"], gaps, strict=True)]
    windows: Any = sliding_window_view(image, widths, tuple(range(3, 3 + rank)))
    taken = windows[(..., *(slice(None, None, step) for step in (*strides, *gaps)))]
    return np.moveaxis(np.asarray(taken), range(-rank, 0), range(3, 3 + rank))


def convolve(
    out: Array, windows: Array, weights: Array, is_first: bool, zeros: Sequence[Array | None]
) -> None:
    """`out` and `weights` have the filters of the groups in `windows`."""
    (batch, groups), terms = windows.shape[:2], weights[0].size
    columns = shifted(windows, zeros[0]).reshape(batch, groups, terms, -1)
    rows = shifted(weights.reshape(-1, terms), None if zeros[1] is None else zeros[1].reshape(-1, 1))
    part = (rows.reshape(groups, -1, terms) @ columns).reshape(out.shape)
    if is_first:
        np.copyto(out, part)
    else:
        out += part


def pool(op: Op, out: Array, image: Any, divisor: Array | None) -> None:
    """`image` is padded. An average has a `divisor`."""
    combine = np.maximum if divisor is None else np.add
    attrs = op.attrs
    by_axis = [
        [slice(tap * gap, tap * gap + (count - 1) * stride + 1, stride) for tap in range(size)]
        for size, gap, stride, count in zip(
            attrs["kernel_shape"], attrs["dilations"], attrs["strides"], out.shape[2:], strict=True
        )
    ]
    first, *others = product(*by_axis)
    np.copyto(out, image[(..., *first)])
    for tap in others:
        combine(out, image[(..., *tap)], out=out)
    if divisor is not None:
        out /= divisor


def pool_divisor(op: Op, image: Shape, box: Box) -> Array | None:
    """How many values each window of an average in `box` counts."""
    if op.kind != "avgpool":
        return None
    attrs, counts, rank = op.attrs, [], len(image) - 2
    for axis, size in enumerate(image[2:]):
        before, after = attrs["pads"][axis], attrs["pads"][axis + rank]
        starts = np.arange(box[0][axis + 2], box[1][axis + 2]) * attrs["strides"][axis] - before
        taps = starts[:, None] + np.arange(attrs["kernel_shape"][axis]) * attrs["dilations"][axis]
        low, high = (-before, size + after) if attrs.get("count_include_pad") else (0, size)
        counts.append(((taps >= low) & (taps < high)).sum(axis=1, dtype=np.float32))
    return np.asarray(reduce(np.multiply.outer, counts))


def padding_value(op: Op) -> float:
    return -np.inf if op.kind == "maxpool" else float(op.attrs.get("value", 0))
