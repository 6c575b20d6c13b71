"""A floor under the latency of each tile candidate, which needs no tiling and so rules many out cheaply."""

import numpy as np
from numpy.typing import NDArray

from fusionviz.cost.candidates import Candidates
from fusionviz.cost.demand import LoopDemand
from fusionviz.cost.gpu.footprint import resident_tiles
from fusionviz.cost.gpu.timing import GpuTiming
from fusionviz.ir.hardware import Hardware
from fusionviz.tiling.batch import Num
from fusionviz.tiling.kernel import PlacedKernel


def candidate_floors(kernel: PlacedKernel, hardware: Hardware, candidates: Candidates) -> NDArray[np.float64]:
    """The time of the work that every tile must do, on as many cores as each candidate can keep busy."""
    if not hardware.runs_thread_blocks or hardware.op_costs or kernel.body.is_declared:
        return np.zeros(len(candidates))
    demand = _least_demand(kernel, hardware)
    is_split = (candidates[:, -1] > 1) & bool(kernel.reductions.dealt)
    busiest: Num = 0
    waves: Num = 1
    for shape in kernel.tile_loops:
        if 0 not in shape:
            along = np.maximum(np.array(shape) / candidates[:, len(kernel.extents) - len(shape) : -2], 1)
            tiles, own_waves = along.prod(axis=1), np.ceil(np.ceil(along).prod(axis=1) / hardware.cores)
            if kernel.reductions.rows:  # A tile that streams its rows takes over from those beside it.
                own_waves = np.ones(len(candidates))
            busiest, waves = (
                np.maximum(busiest, tiles / (own_waves * hardware.cores)),
                np.maximum(waves, own_waves),
            )
    demand.utilisation = np.where(is_split | (busiest == 0), 1, np.minimum(busiest, 1))
    waves = np.where(is_split, 1, waves)
    demand.rounds = np.maximum(waves / resident_tiles(0, 0, hardware), 1)
    demand.waves = waves if len(kernel.tile_loops) == 1 else 1
    demand.first_waits, demand.launches = 1 + is_split, is_split
    floors: NDArray[np.float64] = hardware.launch_time + GpuTiming(hardware).loop(demand).total
    return floors


def _least_demand(kernel: PlacedKernel, hardware: Hardware) -> LoopDemand:
    """Each whole tensor moves once, and each whole contraction is computed once, with no padding."""
    body, demand = kernel.body, LoopDemand()
    demand.slow_bytes = demand.core_bytes = sum(kernel.written(index).nbytes for index in kernel.stored)
    # Under a mask, blocks are left out. A scatter need not read what it writes into.
    for index in () if body.bands or body.scatters else kernel.covered:
        tensor = body.tensors[index]
        if index >= len(body.ops):
            if index not in kernel.resident and index not in kernel.same_as:
                demand.slow_bytes += tensor.nbytes * (1 - kernel.warm.get(index, 0))
                demand.core_bytes += tensor.nbytes
        elif (op := body.ops[index]).runs_at_matrix_rate and op.access.contracts and tensor.elements:
            demand.matrix_time += hardware.work(op) / hardware.peak_rate(True, body.dtypes[index])
            demand.chain = 1
    return demand
