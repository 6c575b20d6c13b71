"""Arranges each statement so that its innermost loop is long and runs along memory, or calls a helper."""

from collections.abc import Iterator, Sequence
from math import prod

from fusionviz.codegen.c.indices import stride, without
from fusionviz.codegen.c.steps import (
    CArray,
    CBlock,
    CountedLoop,
    CStep,
    Element,
    ElementLoops,
    HelperCall,
    Origin,
    RowFold,
    Write,
    elements,
    indices_in,
    inside,
    reindexed,
    rewritten,
    uses,
)
from fusionviz.ir.scalar import Call, Expr
from fusionviz.ir.tensor import DTYPE_BITS
from fusionviz.loopir.affine import Affine, constant, interval, variable

_SHORTEST_ROW = 8
"""A reduction along fewer neighbouring elements than this is vectorised across its results instead."""


def vectorised(steps: CBlock) -> CBlock:
    def arranged(step: CStep) -> CBlock:
        if not isinstance(step, ElementLoops):
            return (step,)
        step = _merged(step)
        return (_matmul(step) or _reduction(step)) if step.reduced else _copy(step) or (step,)

    return rewritten(steps, lambda block: tuple(each for step in block for each in arranged(step)))


def _merged(loops: ElementLoops) -> ElementLoops:
    """Make one loop of two wherever all indices run on from the end of the inner to the outer's next step."""
    indices = [index for each in loops.writes for index in indices_in(each.target, each.value)]
    gone: list[str] = []

    def merge(axes: Sequence[CountedLoop]) -> tuple[CountedLoop, ...]:
        kept: list[CountedLoop] = []
        for inner in axes:
            if kept and inner.extent == constant(inner.most) and _is_dense(indices, [kept[-1], inner]):
                outer = kept.pop()
                gone.append(outer.variable)
                inner = CountedLoop(inner.variable, outer.extent.times(inner.most), outer.most * inner.most)
            kept.append(inner)
        return tuple(kept)

    def changed(write: Write) -> Write:
        target, value = (reindexed(each, lambda index: without(index, *gone)) for each in write[:2])
        assert isinstance(target, Element)
        return write._replace(target=target, value=value)

    axes, reduced = merge(loops.axes), merge(loops.reduced)
    return ElementLoops(axes, tuple(map(changed, loops.writes)), reduced)


def _is_dense(indices: Sequence[Affine], axes: Sequence[CountedLoop]) -> bool:
    """Whether each index moves along these axes as it would along one axis that had all their elements."""
    return all(
        (step := stride(index, axes[-1].variable)) is not None
        and stride(index, axis.variable) == step * prod(inner.most for inner in axes[at + 1 :])
        for index in indices
        for at, axis in enumerate(axes)
    )


def _is_plain(element: Element, axes: Sequence[CountedLoop]) -> bool:
    """Whether a helper can be given the element's address and a stride for each of these axes."""
    has_strides = all(stride(element.offset, axis.variable) is not None for axis in axes)
    return has_strides and not any(uses(each.value, axis) for each in element.lookups for axis in axes)


def _start(element: Element, axes: Sequence[CountedLoop]) -> Element:
    return Element(element.array, without(element.offset, *[axis.variable for axis in axes]), element.lookups)


def _stride(element: Element, axis: CountedLoop) -> Affine:
    return constant(stride(element.offset, axis.variable) or 0)


def _copy(loops: ElementLoops) -> CBlock:
    (target, source, origin, combiner), *others = loops.writes
    if others or combiner or not loops.axes or not isinstance(source, Element):
        return ()
    columns, size = loops.axes[-1], DTYPE_BITS[source.dtype] // 8
    pair = target, source
    if source.dtype != target.dtype or not all(_is_row(each, columns) for each in pair):
        return ()
    rows = [axis for axis in loops.axes[-2:-1] if all(_is_plain(each, [axis]) for each in pair)]
    arguments: list[Element | Affine] = []
    for each in pair:
        arguments += _start(each, [*rows, columns]), _stride(each, rows[0]) if rows else Affine()
    counts = rows[0].extent if rows else constant(1), columns.extent, constant(size)
    return inside(loops.axes[: -1 - len(rows)], HelperCall("copy_rows", (*arguments, *counts), origin))


def _is_row(value: Expr, axis: CountedLoop) -> bool:
    return isinstance(value, Element) and _is_plain(value, [axis]) and _stride(value, axis) == constant(1)


def _is_in_floats(write: Write) -> bool:
    return write.value.dtype == "float32"


def _matmul(loops: ElementLoops) -> CBlock:
    """A sum of products in which one factor has the result's last axes, and the other one of the rest."""
    (write,), axes, depth = loops.writes, loops.axes, loops.reduced
    match write:
        case Write(target, Call("mul", (a, b)), origin, "sum") if axes and _is_in_floats(write):
            a, b = (b, a) if uses(a, axes[-1]) else (a, b)
        case _:
            return ()
    columns: list[CountedLoop] = []
    for axis in reversed(axes):
        if uses(a, axis) or not _is_dense([target.offset], [axis, *columns]):
            break
        columns.insert(0, axis)
    rows = [axis for axis in axes if axis not in columns and not uses(b, axis)][-1:]
    is_ragged = any(axis.extent.terms for axis in depth[1:])
    if not rows or not columns or is_ragged or not _is_row(target, columns[-1]):
        return ()
    steps: list[CStep] = []
    left = _operand(a, rows, depth, origin, steps)
    right = _operand(b, depth, _widened(b, depth, columns), origin, steps)
    call = HelperCall(
        "matmul_add",
        (
            *(_start(target, [*rows, *columns]), _stride(target, rows[0])),
            *(_start(left, [*rows, *depth]), _stride(left, rows[0]), _stride(left, depth[-1])),
            *(_start(right, [*depth, *columns]), _stride(right, depth[-1]), _stride(right, columns[-1])),
            *(_span(rows), _span(columns), _span(depth)),
        ),
        origin,
    )
    return inside([axis for axis in axes if axis not in (*rows, *columns)], *steps, call)


def _operand(
    value: Expr,
    rows: Sequence[CountedLoop],
    columns: Sequence[CountedLoop],
    origin: Origin,
    steps: list[CStep],
) -> Element:
    """The value as a matrix of floats. Unless it is one already, `steps` gets the loops that write it out.

    For the image of a convolution, those loops are im2col.
    """
    axes = (*rows, *columns)
    if (
        isinstance(value, Element)
        and _is_plain(value, axes)
        and all(_is_dense([value.offset], side) for side in (rows, columns))
    ):
        return value
    matrix = _scratch("operand", axes)
    write = Write(matrix, value, origin._replace(note=f"{origin.note}: lay out an operand as a matrix"))
    steps += vectorised((ElementLoops(axes, (write,)),))
    return matrix


def _widened(
    value: Expr, depth: Sequence[CountedLoop], columns: Sequence[CountedLoop]
) -> Sequence[CountedLoop]:
    """The columns with the last at its full length, if a buffer has room for that at a ragged edge.

    Rows of a constant length are copied without a call. What lies past the edge reaches no result.
    """
    bounds = {axis.variable: (0, axis.most - 1) for axis in (*depth, *columns)}
    match value:
        case Element(array, offset, ()) if array.storage is None and bounds.keys() >= {*offset.variables()}:
            if interval(offset, bounds)[1] < prod(array.shape):
                return [*columns[:-1], columns[-1]._replace(extent=constant(columns[-1].most))]
    return columns


def _scratch(stem: str, axes: Sequence[CountedLoop]) -> Element:
    offset = Affine()
    for axis in axes:
        offset = offset.times(axis.most).plus(variable(axis.variable))
    return Element(CArray(stem, tuple(axis.most for axis in axes), "float32"), offset)


def _span(axes: Sequence[CountedLoop]) -> Affine:
    """The elements from the first to the last. At a ragged edge, that includes the unused ends of rows."""
    last = Affine()
    for axis in axes:
        last = last.times(axis.most).plus(axis.extent).plus(-1)
    return last.plus(1)


def _reduction(loops: ElementLoops) -> CBlock:
    """A compiler may not reorder a sum of floats, so it vectorises no loop that adds to one element."""
    (write,), axes, (*outer, last) = loops.writes, loops.axes, loops.reduced
    read = elements(write.value)
    is_across = (
        bool(axes) and axes[-1].most >= _SHORTEST_ROW and any(_is_row(each, axes[-1]) for each in read)
    )
    if last.most < _SHORTEST_ROW or is_across or not _is_in_floats(write):
        return (ElementLoops((*axes[:-1], *loops.reduced, *axes[-1:]), (write,)),)
    *before, folded = _row_fold(write, last)
    return inside((*axes, *outer), *before, folded)


def _row_fold(write: Write, axis: CountedLoop) -> Iterator[CStep]:
    value, combiner = write.value, write.combiner
    assert combiner is not None
    is_product = combiner == "sum" and isinstance(value, Call) and value.function == "mul"
    factors = value.args if isinstance(value, Call) and is_product and len(value.args) == 2 else (value,)
    rows = [each for each in factors if isinstance(each, Element)]
    if len(rows) < len(factors) or not all(_is_row(each, axis) for each in rows):
        rows = [_scratch("row", [axis])]
        yield ElementLoops((axis,), (Write(rows[0], value, write.origin),))
    fold = RowFold(combiner, tuple(_start(each, [axis]) for each in rows), axis.extent)
    yield ElementLoops((), (write._replace(value=fold),))
