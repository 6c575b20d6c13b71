"""Edits that change how a tensor reaches its reader: through slow memory, retained, or recomputed."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

from fusionviz.cost.protocol import CostModel
from fusionviz.cost.results import ScheduleCost
from fusionviz.edits.arrange import RefusedError, can_retain, divide, drop_unneeded_copies, finish, with_ops
from fusionviz.edits.grouping import ancestors_within, check_members
from fusionviz.ir.errors import listing
from fusionviz.ir.schedule import Kernel, Schedule, kernel_label
from fusionviz.tiling.dataflow import Dataflow, LiveRange


class EdgeRoute(StrEnum):
    """How a tensor gets from its producer to a kernel that reads it."""

    FUSED = "fused"
    SPILL = "spill"
    RETAIN = "retain"
    RECOMPUTE = "recompute"


def edge_route(flow: Dataflow, tensor: str, index: int) -> EdgeRoute:
    """How `tensor` reaches its readers in the kernel at `index`."""
    if tensor in flow.kernels[index].ops:
        return EdgeRoute.FUSED if flow.home[tensor] == index else EdgeRoute.RECOMPUTE
    stay = flow.live_range_at(index, tensor)
    return EdgeRoute.RETAIN if stay and stay.first < index else EdgeRoute.SPILL


def retain(model: CostModel, schedule: Schedule, index: int, tensors: Collection[str]) -> Schedule:
    """Keep tensors that the kernel computes or reads in fast memory, until their last reader has run."""
    flow = model.dataflow(schedule)
    if not flow.boundaries[index].size:
        # A free reshape only renames its input, so an earlier kernel must retain that input instead.
        for tensor in tensors:
            schedule = retain(model, schedule, _last_holder(flow, tensor, index), [flow.storage(tensor)])
        return schedule
    useful = [tensor for tensor in tensors if can_retain(flow, index, tensor)]
    if not useful:
        obstacles = (flow.retention_obstacle(index, tensor) for tensor in tensors)
        raise RefusedError(f"Retaining would not help: {next(obstacles)}.")
    kernels = list(schedule.kernels)
    for tensor in useful:
        kernels[index:] = [_unreleased(flow, kernel, tensor) for kernel in kernels[index:]]
        if not model.retains_freely or flow.live_range_at(index, tensor) is None:
            kernels[index] = replace(kernels[index], retain=(*kernels[index].retain, tensor))
    return finish(model, kernels)


def release(model: CostModel, schedule: Schedule, index: int, tensors: Collection[str]) -> Schedule:
    """Free resident tensors when this kernel ends. If this kernel retained one, the retention is removed."""
    flow = model.dataflow(schedule)
    stays = {flow.live_range_at(index, tensor) for tensor in tensors} - {None}
    if not stays:
        raise RefusedError(f"{listing(tensors)} is not in fast memory during {kernel_label(index)}.")
    kernels = list(schedule.kernels)
    for stay in sorted(filter(None, stays)):
        _end_stay(flow, kernels, stay, index)
    return finish(model, kernels)


def recompute(model: CostModel, schedule: Schedule, producer: str, indices: Collection[int]) -> Schedule:
    """Copy an op into kernels that read its result, and drop any copy that nothing needs any more."""
    graph = model.graph
    if producer not in graph.op:
        raise RefusedError(f"{producer!r} is not computed by an op, so it cannot be recomputed.")
    flow, kernels = model.dataflow(schedule), list(schedule.kernels)
    readers = [index for index in indices if producer in flow.boundaries[index].reads]
    if not readers:
        raise RefusedError(f"No selected kernel reads {producer!r} from another kernel.")
    for index in readers:
        kernels[index] = with_ops(graph, kernels[index], [producer, *kernels[index].ops])
        check_members(model, kernels[index].ops)
    return finish(model, drop_unneeded_copies(graph, kernels))


def route(model: CostModel, schedule: Schedule, tensor: str, index: int, way: EdgeRoute) -> Schedule:
    """Make `tensor` reach the kernel at `index` by `way`. The way that it took before is undone first."""
    flow = model.dataflow(schedule)
    now = edge_route(flow, tensor, index)
    if way is now or (now is EdgeRoute.FUSED and way is EdgeRoute.RECOMPUTE):
        return schedule
    if now is EdgeRoute.RETAIN:
        return route(model, _take_back_retention(model, flow, tensor, index), tensor, index, way)
    if way in (EdgeRoute.RECOMPUTE, EdgeRoute.FUSED):
        return recompute(model, schedule, tensor, [index])
    if now in (EdgeRoute.FUSED, EdgeRoute.RECOMPUTE):
        schedule, index = _take_out(model, flow, tensor, index)
        return route(model, schedule, tensor, index, way)
    return _retain_for(model, flow, tensor, index)


class RouteChoice(NamedTuple):
    """One way for a tensor to reach a kernel, and the schedule that choosing it gives."""

    schedule: Schedule | None
    cost: ScheduleCost | None
    refusal: str = ""
    """Why there is no schedule, if there is none."""


def route_choices(
    model: CostModel,
    schedule: Schedule,
    tensor: str,
    index: int,
    previous: Mapping[EdgeRoute, RouteChoice] | None = None,
) -> dict[EdgeRoute, RouteChoice]:
    """The result of spilling, retaining and recomputing `tensor` for the kernel at `index`.

    Pass the `previous` choices for the same edge and model while the user tries them. They are kept as long
    as the schedule is one of theirs. That matters where a choice cannot be undone from its result alone:
    recomputing a tensor for its only reader removes the producer's kernel, and that kernel's tile with it.
    """
    if previous and any(choice.schedule == schedule for choice in previous.values()):
        return dict(previous)
    choices = {}
    for way in (EdgeRoute.SPILL, EdgeRoute.RETAIN, EdgeRoute.RECOMPUTE):
        try:
            routed = route(model, schedule, tensor, index, way)
            choices[way] = RouteChoice(routed, model.price(routed))
        except RefusedError as refusal:
            choices[way] = RouteChoice(None, None, str(refusal))
    return choices


def _retain_for(model: CostModel, flow: Dataflow, tensor: str, index: int) -> Schedule:
    storage, kernels = flow.storage(tensor), list(flow.kernels)
    if not flow.boundaries[index].size and not flow.is_read_after(index, storage):
        raise RefusedError(f"Retaining would not help: {kernel_label(index)} only reshapes {tensor!r}.")
    holder = _last_holder(flow, tensor, index)
    ended = [stay.last for stay in flow.live_ranges.get(storage, ()) if holder <= stay.last < index]
    if model.retains_freely and ended and can_retain(flow, ended[-1], storage):
        # The tensor is already retained for a nearer reader. Its release becomes a second retention,
        # which marks the point that `_take_back_retention` returns to.
        holder = ended[-1]
    if obstacle := flow.retention_obstacle(holder, storage):
        raise RefusedError(f"Retaining would not help: {obstacle}.")
    kernels[holder:index] = [_unreleased(flow, kernel, storage) for kernel in kernels[holder:index]]
    kernels[holder] = replace(kernels[holder], retain=(*kernels[holder].retain, storage))
    return finish(model, kernels)


def _take_back_retention(model: CostModel, flow: Dataflow, tensor: str, index: int) -> Schedule:
    """End the tensor's residency at the last kernel before `index` that retains it."""
    storage, kernels = flow.storage(tensor), list(flow.kernels)
    stay = flow.live_range_at(index, tensor)
    assert stay is not None
    holder = max(at for at in range(stay.first, index) if storage in map(flow.storage, kernels[at].retain))
    kernel = kernels[holder]
    release = (*kernel.release, storage) if holder > stay.first else kernel.release
    kernels[holder] = replace(kernel, retain=_others(flow, kernel.retain, storage), release=release)
    return finish(model, kernels)


def _last_holder(flow: Dataflow, tensor: str, before: int) -> int:
    """The kernel that should retain a tensor for a later one: its producer, or else an earlier reader."""
    storage = flow.storage(tensor)
    earlier = [
        index for index in range(before) if flow.boundaries[index].size and flow.touches(index, storage)
    ]
    if not earlier:
        raise RefusedError(f"No earlier kernel has {tensor!r} at hand to retain.")
    producers = [index for index in earlier if storage in flow.kernels[index].ops]
    return producers[-1] if producers else earlier[0]


def _take_out(model: CostModel, flow: Dataflow, tensor: str, index: int) -> tuple[Schedule, int]:
    """Move the computation of `tensor` out of a kernel. Returns the schedule and the reader's new index."""
    graph, kernels = model.graph, list(flow.kernels)
    members = kernels[index].ops
    if flow.home[tensor] < index:
        kernels[index] = with_ops(graph, kernels[index], set(members) - {tensor})
    else:
        feeding = ancestors_within(graph, members, [tensor])
        kernels[index : index + 1] = divide(graph, kernels[index], [feeding, set(members) - feeding])
        index += 1
    return finish(model, kernels), index


def _end_stay(flow: Dataflow, kernels: list[Kernel], stay: LiveRange, last: int) -> None:
    for index in range(last, stay.last + 1):
        kernel = _unreleased(flow, kernels[index], stay.tensor)
        kernels[index] = replace(kernel, retain=_others(flow, kernel.retain, stay.tensor))
    if last > stay.first:
        kernels[last] = replace(kernels[last], release=(*kernels[last].release, stay.tensor))


def _others(flow: Dataflow, names: tuple[str, ...], tensor: str) -> tuple[str, ...]:
    return tuple(name for name in names if flow.storage(name) != flow.storage(tensor))


def _unreleased(flow: Dataflow, kernel: Kernel, tensor: str) -> Kernel:
    return replace(kernel, release=_others(flow, kernel.release, tensor)) if kernel.release else kernel
