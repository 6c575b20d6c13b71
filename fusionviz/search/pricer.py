"""Prices kernels for a search. Choosing a tile is slow, so a floor that costs nothing comes first."""

from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from fusionviz.cost.dataflow import Placement
from fusionviz.cost.results import KernelCost
from fusionviz.ir.errors import ScheduleError
from fusionviz.ir.schedule import Kernel
from fusionviz.search.budget import Budget
from fusionviz.search.space import Setting, Space, Tensors

TOLERANCE = 1e-9
"""Latencies that differ by less than this share are equal."""

_ITERATIONS_A_PRICE = 10
_MOST_KNOWN = 200_000


class Least(NamedTuple):
    """A `KernelFloor` by tensors' numbers."""

    compute: float
    loads: dict[int, int]
    buffers: dict[int, int]


class Pricer:
    def __init__(self, space: Space, budget: Budget) -> None:
        self._space, self._model, self._budget = space, space.model, budget
        self.known: dict[Setting, KernelCost | None] = {}
        self.least = lru_cache(maxsize=100_000)(self._least)

    def floor(self, setting: Setting) -> float:
        """No tile is faster."""
        space, hardware = self._space, self._model.hardware
        if space.outline(setting.ops).is_free:
            return 0.0
        compute, loads, _ = self.least(setting.ops)
        if setting.aliases:
            storage = dict(setting.aliases)
            loads = {storage.get(index, index): size for index, size in loads.items()}
        moved = sum([size for index, size in loads.items() if index not in setting.resident])
        moved += space.bytes_of(setting.fetched) + space.bytes_of(setting.stored)
        return hardware.kernel_launch_cost + max(compute, moved / hardware.best_bandwidth)

    def cannot_fit(self, setting: Setting) -> bool:
        """If not, it may still fail to."""
        buffers = sum(
            [size for index, size in self.least(setting.ops).buffers.items() if index not in setting.resident]
        )
        return buffers + self._space.bytes_of(setting.resident) > self._model.hardware.retention_capacity

    def price(self, setting: Setting) -> KernelCost | None:
        """With the best tile, or one that is as fast; None if the kernel cannot run."""
        if setting not in self.known:
            self._budget.spend(_ITERATIONS_A_PRICE)
            if len(self.known) > _MOST_KNOWN:
                self.known.clear()
            self.known[setting] = self._fastest(setting)
        return self.known[setting]

    def price_as(self, kernel: Kernel, setting: Setting) -> KernelCost | None:
        named, names = self._space.named, self._space.names
        aliases = tuple((names[alias], names[storage]) for alias, storage in setting.aliases)
        placement = Placement(
            named(setting.stored), named(setting.resident), named(setting.fetched), (), aliases
        )
        with suppress(ScheduleError):
            return self._model.price_placed(kernel, placement)
        return None

    def _fastest(self, setting: Setting) -> KernelCost | None:
        names, enough = self._space.outline(setting.ops).names, self.floor(setting) * (1 + TOLERANCE)
        for kernel in self._model.likely_tilings(names):
            cost = self.price_as(kernel, setting)
            if cost and cost.fits and cost.latency <= enough:
                return cost
        return self.price_as(Kernel(names), setting)

    def _least(self, ops: Tensors) -> Least:
        floor = self._model.kernel_floor(self._space.outline(ops).names)
        loads, buffers = (
            {self._space.number[name]: size for name, size in each.items()}
            for each in (floor.loaded_bytes, floor.buffer_bytes)
        )
        return Least(floor.compute_time, loads, buffers)
