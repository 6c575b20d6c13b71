"""Reductions, softmaxes and norms."""

from typing import Any, NamedTuple

from fusionviz.importers.aten.program import TorchName
from fusionviz.importers.typed.functions.arguments import checked_axes, checked_axis, fractional, integers
from fusionviz.importers.typed.functions.arithmetic import binary
from fusionviz.importers.typed.functions.table import AtenCall, function
from fusionviz.importers.typed.tracer import Traced
from fusionviz.ir.dtypes import is_float
from fusionviz.ir.errors import GraphError


class Extremes(NamedTuple):
    values: Traced
    indices: Traced


@function("sum prod mean amax amin logsumexp argmax argmin any all")
def _reduce(
    call: AtenCall, input: Traced, dim: Any = None, keepdim: bool = False, *, dtype: TorchName | None = None
) -> Any:
    whole = input.dtype if is_float(input.dtype) else "int64"
    own = {"sum": whole, "prod": whole, "argmax": "int64", "argmin": "int64", "any": "bool", "all": "bool"}
    own |= dict.fromkeys(("mean", "logsumexp"), fractional(input.dtype))
    return call(input, checked_axes(input, dim), keepdim, dtype=dtype or own.get(call.name))


@function("max min")
def _extreme(call: AtenCall, input: Traced, dim: Any = None, keepdim: bool = False) -> Any:
    if isinstance(dim, Traced):
        return binary(call.to(f"{call.name}imum"), input, dim)
    if dim is None:
        return _reduce(call.to(f"a{call.name}"), input)
    return Extremes(*call(input, checked_axis(len(input.shape), dim), keepdim, results=2))


@function("var std")
def _spread(
    call: AtenCall,
    input: Traced,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Any:
    return call(input, checked_axes(input, dim), unbiased, keepdim, correction)


@function("norm")
def _norm(call: AtenCall, input: Traced, p: float = 2, dim: Any = None, keepdim: bool = False) -> Any:
    return call(input, p, checked_axes(input, dim), keepdim)


@function("softmax log_softmax cumsum")
def _along_axis(call: AtenCall, input: Traced, dim: int, *, dtype: TorchName | None = None) -> Any:
    own = input.dtype if is_float(input.dtype) else "int64" if call.name == "cumsum" else "float32"
    return call(input, checked_axis(len(input.shape), dim), dtype=dtype or own)


def _last_axes(x: Traced, shape: Any) -> list[int]:
    if tuple(sizes := integers([shape])) != x.shape[-len(sizes) :]:
        raise GraphError(f"the shape {list(x.shape)} does not end with {sizes}")
    return sizes


@function("layer_norm")
def _layer_norm(
    call: AtenCall,
    input: Traced,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> Any:
    return call(input, _last_axes(input, normalized_shape), weight, bias, eps)


@function("rms_norm")
def _rms_norm(
    call: AtenCall, input: Traced, normalized_shape: Any, weight: Any = None, eps: float | None = None
) -> Any:
    return call(input, _last_axes(input, normalized_shape), weight, eps)


@function("group_norm")
def _group_norm(
    call: AtenCall, input: Traced, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    return call(input, num_groups, weight, bias, eps)
