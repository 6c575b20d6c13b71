"""Sums over a region's refills, in closed form."""

from collections.abc import Iterator, Sequence
from math import prod

from fusionviz.cost.lanes import Num, ceil_div, least, most, round_up
from fusionviz.cost.regions import Counter, Loops, Nest, Region, Span
from fusionviz.cost.reshaping import rejoin


def trim(loops: Loops, region: Region) -> Region:
    """Keep only the steps at which the region changes: those at which a buffer for it is refilled.

    Loops inside the innermost one that moves the region ask for what the buffer holds. So do steps of
    that loop at which both ends rest against the tensor's edges, as under a wide halo.
    """
    if not region.nest:
        return region
    moving = {key for span in region.spans for key, _ in span.terms}
    keys = list(region.nest)
    while keys and keys[-1] not in moving and keys[-1][0] not in loops.forgetting:
        keys.pop()
    nest = {key: region.nest[key] for key in keys}
    for span in region.spans:
        if keys and span.key == keys[-1] and not span.plain and keys[-1][0] not in loops.forgetting:
            nest[keys[-1]] = _without_repeats(span, nest[keys[-1]])
    return rejoin(loops, Region(nest, region.spans, region.frame, region.scattered))


def _without_repeats(span: Span, counter: Counter) -> Counter:
    first_at_ceiling = most(counter.first, ceil_div(span.ceiling - span.hi, span.stride))
    last_at_floor = least(counter.stop - 1, (span.floor - span.lo) // span.stride)
    return counter._replace(kept_at=first_at_ceiling, kept=most(last_at_floor - first_at_ceiling, 0))


def refills(loops: Loops, nest: Nest) -> Num:
    return prod((counter.steps for counter in nest.values()), start=loops.one)


def elements(loops: Loops, region: Region) -> Num:
    """The elements of all refills together."""
    return _sum_over(loops, region.nest, region.spans, ())


def largest(region: Region) -> Num:
    """The elements of the largest refill."""
    size: Num = 1
    for span in region.spans:
        if span.key is None or span.plain:
            size = size * (span.hi - span.lo)
            continue
        # The length grows while the start rests on the floor and never after, so the peak is at that turn.
        counter = region.nest[span.key]
        turn = least((span.floor - span.lo) // span.stride, counter.stop - 1)
        size = size * most(_length_at(span, turn), _length_at(span, least(turn + 1, counter.stop - 1)))
    return size


def padded_elements(loops: Loops, region: Region, groups: Sequence[tuple[Sequence[int], int]]) -> Num:
    """As `elements`, with the product of each group of axes first rounded up to the group's multiple."""
    total: Num = loops.one
    rounded: list[int] = []
    for axes, multiple in groups:
        if multiple == 1:
            continue
        sizes: list[tuple[Num, Num]] = [(1, loops.one)]
        for axis in axes:
            lengths = list(_lengths(loops, region.spans[axis], region.nest))
            sizes = [(size * length, times * more) for size, times in sizes for length, more in lengths]
        total = total * sum(round_up(size, multiple) * times for size, times in sizes)
        rounded += axes
    rest = [span for axis, span in enumerate(region.spans) if axis not in rounded]
    return total * _sum_over(loops, region.nest, rest, [region.spans[axis] for axis in rounded])


def _sum_over(loops: Loops, nest: Nest, spans: Sequence[Span], counted: Sequence[Span]) -> Num:
    """The product of the spans' lengths, summed over every loop but those of `counted`."""
    total: Num = loops.one
    summed = {span.key for span in counted}
    for span in spans:
        if span.key is None:
            total = total * (span.hi - span.lo)
        else:
            total = total * _total_length(span, nest[span.key])
            summed.add(span.key)
    for key, counter in nest.items():
        if key not in summed:
            total = total * counter.steps
    return total


def _length_at(span: Span, step: Num) -> Num:
    return span.end_at(step) - span.start_at(step)


def _overhangs(span: Span, counter: Counter) -> tuple[Num, Num]:
    """How far the first step would reach below the floor, and the last above the ceiling."""
    below = span.floor - span.lo - counter.first * span.stride
    return below, span.hi + (counter.stop - 1) * span.stride - span.ceiling


def _total_length(span: Span, counter: Counter) -> Num:
    if span.plain:
        return span.ceiling - span.floor
    steps = counter.stop - counter.first
    total = steps * (span.hi - span.lo) - counter.kept * _length_at(span, counter.kept_at)
    for overhang in _overhangs(span, counter):
        cut = least(ceil_div(overhang, span.stride), steps)
        total = total - (cut * overhang - span.stride * (cut * (cut - 1) // 2))
    return total


def _lengths(loops: Loops, span: Span, nest: Nest) -> Iterator[tuple[Num, Num]]:
    """Each length that the span takes, and how often. Only the steps at an edge are listed one by one."""
    if span.key is None:
        yield span.hi - span.lo, 1
        return
    counter = nest[span.key]
    steps = counter.stop - counter.first
    below, above = _overhangs(span, counter)
    head = least(ceil_div(below, span.stride), steps)
    tail = least(ceil_div(above, span.stride), steps - head)
    yield span.hi - span.lo, steps - head - tail
    for offset in range(loops.largest(head)):
        yield _length_at(span, counter.first + offset), offset < head
    for offset in range(loops.largest(tail)):
        yield _length_at(span, counter.stop - 1 - offset), offset < tail
    if loops.largest(counter.kept):
        yield _length_at(span, counter.kept_at), -counter.kept
