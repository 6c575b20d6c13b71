"""Refines a coarse grid of tiles, in a way that depends on neither the memory nor the bandwidth of a device.

The automatic tile is the fastest candidate that fits. Since every device that differs only in those two
figures gets the same candidates, more of either can never give a slower tile.
"""

from collections.abc import Callable
from itertools import combinations, product

import numpy as np

from fusionviz.cost.candidates import Candidates, deepest, depth_extents
from fusionviz.cost.scores import BUFFERS, BYTES, COMPUTE, Scores
from fusionviz.ir.hardware import Hardware
from fusionviz.tiling.batch import ceil_div
from fusionviz.tiling.kernel import PlacedKernel, TileSizes

_RATIOS = (1.41, 1.19, 1.19, 1.05, 1.02)
"""Each round changes sizes by about one of these."""
_TRAFFIC_WEIGHTS = (1000, 0.3, 0.03)
"""They stand for a device that traffic limits, a balanced one, and one that arithmetic limits."""
_KEPT_FOR_EACH_DOUBLING = 8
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
    hashes = np.random.default_rng(0).integers(1, 2**62, grid.shape[1])
    for turn, ratio in enumerate(_RATIOS, 1):
        good = _best_for_their_size(*scores[:, [BUFFERS, BYTES, COMPUTE]].T)
        if expanded.issuperset(good) and turn < len(_RATIOS):
            continue  # The last round found nothing better, so only the finest steps are left to try.
        expanded.update(good)
        rows = _neighbours(kernel, hardware, given, grid[good], ratio)
        keys, first = np.unique(rows @ hashes, return_index=True)
        if len(rows := rows[np.sort(first[~np.isin(keys, grid @ hashes)])]):
            grid, scores = np.vstack([grid, rows]), np.vstack([scores, price(rows)])
    return grid, scores


def _best_for_their_size(footprint: Scores, moved: Scores, compute: Scores) -> list[int]:
    """The candidates that no smaller one beats on some kind of device, thinned where they lie close."""
    possible = np.flatnonzero(footprint < 1e30)
    if not len(by_size := possible[np.argsort(footprint[possible], kind="stable")]):
        return []
    moved, compute = (each[by_size] / max(each[by_size].min(), 1e-9) for each in (moved, compute))
    bins, found = np.floor(np.log2(footprint[by_size] + 1) * _KEPT_FOR_EACH_DOUBLING), set()
    for weight in _TRAFFIC_WEIGHTS:
        cost = np.maximum(compute, weight * moved) + (compute + weight * moved) / 1000
        front = np.flatnonzero(cost < np.minimum.accumulate(np.r_[np.inf, cost[:-1]]))
        found.update(by_size[front[np.r_[np.diff(bins[front]) > 0, True]]].tolist())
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
    found = [parents]
    for axes in (*combinations(free, 1), *combinations(free, 2)):
        for changes in product((larger, smaller), repeat=len(axes)):
            found.append(parents.copy())
            for axis, changed in zip(axes, changes, strict=True):
                found[-1][:, axis] = changed[:, axis]
    rows = np.vstack(found)
    native = [*[1] * len(extents), *hardware.native_tile, 1 if given.depth else hardware.native_depth]
    multiples = np.array(native[-len(extents) :])
    padded = np.minimum(ceil_div(rows[:, :-1], multiples) * multiples, extents)
    return np.vstack([rows, np.column_stack([padded, rows[:, -1]])])
