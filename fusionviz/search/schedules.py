"""Converts between schedules and the search's steps."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from fusionviz.cost.results import KernelCost
from fusionviz.ir.schedule import Kernel, Schedule
from fusionviz.search.space import NOTHING, Space, Tensors
from fusionviz.tiling.dataflow import Dataflow


class PlanStep(NamedTuple):
    """One kernel as the search chooses it. Its tile, stores and retentions follow from the other steps."""

    ops: Tensors
    hot: Tensors = NOTHING
    """The tensors that the kernel finds in fast memory, because an earlier kernel retained them."""
    locked: Kernel | None = None


class PricedStep(NamedTuple):
    """A step with everything that is needed to write it as a `Kernel`."""

    ops: Tensors
    cost: KernelCost | None
    resident_after: Tensors
    locked: Kernel | None = None


def read_steps(space: Space, flow: Dataflow) -> Iterator[PlanStep]:
    for kernel, boundary, placement in zip(flow.kernels, flow.boundaries, flow.placements(), strict=True):
        arriving = set(placement.resident).difference(placement.fetched) if boundary.size else set()
        hot = space.numbered(name for name in boundary.reads if flow.storage(name) in arriving)
        yield PlanStep(space.numbered(kernel.ops), hot, kernel if kernel.locked else None)


def write_schedule(space: Space, stages: Sequence[PricedStep]) -> Schedule:
    """Build the schedule. Its tiles are explicit, so that opening it does not choose them again."""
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
