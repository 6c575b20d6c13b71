"""Attention and the rotary embedding."""

from math import prod

from fusionviz.importers.onnx.emitter import OnnxEmitter, UnsupportedError
from fusionviz.importers.onnx.nodes import dtype_of
from fusionviz.importers.onnx.operators.table import translates
from fusionviz.ir.tensor import Band
from fusionviz.ops.attention import Masking, grouped_attention
from fusionviz.ops.composite import reshaped, rotary_by_halves

_SWAP_HEADS_AND_POSITIONS = (0, 2, 1, 3)


@translates("Attention")
def _attention(
    emit: OnnxEmitter,
    query: str,
    key: str,
    value: str,
    mask: str | None = None,
    past_key: str | None = None,
    past_value: str | None = None,
    key_counts: str | None = None,
    *,
    is_causal: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0,
    softmax_precision: int = 0,
) -> list[str]:
    if bool(past_key) != bool(past_value) or (past_key and key_counts):
        raise UnsupportedError
    if is_packed := len(emit.shape(query)) == 3:
        query = split_heads(emit, query, q_num_heads, "query")
        key = split_heads(emit, key, kv_num_heads, "key")
        value = split_heads(emit, value, kv_num_heads, "value")
    if past_key:
        key = emit("concat", past_key, key, name="present_key", axis=2)
        value = emit("concat", past_value, value, name="present_value", axis=2)
    band = _band(
        left_window_size, 0 if is_causal else right_window_size, emit.shape(past_key)[2] if past_key else 0
    )
    masking = Masking(mask and _padded_mask(emit, mask, emit.shape(key)[2]), band, key_counts)
    dtype = dtype_of(softmax_precision) if softmax_precision else None
    stages = grouped_attention(
        emit, query, key, value, masking, scale=scale, softcap=softcap, softmax_dtype=dtype
    )
    context, inspected = (
        reshaped(emit, stage, (*emit.shape(query)[:3], emit.shape(stage)[-1]), "heads")
        for stage in (stages.context, stages[qk_matmul_output_mode])
    )
    return [merged_heads(emit, context) if is_packed else context, key, value, inspected]


def split_heads(emit: OnnxEmitter, source: str, heads: int, name: str) -> str:
    split = emit("reshape", source, name=f"{name}_split", shape=[*emit.shape(source)[:2], heads, -1])
    return emit("transpose", split, name=f"{name}_heads", perm=_SWAP_HEADS_AND_POSITIONS)


def merged_heads(emit: OnnxEmitter, source: str) -> str:
    """The inverse of `split_heads`. The heads may lie on two axes."""
    batch, *heads, length, size = emit.shape(source)
    by_head = reshaped(emit, source, (batch, prod(heads), length, size), "heads")
    rows = emit("transpose", by_head, name="context_rows", perm=_SWAP_HEADS_AND_POSITIONS)
    return emit("reshape", rows, shape=[batch, length, -1])


def _band(before: int, after: int, past: int) -> Band | None:
    """The causal mask and the sliding window as one band. The first query is at position `past`."""
    if before < 0 and after < 0:
        return None
    return Band(None if before < 0 else past - before, None if after < 0 else past + after)


def _padded_mask(emit: OnnxEmitter, mask: str, keys: int) -> str:
    """A mask that is shorter than the keys hides the rest. Before opset 24, one column is broadcast."""
    shape, is_flags = emit.shape(mask), emit.tensor(mask).dtype == "bool"
    if not shape or shape[-1] >= keys or (shape[-1] == 1 and emit.opset < 24):
        return mask
    pads = [*[0] * (2 * len(shape) - 1), keys - shape[-1]]
    return emit("pad", mask, name="padded_mask", pads=pads, value="0" if is_flags else "-inf")


@translates("RotaryEmbedding", covers_every_shape=False)
def _rotary_embedding(
    emit: OnnxEmitter,
    x: str,
    cos: str,
    sin: str,
    places: str | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> str:
    if is_packed := len(emit.shape(x)) == 3:
        x = split_heads(emit, x, num_heads, "input")
    if places:
        cos, sin = (emit("gather", each, places, name="angles") for each in (cos, sin))
    check_rotated_width(emit, rotary_embedding_dim, cos)
    batch, length, half = emit.shape(cos)
    cos, sin = (reshaped(emit, each, (batch, 1, length, half), "by_head") for each in (cos, sin))
    turned = rotary_by_halves(emit, x, cos, sin, bool(interleaved))
    return merged_heads(emit, turned) if is_packed else turned


def check_rotated_width(emit: OnnxEmitter, width: int, table: str) -> None:
    """The ops rotate as many pairs as the table of angles has columns."""
    if width not in (0, 2 * emit.shape(table)[-1]):
        raise UnsupportedError("a 'rotary_embedding_dim' that is not twice the width of its tables")
