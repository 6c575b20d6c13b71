"""A kernel's steps for the tile player: which region of each tensor is loaded, kept or computed."""

from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum
from math import prod
from typing import NamedTuple

from fusionviz.cost.results import ScheduleCost
from fusionviz.execute.nests import dataflow_of, loop_nest
from fusionviz.ir.errors import RunError
from fusionviz.ir.graph import Graph
from fusionviz.ir.schedule import Schedule
from fusionviz.ir.tensor import Shape
from fusionviz.loopir.affine import Affine
from fusionviz.loopir.evaluator import Box
from fusionviz.loopir.interpreter import Walker
from fusionviz.loopir.nodes import Accumulate, Assign, Block, Buffer, BufferLoad, MemorySpace, Produce, Stage

MOST_STEPS = 2000
"""A longer kernel is played only this far."""
_MOST_STATEMENTS = 1_000_000
"""This ends the walk through a huge reduction loop that fills no buffer, and so never ends a step."""


class Activity(StrEnum):
    LOADED = "loaded"
    RESIDENT = "resident"
    KEPT = "kept"
    SUMMING = "summing"
    COMPUTED = "computed"


class BufferState(NamedTuple):
    tensor: str
    shape: Shape
    """The shape that the box lies in. After a reshape in the kernel, it is not the tensor's own."""
    box: Box
    activity: Activity
    elements: int
    """Fewer than the box has, where a gather picks rows from it."""


class PlaybackStep(NamedTuple):
    tile: int
    buffers: tuple[BufferState, ...]


class Playback(NamedTuple):
    tensors: tuple[tuple[str, Shape], ...]
    """Each tensor once for every shape in which the kernel uses it.

    First come the matrices that are read, then the results, then the vectors that are read, which show least.
    """
    steps: list[PlaybackStep]
    is_whole: bool

    def earlier(self, index: int, tensor: tuple[str, Shape]) -> Iterator[BufferState]:
        """What was loaded or computed of a tensor before the step at `index`."""
        for step in self.steps[:index]:
            for state in step.buffers:
                is_new = state.activity in (Activity.LOADED, Activity.COMPUTED)
                if is_new and (state.tensor, state.shape) == tensor:
                    yield state


def play(graph: Graph, schedule: Schedule, cost: ScheduleCost, index: int) -> Playback:
    """Walk the loop nest of the kernel at `index`, without the arithmetic."""
    nest, ops = loop_nest(dataflow_of(graph, schedule, cost), cost, index), cost.kernels[index].ops
    if not nest.tiles:
        raise RunError("its result is empty, so it has no steps")
    tracer, is_whole = _Tracer(), False
    with suppress(_LongEnoughError):
        tracer.run(nest.body)
        is_whole = True
    used = cost.kernels[index].tensors
    tensors = dict.fromkeys(
        (each.tensor.name, each.tensor.shape)
        for each in nest.buffers
        if not each.storage and each.tensor.name in used
    )
    order = sorted(tensors, key=lambda each: 1 if each[0] in ops else 2 if len(each[1]) < 2 else 0)
    return Playback(tuple(order), tracer.steps, is_whole)


class _LongEnoughError(Exception):
    pass


class _Tracer(Walker):
    """A step ends with its tile, or when a buffer is about to be filled a second time."""

    def __init__(self) -> None:
        super().__init__()
        self._tile = self._statements = 0
        self._states: dict[Buffer, BufferState] = {}
        self._started: set[Buffer] = set()
        self.steps: list[PlaybackStep] = []

    def run_on_own_core(self, block: Block) -> None:
        self.run(block)
        self._states.clear()

    def end_tiles(self, count: int) -> None:
        self._end_step()
        self._tile += count

    def load(self, statement: BufferLoad) -> None:
        target, source, gathered = statement
        # A tensor that is fetched whole shows as resident when it is read.
        if target.storage or source.space is MemorySpace.WORKSPACE:
            return
        self._start(target)
        self._note(target, Activity.LOADED if source.space is MemorySpace.SLOW else Activity.RESIDENT)
        if gathered is not None:  # Any row of the table may be picked.
            spans = {each.variable: span for each, span in zip(target.region, self.box(target), strict=True)}
            corners = [{name: span[end] for name, span in spans.items()} for end in (0, -1)]
            box = [
                range(min(map(index.evaluate, corners)), max(map(index.evaluate, corners)) + 1)
                if isinstance(index, Affine)
                else range(extent)
                for index, extent in zip(gathered, source.shape, strict=True)
            ]
            if source.shape != target.tensor.shape:  # In the tensor's own shape, those rows form no box.
                box = list(map(range, target.tensor.shape))
            self._states[target] = self._states[target]._replace(box=box)

    def produce(self, statement: Produce) -> None:
        target, _, body, stage = statement
        if len(target.region) < len(target.tensor.shape):  # It holds the statistics of rows.
            self.run(body)
            return
        self._start(target)
        self._note(target, Activity.SUMMING)
        self.run(body)
        self._note(target, Activity.SUMMING if stage is Stage.PARTIAL else Activity.COMPUTED)

    def compute(self, statement: Assign | Accumulate) -> None:
        self._statements += 1
        if self._statements > _MOST_STATEMENTS:
            self._end_step()
            raise _LongEnoughError

    def _start(self, buffer: Buffer) -> None:
        if buffer in self._started or (
            buffer in self._states and self._states[buffer].activity is Activity.COMPUTED
        ):
            self._end_step()
        self._started.add(buffer)

    def _note(self, buffer: Buffer, activity: Activity) -> None:
        box = self.box(buffer)
        self._states[buffer] = BufferState(
            buffer.tensor.name, buffer.tensor.shape, box, activity, prod(map(len, box))
        )

    def _end_step(self) -> None:
        if len(self.steps) == MOST_STEPS:
            raise _LongEnoughError
        self.steps.append(PlaybackStep(self._tile, tuple(self._states.values())))
        self._started.clear()
        for buffer, state in self._states.items():
            if state.activity in (Activity.LOADED, Activity.COMPUTED):
                self._states[buffer] = state._replace(activity=Activity.KEPT)
