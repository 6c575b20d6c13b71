"""Needs of ops whose result was declared, as in a node list: operands may be missing or ill-shaped."""

from collections.abc import Iterator, Sequence

from fusionviz.cost.needs import Need, Task, broadcast_operand, in_proportion
from fusionviz.cost.regions import Region, Span
from fusionviz.ir.op import Op
from fusionviz.ir.op_table import NORMALIZE, POINTWISE, REDUCE, TRANSPOSE
from fusionviz.ir.shapes import broadcasts_to
from fusionviz.ir.tensor import Shape


def suits(op: Op, operand: int, shapes: Sequence[Shape]) -> bool:
    """Whether an operand has a shape that the op's usual rule can read."""
    shape, result = shapes[operand], op.result.shape
    if op.access.contracts and operand == 0:
        return bool(shape) and shape[:-1] == result[:-1]
    if op.access.contracts and operand == 1:
        return (
            shape[-2:] == (op.terms, *result[-1:])
            and len(shape) > 1
            and broadcasts_to(shape[:-2], result[:-2])
        )
    if op.access is REDUCE:
        return operand == 0 and bool(shape) and result in (shape[:-1], (*shape[:-1], 1))
    if op.access is TRANSPOSE:
        return shape == result[:-2] + result[-2:][::-1]
    return (op.access.contracts or op.access in (POINTWISE, NORMALIZE)) and broadcasts_to(shape, result)


def declared_needs(task: Task) -> Iterator[Need]:
    op, nest, spans = task.op, task.region.nest, task.region.spans
    inner, depth = nest, Span(0, op.terms)
    if op.access.contracts:
        axes = range(len(spans))
        task.row_axes, task.column_axes = axes[-2:-1], axes[-1:]
    if op.access.contracts or (op.access is REDUCE and task.shapes and suits(op, 0, task.shapes)):
        inner, depth = task.step_through(nest, op.terms)
    for operand, shape in enumerate(task.shapes):
        if not suits(op, operand, task.shapes):
            yield in_proportion(task, operand)
        elif operand == 0 and (op.access.contracts or op.access is REDUCE):
            yield Need(0, Region(inner, (*spans[: len(shape) - 1], depth)), depth_key=depth.key)
        elif operand == 1 and op.access.contracts:
            batch = zip(spans[len(spans) - len(shape) : -2], shape[:-2], strict=False)
            leading = (Span(0, 1) if extent == 1 else span for span, extent in batch)
            yield Need(1, Region(inner, (*leading, depth, spans[-1])))
        elif op.access is TRANSPOSE:
            yield Need(operand, Region(nest, spans[:-2] + spans[-2:][::-1]), exact=True)
        else:
            yield broadcast_operand(task, operand)
