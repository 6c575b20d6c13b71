"""Writes the ops of a graph that came from no ONNX model as ONNX nodes."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from fusionviz.formats.onnx.flat import Flat, constant_node
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.ir.op_table import OP_RULES, Family
from fusionviz.ir.shapes import along_axis
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import Shape, Tensor, integer_range

OPSET = 20

_FLOAT, _INT64, _BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL
_TYPES = {"float16": TensorProto.FLOAT16, "int32": TensorProto.INT32, "int64": _INT64, "bool": _BOOL}
"""Any other type is written as float32, since runtimes have few kernels for it."""
_KEEP_INTEGERS = {"add", "sub", "mul", "div", "max", "min", "neg", "abs", "cast", "where", "gather"}
_ALIKE = """Sub Pow Relu Neg Abs Sign Floor Ceil Round Reciprocal Sqrt Exp Log Sin Cos Tanh Sigmoid Erf
HardSwish Softplus LeakyRelu HardSigmoid Elu Gelu Equal Less LessOrEqual Greater GreaterOrEqual
And Or Xor Not IsNaN Where"""
_SAME_IN_ONNX = {name.lower(): name for name in _ALIKE.split()}
_REDUCERS = {
    name.lower(): f"Reduce{name}"
    for name in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")
}


def lowered(graph: Graph) -> Flat:
    types = {name: _TYPES.get(tensor.dtype, _FLOAT) for name, tensor in graph.tensor.items()}

    def constant(name: str) -> Array | None:
        tensor, dtype = graph.tensor[name], helper.tensor_dtype_to_np_dtype(types[name])
        return None if tensor.values is None else np.array(tensor.values).astype(dtype).reshape(tensor.shape)

    return Flat(partial(_nodes, graph), {name: name for name in graph.tensor}, types, {"": OPSET}, constant)


def _nodes(graph: Graph, op: Op) -> list[onnx.NodeProto]:
    writer = _Writer(op, [graph.tensor[name] for name in op.inputs])
    result = _RULES.get(op.kind, _as_it_is)(writer, *writer.operands())
    made = _BOOL if OP_RULES[op.kind].dtype == "bool" else writer.working
    if op.kind == "reduce" and op.attrs["mode"].startswith("arg"):
        made = _INT64
    result = writer.cast(result, made, _TYPES.get(op.result.dtype, _FLOAT))
    if not writer.nodes or writer.nodes[-1].output[0] != result:
        writer("Identity", result)
    writer.nodes[-1].output[0] = writer.nodes[-1].name = op.name
    return writer.nodes


class _Writer:
    """Calling it adds a node and gives the name of its result."""

    def __init__(self, op: Op, tensors: Sequence[Tensor]) -> None:
        self.op, self.attrs, self._tensors = op, op.attrs, tensors
        self.shapes = [tensor.shape for tensor in tensors]
        self.nodes: list[onnx.NodeProto] = []
        self.working = _TYPES.get(op.result.dtype, _FLOAT)
        """The type that it computes in."""
        keeps = op.family is Family.VIEW or op.kind in ("cast", "gather")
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
        wanted = {("gather", 1): _INT64, ("where", 0): _BOOL}
        return [
            self.cast(each.name, _TYPES.get(each.dtype, _FLOAT), wanted.get((self.op.kind, at), self.working))
            for at, each in enumerate(self._tensors)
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
        return self("Reshape", name, self.integers(shape), allowzero=1)

    def aligned(self, names: Sequence[str], first: int, axis: int | None) -> list[str]:
        """The operands from `first` on, with per-channel vectors shaped to broadcast."""
        rank, pairs = len(self.op.result.shape), zip(names, self.shapes[first:], strict=True)
        return [
            self.reshaped(n, along_axis(s, axis, rank)) if axis is not None and len(s) == 1 else n
            for n, s in pairs
        ]

    def over_axes(self, kind: str, name: str) -> str:
        return self(
            kind, name, self.integers(self.attrs["axes"]), keepdims=int(self.attrs.get("keepdims", 1))
        )

    def truncated(self, name: str) -> str:
        """For an integer result that is carried as a float."""
        is_carried = integer_range(self.op.result.dtype) and self.working == _FLOAT
        return self("Cast", self("Cast", name, to=_INT64), to=_FLOAT) if is_carried else name


def _as_it_is(write: _Writer, *inputs: str) -> str:
    given = {name: write.attrs[name] for name in OP_RULES[write.op.kind].parameters if name in write.attrs}
    attrs = {name: value if isinstance(value, str) else float(value) for name, value in given.items()}
    return write(_SAME_IN_ONNX[write.op.kind], *inputs, **attrs)


def _chained(kind: str, write: _Writer, *inputs: str) -> str:
    return reduce(partial(write, kind), inputs)


def _mod(write: _Writer, x: str, y: str) -> str:
    if write.attrs.get("fmod"):
        return write("Mod", x, y, fmod=1)
    return write("Sub", x, write("Mul", write("Floor", write("Div", x, y)), y))


def _clip(write: _Writer, x: str, *bounds: str) -> str:
    if write.attrs.get("min") == "none":
        return write("Min", x, *bounds)
    for at, (name, kind) in enumerate((("min", "Max"), ("max", "Min"))):
        if at < len(bounds) or name in write.attrs:
            x = write(kind, x, bounds[at] if at < len(bounds) else write.number(write.attrs[name]))
    return x


def _batchnorm(write: _Writer, x: str, *given: str) -> str:
    epsilon, shape = write.attrs.get("epsilon", 1e-5), write.op.result.shape
    if write.attrs.get("axis") == 1 and write.shapes[1:] == [shape[1:2]] * 4:
        return write("BatchNormalization", x, *given, epsilon=float(epsilon))
    defaults = [write.number(value) for value in (1, 0, 0, 1)[len(given) :]]
    scale, bias, mean, variance = *write.aligned(given, 1, write.attrs.get("axis")), *defaults
    spread = write("Sqrt", write("Add", variance, write.number(epsilon)))
    return write("Add", write("Mul", write("Sub", x, mean), write("Div", scale, spread)), bias)


def _quantize(write: _Writer, x: str, *given: str) -> str:
    scale, *zero = write.aligned(given, 1, write.attrs.get("axis"))
    if write.op.kind == "dequantize":
        return write("Mul", _chained("Sub", write, x, *zero), scale)
    if (limits := integer_range(write.op.result.dtype)) is None:
        return _chained("Add", write, write("Div", x, scale), *zero)
    rounded = _chained("Add", write, write("Round", write("Div", x, scale)), *zero)
    return write("Clip", rounded, *map(write.number, limits))


def _softmax(write: _Writer, x: str) -> str:
    is_log = write.op.kind == "logsoftmax"
    if len(axes := write.attrs["axes"]) == 1:
        return write("LogSoftmax" if is_log else "Softmax", x, axis=axes[0])
    logs = write("Sub", x, write.over_axes("ReduceLogSumExp", x))
    return logs if is_log else write("Exp", logs)


def _norm(write: _Writer, x: str, *given: str) -> str:
    axes, shape, epsilon = sorted(write.attrs["axes"]), write.shapes[0], write.attrs.get("epsilon", 1e-5)
    row, channel_axis = shape[axes[0] :], write.attrs.get("channel_axis")
    if write.op.kind == "layernorm":
        if len(row) == len(axes) and channel_axis is None and set(write.shapes[1:]) <= {row}:
            given = given or (write("Expand", write.number(1), write.integers(row)),)
            return write("LayerNormalization", x, *given, axis=axes[0], epsilon=float(epsilon))
        x = write("Sub", x, write.over_axes("ReduceMean", x))
    variance = write.over_axes("ReduceMean", write("Mul", x, x))
    x = write("Div", x, write("Sqrt", write("Add", variance, write.number(epsilon))))
    for kind, operand in zip(("Mul", "Add"), write.aligned(given, 1, channel_axis), strict=False):
        x = write(kind, x, operand)
    return x


def _reduce(write: _Writer, x: str) -> str:
    mode, axes, shape = write.attrs["mode"], sorted(write.attrs["axes"]), write.shapes[0]
    if "yields" in write.attrs:
        low, high = (
            write(kind, write.over_axes(f"Reduce{kind}", x), write.number(0)) for kind in ("Min", "Max")
        )
        scale = write("Div", write("Sub", high, low), write.number(255))
        return (
            scale
            if write.attrs["yields"] == "scale"
            else write("Round", write("Div", write("Neg", low), scale))
        )
    if mode in _REDUCERS:
        return write.over_axes(_REDUCERS[mode], x)
    rows = write("Transpose", x, perm=[*(axis for axis in range(len(shape)) if axis not in axes), *axes])
    rows = write.reshaped(rows, (write.op.result.elements, write.op.terms))
    return write.reshaped(
        write("ArgMax" if mode == "argmax" else "ArgMin", rows, axis=1), write.op.result.shape
    )


def _without_zero_points(write: _Writer, factors: list[str], extras: Sequence[str]) -> Sequence[str]:
    """Subtracts them from `factors`. Returns the operands that are biases."""
    for side, zero in zip(write.attrs.get("zero_points", ()), extras, strict=False):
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
            write("Mul", name, write.number(write.attrs[factor])) if write.attrs.get(factor, 1) != 1 else name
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
    attrs: dict[str, Any] = _window_attributes(write) | {"ceil_mode": int(write.attrs["ceil_mode"])}
    if write.op.kind == "avgpool":
        return write(
            "AveragePool", x, count_include_pad=int(write.attrs.get("count_include_pad", 0)), **attrs
        )
    pads, rank = attrs["pads"], len(attrs["strides"])
    if any(
        pad >= size for pad, size in zip(pads, attrs["kernel_shape"] * 2, strict=True)
    ):  # Runtimes refuse that.
        x = write("Pad", x, write.integers((0, 0, *pads[:rank], 0, 0, *pads[rank:])), write.number(-np.inf))
        pooled = write("MaxPool", x, **attrs | {"pads": [0] * len(pads)})
        return write("Slice", pooled, write.integers([0] * (rank + 2)), write.integers(write.op.result.shape))
    return write("MaxPool", x, **attrs)


def _slice(write: _Writer, x: str) -> str:
    return write(
        "Slice", x, *(write.integers(write.attrs[name]) for name in ("starts", "ends", "axes", "steps"))
    )


_RULES: dict[str, Callable[..., str]] = {
    **{kind.lower(): partial(_chained, kind) for kind in ("Add", "Mul", "Max", "Min")},
    "div": lambda write, x, y: write.truncated(write("Div", x, y)),
    "cast": lambda write, x: write.truncated(x),
    "rsqrt": lambda write, x: write("Reciprocal", write("Sqrt", x)),
    "silu": lambda write, x: write("Mul", x, write("Sigmoid", x)),
    "prelu": lambda write, x, slope: write(
        "Where", write("Less", x, write.number(0)), write("Mul", x, slope), x
    ),
    "mod": _mod,
    "clip": _clip,
    "batchnorm": _batchnorm,
    **dict.fromkeys(("quantize", "dequantize"), _quantize),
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
        "Pad", x, write.integers(write.attrs["pads"]), write.number(float(write.attrs.get("value", 0)))
    ),
    "gather": lambda write, table, indices: write("Gather", table, indices, axis=write.attrs["axis"]),
}
