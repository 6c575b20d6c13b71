"""Bounds inference across a reshape. It may split or fuse loops, so that each still moves one axis."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from math import prod

from fusionviz.ir.tensor import Shape
from fusionviz.tiling.batch import Num
from fusionviz.tiling.regions import Loop, LoopContext, LoopId, Nest, Region, Span, hull, linear, whole


def reshape_region(context: LoopContext, region: Region, shape: Shape, target: Shape) -> tuple[Region, bool]:
    """The region in the shape `target`, and whether it is exact. Axes on which it is no box become whole."""
    nest, spans, exact = region.nest, list(whole(target)), True
    for axes, target_axes in axis_groups(shape, target):
        flat = flatten(context, nest, [region.spans[axis] for axis in axes], [shape[axis] for axis in axes])
        split = flat and unflatten(context, nest, flat, [target[axis] for axis in target_axes])
        if split is None:
            exact = False
            continue
        nest = split[0]
        for axis, span in zip(target_axes, split[1], strict=True):
            spans[axis] = span
    return unsplit(context, Region(nest, tuple(spans))), exact


@lru_cache(maxsize=4096)
def axis_groups(shape: Shape, target: Shape) -> list[tuple[list[int], list[int]]]:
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


def flatten(context: LoopContext, nest: Nest, spans: Sequence[Span], extents: Sequence[int]) -> Span | None:
    """A box as one row-major range. None unless it is single rows, then one range, then whole axes."""
    context.relies_on(span.loop_id for span in spans[1:])
    pivot, size = len(spans) - 1, 1
    while pivot > 0 and context.is_whole(spans[pivot], extents[pivot]):
        size *= extents[pivot]
        pivot -= 1
    flat = spans[pivot].mapped(size, 0, 0)
    for axis in reversed(range(pivot)):
        size *= extents[axis + 1]
        if not context.holds(spans[axis].hi - spans[axis].lo == 1):
            return None
        row = spans[axis].mapped(size, 0, 0)
        flat = flat.mapped(1, row.lo, row.lo)
        if flat.loop_id is None:
            flat = linear(row.terms, flat.lo, flat.hi, nest)
        else:
            flat = flat._replace(outer=row.terms + flat.outer)
    return flat


def unflatten(
    context: LoopContext, nest: Nest, flat: Span, extents: Sequence[int]
) -> tuple[Nest, list[Span]] | None:
    """A range of row-major positions as a box. None unless it is one at every step."""
    spans: list[Span] = []
    context.relies_on([flat.loop_id] if extents[1:] else ())
    for width in reversed(extents[1:]):
        if (rows := _whole_rows(context, flat, width)) is not None:
            flat, columns = rows, Span(0, width)
        else:
            nest, flat = _split_loop(context, *_fuse_loops(context, nest, flat, width), width)
            if (parts := _within_one_row(context, nest, flat, width)) is None:
                return None
            flat, columns = parts
        spans.insert(0, columns)
    return nest, [flat, *spans]


def _whole_rows(context: LoopContext, flat: Span, width: int) -> Span | None:
    numbers = flat.lo, flat.hi, flat.stride, flat.floor, flat.ceiling
    if not context.holds(sum(n % width for n in (*numbers, *(stride for _, stride in flat.outer))) == 0):
        return None
    lo, hi, stride, floor, ceiling = (n // width for n in numbers)
    outer = tuple((loop_id, stride // width) for loop_id, stride in flat.outer)
    return Span(lo, hi, flat.loop_id, stride, floor, ceiling, outer)


def _fuse_loops(context: LoopContext, nest: Nest, flat: Span, width: int) -> tuple[Nest, Span]:
    """Fuse two nested loops that together advance evenly, if the outer one alone would straddle rows."""
    for place, ((outer, outer_stride), (inner, stride)) in enumerate(pairwise(flat.terms)):
        if (outer, inner) not in pairwise(nest):
            context.relies_on(nest)
            continue
        straddles = (outer_stride % width != 0) & (width % outer_stride != 0)
        if not context.holds(straddles & (outer_stride == stride * nest[inner].trips)):
            continue
        if context.runs_fully(nest[outer], nest[inner]) and context.is_rigid(flat, nest):
            loop_id = context.fuse(outer, inner, nest[inner].trips)
            trips = nest[outer].trips * nest[inner].trips
            nest = _replaced(nest, (outer, inner), {loop_id: Loop(trips, 0, trips)})
            terms = (*flat.terms[:place], (loop_id, stride), *flat.terms[place + 2 :])
            return _fuse_loops(context, nest, linear(terms, flat.lo, flat.hi, nest), width)
    return nest, flat


def _split_loop(context: LoopContext, nest: Nest, flat: Span, width: int) -> tuple[Nest, Span]:
    """Split a loop that advances evenly through several rows into a row loop and a column loop."""
    for place, (loop_id, stride) in enumerate(flat.terms):
        if context.holds(stride % width == 0):
            continue
        trips, factor = nest[loop_id].trips, width // stride
        if not context.holds((width % stride == 0) & (trips > factor) & (trips * stride % width == 0)):
            break
        if not context.runs_fully(nest[loop_id]) or (
            loop_id == flat.loop_id and not context.is_rigid(flat, nest)
        ):
            break
        high, low = context.split(loop_id, factor)
        parts = {high: Loop(trips // factor, 0, trips // factor), low: Loop(factor, 0, factor)}
        nest = _replaced(nest, (loop_id,), parts)
        terms = (*flat.terms[:place], (high, width), (low, stride), *flat.terms[place + 1 :])
        if loop_id == flat.loop_id:
            return nest, linear(terms, flat.lo, flat.hi, nest)
        return nest, flat._replace(outer=terms[:-1])
    return nest, flat


def _within_one_row(context: LoopContext, nest: Nest, flat: Span, width: int) -> tuple[Span, Span] | None:
    row_terms = [(each, stride // width) for each, stride in flat.terms if context.holds(stride % width == 0)]
    row_loops = {loop_id for loop_id, _ in row_terms}
    column_terms = [term for term in flat.terms if term[0] not in row_loops]
    if flat.loop_id not in row_loops:
        columns = flat._replace(outer=tuple(column_terms[:-1]))
    elif context.is_rigid(flat, nest):
        columns = linear(column_terms, flat.lo, flat.hi, nest)
    else:
        return None
    bounds = hull(columns, nest)
    row = bounds.lo // width
    if not context.holds(bounds.hi <= (row + 1) * width):
        return None
    return linear(row_terms, row, row + 1, nest), columns.mapped(1, -row * width, -row * width)


def unsplit(context: LoopContext, region: Region) -> Region:
    """Undo each split whose two parts move the region as one loop would, so equal regions compare equal."""
    for high, low in pairwise(region.nest):
        if len(high) == 1 or high[-1] % 2 or low != (*high[:-1], high[-1] + 1):
            continue
        if not context.runs_fully(region.nest[high], region.nest[low]):
            continue
        trips = region.nest[high].trips * region.nest[low].trips
        nest = _replaced(region.nest, (high, low), {high[:-1]: Loop(trips, 0, trips)})
        spans = [_joined(context, span, region.nest, nest, high, low) for span in region.spans]
        if all(span is not None for span in spans):
            return unsplit(context, region._replace(nest=nest, spans=tuple(filter(None, spans))))
    return region


def _joined(
    context: LoopContext, span: Span, before: Nest, after: Nest, high: LoopId, low: LoopId
) -> Span | None:
    strides: dict[LoopId, Num] = dict(span.terms)
    if high not in strides and low not in strides:
        return span
    if high not in strides or low not in strides:
        return None
    if not context.holds(strides[high] == strides[low] * before[low].trips):
        return None
    terms = [(high[:-1] if each == low else each, stride) for each, stride in span.terms if each != high]
    if span.loop_id not in (high, low):
        return span._replace(outer=tuple(terms[:-1]))
    return linear(terms, span.lo, span.hi, after) if context.is_rigid(span, before) else None


def _replaced(nest: Nest, old: tuple[LoopId, ...], new: Nest) -> Nest:
    """The nest with `new` in place of the adjacent loops `old`."""
    loops, at = list(nest.items()), list(nest).index(old[0])
    return dict([*loops[:at], *new.items(), *loops[at + len(old) :]])
