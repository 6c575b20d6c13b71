"""Inputs, weights, and tensors that are filled with known values."""

from math import ceil
from typing import Any

from fusionviz.importers.aten.program import TorchName
from fusionviz.importers.typed.functions.arguments import integers, type_name
from fusionviz.importers.typed.functions.table import FUNCTIONS, AtenCall, function
from fusionviz.importers.typed.tracer import Traced


@function("randn rand empty")
def _input(call: AtenCall, *size: Any, dtype: TorchName | None = None, requires_grad: bool = False) -> Traced:
    return call.tracer.source(integers(size), type_name(dtype, "float32"))


@function("randint")
def _integer_input(
    call: AtenCall, *range_and_size: Any, size: Any = None, dtype: TorchName | None = None
) -> Traced:
    return call.tracer.source(integers([size or range_and_size[-1]]), type_name(dtype, "int64"))


@function("Parameter")
def _weight(call: AtenCall, data: Traced, requires_grad: bool = True) -> Traced:
    data.is_read = True
    return call.tracer.source(data.shape, data.dtype, is_weight=True)


@function("zeros ones")
def _filled(call: AtenCall, *size: Any, dtype: TorchName | None = None) -> Any:
    return call(shape=integers(size), dtype=dtype or "float32")


@function("full")
def _full(call: AtenCall, size: Any, fill_value: float, *, dtype: TorchName | None = None) -> Any:
    own = {bool: "bool", int: "int64", float: "float32"}[type(fill_value)]
    return call(fill_value, shape=integers([size]), dtype=dtype or own)


@function("randn_like rand_like empty_like zeros_like ones_like full_like")
def _like(call: AtenCall, input: Traced, *value: float, dtype: TorchName | None = None) -> Any:
    name = call.name.removesuffix("_like")
    return FUNCTIONS[name](call.to(name), input.shape, *value, dtype=dtype or TorchName(input.dtype))


@function("arange")
def _arange(
    call: AtenCall, start: float, end: float | None = None, step: float = 1, *, dtype: TorchName | None = None
) -> Any:
    start, end = (0, start) if end is None else (start, end)
    own = "float32" if float in map(type, (start, end, step)) else "int64"
    return call(start, end, step, shape=[ceil((end - start) / step)], dtype=dtype or own)


@function("tril triu")
def _triangle(call: AtenCall, input: Traced, diagonal: int = 0) -> Any:
    return call(input, *integers([diagonal]))
