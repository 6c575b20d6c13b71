"""A convolution as PyTorch runs it: by cuDNN's implicit GEMM, or by its own kernel if it is depthwise."""

from dataclasses import replace
from math import prod

from fusionviz.cost.demand import LoopDemand
from fusionviz.cost.gpu.demand import LOADS_IN_FLIGHT
from fusionviz.cost.gpu.library_tiles import TILE_SIDE, set_matrix_time, set_tile_count
from fusionviz.cost.gpu.warm_cache import warm_share
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import Stock
from fusionviz.ir.tensor import DTYPE_BITS
from fusionviz.tiling.batch import ceil_div, round_up
from fusionviz.tiling.kernel import KernelBody

_FILTER_BLOCK = 32
"""cuDNN takes filters in blocks, and fills up the last block with zeros."""


def window_accesses(taps: int) -> float:
    """A thread finds its window, fetches the taps, most of which are cached, and stores one value."""
    return 2 + taps / LOADS_IN_FLIGHT


class StockConvolution:
    def __init__(self, body: KernelBody, index: int, hardware: Hardware, stock: Stock) -> None:
        self._op, self._hardware, self._dtype = body.ops[index], hardware, body.dtypes[index]
        self._image, self._weight, *bias = body.operand_tensors(index)
        self._filters, self._channels, *window = self._weight.shape
        self._taps, self._groups = prod(window), self._op.attrs["group"]
        self._is_filter_gradient = bool(self._op.attrs.get("sliced_window"))
        """The channels of such a convolution are a batch, and its batch is a group's channels."""
        width = self._image.shape[0] if self._is_filter_gradient else self._channels
        self._is_depthwise = width == 1 and self._groups > 1
        self._is_channels_last = stock == "channels-last" or bool(self._op.attrs.get("channels_last"))
        self._is_native = self._is_depthwise and not self._is_channels_last
        self._adds_bias_apart = bool(bias) and stock is True and not self._is_native

    def slow_down(self, demand: LoopDemand) -> None:
        elements, bits = self._op.result.elements, DTYPE_BITS[self._image.dtype]
        if self._is_native:
            demand.scalar_accesses = elements * window_accesses(self._taps * self._channels)
        if self._is_depthwise:
            return
        # Each tile fetches its pixels again for every tap of the window.
        macs, columns = elements * self._taps * self._channels, min(self._filters / self._groups, TILE_SIDE)
        fetched = macs * (1 / TILE_SIDE + 1 / columns) * bits / 8
        demand.core_bytes = max(demand.core_bytes, fetched + self._op.result.nbytes)
        if self._groups > 1 or self._is_filter_gradient:
            return
        is_blocked = self._hardware.has_matrix_units(self._dtype)
        block = max(is_blocked * 8 * self._hardware.stock_channel_bytes // bits, 1)
        padded = round_up(self._channels, block) * round_up(self._filters, _FILTER_BLOCK)
        flops = 2 * macs * padded / (self._channels * self._filters)
        set_matrix_time(demand, flops / self._hardware.peak_rate(True, self._dtype))
        if self._channels < block:  # The newer kernels take no partly filled block.
            demand.is_legacy, pixels = True, elements // self._filters
            tiles = ceil_div(pixels, TILE_SIDE) * ceil_div(self._filters, TILE_SIDE)
            set_tile_count(demand, tiles, self._hardware)

    def layout_changes(self) -> list[LoopDemand]:
        """Matrix units need channels-last, so cuDNN transposes both operands, and then the result back."""
        is_matmul = self._taps * prod(self._op.attrs["strides"]) == 1
        if self._is_filter_gradient:
            is_matmul = prod(self._op.result.shape[2:]) * prod(self._op.attrs["dilations"]) == 1
        needs_none = self._is_channels_last or self._is_depthwise or is_matmul
        if needs_none or not self._hardware.has_matrix_units(self._dtype):
            return []
        return [self._pass(each.nbytes) for each in (self._image, self._weight, self._op.result)]

    def bias_passes(self) -> list[LoopDemand]:
        """Eager PyTorch adds the bias in a kernel of its own, which is not vectorised since it broadcasts."""
        result = self._op.result
        return [replace(self._pass(result.nbytes), scalar_accesses=result.elements)] * self._adds_bias_apart

    def _pass(self, nbytes: int) -> LoopDemand:
        """A launch that reads a tensor which was touched just before, and writes as many bytes."""
        cold = nbytes * (1 - warm_share(nbytes, self._hardware.cache_capacity or 0))
        return LoopDemand(slow_bytes=cold + nbytes, core_bytes=2 * nbytes, first_waits=1, launches=1)
