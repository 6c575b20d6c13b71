"""Reductions, softmaxes, norms and losses."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from fusionviz.importers.aten.emitter import AtenEmitter
from fusionviz.importers.aten.operators.table import Translation, translates
from fusionviz.importers.aten.operators.views import concatenated, sliced
from fusionviz.ir.errors import GraphError
from fusionviz.ops import composite

Dims = int | Sequence[int] | None


def _axes(emit: AtenEmitter, x: str, dims: Dims) -> list[int]:
    """No dimension means all."""
    rank = len(emit.shape(x))
    return sorted(dim % rank for dim in ([dims] if isinstance(dims, int) else dims or range(rank)) if rank)


def _reduction(mode: str) -> Translation:
    def translate(emit: AtenEmitter, x: str, dim: Dims = None, keepdim: bool = False) -> str:
        return emit.typed("reduce", x, mode=mode, axes=_axes(emit, x, dim), keepdims=keepdim)

    return translate


def _extreme(mode: str) -> Translation:
    def translate(
        emit: AtenEmitter, x: str, dim: int | str | None = None, keepdim: bool = False
    ) -> list[str]:
        if isinstance(dim, str):
            return [emit.typed(mode, x, dim)]
        places = emit(
            "reduce", x, mode=f"arg{mode}", axes=_axes(emit, x, dim), keepdims=keepdim, dtype="int64"
        )
        return [emit.typed("reduce", x, mode=mode, axes=_axes(emit, x, dim), keepdims=keepdim), places]

    return translate


def _logical(mode: str) -> Translation:
    def translate(emit: AtenEmitter, x: str, dim: Dims = None, keepdim: bool = False) -> str:
        flags = x if emit.tensor(x).dtype == "bool" else emit("cast", x, dtype="bool")
        return emit.typed("reduce", flags, mode=mode, axes=_axes(emit, x, dim), keepdims=keepdim)

    return translate


for _mode in ("sum", "mean", "prod", "logsumexp", "argmax", "argmin"):
    translates(_mode)(_reduction(_mode))
for _mode, _test in (("max", "any"), ("min", "all")):
    translates(f"a{_mode}")(_reduction(_mode))
    translates(_mode)(_extreme(_mode))
    translates(_test)(_logical(_mode))


@translates("linalg_vector_norm")
def _vector_norm(emit: AtenEmitter, x: str, ord: float = 2, dim: Dims = None, keepdim: bool = False) -> str:
    return emit.typed("reduce", x, mode=f"l{ord:g}", axes=_axes(emit, x, dim), keepdims=keepdim)


def _moments(emit: AtenEmitter, x: str, axes: Sequence[int], correction: float = 0) -> list[str]:
    """The variance and the mean, with the reduced axes kept."""
    count = prod(emit.shape(x)[axis] for axis in axes) - correction
    mean = emit("reduce", x, name="mean", axes=axes, mode="mean")
    squares = emit(
        "reduce", emit("sub", x, mean, name="centred"), name="squares", axes=axes, mode="sumsquare"
    )
    return [emit("div", squares, emit.operand(count), name="variance"), mean]


@translates("var var_mean")
def _variance(
    emit: AtenEmitter,
    x: str,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: float | None = None,
) -> list[str]:
    if isinstance(dim, bool):  # One overload takes only `unbiased`.
        unbiased, dim = bool(dim), ()
    moments = _moments(emit, x, _axes(emit, x, dim), unbiased if correction is None else correction)
    return [emit.reshape(each, emit.result.shape) for each in moments]


@translates("cumsum")
def _cumulative_sum(emit: AtenEmitter, x: str, dim: int) -> str:
    return emit.typed("prefixsum", x, axis=dim)


@translates("diff")
def _differences(
    emit: AtenEmitter,
    x: str,
    n: int = 1,
    dim: int = -1,
    prepend: str | None = None,
    append: str | None = None,
) -> str:
    x = concatenated(emit, [each for each in (prepend, x, append) if each], dim)
    for _ in range(n):
        kind = "xor" if emit.result.dtype == "bool" else "sub"
        x = emit.typed(kind, sliced(emit, x, dim, 1), sliced(emit, x, dim, 0, -1))
    return x


@translates("softmax _softmax")
def _softmax(emit: AtenEmitter, x: str, dim: int, *_: object) -> str:
    return emit.typed("softmax", x, name="softmax", axis=dim)


@translates("_safe_softmax")
def _safe_softmax(emit: AtenEmitter, x: str, dim: int, *_: object) -> str:
    weights = _softmax(emit, x, dim)
    return emit.typed("where", emit("isnan", weights, name="is_hidden"), 0, weights, name="guarded")


@translates("prepare_softmax_online")
def _softmax_statistics(emit: AtenEmitter, x: str, dim: int) -> list[str]:
    largest = emit("reduce", x, name="max", mode="max", axis=dim)
    return [
        largest,
        emit("reduce", emit("exp", emit("sub", x, largest, name="sub"), name="exp"), name="sum", axis=dim),
    ]


@translates("log_softmax _log_softmax")
def _log_softmax(emit: AtenEmitter, x: str, dim: int, *_: object) -> str:
    return emit.typed("logsoftmax", x, name="log_softmax", axis=dim)


@translates("layer_norm native_layer_norm")
def _layer_norm(
    emit: AtenEmitter,
    x: str,
    shape: Sequence[int],
    weight: str | None = None,
    bias: str | None = None,
    eps: float = 1e-5,
    *_: object,
) -> list[str]:
    axes = _axes(emit, x, range(-len(shape), 0))
    operands = [weight or 1, bias] if bias else [weight] if weight else []
    normed = emit.typed("layernorm", x, *operands, name="layer_norm", axes=axes, epsilon=eps)
    statistics = emit.results[1] if len(emit.results) > 1 else None
    return [normed, *(composite.norm_statistics(emit, x, axes, eps, statistics.dtype) if statistics else ())]


@translates("rms_norm _fused_rms_norm")
def _rms_norm(
    emit: AtenEmitter, x: str, shape: Sequence[int], weight: str | None = None, eps: float | None = None
) -> str:
    epsilon = float(np.finfo(np.float32).eps) if eps is None else eps
    return emit.typed(
        "rmsnorm", x, *filter(None, [weight]), axes=_axes(emit, x, range(-len(shape), 0)), epsilon=epsilon
    )


@translates("group_norm")
def _group_norm(
    emit: AtenEmitter,
    x: str,
    groups: int,
    weight: str | None = None,
    bias: str | None = None,
    eps: float = 1e-5,
    *_: object,
) -> str:
    if bias and not weight:
        raise GraphError("it has a bias, but no weight")
    return composite.group_norm(emit, x, groups, list(filter(None, (weight, bias))), eps)


@translates("instance_norm")
def _instance_norm(
    emit: AtenEmitter,
    x: str,
    weight: str,
    bias: str,
    mean: str,
    variance: str,
    from_input: bool,
    momentum: float,
    eps: float,
    *_: object,
) -> str:
    if from_input:
        return _group_norm(emit, x, emit.shape(x)[1], weight, bias, eps)
    return _batch_norm(emit, x, weight, bias, mean, variance, False, momentum, eps)[0]


@translates("native_group_norm")
def _native_group_norm(
    emit: AtenEmitter, x: str, weight: str | None, bias: str | None, *sizes_and_eps: int
) -> str:
    *_, groups, eps = sizes_and_eps
    return _group_norm(emit, x, groups, weight, bias, eps)


@translates("batch_norm native_batch_norm _native_batch_norm_legit_functional")
def _batch_norm(
    emit: AtenEmitter,
    x: str,
    weight: str | None,
    bias: str | None,
    mean: str | None,
    variance: str | None,
    training: bool,
    momentum: float,
    eps: float,
    *_: object,
) -> list[str]:
    """In training, the small update of the running statistics is left out."""
    if training or not (mean and variance):
        axes = [axis for axis in range(len(emit.shape(x))) if axis != 1]
        variance, mean = (emit.reshape(each, emit.shape(x)[1:2]) for each in _moments(emit, x, axes))
    normed = emit.typed(
        "batchnorm", x, weight or 1, bias or 0, mean, variance, name="batch_norm", epsilon=eps
    )
    scale = emit("rsqrt", emit("add", variance, emit.operand(eps)))
    return [normed, mean, scale] if training else [normed]


@translates("_native_batch_norm_legit")
def _legit_batch_norm(emit: AtenEmitter, x: str, weight: str, bias: str, *rest: Any) -> list[str]:
    """One overload has no running statistics."""
    padded: list[Any] = [None, None, *rest]
    return _batch_norm(emit, x, weight, bias, *padded[-5:])


@translates("_native_batch_norm_legit_no_training")
def _trained_batch_norm(
    emit: AtenEmitter, x: str, weight: str, bias: str, mean: str, variance: str, *rest: float
) -> list[str]:
    momentum, eps = rest
    return _batch_norm(emit, x, weight, bias, mean, variance, False, momentum, eps)
