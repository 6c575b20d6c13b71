"""Writes ops that have no ONNX node of their own as ONNX nodes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper

from fusionviz.importers.onnx.op_nodes import OpNodes, constant_node
from fusionviz.importers.onnx.spellings import SPELLED_OUT
from fusionviz.ir.definition import Family
from fusionviz.ir.dtypes import is_float, register_type
from fusionviz.ir.formulas import typed_formula, working_type
from fusionviz.ir.graph import Graph
from fusionviz.ir.index_map import window_reach
from fusionviz.ir.op import Op
from fusionviz.ir.scalar import (
    PRIMITIVES,
    Call,
    Const,
    Expr,
    Let,
    Operand,
    Position,
    Previous,
    Reduce,
    cast,
    nearest,
)
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import Shape, Tensor
from fusionviz.ops.broadcast import along_axis

OPSET = 20

_FLOAT, _DOUBLE, _INT64 = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT64
_TYPES = {
    name: helper.np_dtype_to_tensor_dtype(np.dtype(name))
    for name in ("bool", "int32", "int64", "uint64", "float16", "float32", "float64")
} | {"uint32": _INT64}
"""Runtimes have few kernels for any other type, so it is written as float32, which holds it exactly."""
_NOT_IN_FLOAT64 = {"Conv", "AveragePool", "Erf", "Tan", "Sinh", "Cosh"}
_NOT_IN_FLOAT64 |= {f"A{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
"""ONNX Runtime has only float32 kernels for these."""
_FIRST_INDEX = {"gather": 1, "scatter": 2}
"""For the ops that take indices, the position of the first such operand."""
_REDUCERS = {
    name.lower(): f"Reduce{name}"
    for name in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")
}


def lowered(graph: Graph) -> OpNodes:
    graph.check_exportable()
    graph = graph.typed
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
    numbers = np.array([nearest(each, tensor.dtype) for each in tensor.values], register_type(tensor.dtype))
    return numbers.astype(helper.tensor_dtype_to_np_dtype(element_type)).reshape(tensor.shape)


def nodes_of_op(
    graph: Graph, value: Mapping[str, str], types: Mapping[str, int], opset: int, op: Op
) -> list[onnx.NodeProto]:
    """`value` gives each tensor's name in ONNX, and `types` the element type for each such name."""
    op, operands = graph.typed.op[op.name], [graph.typed.tensor[name] for name in op.inputs]
    given = [_Given(value[each.name], types[value[each.name]], each.shape) for each in operands]
    writer, wanted = _Writer(op, given, _working_type(op, operands), opset), types[value[op.name]]
    rule = _RULES.get(op.kind)
    if writer.working in (_FLOAT, TensorProto.FLOAT16) and not rule and op.definition.onnx:
        rule = _same_op
    if (result := rule and rule(writer, *writer.operands())) is None:
        writer.nodes.clear()
        result = writer.scalar(typed_formula(op, operands), wanted)
        result = writer.reshaped(result, op.result.shape) if op.kind in ("reduce", "allgather") else result
    elif op.family is Family.VIEW or op.kind == "gather" or is_float(op.result.dtype):
        result = writer.cast(result, writer.working, wanted)
    else:  # An integer wraps around.
        whole = Operand(len(given), "int64")
        given.append(_Given(result, writer.working, op.result.shape))
        result = writer.scalar(cast(whole, op.result.dtype), wanted)
    if not writer.nodes or writer.nodes[-1].output[0] != result:
        writer("Identity", result)
    writer.nodes[-1].output[0], writer.nodes[-1].name = value[op.name], op.name
    return writer.nodes


def _working_type(op: Op, operands: Sequence[Tensor]) -> int:
    """The element type of the nodes that a rule writes."""
    if op.family in (Family.VIEW, Family.LOOKUP):
        return _TYPES.get(op.result.dtype, _FLOAT)
    dtype = "float64" if op.kind == "argmaxpool" else working_type(op, operands)
    if dtype == "float32":
        return TensorProto.FLOAT16 if op.result.dtype == "float16" else _FLOAT
    # ONNX has no convolution or pool of wide integers.
    needs_floats = op.access.normalizes or op.kind in ("conv2d", "maxpool", "avgpool")
    return _DOUBLE if needs_floats else _TYPES["int32" if dtype == "bool" else dtype]


class _Given(NamedTuple):
    """An operand as ONNX knows it."""

    name: str
    element_type: int
    shape: Shape


class _Writer:
    """Collects the nodes of one op. Calling it adds a node, and returns the name of that node's result."""

    def __init__(self, op: Op, given: Sequence[_Given], working: int, opset: int) -> None:
        self.op, self.attrs, self._given, self.opset = op, op.attrs, given, opset
        self.shapes = [each.shape for each in given]
        self.nodes: list[onnx.NodeProto] = []
        self._written: dict[Expr, str] = {}
        self.working = working
        """The element type in which nodes compute, unless they say otherwise."""

    def __call__(self, kind: str, *inputs: str, **attrs: Any) -> str:
        is_narrowed = kind in _NOT_IN_FLOAT64 and self.working == _DOUBLE
        inputs = tuple(self.cast(each, _DOUBLE, _FLOAT) if is_narrowed else each for each in inputs)
        self.nodes.append(helper.make_node(kind, inputs, [name := self._fresh()], **attrs))
        return self.cast(name, _FLOAT, _DOUBLE) if is_narrowed else name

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

    def over_axes(self, kind: str, name: str, *, keepdims: bool = True) -> str:
        if not (axes := self.attrs["axes"]):  # To ONNX, no axes would mean all.
            return name
        if self.opset < (13 if kind == "ReduceSum" else 18):
            return self(kind, name, axes=axes, keepdims=int(keepdims))
        return self(kind, name, self.integers(axes), keepdims=int(keepdims))

    def scalar(self, value: Expr, wanted: int) -> str:
        """Write a formula with a node for each primitive, and convert it to an element type."""
        own = _TYPES[value.dtype]
        if value not in self._written:
            self._written[value] = self._computed(value, own)
        return self.cast(self._written[value], own, wanted)

    def _computed(self, value: Expr, own: int) -> str:
        match value:
            case Const(number):
                return self.number(number, own)
            case Operand(position) | Call("bool", (Operand(position),)):
                given, axis = self._given[position], self.attrs.get("axis", self.attrs.get("channel_axis"))
                name = self.cast(given.name, given.element_type, own)
                return self.along(name, given.shape, axis if 0 < position < len(self.shapes) else None)
            # ONNX Runtime breaks its own graph when it removes a subtraction of 0 that follows a cast.
            case Let(_, named) | Call("sub", (named, Const(0) | Previous())):
                return self.scalar(named, own)
            case Position():
                axes, shape = self.attrs["axes"], self.shapes[0]
                extents = [extent if axis in axes else 1 for axis, extent in enumerate(shape)]
                return self.number(np.arange(self.op.terms).reshape(extents), own)
            case Previous():  # The whole row is one slice.
                return self.number(0, own)
            case Reduce() if value.is_count:
                return self.number(self.op.terms, own)
            case Reduce(_, combiner, body):
                return self.over_axes(_REDUCERS[combiner], self.scalar(body, own))
            case Call(function, (inner,)) if value.is_cast:
                narrow = TensorProto.DataType.Value(
                    function.upper().replace("FLOAT32", "FLOAT").replace("FLOAT64", "DOUBLE")
                )
                return self.cast(self.scalar(inner, narrow), narrow, own)
        assert isinstance(value, Call)
        if spelling := SPELLED_OUT.get(value.function):
            return self.scalar(spelling(*value.args), own)
        inputs = [self.scalar(each, _TYPES[each.dtype]) for each in value.args]
        self.working = _TYPES[value.args[-1].dtype]
        is_fmod = value.function == "fmod"
        node = partial(self, PRIMITIVES[value.function].onnx, **{"fmod": 1} if is_fmod else {})
        return reduce(node, inputs) if len(inputs) > 1 and value.function != "where" else node(*inputs)


def _same_op(write: _Writer, *inputs: str) -> str:
    given = {name: value for name, value in write.op.parameters.items() if name in write.attrs}
    return write(write.op.definition.onnx, *inputs, **given)


def _chained(kind: str, write: _Writer, *inputs: str) -> str:
    return reduce(partial(write, kind), inputs)


def _batchnorm(write: _Writer, *inputs: str) -> str | None:
    if write.attrs.get("axis") == 1 and write.shapes[1:] == [write.op.result.shape[1:2]] * 4:
        return write("BatchNormalization", *inputs, epsilon=write.op.parameters["epsilon"])
    return None


def _softmax(write: _Writer, x: str) -> str | None:
    if len(axes := write.attrs["axes"]) != 1 or write.opset < 13 or write.op.parameters.get("safe"):
        return None
    return write("LogSoftmax" if write.op.kind == "logsoftmax" else "Softmax", x, axis=axes[0])


def _layer_norm(write: _Writer, x: str, *given: str) -> str | None:
    axes = sorted(write.attrs["axes"])
    row = write.shapes[0][min(axes, default=0) :]
    if not axes or len(row) != len(axes) or "channel_axis" in write.attrs or set(write.shapes[1:]) - {row}:
        return None
    given = given or (write("Expand", write.number(1), write.integers(row)),)
    return write("LayerNormalization", x, *given, axis=axes[0], epsilon=write.op.parameters["epsilon"])


def _reduce(write: _Writer, x: str) -> str | None:
    mode, axes, dtype = write.attrs["mode"], write.attrs["axes"], write.op.result.dtype
    if mode not in _REDUCERS or not axes or not is_float(dtype) or write.op.parameters["yields"]:
        return None
    return write.over_axes(_REDUCERS[mode], x, keepdims=write.attrs["keepdims"])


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
    if write.op.kind == "argmaxpool":  # ONNX counts the places through all batches and channels.
        places = f"{write('MaxPool', x, **attrs)} places"
        write.nodes[-1].output.append(places)
        places = write("Mod", places, write.number(np.prod(write.shapes[0][2:]), _INT64))
        return write.cast(places, _INT64, write.working)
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
            place = write("Add", place, by_axis[axis])
            if write.op.parameters["circular"]:
                place = write("Mod", place, write.number(max(extent, 1), _INT64))
            else:  # A gather counts a negative index from the end, and refuses one out of range.
                ends = (write.number(each, _INT64) for each in (0, extent, 1))
                place = write("Gather", write("Range", *ends), place)
        offsets.append(write("Mul", place, write.number(prod(shape[axis + 1 :]), _INT64)))
    places = _chained("Add", write, *offsets)
    flat = [write.reshaped(name, (-1,)) for name in (data, places, updates)]
    reduction = write.attrs["reduction"]
    if reduction == "none":
        return write.reshaped(write("ScatterElements" if write.opset >= 11 else "Scatter", *flat), shape)
    named = {"sum": "add", "prod": "mul"}.get(reduction, reduction)
    return write.reshaped(write("ScatterElements", *flat, reduction=named), shape)


_RULES: dict[str, Callable[..., str | None]] = {
    "batchnorm": _batchnorm,
    **dict.fromkeys(("softmax", "logsoftmax"), _softmax),
    "layernorm": _layer_norm,
    "reduce": _reduce,
    "matmul": _matmul,
    "conv2d": _convolution,
    **dict.fromkeys(("maxpool", "argmaxpool", "avgpool"), _pool),
    "transpose": lambda write, x: (
        write("Transpose", x, perm=write.attrs["perm"]) if write.attrs["perm"] else x
    ),
    "reshape": lambda write, x: write.reshaped(x, write.op.result.shape),
    "expand": lambda write, x: write("Expand", x, write.integers(write.op.result.shape)),
    "slice": _slice,
    "concat": lambda write, *inputs: write("Concat", *inputs, axis=write.attrs["axis"]),
    "pad": lambda write, x: write(
        "Pad",
        x,
        write.integers(write.attrs["pads"]),
        write.number(nearest(write.op.parameters["value"], write.op.result.dtype)),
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
"""The ops that are not elementwise. Any other is written as its ONNX namesake.

An op without one is written as its formula, and so is one whose rule gives None.
"""
