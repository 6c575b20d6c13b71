"""Operators that make constants."""

import numpy as np

from fusionviz.importers.aten.emitter import AtenEmitter
from fusionviz.importers.aten.operators.table import translates
from fusionviz.importers.masks import MOST_ELEMENTS
from fusionviz.ir.errors import GraphError
from fusionviz.ir.tensor import Band


@translates("zeros zeros_like new_zeros zero empty empty_like new_empty empty_strided empty_permuted")
def _zeros(emit: AtenEmitter, *_: object) -> str:
    return emit.array(0)


@translates("ones ones_like new_ones")
def _ones(emit: AtenEmitter, *_: object) -> str:
    return emit.array(1)


@translates("full full_like new_full scalar_tensor")
def _full(emit: AtenEmitter, *arguments: float) -> str:
    return emit.array(arguments[-1])


@translates("arange")
def _arange(emit: AtenEmitter, first: float, end: float | None = None, step: float = 1) -> str:
    return _iota(emit, emit.result.elements, start=0 if end is None else first, step=step)


@translates("iota")
def _iota(emit: AtenEmitter, length: int, *, start: float, step: float) -> str:
    if length > MOST_ELEMENTS:
        raise GraphError("it is too long to compute in advance")
    return emit.array(start + step * np.arange(length))


@translates("linspace")
def _linspace(emit: AtenEmitter, start: float, end: float, steps: int) -> str:
    if "float" not in emit.result.dtype:
        raise GraphError("it rounds to integers")
    return _iota(emit, steps, start=float(start), step=(end - start) / max(steps - 1, 1))


@translates("eye")
def _eye(emit: AtenEmitter, *_: int) -> str:
    return emit.array(Band(0, 0, 1, 0).values(emit.result.shape))
