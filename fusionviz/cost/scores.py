"""Prices a batch of tile candidates, and says which of them is best."""

from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from fusionviz.cost.candidates import Candidates, OwnDepths, depth_extents
from fusionviz.cost.kernel_timing import KernelTiming
from fusionviz.cost.traffic import Traffic
from fusionviz.ir.errors import TooTangledError
from fusionviz.ir.hardware import Hardware
from fusionviz.tiling.kernel import PlacedKernel, TileSizes
from fusionviz.tiling.regions import LoopContext

Scores = NDArray[np.float64]
"""A row for each candidate, with the `FIGURES`. It is infinite for a candidate that has not been priced."""
Rows = NDArray[np.intp]

FIGURES = (
    "latency",
    "core_bytes",
    "traffic.bytes_moved",
    "traffic.steps",
    "traffic.tiles",
    "footprint",
    "compute_time",
)
"""The first ranks candidates, and each further one up to the footprint breaks the ties that remain."""
LATENCY, BYTES, BUFFERS, COMPUTE = 0, 2, 5, 6
_figures_of = attrgetter(*FIGURES)


def price_candidates(
    kernel: PlacedKernel,
    hardware: Hardware,
    candidates: Candidates,
    cache_room: int = 0,
    checkpoint: Callable[[], None] = lambda: None,
    own: OwnDepths = (),
) -> Scores:
    """Every candidate is priced, unless it is too tangled."""
    scores = np.full((len(candidates), len(FIGURES)), np.inf)
    pending = batches(kernel, candidates)
    while pending:
        checkpoint()
        rows = pending.pop()
        scores[rows], dropped = price_batch(kernel, hardware, candidates[rows], cache_room, own)
        pending += [rows[each] for each in dropped]
    return scores


def batches(kernel: PlacedKernel, candidates: Candidates) -> list[Rows]:
    """The rows with and without a split. The most loops come first, since fewer can share their pass."""
    loops = (candidates[:, :-2] < kernel.extents).sum(axis=1) - whole_reductions(kernel, candidates)
    rows = np.argsort(-loops, kind="stable")
    is_split = candidates[rows, -1] > 1
    return [each for each in (rows[~is_split], rows[is_split]) if len(each)]


def whole_reductions(kernel: PlacedKernel, candidates: Candidates) -> Rows:
    """For each candidate, how many of the kernel's lengths of reduction its depth takes in one step."""
    return np.searchsorted(depth_extents(kernel), candidates[:, -2], side="right")


def price_batch(
    kernel: PlacedKernel, hardware: Hardware, candidates: Candidates, cache_room: int, own: OwnDepths
) -> tuple[Scores, list[Rows]]:
    """One pass, which prices the candidates that branch as the first does. The others come back in groups."""
    scores = np.full((len(candidates), len(FIGURES)), np.inf)
    *tile, depth, split = np.ascontiguousarray(candidates.T)
    sizes = TileSizes(tile, depth, split, tuple((op, size or depth) for op, size in own))
    context = LoopContext(len(candidates))
    # Candidates that have left a branch may divide by zero.
    with np.errstate(all="ignore"), suppress(TooTangledError):
        timing = KernelTiming(Traffic(kernel, hardware, context, sizes, cache_room), hardware)
        for column, figure in enumerate(_figures_of(timing)):
            scores[:, column] = figure
        scores[~context.live] = np.inf
    return scores, context.dropped()


def best_row(scores: Scores, room: int, is_second_choice: NDArray[np.bool_] | None = None) -> int:
    """The fastest candidate that fits in `room` bytes, or else the smallest."""
    rows = np.flatnonzero(scores[:, BUFFERS] <= max(room, scores[:, BUFFERS].min()))
    latency, *others = scores.T[: BUFFERS + 1]
    for column in (latency, *([] if is_second_choice is None else [is_second_choice]), *others):
        if len(rows := rows[column[rows] <= column[rows].min() * (1 + 1e-12)]) == 1:
            break
    return int(rows[0])
