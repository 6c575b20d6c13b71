"""Automatic tile choice: price many candidates at once, and take the fastest that fits."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, partial
from math import prod
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fusionviz.cost.candidates import (
    Candidates,
    OwnDepths,
    coarse_candidates,
    deepest,
    depth_extents,
)
from fusionviz.cost.descent import GridPoint, descend
from fusionviz.cost.gpu.candidates import depth_schemes, gpu_candidates
from fusionviz.cost.kernel_timing import KernelTiming
from fusionviz.cost.refinement import refined
from fusionviz.cost.traffic import Traffic
from fusionviz.ir.definition import Family
from fusionviz.ir.errors import TooTangledError
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.tensor import Shape
from fusionviz.tiling.kernel import PlacedKernel, TileSizes
from fusionviz.tiling.regions import LoopContext

_KEPT_GRIDS = 768
_MOST_FORMS = 32
"""On a GPU, every form of tile is priced if there are no more than this."""
_SCORES = tuple(
    map(
        attrgetter,
        (
            "latency",
            "core_bytes",
            "traffic.bytes_moved",
            "traffic.steps",
            "traffic.tiles",
            "footprint",
            "compute_time",
        ),
    )
)
"""The first ranks candidates, and each further one up to the footprint breaks the ties that remain."""
_LATENCY, _BYTES, _BUFFERS, _COMPUTE = 0, 2, 5, 6


class _Priced(NamedTuple):
    candidates: Candidates
    depths: list[OwnDepths]
    scores: NDArray[np.float64]
    is_refined: NDArray[np.bool_]

    def best(self, room: int) -> tuple[tuple[int, ...], OwnDepths]:
        scores = self.scores
        rows = np.flatnonzero(scores[:, _BUFFERS] <= max(room, scores[:, _BUFFERS].min()))
        # Among equally fast tiles, those of the coarse grid have the rounder sizes.
        for column in (scores[:, _LATENCY], self.is_refined, *scores.T[_LATENCY + 1 : _BUFFERS + 1]):
            rows = rows[column[rows] <= column[rows].min() * (1 + 1e-12)]
        return tuple(self.candidates[rows[0]].tolist()), self.depths[rows[0]]


class TileChooser:
    """Memoises the grids that it prices, since a search tries one kernel with many amounts of free memory."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        # Several threads fill these lists, each with its own checkpoint, which must not be part of the key.
        self._known: Callable[..., list[_Priced]] = lru_cache(maxsize=_KEPT_GRIDS)(lambda *_: [])

    def choose(
        self,
        kernel: PlacedKernel,
        room: int,
        given: TileSizes,
        cache_room: int,
        checkpoint: Callable[[], None],
    ) -> TileSizes:
        """The fastest sizes found whose buffers fit in `room` bytes, or else the smallest.

        A given depth or split is kept. Among equally fast tiles, fewer bytes win, then fewer steps and tiles.
        """
        is_opaque, is_gpu = kernel.body.ops[0].family is Family.OPAQUE, self._hardware.gpu_rules
        if is_opaque or _one_tile_is_best(kernel, self._hardware, room, given):
            return given._replace(tile=kernel.extents)
        if not (known := self._known(kernel, given, cache_room)):
            known.append(self._price(kernel, given, cache_room, checkpoint))
        best, own = known[0].best(room)
        *tile, depth, split = best
        is_sliced = depth < deepest(kernel, streams=is_gpu or bool(given.split))
        depths = tuple((at, size or depth) for at, size in own if _departs(kernel, at, size, depth, given))
        return TileSizes(tuple(tile), given.depth or (depth if is_sliced else None), split, depths)

    def _price(
        self, kernel: PlacedKernel, given: TileSizes, cache_room: int, checkpoint: Callable[[], None]
    ) -> _Priced:
        """Keeps only the Pareto front of size and time, since no other candidate can win with any room."""
        hardware = self._hardware
        price = partial(price_candidates, kernel, hardware, cache_room=cache_room, checkpoint=checkpoint)
        if hardware.gpu_rules:
            grid = coarse = gpu_candidates(kernel, hardware, given)
            schemes = [tuple((dict(each) | dict(given.depths)).items()) for each in depth_schemes(kernel)]
            if len(forms := _by_form(kernel, grid)) * len(schemes) > _MOST_FORMS:
                scores = _likely_scores(kernel, grid, forms, schemes, hardware.core_capacity, price)
            else:
                scores = np.vstack([price(grid, own=own) for own in schemes])
        else:
            schemes, coarse = [given.depths], coarse_candidates(kernel, given)
            objectives = [_BUFFERS, _BYTES, _COMPUTE]
            grid, scores = refined(
                kernel, hardware, given, coarse, partial(price, own=given.depths), objectives
            )
        by_size = np.argsort(scores[:, _BUFFERS], kind="stable")
        latencies = scores[by_size, _LATENCY]
        rows = np.sort(by_size[latencies <= np.minimum.accumulate(latencies) * (1 + 1e-12)])
        numbers, places = np.divmod(rows, len(grid))
        return _Priced(grid[places], [schemes[at] for at in numbers], scores[rows], places >= len(coarse))


def _by_form(kernel: PlacedKernel, candidates: Candidates) -> dict[GridPoint, NDArray[np.intp]]:
    """The candidates' rows by their form: the reductions and axes that are whole, and whether they split.

    The form decides most branches, so the candidates of one form can be priced together.
    """
    form = np.column_stack(
        [
            np.searchsorted(depth_extents(kernel), candidates[:, -2], side="right"),
            candidates[:, -1] > 1,
            candidates[:, :-2] >= kernel.extents,
        ]
    )
    codes = form @ (1 << np.arange(form.shape[1])[::-1])
    order = np.argsort(codes, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    return {tuple(form[rows[0]].tolist()): rows for rows in groups}


def _likely_scores(
    kernel: PlacedKernel,
    grid: Candidates,
    forms: Mapping[GridPoint, NDArray[np.intp]],
    schemes: Sequence[OwnDepths],
    room: int,
    price: Callable[..., NDArray[np.float64]],
) -> NDArray[np.float64]:
    """Prices only the forms on a path from the usual ones to the best. The others' scores stay infinite."""
    scores = np.full((len(schemes), len(grid), len(_SCORES)), np.inf)

    @cache
    def rank(point: GridPoint) -> tuple[float, ...]:
        scheme, rows = point[0], forms[point[1:]]
        found = scores[scheme, rows] = price(grid[rows], own=schemes[scheme])
        ranks = np.column_stack([np.maximum(found[:, _BUFFERS] - room, 0), found[:, :_COMPUTE]])
        return tuple(ranks[np.lexsort(ranks.T[::-1])[0]])

    points = [(scheme, *form) for scheme in range(len(schemes)) for form in forms]
    longest, (*outer, last) = max(len(depth_extents(kernel)) - 1, 0), kernel.extents or (1,)
    usual = [
        (0, longest, split, *[extent == 1 for extent in outer], is_whole)
        for split in (0, 1)
        for is_whole in (1, last == 1)
    ]
    usual.append((0, 0, *usual[0][2:]))  # Where shared memory is small, only short steps fit.
    descend(points, [start[: len(points[0])] for start in usual], rank)
    return scores.reshape(-1, len(_SCORES))


def likely_tiles(kernel: PlacedKernel, hardware: Hardware) -> list[tuple[Shape, int | None]]:
    """Tiles that are often best: the whole kernel, which re-reads least, and one row, which is small."""
    if hardware.cores > 1:
        return []
    depths = [None, *reversed(depth_extents(kernel)[:-1]), hardware.native_depth]
    row = (1,) * (len(kernel.extents) - 1) + kernel.extents[-1:]
    return [*((kernel.extents, depth) for depth in dict.fromkeys(depths)), (row, None)]


def price_candidates(
    kernel: PlacedKernel,
    hardware: Hardware,
    candidates: Candidates,
    cache_room: int = 0,
    checkpoint: Callable[[], None] = lambda: None,
    own: OwnDepths = (),
) -> NDArray[np.float64]:
    """A row for each candidate: its `_SCORES`, infinite if it is too tangled to price."""
    scores = np.full((len(candidates), len(_SCORES)), np.inf)
    pending = list(_by_form(kernel, candidates).values())
    with np.errstate(all="ignore"):  # Candidates that have left a branch may divide by zero.
        while pending:
            checkpoint()
            rows = pending.pop()
            *tile, depth, split = np.ascontiguousarray(candidates[rows].T)
            sizes = TileSizes(tile, depth, split, tuple((op, size or depth) for op, size in own))
            context = LoopContext(len(rows))
            try:
                traffic = Traffic(kernel, hardware, context, sizes, cache_room)
            except TooTangledError:
                continue
            timing = KernelTiming(traffic, hardware)
            for column, score in enumerate(_SCORES):
                value = score(timing)
                scores[rows[context.live], column] = value[context.live] if np.ndim(value) else value
            if not context.live.all():
                pending.append(rows[~context.live])
    return scores


def _one_tile_is_best(kernel: PlacedKernel, hardware: Hardware, room: int, given: TileSizes) -> bool:
    """A single tile reads and computes everything once, so if it fits and all is needed, none is faster."""
    if hardware.cores > 1 or any(given) or not kernel.reads_everything or len(kernel.tile_loops) > 1:
        return False
    return bool(Traffic(kernel, hardware, LoopContext(), TileSizes(kernel.extents)).buffer_bytes <= room)


def _departs(kernel: PlacedKernel, op: int, own: int | None, depth: int, given: TileSizes) -> bool:
    """Whether an op's own depth was given, or makes a difference."""
    return (op, own) in given.depths or depth < prod(kernel.reductions.extents[op])
