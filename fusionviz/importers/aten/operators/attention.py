"""Attention, forwards and backwards."""

from collections.abc import Sequence
from math import prod
from typing import Any

from fusionviz.importers.aten.emitter import AtenEmitter
from fusionviz.importers.aten.operators.products import factor
from fusionviz.importers.aten.operators.table import translates
from fusionviz.importers.aten.operators.views import expanded
from fusionviz.ir.tensor import Band, Shape
from fusionviz.ops.attention import Masking, attention_gradients, trained_attention
from fusionviz.ops.composite import reshaped

Results = Sequence[str | None]


def _operands(
    emit: AtenEmitter, tensors: Sequence[str], mask: str | None, is_causal: bool
) -> tuple[list[str], Masking]:
    """The tensors and the mask with four axes each."""
    if mask and emit.uniform_value(mask) == (emit.tensor(mask).dtype == "bool"):
        mask = None  # It hides nothing.
    batch = emit.result.shape[:-3]
    operands = [_four_axes(emit, factor(emit, each), batch) for each in tensors]
    return operands, Masking(mask and _four_axes(emit, mask, batch), Band() if is_causal else None)


def _four_axes(emit: AtenEmitter, x: str, batch: Shape) -> str:
    """With one axis for all of the `batch`, and then the heads, the positions and the size."""
    *own, heads, rows, columns = (1, 1, 1, *emit.shape(x))
    if prod(own) not in (1, prod(batch)):
        x = expanded(emit, x, (*(own := list(batch)), heads, rows, columns))
    return emit.reshape(x, (prod(own), heads, rows, columns))


@translates("scaled_dot_product_attention")
def _plain_attention(
    emit: AtenEmitter,
    query: str,
    key: str,
    value: str,
    attn_mask: str | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Results:
    return _attention(emit, query, key, value, attn_mask, dropout_p, is_causal, scale)[:1]


@translates("attention")
def _attention(
    emit: AtenEmitter,
    query: str,
    key: str,
    value: str,
    mask: str | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
) -> Results:
    """The result, and the log-sum-exp of each row of scores, which only a backward pass reads."""
    (query, key, value), masking = _operands(emit, (query, key, value), mask, is_causal)
    context, sums = trained_attention(emit, query, key, value, masking, scale=scale, dropout=dropout)
    rows = emit.result.shape[:-1]
    wanted = kept.shape if (kept := (*emit.results, None)[1]) else rows
    if prod(wanted) > prod(rows):  # The memory-efficient kernel pads each head's rows to a multiple of 32.
        pads = [0] * (2 * len(rows) - 1) + [wanted[-1] - rows[-1]]
        sums = emit("pad", reshaped(emit, sums, rows, "row_sums"), name="padded", pads=pads)
    context = emit.reshape(context, emit.result.shape)
    return [context, reshaped(emit, sums, wanted, "row_sums") if prod(wanted) else None]


@translates("_scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu")
def _flash_attention(
    emit: AtenEmitter,
    query: str,
    key: str,
    value: str,
    dropout_p: float = 0,
    is_causal: bool = False,
    *_: object,
    attn_mask: str | None = None,
    scale: float | None = None,
) -> Results:
    return _attention(emit, query, key, value, attn_mask, dropout_p, is_causal, scale)


@translates("_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention")
def _efficient_attention(
    emit: AtenEmitter,
    query: str,
    key: str,
    value: str,
    bias: str | None,
    keeps_sums: bool,
    dropout_p: float = 0,
    is_causal: bool = False,
    *_: object,
    scale: float | None = None,
) -> Results:
    return _attention(emit, query, key, value, bias, dropout_p, is_causal, scale)


@translates("attention_backward")
def _attention_backward(
    emit: AtenEmitter,
    gradient: str,
    query: str,
    key: str,
    value: str,
    context: str,
    sums: str,
    mask: str | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
) -> Results:
    """The gradients of the queries, the keys, the values and a mask of numbers."""
    given, rows = (query, key, value, mask), emit.shape(context)[:-1]
    (gradient, query, key, value, context), masking = _operands(
        emit, (gradient, query, key, value, context), mask, is_causal
    )
    if emit.tensor(sums).elements > prod(rows):
        sums = emit("slice", sums, name="unpadded", axes=[-1], starts=[0], ends=[rows[-1]])
    sums = emit.reshape(sums, (*emit.shape(context)[:-1], 1))
    found = attention_gradients(
        emit, gradient, query, key, value, context, sums, masking, scale=scale, dropout=dropout
    )
    # Where an operator has no gradient to give for the mask, its last result is absent or empty.
    return [
        emit.reshape(each, emit.shape(operand)) if each and operand else None
        for each, operand in zip(found, given, strict=True)
    ][: 3 + any(each and each.elements for each in emit.results[3:])]


@translates("_scaled_dot_product_flash_attention_for_cpu_backward")
def _cpu_attention_backward(
    emit: AtenEmitter, *arguments: Any, attn_mask: str | None = None, scale: float | None = None
) -> Results:
    gradient, query, key, value, context, sums, dropout, is_causal = arguments
    return _attention_backward(
        emit, gradient, query, key, value, context, sums, attn_mask, dropout, is_causal, scale
    )


@translates("_scaled_dot_product_flash_attention_backward")
def _flash_attention_backward(emit: AtenEmitter, *arguments: Any, scale: float | None = None) -> Results:
    """The arguments that are passed over describe packed sequences, and the state of the random numbers."""
    return _cpu_attention_backward(emit, *arguments[:6], *arguments[10:12], scale=scale)


@translates("_scaled_dot_product_cudnn_attention_backward")
def _cudnn_attention_backward(emit: AtenEmitter, *arguments: Any, scale: float | None = None) -> Results:
    return _cpu_attention_backward(
        emit, *arguments[:6], *arguments[13:15], attn_mask=arguments[8], scale=scale
    )


@translates("_scaled_dot_product_efficient_attention_backward")
def _efficient_attention_backward(emit: AtenEmitter, *arguments: Any, scale: float | None = None) -> Results:
    tensors, dropout, is_causal = (*arguments[:4], *arguments[5:7]), arguments[9], any(arguments[11:])
    return _cpu_attention_backward(emit, *tensors, dropout, is_causal, attn_mask=arguments[4], scale=scale)
