"""The backward operators of convolutions, pools, softmaxes and the cross-entropy."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from fusionviz.importers.aten.emitter import AtenEmitter
from fusionviz.importers.aten.operators.arithmetic import fine_step
from fusionviz.importers.aten.operators.images import Sides, any_batch, each_axis
from fusionviz.importers.aten.operators.table import translates
from fusionviz.ir.tensor import Shape
from fusionviz.ops.composite import reshaped
from fusionviz.ops.image_gradients import (
    PoolWindows,
    Window,
    average_pool_gradient,
    convolved,
    filter_gradient,
    max_pool_gradient,
)
from fusionviz.ops.resampling import transposed_convolution

_MEAN = 1
"""PyTorch's number for this reduction of a loss."""


@translates("convolution_backward")
def _convolution_backward(
    emit: AtenEmitter,
    gradient: str,
    x: str,
    weight: str,
    bias_sizes: object,
    stride: Sides,
    padding: Sides,
    dilation: Sides,
    transposed: bool,
    output_padding: object,
    groups: int,
    wanted: Sequence[bool],
) -> list[str | None]:
    """The gradients of the input, the weight and the bias. A convolution's transpose gives the first."""
    image, taps = emit.shape(x)[2:], emit.shape(weight)[2:]
    strides, pads, dilations = (each_axis(sides, len(image)) for sides in (stride, padding, dilation))
    window, found = Window(strides, pads, dilations, groups), list[str | None]([None] * 3)
    if wanted[0] and transposed:
        found[0] = convolved(emit, gradient, weight, image, window, name="phases")
    elif wanted[0]:
        found[0] = transposed_convolution(
            emit,
            gradient,
            weight,
            None,
            image,
            strides=strides,
            crops=pads,
            dilations=dilations,
            groups=groups,
        )
    if wanted[1]:
        read, written = (gradient, x) if transposed else (x, gradient)
        found[1] = filter_gradient(emit, read, written, taps, window)
    if wanted[2]:
        axes = [0, *range(2, 2 + len(image))]
        found[2] = emit("reduce", gradient, name="bias_gradient", axes=axes, keepdims=False)
    return found


@translates("max_pool2d_with_indices_backward max_pool3d_with_indices_backward")
@translates("adaptive_max_pool2d_backward adaptive_max_pool3d_backward")
def _max_pool_backward(emit: AtenEmitter, gradient: str, x: str, *rest: object) -> str:
    """The last argument has the place of each maximum."""
    return max_pool_gradient(emit, gradient, str(rest[-1]), emit.shape(x), 3 if "3d" in emit.target else 2)


@translates("avg_pool2d_backward avg_pool3d_backward")
@any_batch
def _average_pool_backward(
    emit: AtenEmitter,
    gradient: str,
    x: str,
    kernel: Sides,
    stride: Sides,
    padding: Sides,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None = None,
) -> str:
    counts, windows, lengths = emit.shape(gradient)[2:], [], []
    image = emit.shape(x)[-len(counts) :]
    sides = (each_axis(each, len(counts)) for each in (kernel, stride or kernel, padding))
    for count, size, taps, step, pad in zip(counts, image, *sides, strict=True):
        starts, margin = np.arange(count) * step - pad, pad if count_include_pad else 0
        windows.append(PoolWindows(starts, starts + taps))
        lengths.append(np.minimum(starts + taps, size + margin) - np.maximum(starts, -margin))
    divisors = np.array(divisor) if divisor else reduce(np.multiply.outer, lengths)
    return average_pool_gradient(emit, gradient, image, windows, divisors)


@translates("_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward")
@any_batch
def _adaptive_average_pool_backward(emit: AtenEmitter, gradient: str, x: str) -> str:
    counts = emit.shape(gradient)[2:]
    image = emit.shape(x)[-len(counts) :]
    windows = [
        PoolWindows(np.arange(count) * size // count, -(-np.arange(1, count + 1) * size // count))
        for count, size in zip(counts, image, strict=True)
    ]
    divisors = reduce(np.multiply.outer, [ends - starts for starts, ends in windows])
    return average_pool_gradient(emit, gradient, image, windows, divisors)


@translates("_softmax_backward_data")
def _softmax_backward(emit: AtenEmitter, gradient: str, probabilities: str, dim: int, dtype: object) -> str:
    """The terms nearly cancel, so they are float32. PyTorch's own decomposition also widens the operands."""
    weighted = fine_step(emit, "mul", gradient, probabilities)
    total = emit("reduce", weighted, name="sum", axes=[dim]) if emit.shape(weighted) else weighted
    return emit.typed("sub", weighted, fine_step(emit, "mul", probabilities, total), name="sub")


@translates("nll_loss_backward nll_loss2d_backward")
def _likelihood_backward(
    emit: AtenEmitter,
    gradient: str,
    scores: str,
    labels: str,
    weight: str | None,
    reduction: int,
    ignore_index: int,
    total_weight: str,
) -> str:
    """Each position has one slope, for its label. A comparison puts it there, so nothing is scattered."""
    shape = emit.shape(scores)
    axis = min(len(shape) - 1, 1)
    by_position = (*shape[:axis], 1, *shape[axis + 1 :])
    labels = reshaped(emit, labels, by_position, "labels")
    is_ignored = emit("equal", labels, emit.operand(ignore_index, "int64"), name="ignored")
    slope = reshaped(emit, gradient, by_position, "slopes") if emit.shape(gradient) else gradient
    if reduction == _MEAN:
        slope = fine_step(emit, "div", slope, total_weight)
    if weight:
        valid = emit("where", is_ignored, emit.operand(0, "int64"), labels, name="valid")
        slope = fine_step(emit, "mul", slope, emit("gather", weight, valid, name="weights"))
    slope = fine_step(emit, "where", is_ignored, 0, fine_step(emit, "neg", slope))
    return emit.typed("where", _is_label(emit, labels, shape), slope, 0, name="at_label")


def _is_label(emit: AtenEmitter, labels: str, scores: Shape) -> str:
    """For each score, whether its class is the label. The classes lie on the second axis, or the only one."""
    classes = np.arange(scores[:2][-1]).reshape(-1, *[1] * len(scores[2:]))
    return emit("equal", emit.table("classes", classes, "int32"), labels, name="is_label")


@translates("_log_softmax_backward_data")
def _log_softmax_backward(emit: AtenEmitter, gradient: str, logs: str, dim: int, dtype: object) -> str:
    """After a cross-entropy it is (the label's flag − the softmax) × the slope, which needs no sum."""
    shares, given = fine_step(emit, "exp", logs), gradient
    while (op := emit.ops.get(given)) and op.kind in ("cast", "reshape"):
        given = op.inputs[0]
    shape, own = emit.shape(logs), emit.shape(given)
    is_of_loss = (
        op and op.kind == "where" and op.inputs[0] in emit.ops and emit.owners[given].startswith("nll_loss")
    )
    if op and is_of_loss and own[:2] == shape[:2] and emit.axis(logs, dim) == min(len(shape) - 1, 1):
        by_position = emit.ops[op.inputs[0]].inputs[1], op.inputs[1]
        labels, slope = (
            reshaped(emit, each, (*emit.shape(each)[:2], *shape[2:]), "view") for each in by_position
        )
        is_label = _is_label(emit, labels, shape)
        return emit.typed("mul", fine_step(emit, "sub", is_label, shares), slope, name="mul")
    total = fine_step(emit, "reduce", gradient, name="sum", axes=[dim]) if shape else gradient
    return emit.typed("sub", gradient, fine_step(emit, "mul", shares, total), name="sub")
