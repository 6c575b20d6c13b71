"""Locks, which keep a kernel's ops together and tell the search to leave it alone."""

from collections.abc import Collection
from dataclasses import replace

from fusionviz.edits.arrange import RefusedError
from fusionviz.ir.schedule import Kernel, Schedule, kernel_label


def set_locked(schedule: Schedule, indices: Collection[int], locked: bool) -> Schedule:
    kernels = enumerate(schedule.kernels)
    return Schedule(
        tuple(replace(kernel, locked=locked) if at in indices else kernel for at, kernel in kernels)
    )


def check_locks(before: Schedule, after: Schedule, *, whole: bool = False) -> None:
    """Refuses an edit that changes a locked kernel's ops; with `whole`, its tile or retention too."""

    def essence(kernel: Kernel) -> object:
        return replace(kernel, release=()) if whole else kernel.ops

    kept = {essence(kernel) for kernel in after.kernels if kernel.locked}
    for index, kernel in enumerate(before.kernels):
        if kernel.locked and essence(kernel) not in kept:
            raise RefusedError(f"{kernel_label(index)} is locked. Select it and press L to unlock it.")
