"""The candidates for an automatic tile on a GPU: powers of two, with splits where tiles are too few."""

from math import prod

import numpy as np

from fusionviz.cost.candidates import Candidates, OwnDepths, deepest, grid
from fusionviz.ir.definition import Family
from fusionviz.ir.hardware import Hardware
from fusionviz.tiling.batch import ceil_div
from fusionviz.tiling.kernel import PlacedKernel, TileSizes

_MOST_TILES = 30_000
_MOST_CANDIDATES = 6000
_LARGEST_BLOCK, _LONGEST_STEP = 2**20, 2**17
"""In elements. They do not depend on the device's memory, so that more of it never gives a slower tile."""
_SPLIT_SCALES = (0.25, 0.5, 1, 2, 4, 8)
"""A split is tried that gives about so many tiles to each core."""
_STEPS_OF_AN_ODD_SPLIT = 4
_SHORT, _LONG = 256, 1024
"""A short reduction inside another is always held whole, and a long contraction never is."""
_SHORT_ROW = 4096


def gpu_candidates(kernel: PlacedKernel, hardware: Hardware, given: TileSizes) -> Candidates:
    """An axis that is no power of two can also be whole, as a compiler would pad it and mask the rest."""
    longest = deepest(kernel, streams=True)
    tiles = grid([*map(_powers_of_two, kernel.extents), [1]], _MOST_TILES)[:, :-1]  # A scalar has no axes.
    elements = tiles.prod(axis=1, dtype=float)
    tiles = tiles[
        (elements <= min(hardware.most_accumulators, _LARGEST_BLOCK))
        & (((tiles > 1) & (tiles < kernel.extents)).sum(axis=1) <= 3)
    ]
    if hardware.registers and not given.depth and not given.split and _holds_whole_rows(kernel):
        tiles = tiles[tiles[:, -1] == kernel.extents[-1]]
    depths = [min(given.depth, longest)] if given.depth else _powers_of_two(longest)
    contracts = any(op.access.contracts for op in kernel.body.ops)
    if not given.depth and contracts:
        depths = [depth for depth in depths if depth >= min(hardware.native_depth, longest)]
    smallest = [[*[1] * len(kernel.extents), depths[0] if given.depth else 1, given.split or 1]]
    depths = [depth for depth in depths if depth <= _LONGEST_STEP or given.depth]
    rows: Candidates = np.ones((len(tiles), len(depths), len(kernel.extents) + 2), np.int64)
    rows[..., :-2], rows[..., -2] = tiles[:, None], depths
    rows = rows.reshape(-1, rows.shape[-1])
    if any(op.access.normalizes for op in kernel.body.ops) and not contracts:
        is_kept = rows[:, -2] == longest  # A tile that holds whole rows reads them only once.
        rows = np.vstack([rows[is_kept], _thinned(rows[~is_kept])])
    else:
        rows = _thinned(rows)
    if given.split:
        rows[:, -1] = given.split
    elif kernel.reductions.dealt:
        rows = np.vstack([rows, _split(rows, kernel, hardware.cores)])
    return np.vstack([rows, smallest], dtype=np.int64)


def depth_schemes(kernel: PlacedKernel) -> list[OwnDepths]:
    """The ways worth trying in which ops may depart from the kernel's depth."""
    reductions, ops = kernel.reductions, kernel.body.ops
    if len(reductions.extents) < 2 or kernel.body.is_declared:
        return [()]
    lengths = {index: prod(extents) for index, extents in reductions.extents.items()}
    inner = {
        at for index in lengths if ops[index].access.contracts for at in reductions.upstream[index] - {index}
    }
    # The product of queries and keys is whole, so that the queries stay while the keys stream past.
    chained = [(at, length) for at, length in lengths.items() if at in inner and ops[at].access.contracts]
    whole: list[OwnDepths] = [tuple(each for each in chained if each[1] <= most) for most in (_SHORT, _LONG)]
    rows = tuple(
        (index, None)
        for index, length in lengths.items()
        if ops[index].family is Family.REDUCTION and length > _SHORT
        if not reductions.takes_depth(index, streams=True)
        if not (ops[index].kind == "softmax" and index in inner and index not in kernel.kept)
    )
    return list(dict.fromkeys([*whole, whole[0] + rows]))


def _holds_whole_rows(kernel: PlacedKernel) -> bool:
    """Whether it is a norm of short rows. Tiles that shared a row would each work out its statistics."""
    ops, accesses, last = kernel.body.ops, kernel.body.accesses, (len(kernel.extents) - 1,)
    rows = (at for at in kernel.reductions.rows if accesses[at][1][:1] == [kernel.extents])
    return any(ops[at].attrs.get("axes") == last for at in rows) and kernel.extents[-1] <= _SHORT_ROW


def _powers_of_two(extent: int) -> list[int]:
    return [*[1 << exponent for exponent in range((extent - 1).bit_length())], extent]


def _thinned(rows: Candidates) -> Candidates:
    """Where the candidates are too many, keeps those with the largest tiles and a sample of the others."""
    if len(rows) <= _MOST_CANDIDATES:
        return rows
    half, by_size = _MOST_CANDIDATES // 2, np.argsort(-rows[:, :-2].prod(axis=1, dtype=float), kind="stable")
    sample = np.random.default_rng(0).choice(by_size[half:], half, replace=False)
    return rows.take(np.sort(np.concatenate([by_size[:half], sample])), axis=0)


def _split(rows: Candidates, kernel: PlacedKernel, cores: int) -> Candidates:
    """The candidates with the splits that could fill the cores which their tiles leave idle."""
    reductions, extents = kernel.reductions, kernel.extents
    lead = reductions.dealt[0]
    result, normalized = kernel.body.tensors[lead].shape, kernel.body.accesses[lead][0].normalized
    shape = [1 if axis in normalized else extent for axis, extent in enumerate(result)]
    shape = [1] * (len(extents) - len(shape)) + shape
    lines_up = len(shape) == len(extents) and all(
        own in (1, each) for own, each in zip(shape, extents, strict=True)
    )
    tiles = ceil_div(np.array(shape if lines_up or result in kernel.tile_loops else extents), rows[:, :-2])
    to_fill, lengths = cores // tiles.prod(axis=1, dtype=float), reductions.extents[lead]
    # Any other number than a power of two leaves some tiles a step more, so each must have several.
    exact = np.where(to_fill * rows[:, -2] * _STEPS_OF_AN_ODD_SPLIT <= prod(lengths), to_fill, 0)
    rounded = 2 ** np.floor(np.log2(cores / tiles.prod(axis=1, dtype=float)))
    splits = np.vstack([np.outer(_SPLIT_SCALES, rounded), exact * (exact != rounded)]).astype(np.int64)
    scales, places = np.nonzero(
        (splits > 1) & (splits <= max(lengths)) & (splits * rows[:, -2] < 2 * prod(lengths))
    )
    found = rows[places]
    found[:, -1] = splits[scales, places]
    return found
