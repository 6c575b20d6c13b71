"""ONNX Runtime's own fused nodes, as ordinary ops."""

from functools import partial
from typing import TypedDict, Unpack

from fusionviz.importers.onnx.emitter import OnnxEmitter, UnsupportedError
from fusionviz.importers.onnx.opaque import RUNTIME_DOMAIN
from fusionviz.importers.onnx.operators.attention import check_rotated_width, merged_heads, split_heads
from fusionviz.importers.onnx.operators.table import translates
from fusionviz.ir.tensor import Band, Tensor
from fusionviz.ops import composite
from fusionviz.ops.attention import Masking, grouped_attention
from fusionviz.ops.composite import positions, reshaped, scalar

_translates = partial(translates, domain=RUNTIME_DOMAIN, covers_every_shape=False)


class _HeadNorms(TypedDict, total=False):
    """These apply only with later inputs, which make the node opaque."""

    k_norm_epsilon: float
    q_norm_epsilon: float
    qk_norm_epsilon: float


@_translates("SkipLayerNormalization SkipSimplifiedLayerNormalization")
def _skip_norm(
    emit: OnnxEmitter, x: str, skip: str, *weights: str | None, epsilon: float = 1e-12
) -> list[str | None]:
    """`weights` are the norm's scale, its bias unless it is simplified, and a bias for the sum."""
    kind, gains = ("rmsnorm", 1) if "Simplified" in emit.node.op_type else ("layernorm", 2)
    total = emit("add", x, skip, *weights[gains:], name="sum")
    return [emit(kind, total, *weights[:gains], epsilon=epsilon), None, None, total]


@_translates("Gelu FastGelu BiasGelu")
def _gelu(emit: OnnxEmitter, x: str, bias: str | None = None) -> str:
    x = emit("add", x, bias, name="biased") if bias else x
    return emit("gelu", x, approximate="tanh" if emit.node.op_type == "FastGelu" else "none")


@_translates("MatMulNBits")
def _quantized_matmul(
    emit: OnnxEmitter,
    x: str,
    packed: str,
    scales: str,
    zeros: str | None = None,
    regrouped: str | None = None,
    bias: str | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
) -> str:
    """A kernel that holds all of these ops reads the weights in their packed form."""
    if regrouped:
        raise UnsupportedError
    rows, depth, size = N, K, block_size
    dtype, blocks = emit.tensor(x).dtype, -(-depth // size)
    if zeros is None:
        zeros = scalar(emit, "zero", 2 ** (bits - 1), dtype)
    else:
        zeros = _unpacked(emit, zeros, rows, blocks, bits) if emit.tensor(zeros).dtype == "uint8" else zeros
        zeros = reshaped(emit, zeros, (rows, blocks, 1), "zeros")
    values = reshaped(
        emit, _unpacked(emit, packed, rows, blocks * size, bits), (rows, blocks, size), "blocks"
    )
    centred = emit("sub", values, zeros, name="centred", dtype=dtype)
    scaled = emit("mul", centred, reshaped(emit, scales, (rows, blocks, 1), "scales"), name="dequantized")
    return emit("matmul", x, _rows(emit, scaled, rows, depth), bias, transpose_b=True)


def _unpacked(emit: OnnxEmitter, packed: str, rows: int, columns: int, bits: int) -> str:
    """Each byte holds several values, with the first in its lowest bits."""
    if bits not in (2, 4, 8):
        raise UnsupportedError
    if bits < 8:
        shifts = tuple(float(2**shift) for shift in range(0, 8, bits))
        divisors = emit.constant(Tensor("shifts", (len(shifts),), "uint8", values=shifts))
        shifted = emit(
            "div", emit("reshape", packed, name="bytes", shape=[rows, -1, 1]), divisors, name="shifted"
        )
        packed = emit("mod", shifted, scalar(emit, "range", 2**bits, "uint8"), name="unpacked")
    return _rows(emit, packed, rows, columns)


def _rows(emit: OnnxEmitter, x: str, rows: int, columns: int) -> str:
    """As a matrix, without the padding at the end of each row."""
    x = reshaped(emit, x, (rows, length := emit.tensor(x).elements // rows), "rows")
    return x if length == columns else emit("slice", x, name="used", axes=[1], starts=[0], ends=[columns])


@_translates("MultiHeadAttention")
def _multi_head_attention(
    emit: OnnxEmitter,
    query: str,
    key: str | None = None,
    value: str | None = None,
    bias: str | None = None,
    padding: str | None = None,
    score_bias: str | None = None,
    past_key: str | None = None,
    past_value: str | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000,
    scale: float = 0,
    unidirectional: int = 0,
) -> list[str]:
    # The three may be packed along an axis of the query, or the last two along one of the key.
    given = (
        [query, key, value]
        if key and value
        else [query, *_unstacked(emit, key)]
        if key
        else _unstacked(emit, query)
    )
    if bias:
        sizes = [emit.shape(each)[-1] for each in given]
        biases = composite.split(emit, bias, 0, sizes, ["query_bias", "key_bias", "value_bias"])
        given = [emit("add", *pair, name="biased") for pair in zip(given, biases, strict=True)]
    query, key, value = (
        split_heads(emit, each, num_heads, name) if len(emit.shape(each)) == 3 else each
        for each, name in zip(given, ("query", "key", "value"), strict=True)
    )
    if past_key and past_value:
        key, value = (
            emit("concat", past_key, key, name="keys", axis=2),
            emit("concat", past_value, value, name="values", axis=2),
        )
    (batch, _, queries, _), keys = emit.shape(query), emit.shape(key)[2]
    if padding:
        hiding = _padding_bias(emit, padding, batch, keys, mask_filter_value, emit.tensor(query).dtype)
        score_bias = emit("add", score_bias, hiding, name="biases") if score_bias else hiding
    masking = Masking(score_bias, Band(None, keys - queries) if unidirectional else None)
    stages = grouped_attention(emit, query, key, value, masking, scale=scale or None)
    return [merged_heads(emit, stages.context), key, value]


def _unstacked(emit: OnnxEmitter, packed: str) -> list[str]:
    batch, length, _, count, _ = emit.shape(packed)
    parts = composite.split(emit, packed, 3, [1] * count, ["packed_part"] * count)
    return [emit("reshape", each, name="unpacked", shape=[batch, length, -1]) for each in parts]


def _padding_bias(emit: OnnxEmitter, mask: str, batch: int, keys: int, hidden: float, dtype: str) -> str:
    """The mask has a flag for each key, or for each batch the number of keys that are in use."""
    if len(emit.shape(mask)) == 1:
        counts = emit("reshape", mask, name="key_counts", shape=[batch, 1])
        visible = emit("less", positions(emit, "key_positions", (keys,)), counts, name="visible")
    else:
        visible = emit("cast", mask, name="visible", dtype="bool")
    spread = emit("reshape", visible, name="by_head", shape=[batch, 1, -1, keys])
    return emit(
        "where", spread, scalar(emit, "zero", 0, dtype), scalar(emit, "hidden", hidden, dtype), name="hiding"
    )


@_translates("GroupQueryAttention")
def _group_query_attention(
    emit: OnnxEmitter,
    query: str,
    key: str | None,
    value: str | None,
    past_key: str | None,
    past_value: str | None,
    last: str,
    total_length: str | None = None,
    cos: str | None = None,
    sin: str | None = None,
    places: str | None = None,
    bias: str | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0,
    smooth_softmax: int = 0,
    softcap: float = 0,
    **norms: Unpack[_HeadNorms],
) -> list[str]:
    """A cache that grows is taken to be full. One of fixed length is written at the given positions."""
    if smooth_softmax > 0:
        raise UnsupportedError
    counts = num_heads, kv_num_heads, kv_num_heads
    names, (batch, length, width) = ("query", "key", "value"), emit.shape(query)
    given = (
        [query, key, value]
        if key and value
        else composite.split(emit, query, 2, [each * width // sum(counts) for each in counts], names)
    )
    query, key, value = map(split_heads, [emit] * 3, given, counts, names)
    past = emit.shape(past_key)[2] if past_key else 0
    present = emit.values.get([*emit.node.output, ""][1])
    is_fixed = bool(past and present and present.shape[2] == past)
    key_counts = emit("add", last, scalar(emit, "one", 1, "int32"), name="key_counts") if is_fixed else None
    starts = key_counts and emit(
        "sub",
        emit("reshape", key_counts, shape=[batch, 1]),
        scalar(emit, "new", length, "int32"),
        name="starts",
    )
    if do_rotary and cos and sin:
        steps = positions(emit, "steps", (1, length), start=0 if is_fixed else past)
        places = places or (emit("add", starts, steps, name="places") if starts else steps)
        cos, sin = (_angles(emit, each, places) for each in (cos, sin))
        query, key = (
            composite.rotary_by_halves(emit, each, cos, sin, bool(rotary_interleaved))
            for each in (query, key)
        )

    def cached(old: str | None, new: str, name: str) -> str:
        if old and starts:
            at = emit("reshape", starts, name="at", shape=[batch, 1, 1, 1])
            return emit("scatter", old, new, at, name=name, axes=[2], consecutive=True)
        return emit("concat", old, new, name=name, axis=2) if old else new

    key, value = cached(past_key, key, "keys"), cached(past_value, value, "values")
    # With `key_counts`, the band counts from the last keys that are in use.
    window, diagonal = local_window_size, 0 if is_fixed else past
    masking = Masking(bias, Band(diagonal - window + 1 if window > 0 else None, diagonal), key_counts)
    stages = grouped_attention(emit, query, key, value, masking, scale=scale or None, softcap=softcap)
    return [merged_heads(emit, stages.context), key, value]


def _angles(emit: OnnxEmitter, table: str, places: str) -> str:
    """The table's rows for each batch and position, with an axis for the heads between."""
    batch, length = emit.shape(places)
    return emit(
        "reshape", emit("gather", table, places, name="angles"), name="by_head", shape=[batch, 1, length, -1]
    )


@_translates("RotaryEmbedding")
def _rotary_embedding(
    emit: OnnxEmitter,
    x: str,
    places: str,
    cos: str,
    sin: str,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> str:
    check_rotated_width(emit, rotary_embedding_dim, cos)
    if is_packed := len(emit.shape(x)) == 3:
        x = split_heads(emit, x, num_heads or emit.shape(x)[2] // (2 * emit.shape(cos)[1]), "input")
    if len(emit.shape(places)) < 2:  # It is the first position.
        places = emit("add", places, positions(emit, "steps", (1, emit.shape(x)[2])), name="places")
    cos, sin = (_angles(emit, each, places) for each in (cos, sin))
    turned = composite.rotary_by_halves(emit, x, cos, sin, bool(interleaved))
    return merged_heads(emit, turned) if is_packed else turned
