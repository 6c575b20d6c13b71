"""A greedy fuser. It looks only at the open kernel and the next op, so it misses long skip connections."""

from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

from fusionviz.cost.protocol import CostModel
from fusionviz.cost.results import KernelCost
from fusionviz.fusers.fuser import Decision, Fuser, Fusion
from fusionviz.fusers.limits import OUT_OF_TIME, is_out_of_time
from fusionviz.fusers.order import evaluation_order
from fusionviz.fusers.strides import with_strided_views
from fusionviz.ir.errors import ScheduleError, TileError
from fusionviz.ir.schedule import Kernel, Schedule

TILES = (128, 64, 32)


def fuse(model: CostModel) -> Fusion:
    first, *rest = evaluation_order(model.graph)
    kernels, decisions = [_tiled(model, (first.name,))], []
    for op in rest:
        alone = _tiled(model, (op.name,))
        joined, reason = _join(model, kernels[-1], alone)
        decisions.append(Decision(kernels[-1].ops, alone.ops, joined is not None, reason))
        if joined is None:
            kernels.append(alone)
        else:
            kernels[-1] = joined
    fusion = with_strided_views(model, Fusion(Schedule(tuple(kernels)), tuple(decisions)))
    kernels = [_tiled(model, kernel.ops) for kernel in fusion.schedule.kernels]
    return replace(fusion, schedule=retain_for_next_op(model, kernels))


def _tiled(model: CostModel, ops: tuple[str, ...]) -> Kernel:
    """A kernel with the largest of `TILES` that fits, or else with an automatic tile.

    With several cores the tile is always automatic, since a large one would leave most of them idle.
    """
    for tile in TILES if model.hardware.cores == 1 else ():
        with suppress(TileError):
            if model.price_kernel(Kernel(ops, tile)).fits:
                return Kernel(ops, tile)
    return Kernel(ops)


def _join(model: CostModel, kernel: Kernel, alone: Kernel) -> tuple[Kernel | None, str]:
    if set(kernel.ops).isdisjoint(model.graph.op[alone.ops[0]].inputs):
        return None, "the op reads nothing that the open kernel computes"
    if is_out_of_time():
        return None, OUT_OF_TIME
    try:
        joined = _tiled(model, model.graph.in_order(kernel.ops + alone.ops))
        cost = model.price_kernel(joined)
    except ScheduleError as error:
        return None, f"the joined kernel could not run: {error}"
    if not cost.fits:
        return None, "the joined kernel would not fit in fast memory"
    if cost.latency > model.price_kernel(kernel).latency + model.price_kernel(alone).latency:
        return None, "the joined kernel would be slower than the two apart"
    return joined, "the op reads the open kernel, and together they fit and are no slower"


def retain_for_next_op(model: CostModel, kernels: list[Kernel]) -> Schedule:
    schedule = Schedule(tuple(kernels))
    flow, costs = model.dataflow(schedule), model.price(schedule).kernels
    resident: list[list[str]] = [[] for _ in kernels]
    launched = [index for index, cost in enumerate(costs) if not cost.is_free]
    position = {op.name: at for at, op in enumerate(evaluation_order(model.graph))}
    for here, after in pairwise(launched):
        next_op = model.graph.op[min(kernels[after].ops, key=position.__getitem__)]
        for tensor in dict.fromkeys(map(flow.storage, next_op.inputs)):
            if is_out_of_time() or tensor not in kernels[here].ops or flow.retention_obstacle(here, tensor):
                continue
            if costs[here].tensors[tensor].in_place:  # Retaining a cache would mean copying all of it.
                continue
            if not all(_has_room(model, costs[index], [*resident[index], tensor]) for index in (here, after)):
                continue
            kernels[here] = replace(kernels[here], retain=(*kernels[here].retain, tensor))
            if flow.is_read_after(after, tensor):
                kernels[after] = replace(kernels[after], release=(*kernels[after].release, tensor))
            for index in (here, after):
                resident[index].append(tensor)
                # The retained tensor fits beside this tile, so the tile must not be chosen again.
                if kernels[index].tile is None:
                    kernels[index] = costs[index].pinned(kernels[index])
    return Schedule(tuple(kernels))


def _has_room(model: CostModel, cost: KernelCost, resident: list[str]) -> bool:
    return model.price_kernel(cost.pinned(Kernel(cost.ops)), resident).fits


FUSER = Fuser(fuse, "Joins each op to the open kernel if that fits and is no slower. No look ahead.")
