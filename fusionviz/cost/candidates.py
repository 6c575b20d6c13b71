"""Grids of candidates for an automatic tile."""

from collections.abc import Iterable, Sequence
from math import prod

import numpy as np
from numpy.typing import NDArray

from fusionviz.ops.view import RESHAPE
from fusionviz.ops.window import CONVOLUTION
from fusionviz.tiling.kernel import PlacedKernel, TileSizes

SQUARE_TILES = (32, 64, 128, 256)
"""The one-number tiles that the page offers."""

_COARSE_CANDIDATES = 8192
_MOST_FREE_AXES = 7

Candidates = NDArray[np.int64]
"""A row for each candidate: its tile's extents, its depth and its split."""
OwnDepths = tuple[tuple[int, int | None], ...]
"""Pairs of an op's number and its own depth, or None for the candidate's depth."""


def coarse_candidates(kernel: PlacedKernel, given: TileSizes) -> Candidates:
    """They include the square tiles, so the automatic choice is never slower than any of those that fits."""
    depths, natural, depth = depth_extents(kernel), _natural_sizes(kernel), given.depth
    longest, split = deepest(kernel, streams=bool(given.split)), given.split or 1
    axes = [_coarse_sizes(extent, natural) for extent in kernel.extents]
    axes.append([min(depth, longest)] if depth else sorted({*_coarse_sizes(longest, ()), *depths}))
    rows = grid([*axes[-_MOST_FREE_AXES - 1 :], [split]], _COARSE_CANDIDATES)
    if leading := kernel.extents[:-_MOST_FREE_AXES]:
        # Each choice of whole axes takes a pass of its own, so a leading axis is whole only if the rest are.
        heads = [(*[1] * at, *leading[at:]) for at in range(len(leading) + 1)]
        whole = rows[(rows[:, :-2] == kernel.extents[-_MOST_FREE_AXES:]).all(axis=1)]
        parts = [(head, whole) for head in heads[:-1]] + [(heads[-1], rows)]
        rows = np.vstack([np.column_stack([np.tile(head, (len(tail), 1)), tail]) for head, tail in parts])
    squares = [(*kernel.full_tile(size), min(depth or size, longest), split) for size in SQUARE_TILES]
    return np.vstack([rows, squares], dtype=np.int64)


def deepest(kernel: PlacedKernel, *, streams: bool) -> int:
    """The depth from which no reduction is sliced."""
    return max([1, *depth_extents(kernel), *map(prod, kernel.reductions.extents.values() if streams else ())])


def depth_extents(kernel: PlacedKernel) -> list[int]:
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


def _thinned(values: Sequence[int], count: int) -> list[int]:
    """At most `count` of the values, evenly spread, with the first and the last."""
    if len(values) <= count:
        return list(values)
    return [values[index * (len(values) - 1) // (count - 1)] for index in range(count)]


def grid(axes: list[list[int]], budget: int) -> Candidates:
    counts = [len(sizes) for sizes in axes]
    while prod(counts) > budget and max(counts) > 2:
        counts[counts.index(max(counts))] -= 1
    axes = [_thinned(sizes, count) for sizes, count in zip(axes, counts, strict=True)]
    # With many axes, even two sizes each are too many. The leading axes then keep their smallest size.
    for axis in range(len(axes)):
        if prod(map(len, axes)) > budget:
            axes[axis] = axes[axis][:1]
    rows = np.empty((*map(len, axes), len(axes)), np.int64)
    for axis, sizes in enumerate(axes):
        rows[..., axis] = np.array(sizes).reshape(-1, *[1] * (len(axes) - 1 - axis))
    return rows.reshape(-1, len(axes))
