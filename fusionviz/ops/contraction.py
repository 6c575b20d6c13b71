"""Matmul, and the parts of a contraction that a convolution shares: zero points and biases."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusionviz.ir.attributes import AttributeReader, Parameter, number
from fusionviz.ir.definition import Access, Family, Inferred, OpDefinition, define
from fusionviz.ir.dtypes import exact_matmul
from fusionviz.ir.errors import GraphError, ShapeMismatchError
from fusionviz.ir.index_map import Index, IndexMap, broadcast_indices
from fusionviz.ir.op import Op
from fusionviz.ir.scalar import Expr, Operand, Reduce, Scalar, call, where
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import DTYPE_BITS, Shape
from fusionviz.ops.broadcast import broadcast, broadcast_map, check_broadcast
from fusionviz.ops.reduction import OnlineSoftmax

K = Index(reduction=0)


def _matmul_shape(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    left, right = shapes[:2]
    if not left or not right:
        raise GraphError("a matmul cannot take a scalar")
    if attrs.flag("transpose_a", False):
        left = left[:-2] + left[-2:][::-1]
    if attrs.flag("transpose_b", False):
        right = right[:-2] + right[-2:][::-1]
    depth = right[-2] if len(right) > 1 else right[0]
    if left[-1] != depth:
        raise ShapeMismatchError(f"cannot multiply {list(left)} by {list(right)}: {left[-1]} is not {depth}")
    result = broadcast([left[:-2], right[:-2]]) + left[-2:-1] + (right[-1:] if len(right) > 1 else ())
    check_broadcast(shapes[2:], result)
    if attrs.has("macs"):
        attrs.integer("macs", 0, least=0)
    if attrs.has("scaled"):
        attrs.choice("scaled", DTYPE_BITS, "float8")
    return Inferred(result, depth)


def _matmul_map(op: Op, shapes: Sequence[Shape]) -> IndexMap:
    left, right, *extras = shapes
    result = op.result.shape
    # A vector on the left gives the result no row axis, and a vector on the right no column axis.
    first_column = len(result) - (len(right) > 1)
    first_row = first_column - (len(left) > 1)
    rows, columns = range(first_row, first_column), range(first_column, len(result))
    m, n = tuple(map(Index, rows)), tuple(map(Index, columns))
    a = (K, *m) if op.attrs["transpose_a"] else (*m, K)
    b = (*n, K) if op.attrs["transpose_b"] else (K, *n)
    if first_row:
        a, b = broadcast_indices(left[:-2], first_row) + a, broadcast_indices(right[:-2], first_row) + b
    operands = (a, b, *[broadcast_map(shape, result) for shape in extras])
    return IndexMap(operands, (op.terms,), 1, rows, columns)


MATMUL = Access(Family.CONTRACTION, _matmul_shape, _matmul_map, contracts=True, typed_operands=2)


def contract(op: Op, left: Operand, right: Expr, *extras: Expr) -> Scalar:
    """The formula of a matmul or convolution. `extras` are biases, or the zero points of integers."""
    zeros = _zero_points(op, extras)
    a = left.padded(zeros[0]) - zeros[0] if 0 in zeros else left
    b = right - zeros[1] if 1 in zeros else right
    return _with_biases(op, Reduce("sum", "sum", a * b), extras)


def contract_online(
    op: Op, scores: Operand, right: Expr, *extras: Expr, is_guarded: bool, is_safe: bool
) -> Scalar:
    """As `contract`, where the left operand is the softmax of `scores`, which is applied along the way.

    If it `is_guarded`, a row whose softmax is NaN counts as zeros. If it `is_safe`, only a row of −∞ does.
    """
    zeros, softmax = _zero_points(op, extras), OnlineSoftmax(scores)
    b = right - zeros[1] if 1 in zeros else right
    result = softmax.sum("weighted", softmax.weight * b) / softmax.total
    if is_guarded:
        result = where(softmax.total > 0, result, 0)
    elif is_safe:
        result = where(call("eq", softmax.total, 0), 0, result)
    return _with_biases(op, result, extras)


def _zero_points(op: Op, extras: Sequence[Expr]) -> dict[int, Expr]:
    return dict(zip(op.parameters["zero_points"] or (), extras, strict=False))


def _with_biases(op: Op, product: Expr, extras: Sequence[Expr]) -> Scalar:
    alpha, beta = op.parameters.get("alpha", 1), op.parameters.get("beta", 1)
    result = product if alpha == 1 else alpha * product
    for bias in extras if op.parameters["zero_points"] is None else ():
        result += bias if beta == 1 else beta * bias
    return result


def contract_reference(
    op: Op, product: Callable[[Array, Array], Array], a: Array, b: Array, *extras: Array
) -> Any:
    """`product` is the plain matmul or convolution. Zero points are applied by expanding (a − za)(b − zb)."""
    result, sides = product(a, b), op.parameters["zero_points"]
    factors = (op.parameters.get(name, 1) for name in ("alpha", "beta"))
    alpha, beta = (int(each) if each % 1 == 0 and abs(each) < 2**31 else each for each in factors)
    if sides is None:
        return alpha * result + beta * sum(extras) if extras else alpha * result
    za, zb = (dict(zip(sides, extras, strict=False)).get(side, 0) for side in (0, 1))
    ones_a, ones_b = np.ones_like(a), np.ones_like(b)
    result = result - za * product(ones_a, b) - zb * product(a, ones_b) + za * zb * product(ones_a, ones_b)
    return alpha * result


def _matmul_reference(op: Op, a: Array, b: Array, *extras: Array) -> Any:
    a = a.mT if op.attrs["transpose_a"] and a.ndim > 1 else a
    b = b.mT if op.attrs["transpose_b"] and b.ndim > 1 else b
    return contract_reference(op, exact_matmul, a, b, *extras)


def _sides(value: Any) -> tuple[int, ...]:
    if not set(value) <= {0, 1}:
        raise ValueError
    return tuple(map(int, value))


ZERO_POINTS = {"zero_points": Parameter(_sides, None, "a list of 0 (the left operand) and 1 (the right)")}

# fmt: off
define(
    OpDefinition("matmul", MATMUL, 2, contract, _matmul_reference, (2, 4),
                 {"alpha": number(1.0), "beta": number(1.0), **ZERO_POINTS},
                 aliases=("gemm", "linear"), aten="matmul"),
)
# fmt: on
