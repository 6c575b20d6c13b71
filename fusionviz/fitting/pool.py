"""Prices all the rows of a table at once, for any values of the constants.

Choosing a tile takes far longer than pricing one. So the pool keeps the demands of every tile that was ever
chosen for each kernel, as arrays, and a kernel's time is that of its fastest tile in the pool.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import fields
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from fusionviz.cost.demand import LoopDemand
from fusionviz.cost.kernel_timing import launch_overhead, timing_of
from fusionviz.cost.results import ScheduleCost
from fusionviz.fitting.timings import MeasuredTime
from fusionviz.ir.hardware import LAUNCH_MODES, Hardware

_Tiles = dict[tuple[object, ...], tuple[LoopDemand, ...]]
"""The tiles of one kernel: the demands of each one's loops, by its choice of tile, depths and split."""
_as_row = attrgetter(*(each.name for each in fields(LoopDemand)))


class TilePool:
    def __init__(self, rows: Sequence[MeasuredTime], costs: Sequence[ScheduleCost]) -> None:
        """`costs` are the rows' prices with any constants. Each row must have a kernel that is not free."""
        counts = Counter[tuple[int, int]]()
        for row, cost in enumerate(costs):
            first: dict[int, int] = {}  # The kernels of repeated layers share their demands.
            for at, kernel in enumerate(cost.kernels):
                if kernel.demands:
                    counts[row, first.setdefault(id(kernel.demands), at)] += 1
        self._kernels: dict[tuple[int, int], _Tiles] = {place: {} for place in counts}
        """By the numbers of the row and of the kernel in it."""
        self._counts = np.array(list(counts.values()))
        self.add(costs)
        self._rows = np.array([row for row, _ in self._kernels])
        self._modes = np.array([LAUNCH_MODES.index(costs[row].hardware.launch) for row in self._rows])
        self._overheads = np.array(
            [
                launch_overhead(
                    map(rows[row].graph.op.__getitem__, costs[row].kernels[at].ops), costs[row].hardware
                )
                for row, at in self._kernels
            ]
        )

    def add(self, costs: Sequence[ScheduleCost]) -> None:
        for (row, at), known in self._kernels.items():
            known[costs[row].kernels[at].choice] = costs[row].kernels[at].demands
        tiles = [loops for each in self._kernels.values() for loops in each.values()]
        self._demands = LoopDemand(*np.array([_as_row(loop) for loops in tiles for loop in loops], float).T)
        self._first_loops = _starts([len(loops) for loops in tiles])
        self._first_tiles = _starts([len(each) for each in self._kernels.values()])

    def latencies(self, hardware: Hardware) -> NDArray[np.float64]:
        """Each row's time, in cycles."""
        by_tile = np.add.reduceat(timing_of(hardware).loop(self._demands).total, self._first_loops)
        modes = [
            hardware.with_modes(mode if mode in hardware.launch_modes else None) for mode in LAUNCH_MODES
        ]
        launch, host = np.array([(each.launch_time, each.host_time) for each in modes])[self._modes].T
        by_kernel = launch + self._overheads + np.minimum.reduceat(by_tile, self._first_tiles)
        return np.asarray(
            np.bincount(self._rows, self._counts * np.maximum(by_kernel, host)), dtype=np.float64
        )


def _starts(lengths: Sequence[int]) -> NDArray[np.int64]:
    return np.cumsum([0, *lengths[:-1]])
