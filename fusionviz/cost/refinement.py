"""Refines a coarse grid of tiles, in a way that depends on neither the memory nor the bandwidth of a device.

The automatic tile is the fastest candidate that fits. Since every device that differs only in those two
figures gets the same candidates, more of either can never give a slower tile.
"""

from collections.abc import Callable
from functools import cache
from itertools import combinations, product

import numpy as np
from numpy.typing import NDArray

from fusionviz.cost.candidates import Candidates, deepest, depth_extents
from fusionviz.cost.scores import BUFFERS, BYTES, COMPUTE, Rows, Scores
from fusionviz.ir.hardware import Hardware
from fusionviz.tiling.batch import ceil_div
from fusionviz.tiling.kernel import PlacedKernel, TileSizes

_RATIOS = (1.41, 1.19, 1.09, 1.05, 1.02)
"""Each round changes sizes by about one of these."""
_TRAFFIC_WEIGHTS = (1000, 0.3, 0.03)
"""They stand for a device that traffic limits, a balanced one, and one that arithmetic limits."""
_KEPT_FOR_EACH_DOUBLING = 32
_MOST_MOVING_AXES = 5
_ALL_SIZES_UP_TO = 8


def refined(
    kernel: PlacedKernel,
    hardware: Hardware,
    given: TileSizes,
    grid: Candidates,
    price: Callable[[Candidates], Scores],
) -> tuple[Candidates, Scores]:
    """The grid with the neighbours of its good tiles, and the scores of all."""
    scores, expanded = price(grid), set[int]()
    hashes, by_size = _hashes(grid.shape[1]), np.arange(0)
    for turn, ratio in enumerate(_RATIOS, 1):
        # A stable sort is far quicker if most of its input is in order already.
        by_size = np.append(by_size, np.arange(len(by_size), len(grid)))
        by_size = by_size[np.argsort(scores[by_size, BUFFERS], kind="stable")]
        good = _best_for_their_size(scores, by_size)
        if expanded.issuperset(good) and turn < len(_RATIOS):
            continue  # The last round found nothing better, so only the finest steps are left to try.
        expanded.update(good)
        rows = _neighbours(kernel, hardware, given, grid[good], ratio)
        firsts = _first_occurrences(np.append(grid @ hashes, rows @ hashes))
        if len(rows := rows[firsts[firsts >= len(grid)] - len(grid)]):
            grid, scores = np.vstack([grid, rows]), np.vstack([scores, price(rows)])
    return grid, scores


def _first_occurrences(keys: NDArray[np.int64]) -> Rows:
    """In rising order. `np.unique` would use a stable sort, which takes several times as long."""
    order = np.argsort(keys)
    starts = np.flatnonzero(np.append(True, np.diff(keys[order]) != 0))
    return np.sort(np.minimum.reduceat(order, starts))


@cache
def _hashes(columns: int) -> Candidates:
    """A candidate's product with these tells it from any other."""
    return np.random.default_rng(0).integers(1, 2**62, columns)


def _best_for_their_size(scores: Scores, by_size: Rows) -> list[int]:
    """The candidates that no smaller one beats on some kind of device, thinned where they lie close."""
    footprint, moved, compute = scores.T[BUFFERS], scores.T[BYTES], scores.T[COMPUTE]
    if not len(by_size := by_size[footprint[by_size] < 1e30]):
        return []
    moved, compute = (each / max(each.min(), 1e-9) for each in (moved[by_size], compute[by_size]))
    bins, found = np.floor(np.log2(footprint[by_size] + 1) * _KEPT_FOR_EACH_DOUBLING), set()
    for weight in _TRAFFIC_WEIGHTS:
        cost = np.maximum(compute, weight * moved) + (compute + weight * moved) / 1000
        least = np.minimum.accumulate(cost)
        front = np.flatnonzero(np.concatenate([[True], least[1:] < least[:-1]]))
        found.update(by_size[front[np.append(np.diff(bins[front]) > 0, True)]].tolist())
    return sorted(found)


def _neighbours(
    kernel: PlacedKernel, hardware: Hardware, given: TileSizes, parents: Candidates, ratio: float
) -> Candidates:
    """The parents with one or two sizes changed, and those rounded up to the device's native sizes."""
    extents = np.maximum([*kernel.extents, deepest(kernel, streams=bool(given.split))], 1)
    sizes = parents[:, :-1]
    larger = np.minimum(np.maximum(np.rint(sizes * ratio).astype(np.int64), sizes + 1), extents)
    smaller = np.minimum(np.rint(sizes / ratio).astype(np.int64), sizes - 1).clip(1)
    # A size is the smallest that gives its number of steps, so that the last step is nearly full.
    is_evened = extents > _ALL_SIZES_UP_TO
    is_evened[-1] &= len(depth_extents(kernel)) < 2
    fewer = np.minimum(ceil_div(extents, larger), ceil_div(extents, sizes) - 1).clip(1)
    larger = np.where(is_evened, ceil_div(extents, fewer), larger)
    smaller = np.where(is_evened, ceil_div(extents, ceil_div(extents, smaller)), smaller)

    free = np.flatnonzero(extents[: -1 if given.depth else None] > 1)[-_MOST_MOVING_AXES:].tolist()
    moves = _moves(tuple(free), len(extents))
    rows = np.stack([sizes, larger, smaller])[
        moves[:, None], np.arange(len(sizes))[:, None], np.arange(len(extents))
    ]
    rows = rows.reshape(-1, len(extents))
    native = [*[1] * len(extents), *hardware.native_tile, 1 if given.depth else hardware.native_depth]
    multiples = np.array(native[-len(extents) :])
    if multiples.max() > 1:
        rows = np.vstack([rows, np.minimum(ceil_div(rows, multiples) * multiples, extents)])
    return np.column_stack([rows, np.full(len(rows), given.split or 1)])


@cache
def _moves(free: tuple[int, ...], axes: int) -> Candidates:
    """A row for each way to change up to two free sizes: 0 keeps a size, 1 raises it and 2 lowers it."""
    changes = [
        dict(zip(moved, ways, strict=True))
        for count in range(3)
        for moved in combinations(free, count)
        for ways in product((1, 2), repeat=count)
    ]
    return np.array([[change.get(axis, 0) for axis in range(axes)] for change in changes])
