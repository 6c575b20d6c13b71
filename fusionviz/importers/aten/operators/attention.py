"""Attention, and the gradient of its softmax."""

from math import prod

from fusionviz.importers.aten.emitter import AtenEmitter
from fusionviz.importers.aten.operators.arithmetic import fine_step
from fusionviz.importers.aten.operators.products import factor
from fusionviz.importers.aten.operators.table import OPERATORS, translates
from fusionviz.importers.aten.operators.views import expanded
from fusionviz.ir.tensor import Band, Shape
from fusionviz.ops.attention import Masking, grouped_attention


def dropped(emit: AtenEmitter, x: str, share: float) -> str:
    """Dropout in training mode."""
    return str(OPERATORS["native_dropout"](emit, x, share, True)[0]) if share else x


@translates("scaled_dot_product_attention")
def _attention(
    emit: AtenEmitter,
    query: str,
    key: str,
    value: str,
    attn_mask: str | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> str:
    if attn_mask and emit.uniform_value(attn_mask) == (emit.tensor(attn_mask).dtype == "bool"):
        attn_mask = None  # It hides nothing.
    batch = emit.result.shape[:-3]
    query, key, value = [_four_axes(emit, factor(emit, each), batch) for each in (query, key, value)]
    masking = Masking(attn_mask and _four_axes(emit, attn_mask, batch), Band() if is_causal else None)
    stages = grouped_attention(emit, query, key, value, masking, scale=scale)
    context = stages.context
    if dropout_p:
        value = emit.ops[context].inputs[1]
        context = emit("matmul", dropped(emit, stages.probabilities, dropout_p), value, name="weighted")
    return emit.reshape(context, emit.result.shape)


def _four_axes(emit: AtenEmitter, x: str, batch: Shape) -> str:
    """With one axis for all of the `batch`, and then the heads, the positions and the size."""
    *own, heads, rows, columns = (1, 1, 1, *emit.shape(x))
    if prod(own) not in (1, prod(batch)):
        x = expanded(emit, x, (*(own := list(batch)), heads, rows, columns))
    return emit.reshape(x, (prod(own), heads, rows, columns))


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
) -> str:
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
) -> str:
    return _attention(emit, query, key, value, bias, dropout_p, is_causal, scale)


@translates("_softmax_backward_data")
def _softmax_backward(emit: AtenEmitter, gradient: str, probabilities: str, dim: int, dtype: object) -> str:
    """The terms nearly cancel, so they are float32. PyTorch's own decomposition also widens the operands."""
    weighted = fine_step(emit, "mul", gradient, probabilities)
    total = emit("reduce", weighted, name="sum", axes=[dim]) if emit.shape(weighted) else weighted
    return emit.typed("sub", weighted, fine_step(emit, "mul", probabilities, total), name="sub")
