"""Sums over all the steps at which a buffer is filled, in closed form."""

from collections.abc import Iterator, Sequence
from math import prod

from fusionviz.tiling.batch import Num, ceil_div, maximum, minimum, power_of_two, round_up
from fusionviz.tiling.bounds import Bounds
from fusionviz.tiling.regions import Loop, LoopContext, Nest, Region, Span


def fills(context: LoopContext, nest: Nest) -> Num:
    total = context.one
    for loop in nest.values():
        total = total * loop.steps
    return _live(context, total, nest, ())


def elements(context: LoopContext, region: Region) -> Num:
    """The elements of all fills together."""
    return _live(context, _sum_over(context, region.nest, region.spans, ()), region.nest, region.spans)


def largest(region: Region) -> Num:
    """The elements of the largest refill."""
    total: Num = 1
    for span in region.spans:
        total = total * span.longest(region.nest)
    return total


def block(region: Region) -> Num:
    """The same with each axis rounded up to a power of two, as in a block of a GPU's compiler."""
    total: Num = 1
    for span in region.spans:
        total = total * power_of_two(span.longest(region.nest))
    return total


def padded_elements(context: LoopContext, region: Region, groups: Sequence[tuple[Sequence[int], int]]) -> Num:
    """As `elements`, with the product of each group of axes first rounded up to the group's multiple."""
    total: Num = context.one
    rounded: list[int] = []
    for axes, multiple in groups:
        if multiple == 1:
            continue
        rounded += axes
        if len(axes) == 1 and (span := region.spans[axes[0]]).is_partition:
            full, ragged = divmod(span.ceiling - span.floor, span.stride)
            total = total * (full * round_up(span.stride, multiple) + round_up(ragged, multiple))
            continue
        sizes: list[tuple[Num, Num]] = [(1, context.one)]
        for axis in axes:
            lengths = list(_lengths(context, region.spans[axis], region.nest))
            sizes = [(size * length, times * more) for size, times in sizes for length, more in lengths]
        total = total * sum(round_up(size, multiple) * times for size, times in sizes)
    rest = [span for axis, span in enumerate(region.spans) if axis not in rounded]
    total = total * _sum_over(context, region.nest, rest, [region.spans[axis] for axis in rounded])
    return _live(context, total, region.nest, region.spans)


def parallel_tiles(context: LoopContext, tile: Region) -> tuple[Num, Num]:
    """The tiles that can run on different cores; then the same, with a ragged one as its share of a tile."""
    count = full = context.one
    along = {span.loop_id: span for span in tile.spans}
    for loop_id, loop in tile.nest.items():
        if loop_id[0] in context.parallel:
            count, span = count * loop.trips, along.get(loop_id)
            full = full * (span.ceiling / span.stride if span else loop.trips)
    return count, full


def share_of_terms(context: LoopContext, region: Region, bounds: Bounds) -> Num:
    """Of the terms of the elements in `region`, the share that its reduction's loops take in."""
    taken = elements(context, Region(bounds.nest, (*region.spans, *bounds.reductions)))
    return taken / maximum(elements(context, region) * prod(bounds.index_map.reductions), 1)


def _live(context: LoopContext, total: Num, nest: Nest, spans: Sequence[Span]) -> Num:
    for blocks in context.live_blocks:
        total = blocks.of(total, nest, spans)
    return total


def _sum_over(context: LoopContext, nest: Nest, spans: Sequence[Span], counted: Sequence[Span]) -> Num:
    """The product of the spans' lengths, summed over every loop but those of `counted`."""
    total: Num = context.one
    summed = {span.loop_id for span in counted}
    for span in spans:
        if span.loop_id is None:
            total = total * (span.hi - span.lo)
        else:
            total = total * _total_length(span, nest[span.loop_id])
            summed.add(span.loop_id)
    for loop_id, loop in nest.items():
        if loop_id not in summed:
            total = total * loop.steps
    return total


def _overhangs(span: Span, loop: Loop) -> tuple[Num, Num]:
    """How far the first step would reach below the floor, and the last above the ceiling."""
    below = span.floor - span.lo - loop.first * span.stride
    return below, span.hi + (loop.stop - 1) * span.stride - span.ceiling


def _total_length(span: Span, loop: Loop) -> Num:
    if span.is_partition:
        return span.ceiling - span.floor
    steps = loop.stop - loop.first
    total = steps * (span.hi - span.lo) - loop.skipped * span.length_at(loop.skip_after)
    for overhang in _overhangs(span, loop):
        cut = minimum(ceil_div(overhang, span.stride), steps)
        total = total - (cut * overhang - span.stride * (cut * (cut - 1) // 2))
    return total


def _lengths(context: LoopContext, span: Span, nest: Nest) -> Iterator[tuple[Num, Num]]:
    """Each length that the span takes, and how often. Only the steps at an edge are listed one by one."""
    if span.loop_id is None:
        yield span.hi - span.lo, 1
        return
    loop = nest[span.loop_id]
    steps = loop.stop - loop.first
    below, above = _overhangs(span, loop)
    head = minimum(ceil_div(below, span.stride), steps)
    tail = minimum(ceil_div(above, span.stride), steps - head)
    yield span.hi - span.lo, steps - head - tail
    for offset in range(context.largest(head)):
        yield span.length_at(loop.first + offset), offset < head
    for offset in range(context.largest(tail)):
        yield span.length_at(loop.stop - 1 - offset), offset < tail
    if context.largest(loop.skipped):
        yield span.length_at(loop.skip_after), -loop.skipped
