"""Reductions, softmaxes, norms and losses."""

from math import prod

import onnx

from fusionviz.importers.onnx.emitter import OnnxEmitter, UnsupportedError
from fusionviz.importers.onnx.nodes import dtype_of
from fusionviz.importers.onnx.operators.table import translates
from fusionviz.ops import OPS, composite
from fusionviz.ops.broadcast import broadcasts_to

_OF_ONE_TERM = {"l1": "abs", "l2": "abs", "sumsquare": "mul", "logsum": "log"}
"""The op that a reduction is if it has no axes. Any other then changes nothing."""


def _axes_from(emit: OnnxEmitter, x: str, first: int) -> list[int]:
    return list(range(len(emit.shape(x))))[first:]


@translates("ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2")
@translates("ReduceSumSquare ReduceLogSum ReduceLogSumExp")
def _reduce(
    emit: OnnxEmitter,
    x: str,
    listed: str | None = None,
    *,
    axes: list[int] | None = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> str:
    axes, mode = emit.numbers(listed, "axes", axes), emit.node.op_type.removeprefix("Reduce").lower()
    if axes or not noop_with_empty_axes:
        return emit("reduce", x, axes=axes or _axes_from(emit, x, 0), mode=mode, keepdims=keepdims)
    return emit(kind, *[x] * OPS[kind].inputs[0]) if (kind := _OF_ONE_TERM.get(mode)) else x


@translates("ArgMax ArgMin")
def _arg_extreme(emit: OnnxEmitter, x: str, *, axis: int = 0, keepdims: int = 1) -> str:
    return emit("reduce", x, axes=[axis], mode=emit.node.op_type.lower(), keepdims=keepdims)


@translates("CumSum", covers_every_shape=False)
def _cumulative_sum(emit: OnnxEmitter, x: str, axis: str, *, exclusive: int = 0, reverse: int = 0) -> str:
    (along,) = emit.numbers(axis, "axis") or []
    return emit("prefixsum", x, axis=along, exclusive=exclusive, reverse=reverse)


@translates("Softmax LogSoftmax")
def _softmax(emit: OnnxEmitter, x: str, *, axis: int | None = None) -> str:
    if emit.opset < 13:  # It then runs over all axes from `axis` on.
        return emit(emit.node.op_type, x, axes=_axes_from(emit, x, 1 if axis is None else axis))
    return emit(emit.node.op_type, x, axes=[-1 if axis is None else axis])


def _row_norm(
    emit: OnnxEmitter, kind: str, x: str, gains: list[str | None], axis: int, epsilon: float | None
) -> str:
    for shape in map(emit.shape, filter(None, gains)):
        # ONNX Runtime accepts this.
        if prod(shape) == prod(emit.shape(x)[axis:]) and not broadcasts_to(shape, emit.shape(x)):
            raise UnsupportedError("a scale or a bias that has the row's size, but not its shape")
    return emit(kind, x, *gains, axes=_axes_from(emit, x, axis), epsilon=epsilon)


@translates("LayerNormalization")
def _layer_norm(
    emit: OnnxEmitter,
    x: str,
    scale: str,
    bias: str | None = None,
    *,
    axis: int = -1,
    epsilon: float | None = None,
    stash_type: int = onnx.TensorProto.FLOAT,
) -> list[str]:
    normed = _row_norm(emit, "layernorm", x, [scale, bias], axis, epsilon)
    if not any(emit.node.output[1:]):
        return [normed]
    axes, epsilon = _axes_from(emit, x, axis), 1e-5 if epsilon is None else epsilon
    return [normed, *composite.norm_statistics(emit, x, axes, epsilon, dtype_of(stash_type))]


@translates("RMSNormalization SimplifiedLayerNormalization")
def _rms_norm(emit: OnnxEmitter, x: str, scale: str, *, axis: int = -1, epsilon: float | None = None) -> str:
    return _row_norm(emit, "rmsnorm", x, [scale], axis, epsilon)


@translates("InstanceNormalization")
def _instance_norm(emit: OnnxEmitter, x: str, scale: str, bias: str, *, epsilon: float | None = None) -> str:
    return emit("layernorm", x, scale, bias, axes=_axes_from(emit, x, 2), channel_axis=1, epsilon=epsilon)


@translates("GroupNormalization")
def _group_norm(
    emit: OnnxEmitter, x: str, scale: str, bias: str, *, num_groups: int, epsilon: float = 1e-5
) -> str:
    return composite.group_norm(emit, x, num_groups, [scale, bias], epsilon)


@translates("SoftmaxCrossEntropyLoss NegativeLogLikelihoodLoss", covers_every_shape=False)
def _loss(
    emit: OnnxEmitter,
    scores: str,
    labels: str,
    weights: str | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> list[str]:
    if gives_logs := any(name in emit.values for name in emit.node.output[1:]):
        scores = emit("logsoftmax", scores, name="log_prob", axes=[1])
    is_normalized = gives_logs or emit.node.op_type == "NegativeLogLikelihoodLoss"
    loss = composite.cross_entropy(
        emit,
        scores,
        labels,
        weights,
        is_normalized=is_normalized,
        ignore_index=ignore_index,
        reduction=reduction,
    )
    return [loss, scores]
