"""What an op needs of its operands to produce a region: one rule for each `Access` of the op table."""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import NamedTuple

from fusionviz.cost.lanes import Num, ceil_div, round_up
from fusionviz.cost.regions import Key, Loops, Nest, Region, Span, whole
from fusionviz.cost.reshaping import flatten, regroup, unflatten
from fusionviz.ir import op_table
from fusionviz.ir.op import Op
from fusionviz.ir.shapes import along_axis, slice_ranges
from fusionviz.ir.tensor import Shape


class Need(NamedTuple):
    operand: int
    region: Region
    exact: bool = False
    """The region has just the elements of the one being produced: nothing broadcast, nothing extra."""
    depth_key: Key | None = None
    """On a matmul's left operand, the loop that steps through K."""


class Task:
    """One op asked for one region. Its rule records here how it slices its depth."""

    def __init__(
        self,
        loops: Loops,
        op: Op,
        shapes: Sequence[Shape],
        region: Region,
        depth: Num | None,
        reads_memory: bool,
    ) -> None:
        self.loops, self.op, self.shapes, self.region = loops, op, shapes, region
        self.reads_memory = reads_memory
        """Whether the first operand comes from outside the kernel."""
        self.slices: Num = 1
        self.row_axes: Sequence[int] = ()
        self.column_axes: Sequence[int] = ()
        self._depth = depth
        self._sliced = 0, False

    def step_through(self, nest: Nest, extent: int) -> tuple[Nest, Span]:
        nest, span = self.loops.open(nest, extent, self._depth)
        self._sliced = extent, span.key is not None
        if span.key is not None:
            self.slices = self.slices * nest[span.key].trips
        return nest, span

    def depth_padding(self, multiple: int) -> Num:
        """How much the work grows when each depth slice is rounded up to `multiple`."""
        extent, is_sliced = self._sliced
        if multiple == 1 or not extent:
            return 1
        size: Num = self._depth if is_sliced else extent
        full = ceil_div(extent, size) - 1
        return (full * round_up(size, multiple) + round_up(extent - full * size, multiple)) / extent


def needs(task: Task) -> list[Need]:
    if task.region.frame is not None:
        return [in_proportion(task, operand) for operand in range(len(task.shapes))]
    return list(_RULES[task.op.access](task))


def in_proportion(task: Task, operand: int) -> Need:
    frame = task.op.result.shape if task.region.frame is None else task.region.frame
    return Need(operand, task.region._replace(frame=frame), exact=task.op.access is op_table.POINTWISE)


def _broadcast_spans(spans: Sequence[Span], shape: Shape) -> tuple[Span, ...]:
    aligned = spans[len(spans) - len(shape) :]
    return tuple(Span(0, 1) if extent == 1 else span for span, extent in zip(aligned, shape, strict=True))


def broadcast_operand(task: Task, operand: int, channel_axis: int | None = None) -> Need:
    region, shape, result = task.region, task.shapes[operand], task.op.result
    if shape == result.shape:
        return Need(operand, region, exact=True)
    placed = shape if channel_axis is None else along_axis(shape, channel_axis, len(result.shape))
    spans = _broadcast_spans(region.spans, placed)[: len(shape)]
    return Need(operand, Region(region.nest, spans), exact=prod(shape) == result.elements)


def _elementwise(task: Task) -> Iterator[Need]:
    axis = task.op.attrs.get("axis", task.op.attrs.get("channel_axis"))
    for operand in range(len(task.shapes)):
        yield broadcast_operand(task, operand, axis)


def _reduce(task: Task) -> Iterator[Need]:
    axes, nest = task.op.attrs["axes"], task.region.nest
    given = iter(task.region.spans)
    spans = []
    for axis, extent in enumerate(task.shapes[0]):
        if axis not in axes or task.op.attrs["keepdims"]:
            span = next(given)
        if axis in axes:
            nest, span = task.step_through(nest, extent)
        spans.append(span)
    yield Need(0, Region(nest, tuple(spans)))


def _matmul(task: Task) -> Iterator[Need]:
    left, right = task.shapes[:2]
    axes = list(range(len(task.region.spans)))
    task.column_axes = [axes.pop()] if len(right) > 1 else []
    task.row_axes = [axes.pop()] if len(left) > 1 else []
    batch, rows, columns = (
        [task.region.spans[axis] for axis in group] for group in (axes, task.row_axes, task.column_axes)
    )
    nest, depth = task.step_through(task.region.nest, task.op.terms)
    left_spans = (depth, *rows) if task.op.attrs["transpose_a"] else (*rows, depth)
    right_spans = (*columns, depth) if task.op.attrs["transpose_b"] else (depth, *columns)
    yield Need(0, Region(nest, _broadcast_spans(batch, left[:-2]) + left_spans), depth_key=depth.key)
    yield Need(1, Region(nest, _broadcast_spans(batch, right[:-2]) + right_spans))
    for operand in range(2, len(task.shapes)):
        yield broadcast_operand(task, operand)


def _clipped(task: Task, nest: Nest, spans: Sequence[Span], operand: int = 0) -> Region | None:
    kept = []
    for span, extent in zip(spans, task.shapes[operand], strict=True):
        if (clipped := task.loops.clip(span, nest, extent)) is None:
            return None
        nest = clipped[0]
        kept.append(clipped[1])
    return Region(nest, tuple(kept))


def window_reaches(op: Op) -> list[int]:
    """How many input positions one window spans on each spatial axis."""
    pairs = zip(op.attrs["kernel_shape"], op.attrs["dilations"], strict=True)
    return [dilation * (size - 1) + 1 for size, dilation in pairs]


def _receptive_field(task: Task, nest: Nest, channels: Span) -> Iterator[Need]:
    attrs, (batch, _, *pixels) = task.op.attrs, task.region.spans
    field = [
        span.mapped(stride, -pad, reach - stride - pad)
        for span, stride, pad, reach in zip(
            pixels, attrs["strides"], attrs["pads"], window_reaches(task.op), strict=False
        )
    ]
    if (region := _clipped(task, nest, [batch, channels, *field])) is not None:
        yield Need(0, region)


def _pool(task: Task) -> Iterator[Need]:
    return _receptive_field(task, task.region.nest, task.region.spans[1])


def _convolution(task: Task) -> Iterator[Need]:
    filters, (filter_count, group_channels, *kernel) = task.region.spans[1], task.shapes[1]
    task.row_axes, task.column_axes = [0, *range(2, len(task.region.spans))], [1]
    nest, depth = task.step_through(task.region.nest, group_channels)
    yield Need(1, Region(nest, (filters, depth, *whole(tuple(kernel)))))
    channels = depth
    if (count := task.op.attrs["group"]) > 1:
        split = unflatten(task.loops, nest, filters, [count, filter_count // count])
        nest, groups = (nest, Span(0, count)) if split is None else (split[0], split[1][0])
        # Slices of several groups are no box, so those groups' channels are held whole.
        sliced = flatten(task.loops, nest, [groups, depth], [count, group_channels])
        channels = groups.mapped(group_channels, 0, 0) if sliced is None else sliced
    yield from _receptive_field(task, nest, channels)
    for operand in range(2, len(task.shapes)):
        yield broadcast_operand(task, operand, 1)


def _transpose(task: Task) -> Iterator[Need]:
    order = task.op.attrs["perm"]
    spans = tuple(task.region.spans[order.index(axis)] for axis in range(len(order)))
    yield Need(0, Region(task.region.nest, spans), exact=True)


def _reshape(task: Task) -> Iterator[Need]:
    yield Need(0, *regroup(task.loops, task.region, task.op.result.shape, task.shapes[0]))


def taken_ranges(op: Op, shape: Shape) -> list[range]:
    return slice_ranges(shape, *(op.attrs[name] for name in ("axes", "starts", "ends", "steps")))


def _slice(task: Task) -> Iterator[Need]:
    ranges = taken_ranges(task.op, task.shapes[0])
    spans = tuple(
        span.mapped(taken.step, taken.start, taken.start + 1 - taken.step)
        if taken.step > 0
        else Span(taken[-1], taken[0] + 1)
        for span, taken in zip(task.region.spans, ranges, strict=True)
    )
    yield Need(0, Region(task.region.nest, spans), exact=all(taken.step == 1 for taken in ranges))


def _concat(task: Task) -> Iterator[Need]:
    axis, offset = task.op.attrs["axis"], 0
    for operand, shape in enumerate(task.shapes):
        spans = list(task.region.spans)
        spans[axis] = spans[axis].mapped(1, -offset, -offset)
        offset += shape[axis]
        if shape[axis] and (region := _clipped(task, task.region.nest, spans, operand)) is not None:
            yield Need(operand, region, exact=_still_follows(spans, region))


def _pad(task: Task) -> Iterator[Need]:
    spans = [
        span.mapped(1, -pad, -pad)
        for span, pad in zip(task.region.spans, task.op.attrs["pads"], strict=False)
    ]
    if (region := _clipped(task, task.region.nest, spans)) is not None:
        yield Need(0, region, exact=_still_follows(spans, region))


def _still_follows(spans: Sequence[Span], clipped: Region) -> bool:
    """False if clipping had to widen a span of several counters to its whole range."""
    return not any(span.outer and kept.key is None for span, kept in zip(spans, clipped.spans, strict=True))


def _gather(task: Task) -> Iterator[Need]:
    nest, spans = task.region.nest, task.region.spans
    table, indices = task.shapes
    axis = task.op.attrs["axis"]
    after = axis + len(indices)
    if task.reads_memory:
        yield Need(0, Region(nest, spans, scattered=True))
    else:
        # Which rows are picked is not known beforehand, so a table made in the kernel is made whole.
        yield Need(0, Region(nest, (*spans[:axis], Span(0, table[axis]), *spans[after:])))
    yield Need(1, Region(nest, spans[axis:after]))


_RULES: dict[op_table.Access, Callable[[Task], Iterator[Need]]] = {
    op_table.POINTWISE: _elementwise,
    op_table.PER_CHANNEL: _elementwise,
    op_table.NORMALIZE: _elementwise,  # Its own region has been widened to whole rows already.
    op_table.EXPAND: _elementwise,
    op_table.REDUCE: _reduce,
    op_table.MATMUL: _matmul,
    op_table.CONVOLUTION: _convolution,
    op_table.POOL: _pool,
    op_table.TRANSPOSE: _transpose,
    op_table.RESHAPE: _reshape,
    op_table.SLICE: _slice,
    op_table.CONCAT: _concat,
    op_table.PAD: _pad,
    op_table.GATHER: _gather,
}
