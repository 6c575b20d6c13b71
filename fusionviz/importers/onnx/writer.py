"""Writes ops that have no ONNX node of their own as ONNX nodes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper

from fusionviz.importers.onnx.op_nodes import OpNodes, constant_node
from fusionviz.ir.definition import Family
from fusionviz.ir.graph import Graph
from fusionviz.ir.index_map import window_reach
from fusionviz.ir.op import Op
from fusionviz.ir.scalar import PRIMITIVES, Call, Let, Operand, Scalar
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import Shape, Tensor, integer_range
from fusionviz.ops.broadcast import along_axis
from fusionviz.ops.reduction import FRACTIONAL_MODES

OPSET = 20

_FLOAT, _INT64, _BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL
_TYPES = {"float16": TensorProto.FLOAT16, "int32": TensorProto.INT32, "int64": _INT64, "bool": _BOOL}
"""Any other type is written as float32, since runtimes have few kernels for it."""
_KEEP_INTEGERS = {"add", "sub", "mul", "div", "max", "min", "neg", "abs", "cast", "where", "gather"}
_FIRST_INDEX = {"gather": 1, "scatter": 2}
"""For the ops that take indices, the position of the first such operand."""
_GIVE_FLAGS = {"eq", "lt", "le", "gt", "ge", "isnan", "and", "or", "xor", "not"}
_TAKE_FLAGS = {"and", "or", "xor", "not"}
_REDUCERS = {
    name.lower(): f"Reduce{name}"
    for name in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")
}


def lowered(graph: Graph) -> OpNodes:
    graph.check_computable()
    value, types = {name: name for name in graph.tensor}, element_types(graph.tensor.values())

    def constant(name: str) -> Array | None:
        return listed_values(graph.tensor[name], types[name])

    return OpNodes(partial(nodes_of_op, graph, value, types, OPSET), value, types, {"": OPSET}, constant)


def element_types(tensors: Iterable[Tensor]) -> dict[str, int]:
    """The type in which each tensor is written, by its name."""
    return {tensor.name: _TYPES.get(tensor.dtype, _FLOAT) for tensor in tensors}


def listed_values(tensor: Tensor, element_type: int) -> Array | None:
    if tensor.values is None:
        return None
    return np.array(tensor.values).astype(helper.tensor_dtype_to_np_dtype(element_type)).reshape(tensor.shape)


def nodes_of_op(
    graph: Graph, value: Mapping[str, str], types: Mapping[str, int], opset: int, op: Op
) -> list[onnx.NodeProto]:
    """`value` gives each tensor's name in ONNX, and `types` the element type for each such name."""
    given = [_Given(value[name], types[value[name]], graph.tensor[name].shape) for name in op.inputs]
    writer, wanted = _Writer(op, given, opset), types[value[op.name]]
    if rule := _RULES.get(op.kind, _same_op if op.definition.onnx else None):
        gives_index = op.kind == "reduce" and op.attrs["mode"].startswith("arg")
        made = _INT64 if gives_index else _BOOL if op.definition.dtype == "bool" else writer.working
        result = writer.cast(rule(writer, *writer.operands()), made, wanted)
    else:
        result = writer.formula(wanted)
    if not writer.nodes or writer.nodes[-1].output[0] != result:
        writer("Identity", result)
    writer.nodes[-1].output[0], writer.nodes[-1].name = value[op.name], op.name
    return writer.nodes


class _Given(NamedTuple):
    """An operand as ONNX knows it."""

    name: str
    element_type: int
    shape: Shape


class _Writer:
    """Collects the nodes of one op. Calling it adds a node, and returns the name of that node's result."""

    def __init__(self, op: Op, given: Sequence[_Given], opset: int) -> None:
        self.op, self.attrs, self._given, self.opset = op, op.attrs, given, opset
        self.shapes = [each.shape for each in given]
        self.nodes: list[onnx.NodeProto] = []
        self.working = _TYPES.get(op.result.dtype, _FLOAT)
        """The type in which the op is computed."""
        keeps = op.family is Family.VIEW or op.kind in ("cast", *_FIRST_INDEX)
        if op.kind in ("and", "or", "xor", "not"):
            self.working = _BOOL
        elif (
            "float" not in op.result.dtype
            and not keeps
            and (op.kind not in _KEEP_INTEGERS or self.working == _BOOL)
        ):
            self.working = _FLOAT

    def __call__(self, kind: str, *inputs: str, **attrs: Any) -> str:
        self.nodes.append(helper.make_node(kind, inputs, [self._fresh()], **attrs))
        return str(self.nodes[-1].output[0])

    def _fresh(self) -> str:
        return f"{self.op.name}/part:{len(self.nodes)}"

    def operands(self) -> list[str]:
        first_index = _FIRST_INDEX.get(self.op.kind, len(self._given))
        return [
            self.cast(each.name, each.element_type, self.working if at < first_index else _INT64)
            for at, each in enumerate(self._given)
        ]

    def cast(self, name: str, old: int, new: int) -> str:
        return name if old == new else self("Cast", name, to=new)

    def number(self, value: Any, element_type: int | None = None) -> str:
        array = np.array(value).astype(helper.tensor_dtype_to_np_dtype(element_type or self.working))
        self.nodes.append(constant_node(self._fresh(), array))
        return str(self.nodes[-1].output[0])

    def integers(self, values: Sequence[int]) -> str:
        return self.number(list(values), _INT64)

    def reshaped(self, name: str, shape: Shape) -> str:
        return self("Reshape", name, self.integers(shape), **{"allowzero": 1} if self.opset >= 14 else {})

    def along(self, name: str, shape: Shape, axis: int | None) -> str:
        """The operand, reshaped to broadcast if it is a vector that lies along `axis`."""
        aligned = along_axis(shape, axis, len(self.op.result.shape))
        return name if aligned == shape else self.reshaped(name, aligned)

    def aligned(self, names: Sequence[str], first: int, axis: int | None) -> list[str]:
        """`along`, for the operands from position `first` on."""
        return [self.along(name, shape, axis) for name, shape in zip(names, self.shapes[first:], strict=True)]

    def over_axes(self, kind: str, name: str) -> str:
        axes, keepdims = self.attrs["axes"], int(self.attrs.get("keepdims", 1))
        if self.opset < (13 if kind == "ReduceSum" else 18):
            return self(kind, name, axes=axes, keepdims=keepdims)
        return self(kind, name, self.integers(axes), keepdims=keepdims)

    def formula(self, element_type: int) -> str:
        """Write an elementwise op's formula, with a node for each primitive."""
        assert self.op.definition.formula is not None
        return self._scalar(
            self.op.definition.formula(self.op, *map(Operand, range(len(self.shapes)))), element_type
        )

    def _scalar(self, value: Scalar, wanted: int) -> str:
        match value:
            case Operand(position):
                given, axis = self._given[position], self.attrs.get("axis") if position else None
                return self.along(self.cast(given.name, given.element_type, wanted), given.shape, axis)
            case Let(_, named):
                return self._scalar(named, wanted)
            case Call("signed" | "unsigned" as function, (inner, int(bits))):
                return self.cast(*self._low_bits(self._scalar(inner, _INT64), bits, function), wanted)
            case Call(function, args):
                made = _BOOL if function in _GIVE_FLAGS else self.working
                return self.cast(self._primitive(function, args), made, wanted)
        return self.number(value, wanted)

    def _low_bits(self, whole: str, bits: int, function: str) -> tuple[str, int]:
        """The name and the element type of what is left of an int64."""
        if bits == 64:
            made = _INT64 if function == "signed" else TensorProto.UINT64
            return self.cast(whole, _INT64, made), made
        count = self.number(2**bits, _INT64)
        if function == "unsigned":
            return self("Mod", whole, count), _INT64
        half = self.number(2 ** (bits - 1), _INT64)
        return self("Sub", self("Mod", self("Add", whole, half), count), half), _INT64

    def truncated(self, name: str) -> str:
        """An integer result that ONNX Runtime has no kernels for is carried as a float."""
        return self.cast(self("Cast", name, to=_INT64), _INT64, _FLOAT) if self.working == _FLOAT else name

    def _primitive(self, function: str, args: Sequence[Scalar]) -> str:
        flags = len(args) if function in _TAKE_FLAGS else 1 if function == "where" else 0
        inputs = [self._scalar(each, _BOOL if at < flags else self.working) for at, each in enumerate(args)]
        if function == "trunc":
            return self.truncated(*inputs)
        node = partial(self, PRIMITIVES[function].onnx, **{"fmod": 1} if function == "fmod" else {})
        return reduce(node, inputs) if len(inputs) > 1 and function != "where" else node(*inputs)


def _same_op(write: _Writer, *inputs: str) -> str:
    given = {name: value for name, value in write.op.parameters.items() if name in write.attrs}
    return write(write.op.definition.onnx, *inputs, **given)


def _chained(kind: str, write: _Writer, *inputs: str) -> str:
    return reduce(partial(write, kind), inputs)


def _batchnorm(write: _Writer, *inputs: str) -> str:
    if write.attrs.get("axis") == 1 and write.shapes[1:] == [write.op.result.shape[1:2]] * 4:
        return write("BatchNormalization", *inputs, epsilon=write.op.parameters["epsilon"])
    return write.formula(write.working)


def _softmax(write: _Writer, x: str) -> str:
    is_log = write.op.kind == "logsoftmax"
    if len(axes := write.attrs["axes"]) == 1 and write.opset >= 13:
        return write("LogSoftmax" if is_log else "Softmax", x, axis=axes[0])
    logs = write("Sub", x, write.over_axes("ReduceLogSumExp", x))
    return logs if is_log else write("Exp", logs)


def _norm(write: _Writer, x: str, *given: str) -> str:
    axes, shape, epsilon = sorted(write.attrs["axes"]), write.shapes[0], write.op.parameters["epsilon"]
    row, channel_axis = shape[axes[0] :], write.attrs.get("channel_axis")
    if write.op.kind == "layernorm":
        if len(row) == len(axes) and channel_axis is None and set(write.shapes[1:]) <= {row}:
            given = given or (write("Expand", write.number(1), write.integers(row)),)
            return write("LayerNormalization", x, *given, axis=axes[0], epsilon=epsilon)
        x = write("Sub", x, write.over_axes("ReduceMean", x))
    variance = write.over_axes("ReduceMean", write("Mul", x, x))
    x = write("Div", x, write("Sqrt", write("Add", variance, write.number(epsilon))))
    for kind, operand in zip(("Mul", "Add"), write.aligned(given, 1, channel_axis), strict=False):
        x = write(kind, x, operand)
    return x


def _reduce(write: _Writer, x: str) -> str:
    mode, axes, shape = write.attrs["mode"], sorted(write.attrs["axes"]), write.shapes[0]
    if write.op.parameters["yields"]:
        low, high = (
            write(kind, write.over_axes(f"Reduce{kind}", x), write.number(0)) for kind in ("Min", "Max")
        )
        scale = write("Div", write("Sub", high, low), write.number(255))
        return (
            scale
            if write.op.parameters["yields"] == "scale"
            else write("Round", write("Div", write("Neg", low), scale))
        )
    if mode in _REDUCERS:
        result = write.over_axes(_REDUCERS[mode], x)
        return (
            write.truncated(result)
            if mode in FRACTIONAL_MODES and integer_range(write.op.result.dtype)
            else result
        )
    rows = write("Transpose", x, perm=[*(axis for axis in range(len(shape)) if axis not in axes), *axes])
    rows = write.reshaped(rows, (write.op.result.elements, write.op.terms))
    return write.reshaped(
        write("ArgMax" if mode == "argmax" else "ArgMin", rows, axis=1), write.op.result.shape
    )


def _without_zero_points(write: _Writer, factors: list[str], extras: Sequence[str]) -> Sequence[str]:
    """Subtract the zero points from `factors` in place, and return the operands that are biases."""
    for side, zero in zip(write.op.parameters["zero_points"] or (), extras, strict=False):
        if side and write.op.kind == "conv2d":
            zero = write.reshaped(zero, (-1, *[1] * (len(write.shapes[1]) - 1)))
        factors[side] = write("Sub", factors[side], zero)
    return () if "zero_points" in write.attrs else extras


def _matmul(write: _Writer, *inputs: str) -> str:
    factors = list(inputs[:2])
    for side, flag in enumerate(("transpose_a", "transpose_b")):
        if write.attrs[flag] and (rank := len(write.shapes[side])) > 1:
            factors[side] = write("Transpose", factors[side], perm=[*range(rank - 2), rank - 1, rank - 2])
    biases = _without_zero_points(write, factors, inputs[2:])

    def scaled(name: str, factor: str) -> str:
        return (
            write("Mul", name, write.number(value)) if (value := write.op.parameters[factor]) != 1 else name
        )

    product = scaled(write("MatMul", *factors), "alpha")
    return _chained("Add", write, product, *(scaled(bias, "beta") for bias in biases))


def _window_attributes(write: _Writer) -> dict[str, Any]:
    return {name: write.attrs[name] for name in ("kernel_shape", "strides", "dilations", "pads")}


def _convolution(write: _Writer, *inputs: str) -> str:
    factors = list(inputs[:2])
    biases = _without_zero_points(write, factors, inputs[2:])
    attrs = _window_attributes(write) | {"group": write.attrs["group"]}
    if not biases or write.shapes[2:] == [write.shapes[1][:1]]:
        return write("Conv", *factors, *biases, **attrs)
    return _chained("Add", write, write("Conv", *factors, **attrs), *write.aligned(biases, 2, 1))


def _pool(write: _Writer, x: str) -> str:
    attrs: dict[str, Any] = _window_attributes(write)
    pads, rank = attrs["pads"], len(attrs["strides"])
    counts_padding = write.op.parameters.get("count_include_pad", False)
    if write.attrs["ceil_mode"]:
        # At this opset, ONNX's inference keeps a last window that runtimes drop. Exact padding avoids that.
        reaches = map(window_reach, attrs["kernel_shape"], attrs["dilations"])
        columns = zip(
            write.op.result.shape[2:], attrs["strides"], reaches, write.shapes[0][2:], pads, strict=False
        )
        after = [
            max((count - 1) * stride + reach - size - pad, 0) for count, stride, reach, size, pad in columns
        ]
        overhangs = after != list(map(min, after, pads[rank:]))
        if overhangs and write.op.kind == "avgpool" and (counts_padding or max(attrs["dilations"]) > 1):
            attrs["ceil_mode"], after = 1, list(map(min, after, pads[rank:]))
        pads = attrs["pads"] = (*pads[:rank], *after)
    if write.op.kind == "avgpool":
        if write.opset < 19:  # It has no dilations before then.
            del attrs["dilations"]
        return write("AveragePool", x, count_include_pad=int(counts_padding), **attrs)
    # Runtimes refuse padding that is as wide as the window, so that is written as a node of its own.
    if any(pad >= size for pad, size in zip(pads, attrs["kernel_shape"] * 2, strict=True)):
        x = write("Pad", x, write.integers((0, 0, *pads[:rank], 0, 0, *pads[rank:])), write.number(-np.inf))
        pooled = write("MaxPool", x, **attrs | {"pads": [0] * len(pads)})
        return write("Slice", pooled, write.integers([0] * (rank + 2)), write.integers(write.op.result.shape))
    return write("MaxPool", x, **attrs)


def _slice(write: _Writer, x: str) -> str:
    return write(
        "Slice", x, *(write.integers(write.attrs[name]) for name in ("starts", "ends", "axes", "steps"))
    )


def _scatter(write: _Writer, data: str, updates: str, *indices: str) -> str:
    """Works out each update's place in the flattened data, which ScatterElements then writes."""
    (shape, written), by_axis = write.shapes[:2], dict(zip(write.attrs["axes"], indices, strict=True))
    offsets = []
    for axis, extent in enumerate(shape):
        own = np.arange(written[axis]).reshape(-1, *[1] * (len(shape) - axis - 1))
        place = write.number(own if axis not in by_axis or write.attrs["consecutive"] else 0 * own, _INT64)
        if axis in by_axis:
            place = write("Mod", write("Add", place, by_axis[axis]), write.number(max(extent, 1), _INT64))
        offsets.append(write("Mul", place, write.number(prod(shape[axis + 1 :]), _INT64)))
    places = _chained("Add", write, *offsets)
    flat = [write.reshaped(name, (-1,)) for name in (data, places, updates)]
    reduction = write.attrs["reduction"]
    if reduction == "none":
        return write.reshaped(write("ScatterElements" if write.opset >= 11 else "Scatter", *flat), shape)
    named = {"sum": "add", "prod": "mul"}.get(reduction, reduction)
    return write.reshaped(write("ScatterElements", *flat, reduction=named), shape)


_RULES: dict[str, Callable[..., str]] = {
    "batchnorm": _batchnorm,
    **dict.fromkeys(("softmax", "logsoftmax"), _softmax),
    **dict.fromkeys(("layernorm", "rmsnorm"), _norm),
    "reduce": _reduce,
    "matmul": _matmul,
    "conv2d": _convolution,
    **dict.fromkeys(("maxpool", "avgpool"), _pool),
    "transpose": lambda write, x: (
        write("Transpose", x, perm=write.attrs["perm"]) if write.attrs["perm"] else x
    ),
    "reshape": lambda write, x: write.reshaped(x, write.op.result.shape),
    "expand": lambda write, x: write("Expand", x, write.integers(write.op.result.shape)),
    "slice": _slice,
    "concat": lambda write, *inputs: write("Concat", *inputs, axis=write.attrs["axis"]),
    "pad": lambda write, x: write(
        "Pad", x, write.integers(write.attrs["pads"]), write.number(write.op.parameters["value"])
    ),
    "gather": lambda write, table, indices: write("Gather", table, indices, axis=write.attrs["axis"]),
    "scatter": _scatter,
    "prefixsum": lambda write, x: write(
        "CumSum",
        x,
        write("Squeeze", write.integers([write.attrs["axis"]])),
        **{name: int(write.attrs[name]) for name in ("exclusive", "reverse")},
    ),
}
"""The ops that are not elementwise. Any other is written as its ONNX namesake, or else as its formula."""
