"""Cuts a reduction into steps that a GPU's registers hold, where the nest takes it in one."""

from math import gcd, prod
from typing import NamedTuple

from fusionviz.codegen.triton.dtypes import StoredTypes
from fusionviz.codegen.triton.products import LONGEST_FLOAT8_SUM, SHORTEST_DOT
from fusionviz.codegen.triton.scope import Indices, Scope
from fusionviz.ir.op import Op
from fusionviz.ir.scalar import Call, Expr, identity
from fusionviz.loopir.affine import Affine, constant, variable
from fusionviz.loopir.nodes import Fold, Piecewise, Produce, Range, Within

_CONVOLUTION_STEP = 32
"""Each element of a step has an address of its own, since a window's taps are not side by side."""
_LONGEST_DOT = 1024
"""The compiler unrolls a dot, and a longer one spills its factors."""
_MOST_POOLED_TAPS = 32
"""A larger window is most of its image, and is reduced as one block."""


class Steps(NamedTuple):
    loop: Range
    fold: Fold
    """Over the terms of one step, which lie along one axis."""
    derived: Indices
    """The variables of the original fold, in terms of that axis."""


def in_steps(scope: Scope, op: Op, fold: Fold, deepest: int | None, step: str) -> Steps | None:
    """A convolution becomes an implicit GEMM. `step` is the new loop's variable."""
    sizes = [scope.longest(each) for each in fold.over]
    has_window = prod(sizes[op.kind == "conv2d" :]) > 1
    if op.kind == "conv2d" and has_window:
        size = (
            min(deepest or _CONVOLUTION_STEP, _CONVOLUTION_STEP)
            if op.result.shape[1] > op.attrs["group"]
            else 1
        )
    elif op.kind in ("maxpool", "avgpool") and 1 < prod(sizes) <= _MOST_POOLED_TAPS:
        size = 1
    elif deepest and deepest < prod(sizes):
        size = deepest
    else:
        return None
    first = fold.over[0]
    start, total = variable(step).times(size), first.stop.plus(first.start, -1).times(prod(sizes[1:]))
    terms, derived = Range(first.variable, start, start.plus(size).apply("min", total)), {}
    for at, each in enumerate(fold.over):
        index = variable(terms.variable).apply("//", prod(sizes[at + 1 :]))
        derived[each.variable] = each.start.plus(index.apply("%", sizes[at]) if at else index)
    loop = Range(step, Affine(), constant(-(-prod(sizes) // size)))
    # Where the depth slices a window, the last slice may be shorter.
    inside = tuple(
        Within(variable(each.variable).plus(each.stop, -1), -size, 0)
        for each, size in zip(fold.over[1:], sizes[1:], strict=True)
        if scope.simplified(each.stop.plus(each.start, -1)).terms
    )

    def masked(value: Expr) -> Expr:
        return Piecewise(((inside, value),), identity(fold.combiner, value.dtype)) if inside else value

    body = fold.body
    body = body.mapped(masked) if isinstance(body, Call) and op.access.contracts else masked(body)
    return Steps(loop, Fold(fold.combiner, body, (terms,)), derived)


def deepest_dot(produce: Produce, types: StoredTypes, *, tf32: bool) -> int | None:
    """The most terms that one `tl.dot` of an op may take. None if there is no limit."""
    op, graph = produce.op, types.typed
    if types.of_product(op) in ("float64", *["float32"] * (not tf32)):
        # Without matrix units, a thread holds its rows and columns of both factors in registers.
        is_matrix = prod(produce.target.shape) > max(produce.target.shape, default=1)
        return SHORTEST_DOT if is_matrix else None
    if op.kind != "matmul" or op.attrs.get("scaled") != "float8":
        return _LONGEST_DOT if op.access.contracts and prod(produce.target.shape) >= SHORTEST_DOT else None
    blocks = []  # Each step has one scale for each row and each column.
    for name in op.inputs[:2]:
        while name in graph.op and graph.op[name].kind == "reshape":
            name = graph.op[name].inputs[0]
        blocks.append(graph.tensor[name].shape[-1])
    return gcd(*blocks, LONGEST_FLOAT8_SUM)
