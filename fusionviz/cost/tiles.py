"""Automatic tile choice: price a coarse grid of candidates at once, then finer ones around the best."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from math import isqrt, prod
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from fusionviz.cost.timing import KernelTiming
from fusionviz.cost.traffic import Traffic
from fusionviz.ir.definition import Family
from fusionviz.ir.errors import TooTangledError
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.tensor import Shape
from fusionviz.ops.view import RESHAPE
from fusionviz.ops.window import CONVOLUTION
from fusionviz.tiling.batch import ceil_div, round_up
from fusionviz.tiling.kernel import PlacedKernel, TileSizes
from fusionviz.tiling.regions import LoopContext

SQUARE_TILES = (32, 64, 128, 256)
"""The one-number tiles that the page offers. The automatic choice is never slower than any that fits."""

_COARSE_CANDIDATES = 8192
_FINE_CANDIDATES = 2048
_REFINEMENTS = 3
_KEPT_GRIDS = 256
_SCORES = tuple(
    map(
        attrgetter,
        ("latency", "core_bytes", "traffic.bytes_moved", "traffic.steps", "traffic.tiles", "footprint"),
    )
)
"""What ranks candidates: the first decides, and each further one breaks the ties that remain."""
_LATENCY, _BUFFERS = 0, -1

Candidates = NDArray[np.int64]
"""A row for each candidate: its tile's extents, then its depth."""
Scored = tuple[Candidates, NDArray[np.float64]]


class TileChooser:
    """Memoises the grids that it prices, since a search tries one kernel with many amounts of free memory."""

    def __init__(self, hardware: Hardware, checkpoint: Callable[[], None]) -> None:
        self._hardware, self._checkpoint = hardware, checkpoint
        self._coarse = lru_cache(maxsize=_KEPT_GRIDS)(self._price_coarse)
        self._near = lru_cache(maxsize=2 * _KEPT_GRIDS)(self._price_near)

    def choose(self, kernel: PlacedKernel, room: int, given: TileSizes, cache_room: int) -> TileSizes:
        """The fastest tile and depth found whose buffers fit in `room` bytes, or else the smallest.

        A given `depth` is kept. Among equally fast tiles, fewer bytes win, then fewer steps and tiles.
        """
        depth = given.depth
        is_opaque = kernel.body.ops[0].family is Family.OPAQUE
        if is_opaque or _one_tile_is_best(kernel, self._hardware, room, depth):
            return given._replace(tile=kernel.extents)
        best, score = _best(*self._coarse(kernel, depth, cache_room), room)
        for _ in range(_REFINEMENTS if score[_BUFFERS] <= room else 0):
            near, near_score = _best(*self._near(kernel, depth, cache_room, best), room)
            if near_score[_BUFFERS] > room or near_score[_LATENCY] >= score[_LATENCY] * (1 - 1e-12):
                break
            best, score = near, near_score
        depth = depth or (best[-1] if best[-1] < max(_depth_extents(kernel), default=1) else None)
        return given._replace(tile=best[:-1], depth=depth)

    def _price_coarse(self, kernel: PlacedKernel, depth: int | None, cache_room: int) -> Scored:
        depths, natural = _depth_extents(kernel), _natural_sizes(kernel)
        deepest = max(depths, default=1)
        axes = [_coarse_sizes(extent, natural) for extent in kernel.extents]
        axes.append([min(depth, deepest)] if depth else sorted({*_coarse_sizes(deepest, ()), *depths}))
        squares = [(*kernel.full_tile(size), min(depth or size, deepest)) for size in SQUARE_TILES]
        grid = np.vstack([_grid(axes, _COARSE_CANDIDATES), squares], dtype=np.int64)
        return self._price(kernel, grid, cache_room)

    def _price_near(
        self, kernel: PlacedKernel, depth: int | None, cache_room: int, best: tuple[int, ...]
    ) -> Scored:
        extents = [*kernel.extents, max(_depth_extents(kernel), default=1)]
        multiples = {*self._hardware.native_tile, self._hardware.native_depth}
        axes = [_sizes_near(size, extent, multiples) for size, extent in zip(best, extents, strict=True)]
        axes[-1] = sorted({1, *axes[-1]}) if depth is None else [best[-1]]
        return self._price(kernel, _grid(axes, _FINE_CANDIDATES), cache_room)

    def _price(self, kernel: PlacedKernel, grid: Candidates, cache_room: int) -> Scored:
        """Keeps only the Pareto front of size and time, since no other candidate can win with any room."""
        scores = price_candidates(kernel, self._hardware, grid, cache_room, self._checkpoint)
        by_size = np.argsort(scores[:, _BUFFERS], kind="stable")
        latencies = scores[by_size, _LATENCY]
        rows = np.sort(by_size[latencies <= np.minimum.accumulate(latencies) * (1 + 1e-12)])
        return grid[rows], scores[rows]


def likely_tiles(kernel: PlacedKernel, hardware: Hardware) -> list[tuple[Shape, int | None]]:
    """Tiles that are often best: the whole kernel, which re-reads least, and one row, which is small."""
    if hardware.cores > 1:
        return []
    depths = [None, *reversed(_depth_extents(kernel)[:-1]), hardware.native_depth]
    row = (1,) * (len(kernel.extents) - 1) + kernel.extents[-1:]
    return [*((kernel.extents, depth) for depth in dict.fromkeys(depths)), (row, None)]


def price_candidates(
    kernel: PlacedKernel,
    hardware: Hardware,
    candidates: Candidates,
    cache_room: int = 0,
    checkpoint: Callable[[], None] = lambda: None,
) -> NDArray[np.float64]:
    """A row for each candidate: its `_SCORES`, infinite if it is too tangled to price."""
    scores = np.full((len(candidates), len(_SCORES)), np.inf)
    # Which loops run only once decides most branches, so grouping by that leaves few candidates to redo.
    group = np.searchsorted(_depth_extents(kernel), candidates[:, -1], side="right")
    for axis, extent in enumerate(kernel.extents):
        group = group * 2 + (candidates[:, axis] >= extent)
    order = np.argsort(group, kind="stable")
    pending = np.split(order, np.flatnonzero(np.diff(group[order])) + 1)
    with np.errstate(all="ignore"):  # Candidates that have left a branch may divide by zero.
        while pending:
            checkpoint()
            rows = pending.pop()
            *tile, depth = np.ascontiguousarray(candidates[rows].T)
            context = LoopContext(len(rows))
            try:
                traffic = Traffic(kernel, hardware, context, TileSizes(tile, depth), cache_room)
            except TooTangledError:
                continue
            timing = KernelTiming(traffic, hardware)
            for column, score in enumerate(_SCORES):
                value = score(timing)
                scores[rows[context.live], column] = value[context.live] if np.ndim(value) else value
            if not context.live.all():
                pending.append(rows[~context.live])
    return scores


def _one_tile_is_best(kernel: PlacedKernel, hardware: Hardware, room: int, depth: int | None) -> bool:
    """A single tile reads and computes everything once, so if it fits and all is needed, none is faster."""
    if hardware.cores > 1 or depth is not None or not kernel.reads_everything or len(kernel.tile_loops) > 1:
        return False
    return bool(Traffic(kernel, hardware, LoopContext(), TileSizes(kernel.extents)).buffer_bytes <= room)


def _best(
    candidates: Candidates, scores: NDArray[np.float64], room: int
) -> tuple[tuple[int, ...], NDArray[np.float64]]:
    rows = np.flatnonzero(scores[:, _BUFFERS] <= max(room, scores[:, _BUFFERS].min()))
    for column in range(len(_SCORES)):
        values = scores[rows, column]
        rows = rows[values <= values.min() * (1 + 1e-12)]
    return tuple(candidates[rows[0]].tolist()), scores[rows[0]]


def _depth_extents(kernel: PlacedKernel) -> list[int]:
    """The lengths that the kernel's depth could slice, in rising order."""
    extents: set[int] = set()
    for op, (index_map, _) in zip(kernel.body.ops, kernel.body.accesses, strict=True):
        extents.update(index_map.reductions if op.declared else index_map.reductions[: index_map.tiled])
    return sorted(extents - {0})


def _natural_sizes(kernel: PlacedKernel) -> set[int]:
    """Sizes at which a tile lines up with a head, a row of a reshape or a convolution's group."""
    sizes: set[int] = set()
    for op, (_, shapes) in zip(kernel.body.ops, kernel.body.accesses, strict=True):
        if op.access is RESHAPE:
            sizes.update(shapes[0], (prod(shapes[0][axis:]) for axis in range(len(shapes[0]))))
        elif op.access is CONVOLUTION and op.attrs.get("group", 1) > 1:
            sizes.add(shapes[1][0] // op.attrs["group"])
    return sizes - {0}


def _coarse_sizes(extent: int, natural: Iterable[int]) -> list[int]:
    powers = (1 << exponent for exponent in range(extent.bit_length()))
    return sorted({*powers, extent, *(size for size in natural if extent % size == 0)})


def _sizes_near(size: int, extent: int, multiples: Iterable[int]) -> list[int]:
    """Sizes within a factor of two of `size`: the smallest size for each number of tiles."""
    low, high = ceil_div(size, 2), min(2 * size, extent)
    if size <= isqrt(extent):
        sizes = set(_thinned(range(low, high + 1), 48))
    else:
        counts = _thinned(range(ceil_div(extent, high), extent // low + 1), 48)
        sizes = {ceil_div(extent, count) for count in counts}
    sizes |= {min(round_up(each, multiple), extent) for each in sizes for multiple in multiples}
    return sorted({size, *sizes})


def _thinned(values: Sequence[int], count: int) -> list[int]:
    """At most `count` of the values, evenly spread, with the first and the last."""
    if len(values) <= count:
        return list(values)
    return [values[index * (len(values) - 1) // (count - 1)] for index in range(count)]


def _grid(axes: list[list[int]], budget: int) -> Candidates:
    counts = [len(sizes) for sizes in axes]
    while prod(counts) > budget and max(counts) > 2:
        counts[counts.index(max(counts))] -= 1
    axes = [_thinned(sizes, count) for sizes, count in zip(axes, counts, strict=True)]
    # With many axes, even two sizes each are too many. The leading axes then keep their smallest size.
    for axis in range(len(axes)):
        if prod(map(len, axes)) > budget:
            axes[axis] = axes[axis][:1]
    columns = np.meshgrid(*axes, indexing="ij", copy=False)
    return np.stack(columns, axis=-1, dtype=np.int64).reshape(-1, len(axes))
