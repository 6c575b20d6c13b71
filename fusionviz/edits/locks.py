"""Locks. A locked kernel keeps its ops together, and the search and the suggestions leave it alone."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from fusionviz.cost.protocol import CostModel
from fusionviz.cost.results import ScheduleCost
from fusionviz.edits.adoption import adopt_kernel
from fusionviz.edits.arrange import RefusedError
from fusionviz.ir.schedule import Kernel, Schedule, kernel_label


def set_locked(schedule: Schedule, indices: Collection[int], locked: bool) -> Schedule:
    kernels = enumerate(schedule.kernels)
    return Schedule(
        tuple(replace(kernel, locked=locked) if at in indices else kernel for at, kernel in kernels)
    )


def broken_lock(before: Schedule, after: Schedule, *, whole: bool = False) -> int | None:
    """The index of a locked kernel whose ops an edit has changed, or now computes elsewhere too.

    With `whole`, its tile and retentions count as well.
    """

    def protected(kernel: Kernel) -> object:
        return replace(kernel, release=()) if whole else kernel.ops

    if not (locked := [(index, kernel) for index, kernel in enumerate(before.kernels) if kernel.locked]):
        return None
    kept = {protected(kernel) for kernel in after.kernels if kernel.locked}
    had, has = (Counter(name for kernel in each.kernels for name in kernel.ops) for each in (before, after))
    broken = (
        index
        for index, kernel in locked
        if protected(kernel) not in kept or any(has[name] > had[name] for name in kernel.ops)
    )
    return next(broken, None)


def check_locks(before: Schedule, after: Schedule, *, whole: bool = False) -> None:
    if (index := broken_lock(before, after, whole=whole)) is not None:
        raise RefusedError(f"{kernel_label(index)} is locked. Select it and press L to unlock it.")


def pin_locked_tiles(schedule: Schedule, cost: ScheduleCost) -> Schedule:
    """Write out the tile that each locked kernel was priced with.

    An automatic tile depends on what else is in fast memory, so other kernels' edits could change it.
    """
    pairs = zip(schedule.kernels, cost.kernels, strict=True)
    return Schedule(
        tuple(
            each.pinned(kernel) if kernel.locked and kernel.tile is None else kernel for kernel, each in pairs
        )
    )


def unpin_locked_tiles(model: CostModel, schedule: Schedule, original: Schedule) -> Schedule:
    """Undo `pin_locked_tiles` for each locked kernel of `original` whose automatic tile is still the same."""
    automatic = {kernel.ops: kernel for kernel in original.kernels if kernel.locked and kernel.tile is None}
    if not automatic:
        return schedule
    kernels = list(schedule.kernels)
    for index, placement in enumerate(model.dataflow(schedule).placements()):
        if kernels[index].locked and (kernel := automatic.get(kernels[index].ops)):
            is_same = model.price_placed(kernel, placement).pinned(kernel) == kernels[index]
            kernels[index] = kernel if is_same else kernels[index]
    return Schedule(tuple(kernels))


def with_locked_kernels(model: CostModel, schedule: Schedule, source: Schedule) -> Schedule:
    """Put the locked kernels of `source` into `schedule`, and cut its own kernels as far as that needs."""
    locked = {kernel.ops: kernel for kernel in source.kernels if kernel.locked}
    for index, kernel in enumerate(source.kernels):
        if kernel.locked:
            model.checkpoint()
            schedule = adopt_kernel(model, schedule, source, index)
    check_locks(source, schedule)
    # Adopting a kernel drops those of its retentions and releases that have no effect in the new schedule.
    return Schedule(tuple(locked[kernel.ops] if kernel.locked else kernel for kernel in schedule.kernels))
