"""Regions as plain tables, for the step counter: a dict from each step to the box that is needed there.

A step is a tuple of (loop, index) pairs, outermost first. A box has a (start, end) for each axis. Strides and
the like are found by looking at the table, never from a formula, so this shares nothing with `tiling`.
"""

from itertools import pairwise
from math import prod
from typing import NamedTuple


class CountedLoop(NamedTuple):
    trips: int
    parallel: bool
    identity: object
    part_of: "CountedLoop | None" = None


def size(box):
    return prod(end - start for start, end in box)


def pieces(extent, piece):
    return [(start, min(start + piece, extent)) for start in range(0, extent, piece)]


def mapped(table, change):
    return {step: tuple(change(box)) for step, box in table.items()}


def looped(table, extent, piece, parallel=False):
    """The table inside a further loop, with that loop's piece as a last axis of each box; and the loop."""
    spans = pieces(extent, piece or extent)
    if len(spans) == 1:
        return mapped(table, lambda box: (*box, spans[0])), None
    loop = CountedLoop(len(spans), parallel, object())
    inside = {
        (*step, (loop, at)): (*box, span) for step, box in table.items() for at, span in enumerate(spans)
    }
    return inside, loop


def loops_of(table):
    return [loop for loop, _ in next(iter(table))]


def strides(table, axis):
    """For the depth of each loop that moves an axis, how far one step moves it. The longest comes first."""
    found = {}
    for step, box in table.items():
        for depth, (loop, at) in enumerate(step):
            if after := table.get((*step[:depth], (loop, at + 1), *step[depth + 1 :])):
                moved = max(new - old for old, new in zip(box[axis], after[axis], strict=True))
                found[depth] = max(found.get(depth, 0), moved)
    return {depth: found[depth] for depth in sorted(found, key=lambda at: (-found[at], at)) if found[depth]}


def runs_fully(table, *depths):
    return all(len({step[depth] for step in table}) == loops_of(table)[depth].trips for depth in depths)


def is_rigid(table, axis):
    return len({box[axis][1] - box[axis][0] for box in table.values()}) == 1


def _fused(table, depth, loop):
    inner = loops_of(table)[depth + 1].trips
    return {
        (*step[:depth], (loop, step[depth][1] * inner + step[depth + 1][1]), *step[depth + 2 :]): box
        for step, box in table.items()
    }


def _parts(loop, factor):
    return [
        CountedLoop(trips, loop.parallel, name, loop)
        for trips, name in ((loop.trips // factor, "outer"), (factor, "inner"))
    ]


def _split(table, depth, factor):
    parts = _parts(loops_of(table)[depth], factor)
    return {
        (*step[:depth], *zip(parts, divmod(step[depth][1], factor), strict=True), *step[depth + 1 :]): box
        for step, box in table.items()
    }


def unsplit(table):
    """With the two parts of a loop as that loop again, where they move every axis as it would."""
    for depth, (outer, inner) in enumerate(pairwise(loops_of(table))):
        if outer.part_of and _parts(outer.part_of, inner.trips) == [outer, inner]:
            moves = [strides(table, axis) for axis in range(len(next(iter(table.values()))))]
            if runs_fully(table, depth, depth + 1) and all(
                by.get(depth, 0) == by.get(depth + 1, 0) * inner.trips
                and (list(by)[-1:] != [depth + 1] or is_rigid(table, axis))
                for axis, by in enumerate(moves)
            ):
                return unsplit(_fused(table, depth, outer.part_of))
    return table


def hoisted(table):
    """Only the outermost loops that decide the box, and at least the parallel ones."""
    depth, outer = sum(loop.parallel for loop in loops_of(table)), {}
    while not all(outer.setdefault(step[:depth], box) == box for step, box in table.items()):
        depth, outer = depth + 1, {}
    return unsplit(outer)


def fills(table):
    """The steps of a hoisted table at which its buffer is filled: on a new core, or for a new box."""
    depth = sum(loop.parallel for loop in loops_of(table))
    pairs = pairwise([((), None), *table.items()])
    return {step: box for (last, held), (step, box) in pairs if box != held or step[:depth] != last[:depth]}


def contains(big, small):
    """For two hoisted tables."""
    depth = len(loops_of(big))
    return all(
        step[:depth] in big
        and all(a <= c and d <= b for (a, b), (c, d) in zip(big[step[:depth]], box, strict=True))
        for step, box in small.items()
    )


def clipped(table, shape):
    """Cut to `shape`, and whether that is exact.

    If several loops move an axis and an edge falls within a step of the slowest, the axis takes all that
    it ever covers.
    """
    exact = True
    for axis, extent in enumerate(shape):
        cut = {step: (max(box[axis][0], 0), min(box[axis][1], extent)) for step, box in table.items()}
        outside = [step for step, box in table.items() if box[axis] != cut[step]]
        touching = [step for step, (start, end) in cut.items() if start < end]
        if outside and len(movers := list(strides(table, axis))) > 1:
            blocks = {step[movers[0]] for step in touching}
            if len(outside) == len(table) or any(step[movers[0]] in blocks for step in outside):
                start, end = min(start for start, _ in cut.values()), max(end for _, end in cut.values())
                cut, touching, exact = (
                    dict.fromkeys(table, (start, end)),
                    list(table) if start < end else [],
                    False,
                )
        table = {step: (*table[step][:axis], cut[step], *table[step][axis + 1 :]) for step in touching}
    return table, exact


def _by_rows_and_columns(table, axis, width):
    """With a loop (or two) that advances evenly through several rows as a row loop and a column loop."""
    by, loops = strides(table, axis), loops_of(table)
    for outer, inner in pairwise(by):
        straddles = by[outer] % width and width % by[outer]
        as_one = inner == outer + 1 and by[outer] == by[inner] * loops[inner].trips
        if straddles and as_one and runs_fully(table, outer, inner) and is_rigid(table, axis):
            pair = loops[outer], loops[inner]
            fused = _fused(table, outer, CountedLoop(pair[0].trips * pair[1].trips, pair[0].parallel, pair))
            return _by_rows_and_columns(fused, axis, width)
    for depth, stride in by.items():
        if stride % width:
            walked = loops[depth].trips * stride
            is_even = width % stride == walked % width == 0 and walked > width and runs_fully(table, depth)
            if is_even and (depth != list(by)[-1] or is_rigid(table, axis)):
                return _split(table, depth, width // stride)
            break
    return table


def unflattened(table, sizes):
    """The last axis, a range of row-major positions, as an axis for each of `sizes`.

    None unless it is a box at every step, whose rows follow from whole steps of the loops.
    """
    axis = len(next(iter(table.values()))) - 1
    for width in reversed(sizes[1:]):
        if any(end % width for box in table.values() for end in box[axis]):
            table = _by_rows_and_columns(table, axis, width)
            rows = {step: ((box[axis][0] // width,) * 2,) for step, box in table.items()}
            by = strides(table, axis)
            row_loops = [depth for depth, stride in by.items() if stride % width == 0]
            if (
                any((box[axis][1] - 1) // width != rows[step][0][0] for step, box in table.items())
                or list(strides(rows, 0)) != row_loops
                or (row_loops[-1:] == list(by)[-1:] != [] and not is_rigid(table, axis))
            ):
                return None
        for step, box in (table := dict(table)).items():
            (row, first), (last_row, last) = divmod(box[axis][0], width), divmod(box[axis][1] - 1, width)
            table[step] = (*box[:axis], (row, last_row + 1), (first, last + 1), *box[axis + 1 :])
    return table


def reshaped(table, shape, target):
    """The same elements in `target`, and whether that is exact. Axes that form no box are taken whole."""
    cuts = sorted(
        {prod(shape[:at]) for at in range(len(shape) + 1)}
        & {prod(target[:at]) for at in range(len(target) + 1)}
    )
    exact, found = True, []
    for low, high in pairwise(cuts):
        axes, target_axes = (
            [at for at, n in enumerate(each) if n > 1 and low < prod(each[: at + 1]) <= high]
            for each in (shape, target)
        )
        flat = mapped(table, lambda box, axes=axes: (*box, _flat_range(box, axes, shape)))
        is_range = all(size(box[-1:]) == size(box[at] for at in axes) for box in flat.values())
        if split := is_range and unflattened(flat, [target[at] for at in target_axes]):
            table, found = split, found + target_axes
        else:
            exact = False

    def in_target(box):
        spans = dict(zip(found, box[len(shape) :], strict=True))
        return [spans.get(axis, (0, extent)) for axis, extent in enumerate(target)]

    return unsplit(mapped(table, in_target)), exact


def _flat_range(box, axes, shape):
    first = last = 0
    for axis in axes:
        first, last = first * shape[axis] + box[axis][0], last * shape[axis] + box[axis][1] - 1
    return first, last + 1
