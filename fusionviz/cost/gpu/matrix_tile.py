"""The shape in which a GPU's matrix units see a tile of a contraction."""

from math import prod
from typing import NamedTuple

from fusionviz.cost import sums
from fusionviz.ir.definition import Family
from fusionviz.ir.hardware import Hardware
from fusionviz.tiling.batch import Num, maximum, minimum
from fusionviz.tiling.buffers import Request, TileBuffer
from fusionviz.tiling.kernel import KernelBody
from fusionviz.tiling.tiler import Tiling


class MatrixTile(NamedTuple):
    rows: Num
    columns: Num
    stacked: Num = 1
    """How many batches share one right operand, as query heads share a key head. Their rows are stacked."""
    is_batched: bool = False
    """Whether the right operand has batches, as attention's keys have and a layer's weights have not."""


def matrix_tile(tiling: Tiling, index: int, buffer: TileBuffer) -> MatrixTile:
    body, region = tiling.kernel.body, buffer.region
    index_map = body.accesses[index][0]
    sizes = [span.longest(region.nest) * 1.0 for span in region.spans]
    rows = prod([sizes[axis] for axis in index_map.rows])
    columns = prod([sizes[axis] for axis in index_map.columns])
    has_batches = len(sizes) > len(index_map.rows) + len(index_map.columns)
    if not (has_batches and buffer.bounds and (right := buffer.operands[1])):
        return MatrixTile(rows, columns)
    batches = prod(sizes) / (rows * columns)
    unshared = batches * columns * buffer.bounds.reductions[0].longest(buffer.bounds.nest)
    distinct = sums.largest(_before_copying(tiling, body.operands[index][1], right).region)
    stacked = minimum(maximum(unshared / maximum(distinct, 1), 1), batches)
    return MatrixTile(rows, columns, stacked, prod(body.accesses[index][1][1][:-2]) > 1)


def registers_a_sum(body: KernelBody, index: int, tile: MatrixTile | None, hardware: Hardware) -> Num:
    """How many registers each running sum of a contraction takes."""
    if body.dtypes[index] == "float64" or (body.dtypes[index] == "float32" and not hardware.tf32):
        return 2  # Without matrix units, a thread also holds its share of both factors.
    # The factor of a further matmul is dealt to eight warps by rows, of which each warp needs 16.
    if tile and index in body.exchanged:
        return 1 + ((tile.rows * tile.stacked == 64) & (tile.columns > 128))
    return 1


def idle_columns(body: KernelBody, index: int, hardware: Hardware) -> float:
    """How many times longer a convolution takes, if its groups have too few filters to fill a matrix unit.

    The vector units have no such limit, so a depthwise convolution runs on those.
    """
    op = body.ops[index]
    if op.kind != "conv2d" or op.declared or op.attrs["group"] == 1:
        return 1
    gain = hardware.peak_rate(True, body.dtypes[index]) / hardware.peak_rate(False, body.dtypes[index])
    return max(min(hardware.native_tile[1] * op.attrs["group"] / max(op.result.shape[1], 1), gain), 1)


def _before_copying(tiling: Tiling, index: int, request: Request) -> Request:
    """Follows a request back through views and scalings, since an exporter repeats key heads by `expand`."""
    body = tiling.kernel.body
    while index < len(body.ops) and body.ops[index].family in (Family.VIEW, Family.ELEMENTWISE):
        served = (buffer.operands for buffer in tiling.buffers[index] if request in buffer.requests)
        sources = [
            (source, each)
            for source, each in zip(body.operands[index], next(served, request.operands), strict=False)
            if each and body.tensors[source].elements > 1
        ]
        if len(sources) != 1 or sources[0][1].region.share_of is not None:
            break
        index, request = sources[0]
    return request
