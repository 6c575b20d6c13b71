"""From a schedule to a search's steps, and back."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from fusionviz.cost.dataflow import Dataflow
from fusionviz.cost.results import KernelCost
from fusionviz.ir.schedule import Kernel, Schedule
from fusionviz.search.space import NOTHING, Space, Tensors


class Step(NamedTuple):
    ops: Tensors
    hot: Tensors = NOTHING
    """What it reads from fast memory, where an earlier kernel left it."""
    locked: Kernel | None = None


class Stage(NamedTuple):
    """A step with all that writing it down takes."""

    ops: Tensors
    cost: KernelCost | None
    resident_after: Tensors
    locked: Kernel | None = None


def read_steps(space: Space, flow: Dataflow) -> Iterator[Step]:
    for kernel, boundary, placement in zip(flow.kernels, flow.boundaries, flow.placements(), strict=True):
        arriving = set(placement.resident).difference(placement.fetched) if boundary.size else set()
        hot = space.numbered(name for name in boundary.reads if flow.storage(name) in arriving)
        yield Step(space.numbered(kernel.ops), hot, kernel if kernel.locked else None)


def write_schedule(space: Space, stages: Sequence[Stage]) -> Schedule:
    """The tiles are written out, so that the schedule opens without being searched for again."""
    plain = [stage.locked or Kernel(space.named(stage.ops)) for stage in stages]
    flow = space.model.dataflow(Schedule(tuple(Kernel(kernel.ops) for kernel in plain)))
    kernels: list[Kernel] = []
    before: set[str] = set()
    for index, (stage, kernel) in enumerate(zip(stages, plain, strict=True)):
        if stage.cost is not None and flow.boundaries[index].size:
            after = {flow.storage(name) for name in space.named(stage.resident_after)}
            retained = after - before if space.model.retains_freely else after
            ending = [name for name in before - after if flow.is_read_after(index, name)]
            if not stage.locked:
                release = tuple(sorted(ending)) if space.model.retains_freely else ()
                kernel = stage.cost.pinned(replace(kernel, retain=tuple(sorted(retained)), release=release))
            before = after
        kernels.append(kernel)
    return Schedule(tuple(kernels))
