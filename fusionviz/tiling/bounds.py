"""Bounds inference for one op: from a region of its result to the region that it needs of each operand."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from fusionviz.ir.index_map import GroupedChannel, Index, IndexMap, Layout, window_reach
from fusionviz.ir.op import Op
from fusionviz.ir.tensor import Shape
from fusionviz.ops.elementwise import POINTWISE
from fusionviz.tiling.regions import LoopContext, Nest, Region, Span, hull
from fusionviz.tiling.reshape import flatten, reshape_region, unflatten

_FIRST = Span(0, 1)


class Bounds(NamedTuple):
    operands: list[tuple[Region | None, bool]]
    """Each operand's region, or None if nothing of it is read; and whether it is read one to one.

    One to one means that the region has just the elements being produced: none repeated and none extra.
    """
    nest: Nest
    """The result's loops, followed by those over the reduction axes."""
    reductions: Sequence[Span]
    index_map: IndexMap
    """The op's own, or that of one of its passes."""


def infer_bounds(
    context: LoopContext,
    op: Op,
    index_map: IndexMap,
    shapes: Sequence[Shape],
    region: Region,
    nest: Nest,
    reductions: Sequence[Span],
    table_is_loaded: bool,
) -> Bounds:
    """`nest` and `reductions` are as in `Bounds`. `table_is_loaded` says that a gather reads from memory."""
    if region.share_of is not None:
        return Bounds([(region, op.access is POINTWISE)] * len(shapes), region.nest, (), index_map)
    operands: list[tuple[Region | None, bool]] = []
    for indices, shape in zip(index_map.operands, shapes, strict=True):
        if isinstance(indices, tuple):
            operands.append(_indexed(context, op, indices, shape, region, nest, reductions, table_is_loaded))
        elif indices is Layout.SAME:
            operands.append((region, True))
        elif indices is Layout.UNREAD:
            operands.append((None, False))
        elif indices is Layout.RESHAPED:
            operands.append(reshape_region(context, region, op.result.shape, shape))
        else:
            operands.append((region._replace(share_of=op.result.shape), op.access is POINTWISE))
    return Bounds(operands, nest, reductions, index_map)


def _indexed(
    context: LoopContext,
    op: Op,
    indices: Sequence[object],
    shape: Shape,
    region: Region,
    nest: Nest,
    reductions: Sequence[Span],
    table_is_loaded: bool,
) -> tuple[Region | None, bool]:
    spans, result = [], op.result.shape
    one_to_one, in_reduction = not reductions, False
    for axis, index in enumerate(indices):
        if type(index) is Index:
            result_axis, reduction, stride, _, offset, padded = index
            in_reduction |= reduction is not None
            if result_axis is None:
                span = _FIRST if reduction is None else reductions[reduction]
            elif stride == 1 and not offset and reduction is None:
                span = region.spans[result_axis]
            else:
                span = _affine_span(index, region.spans[result_axis], result[result_axis], reductions, nest)
                one_to_one &= stride == 1
            if padded:
                if not shape[axis] or (clipped := context.clip(span, nest, shape[axis])) is None:
                    return None, False
                # A span that several loops move may have been widened to all that it ever covers.
                one_to_one &= not (span.outer and clipped[1].loop_id is None)
                nest, span = clipped
        elif isinstance(index, GroupedChannel):
            nest, span = _group_channels(context, nest, index, region.spans[1], reductions[0])
        elif table_is_loaded:
            return Region(region.nest, region.spans, gathered=True), False
        else:  # The rows are not known beforehand, so a table that the kernel computes is computed whole.
            span = Span(0, shape[axis])
        spans.append(span)
    if one_to_one:
        used = [result[index.axis] for index in indices if type(index) is Index and index.axis is not None]
        one_to_one = prod(used) == op.result.elements
    return Region(nest if in_reduction or not reductions else region.nest, tuple(spans)), one_to_one


def _affine_span(index: Index, span: Span, extent: int, reductions: Sequence[Span], nest: Nest) -> Span:
    if index.stride < 0:  # A span cannot move backwards, so a reversed slice needs all that it takes.
        return Span(index.offset + index.stride * (extent - 1), index.offset + 1)
    if index.reduction is not None and (taps := reductions[index.reduction]).loop_id:
        # The window comes in slices. Only they move the span, which covers all of the few windows.
        first, stop = hull(span, nest)[:2]
        start, end = (index.offset + index.stride * each for each in (first, stop - 1))
        return taps.mapped(index.dilation, start, end + 1 - index.dilation)
    reach = 1 if index.reduction is None else window_reach(reductions[index.reduction].hi, index.dilation)
    return span.mapped(index.stride, index.offset, index.offset + reach - index.stride)


def _group_channels(
    context: LoopContext, nest: Nest, index: GroupedChannel, filters: Span, depth: Span
) -> tuple[Nest, Span]:
    split = unflatten(context, nest, filters, [index.groups, index.filters])
    nest, groups = (nest, Span(0, index.groups)) if split is None else (split[0], split[1][0])
    # Slices of several groups do not form one range, so the channels of those groups are held whole.
    channels = flatten(context, nest, [groups, depth], [index.groups, index.channels])
    return nest, groups.mapped(index.channels, 0, 0) if channels is None else channels
