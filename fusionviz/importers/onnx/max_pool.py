"""MaxPool with its indices. ONNX's reference gives wrong indices at a stride of 1, so this replaces it."""

from itertools import product
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx.reference.op_run import OpRun

from fusionviz.ir.index_map import window_reach


class MaxPool(OpRun):
    op_domain = ""

    def _run(self, x: NDArray[Any], **attrs: Any) -> tuple[NDArray[Any], NDArray[np.int64]]:
        extents = x.shape[2:]
        taps = [_taps(attrs, axis, extents) for axis in range(len(extents))]
        order = "F" if attrs.get("storage_order") else "C"
        numbers = np.arange(prod(extents)).reshape(extents, order=order)  # type: ignore[call-overload]
        shape = (*x.shape[:2], *(each.shape[1] for each in taps))
        largest, indices = np.zeros(shape, x.dtype), np.full(shape, -1, np.int64)
        for places in product(*taps):
            grid = np.ix_(*places)
            values, is_new = x[(..., *grid)], indices < 0
            is_better = is_new | (values > largest)
            for along in grid:
                is_better &= along >= 0
            largest = np.where(is_better, values, largest)
            indices = np.where(is_better, numbers[grid], indices)
        planes = np.arange(prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(extents))
        return largest, indices + planes * prod(extents)


def _taps(attrs: dict[str, Any], axis: int, extents: tuple[int, ...]) -> NDArray[np.int64]:
    """Along one axis, where each place in the window falls for each result; -1 in the padding."""
    rank, extent, size = len(extents), extents[axis], attrs["kernel_shape"][axis]
    stride, dilation = ((attrs.get(name) or [1] * rank)[axis] for name in ("strides", "dilations"))
    before, after = (attrs.get("pads") or [0] * 2 * rank)[axis::rank]
    reach = window_reach(size, dilation)
    if (auto_pad := attrs.get("auto_pad") or "").startswith("SAME"):
        count = -(-extent // stride)
        before = (max((count - 1) * stride + reach - extent, 0) + (auto_pad == "SAME_LOWER")) // 2
    else:
        slack = extent + before + after - reach
        count = (slack + (stride - 1) * bool(attrs.get("ceil_mode"))) // stride + 1
        count -= (count - 1) * stride >= extent + before  # No window starts in the padding at the end.
    places = np.arange(size)[:, None] * dilation + np.arange(count) * stride - before
    return np.where((places >= 0) & (places < extent), places, -1)
