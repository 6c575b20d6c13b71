"""A kernel's steps, for the tile player: which region of each tensor is loaded, kept or computed."""

from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum
from math import prod
from typing import NamedTuple

import numpy as np

from fusionviz.cost.results import KernelCost, ScheduleCost
from fusionviz.execute import limits
from fusionviz.execute.arithmetic import Arithmetic
from fusionviz.execute.boxes import Box, extents
from fusionviz.execute.itinerary import Stop, itinerary
from fusionviz.execute.kernel_run import KernelRun
from fusionviz.execute.plan import Plan, Way
from fusionviz.ir.errors import RunError
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.op_table import REDUCE, Family
from fusionviz.ir.schedule import Schedule
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import Shape

MOST_STEPS = 2000
"""A longer kernel is played this far."""
_MOST_PLANNED = 2_000_000


class Doing(StrEnum):
    LOADED = "loaded"
    RESIDENT = "resident"
    KEPT = "kept"
    SUMMING = "summing"
    COMPUTED = "computed"


class Region(NamedTuple):
    tensor: str
    box: Box
    doing: Doing
    elements: int
    """Fewer than the box has, where a gather picks rows from it."""


class Step(NamedTuple):
    tile: int
    regions: tuple[Region, ...]


class Playback(NamedTuple):
    tensors: tuple[str, ...]
    """What is read, then what is computed. Vectors that are read come last, as they show least."""
    steps: list[Step]
    is_whole: bool

    def earlier(self, index: int, tensor: str) -> Iterator[Region]:
        """What was loaded or computed of a tensor before the step at `index`."""
        for step in self.steps[:index]:
            for region in step.regions:
                if region.tensor == tensor and region.doing in (Doing.LOADED, Doing.COMPUTED):
                    yield region


def plan_of(graph: Graph, stop: Stop, priced: KernelCost, hardware: Hardware) -> Plan:
    """Raises, with the reason, for a kernel that has no steps to follow."""
    if stop.is_free:
        raise RunError("it only renames its input, so it has no steps")
    if graph.op[stop.ops[0]].family is Family.OPAQUE:
        raise RunError("an opaque op is not tiled: it moves each tensor once")
    if (count := max(priced.steps, priced.tiles)) > _MOST_PLANNED:
        raise RunError(f"it has {count:,} steps, too many to follow; choose a larger tile")
    return Plan(graph, stop, hardware, priced.depth).build(priced.tile)


def play(graph: Graph, schedule: Schedule, cost: ScheduleCost, index: int) -> Playback:
    """The same walk as `verify` takes through the kernel at `index`, without the arithmetic."""
    limits.check_tileable(graph)
    stop = itinerary(graph, schedule)[index]
    plan = plan_of(graph, stop, cost.kernels[index], cost.hardware)
    tracer, is_whole = _Tracer(plan), False
    with suppress(_LongEnoughError):
        KernelRun(plan, tracer).run(tracer.end_tile)
        is_whole = True
    names = dict.fromkeys(way.tensor for way in plan.ways)
    order = [name for name in names if name not in stop.ops][::-1] + list(
        graph.in_order(names.keys() & stop.ops)
    )
    order.sort(key=lambda name: name not in stop.ops and len(graph.tensor[name].shape) < 2)
    return Playback(tuple(order), tracer.steps, is_whole)


class _LongEnoughError(Exception):
    pass


class _Tracer:
    """A step ends with its tile, or when a buffer is about to be filled a second time."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._tile = plan, 0
        self._held: dict[Way, Region] = {}
        self._started: set[Way] = set()
        self.steps: list[Step] = []

    def end_tile(self, share: float) -> None:
        self._end_step()
        self._tile += 1
        if self._plan.hardware.cores > 1:
            self._held.clear()

    def _end_step(self) -> None:
        if len(self.steps) == MOST_STEPS:
            raise _LongEnoughError
        self.steps.append(Step(self._tile, tuple(self._held.values())))
        self._started.clear()
        for way, region in self._held.items():
            if region.doing in (Doing.LOADED, Doing.COMPUTED):
                self._held[way] = region._replace(doing=Doing.KEPT)

    def _start(self, way: Way) -> None:
        if way in self._started or (way in self._held and self._held[way].doing is Doing.COMPUTED):
            self._end_step()
        self._started.add(way)

    def _note(self, way: Way, box: Box, doing: Doing, elements: int | None = None) -> None:
        self._held[way] = Region(way.tensor, box, doing, prod(extents(box)) if elements is None else elements)

    def do(self, function: Arithmetic, *arguments: object) -> None:
        """Only the regions matter."""

    def load(self, way: Way, box: Box) -> Array:
        self._start(way)
        self._note(way, box, Doing.RESIDENT if self._plan.is_resident(way.tensor) else Doing.LOADED)
        return self.scratch(way, extents(box))

    def load_rows(self, way: Way, box: Box, axis: int, indices: Array) -> Array:
        self._start(way)
        rows, after = self._plan.graph.tensor[way.tensor].shape[axis], axis + indices.ndim
        lo, hi = ([*ends[:axis], end, *ends[after:]] for ends, end in zip(box, (0, rows), strict=True))
        doing = Doing.RESIDENT if self._plan.is_resident(way.tensor) else Doing.LOADED
        self._note(way, (lo, hi), doing, prod(extents(box)))
        return self.scratch(way, extents(box))

    def buffer(self, way: Way, box: Box) -> Array:
        self._start(way)
        self._held.pop(way, None)
        if (access := self._plan.graph.op[way.tensor].access).contracts or access is REDUCE:
            self._note(way, box, Doing.SUMMING)
        return self.scratch(way, extents(box))

    def keep(self, way: Way, box: Box, values: Array) -> None:
        self._note(way, box, Doing.COMPUTED)

    def scratch(self, owner: object, shape: Shape) -> Array:
        return np.broadcast_to(np.int8(0), shape)
