"""Gives a contraction the tiles of a library's kernel, in place of those that suit it best."""

from fusionviz.cost.demand import LoopDemand
from fusionviz.ir.hardware import Hardware
from fusionviz.tiling.batch import ceil_div

TILE_SIDE = 128
"""The rows and columns of a library's usual tile."""


def set_matrix_time(demand: LoopDemand, time: float) -> None:
    demand.matrix_time, demand.operand_time = time, 2 * time / TILE_SIDE
    demand.scaled_time = min(demand.scaled_time, time)


def set_tile_count(demand: LoopDemand, tiles: int, hardware: Hardware) -> None:
    demand.waves = demand.rounds = ceil_div(tiles, hardware.cores)
    demand.utilisation, demand.barrier_time = tiles / (demand.waves * hardware.cores), 0
