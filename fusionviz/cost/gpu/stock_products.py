"""A matmul as cuBLAS runs it, and attention as PyTorch's FlashAttention 2 does."""

from math import prod

from fusionviz.cost.demand import LoopDemand
from fusionviz.cost.gpu.demand import WIDE_BYTES, waited_for
from fusionviz.cost.gpu.library_tiles import TILE_SIDE, set_matrix_time, set_tile_count
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.tensor import DTYPE_BITS, Band
from fusionviz.tiling.attention import live_band
from fusionviz.tiling.batch import ceil_div, round_up
from fusionviz.tiling.kernel import KernelBody

_K_STEP, _MOST_K_STEPS = 64, 32
"""cuBLAS takes K in steps of this size however small the matmul is, and splits a K of more steps."""
_SMALLEST_SIDE = 32
_BLOCKS_AROUND_A_TILE = 2
"""Attention's matrix units stand still for about so many blocks, while a tile loads queries and stores."""


def slow_down_matmul(
    demand: LoopDemand, body: KernelBody, index: int, width: int, hardware: Hardware
) -> None:
    """`width` is the widest access, in bytes, that the rows of all its tensors allow."""
    op, dtype, (index_map, shapes) = body.ops[index], body.dtypes[index], body.accesses[index]
    demand.loads = max(demand.loads, min(op.terms / _K_STEP, _MOST_K_STEPS))
    demand.first_waits += len(shapes) > 2  # It fetches the bias only after its last step.
    if width == WIDE_BYTES or not hardware.has_matrix_units(dtype):
        return
    demand.is_legacy = True
    extents = [prod(op.result.shape[axis] for axis in axes) for axes in (index_map.rows, index_map.columns)]
    padding = prod(round_up(extent, _SMALLEST_SIDE) / extent for extent in extents)
    set_matrix_time(demand, padding * op.work / hardware.peak_rate(True, dtype))
    if 8 * width == DTYPE_BITS[dtype] < 32:  # It then takes all its operands element by element, two at once.
        fetched = sum(op.macs / min(extent, TILE_SIDE) for extent in extents)
        demand.scalar_accesses = op.result.elements + waited_for(sum(map(prod, shapes[:2])), fetched) / 2


def slow_down_attention(demand: LoopDemand, body: KernelBody, matmuls: list[int], hardware: Hardware) -> None:
    """It works in square blocks of scores, and a tile is one row of blocks."""
    weights = next((at for at, op in enumerate(body.ops) if op.kind in ("softmax", "exp")), None)
    if weights is None or not hardware.has_matrix_units(dtype := body.dtypes[matmuls[0]]):
        return
    demand.is_stock_attention, scores = True, body.tensors[weights]
    queries, keys = (1, *scores.shape)[-2:]
    if queries < _SMALLEST_SIDE:  # Decoding has a kernel of its own.
        return
    band = live_band(body, weights) or Band(upper=None)
    starts = range(0, queries, TILE_SIDE)
    sample = starts[:: ceil_div(len(starts), 1024)]
    blocks = (
        sum(_live_blocks(band, start, keys) + _BLOCKS_AROUND_A_TILE for start in sample)
        * len(starts)
        / len(sample)
    )
    flops = sum(body.ops[at].work for at in matmuls) * blocks * TILE_SIDE**2 / (queries * keys)
    set_matrix_time(demand, flops / hardware.peak_rate(True, dtype))
    set_tile_count(demand, len(starts) * scores.elements // (queries * keys), hardware)
    demand.waves = demand.rounds = 1


def _live_blocks(band: Band, first_query: int, keys: int) -> int:
    first = 0 if band.lower is None else max(first_query + band.lower, 0)
    end = keys if band.upper is None else min(first_query + TILE_SIDE + band.upper, keys)
    return max(int(ceil_div(end, TILE_SIDE)) - first // TILE_SIDE, 0)
