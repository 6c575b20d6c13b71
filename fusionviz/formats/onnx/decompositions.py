"""The ONNX nodes that become several ops. Each function gives the op for each of its node's results."""

from collections.abc import Callable, Sequence
from math import prod

import onnx

from fusionviz.formats.onnx.translate import OnnxNode, UnsupportedError
from fusionviz.formats.onnx.values import dtype_of
from fusionviz.ir.tensor import Band
from fusionviz.ops import composite
from fusionviz.ops.attention import Masking, grouped_attention
from fusionviz.ops.composite import Emitter

Results = Sequence[str | None]
"""By position. None stands for a result that is translated as usual."""

_REDUCTIONS = {"none": "none", "add": "sum", "mul": "prod", "max": "max", "min": "min"}
_SWAP_HEADS_AND_POSITIONS = (0, 2, 1, 3)


def _attention(emit: Emitter, node: OnnxNode) -> Results:
    query, key, value, mask, past_key, past_value, key_counts = map(node.input, range(7))
    if not (query and key and value) or bool(past_key) != bool(past_value) or (past_key and key_counts):
        raise UnsupportedError
    if is_packed := len(node.shape) == 3:
        query = _split_heads(emit, query, node.attrs["q_num_heads"], "query")
        key = _split_heads(emit, key, node.attrs["kv_num_heads"], "key")
        value = _split_heads(emit, value, node.attrs["kv_num_heads"], "value")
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
    if is_packed:
        context = emit("transpose", context, name="context_rows", perm=_SWAP_HEADS_AND_POSITIONS)
        context = emit("reshape", context, shape=[rows[0], rows[2], -1])
    return context, key, value, inspected


def _split_heads(emit: Emitter, source: str, heads: int, name: str) -> str:
    split = emit("reshape", source, name=f"{name}_split", shape=[*emit.tensor(source).shape[:2], heads, -1])
    return emit("transpose", split, name=f"{name}_heads", perm=_SWAP_HEADS_AND_POSITIONS)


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


DECOMPOSITIONS: dict[str, Callable[[Emitter, OnnxNode], Results]] = {
    "Attention": _attention,
    **dict.fromkeys(("SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"), _loss),
    "TensorScatter": _tensor_scatter,
    **dict.fromkeys(("ScatterElements", "Scatter"), _scatter_elements),
    "ScatterND": _scatter_nd,
    "LayerNormalization": _norm_statistics,
}
