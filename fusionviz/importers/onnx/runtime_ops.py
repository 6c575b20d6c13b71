"""ONNX Runtime's own fused nodes, as ordinary ops."""

from collections.abc import Callable

from fusionviz.importers.onnx.decompositions import Results, check_rotated_width, merged_heads, split_heads
from fusionviz.importers.onnx.translate import OnnxNode, UnsupportedError
from fusionviz.ir.tensor import Band, Tensor
from fusionviz.ops import composite
from fusionviz.ops.attention import Masking, grouped_attention
from fusionviz.ops.composite import Emitter, positions, reshaped, scalar


def _skip_norm(emit: Emitter, node: OnnxNode) -> Results:
    is_simplified = "Simplified" in node.kind
    gains = list(filter(None, map(node.input, (2,) if is_simplified else (2, 3))))
    total = emit("add", *node.inputs[:2], *filter(None, [node.input(3 if is_simplified else 4)]), name="sum")
    normed = emit(
        "rmsnorm" if is_simplified else "layernorm", total, *gains, epsilon=node.attrs.get("epsilon", 1e-12)
    )
    return normed, None, None, total


def _gelu(emit: Emitter, node: OnnxNode) -> Results:
    x = emit("add", *node.inputs, name="biased") if node.has_input(1) else node.inputs[0]
    return [emit("gelu", x, approximate="tanh" if node.kind == "FastGelu" else "none")]


def _quantized_matmul(emit: Emitter, node: OnnxNode) -> Results:
    """MatMulNBits. A kernel that holds all of these ops reads the weights in their packed form."""
    x, packed, scales, zeros, regrouped, bias = map(node.input, range(6))
    if not (x and packed and scales) or regrouped:
        raise UnsupportedError
    rows, depth, size, bits = (
        node.attrs["N"],
        node.attrs["K"],
        node.attrs["block_size"],
        node.attrs.get("bits", 4),
    )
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
    return [emit("matmul", x, _rows(emit, scaled, rows, depth), *filter(None, [bias]), transpose_b=True)]


def _unpacked(emit: Emitter, packed: str, rows: int, columns: int, bits: int) -> str:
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


def _rows(emit: Emitter, x: str, rows: int, columns: int) -> str:
    """As a matrix, without the padding at the end of each row."""
    x = reshaped(emit, x, (rows, length := emit.tensor(x).elements // rows), "rows")
    return x if length == columns else emit("slice", x, name="used", axes=[1], starts=[0], ends=[columns])


def _multi_head_attention(emit: Emitter, node: OnnxNode) -> Results:
    query, key, value, bias, padding, score_bias, past_key, past_value = map(node.input, range(8))
    heads = node.attrs["num_heads"]
    if not query:
        raise UnsupportedError
    # The three may be packed along an axis of the query, or the last two along one of the key.
    given = (
        [query, key, value]
        if key and value
        else [query, *_unstacked(emit, key)]
        if key
        else _unstacked(emit, query)
    )
    if bias:
        sizes = [emit.tensor(each).shape[-1] for each in given]
        biases = composite.split(emit, bias, 0, sizes, ["query_bias", "key_bias", "value_bias"])
        given = [emit("add", *pair, name="biased") for pair in zip(given, biases, strict=True)]
    query, key, value = (
        split_heads(emit, each, heads, name) if len(emit.tensor(each).shape) == 3 else each
        for each, name in zip(given, ("query", "key", "value"), strict=True)
    )
    if past_key and past_value:
        key, value = (
            emit("concat", past_key, key, name="keys", axis=2),
            emit("concat", past_value, value, name="values", axis=2),
        )
    (batch, _, queries, _), keys = emit.tensor(query).shape, emit.tensor(key).shape[2]
    if padding:
        hiding = _padding_bias(
            emit, padding, batch, keys, node.attrs.get("mask_filter_value", -10000), emit.tensor(query).dtype
        )
        score_bias = emit("add", score_bias, hiding, name="biases") if score_bias else hiding
    masking = Masking(score_bias, Band(None, keys - queries) if node.attrs.get("unidirectional") else None)
    stages = grouped_attention(emit, query, key, value, masking, scale=node.attrs.get("scale") or None)
    return merged_heads(emit, stages.context), key, value


def _unstacked(emit: Emitter, packed: str) -> list[str]:
    batch, length, _, count, _ = emit.tensor(packed).shape
    parts = composite.split(emit, packed, 3, [1] * count, ["packed_part"] * count)
    return [emit("reshape", each, name="unpacked", shape=[batch, length, -1]) for each in parts]


def _padding_bias(emit: Emitter, mask: str, batch: int, keys: int, hidden: float, dtype: str) -> str:
    """The mask has a flag for each key, or for each batch the number of keys that are in use."""
    if len(emit.tensor(mask).shape) == 1:
        counts = emit("reshape", mask, name="key_counts", shape=[batch, 1])
        visible = emit("less", positions(emit, "key_positions", (keys,)), counts, name="visible")
    else:
        visible = emit("cast", mask, name="visible", dtype="bool")
    spread = emit("reshape", visible, name="by_head", shape=[batch, 1, -1, keys])
    return emit(
        "where", spread, scalar(emit, "zero", 0, dtype), scalar(emit, "hidden", hidden, dtype), name="hiding"
    )


def _group_query_attention(emit: Emitter, node: OnnxNode) -> Results:
    """A cache that grows is taken to be full. One of fixed length is written at the given positions."""
    query, key, value, past_key, past_value, last, _, cos, sin, places, bias = map(node.input, range(11))
    if not (query and last) or node.attrs.get("smooth_softmax", 0) > 0:
        raise UnsupportedError
    counts = node.attrs["num_heads"], node.attrs["kv_num_heads"], node.attrs["kv_num_heads"]
    names, (batch, length, width) = ("query", "key", "value"), node.shape
    given = (
        [query, key, value]
        if key and value
        else composite.split(emit, query, 2, [each * width // sum(counts) for each in counts], names)
    )
    query, key, value = map(split_heads, [emit] * 3, given, counts, names)
    past = emit.tensor(past_key).shape[2] if past_key else 0
    present = node.values.get(node.proto.output[1]) if len(node.proto.output) > 1 else None
    is_fixed = bool(past and present and present.shape[2] == past)
    key_counts = emit("add", last, scalar(emit, "one", 1, "int32"), name="key_counts") if is_fixed else None
    starts = key_counts and emit(
        "sub",
        emit("reshape", key_counts, shape=[batch, 1]),
        scalar(emit, "new", length, "int32"),
        name="starts",
    )
    if node.attrs.get("do_rotary") and cos and sin:
        steps = positions(emit, "steps", (1, length), start=0 if is_fixed else past)
        places = places or (emit("add", starts, steps, name="places") if starts else steps)
        cos, sin = (_angles(emit, each, places) for each in (cos, sin))
        is_interleaved = bool(node.attrs.get("rotary_interleaved"))
        query, key = (
            composite.rotary_by_halves(emit, each, cos, sin, is_interleaved) for each in (query, key)
        )

    def cached(old: str | None, new: str, name: str) -> str:
        if old and starts:
            at = emit("reshape", starts, name="at", shape=[batch, 1, 1, 1])
            return emit("scatter", old, new, at, name=name, axes=[2], consecutive=True)
        return emit("concat", old, new, name=name, axis=2) if old else new

    key, value = cached(past_key, key, "keys"), cached(past_value, value, "values")
    # With `key_counts`, the band counts from the last keys that are in use.
    window, diagonal = node.attrs.get("local_window_size", -1), 0 if is_fixed else past
    masking = Masking(bias, Band(diagonal - window + 1 if window > 0 else None, diagonal), key_counts)
    stages = grouped_attention(
        emit, query, key, value, masking, scale=node.attrs.get("scale") or None, **node.pick("softcap")
    )
    return merged_heads(emit, stages.context), key, value


def _angles(emit: Emitter, table: str, places: str) -> str:
    """The table's rows for each batch and position, with an axis for the heads between."""
    batch, length = emit.tensor(places).shape
    return emit(
        "reshape", emit("gather", table, places, name="angles"), name="by_head", shape=[batch, 1, length, -1]
    )


def _rotary_embedding(emit: Emitter, node: OnnxNode) -> Results:
    x, places, *tables = node.inputs
    check_rotated_width(emit, node, tables[0])
    if is_packed := len(node.shape) == 3:
        x = split_heads(
            emit,
            x,
            node.attrs.get("num_heads") or node.shape[2] // (2 * emit.tensor(tables[0]).shape[1]),
            "input",
        )
    if len(emit.tensor(places).shape) < 2:  # It is the first position.
        places = emit("add", places, positions(emit, "steps", (1, emit.tensor(x).shape[2])), name="places")
    cos, sin = (_angles(emit, each, places) for each in tables)
    turned = composite.rotary_by_halves(emit, x, cos, sin, bool(node.attrs.get("interleaved")))
    return [merged_heads(emit, turned) if is_packed else turned]


RUNTIME_DECOMPOSITIONS: dict[str, Callable[[Emitter, OnnxNode], Results]] = {
    **dict.fromkeys(("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), _skip_norm),
    **dict.fromkeys(("FastGelu", "BiasGelu"), _gelu),
    "MatMulNBits": _quantized_matmul,
    "MultiHeadAttention": _multi_head_attention,
    "GroupQueryAttention": _group_query_attention,
    "RotaryEmbedding": _rotary_embedding,
}
