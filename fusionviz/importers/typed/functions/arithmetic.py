"""Elementwise functions and casts."""

from functools import partial
from typing import Any

from fusionviz.importers.aten.program import TorchName
from fusionviz.importers.typed.functions.arguments import checked_choice, common_type, fractional, type_name
from fusionviz.importers.typed.functions.table import AtenCall, function
from fusionviz.importers.typed.tracer import Traced
from fusionviz.ir.errors import GraphError

CASTS = {"float": "float32", "double": "float64", "half": "float16", "long": "int64", "int": "int32"}
CASTS |= {"bfloat16": "bfloat16", "bool": "bool"}


@function("neg abs relu relu6 floor ceil round trunc sign square bitwise_not silu mish hardswish hardsigmoid")
def _unary(call: AtenCall, input: Traced) -> Any:
    return call(input)


@function("exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal sin cos tan tanh erf sigmoid")
def _fractional_unary(call: AtenCall, input: Traced) -> Any:
    return call(input, dtype=fractional(input.dtype))


@function("mul pow maximum minimum remainder fmod floor_divide bitwise_and bitwise_or bitwise_xor")
@function("bitwise_left_shift bitwise_right_shift")
def binary(call: AtenCall, input: Any, other: Any) -> Any:
    return call(input, other, dtype=common_type(input, other))


@function("add sub")
def _scaled_binary(call: AtenCall, input: Any, other: Any, *, alpha: float = 1) -> Any:
    return call(input, other, alpha, dtype=common_type(input, other))


@function("div")
def _div(call: AtenCall, input: Any, other: Any, *, rounding_mode: str | None = None) -> Any:
    dtype, mode = common_type(input, other), checked_choice(rounding_mode, None, "floor", "trunc")
    return call(input, other, mode, dtype=dtype if mode else fractional(dtype))


@function("eq ne lt le gt ge logical_and logical_or logical_not isnan isinf")
def _flags(call: AtenCall, *operands: Any) -> Any:
    return call(*operands, dtype="bool")


@function("where")
def _where(call: AtenCall, condition: Traced, input: Any, other: Any) -> Any:
    return call(_mask(condition), input, other, dtype=common_type(Traced("", (), "bool"), input, other))


@function("masked_fill")
def _masked_fill(call: AtenCall, input: Traced, mask: Traced, value: float) -> Any:
    return call(input, _mask(mask), value)


def _mask(mask: Traced) -> Traced:
    if mask.dtype != "bool":
        raise GraphError(f"its mask is {mask.dtype}; convert it with .bool()")
    return mask


@function("clamp clip")
def _clamp(call: AtenCall, input: Traced, min: Any = None, max: Any = None) -> Any:
    return call(input, min, max, dtype=common_type(input, min, max))


@function("gelu")
def _gelu(call: AtenCall, input: Traced, approximate: str = "none") -> Any:
    return call(input, checked_choice(approximate, "none", "tanh"))


@function("leaky_relu")
def _leaky_relu(call: AtenCall, input: Traced, negative_slope: float = 0.01) -> Any:
    return call(input, negative_slope)


@function("softplus elu")
def _activation(call: AtenCall, input: Traced, *settings: float, **named: float) -> Any:
    return call(input, *settings, **named)


@function("dropout")
def _dropout(call: AtenCall, input: Traced, p: float = 0.5, training: bool = True) -> Any:
    return call(input, p, training) if training and p else input


@function("to type")
def converted(
    call: AtenCall, input: Traced, *targets: Any, dtype: TorchName | None = None, non_blocking: bool = False
) -> Any:
    """A target is a type, a tensor of that type, or a device."""
    for each in targets:
        dtype = (
            dtype if isinstance(each, str) else TorchName(each.dtype) if isinstance(each, Traced) else each
        )
    return input if type_name(dtype, input.dtype) == input.dtype else call.to("to")(input, dtype=dtype)


function("type_as cuda cpu")(converted)
for _method, _dtype in CASTS.items():
    function(_method)(partial(converted, dtype=TorchName(_dtype)))


@function("contiguous detach clone")
def _same(call: AtenCall, input: Traced) -> Any:
    return call(input)
