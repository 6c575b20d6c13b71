"""Operators that read or write at indices which come from a tensor."""

from collections.abc import Sequence
from math import prod

import numpy as np

from fusionviz.importers.aten.emitter import AtenEmitter
from fusionviz.importers.aten.operators.table import Translation, translates
from fusionviz.importers.aten.operators.views import expanded, permute, sliced
from fusionviz.ir.errors import GraphError
from fusionviz.ops.indexing import gather_at, gather_elements


@translates("embedding")
def _embedding(emit: AtenEmitter, table: str, indices: str, *_: object) -> str:
    return emit("gather", table, indices)


@translates("index_select")
def _index_select(emit: AtenEmitter, x: str, dim: int, index: str) -> str:
    return emit("gather", x, emit.reshape(index, [emit.tensor(index).elements]), axis=dim)


@translates("gather")
def _gather(emit: AtenEmitter, x: str, dim: int, index: str, sparse_grad: bool = False) -> str:
    return gather_elements(emit, x, index, dim)


def _indexed_axes(emit: AtenEmitter, indices: Sequence[str | None]) -> dict[int, str]:
    given = {axis: index for axis, index in enumerate(indices) if index}
    if any(emit.tensor(index).dtype in ("bool", "uint8") for index in given.values()):
        raise GraphError("it selects by a mask")
    return given


@translates("index _unsafe_index")
def _index(emit: AtenEmitter, x: str, indices: Sequence[str | None]) -> str:
    given = _indexed_axes(emit, indices)
    if max(given) - (first := min(given)) >= len(given):  # Axes that are not neighbours move to the front.
        x, first = permute(emit, x, sorted(range(len(emit.shape(x))), key=lambda axis: axis not in given)), 0
    return gather_at(emit, x, first, list(given.values()))


@translates("index_put _unsafe_index_put")
def _index_put(
    emit: AtenEmitter, x: str, indices: Sequence[str | None], values: str, accumulate: bool = False
) -> str:
    given, shape = _indexed_axes(emit, indices), emit.shape(x)
    if (last := max(given)) - (first := min(given)) >= len(given):
        raise GraphError("its indexed axes are not neighbours")
    picked = np.broadcast_shapes(*map(emit.shape, given.values()))
    before, after, listed = shape[:first], shape[last + 1 :], [prod(picked), *[1] * (last - first)]
    updates = emit.reshape(expanded(emit, values, [*before, *picked, *after]), [*before, *listed, *after])
    places = [
        emit.reshape(expanded(emit, index, picked), listed + [1] * len(after)) for index in given.values()
    ]
    return emit.typed(
        "scatter", x, updates, *places, axes=list(given), reduction="sum" if accumulate else "none"
    )


def _along_one_axis(*, accumulate: bool) -> Translation:
    def translate(emit: AtenEmitter, x: str, dim: int, index: str, source: str) -> str:
        return _index_put(emit, x, [*[None] * emit.axis(x, dim), index], source, accumulate)

    return translate


def _element_by_element(reduction: str) -> Translation:
    def translate(emit: AtenEmitter, x: str, dim: int, index: str, source: str | float) -> str:
        if isinstance(source, str):
            for axis, extent in enumerate(emit.shape(index)):
                source = sliced(emit, source, axis, 0, extent)
        updates = expanded(emit, emit.operand(source), emit.shape(index))
        return emit.typed("scatter", x, updates, index, axes=[emit.axis(x, dim)], reduction=reduction)

    return translate


translates("index_copy")(_along_one_axis(accumulate=False))
translates("index_add")(_along_one_axis(accumulate=True))
translates("scatter")(_element_by_element("none"))
translates("scatter_add")(_element_by_element("sum"))
