"""Carries a region across a reshape."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from math import prod

from fusionviz.cost.lanes import Num
from fusionviz.cost.regions import Counter, Key, Loops, Nest, Region, Span, hull, linear, whole
from fusionviz.ir.tensor import Shape


def regroup(loops: Loops, region: Region, shape: Shape, target: Shape) -> tuple[Region, bool]:
    """The same elements in `target`, and True; or False, with the axes taken whole where they are no box."""
    nest, spans, exact = region.nest, list(whole(target)), True
    for axes, target_axes in _axis_groups(shape, target):
        flat = flatten(loops, nest, [region.spans[axis] for axis in axes], [shape[axis] for axis in axes])
        split = None if flat is None else unflatten(loops, nest, flat, [target[axis] for axis in target_axes])
        if split is None:
            exact = False
            continue
        nest = split[0]
        for axis, span in zip(target_axes, split[1], strict=True):
            spans[axis] = span
    return rejoin(loops, Region(nest, tuple(spans))), exact


@lru_cache(maxsize=4096)
def _axis_groups(shape: Shape, target: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of axes, one in each shape, that hold the same elements. Axes of 1 are in none."""
    sources = (axis for axis, extent in enumerate(shape) if extent != 1)
    targets = (axis for axis, extent in enumerate(target) if extent != 1)
    groups = []
    for axis in sources:
        axes, target_axes = [axis], [next(targets)]
        while excess := prod(shape[each] for each in axes) - prod(target[each] for each in target_axes):
            if excess > 0:
                target_axes.append(next(targets))
            else:
                axes.append(next(sources))
        groups.append((axes, target_axes))
    return groups


def flatten(loops: Loops, nest: Nest, spans: Sequence[Span], extents: Sequence[int]) -> Span | None:
    """A box as one row-major range. None unless it is single rows, then one range, then whole axes."""
    pivot, size = len(spans) - 1, 1
    while pivot > 0 and loops.is_whole(spans[pivot], extents[pivot]):
        size *= extents[pivot]
        pivot -= 1
    flat = spans[pivot].mapped(size, 0, 0)
    for axis in reversed(range(pivot)):
        size *= extents[axis + 1]
        if not loops.holds(spans[axis].hi - spans[axis].lo == 1):
            return None
        row = spans[axis].mapped(size, 0, 0)
        flat = flat.mapped(1, row.lo, row.lo)
        if flat.key is None:
            flat = linear(row.terms, flat.lo, flat.hi, nest)
        else:
            flat = flat._replace(outer=row.terms + flat.outer)
    return flat


def unflatten(loops: Loops, nest: Nest, flat: Span, extents: Sequence[int]) -> tuple[Nest, list[Span]] | None:
    """A range of row-major positions as a box. None unless it is one at every step."""
    spans: list[Span] = []
    for width in reversed(extents[1:]):
        if (rows := _whole_rows(loops, flat, width)) is not None:
            flat, columns = rows, Span(0, width)
        else:
            nest, flat = _split_counter(loops, *_pair_counters(loops, nest, flat, width), width)
            if (parts := _within_one_row(loops, nest, flat, width)) is None:
                return None
            flat, columns = parts
        spans.insert(0, columns)
    return nest, [flat, *spans]


def _whole_rows(loops: Loops, flat: Span, width: int) -> Span | None:
    numbers = (flat.lo, flat.hi, flat.floor, flat.ceiling, *(stride for _, stride in flat.terms))
    if not loops.holds(sum(number % width for number in numbers) == 0):
        return None
    outer = tuple((key, stride // width) for key, stride in flat.outer)
    lo, hi, stride, floor, ceiling = (
        n // width for n in (flat.lo, flat.hi, flat.stride, flat.floor, flat.ceiling)
    )
    return Span(lo, hi, flat.key, stride, floor, ceiling, outer)


def _pair_counters(loops: Loops, nest: Nest, flat: Span, width: int) -> tuple[Nest, Span]:
    """Count two nested loops as one where together they walk evenly, but alone they straddle rows."""
    for place, ((outer, outer_stride), (inner, stride)) in enumerate(pairwise(flat.terms)):
        if (outer, inner) not in pairwise(nest):
            continue
        straddles = (outer_stride % width != 0) & (width % outer_stride != 0)
        if not loops.holds(straddles & (outer_stride == stride * nest[inner].trips)):
            continue
        if loops.runs_fully(nest[outer]) and loops.runs_fully(nest[inner]) and loops.is_rigid(flat, nest):
            key, trips = loops.pair(outer, inner), nest[outer].trips * nest[inner].trips
            nest = dict(_replaced(nest, (outer, inner), {key: Counter(trips, 0, trips)}))
            terms = (*flat.terms[:place], (key, stride), *flat.terms[place + 2 :])
            return _pair_counters(loops, nest, linear(terms, flat.lo, flat.hi, nest), width)
    return nest, flat


def _split_counter(loops: Loops, nest: Nest, flat: Span, width: int) -> tuple[Nest, Span]:
    """Replace a counter that walks evenly through several rows by a row counter and a column counter."""
    for place, (key, stride) in enumerate(flat.terms):
        if loops.holds(stride % width == 0):
            continue
        trips, radix = nest[key].trips, width // stride
        if not loops.holds((width % stride == 0) & (trips > radix) & (trips * stride % width == 0)):
            break
        if not loops.runs_fully(nest[key]) or (key == flat.key and not loops.is_rigid(flat, nest)):
            break
        high, low = loops.digits(key, radix)
        digits = {high: Counter(trips // radix, 0, trips // radix), low: Counter(radix, 0, radix)}
        nest = dict(_replaced(nest, (key,), digits))
        terms = (*flat.terms[:place], (high, width), (low, stride), *flat.terms[place + 1 :])
        return nest, linear(terms, flat.lo, flat.hi, nest) if key == flat.key else flat._replace(
            outer=terms[:-1]
        )
    return nest, flat


def _within_one_row(loops: Loops, nest: Nest, flat: Span, width: int) -> tuple[Span, Span] | None:
    row_terms = [(key, stride // width) for key, stride in flat.terms if loops.holds(stride % width == 0)]
    row_keys = {key for key, _ in row_terms}
    column_terms = [term for term in flat.terms if term[0] not in row_keys]
    if flat.key not in row_keys:
        columns = flat._replace(outer=tuple(column_terms[:-1]))
    elif loops.is_rigid(flat, nest):
        columns = linear(column_terms, flat.lo, flat.hi, nest)
    else:
        return None
    bounds = hull(columns, nest)
    row = bounds.lo // width
    if not loops.holds(bounds.hi <= (row + 1) * width):
        return None
    return linear(row_terms, row, row + 1, nest), columns.mapped(1, -row * width, -row * width)


def rejoin(loops: Loops, region: Region) -> Region:
    """Put a split counter together again where its digits act as one, so that equal regions look equal."""
    for high, low in pairwise(region.nest):
        if len(high) == 1 or high[-1] % 2 or low != (*high[:-1], high[-1] + 1):
            continue
        if not (loops.runs_fully(region.nest[high]) and loops.runs_fully(region.nest[low])):
            continue
        trips = region.nest[high].trips * region.nest[low].trips
        nest = dict(_replaced(region.nest, (high, low), {high[:-1]: Counter(trips, 0, trips)}))
        spans = [_joined(loops, span, region.nest, nest, high, low) for span in region.spans]
        if all(span is not None for span in spans):
            return rejoin(loops, region._replace(nest=nest, spans=tuple(filter(None, spans))))
    return region


def _joined(loops: Loops, span: Span, before: Nest, after: Nest, high: Key, low: Key) -> Span | None:
    strides: dict[Key, Num] = dict(span.terms)
    if high not in strides and low not in strides:
        return span
    if high not in strides or low not in strides:
        return None
    if not loops.holds(strides[high] == strides[low] * before[low].trips):
        return None
    terms = [(high[:-1] if key == low else key, stride) for key, stride in span.terms if key != high]
    if span.key not in (high, low):
        return span._replace(outer=tuple(terms[:-1]))
    return linear(terms, span.lo, span.hi, after) if loops.is_rigid(span, before) else None


def _replaced(nest: Nest, old: tuple[Key, ...], new: Nest) -> Iterator[tuple[Key, Counter]]:
    for key, counter in nest.items():
        if key == old[0]:
            yield from new.items()
        elif key not in old:
            yield key, counter
