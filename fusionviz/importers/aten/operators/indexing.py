"""Operators that read or write at indices which come from a tensor."""

from collections.abc import Callable, Collection, Mapping, Sequence
from math import inf, prod

import numpy as np

from fusionviz.importers.aten.emitter import AtenEmitter
from fusionviz.importers.aten.operators.table import OPERATORS, translates
from fusionviz.importers.aten.operators.views import expanded, move_axes, permute, repeated, sliced
from fusionviz.ir.errors import GraphError
from fusionviz.ir.tensor import integer_range
from fusionviz.ops.indexing import gather_at, gather_elements

_Write = Callable[[str, str, str], str]
"""From a tensor, the values for an operator's indices and a reduction, it gives the new tensor."""
_REDUCTIONS = {None: "none", "add": "sum", "mean": "sum", "multiply": "prod", "amax": "max", "amin": "min"}
"""Those that a scatter has under other names."""


@translates("embedding")
def _embedding(emit: AtenEmitter, table: str, indices: str, *_: object) -> str:
    return emit("gather", table, indices)


def _with_axis(emit: AtenEmitter, x: str) -> str:
    """PyTorch indexes a single number as if it had one axis."""
    return emit.reshape(x, emit.shape(x) or (1,))


def _flat(emit: AtenEmitter, x: str) -> str:
    return emit.reshape(x, [emit.tensor(x).elements])


@translates("index_select")
def _index_select(emit: AtenEmitter, x: str, dim: int, index: str) -> str:
    return emit.reshape(emit("gather", _with_axis(emit, x), _flat(emit, index), axis=dim), emit.result.shape)


@translates("gather")
def _gather(emit: AtenEmitter, x: str, dim: int, index: str, sparse_grad: bool = False) -> str:
    if not emit.result.elements:
        return emit.array(0)
    return emit.reshape(
        gather_elements(emit, _with_axis(emit, x), _with_axis(emit, index), dim), emit.result.shape
    )


@translates("take take_along_dim", is_composite=True)
def _take(emit: AtenEmitter, x: str, index: str, dim: int | None = None) -> str:
    if dim is None:
        return _index_select(emit, _flat(emit, x), 0, index)
    shape = list(emit.result.shape)
    shape[dim] = emit.shape(x)[dim]
    return _gather(emit, expanded(emit, x, shape), dim, expanded(emit, index, emit.result.shape))


@translates("one_hot", is_composite=True)
def _one_hot(emit: AtenEmitter, x: str, classes: int) -> str:
    return emit("equal", emit.reshape(x, (*emit.shape(x), 1)), emit.table("classes", np.arange(classes)))


def _run_of_each(emit: AtenEmitter, ends: str, count: int) -> str:
    """For each of `count` rows, the number of its run. `ends` says where each run stops."""
    rows = emit.table("rows", np.arange(count)[:, None])
    is_past = emit("lessorequal", sliced(emit, ends, 0, 0, -1), rows, name="is_past")
    return emit("reduce", emit.cast(is_past, "int64"), name="group", axes=[1], keepdims=False)


@translates("repeat_interleave")
def _interleave(
    emit: AtenEmitter,
    x: str,
    repeats: int | str | None = None,
    dim: int | None = None,
    output_size: int | None = None,
) -> str:
    """With one operand, which holds the counts, it repeats the positions."""
    if repeats is None:
        return _run_of_each(emit, emit("prefixsum", x, name="ends"), emit.result.elements)
    x, axis = (_flat(emit, x), 0) if dim is None else (x, emit.axis(x, dim))
    if isinstance(repeats, str) and emit.tensor(repeats).elements > 1:
        places = _run_of_each(emit, emit("prefixsum", repeats, name="ends"), emit.result.shape[axis])
        return emit("gather", x, places, axis=axis)
    counts = [1] * len(emit.shape(x))
    counts[axis] = emit.result.shape[axis] // max(emit.shape(x)[axis], 1)
    return repeated(emit, x, counts, each_element=True)


def _is_mask(emit: AtenEmitter, index: str | None) -> bool:
    return index is not None and emit.tensor(index).dtype in ("bool", "uint8")


def _indexed_axes(emit: AtenEmitter, indices: Sequence[str | None]) -> dict[int, str]:
    if any(_is_mask(emit, index) for index in indices):
        raise GraphError("it selects by a mask")
    return {axis: index for axis, index in enumerate(indices) if index}


def _to_front(emit: AtenEmitter, x: str, axes: Collection[int]) -> list[int] | None:
    """Indexed axes that are not neighbours move to the front. This is the new order, if that is so."""
    is_apart = max(axes) - min(axes) >= len(axes)
    return sorted(range(len(emit.shape(x))), key=lambda axis: axis not in axes) if is_apart else None


@translates("index _unsafe_index")
def _index(emit: AtenEmitter, x: str, indices: Sequence[str | None]) -> str:
    given = _indexed_axes(emit, indices)
    order = _to_front(emit, x, given)
    return gather_at(
        emit, permute(emit, x, order) if order else x, 0 if order else min(given), [*given.values()]
    )


@translates("index_put _unsafe_index_put")
def _index_put(
    emit: AtenEmitter, x: str, indices: Sequence[str | None], values: str, accumulate: bool = False
) -> str:
    if any(_is_mask(emit, index) for index in indices):
        return _masked_put(emit, x, indices, values, accumulate)
    return _put(emit, x, _indexed_axes(emit, indices), values, "sum" if accumulate else "none")


@translates("diagonal_scatter", is_composite=True)
def _diagonal_scatter(
    emit: AtenEmitter, x: str, new: str, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> str:
    steps = np.arange(emit.shape(new)[-1])
    rows, columns = emit.table("rows", steps + max(-offset, 0)), emit.table("columns", steps + max(offset, 0))
    moved = move_axes(emit, x, [dim1, dim2], [-2, -1])
    rank = len(emit.shape(x))
    return move_axes(
        emit, _put(emit, moved, {rank - 2: rows, rank - 1: columns}, new, "none"), [-2, -1], [dim1, dim2]
    )


def _masked_put(
    emit: AtenEmitter, x: str, indices: Sequence[str | None], values: str, accumulate: bool
) -> str:
    """A write of the same values wherever one mask is set."""
    ((axis, mask),) = ((axis, index) for axis, index in enumerate(indices) if index)
    rest = len(emit.shape(x)) - axis - len(emit.shape(mask))
    kept = emit.shape(values)[max(len(emit.shape(values)) - rest, 0) :]
    if prod(kept) != emit.tensor(values).elements:
        raise GraphError("it writes other values at each place of a mask")
    values, flags = (
        emit.reshape(values, kept),
        emit.reshape(emit.cast(mask, "bool"), (*emit.shape(mask), *[1] * rest)),
    )
    return emit.typed("where", flags, emit.typed("add", x, values, name="sum") if accumulate else values, x)


def _put(emit: AtenEmitter, x: str, given: Mapping[int, str], values: str, reduction: str) -> str:
    if order := _to_front(emit, x, given):
        moved = _put(emit, permute(emit, x, order), dict(enumerate(given.values())), values, reduction)
        return permute(emit, moved, np.argsort(order).tolist())
    shape, first, last = emit.shape(x), min(given), max(given)
    picked = np.broadcast_shapes(*map(emit.shape, given.values()))
    before, after, listed = shape[:first], shape[last + 1 :], [prod(picked), *[1] * (last - first)]
    updates = emit.reshape(expanded(emit, values, [*before, *picked, *after]), [*before, *listed, *after])
    places = [
        emit.reshape(expanded(emit, index, picked), listed + [1] * len(after)) for index in given.values()
    ]
    return emit.typed("scatter", x, updates, *places, axes=list(given), reduction=reduction)


def _combined(
    emit: AtenEmitter, write: _Write, x: str, source: str, reduce: str | None, include_self: bool
) -> str:
    """Write `source` into `x`, and combine the values that land on one element as `reduce` says."""
    reduction, dtype = _REDUCTIONS.get(reduce, str(reduce)), emit.result.dtype
    start = _with_axis(emit, x)
    if not include_self:  # The places that are written start with a value that changes nothing.
        low, high = integer_range(dtype) or ((0, 1) if dtype == "bool" else (-inf, inf))
        start = write(start, emit.operand({"sum": 0, "prod": 1, "max": low, "min": high}[reduction]), "none")
    result = write(start, source, reduction)
    if reduce == "mean":
        one, counts = emit.operand(1), expanded(emit, emit.operand(int(include_self)), emit.shape(start))
        counts = emit("max", write(counts, one, "sum"), one, name="counts")
        result = str(OPERATORS["div"](emit, result, counts, None if "float" in dtype else "floor"))
    return emit.reshape(result, emit.result.shape)


@translates("index_copy index_add index_fill index_reduce")
def _along_one_axis(
    emit: AtenEmitter,
    x: str,
    dim: int,
    index: str,
    source: str | float,
    reduce: str | None = None,
    alpha: float = 1,
    include_self: bool = True,
) -> str:
    def write(old: str, values: str, reduction: str) -> str:
        return _put(emit, old, {emit.axis(old, dim): _flat(emit, index)}, values, reduction)

    source = emit.operand(source) if alpha == 1 else emit.typed("mul", source, alpha, name="scaled")
    return _combined(emit, write, x, source, "sum" if emit.target == "index_add" else reduce, include_self)


@translates("scatter scatter_add scatter_reduce")
def _element_by_element(
    emit: AtenEmitter,
    x: str,
    dim: int,
    index: str,
    source: str | float,
    reduce: str | None = None,
    include_self: bool = True,
) -> str:
    if not emit.tensor(places := _with_axis(emit, index)).elements:
        return x

    def write(old: str, values: str, reduction: str) -> str:
        for axis, extent in enumerate(emit.shape(places) if emit.shape(values) else ()):
            values = sliced(emit, values, axis, 0, extent)
        updates = expanded(emit, values, emit.shape(places))
        return emit.typed("scatter", old, updates, places, axes=[emit.axis(old, dim)], reduction=reduction)

    reduce = "sum" if emit.target == "scatter_add" else reduce
    return _combined(emit, write, x, emit.operand(source), reduce, include_self)
