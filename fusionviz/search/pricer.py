"""Prices kernels for a search. Choosing a tile is slow, so a floor that costs nothing comes first."""

from contextlib import suppress
from functools import lru_cache
from math import inf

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


class Pricer:
    def __init__(self, space: Space, budget: Budget) -> None:
        self._space, self._model, self._budget = space, space.model, budget
        self.known: dict[Setting, KernelCost | None] = {}
        self.least_work = lru_cache(maxsize=100_000)(self._least_work)

    def floor(self, setting: Setting) -> float:
        """No tile that fits is faster."""
        space, hardware = self._space, self._model.hardware
        if space.outline(setting.ops).is_free:
            return 0.0
        if setting.resident and space.bytes_of(setting.resident) > hardware.fast_mem_capacity:
            return inf
        compute, reads = self.least_work(setting.ops)
        if setting.aliases:
            storage = dict(setting.aliases)
            reads = frozenset(storage.get(index, index) for index in reads)
        moved = space.bytes_of((reads - setting.resident) | setting.fetched | setting.stored)
        return hardware.kernel_launch_cost + max(compute, moved / hardware.slow_mem_bandwidth)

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

    def _least_work(self, ops: Tensors) -> tuple[float, Tensors]:
        floor = self._model.floor(self._space.named(ops))
        return floor.compute_time, self._space.numbered(floor.whole_reads)
