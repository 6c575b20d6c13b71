"""Adds to a graph the operators that PyTorch's autograd launches for its backward pass.

A derivative that is one elementwise kernel is a `pointwise` op with the same operands.
"""

from dataclasses import replace

import numpy as np

from fusionviz.ir.dtypes import is_float
from fusionviz.ir.op import BACKWARD
from fusionviz.ops.image_gradients import Window, filter_gradient
from fusionviz.ops.resampling import transposed_convolution
from tests.support.wider_graphs import Program


def backward_pass(graph, trained, *, with_forward=True, updates=False):
    """The gradient of the graph's first output is an input. `updates` adds a step of plain SGD."""
    emit, needs = Program.continuing(graph, "float32"), set(trained)
    for op in graph.ops:
        if with_forward:
            emit.again(op)
        else:
            emit.input(op.name, *op.result.shape, dtype=op.result.dtype)
        if is_float(op.result.dtype) and needs.intersection(op.inputs):
            needs.add(op.name)
    last, emit.scope = graph.tensor[graph.outputs[0]], BACKWARD
    parts = {last.name: [emit.input("gradient", *last.shape, dtype=last.dtype)]}
    pieces = {}

    def total(name):
        if own := pieces.pop(name, None):
            parts.setdefault(name, []).append(_joined(emit, graph.tensor[name], own))
        found, *others = parts.pop(name, [None])
        for other in others:
            found = emit("add", found, other)
        return found

    for op in reversed(graph.ops):
        if (gradient := total(op.name)) and op.kind == "slice":
            pieces.setdefault(op.inputs[0], []).append((op, gradient))
        elif gradient:
            wanted = [name in needs for name in op.inputs]
            for name, found in zip(op.inputs, _gradients(emit, op, gradient, wanted), strict=False):
                if found:
                    parts.setdefault(name, []).append(_like(emit, found, graph.tensor[name]))
    for name in trained:
        if (gradient := total(name)) and updates:
            emit("sub", name, gradient)
    return replace(emit.graph(), decompositions=graph.decompositions if with_forward else ())


def _joined(emit, source, pieces):
    """The gradients of a tensor's slices, side by side if they fill it, and otherwise among zeros."""
    if sum(op.result.elements for op, _ in pieces) == source.elements:
        return emit(
            "concat", *[gradient for _, gradient in reversed(pieces)], axis=pieces[0][0].attrs["axes"][0]
        )
    ((op, gradient),) = pieces
    missing = np.subtract(source.shape, op.result.shape).tolist()
    return emit("pad", gradient, pads=[0] * len(missing) + missing)


def _like(emit, gradient, tensor):
    """Summed over the axes on which the tensor was broadcast, and in its type."""
    if (shape := emit.shape(gradient)) != tensor.shape and emit.tensor(gradient).elements != tensor.elements:
        padded = (1,) * (len(shape) - len(tensor.shape)) + tensor.shape
        gradient = emit("reduce", gradient, axes=[at for at, size in enumerate(shape) if size != padded[at]])
    gradient = gradient if emit.shape(gradient) == tensor.shape else emit.reshaped(gradient, *tensor.shape)
    return (
        gradient
        if emit.tensor(gradient).dtype == tensor.dtype
        else emit("cast", gradient, dtype=tensor.dtype)
    )


def _gradients(emit, op, gradient, wanted):
    """One for each operand, or None where it is not wanted."""
    x, *others = op.inputs
    if op.kind in _WHOLE_RULES:
        return _WHOLE_RULES[op.kind](emit, op, gradient, wanted)

    def one(at):
        if op.kind in ("add", "reshape", "cast", "expand") or (op.kind, at) == ("sub", 0):
            return gradient
        if op.kind == "transpose":
            return emit("transpose", gradient, perm=np.argsort(op.attrs["perm"]).tolist())
        if op.kind == "concat":
            start = sum(emit.shape(each)[op.attrs["axis"]] for each in op.inputs[:at])
            end = start + emit.shape(op.inputs[at])[op.attrs["axis"]]
            return emit("slice", gradient, axes=[op.attrs["axis"]], starts=[start], ends=[end])
        if op.kind == "mul":
            return emit("mul", gradient, *op.inputs[:at], *op.inputs[at + 1 :])
        if op.kind == "div":
            return emit("div", gradient, others[0])
        if op.kind == "where":
            return emit("where", x, gradient, emit.weight("zero", value=0), dtype=op.result.dtype)
        if op.kind == "pow":
            return emit("mul", gradient, emit("mul", emit("pow", *op.inputs), others[0]))
        if op.kind == "reduce":
            kept = [1 if at in op.attrs["axes"] else size for at, size in enumerate(emit.shape(x))]
            spread = emit("expand", emit.reshaped(gradient, *kept), shape=emit.shape(x))
            return emit.with_number("div", spread, op.terms) if op.attrs["mode"] == "mean" else spread
        if op.kind == "gather":
            zeros = emit("expand", emit.weight("zero", value=0), shape=emit.shape(x), dtype=op.result.dtype)
            places = emit.reshaped(others[0], -1, *[1] * len(emit.shape(x)[1:]))
            rows = emit.reshaped(gradient, -1, *emit.shape(x)[1:])
            return emit("scatter", zeros, rows, places, axes=[0], reduction="sum")
        if op.kind in ("maxpool", "avgpool"):
            return emit("opaque", gradient, original=f"{op.kind}_backward", shape=emit.shape(x))
        return emit("pointwise", gradient, x)

    return [one(at) if is_wanted else None for at, is_wanted in enumerate(wanted)]


def _matmul(emit, op, gradient, wanted):
    (a, b, *_), is_transposed = op.inputs, op.attrs["transpose_b"]
    if len(emit.shape(b)) == 2:
        a, gradient = (emit.reshaped(each, -1, emit.shape(each)[-1]) for each in (a, gradient))
    factors = (gradient, a) if is_transposed else (a, gradient)
    return [
        wanted[0] and emit("matmul", gradient, b, transpose_b=not is_transposed),
        wanted[1] and emit("matmul", *factors, transpose_a=True),
        any(wanted[2:]) and gradient,
    ]


def _convolution(emit, op, gradient, wanted):
    """As the importer gives `convolution_backward`."""
    (x, weight, *_), rank, attrs = op.inputs, len(op.result.shape) - 2, op.attrs
    strides, pads, dilations, groups = (
        attrs["strides"],
        attrs["pads"][:rank],
        attrs["dilations"],
        attrs["group"],
    )
    first, image, taps = len(emit.ops), emit.shape(x)[2:], emit.shape(weight)[2:]
    with emit.call():
        found = [
            wanted[0]
            and transposed_convolution(
                emit,
                gradient,
                weight,
                None,
                image,
                strides=strides,
                crops=pads,
                dilations=dilations,
                groups=groups,
            ),
            wanted[1] and filter_gradient(emit, x, gradient, taps, Window(strides, pads, dilations, groups)),
        ]
    for name, each in list(emit.ops.items())[first:]:
        if each.kind == "conv2d" and attrs.get("channels_last"):
            emit.ops[name] = replace(each, attrs={**each.attrs, "channels_last": True})
    return [*found, any(wanted[2:]) and emit("reduce", gradient, axes=[0, *range(2, 2 + rank)])]


def _softmax(emit, op, gradient, wanted):
    """On a GPU, PyTorch multiplies a softmax by its gradient in a kernel of its own."""
    gradient = emit("mul", gradient, op.name) if op.kind == "softmax" else gradient
    with emit.call():
        shares = op.name if op.kind == "softmax" else emit("exp", op.name)
        return [emit("sub", gradient, emit("mul", shares, emit("reduce", gradient)))]


def _norm(emit, op, gradient, wanted):
    """One kernel gives the gradients of the gain and the bias, and another that of the input."""
    x, rank = op.inputs[0], len(op.result.shape)
    kept = [1] if op.kind == "batchnorm" else op.attrs["axes"]
    with emit.call():
        axes = [axis for axis in range(rank) if axis not in kept]
        sums = [
            emit("reduce", each, axes=axes, dtype="float32") for each in (emit("mul", gradient, x), gradient)
        ]
    with emit.call():
        by_row = (emit("reduce", each, axes=kept) for each in (x, gradient))
        own = emit(
            "pointwise", gradient, x, *(sums if op.kind == "batchnorm" else by_row), dtype=op.result.dtype
        )
    return [own, *sums][: len(op.inputs)]


_WHOLE_RULES = {"matmul": _matmul, "conv2d": _convolution, "softmax": _softmax, "logsoftmax": _softmax}
_WHOLE_RULES |= {"layernorm": _norm, "batchnorm": _norm}
