"""What a tile with short contiguous runs costs. A GPU moves whole sectors, and a CPU waits for each run."""

from math import prod

from fusionviz.cost.traffic import Transfer
from fusionviz.ir.tensor import DTYPE_BITS
from fusionviz.tiling.batch import Num, maximum, minimum
from fusionviz.tiling.kernel import KernelBody

SECTOR_BYTES = 32


def sector_factor(transfer: Transfer, body: KernelBody) -> Num:
    """The bytes that move for each useful one. Tensors are row-major, and each run starts a sector."""
    region, tensor = transfer.region, body.tensors[transfer.tensor]
    if region is None or region.share_of is not None:
        return 1
    if not region.gathered and region.spans:  # Most often, the last axis alone fills whole sectors.
        bits = region.spans[-1].longest(region.nest) * DTYPE_BITS[tensor.dtype]
        if type(bits) is int and bits % (8 * SECTOR_BYTES) == 0:
            return 1
    nbytes, is_whole = _run_bytes(transfer, body)
    return 1 + (1 - is_whole) * (-nbytes % SECTOR_BYTES) / nbytes


def runs_a_byte(transfer: Transfer, body: KernelBody) -> Num:
    """One over the bytes of a contiguous run. It is 0 for a tensor that moves in one piece."""
    if transfer.region is None or transfer.region.share_of is not None:
        return 0
    nbytes, is_whole = _run_bytes(transfer, body)
    return (1 - is_whole) / nbytes


def _run_bytes(transfer: Transfer, body: KernelBody) -> tuple[Num, Num]:
    """The bytes in one contiguous run of the region, and whether that run is the whole tensor."""
    region, tensor = transfer.region, body.tensors[transfer.tensor]
    assert region is not None
    run: Num = 1
    is_whole: Num = True
    shape, row = tensor.shape, None
    for table in body.loaded_tables.values() if region.gathered else ():
        if table.source == transfer.tensor:  # Only the elements that one index picks lie side by side.
            shape, row = table.shape, prod(table.shape[table.axis + 1 :])
    for span, extent in zip(reversed(region.spans), reversed(shape), strict=False):
        length = span.longest(region.nest)
        run, is_whole = run * (1 + is_whole * (length - 1)), is_whole & (length == extent)
        if is_whole is False:
            break
    if row is not None:
        run, is_whole = minimum(run, row), False
    return maximum(run, 1) * (DTYPE_BITS[tensor.dtype] / 8), is_whole
