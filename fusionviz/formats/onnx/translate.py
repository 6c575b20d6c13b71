"""Maps ONNX nodes to ops of the op table."""

from collections.abc import Callable
from typing import Any, NamedTuple

import onnx

from fusionviz.formats.onnx.foreign import RUNTIME_DOMAIN, macs_of
from fusionviz.formats.onnx.values import Values, is_standard, operands, plain_attributes
from fusionviz.ir.op_table import OP_RULES, POINTWISE
from fusionviz.ir.shapes import REDUCE_MODES
from fusionviz.ir.tensor import Shape


class Draft(NamedTuple):
    """The op that makes one of a node's results. Its inputs still bear their ONNX names."""

    kind: str
    inputs: list[str]
    attrs: dict[str, Any]


class UnsupportedError(Exception):
    """This use of a known op has no counterpart in the op table."""


class Node:
    """A node whose operands and results have shapes."""

    def __init__(self, proto: onnx.NodeProto, values: Values) -> None:
        self.proto, self.values, self.kind = proto, values, proto.op_type
        self.inputs = [name for name in proto.input if name]
        self.opset = values.opsets.get("", 1)
        self.attrs = plain_attributes(proto)

    @property
    def shape(self) -> Shape:
        """Of the first operand."""
        return self.values[self.inputs[0]].shape

    def has_input(self, position: int) -> bool:
        return position < len(self.proto.input) and bool(self.proto.input[position])

    def setting(self, name: str, position: int) -> list[Any] | None:
        """A list that older opsets give as an attribute and newer ones as a constant input."""
        if not self.has_input(position):
            return self.attrs.get(name)
        if (array := self.values[self.proto.input[position]].array) is None:
            raise UnsupportedError
        return list(array.ravel().tolist())

    def pick(self, *names: str) -> dict[str, Any]:
        return {name: self.attrs[name] for name in names if name in self.attrs}


def translate(node: Node, result: int) -> Draft:
    """The op for the node's result at position `result`."""
    if not is_standard(node.proto):
        if node.proto.domain == RUNTIME_DOMAIN and node.kind == "Gelu":
            return _elementwise(node, "gelu")
        raise UnsupportedError
    if node.kind in _SEVERAL_RESULTS:
        return _SEVERAL_RESULTS[node.kind](node, result)
    if result:
        raise UnsupportedError
    if node.kind in _TRANSLATORS:
        return _TRANSLATORS[node.kind](node)
    if node.kind.removeprefix("Reduce").lower() in REDUCE_MODES and node.kind.startswith(("Reduce", "Arg")):
        return _reduce(node)
    kind = {"Sum": "add", "Swish": "silu"}.get(node.kind, node.kind.lower())
    if kind in OP_RULES and OP_RULES[kind].access is POINTWISE:
        return _elementwise(node, kind)
    raise UnsupportedError


def as_opaque(node: Node, result: str, shape: Shape) -> Draft:
    """The first of a node's results bears its MACs."""
    # The prefix keeps a stranger's attribute, such as "scope", from being read as one of ours.
    attrs = {f"onnx.{name}": value for name, value in node.attrs.items()}
    original = node.kind if is_standard(node.proto) else f"{node.proto.domain}.{node.kind}"
    used = [name for name in node.proto.output if name in node.values]
    domain = "" if is_standard(node.proto) else node.proto.domain
    if result == used[0] and (
        macs := macs_of(domain, node.kind, node.values.shapes_read_by(node.proto), node.attrs, shape)
    ):
        attrs["macs"] = macs
    return Draft("opaque", operands(node.proto), {"original": original, "shape": shape, **attrs})


def _elementwise(node: Node, kind: str) -> Draft:
    if node.attrs.get("broadcast") and "axis" in node.attrs:  # Before opset 7, operands could align anywhere.
        raise UnsupportedError
    attrs = node.pick(*OP_RULES[kind].parameters)
    if kind == "clip" and node.has_input(2) and not node.has_input(1):
        attrs["min"] = "none"  # Tells that the one bound given is the upper.
    return Draft(kind, node.inputs, attrs)


def _reshape(node: Node) -> Draft:
    return Draft("reshape", node.inputs[:1], {"shape": node.values[node.proto.output[0]].shape})


def _expand(node: Node) -> Draft:
    return _reshape(node)._replace(kind="expand")


def _transpose(node: Node) -> Draft:
    return Draft(
        "transpose", node.inputs, {"perm": node.attrs.get("perm", list(reversed(range(len(node.shape)))))}
    )


def _slice(node: Node) -> Draft:
    settings = {
        name: node.setting(name, at) for at, name in enumerate(("starts", "ends", "axes", "steps"), 1)
    }
    return Draft(
        "slice", node.inputs[:1], {name: value for name, value in settings.items() if value is not None}
    )


def _split(node: Node, result: int) -> Draft:
    axis, count = node.attrs.get("axis", 0), len(node.proto.output)
    sizes = node.setting("split", 1) or [-(-node.shape[axis] // count)] * count
    start = sum(sizes[:result])
    return Draft(
        "slice", node.inputs[:1], {"axes": [axis], "starts": [start], "ends": [start + sizes[result]]}
    )


def _pad(node: Node) -> Draft:
    if node.attrs.get("mode", "constant") != "constant" or node.has_input(3):
        raise UnsupportedError
    value = node.setting("", 2) or [node.attrs.get("value", 0)]
    return Draft("pad", node.inputs[:1], {"pads": node.setting("pads", 1), "value": str(value[0])})


def _reduce(node: Node) -> Draft:
    if node.attrs.get("select_last_index"):
        raise UnsupportedError
    axes = [node.attrs.get("axis", 0)] if node.kind.startswith("Arg") else node.setting("axes", 1)
    if not axes and node.attrs.get("noop_with_empty_axes"):
        return _reshape(node)
    mode = node.kind.removeprefix("Reduce").lower()
    attrs = {"axes": axes or list(range(len(node.shape))), "mode": mode, **node.pick("keepdims")}
    return Draft("reduce", node.inputs[:1], attrs)


def _from_axis(node: Node, default: int) -> list[int]:
    return list(range(len(node.shape)))[node.attrs.get("axis", default) :]


def _softmax(node: Node) -> Draft:
    # Before opset 13 a softmax runs over all axes from `axis` on.
    axes = _from_axis(node, 1) if node.opset < 13 else [node.attrs.get("axis", -1)]
    return Draft(node.kind.lower(), node.inputs, {"axes": axes})


def _norm(node: Node) -> Draft:
    kind = "rmsnorm" if node.kind.startswith(("RMS", "Simplified")) else "layernorm"
    return Draft(kind, node.inputs, {"axes": _from_axis(node, -1), **node.pick("epsilon")})


def _instance_norm(node: Node) -> Draft:
    return Draft(
        "layernorm", node.inputs, {"axes": _from_axis(node, 2), "channel_axis": 1, **node.pick("epsilon")}
    )


def _window(node: Node, kernel: list[int]) -> dict[str, Any]:
    attrs = {"kernel_shape": kernel, **node.pick("strides", "dilations", "pads")}
    if (mode := node.attrs.get("auto_pad", "")).startswith("SAME"):
        ones = [1] * len(kernel)
        columns = zip(
            node.shape[2:], kernel, attrs.get("strides", ones), attrs.get("dilations", ones), strict=True
        )
        totals = [
            max((n - 1) // stride * stride + (size - 1) * gap + 1 - n, 0) for n, size, stride, gap in columns
        ]
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        attrs["pads"] = less + more if mode == "SAME_UPPER" else more + less
    return attrs


def _zero_points(node: Node) -> dict[str, Any]:
    """For integer ops: which of the two operands the further inputs are zero points of."""
    sides = [side for side in (0, 1) if node.has_input(2 + side)]
    return {"zero_points": sides} if node.kind.endswith("Integer") else {}


def _conv(node: Node) -> Draft:
    kernel = list(node.values[node.inputs[1]].shape[2:])
    return Draft("conv2d", node.inputs, _window(node, kernel) | node.pick("group") | _zero_points(node))


def _matmul(node: Node) -> Draft:
    return Draft("matmul", node.inputs, node.pick("transA", "transB", "alpha", "beta") | _zero_points(node))


def _pool(node: Node) -> Draft:
    kernel = list(node.shape[2:]) if node.kind.startswith("Global") else node.attrs["kernel_shape"]
    attrs = _window(node, kernel) | node.pick("ceil_mode", "count_include_pad")
    return Draft("maxpool" if "Max" in node.kind else "avgpool", node.inputs, attrs)


def _quantize(node: Node) -> Draft:
    per_axis = any(node.values[name].shape for name in node.inputs[1:])
    return Draft(node.kind.removesuffix("Linear").lower(), node.inputs, node.pick("axis") if per_axis else {})


def _dynamic_quantize(node: Node, result: int) -> Draft:
    """Its scale and its zero point each take a pass over the whole input; the rest is elementwise."""
    if result == 0:
        return Draft("quantize", [node.inputs[0], *node.proto.output[1:]], {})
    attrs = {"axes": list(range(len(node.shape))), "mode": "max", "keepdims": False}
    return Draft("reduce", node.inputs, attrs | {"yields": ("scale", "zero_point")[result - 1]})


_SEVERAL_RESULTS: dict[str, Callable[[Node, int], Draft]] = {
    "Split": _split,
    "DynamicQuantizeLinear": _dynamic_quantize,
}
_TRANSLATORS: dict[str, Callable[[Node], Draft]] = {
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout"), _reshape),
    **dict.fromkeys(("MatMul", "MatMulInteger", "Gemm"), _matmul),
    **dict.fromkeys(("Conv", "ConvInteger"), _conv),
    **dict.fromkeys(("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"), _pool),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _norm),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _quantize),
    "SimplifiedLayerNormalization": _norm,
    "InstanceNormalization": _instance_norm,
    "BatchNormalization": lambda node: Draft("batchnorm", node.inputs, node.pick("epsilon")),
    "CastLike": lambda node: Draft("cast", node.inputs[:1], {}),
    "Concat": lambda node: Draft("concat", node.inputs, node.pick("axis")),
    "Gather": lambda node: Draft("gather", node.inputs, node.pick("axis")),
    "Expand": _expand,
    "Transpose": _transpose,
    "Slice": _slice,
    "Pad": _pad,
}
