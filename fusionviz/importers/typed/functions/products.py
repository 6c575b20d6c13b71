"""Matmuls, attention, convolutions and pools."""

from typing import Any

from fusionviz.importers.typed.functions.arguments import check_one_type, checked_choice, integers
from fusionviz.importers.typed.functions.table import AtenCall, function
from fusionviz.importers.typed.tracer import Traced, items_in
from fusionviz.ir.errors import GraphError
from fusionviz.ops.broadcast import broadcast


@function("matmul mm bmm outer")
def _matmul(call: AtenCall, input: Traced, other: Traced) -> Any:
    check_one_type(input, other)
    return call(input, other)


@function("linear")
def _linear(call: AtenCall, input: Traced, weight: Traced, bias: Traced | None = None) -> Any:
    check_one_type(input, weight, bias)
    return call(input, weight, bias)


@function("addmm baddbmm")
def _add_matmul(
    call: AtenCall, input: Traced, mat1: Traced, mat2: Traced, *, beta: float = 1, alpha: float = 1
) -> Any:
    check_one_type(input, mat1, mat2)
    return call(input, mat1, mat2, beta=beta, alpha=alpha)


@function("einsum")
def _einsum(call: AtenCall, equation: str, *operands: Any) -> Any:
    check_one_type(operands)
    return call(equation, [each for each in items_in(operands) if isinstance(each, Traced)])


@function("scaled_dot_product_attention")
def _attention(
    call: AtenCall,
    query: Traced,
    key: Traced,
    value: Traced,
    attn_mask: Traced | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    check_one_type(query, key, value)
    batch = broadcast([each.shape[:-2] for each in ([query] if enable_gqa else [query, key, value])])
    shape = (*batch, query.shape[-2], value.shape[-1])
    return call(query, key, value, attn_mask, dropout_p, is_causal, scale, shape=shape)


def _check_batch(call: AtenCall, x: Traced) -> None:
    if len(x.shape) != (rank := int(call.name[-2]) + 2):
        raise GraphError(f"its input needs {rank} axes, of which the first is the batch")


@function("conv1d conv2d conv3d")
def _convolve(
    call: AtenCall,
    input: Traced,
    weight: Traced,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    _check_batch(call, input)
    check_one_type(input, weight, bias)
    margins = checked_choice(padding, "same", "valid") if isinstance(padding, str) else integers([padding])
    return call(input, weight, bias, integers([stride]), margins, integers([dilation]), groups)


@function("max_pool2d avg_pool2d")
def _pool(call: AtenCall, input: Traced, kernel_size: Any, stride: Any = None, padding: Any = 0) -> Any:
    _check_batch(call, input)
    return call(input, *(integers([each]) for each in (kernel_size, stride or kernel_size, padding)))
