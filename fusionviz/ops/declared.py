"""Index maps of ops whose result is declared, as in a node list. Operands may be missing or ill-shaped."""

from collections.abc import Sequence

from fusionviz.ir.index_map import IndexMap, Layout, OperandMap, broadcast_indices, result_indices
from fusionviz.ir.op import Op
from fusionviz.ir.tensor import Shape
from fusionviz.ops.broadcast import broadcast_map, broadcasts_to
from fusionviz.ops.contraction import K
from fusionviz.ops.elementwise import POINTWISE
from fusionviz.ops.reduction import NORMALIZE, REDUCE
from fusionviz.ops.view import TRANSPOSE


def declared_map(op: Op, shapes: Sequence[Shape]) -> IndexMap:
    operands = tuple(_operand_map(op, position, shape) for position, shape in enumerate(shapes))
    axes = range(len(op.result.shape))
    if op.access.contracts:
        return IndexMap(operands, (op.terms,), tiled=1, rows=axes[-2:-1], columns=axes[-1:])
    if op.access is REDUCE:
        is_indexed = bool(shapes) and operands[0] is not Layout.PROPORTIONAL
        return IndexMap(operands, (op.terms,), tiled=int(is_indexed))
    return IndexMap(operands, normalized=tuple(axes[-1:]) if op.access is NORMALIZE else ())


def _operand_map(op: Op, position: int, shape: Shape) -> OperandMap:
    """The op's usual access if the operand's shape suits it, and otherwise a read in proportion."""
    result, same = op.result.shape, result_indices(len(op.result.shape))
    if op.access.contracts and position == 0:
        if shape and shape[:-1] == result[:-1]:
            return (*same[: len(shape) - 1], K)
    elif op.access.contracts and position == 1:
        is_k_by_n = len(shape) > 1 and shape[-2:] == (op.terms, *result[-1:])
        if is_k_by_n and broadcasts_to(shape[:-2], result[:-2]):
            return (*broadcast_indices(shape[:-2], max(len(result) - 2, 0)), K, same[-1])
    elif op.access is REDUCE:
        if position == 0 and shape and result in (shape[:-1], (*shape[:-1], 1)):
            return (*same[: len(shape) - 1], K)
    elif op.access is TRANSPOSE:
        if shape == result[:-2] + result[-2:][::-1]:
            return same[:-2] + same[-2:][::-1]
    elif (op.access.contracts or op.access in (POINTWISE, NORMALIZE)) and broadcasts_to(shape, result):
        return broadcast_map(shape, result)
    return Layout.PROPORTIONAL
