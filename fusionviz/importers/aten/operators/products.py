"""Matmuls in all their forms."""

from collections.abc import Sequence
from math import prod
from string import ascii_letters
from typing import Any

from fusionviz.importers.aten.emitter import AtenEmitter
from fusionviz.importers.aten.operators.table import translates
from fusionviz.importers.aten.program import TorchName
from fusionviz.ir.errors import GraphError
from fusionviz.ir.tensor import DTYPE_BITS
from fusionviz.ops.broadcast import broadcasts_to
from fusionviz.ops.einsum import einsum


def factor(emit: AtenEmitter, x: str) -> str:
    """Under autocast, the graph shows only the result's narrower type. The product runs in that type."""
    given, wanted = emit.tensor(x).dtype, emit.result.dtype
    return emit.cast(x, wanted) if "float" in given and DTYPE_BITS[given] > DTYPE_BITS[wanted] else x


def _untransposed(emit: AtenEmitter, x: str) -> tuple[str, bool]:
    """A matmul reads through a swap of the last two axes, as a library's does."""
    axes = tuple(range(len(emit.shape(x))))
    if (op := emit.ops.get(x)) and op.kind == "transpose" and op.attrs["perm"] == axes[:-2] + axes[:-3:-1]:
        return factor(emit, op.inputs[0]), True
    return factor(emit, x), False


def _product(emit: AtenEmitter, left: str, right: str, *bias: str, **attrs: Any) -> str:
    (a, transpose_a), (b, transpose_b) = _untransposed(emit, left), _untransposed(emit, right)
    attrs = {"dtype": emit.result.dtype, "transpose_a": transpose_a, "transpose_b": transpose_b, **attrs}
    return emit("matmul", a, b, *bias, **attrs)


@translates("matmul linalg_matmul mm bmm mv dot vdot _int_mm")
def _matmul(emit: AtenEmitter, left: str, right: str, out_dtype: TorchName | None = None) -> str:
    return _product(emit, left, right)


@translates("addmm baddbmm addmv")
def _add_matmul(
    emit: AtenEmitter,
    bias: str,
    left: str,
    right: str,
    out_dtype: TorchName | None = None,
    beta: float = 1,
    alpha: float = 1,
) -> str:
    if "float" not in emit.result.dtype:
        alpha, beta = int(alpha), int(beta)
    scales = {name: value for name, value in (("alpha", alpha), ("beta", beta)) if value != 1}
    return _product(emit, left, right, *([bias] if beta else []), **scales)


@translates("_addmm_activation", is_composite=True)
def _activated_matmul(
    emit: AtenEmitter, bias: str, left: str, right: str, use_gelu: bool = False, **scales: Any
) -> str:
    return emit.typed("gelu" if use_gelu else "relu", _add_matmul(emit, bias, left, right, **scales))


@translates("addbmm", is_composite=True)
def _add_summed_matmuls(emit: AtenEmitter, bias: str, left: str, right: str, **scales: Any) -> str:
    """The batch becomes part of the depth."""
    (batch, rows, depth), columns = emit.shape(left), emit.shape(right)[-1]
    left = emit.reshape(emit("transpose", left, name="rows", perm=[1, 0, 2]), (rows, batch * depth))
    return _add_matmul(emit, bias, left, emit.reshape(right, (batch * depth, columns)), **scales)


@translates("linear")
def linear(emit: AtenEmitter, x: str, weight: str, bias: str | None = None) -> str:
    return emit.typed(
        "matmul", factor(emit, x), factor(emit, weight), *filter(None, [bias]), transpose_b=True
    )


@translates("linalg_multi_dot chain_matmul", is_composite=True)
def _chain(emit: AtenEmitter, factors: list[str]) -> str:
    """Like PyTorch, it multiplies in the order that takes the fewest MACs."""
    sizes = [prod(emit.shape(factors[0])[:-1]), *[emit.shape(each)[0] for each in factors[1:]]]
    sizes.append(prod(emit.shape(factors[-1])[1:]))
    best = {(at, at + 1): (0, 0) for at in range(len(factors))}
    for start, stop in ((at, at + n) for n in range(2, len(sizes)) for at in range(len(sizes) - n)):
        best[start, stop] = min(
            (best[start, cut][0] + best[cut, stop][0] + sizes[start] * sizes[cut] * sizes[stop], cut)
            for cut in range(start + 1, stop)
        )

    def multiplied(start: int, stop: int) -> str:
        cut = best[start, stop][1]
        return _product(emit, multiplied(start, cut), multiplied(cut, stop)) if cut else factors[start]

    return multiplied(0, len(factors))


@translates("_weight_int8pack_mm", is_composite=True)
def _quantized_linear(emit: AtenEmitter, x: str, weight: str, scales: str) -> str:
    return emit.typed(
        "mul", emit("matmul", x, weight, name="product", transpose_b=True, dtype="float32"), scales
    )


@translates("_scaled_mm", is_composite=True)
def _scaled_matmul(
    emit: AtenEmitter,
    left: str,
    right: str,
    left_scale: str,
    right_scale: str,
    bias: str | None = None,
    *rest: Any,
) -> str:
    """The scales are single numbers, or one for each row and one for each column."""
    if not all(broadcasts_to(emit.shape(each), emit.result.shape) for each in (left_scale, right_scale)):
        raise GraphError("it has a scale for each block")
    if rest and rest[0]:
        raise GraphError("it scales its result")
    product = _product(emit, left, right, name="product", dtype="float32")
    if bias is None:
        return emit.typed("mul", product, left_scale, right_scale)
    return emit.typed("add", emit("mul", product, left_scale, right_scale, name="scaled"), bias)


@translates("_grouped_mm")
def _grouped_matmul(
    emit: AtenEmitter,
    rows: str,
    experts: str,
    ends: str | None = None,
    bias: str | None = None,
    dtype: object = None,
) -> str:
    """Each run of rows is multiplied by its own expert. `ends` says where each run stops.

    The runs are not known, so the rows are taken to reach as many experts as they can. No ordinary op reads
    each of those just once, so the product is opaque.
    """
    if ends is None and bias is None:
        return _product(emit, rows, experts)
    (count, depth), (groups, _, columns) = emit.shape(rows), emit.shape(experts)
    if ends is None or bias:
        raise GraphError("it has a bias")
    weights, is_transposed = _untransposed(emit, experts)
    attrs = {"macs": count * depth * columns, "read_shares": [1, min(count / groups, 1), 1]}
    return emit.opaque(emit.target, [rows, weights, ends], emit.result, transpose_b=is_transposed, **attrs)


@translates("_scaled_grouped_mm _scaled_grouped_mm_v2")
def _scaled_grouped_matmul(emit: AtenEmitter, rows: str, experts: str, *rest: Any, **_: object) -> str:
    """Like `_grouped_mm`, with scales. It can be priced, but not run."""
    (count, depth), (groups, _depth, columns) = emit.shape(rows), emit.shape(experts)
    others = [x for each in rest for x in (each if isinstance(each, list) else [each]) if isinstance(x, str)]
    attrs = {"macs": count * depth * columns, "read_shares": [1, min(count / groups, 1)]}
    return emit.opaque(emit.target, [rows, _untransposed(emit, experts)[0], *others], emit.result, **attrs)


@translates("einsum")
def _einsum(emit: AtenEmitter, equation: str, tensors: Sequence[str], path: object = None) -> str:
    return einsum(emit, equation, [factor(emit, each) for each in tensors])


@translates("tensordot", is_composite=True)
def _tensordot(emit: AtenEmitter, left: str, right: str, left_dims: list[int], right_dims: list[int]) -> str:
    first, second = (
        ascii_letters[: len(emit.shape(left))],
        list(ascii_letters[::-1][: len(emit.shape(right))]),
    )
    for own, other in zip(left_dims, right_dims, strict=True):
        if emit.shape(left)[own] == emit.shape(right)[other]:  # Otherwise one is 1, and each is summed alone.
            second[other] = first[own]
    summed = {first[dim] for dim in left_dims} | {second[dim] for dim in right_dims}
    kept = "".join(each for each in (*first, *second) if each not in summed)
    return _einsum(emit, f"{first},{''.join(second)}->{kept}", [left, right])


@translates("inner", is_composite=True)
def _inner(emit: AtenEmitter, left: str, right: str) -> str:
    dims = [-1] if emit.shape(left) and emit.shape(right) else []
    return _tensordot(emit, left, right, dims, dims)


@translates("bilinear", is_composite=True)
def _bilinear(emit: AtenEmitter, left: str, right: str, weight: str, bias: str | None = None) -> str:
    product = _einsum(emit, "...i,oij,...j->...o", [left, weight, right])
    return emit.typed("add", product, bias) if bias else product


@translates("_trilinear", is_composite=True)
def _trilinear(emit: AtenEmitter, *arguments: Any) -> str:
    """Each of three operands lacks the axes in its own list. A fourth list has those that are summed."""
    letters = ascii_letters[: len(emit.shape(arguments[0])) + len(arguments[3])]
    *terms, kept = ("".join(x for at, x in enumerate(letters) if at not in axes) for axes in arguments[3:7])
    return _einsum(emit, f"{','.join(terms)}->{kept}", arguments[:3])


@translates("outer ger")
def _outer(emit: AtenEmitter, column: str, row: str) -> str:
    return emit.typed("mul", emit.reshape(column, [*emit.shape(column), 1]), row)
