"""What an op asks of its operands, step by step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import prod

from fusionviz.execute.boxes import AnySpan, Boxes, Span
from fusionviz.execute.regrouping import as_box, clipped, regrouped
from fusionviz.execute.sinks import taken_by
from fusionviz.ir import op_table
from fusionviz.ir.op import Op
from fusionviz.ir.shapes import along_axis
from fusionviz.ir.tensor import Shape


@dataclass
class Demands:
    operands: list[Boxes]
    one_to_one: Sequence[int] = ()
    """The operands of which just the elements being produced are asked."""
    slices: int = 1
    """How many steps of depth each of the op's own steps has."""
    depth: Span | None = None
    """Of a contraction, the slice at each of those."""
    windows: Boxes | None = None
    """The receptive field, with its padding."""
    widened: list[int] = field(default_factory=list)
    """Of a reshape, the axes of its result that its operand's box holds whole."""


@dataclass(frozen=True)
class Request:
    op: Op
    shapes: Sequence[Shape]
    boxes: Boxes
    depth: int | None
    reads_memory: bool
    """Whether the first operand comes from outside the kernel."""


def demands_of(request: Request) -> Demands:
    return _RULES[request.op.access](request)


def aligned_shape(op: Op, shape: Shape) -> Shape:
    """The shape in which an operand broadcasts against the op's result."""
    axis = 1 if op.access is op_table.CONVOLUTION else op.attrs.get("axis", op.attrs.get("channel_axis"))
    return shape if axis is None else along_axis(shape, axis, len(op.result.shape))


def _broadcast(spans: Sequence[AnySpan], shape: Shape) -> list[AnySpan]:
    last = spans[len(spans) - len(shape) :]
    return [(0, 1) if extent == 1 else span for span, extent in zip(last, shape, strict=True)]


def _broadcast_operands(request: Request, first: int) -> list[Boxes]:
    boxes = request.boxes
    return [
        boxes.with_spans(_broadcast(boxes.spans(), aligned_shape(request.op, shape))[: len(shape)])
        for shape in request.shapes[first:]
    ]


def _elementwise(request: Request) -> Demands:
    elements = request.op.result.elements
    same = [place for place, shape in enumerate(request.shapes) if prod(shape) == elements]
    return Demands(_broadcast_operands(request, 0), same)


def _reduce(request: Request) -> Demands:
    (shape,), attrs = request.shapes, request.op.attrs
    kept = iter(request.boxes.spans())
    spans = [
        (0, 1) if axis in attrs["axes"] and not attrs["keepdims"] else next(kept)
        for axis in range(len(shape))
    ]
    boxes = request.boxes.with_spans(spans)
    for axis in sorted(attrs["axes"]):
        boxes, pieces = boxes.looped(shape[axis], request.depth)
        boxes = boxes.with_span(axis, pieces)
    return Demands([boxes], slices=len(boxes) // len(request.boxes))


def _matmul(request: Request) -> Demands:
    (left, right, *_), attrs = request.shapes, request.op.attrs
    boxes, depth = request.boxes.looped(request.op.terms, request.depth)
    batch = boxes.spans()
    columns = [batch.pop()] if len(right) > 1 else []
    rows = [batch.pop()] if len(left) > 1 else []
    left_end = [depth, *rows] if attrs["transpose_a"] else [*rows, depth]
    right_end = [*columns, depth] if attrs["transpose_b"] else [depth, *columns]
    factors = [
        boxes.with_spans([*_broadcast(batch, shape[:-2]), *end])
        for shape, end in ((left, left_end), (right, right_end))
    ]
    return Demands(
        [*factors, *_broadcast_operands(request, 2)], slices=len(boxes) // len(request.boxes), depth=depth
    )


def _windows(op: Op, boxes: Boxes, channels: AnySpan) -> Boxes:
    spans: list[AnySpan] = [boxes.span(0), channels]
    for axis, (first, stop) in enumerate(boxes.spans()[2:]):
        stride, pad = op.attrs["strides"][axis], op.attrs["pads"][axis]
        width = (op.attrs["kernel_shape"][axis] - 1) * op.attrs["dilations"][axis] + 1
        spans.append((first * stride - pad, (stop - 1) * stride - pad + width))
    return boxes.with_spans(spans)


def _pool(request: Request) -> Demands:
    windows = _windows(request.op, request.boxes, request.boxes.span(1))
    return Demands([clipped(windows, request.shapes[0])[0]], windows=windows)


def _convolution(request: Request) -> Demands:
    image, (filters, width, *kernel), *_ = request.shapes
    boxes, depth = request.boxes.looped(width, request.depth)
    channels: AnySpan = depth
    weights = boxes.with_spans([boxes.span(1), depth, *((0, size) for size in kernel)])
    if (count := request.op.attrs["group"]) > 1:
        if (split := as_box(boxes, boxes.span(1), [count, filters // count])) is None:
            channels = 0, image[1]
        else:
            boxes, ((first, stop), _) = split
            is_one = (stop - first == 1)[boxes.live].all()
            channels = (
                (first * width + depth[0], first * width + depth[1])
                if is_one
                else (first * width, stop * width)
            )
    windows = _windows(request.op, boxes, channels)
    operands = [clipped(windows, image)[0], weights, *_broadcast_operands(request, 2)]
    return Demands(operands, slices=len(boxes) // len(request.boxes), depth=depth, windows=windows)


def _transpose(request: Request) -> Demands:
    by_source = sorted(zip(request.op.attrs["perm"], request.boxes.spans(), strict=True), key=lambda p: p[0])
    return Demands([request.boxes.with_spans([span for _, span in by_source])], [0])


def _reshape(request: Request) -> Demands:
    boxes, widened = regrouped(request.boxes, request.op.result.shape, request.shapes[0])
    return Demands([boxes], () if widened else [0], widened=widened)


def _slice(request: Request) -> Demands:
    ranges = taken_by(request.op, request.shapes[0])
    spans: list[AnySpan] = [
        (taken.start + first * taken.step, taken.start + (stop - 1) * taken.step + 1)
        if taken.step > 0
        else (taken[-1], taken[0] + 1)
        for taken, (first, stop) in zip(ranges, request.boxes.spans(), strict=True)
    ]
    return Demands([request.boxes.with_spans(spans)], [0] * all(taken.step == 1 for taken in ranges))


def origins(op: Op, shapes: Sequence[Shape]) -> list[list[int]]:
    """Where each operand of a concat or pad starts in the result."""
    rank = len(op.result.shape)
    if op.access is op_table.PAD:
        return [list(op.attrs["pads"][:rank])]
    axis, starts, start = op.attrs["axis"], [], 0
    for shape in shapes:
        starts.append([start * (at == axis) for at in range(rank)])
        start += shape[axis]
    return starts


def _side_by_side(request: Request) -> Demands:
    boxes = request.boxes
    operands = [
        clipped(replace(boxes, lo=boxes.lo - origin, hi=boxes.hi - origin), shape)
        for origin, shape in zip(origins(request.op, request.shapes), request.shapes, strict=True)
    ]
    return Demands([each for each, _ in operands], [at for at, (_, exact) in enumerate(operands) if exact])


def _gather(request: Request) -> Demands:
    (table, indices), boxes, axis = request.shapes, request.boxes, request.op.attrs["axis"]
    spans, after = boxes.spans(), axis + len(indices)
    every_row = boxes.with_spans([*spans[:axis], (0, table[axis]), *spans[after:]])
    return Demands([boxes if request.reads_memory else every_row, boxes.with_spans(spans[axis:after])])


_RULES: dict[op_table.Access, Callable[[Request], Demands]] = {
    op_table.POINTWISE: _elementwise,
    op_table.PER_CHANNEL: _elementwise,
    op_table.NORMALIZE: _elementwise,
    op_table.EXPAND: _elementwise,
    op_table.REDUCE: _reduce,
    op_table.MATMUL: _matmul,
    op_table.CONVOLUTION: _convolution,
    op_table.POOL: _pool,
    op_table.TRANSPOSE: _transpose,
    op_table.RESHAPE: _reshape,
    op_table.SLICE: _slice,
    op_table.CONCAT: _side_by_side,
    op_table.PAD: _side_by_side,
    op_table.GATHER: _gather,
}
