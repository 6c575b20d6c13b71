"""Automatic tile choice: price many candidates at once, and take the fastest that fits."""

from collections.abc import Callable
from functools import lru_cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fusionviz.cost.candidates import Candidates, coarse_candidates, deepest, depth_extents
from fusionviz.cost.gpu.tile_search import TileSearch
from fusionviz.cost.refinement import refined
from fusionviz.cost.scores import BUFFERS, LATENCY, Scores, best_row, price_candidates
from fusionviz.cost.traffic import Traffic
from fusionviz.ir.definition import Family
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.tensor import Shape
from fusionviz.tiling.kernel import PlacedKernel, TileSizes
from fusionviz.tiling.regions import LoopContext

_KEPT_FRONTS, _KEPT_TILES = 768, 20_000
_NEGLIGIBLE = 1 / 64
"""On a GPU, a tile is chosen as for an empty cache if retained tensors take less than this share of it."""


class _Front(NamedTuple):
    """The Pareto front of size and time. No other candidate can win with any room."""

    candidates: Candidates
    scores: Scores
    is_refined: NDArray[np.bool_]

    def best(self, room: int) -> list[int]:
        """Among equally fast tiles, those of the coarse grid win, since they have the rounder sizes."""
        return list(self.candidates[best_row(self.scores, room, self.is_refined)].tolist())


class TileChooser:
    """Remembers its work. Several models and threads can share one."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        # The caller fills each list, since its checkpoint must not be a part of the key.
        size = _KEPT_TILES if hardware.gpu_rules else _KEPT_FRONTS
        self._known: Callable[..., list[Any]] = lru_cache(maxsize=size)(lambda *_: [])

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
        hardware = self._hardware
        if kernel.body.ops[0].family is Family.OPAQUE or _one_tile_is_best(kernel, hardware, room, given):
            return given._replace(tile=kernel.extents)
        if hardware.gpu_rules:
            if cache_room > (1 - _NEGLIGIBLE) * (cache := hardware.cache_capacity or 0):
                cache_room = (
                    cache  # A small tensor then costs no new choice for each kernel that it outlives.
                )
            if not (known := self._known(kernel, given, cache_room, room)):
                known.append(TileSearch(kernel, hardware, given, room, cache_room, checkpoint).best())
            best, own = known[0]
        else:  # A search tries one kernel with many amounts of free memory.
            if not (known := self._known(kernel, given, cache_room)):
                known.append(_front(kernel, hardware, given, cache_room, checkpoint))
            best, own = known[0].best(room), given.depths
        *tile, depth, split = best
        is_sliced = depth < deepest(kernel, streams=hardware.gpu_rules or bool(given.split))
        depths = tuple((at, size or depth) for at, size in own if _departs(kernel, at, size, depth, given))
        return TileSizes(tuple(tile), given.depth or (depth if is_sliced else None), split, depths)


def _front(
    kernel: PlacedKernel,
    hardware: Hardware,
    given: TileSizes,
    cache_room: int,
    checkpoint: Callable[[], None],
) -> _Front:
    price = partial(
        price_candidates, kernel, hardware, cache_room=cache_room, checkpoint=checkpoint, own=given.depths
    )
    coarse = coarse_candidates(kernel, given)
    grid, scores = refined(kernel, hardware, given, coarse, price)
    by_size = np.argsort(scores[:, BUFFERS], kind="stable")
    latencies = scores[by_size, LATENCY]
    rows = np.sort(by_size[latencies <= np.minimum.accumulate(latencies) * (1 + 1e-12)])
    return _Front(grid[rows], scores[rows], rows >= len(coarse))


def likely_tiles(kernel: PlacedKernel, hardware: Hardware) -> list[tuple[Shape, int | None]]:
    """Tiles that are often best: the whole kernel, which re-reads least, and one row, which is small."""
    if hardware.cores > 1:
        return []
    depths = [None, *reversed(depth_extents(kernel)[:-1]), hardware.native_depth]
    row = (1,) * (len(kernel.extents) - 1) + kernel.extents[-1:]
    return [*((kernel.extents, depth) for depth in dict.fromkeys(depths)), (row, None)]


def _one_tile_is_best(kernel: PlacedKernel, hardware: Hardware, room: int, given: TileSizes) -> bool:
    """A single tile reads and computes everything once, so if it fits and all is needed, none is faster."""
    if hardware.cores > 1 or any(given) or not kernel.reads_everything or len(kernel.tile_loops) > 1:
        return False
    return bool(Traffic(kernel, hardware, LoopContext(), TileSizes(kernel.extents)).buffer_bytes <= room)


def _departs(kernel: PlacedKernel, op: int, own: int | None, depth: int, given: TileSizes) -> bool:
    """Whether an op's own depth was given, or makes a difference."""
    return (op, own) in given.depths or depth < prod(kernel.reductions.extents[op])
