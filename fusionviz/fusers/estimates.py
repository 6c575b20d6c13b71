"""The fastest tile known so far for each group of ops.

Choosing a GPU's tile takes up to a hundred times as long as pricing one. A merged kernel often runs well with
the tile of one of its parts, so those are tried first.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from math import inf, isclose

from fusionviz.cost.protocol import CostModel
from fusionviz.cost.results import KernelCost
from fusionviz.fusers.calls import Ops
from fusionviz.fusers.view_links import ViewLinks
from fusionviz.ir.errors import ScheduleError
from fusionviz.ir.schedule import Kernel
from fusionviz.ir.tensor import Shape

_CLOSE = 0.03
_ROW_TILE = 2048
"""The elements of a tile of whole rows, unless one row is longer."""


class Estimates:
    """A group's ops are given without their views."""

    def __init__(self, model: CostModel, links: ViewLinks) -> None:
        self._model, self._links = model, links
        self._best: dict[Ops, KernelCost | None] = {}
        self._floors: dict[Ops, float] = {}
        self._chosen: set[Ops] = set()

    def floor(self, ops: Ops) -> float:
        """Infinite if the ops cannot be one kernel."""
        if ops not in self._floors:
            self._floors[ops] = inf
            with suppress(ScheduleError):
                whole, stored = self._links.with_views(ops), self._links.stored(ops)
                self._floors[ops] = self._model.least_latency(whole, stored)
        return self._floors[ops]

    def latency(self, ops: Ops) -> float:
        """Infinite if no tile fits."""
        if ops not in self._best:
            alone = (self._model.price_kernel(Kernel((name,))) for name in ops)
            if self._with_tiles_of(ops, list(alone)) == inf:
                self.chosen(ops)
        return self._known(ops)

    def inherited(self, ops: Ops, parts: Iterable[Ops]) -> float:
        """The latency with a tile of one of the `parts`, whose own latencies must have been asked for."""
        return self._with_tiles_of(ops, [cost for part in parts if (cost := self._best[part])])

    def chosen(self, ops: Ops) -> float:
        """The latency with the automatic tile."""
        if ops not in self._chosen:
            self._try(ops, Kernel(self._links.with_views(ops)))
            self._chosen.add(ops)
        return self._known(ops)

    def is_as_fast_as_alone(self, ops: Ops) -> bool:
        """Whether the group takes about as long as its only contraction does with its automatic tile."""
        heavy = [name for name in ops if self._model.graph.op[name].access.contracts]
        if len(heavy) != 1:
            return False
        return isclose(
            self.latency(ops), self._model.price_kernel(Kernel((heavy[0],))).latency, rel_tol=_CLOSE
        )

    def is_chosen(self, ops: Ops) -> bool:
        return ops in self._chosen

    def kernel(self, ops: Ops) -> Kernel:
        self.latency(ops)
        kernel, cost = Kernel(self._links.with_views(ops)), self._best[ops]
        return cost.pinned(kernel) if cost else kernel

    def _known(self, ops: Ops) -> float:
        return cost.latency if (cost := self._best.setdefault(ops, None)) else inf

    def _with_tiles_of(self, ops: Ops, costs: list[KernelCost]) -> float:
        if costs and ops not in self._chosen:
            for kernel in dict.fromkeys(self._borrowing(ops, costs)):
                # More ops need more buffers, and a shorter depth makes room for them.
                if not self._try(ops, kernel) and kernel.depth:
                    self._try(ops, replace(kernel, depth=max(kernel.depth // 2, 1)))
        return self._known(ops)

    def _borrowing(self, ops: Ops, costs: list[KernelCost]) -> Iterator[Kernel]:
        """The kernel with the loops of its slowest part, with those of its last, and with whole rows."""
        graph, kernel = self._model.graph, Kernel(self._links.with_views(ops))
        shape, slowest = graph.tensor[ops[-1]].shape, max(costs, key=lambda cost: cost.latency)

        def aligned(tile: Shape) -> Shape:
            return tuple(map(_power_of_two, ((1,) * len(shape) + tile)[len(tile) :]))

        for loops, tile in ((slowest, slowest.tile), (slowest, costs[-1].tile), (costs[-1], costs[-1].tile)):
            yield kernel.with_choice(loops.choice._replace(tile=aligned(tile)))
        if not any(graph.op[name].access.contracts for name in ops):
            width = max(max(graph.tensor[name].shape[-1:], default=1) for name in ops) or 1
            yield replace(kernel, tile=aligned((max(_ROW_TILE // width, 1), width)))

    def _try(self, ops: Ops, kernel: Kernel) -> bool:
        """Keep the kernel's tile if it is the fastest so far. Returns whether it fits."""
        try:
            cost = self._model.price_kernel(kernel, stored=self._links.stored(ops))
        except ScheduleError:
            return False
        if cost.fits and cost.latency <= self._known(ops):
            self._best[ops] = cost
        return cost.fits


def _power_of_two(extent: int) -> int:
    """Rounds up, so that an axis which was whole stays whole."""
    return 1 << (extent - 1).bit_length()
