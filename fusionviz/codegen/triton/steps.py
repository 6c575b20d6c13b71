"""Cuts a reduction into steps that a GPU's registers hold, where the nest takes it in one."""

from math import gcd, prod
from typing import NamedTuple

from fusionviz.codegen.triton.dtypes import StoredTypes
from fusionviz.codegen.triton.expressions import Expressions
from fusionviz.codegen.triton.products import LONGEST_FLOAT8_SUM, SHORTEST_DOT
from fusionviz.codegen.triton.scope import Indices, Scope
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.op import Op
from fusionviz.ir.scalar import Call, Expr, identity
from fusionviz.ir.tensor import DTYPE_BITS
from fusionviz.loopir.affine import Affine, constant, variable
from fusionviz.loopir.nodes import Fold, Piecewise, Produce, Range, Within
from fusionviz.tiling.batch import power_of_two

_CONVOLUTION_STEP = 32
"""Each element of a step has an address of its own, since a window's taps are not side by side."""
_SHORTEST_STEP, _LONGEST_DOT = 32, 1024
"""The compiler unrolls a dot, so a long one spills. The limit is halved if its loads are not pipelined."""
_MOST_VECTOR_PRODUCTS = 64 * 64 * 32
"""Rows × columns × depth of the largest dot that the registers hold without matrix units."""
_MOST_POOLED_TAPS = 32
"""A larger window is most of its image, and is reduced as one block."""


class SteppedFold(NamedTuple):
    loop: Range
    fold: Fold
    """Over the terms of one step, which lie along one axis."""
    derived: Indices
    """The variables of the original fold, in terms of that axis."""


def in_steps(scope: Scope, op: Op, fold: Fold, deepest: int | None, step: str) -> SteppedFold | None:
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
    return SteppedFold(loop, Fold(fold.combiner, body, (terms,)), derived)


def deepest_dot(
    produce: Produce,
    fold: Fold,
    scope: Scope,
    expressions: Expressions,
    types: StoredTypes,
    hardware: Hardware,
) -> int | None:
    """The most terms that one `tl.dot` of a contraction may take. None if it is a plain sum of products."""
    op, shape, terms = produce.op, produce.target.shape, scope.longest(fold.over[0])
    direct, all_read = (expressions.leaves(fold.body, through_formulas=each) for each in (False, True))
    if types.of_product(op) in ("float64", *["float32"] * (not hardware.tf32)):
        # Without matrix units, a thread holds its rows and columns of both factors in registers.
        is_plain = op.kind == "matmul" and direct <= expressions.origins.keys()
        longest = min(_MOST_VECTOR_PRODUCTS // prod(map(power_of_two, shape)), 64) if is_plain else 0
        return max(longest, SHORTEST_DOT) if prod(shape) > max(shape, default=1) else None
    if op.kind == "matmul" and op.attrs.get("scaled") == "float8":
        return _scale_block(types.typed, op)
    if prod(shape) < SHORTEST_DOT:
        return None
    is_in_loop = any(name.startswith("k") for name in scope.simplified(fold.over[0].start).variables())
    limits = [_LONGEST_DOT if is_in_loop and direct <= expressions.origins.keys() else _LONGEST_DOT // 2]
    # An input that is kept wider than it is priced must not take more shared memory for that.
    wholes = [expressions.origins[each] for each in all_read & expressions.origins.keys()]
    widening = max((DTYPE_BITS[types.of_buffer(x)] // DTYPE_BITS[x.tensor.dtype] for x in wholes), default=1)
    if op.kind == "matmul" and widening > 1:
        limits.append(max(power_of_two(terms) // power_of_two(widening), _SHORTEST_STEP))
    if op.kind == "matmul" and len(wholes) == len(all_read) and (size := terms & -terms) >= _SHORTEST_STEP:
        limits.append(size)  # Three steps of 64 spare the matrix units the padding of 192 terms to 256.
    return min(limits)


def _scale_block(graph: Graph, op: Op) -> int:
    """The terms that share one scale for each row and each column."""
    blocks = []
    for name in op.inputs[:2]:
        while name in graph.op and graph.op[name].kind == "reshape":
            name = graph.op[name].inputs[0]
        blocks.append(graph.tensor[name].shape[-1])
    return gcd(*blocks, LONGEST_FLOAT8_SUM)
