"""How PyTorch's own kernels, and those of its libraries, fall short of a well-written kernel.

A stock kernel has the tile of the well-written one. Only its demands differ.
"""

from collections.abc import Sequence
from dataclasses import replace

from fusionviz.cost.demand import LoopDemand
from fusionviz.cost.gpu.demand import WIDE_BYTES, access_bytes
from fusionviz.cost.gpu.stock_convolution import StockConvolution, window_accesses
from fusionviz.cost.gpu.stock_products import slow_down_attention, slow_down_matmul
from fusionviz.cost.gpu.strides import is_dense, memory_order
from fusionviz.cost.traffic import Traffic
from fusionviz.ir.definition import Family
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import Stock
from fusionviz.ir.tensor import DTYPE_BITS
from fusionviz.tiling.kernel import KernelBody

_INDEX_BYTES = 8


class StockKernel:
    def __init__(self, traffic: Traffic, hardware: Hardware, stock: Stock) -> None:
        self._traffic, self._body, self._hardware = traffic, traffic.body, hardware
        ops = self._body.ops
        self._contractions = [at for at, op in enumerate(ops) if op.access.contracts]
        self._convolutions = [
            StockConvolution(self._body, at, hardware, stock)
            for at in self._contractions
            if ops[at].kind == "conv2d"
        ]

    def demands(self, designed: Sequence[LoopDemand], *, is_aligned: bool) -> list[LoopDemand]:
        """Without the layout changes. `is_aligned` supposes that the rows were padded for wide loads."""
        main, *others = (replace(each) for each in designed)
        width = WIDE_BYTES if is_aligned else self._narrowest_access()
        if self._contractions or any(op.family is Family.REDUCTION for op in self._body.ops):
            main.first_waits += 1  # Such a kernel is long and general, and must first be fetched itself.
        # A profile has both gradients of a convolution in one kernel. The weight's pads nothing.
        for convolution in self._convolutions[-1:]:
            convolution.slow_down(main)
            others += convolution.bias_passes()
        if not self._contractions:
            main.scalar_accesses = max(main.scalar_accesses, self._scalar_accesses(width))
            # PyTorch always writes the positions of the maxima too.
            pooled = {op.kind: op.result.elements for op in self._body.ops}
            main.slow_bytes += _INDEX_BYTES * pooled.get("maxpool", 0) * ("argmaxpool" not in pooled)
        elif len(self._contractions) > 1:
            slow_down_attention(main, self._body, self._contractions, self._hardware)
        elif not self._convolutions:
            slow_down_matmul(main, self._body, self._contractions[0], width, self._hardware)
        return [main, *others]

    def layout_changes(self) -> list[LoopDemand]:
        return [change for each in self._convolutions for change in each.layout_changes()]

    def _narrowest_access(self) -> int:
        moved = {each.tensor for loop in self._traffic.loops for each in loop.transfers}
        widths = (access_bytes(self._body.tensors[at]) for at in moved & self._body.read_by_rows)
        return min(filter(None, widths), default=WIDE_BYTES)

    def _scalar_accesses(self, width: int) -> float:
        body = self._body
        working = [at for at, op in enumerate(body.ops) if not (op.is_strided_view or op.is_free_reshape)]
        if not working:  # It is a copy.
            return 0 if is_dense(body, len(body.ops) - 1) else body.ops[-1].result.elements
        return max(body.ops[at].result.elements * _accesses_an_element(body, at, width) for at in working)


def _accesses_an_element(body: KernelBody, index: int, width: int) -> float:
    """How often a thread waits for one element of an op's result. It is 0 if the kernel is vectorised."""
    op, operands = body.ops[index], [at for at in body.operands[index] if body.tensors[at].elements > 1]
    if op.access.normalizes:  # Without wide loads, the pass for the statistics is as slow as the other.
        return 1 if width == WIDE_BYTES else 2
    if op.family is Family.WINDOW:
        return window_accesses(op.terms)
    if op.family is Family.LOOKUP:  # It waits for the index, and then for the value.
        return 2
    if op.family is Family.VIEW:  # A concat must find the operand, and then the place in a strided one.
        return 1 if all(is_dense(body, at) for at in operands) else 2
    if op.family is not Family.ELEMENTWISE or op.kind == "batchnorm":
        return 0
    if op.kind == "cast" and not all(is_dense(body, at) for at in operands):  # It copies to another layout.
        return 1
    orders = {memory_order(body, at) for at in operands}
    is_whole = all(body.tensors[at].elements == op.result.elements for at in operands)
    types = {body.tensors[at].dtype for at in operands} - ({"bool"} if op.kind == "where" else set())
    widens = op.kind == "cast" and any(DTYPE_BITS[each] < DTYPE_BITS[op.result.dtype] for each in types)
    return len(orders) > 1 or None in orders or not is_whole or len(types) > 1 or widens
