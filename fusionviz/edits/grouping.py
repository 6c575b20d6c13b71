"""Edits that change which ops share a kernel, the kernels' order, and their tiles."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from fusionviz.cost.protocol import CostModel
from fusionviz.edits.arrange import RefusedError, divide, drop_unneeded_copies, finish, reorder, with_ops
from fusionviz.ir.definition import Family
from fusionviz.ir.errors import ScheduleError, unknown
from fusionviz.ir.graph import Graph
from fusionviz.ir.schedule import Kernel, Order, Schedule, Tile, TileChoice, kernel_label


def kernels_of(schedule: Schedule, ops: Collection[str]) -> list[int]:
    """The indices of the kernels that hold the selected ops.

    A recomputed op counts as in a kernel that is selected anyway, or else in its first kernel.
    """
    places: dict[str, list[int]] = {name: [] for name in ops}
    for index, kernel in enumerate(schedule.kernels):
        for name in kernel.ops:
            if name in places:
                places[name].append(index)
    chosen: set[int] = set()
    for name, indices in sorted(places.items(), key=lambda item: len(item[1])):
        if not indices:
            raise RefusedError(
                unknown("op", name, (each for kernel in schedule.kernels for each in kernel.ops))
            )
        if chosen.isdisjoint(indices):
            chosen.add(indices[0])
    return sorted(chosen)


def group(model: CostModel, schedule: Schedule, indices: Collection[int]) -> Schedule:
    """Merge kernels into one, and reorder the others as far as that needs."""
    graph, chosen = model.graph, sorted(indices)
    if len(chosen) < 2:
        raise RefusedError("Select ops from two or more kernels to group them.")
    # Empty kernels keep the indices unchanged, so that a refusal names the kernels that the user sees.
    kernels = [Kernel(()) if index in indices else kernel for index, kernel in enumerate(schedule.kernels)]
    kernels[chosen[0]] = merged_kernel(model, [schedule.kernels[index] for index in chosen])
    return finish(model, drop_unneeded_copies(graph, reorder(graph, kernels, chosen[0])))


def merged_kernel(model: CostModel, parts: Sequence[Kernel]) -> Kernel:
    """One kernel with the ops, retentions and releases of all the parts."""
    graph = model.graph
    ops = graph.in_order(name for part in parts for name in part.ops)
    check_members(model, ops)
    # A tile that the user gave to every part stays; otherwise the new kernel gets the best one.
    is_shared = len({(part.tile, part.depth) for part in parts}) == 1
    splits = {part.split for part in parts if part.split and is_shared}
    return replace(
        with_ops(graph, parts[-1] if is_shared else Kernel(ops), ops),
        split=splits.pop() if len(splits) == 1 else None,
        depths=tuple(pair for part in parts if is_shared for pair in part.depths),
        copy=any(part.copy for part in parts),
        retain=tuple(name for part in parts for name in part.retain),
        release=tuple(name for part in parts for name in part.release),
        name=None,
    )


def check_members(model: CostModel, ops: Sequence[str]) -> None:
    members = [model.graph.op[name] for name in ops]
    for op in members:
        if op.family is Family.OPAQUE:
            raise RefusedError(f"{op.name!r} is opaque ({op.label}), so it must run alone.")
    size, limit = sum(not op.is_free_reshape for op in members), model.hardware.max_fusion_depth
    if size > limit:
        raise RefusedError(f"That kernel would hold {size} ops, but this hardware fuses at most {limit}.")


def ungroup(model: CostModel, schedule: Schedule, indices: Collection[int]) -> Schedule:
    """Give each op of these kernels a kernel of its own, and drop their recomputed ops."""
    if all(len(schedule.kernels[index].ops) == 1 for index in indices):
        raise RefusedError("Select a kernel of several ops to ungroup it.")
    graph, kernels = model.graph, []
    computed: set[str] = set()
    for index, kernel in enumerate(schedule.kernels):
        if index in indices:
            kernels += divide(
                graph, kernel, [[name] for name in graph.in_order(kernel.ops) if name not in computed]
            )
        else:
            kernels.append(kernel)
        computed.update(kernel.ops)
    return finish(model, kernels)


def split(model: CostModel, schedule: Schedule, index: int, ops: Collection[str]) -> Schedule:
    """Move `ops` out of a kernel into a new one.

    The remaining ops run before or after it, as their edges require.
    """
    graph, kernel = model.graph, schedule.kernels[index]
    taken = set(ops) & set(kernel.ops)
    if not taken or len(taken) == len(kernel.ops):
        raise RefusedError("Select some, but not all, of a kernel's ops to split them off.")
    feeding = ancestors_within(graph, kernel.ops, taken) - taken
    rest = set(kernel.ops) - taken
    depends = bool(taken & ancestors_within(graph, kernel.ops, rest))
    parts = [feeding, taken, rest - feeding] if depends else [rest, taken]
    pieces = divide(graph, kernel, parts)
    kernels = [*schedule.kernels[:index], *pieces, *schedule.kernels[index + 1 :]]
    return finish(model, drop_unneeded_copies(graph, reorder(graph, kernels, index + bool(parts[0]))))


def ancestors_within(graph: Graph, members: Collection[str], ops: Collection[str]) -> set[str]:
    """`ops`, together with the ops among `members` that they depend on through other members."""
    found = set(ops)
    for name in reversed(graph.in_order(members)):
        if name in found:
            found.update(source for source in graph.op[name].inputs if source in members)
    return found


def move(model: CostModel, schedule: Schedule, index: int, later: bool) -> Schedule:
    """Swap a kernel with its neighbour."""
    first = index if later else index - 1
    if not 0 <= first < len(schedule.kernels) - 1:
        raise RefusedError(f"{kernel_label(index)} already runs {'last' if later else 'first'}.")
    flow = model.dataflow(schedule)
    for name in flow.boundaries[first + 1].reads:
        if flow.home.get(name) == first:
            raise RefusedError(
                f"{kernel_label(first + 1)} reads {name!r}, so it must run after {kernel_label(first)}."
            )
    kernels = list(schedule.kernels)
    kernels[first], kernels[first + 1] = kernels[first + 1], kernels[first]
    return finish(model, kernels)


def set_tile(
    model: CostModel, schedule: Schedule, indices: Collection[int], tile: Tile, depth: int | None
) -> Schedule:
    """With neither a tile nor a depth, the split and the ops' own depths become automatic too."""

    def tiled(kernel: Kernel) -> Kernel:
        if tile is None and depth is None:
            return kernel.with_choice(TileChoice())
        # An explicit order of tiles suits only the old tile size, and an automatic tile picks its own order.
        order = kernel.order if tile is not None and isinstance(kernel.order, str) else None
        return replace(kernel, tile=tile, depth=depth, order=order, tuned=False)

    return _changed(model, schedule, indices, tiled, "tile")


def set_loops(model: CostModel, schedule: Schedule, indices: Collection[int], choice: TileChoice) -> Schedule:
    """Set the tile, the depths, the order and the split at once."""
    return _changed(model, schedule, indices, lambda kernel: kernel.with_choice(choice), "tile")


def set_copy(model: CostModel, schedule: Schedule, indices: Collection[int], copy: bool) -> Schedule:
    return _changed(model, schedule, indices, lambda kernel: replace(kernel, copy=copy), "copy")


def set_order(model: CostModel, schedule: Schedule, indices: Collection[int], order: Order) -> Schedule:
    return _changed(model, schedule, indices, lambda kernel: replace(kernel, order=order), "order")


def _changed(
    model: CostModel,
    schedule: Schedule,
    indices: Collection[int],
    change: Callable[[Kernel], Kernel],
    what: str,
) -> Schedule:
    try:
        for index in indices:
            changed = replace(change(schedule.kernels[index]), stock=False)
            schedule = schedule.with_kernel(index, _still_stock(model, schedule, index, changed))
        model.price(schedule)
    except ScheduleError as error:
        raise RefusedError(f"That {what} cannot be used: {error}.") from None
    return schedule


def _still_stock(model: CostModel, schedule: Schedule, index: int, changed: Kernel) -> Kernel:
    """A stock kernel stays one if the change leaves its loops as they are, as keeping its tile does."""
    if not (old := schedule.kernels[index]).stock or changed.copy != old.copy:
        return changed
    kept, placement = replace(changed, stock=old.stock), model.dataflow(schedule).placements()[index]
    before, after = (model.price_placed(each, placement).choice for each in (old, kept))
    return kept if before == after else changed
