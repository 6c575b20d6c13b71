"""Prices kernels for a search.

Choosing a tile is slow, so each kernel also has a cheap lower bound, its floor.
"""

from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from fusionviz.cost.results import KernelCost
from fusionviz.ir.errors import ScheduleError
from fusionviz.ir.schedule import Kernel
from fusionviz.search.budget import Budget
from fusionviz.search.space import PlacedOps, Space, Tensors
from fusionviz.tiling.dataflow import Placement
from fusionviz.tiling.updates import surely_in_place

TOLERANCE = 1e-9
"""Latencies that differ by less than this share are equal."""

_ITERATIONS_A_PRICE = 10
_MOST_KNOWN = 200_000


class NumberedFloor(NamedTuple):
    """A `KernelFloor` in which tensors are numbers instead of names."""

    compute: float
    loads: dict[int, int]
    buffers: dict[int, int]
    start: float


class Pricer:
    def __init__(self, space: Space, budget: Budget) -> None:
        self._space, self._model, self._budget = space, space.model, budget
        self.known: dict[PlacedOps, KernelCost | None] = {}
        self.least = lru_cache(maxsize=100_000)(self._least)

    def floor(self, placed: PlacedOps) -> float:
        """A lower bound on the kernel's latency with any tile."""
        space, hardware = self._space, self._model.hardware
        if space.outline(placed.ops).is_free:
            return 0.0
        compute, loads, _, start = self.least(placed.ops)
        if placed.aliases:
            storage = dict(placed.aliases)
            loads = {storage.get(index, index): size for index, size in loads.items()}
        moved = sum([size for index, size in loads.items() if index not in placed.resident])
        moved += space.bytes_of(placed.fetched) + space.least_stored_bytes(placed.stored)
        return hardware.launch_time + start + max(compute, moved / hardware.best_bandwidth)

    def cannot_fit(self, placed: PlacedOps) -> bool:
        """True if no tile can fit. False does not promise that one will."""
        buffers = sum(
            [size for index, size in self.least(placed.ops).buffers.items() if index not in placed.resident]
        )
        return buffers + self._space.bytes_of(placed.resident) > self._model.hardware.retention_capacity

    def price(self, placed: PlacedOps) -> KernelCost | None:
        """Price the kernel with its best tile, or an equally fast one. None if the kernel cannot run."""
        if placed not in self.known:
            self._budget.spend(_ITERATIONS_A_PRICE)
            if len(self.known) > _MOST_KNOWN:
                self.known.clear()
            self.known[placed] = self._fastest(placed)
        return self.known[placed]

    def price_as(self, kernel: Kernel, placed: PlacedOps) -> KernelCost | None:
        named, names = self._space.named, self._space.names
        aliases = tuple((names[alias], names[storage]) for alias, storage in placed.aliases)
        in_place = surely_in_place(self._model.graph, kernel)
        placement = Placement(
            named(placed.stored), named(placed.resident), named(placed.fetched), (), aliases, in_place
        )
        with suppress(ScheduleError):
            return self._model.price_placed(kernel, placement)
        return None

    def _fastest(self, placed: PlacedOps) -> KernelCost | None:
        names, enough = self._space.outline(placed.ops).names, self.floor(placed) * (1 + TOLERANCE)
        for kernel in self._model.likely_tilings(names):
            cost = self.price_as(kernel, placed)
            if cost and cost.fits and cost.latency <= enough:
                return cost
        return self.price_as(Kernel(names), placed)

    def _least(self, ops: Tensors) -> NumberedFloor:
        floor = self._model.kernel_floor(self._space.outline(ops).names)
        loads, buffers = (
            {self._space.number[name]: size for name, size in each.items()}
            for each in (floor.loaded_bytes, floor.buffer_bytes)
        )
        return NumberedFloor(floor.compute_time, loads, buffers, floor.start_time)
