"""The ONNX nodes that become several ops. Each function gives the op for each of its node's results."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import onnx

from fusionviz.importers.onnx import image_ops
from fusionviz.importers.onnx.nodes import dtype_of
from fusionviz.importers.onnx.translate import OnnxNode, UnsupportedError, window_attributes
from fusionviz.ir.tensor import Band
from fusionviz.ops import composite
from fusionviz.ops.attention import Masking, grouped_attention
from fusionviz.ops.composite import Emitter
from fusionviz.ops.einsum import einsum
from fusionviz.ops.indexing import gather_at, gather_elements, own_positions

Results = Sequence[str | None]
"""By position. None stands for a result that is translated as usual."""

_REDUCTIONS = {"none": "none", "add": "sum", "mul": "prod", "max": "max", "min": "min"}
_SWAP_HEADS_AND_POSITIONS = (0, 2, 1, 3)


def _attention(emit: Emitter, node: OnnxNode) -> Results:
    query, key, value, mask, past_key, past_value, key_counts = map(node.input, range(7))
    if not (query and key and value) or bool(past_key) != bool(past_value) or (past_key and key_counts):
        raise UnsupportedError
    if is_packed := len(node.shape) == 3:
        query = split_heads(emit, query, node.attrs["q_num_heads"], "query")
        key = split_heads(emit, key, node.attrs["kv_num_heads"], "key")
        value = split_heads(emit, value, node.attrs["kv_num_heads"], "value")
    if past_key and past_value:
        key = emit("concat", past_key, key, name="present_key", axis=2)
        value = emit("concat", past_value, value, name="present_value", axis=2)
    band = _band(node, emit.tensor(past_key).shape[2] if past_key else 0)
    masking = Masking(mask and _padded_mask(emit, node, mask, emit.tensor(key).shape[2]), band, key_counts)
    precision = node.attrs.get("softmax_precision", onnx.TensorProto.UNDEFINED)
    stages = grouped_attention(
        emit,
        query,
        key,
        value,
        masking,
        softmax_dtype=dtype_of(precision) if precision else None,
        **node.pick("scale", "softcap"),
    )
    rows = emit.tensor(query).shape[:3]
    context, inspected = (
        composite.reshaped(emit, stage, (*rows, emit.tensor(stage).shape[-1]), "heads")
        for stage in (stages.context, stages[node.attrs.get("qk_matmul_output_mode", 0)])
    )
    return merged_heads(emit, context) if is_packed else context, key, value, inspected


def split_heads(emit: Emitter, source: str, heads: int, name: str) -> str:
    split = emit("reshape", source, name=f"{name}_split", shape=[*emit.tensor(source).shape[:2], heads, -1])
    return emit("transpose", split, name=f"{name}_heads", perm=_SWAP_HEADS_AND_POSITIONS)


def merged_heads(emit: Emitter, source: str) -> str:
    """The inverse of `split_heads`. The heads may lie on two axes."""
    batch, *_, length, size = emit.tensor(source).shape
    heads = composite.reshaped(
        emit, source, (batch, prod(emit.tensor(source).shape[1:-2]), length, size), "heads"
    )
    rows = emit("transpose", heads, name="context_rows", perm=_SWAP_HEADS_AND_POSITIONS)
    return emit("reshape", rows, shape=[batch, length, -1])


def _band(node: OnnxNode, past: int) -> Band | None:
    """The causal mask and the sliding window as one band. The first query is at position `past`."""
    before, after = (node.attrs.get(f"{side}_window_size", -1) for side in ("left", "right"))
    if node.attrs.get("is_causal"):
        after = 0
    if before < 0 and after < 0:
        return None
    return Band(None if before < 0 else past - before, None if after < 0 else past + after)


def _padded_mask(emit: Emitter, node: OnnxNode, mask: str, keys: int) -> str:
    """A mask that is shorter than the keys hides the rest. Before opset 24, one column is broadcast."""
    shape, is_flags = emit.tensor(mask).shape, emit.tensor(mask).dtype == "bool"
    if not shape or shape[-1] >= keys or (shape[-1] == 1 and node.opset < 24):
        return mask
    pads = [*[0] * (2 * len(shape) - 1), keys - shape[-1]]
    return emit("pad", mask, name="padded_mask", pads=pads, value="0" if is_flags else "-inf")


def _loss(emit: Emitter, node: OnnxNode) -> Results:
    scores, labels = node.inputs[:2]
    is_softmax = node.kind == "SoftmaxCrossEntropyLoss"
    gives_logs = any(name in node.values for name in node.proto.output[1:])
    if gives_logs:
        scores = emit("logsoftmax", scores, name="log_prob", axes=[1])
    loss = composite.cross_entropy(
        emit,
        scores,
        labels,
        node.input(2),
        is_normalized=gives_logs or not is_softmax,
        **node.pick("ignore_index", "reduction"),
    )
    return loss, scores


def _tensor_scatter(emit: Emitter, node: OnnxNode) -> Results:
    if starts := node.input(2):
        starts = composite.reshaped(emit, starts, (node.shape[0], *[1] * (len(node.shape) - 1)), "starts")
    else:
        starts = composite.scalar(emit, "start", 0, "int64")
    return [emit("scatter", *node.inputs[:2], starts, axes=[node.attrs.get("axis", -2)], consecutive=True)]


def _scatter_elements(emit: Emitter, node: OnnxNode) -> Results:
    data, indices, updates = node.inputs
    reduction = _REDUCTIONS[node.attrs.get("reduction", "none")]
    return [emit("scatter", data, updates, indices, axes=[node.attrs.get("axis", 0)], reduction=reduction)]


def _scatter_nd(emit: Emitter, node: OnnxNode) -> Results:
    """The updates are listed along the first axis, and each column of the indices becomes an operand."""
    data, indices, updates = node.inputs
    *listed, axes = emit.tensor(indices).shape
    count, columns = prod(listed), [indices]
    if axes != 1:
        columns = composite.split(emit, indices, -1, [1] * axes, [f"column{axis}" for axis in range(axes)])
    columns = [
        composite.reshaped(emit, column, (count, *[1] * (len(node.shape) - 1)), "indices")
        for column in columns
    ]
    updates = composite.reshaped(emit, updates, (count, *[1] * (axes - 1), *node.shape[axes:]), "updates")
    reduction = _REDUCTIONS[node.attrs.get("reduction", "none")]
    return [emit("scatter", data, updates, *columns, axes=list(range(axes)), reduction=reduction)]


def _norm_statistics(emit: Emitter, node: OnnxNode) -> Results:
    axes = list(range(len(node.shape)))[node.attrs.get("axis", -1) :]
    dtype = dtype_of(node.attrs.get("stash_type", onnx.TensorProto.FLOAT))
    return None, *composite.norm_statistics(
        emit, node.inputs[0], axes, node.attrs.get("epsilon", 1e-5), dtype
    )


def _group_norm(emit: Emitter, node: OnnxNode) -> Results:
    x, *gains = node.inputs
    return [composite.group_norm(emit, x, node.attrs["num_groups"], gains, node.attrs.get("epsilon", 1e-5))]


def _rotary_embedding(emit: Emitter, node: OnnxNode) -> Results:
    x, *tables = node.inputs[:3]
    if is_packed := len(node.shape) == 3:
        x = split_heads(emit, x, node.attrs["num_heads"], "input")
    if places := node.input(3):
        tables = [emit("gather", each, places, name="angles") for each in tables]
    check_rotated_width(emit, node, tables[0])
    batch, length, half = emit.tensor(tables[0]).shape
    cos, sin = (composite.reshaped(emit, each, (batch, 1, length, half), "by_head") for each in tables)
    turned = composite.rotary_by_halves(emit, x, cos, sin, bool(node.attrs.get("interleaved")))
    return [merged_heads(emit, turned) if is_packed else turned]


def check_rotated_width(emit: Emitter, node: OnnxNode, table: str) -> None:
    """The ops rotate as many pairs as the table of angles has columns."""
    if node.attrs.get("rotary_embedding_dim", 0) not in (0, 2 * emit.tensor(table).shape[-1]):
        raise UnsupportedError("a 'rotary_embedding_dim' that is not twice the width of its tables")


def _gather_nd(emit: Emitter, node: OnnxNode) -> Results:
    x, indices = node.inputs
    *listed, axes = emit.tensor(indices).shape
    columns = composite.split(emit, indices, -1, [1] * axes, ["column"] * axes) if axes > 1 else [indices]
    places = [composite.reshaped(emit, each, tuple(listed), "indices") for each in columns]
    batches = [own_positions(emit, listed, axis) for axis in range(node.attrs.get("batch_dims", 0))]
    return [gather_at(emit, x, 0, [*batches, *places])]


def _cumulative_sum(emit: Emitter, node: OnnxNode) -> Results:
    (axis,) = node.setting("axis", 1) or []
    return [emit("prefixsum", node.inputs[0], axis=axis, **node.pick("exclusive", "reverse"))]


def _quantized_product(emit: Emitter, node: OnnxNode) -> Results:
    """QLinearMatMul and QLinearConv: a product of integers, which is scaled and quantised again."""
    x, x_scale, x_zero, weight, scale, zero, *result = node.inputs[:8]
    if emit.tensor(x_scale).elements > 1:
        raise UnsupportedError
    integers: dict[str, Any] = {"zero_points": [0, 1], "name": "product", "dtype": "int32"}
    if node.kind == "QLinearMatMul":
        product = emit("matmul", x, weight, x_zero, zero, **integers)
    else:
        window = window_attributes(node, list(emit.tensor(weight).shape[2:])) | node.pick("group")
        product, by_channel = (
            emit("conv2d", x, weight, x_zero, zero, **window, **integers),
            [-1] + [1] * len(node.shape[2:]),
        )
        scale = emit("reshape", scale, name="scales", shape=by_channel)
        if bias := node.input(8):
            product = emit(
                "add", product, emit("reshape", bias, name="bias", shape=by_channel), name="biased"
            )
    scaled = emit("mul", product, x_scale, scale, name="scaled")
    return [emit("quantize", scaled, *result, dtype=emit.tensor(result[1]).dtype)]


DECOMPOSITIONS: dict[str, Callable[[Emitter, OnnxNode], Results]] = {
    "Attention": _attention,
    **dict.fromkeys(("SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"), _loss),
    "TensorScatter": _tensor_scatter,
    **dict.fromkeys(("ScatterElements", "Scatter"), _scatter_elements),
    "ScatterND": _scatter_nd,
    "LayerNormalization": _norm_statistics,
    "GroupNormalization": _group_norm,
    "RotaryEmbedding": _rotary_embedding,
    "Einsum": lambda emit, node: [einsum(emit, node.attrs["equation"], node.inputs)],
    "GatherElements": lambda emit, node: [
        gather_elements(emit, node.inputs[0], node.inputs[1], node.attrs.get("axis", 0))
    ],
    "GatherND": _gather_nd,
    "CumSum": _cumulative_sum,
    "ConvTranspose": image_ops.conv_transpose,
    **dict.fromkeys(("Resize", "Upsample"), image_ops.resize),
    **dict.fromkeys(("QLinearMatMul", "QLinearConv"), _quantized_product),
}
COVER_EVERY_SHAPE = ("Attention", "ConvTranspose", "Einsum", "GroupNormalization", "LayerNormalization")
"""If one of these meets shapes that do not fit, the model is wrong. Any other may only lack that case."""
