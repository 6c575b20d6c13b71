"""What the translation of each ONNX op takes into account. A node that has anything more is opaque.

A translation may still refuse some values of an attribute that is listed here, such as Resize's `mode`.
"""

from typing import NamedTuple

import onnx
from onnx import helper

from fusionviz.importers.onnx.nodes import dtype_of, is_standard, schema_of
from fusionviz.importers.onnx.opaque import RUNTIME_DOMAIN
from fusionviz.importers.onnx.translate import OnnxNode, UnsupportedError, kind_of
from fusionviz.ir.definition import Family
from fusionviz.ir.tensor import PRICED_ONLY
from fusionviz.ops import OPS


class Handled(NamedTuple):
    inputs: int | None
    """How many of the leading inputs. None for an op that takes any number of like operands."""
    attributes: frozenset[str]


def _table(*rows: tuple[str, int | None, str]) -> dict[str, Handled]:
    """`consumed_inputs` was a hint about memory in opset 1, and never changes a result."""
    return {
        op_type: Handled(inputs, frozenset([*attributes.split(), "consumed_inputs"]))
        for op_types, inputs, attributes in rows
        for op_type in op_types.split()
    }


_WINDOW = "auto_pad dilations kernel_shape pads strides"

# `stash_type`, `precision` and `accuracy_level` only say how precisely an op computes.
HANDLED = _table(
    ("Abs Ceil Cos Erf Exp Floor HardSwish IsNaN Log Neg Not Reciprocal Relu Round", 1, ""),
    ("Sigmoid Sign Sin Softplus Sqrt Tanh Identity GlobalAveragePool GlobalMaxPool", 1, ""),
    ("DynamicQuantizeLinear", 1, ""),
    ("Add And Div Equal Greater Less Mul Or Pow Sub Xor", 2, "broadcast"),
    ("GreaterOrEqual LessOrEqual PRelu Expand MatMul", 2, ""),
    ("Max Min Sum", None, ""),
    ("Where", 3, ""),
    ("Elu LeakyRelu Swish", 1, "alpha"),
    ("HardSigmoid", 1, "alpha beta"),
    ("Gelu", 1, "approximate"),
    ("Mod", 2, "fmod"),
    ("Clip", 3, "max min"),
    ("Cast", 1, "round_mode saturate to"),
    ("CastLike", 2, "round_mode saturate"),
    ("QuantizeLinear", 3, "axis block_size output_dtype precision saturate"),
    ("DequantizeLinear", 3, "axis block_size output_dtype"),
    ("Dropout", 3, "is_test ratio seed"),
    ("BatchNormalization", 5, "epsilon is_test momentum spatial"),
    ("InstanceNormalization", 3, "epsilon"),
    ("GroupNormalization", 3, "epsilon num_groups stash_type"),
    ("LayerNormalization", 3, "axis epsilon stash_type"),
    ("RMSNormalization SimplifiedLayerNormalization", 2, "axis epsilon stash_type"),
    ("Softmax LogSoftmax Flatten", 1, "axis"),
    ("ArgMax ArgMin", 1, "axis keepdims"),
    ("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax", 2, "axes keepdims noop_with_empty_axes"),
    ("ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare", 2, "axes keepdims noop_with_empty_axes"),
    ("CumSum", 2, "exclusive reverse"),
    ("Gemm", 3, "alpha beta broadcast transA transB"),
    ("MatMulInteger", 4, ""),
    ("QLinearMatMul", 8, ""),
    ("Einsum", None, "equation"),
    ("Conv", 3, f"{_WINDOW} group"),
    ("ConvInteger", 4, f"{_WINDOW} group"),
    ("QLinearConv", 9, f"{_WINDOW} group"),
    ("ConvTranspose", 3, f"{_WINDOW} group output_padding output_shape"),
    ("MaxPool", 1, f"{_WINDOW} ceil_mode storage_order"),
    ("AveragePool", 1, f"{_WINDOW} ceil_mode count_include_pad"),
    ("Upsample", 2, "mode scales"),
    ("Resize", 4, "axes coordinate_transformation_mode cubic_coeff_a extrapolation_value mode nearest_mode"),
    ("Reshape", 2, "allowzero shape"),
    ("Squeeze Unsqueeze", 2, "axes"),
    ("Transpose", 1, "perm"),
    ("Concat", None, "axis"),
    ("Split", 2, "axis num_outputs split"),
    ("Slice", 5, "axes ends starts"),
    ("Pad", 3, "pads value"),
    ("Gather GatherElements", 2, "axis"),
    ("GatherND", 2, "batch_dims"),
    ("Scatter ScatterElements", 3, "axis reduction"),
    ("ScatterND", 3, "reduction"),
    ("TensorScatter", 3, "axis mode"),
    ("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", 3, "ignore_index reduction"),
    ("RotaryEmbedding", 4, "interleaved num_heads rotary_embedding_dim"),
    (
        "Attention",
        7,
        "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size "
        "scale softcap softmax_precision",
    ),
)
RUNTIME_HANDLED = _table(
    ("Gelu", 1, ""),
    ("BiasGelu FastGelu", 2, ""),
    ("SkipLayerNormalization", 5, "epsilon"),
    ("SkipSimplifiedLayerNormalization", 4, "epsilon"),
    ("MatMulNBits", 6, "K N accuracy_level bits block_size"),
    ("RotaryEmbedding", 4, "interleaved num_heads rotary_embedding_dim"),
    ("MultiHeadAttention", 8, "mask_filter_value num_heads scale unidirectional"),
    (
        "GroupQueryAttention",
        11,
        "do_rotary kv_num_heads local_window_size num_heads rotary_interleaved scale smooth_softmax softcap "
        "k_norm_epsilon q_norm_epsilon qk_norm_epsilon",  # These apply only with later inputs.
    ),
)
"""For ONNX Runtime's own ops."""

_RUNTIME_DEFAULTS = {
    **dict.fromkeys(("is_packed_batching", "kv_cache_bit_width", "qk_output"), 0),
    **dict.fromkeys(("sliding_window_cache", "weight_prepacked"), 0),
    **dict.fromkeys(("k_quant_type", "v_quant_type"), b"NONE"),
    **dict.fromkeys(("causal", "scale"), 1),
}
"""ONNX has no schemas for ONNX Runtime's ops, so their defaults are listed here."""


def check_handled(node: OnnxNode) -> None:
    """Raises `UnsupportedError` if a translation would ignore an input, an attribute or a type."""
    domain = "" if is_standard(node.proto) else node.proto.domain
    table = {"": HANDLED, RUNTIME_DOMAIN: RUNTIME_HANDLED}.get(domain, {})
    if node.kind not in table:
        raise UnsupportedError
    if part := _unhandled_part(node.proto, table[node.kind], schema_of(node.proto, node.values.opsets)):
        raise UnsupportedError(part)
    if node.values.is_random(node.proto):
        raise UnsupportedError("training mode")
    if node.kind == "BatchNormalization" and any(node.proto.output[1:]):
        raise UnsupportedError("training mode")
    if (
        node.kind == "PRelu"
        and node.opset < 7
        and node.shape[2:]
        and node.values[node.inputs[1]].shape > (1,)
    ):
        raise UnsupportedError("a slope for each channel before opset 7")
    kind = kind_of(node.kind)
    if kind is None or OPS[kind].access.family not in (Family.VIEW, Family.LOOKUP):
        for name in filter(node.values.__contains__, (*node.inputs, *node.proto.output)):
            if (dtype := dtype_of(node.values[name].element_type)) in PRICED_ONLY:
                raise UnsupportedError(f"the type {dtype}")


def _unhandled_part(node: onnx.NodeProto, handled: Handled, schema: onnx.defs.OpSchema | None) -> str | None:
    """The first input or attribute that the translation would ignore. A default value does no harm."""
    for position, name in enumerate(node.input):
        if name and handled.inputs is not None and position >= handled.inputs:
            return f"its input {name!r}"
    for attribute in node.attribute:
        if attribute.name not in handled.attributes and not _is_default(attribute, schema):
            return f"its attribute {attribute.name!r}"
    return None


def _is_default(attribute: onnx.AttributeProto, schema: onnx.defs.OpSchema | None) -> bool:
    if attribute.ref_attr_name or not attribute.type:
        return False
    value = helper.get_attribute_value(attribute)
    if schema is None:
        return bool(value == _RUNTIME_DEFAULTS.get(attribute.name))
    default = schema.attributes[attribute.name].default_value if attribute.name in schema.attributes else None
    return bool(default and default.type and value == helper.get_attribute_value(default))
