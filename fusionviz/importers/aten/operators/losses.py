"""Losses."""

from collections.abc import Callable
from typing import Any

from fusionviz.importers.aten.emitter import AtenEmitter
from fusionviz.importers.aten.operators.table import OPERATORS, translates
from fusionviz.ops import composite

_REDUCTIONS = ("none", "mean", "sum")
"""In the order of PyTorch's numbers for them."""


def _steps(emit: AtenEmitter) -> Callable[..., str]:
    """A function that emits an elementwise op, named after its kind. An operand may be a number."""
    return lambda kind, *operands: emit(kind, *map(emit.operand, operands), name=kind)


def _reduced(emit: AtenEmitter, losses: str, reduction: int) -> str:
    axes = list(range(len(emit.shape(losses))))
    if not (reduction and axes):
        return losses
    return emit.typed("reduce", losses, mode=_REDUCTIONS[reduction], axes=axes, keepdims=False)


@translates("mse_loss")
def _mean_squared_error(emit: AtenEmitter, x: str, target: str, reduction: int = 1) -> str:
    error = emit("sub", x, target, name="error")
    return _reduced(emit, emit("mul", error, error, name="squared"), reduction)


@translates("l1_loss", is_composite=True)
def _absolute_error(emit: AtenEmitter, x: str, target: str, reduction: int = 1) -> str:
    return _huber(emit, x, target, reduction, 0)


@translates("smooth_l1_loss huber_loss", is_composite=True)
def _huber(emit: AtenEmitter, x: str, target: str, reduction: int = 1, knee: float = 1) -> str:
    """Both are quadratic up to the knee. Beyond it, Huber's slope is the knee, and the other's is 1."""
    op, slope = _steps(emit), knee if emit.target == "huber_loss" else 1
    losses = error = op("abs", op("sub", x, target))
    if knee:
        beyond = op("sub", error, knee / 2)
        near, far = (
            op("mul", error, error, slope / knee / 2),
            beyond if slope == 1 else op("mul", beyond, slope),
        )
        losses = op("where", op("less", error, knee), near, far)
    return _reduced(emit, losses, reduction)


@translates("binary_cross_entropy", is_composite=True)
def _binary_cross_entropy(
    emit: AtenEmitter, x: str, target: str, weight: str | None = None, reduction: int = 1
) -> str:
    """PyTorch keeps each logarithm above −100."""
    op = _steps(emit)
    hit, miss = (op("max", each, -100) for each in (op("log", x), OPERATORS["log1p"](emit, op("neg", x))))
    losses = op("sub", op("mul", op("sub", target, 1), miss), op("mul", target, hit))
    return _reduced(emit, op("mul", losses, weight) if weight else losses, reduction)


@translates("binary_cross_entropy_with_logits", is_composite=True)
def _binary_cross_entropy_with_logits(
    emit: AtenEmitter,
    x: str,
    target: str,
    weight: str | None = None,
    positive: str | None = None,
    reduction: int = 1,
) -> str:
    op = _steps(emit)
    surprise = op("softplus", op("neg", x))
    if positive:
        surprise = op("mul", surprise, op("add", op("mul", op("sub", positive, 1), target), 1))
    losses = op("add", op("mul", op("sub", 1, target), x), surprise)
    return _reduced(emit, op("mul", losses, weight) if weight else losses, reduction)


@translates("kl_div", is_composite=True)
def _divergence(emit: AtenEmitter, x: str, target: str, reduction: int = 1, log_target: bool = False) -> str:
    op = _steps(emit)
    if log_target:
        return _reduced(emit, op("mul", op("exp", target), op("sub", target, x)), reduction)
    entropy = op("where", op("equal", target, 0), 0, op("mul", target, op("log", target)))
    return _reduced(emit, op("sub", entropy, op("mul", target, x)), reduction)


@translates("soft_margin_loss", is_composite=True)
def _soft_margin(emit: AtenEmitter, x: str, target: str, reduction: int = 1) -> str:
    op = _steps(emit)
    return _reduced(emit, op("softplus", op("mul", x, target, -1)), reduction)


@translates("margin_ranking_loss", is_composite=True)
def _margin_ranking(
    emit: AtenEmitter, first: str, second: str, target: str, margin: float = 0, reduction: int = 1
) -> str:
    op = _steps(emit)
    return _reduced(
        emit, op("relu", op("sub", margin, op("mul", target, op("sub", first, second)))), reduction
    )


@translates("hinge_embedding_loss", is_composite=True)
def _hinge_embedding(emit: AtenEmitter, x: str, target: str, margin: float = 1, reduction: int = 1) -> str:
    op = _steps(emit)
    apart = op("where", op("equal", target, 1), 0, op("relu", op("sub", margin, x)))
    return _reduced(emit, op("add", apart, op("where", op("equal", target, -1), 0, x)), reduction)


@translates("cosine_embedding_loss", is_composite=True)
def _cosine_embedding(
    emit: AtenEmitter, x: str, y: str, target: str, margin: float = 0, reduction: int = 1
) -> str:
    op = _steps(emit)
    dot, *squares = (
        emit.typed("reduce", op("mul", *pair), name="sum", keepdims=False)
        for pair in ((x, y), (x, x), (y, y))
    )
    cosine = op("div", dot, op("sqrt", op("mul", *[op("add", each, 1e-12) for each in squares])))
    apart = op("where", op("equal", target, -1), op("relu", op("sub", cosine, margin)), 0)
    return _reduced(emit, op("where", op("equal", target, 1), op("sub", 1, cosine), apart), reduction)


@translates("triplet_margin_loss", is_composite=True)
def _triplet_margin(
    emit: AtenEmitter,
    anchor: str,
    positive: str,
    negative: str,
    margin: float = 1,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    reduction: int = 1,
) -> str:
    op = _steps(emit)
    near, far, between = (
        emit.typed(
            "reduce", op("add", op("sub", *pair), eps), name="distance", mode=f"l{p:g}", keepdims=False
        )
        for pair in ((anchor, positive), (anchor, negative), (positive, negative))
    )
    far = op("min", far, between) if swap else far
    return _reduced(emit, op("relu", op("sub", op("add", near, margin), far)), reduction)


@translates("cross_entropy_loss nll_loss nll_loss_nd")
def _cross_entropy(
    emit: AtenEmitter,
    scores: str,
    labels: str,
    weight: str | None = None,
    reduction: int = 1,
    ignore_index: int = -100,
    smoothing: float = 0,
) -> str:
    is_soft = "float" in emit.tensor(labels).dtype
    if len(emit.shape(scores)) == 1:  # It is one example, without a batch.
        scores = emit.reshape(scores, (1, *emit.shape(scores)))
        labels = emit.reshape(labels, emit.shape(scores) if is_soft else (1,))
    if is_soft or smoothing:
        loss = _smoothed(
            emit, scores, labels, weight, reduction, None if is_soft else ignore_index, smoothing
        )
    else:
        is_normalized, mode = emit.target != "cross_entropy_loss", _REDUCTIONS[reduction]
        loss = composite.cross_entropy(
            emit,
            scores,
            labels,
            weight,
            is_normalized=is_normalized,
            ignore_index=ignore_index,
            reduction=mode,
        )
    return emit.reshape(loss, emit.result.shape)


def _smoothed(
    emit: AtenEmitter,
    scores: str,
    labels: str,
    weight: str | None,
    reduction: int,
    ignored: int | None,
    smoothing: float,
) -> str:
    """A share of each label is spread over all classes. If `ignored` is None, labels are probabilities."""
    op, (_, classes, *inner) = _steps(emit), emit.shape(scores)
    over_classes: dict[str, Any] = {"name": "over_classes", "axes": [1], "keepdims": False}
    logs = weighted = emit("logsoftmax", scores, name="log_softmax", axis=1)
    if weight:
        weighted = op("mul", logs, emit.reshape(weight, (classes, *[1] * len(inner))))
    if ignored is None:
        shares = op("add", op("mul", labels, 1 - smoothing), smoothing / classes) if smoothing else labels
        return _reduced(
            emit, op("neg", emit("reduce", op("mul", weighted, shares), **over_classes)), reduction
        )
    picked = composite.cross_entropy(
        emit, logs, labels, weight, is_normalized=True, ignore_index=ignored, reduction="none"
    )
    is_ignored = emit(
        "equal", labels, composite.scalar(emit, "ignore_index", ignored, "int64"), name="ignored"
    )
    spread = op(
        "where", is_ignored, 0, op("mul", emit("reduce", weighted, **over_classes), smoothing / classes)
    )
    losses = op("sub", op("mul", picked, 1 - smoothing), spread)
    if _REDUCTIONS[reduction] != "mean":
        return _reduced(emit, losses, reduction)
    valid = op("where", is_ignored, composite.scalar(emit, "first", 0, "int64"), labels)
    counted = op("where", is_ignored, 0, emit("gather", weight, valid, name="weights") if weight else 1)
    # The two means have the ratio of the two sums, and stay within the range of float16.
    return op("div", _reduced(emit, losses, reduction), _reduced(emit, counted, reduction))
