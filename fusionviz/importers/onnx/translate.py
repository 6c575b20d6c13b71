"""Translates ONNX nodes to ops. Each op's definition names the ONNX ops that it stands for."""

from collections.abc import Callable
from math import isfinite, prod
from typing import Any, NamedTuple

import onnx

from fusionviz.importers.onnx.nodes import (
    dtype_of,
    float_format,
    is_standard,
    operands,
    plain_attributes,
)
from fusionviz.importers.onnx.opaque import RUNTIME_DOMAIN, macs_of
from fusionviz.importers.onnx.values import OnnxValues
from fusionviz.ir.errors import ShapeMismatchError
from fusionviz.ir.index_map import window_reach
from fusionviz.ir.tensor import Shape
from fusionviz.ops import OPS, composite
from fusionviz.ops.broadcast import broadcasts_to
from fusionviz.ops.elementwise import POINTWISE
from fusionviz.ops.number_formats import FLOAT_FORMATS

_OVERFLOWING = ("int8", "int16")
"""The signed types whose arithmetic wraps around. Wider ones hold indices and sizes, which stay in range."""
_OF_ONE_TERM = {"l1": "abs", "l2": "abs", "sumsquare": "mul", "logsum": "log"}
"""The op that a reduction is if it has no axes. Any other then changes nothing."""


class OpDraft(NamedTuple):
    """The op that makes one of a node's results. Its inputs still have their ONNX names."""

    kind: str
    inputs: list[str]
    attrs: dict[str, Any]


class UnsupportedError(Exception):
    """This use of a known op has no counterpart among the op definitions. It may name the part at fault."""


class OnnxNode:
    """A node whose operands and results have shapes."""

    def __init__(self, proto: onnx.NodeProto, values: OnnxValues) -> None:
        self.proto, self.values, self.kind = proto, values, proto.op_type
        self.inputs = [name for name in proto.input if name]
        self.opset = values.opsets.get("", 1)
        self.attrs = plain_attributes(proto)

    @property
    def shape(self) -> Shape:
        """Of the first operand."""
        return self.values[self.inputs[0]].shape

    @property
    def result_shape(self) -> Shape:
        return self.values[self.proto.output[0]].shape

    @property
    def result_type(self) -> int:
        return self.values[self.proto.output[0]].element_type

    def has_input(self, position: int) -> bool:
        return position < len(self.proto.input) and bool(self.proto.input[position])

    def input(self, position: int) -> str | None:
        return self.proto.input[position] if self.has_input(position) else None

    def setting(self, name: str, position: int) -> list[Any] | None:
        """A list that older opsets give as an attribute and newer ones as a constant input."""
        if not self.has_input(position):
            return self.attrs.get(name)
        if (array := self.values[self.proto.input[position]].array) is None:
            raise UnsupportedError(f"a value of {name!r} that is known only when the model runs")
        return list(array.ravel().tolist())

    def pick(self, *names: str) -> dict[str, Any]:
        """These attributes, where the node has them. An op takes an infinity or a NaN as text."""
        return {name: _storable(self.attrs[name]) for name in names if name in self.attrs}


def _storable(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_storable, value))
    return str(value) if isinstance(value, float) and not isfinite(value) else value


def translate(node: OnnxNode, result: int) -> OpDraft:
    """The op for the node's result at position `result`."""
    if not is_standard(node.proto) and (node.proto.domain, node.kind) != (RUNTIME_DOMAIN, "Gelu"):
        raise UnsupportedError
    if node.kind in _ONE_OP_A_RESULT:
        return _op_of_result(node, result)
    kind = kind_of(node.kind)
    if result or kind is None:
        raise UnsupportedError
    return _TRANSLATORS.get(kind, _elementwise)(node, kind)


def kind_of(op_type: str) -> str | None:
    if (alike := OPS.get(op_type.lower())) and alike.access is POINTWISE:
        return alike.kind
    return next((each.kind for each in OPS.values() if op_type in (each.onnx, *each.onnx_imports)), None)


def _op_of_result(node: OnnxNode, result: int) -> OpDraft:
    """For a node whose decomposition has one op for each of its results, and no others."""
    drafts = {}

    def emit(kind: str, *inputs: str, name: str | None = None, **attrs: Any) -> str:
        drafts[name] = OpDraft(kind, list(inputs), attrs)
        return name or ""

    _ONE_OP_A_RESULT[node.kind](emit, node)
    return drafts[node.proto.output[result]]


def as_opaque(node: OnnxNode, result: str, shape: Shape) -> OpDraft:
    """An opaque op for one of a node's results. The node's MACs are charged to its first result."""
    # The prefix keeps an ONNX attribute, such as "scope", from being read as one of ours.
    attrs = {f"onnx.{name}": value for name, value in node.pick(*node.attrs).items()}
    original = node.kind if is_standard(node.proto) else f"{node.proto.domain}.{node.kind}"
    used = [name for name in node.proto.output if name in node.values]
    domain = "" if is_standard(node.proto) else node.proto.domain
    if result == used[0] and (
        macs := macs_of(domain, node.kind, node.values.shapes_read_by(node.proto), node.attrs, shape)
    ):
        attrs["macs"] = macs
    return OpDraft("opaque", operands(node.proto), {"original": original, "shape": shape, **attrs})


def _elementwise(node: OnnxNode, kind: str) -> OpDraft:
    if node.attrs.get("broadcast") and "axis" in node.attrs:  # Before opset 7, operands could align anywhere.
        raise UnsupportedError
    attrs = node.pick(*OPS[kind].parameters)
    if kind == "clip" and node.has_input(2) and not node.has_input(1):
        attrs["min"] = "none"  # The only bound that is given is then the upper one.
    if "wraps" in OPS[kind].parameters and dtype_of(node.result_type) in _OVERFLOWING:
        attrs["wraps"] = True
    return OpDraft(kind, node.inputs, attrs)


def _cast(node: OnnxNode, kind: str) -> OpDraft:
    return OpDraft(kind, node.inputs[:1], _rounding(node))


def _rounding(node: OnnxNode) -> dict[str, Any]:
    """The attributes of a conversion to a float of 8 bits or fewer."""
    if not (form := float_format(node.result_type)) or node.values.first_release:
        return {}
    if form not in FLOAT_FORMATS:
        raise UnsupportedError(f"the float format {form}")
    return {"format": form, **node.pick("saturate")}


def _to_result_shape(node: OnnxNode, kind: str) -> OpDraft:
    return OpDraft(kind, node.inputs[:1], {"shape": node.result_shape})


def _transpose(node: OnnxNode, kind: str) -> OpDraft:
    return OpDraft(
        kind, node.inputs, {"perm": node.attrs.get("perm", list(reversed(range(len(node.shape)))))}
    )


def _slice(node: OnnxNode, kind: str) -> OpDraft:
    settings = {
        name: node.setting(name, at) for at, name in enumerate(("starts", "ends", "axes", "steps"), 1)
    }
    return OpDraft(
        kind, node.inputs[:1], {name: value for name, value in settings.items() if value is not None}
    )


def _split(emit: composite.Emit, node: OnnxNode) -> list[str]:
    axis, count = node.attrs.get("axis", 0), len(node.proto.output)
    sizes = node.setting("split", 1) or [-(-node.shape[axis] // count)] * count
    return composite.split(emit, node.inputs[0], axis, sizes, node.proto.output)


def _pad(node: OnnxNode, kind: str) -> OpDraft:
    if node.attrs.get("mode", "constant") != "constant" or node.has_input(3):
        raise UnsupportedError
    value = node.setting("constant_value", 2) or [node.attrs.get("value", 0)]
    return OpDraft(kind, node.inputs[:1], {"pads": node.setting("pads", 1), "value": str(value[0])})


def _reduce(node: OnnxNode, kind: str) -> OpDraft:
    if node.attrs.get("select_last_index"):
        raise UnsupportedError
    axes = [node.attrs.get("axis", 0)] if node.kind.startswith("Arg") else node.setting("axes", 1)
    mode = node.kind.removeprefix("Reduce").lower()
    if not axes and node.attrs.get("noop_with_empty_axes"):
        if mode in _OF_ONE_TERM and not node.values.first_release:
            return OpDraft(_OF_ONE_TERM[mode], node.inputs[:1] * OPS[_OF_ONE_TERM[mode]].inputs[0], {})
        return _to_result_shape(node, "reshape")
    attrs = {"axes": axes or list(range(len(node.shape))), "mode": mode, **node.pick("keepdims")}
    return OpDraft(kind, node.inputs[:1], attrs)


def _from_axis(node: OnnxNode, default: int) -> list[int]:
    return list(range(len(node.shape)))[node.attrs.get("axis", default) :]


def _softmax(node: OnnxNode, kind: str) -> OpDraft:
    # Before opset 13 a softmax runs over all axes from `axis` on.
    axes = _from_axis(node, 1) if node.opset < 13 else [node.attrs.get("axis", -1)]
    return OpDraft(kind, node.inputs, {"axes": axes})


def _norm(node: OnnxNode, kind: str) -> OpDraft:
    if node.kind == "InstanceNormalization":
        return OpDraft(
            kind, node.inputs, {"axes": _from_axis(node, 2), "channel_axis": 1, **node.pick("epsilon")}
        )
    row = node.shape[node.attrs.get("axis", -1) :]
    for shape in (node.values[name].shape for name in node.inputs[1:]):
        if prod(shape) == prod(row) and not broadcasts_to(shape, node.shape):  # ONNX Runtime accepts this.
            raise UnsupportedError("a scale or a bias that has the row's size, but not its shape")
    return OpDraft(kind, node.inputs, {"axes": _from_axis(node, -1), **node.pick("epsilon")})


def window_attributes(node: OnnxNode, kernel: list[int]) -> dict[str, Any]:
    attrs = {"kernel_shape": kernel, **node.pick("strides", "dilations", "pads")}
    if (mode := node.attrs.get("auto_pad", "")).startswith("SAME"):
        ones = [1] * len(kernel)
        columns = zip(
            node.shape[2:], kernel, attrs.get("strides", ones), attrs.get("dilations", ones), strict=True
        )
        totals = [
            max((n - 1) // stride * stride + window_reach(size, gap) - n, 0)
            for n, size, stride, gap in columns
        ]
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        attrs["pads"] = less + more if mode == "SAME_UPPER" else more + less
    return attrs


def _zero_points(node: OnnxNode) -> dict[str, Any]:
    """For integer ops: which of the two operands the further inputs are zero points of."""
    sides = [side for side in (0, 1) if node.has_input(2 + side)]
    return {"zero_points": sides} if node.kind.endswith("Integer") else {}


def _conv(node: OnnxNode, kind: str) -> OpDraft:
    kernel = list(node.values[node.inputs[1]].shape[2:])
    if 0 in node.result_shape[2:] and 0 not in node.shape:
        raise ShapeMismatchError("the window is larger than the padded image")
    if not node.values.first_release:
        kernel = node.attrs.get("kernel_shape", kernel)
    return OpDraft(
        kind, node.inputs, window_attributes(node, kernel) | node.pick("group") | _zero_points(node)
    )


def _matmul(node: OnnxNode, kind: str) -> OpDraft:
    # The left operand's zero points may be a vector with one for each row, which does not broadcast that way.
    is_per_row = (
        node.kind == "MatMulInteger"
        and node.has_input(2)
        and node.values[node.proto.input[2]].shape[-1:] > (1,)
    )
    if is_per_row and not node.values.first_release:
        raise UnsupportedError("a zero point for each row")
    return OpDraft(kind, node.inputs, node.pick("transA", "transB", "alpha", "beta") | _zero_points(node))


def _pool(node: OnnxNode, kind: str) -> OpDraft:
    kernel = list(node.shape[2:]) if node.kind.startswith("Global") else node.attrs["kernel_shape"]
    attrs = window_attributes(node, kernel) | node.pick("ceil_mode", "count_include_pad")
    return OpDraft(kind, node.inputs, attrs)


def _quantize(node: OnnxNode, kind: str) -> OpDraft:
    per_axis = any(node.values[name].shape for name in node.inputs[1:])
    if node.attrs.get("block_size") and not all(
        broadcasts_to(node.values[name].shape, node.shape) for name in node.inputs
    ):
        raise UnsupportedError("its attribute 'block_size'")
    return OpDraft(kind, node.inputs, (node.pick("axis") if per_axis else {}) | _rounding(node))


def _along_axis(node: OnnxNode, kind: str) -> OpDraft:
    return OpDraft(kind, node.inputs, node.pick("axis"))


_ONE_OP_A_RESULT: dict[str, Callable[[composite.Emit, OnnxNode], list[str]]] = {
    "Split": _split,
    "DynamicQuantizeLinear": lambda emit, node: composite.dynamic_quantize(
        emit, node.inputs[0], len(node.shape), node.proto.output
    ),
}
_TRANSLATORS: dict[str, Callable[[OnnxNode, str], OpDraft]] = {
    **dict.fromkeys(("reshape", "expand"), _to_result_shape),
    **dict.fromkeys(("maxpool", "avgpool"), _pool),
    **dict.fromkeys(("softmax", "logsoftmax"), _softmax),
    **dict.fromkeys(("layernorm", "rmsnorm"), _norm),
    **dict.fromkeys(("quantize", "dequantize"), _quantize),
    **dict.fromkeys(("concat", "gather"), _along_axis),
    "cast": _cast,
    "matmul": _matmul,
    "conv2d": _conv,
    "reduce": _reduce,
    "transpose": _transpose,
    "slice": _slice,
    "pad": _pad,
}
"""By kind, for the ops whose attributes differ from ONNX's. Any other takes its parameters as they are."""
