"""Reductions, softmaxes and norms."""

from collections.abc import Sequence
from math import inf, prod
from typing import Any

import numpy as np

from fusionviz.importers.aten.emitter import AtenEmitter
from fusionviz.importers.aten.operators.arithmetic import fine_step, step
from fusionviz.importers.aten.operators.table import Translation, translates
from fusionviz.importers.aten.operators.views import concatenated, sliced
from fusionviz.ir.dtypes import is_float, promoted, register_type
from fusionviz.ir.errors import GraphError
from fusionviz.ir.tensor import Tensor
from fusionviz.ops import composite
from fusionviz.ops.broadcast import broadcast

Dims = int | Sequence[int] | None


def _axes(emit: AtenEmitter, x: str, dims: Dims) -> list[int]:
    """No dimension means all."""
    rank = len(emit.shape(x))
    return sorted(dim % rank for dim in ([dims] if isinstance(dims, int) else dims or range(rank)) if rank)


def _converted(emit: AtenEmitter, x: str) -> str:
    """An operator that is given a `dtype` converts its input first. It takes an op if values change."""
    types = [Tensor(x, (), each) for each in (emit.tensor(x).dtype, emit.result.dtype)]
    return x if promoted(types) == emit.result.dtype else emit.cast(x, emit.result.dtype)


def _reduced(emit: AtenEmitter, x: str, mode: str, dim: Dims, keepdim: bool, **attrs: Any) -> str:
    attrs = {"dtype": emit.result.dtype} | attrs
    return emit("reduce", x, mode=mode, axes=_axes(emit, x, dim), keepdims=keepdim, **attrs)


def _reduction(mode: str) -> Translation:
    def translate(emit: AtenEmitter, x: str, dim: Dims = None, keepdim: bool = False) -> str:
        return _reduced(emit, x if mode.startswith("arg") else _converted(emit, x), mode, dim, keepdim)

    return translate


def _extreme(mode: str) -> Translation:
    def translate(
        emit: AtenEmitter, x: str, dim: int | str | None = None, keepdim: bool = False
    ) -> list[str]:
        if isinstance(dim, str):
            return [emit.typed(mode, x, dim)]
        places = _reduced(emit, x, f"arg{mode}", dim, keepdim, dtype="int64")
        return [_reduced(emit, x, mode, dim, keepdim), places]

    return translate


def _logical(mode: str) -> Translation:
    def translate(emit: AtenEmitter, x: str, dim: Dims = None, keepdim: bool = False) -> str:
        flags = x if emit.tensor(x).dtype == "bool" else emit("cast", x, dtype="bool")
        return flags if dim == [] else _reduced(emit, flags, mode, dim, keepdim, dtype="bool")

    return translate


for _mode in ("sum", "mean", "prod", "logsumexp", "argmax", "argmin"):
    translates(_mode)(_reduction(_mode))
for _mode, _test in (("max", "any"), ("min", "all")):
    translates(f"a{_mode}")(_reduction(_mode))
    translates(_mode)(_extreme(_mode))
    translates(_test)(_logical(_mode))


@translates("aminmax", is_composite=True)
def _both_extremes(emit: AtenEmitter, x: str, dim: Dims = None, keepdim: bool = False) -> list[str]:
    return [_reduced(emit, x, mode, dim, keepdim, name=mode) for mode in ("min", "max")]


@translates("count_nonzero", is_composite=True)
def _count_nonzero(emit: AtenEmitter, x: str, dim: Dims = None) -> str:
    return _reduced(emit, emit.cast(x, "bool"), "sum", dim, False)


@translates("nansum", is_composite=True)
def _sum_of_numbers(emit: AtenEmitter, x: str, dim: Dims = None, keepdim: bool = False, **attrs: Any) -> str:
    if is_float(dtype := emit.tensor(x).dtype):
        x = step(emit, "where", step(emit, "isnan", x), 0, x, dtype=dtype)
    return _reduced(emit, _converted(emit, x), "sum", dim, keepdim, **attrs)


@translates("nanmean", is_composite=True)
def _mean_of_numbers(emit: AtenEmitter, x: str, dim: Dims = None, keepdim: bool = False) -> str:
    count = _reduced(emit, step(emit, "equal", x, x), "sum", dim, keepdim, name="count", dtype="int64")
    total = _sum_of_numbers(emit, x, dim, keepdim, name="sum", dtype=register_type(emit.result.dtype))
    return emit.typed("div", total, count)


@translates("linalg_vector_norm norm")
def _vector_norm(
    emit: AtenEmitter, x: str, ord: float | None = 2, dim: Dims = None, keepdim: bool = False
) -> str:
    x = _converted(emit, x)
    if ord is None or ord in (1, 2):
        return _reduced(emit, x, "l1" if ord == 1 else "l2", dim, keepdim)
    if ord == 0:
        return _reduced(emit, emit.cast(x, "bool"), "sum", dim, keepdim)
    if abs(ord) == inf:
        return _reduced(emit, step(emit, "abs", x), "max" if ord > 0 else "min", dim, keepdim)
    powers = fine_step(emit, "pow", step(emit, "abs", x), ord)
    total = _reduced(emit, powers, "sum", dim, keepdim, name="sum", dtype=emit.tensor(powers).dtype)
    return emit.typed("pow", total, 1 / ord)


@translates("linalg_norm")
def _norm(
    emit: AtenEmitter, x: str, ord: float | str | None = None, dim: Dims = None, keepdim: bool = False
) -> str:
    if ord not in (None, "fro") and (isinstance(ord, str) or len(_axes(emit, x, dim)) > 1):
        raise GraphError("it is a matrix norm")
    return _vector_norm(emit, x, None if isinstance(ord, str) else ord, dim, keepdim)


@translates("dist", is_composite=True)
def _distance(emit: AtenEmitter, x: str, y: str, p: float = 2) -> str:
    return _vector_norm(emit, step(emit, "sub", x, y), p)


@translates("pairwise_distance", is_composite=True)
def _pairwise_distance(
    emit: AtenEmitter, x: str, y: str, p: float = 2, eps: float = 1e-6, keepdim: bool = False
) -> str:
    return _vector_norm(emit, step(emit, "add", step(emit, "sub", x, y), eps), p, -1, keepdim)


@translates("cosine_similarity", is_composite=True)
def _cosine_similarity(emit: AtenEmitter, x: str, y: str, dim: int = 1, eps: float = 1e-8) -> str:
    shape, units = broadcast([emit.shape(x), emit.shape(y)]), []
    for each in (x, y):
        whole = each if emit.shape(each) == shape else emit("expand", each, name="expand", shape=shape)
        length = _reduced(emit, whole, "l2", dim, True, name="length")
        units.append(step(emit, "div", whole, fine_step(emit, "max", length, eps)))
    return _reduced(emit, step(emit, "mul", *units), "sum", dim, False)


def _spread(*, takes_root: bool) -> Translation:
    def translate(
        emit: AtenEmitter,
        x: str,
        dim: Dims = None,
        unbiased: bool = True,
        keepdim: bool = False,
        correction: float | None = None,
    ) -> list[str]:
        if isinstance(dim, bool):  # One overload takes only `unbiased`.
            unbiased, dim = bool(dim), ()
        dtype = register_type(emit.result.dtype) if takes_root else emit.result.dtype
        correction = int(unbiased) if correction is None else correction
        variance = _reduced(emit, x, "var", dim, keepdim, name="variance", correction=correction, dtype=dtype)
        spread = emit.typed("sqrt", variance) if takes_root else variance
        return [spread, _reduced(emit, x, "mean", dim, keepdim, name="mean")]

    return translate


translates("var var_mean")(_spread(takes_root=False))
translates("std std_mean", is_composite=True)(_spread(takes_root=True))


@translates("cumsum")
def _cumulative_sum(emit: AtenEmitter, x: str, dim: int) -> str:
    return emit.typed("prefixsum", _converted(emit, x), axis=dim) if emit.shape(x) else x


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
    return emit.typed("softmax", _converted(emit, x), name="softmax", axes=_axes(emit, x, dim))


@translates("_safe_softmax")
def _safe_softmax(emit: AtenEmitter, x: str, dim: int, *_: object) -> str:
    return emit.typed("softmax", _converted(emit, x), name="softmax", axes=_axes(emit, x, dim), safe=True)


@translates("prepare_softmax_online")
def _softmax_statistics(emit: AtenEmitter, x: str, dim: int) -> list[str]:
    largest = emit("reduce", x, name="max", mode="max", axis=dim)
    return [
        largest,
        emit("reduce", emit("exp", emit("sub", x, largest, name="sub"), name="exp"), name="sum", axis=dim),
    ]


@translates("log_softmax _log_softmax")
def _log_softmax(emit: AtenEmitter, x: str, dim: int, *_: object) -> str:
    return emit.typed("logsoftmax", _converted(emit, x), name="log_softmax", axes=_axes(emit, x, dim))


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
    epsilon = float(np.finfo(register_type(emit.result.dtype)).eps) if eps is None else eps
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
        weight = emit("expand", emit.operand(1), name="ones", shape=emit.shape(bias))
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
) -> list[str]:
    *_, groups, eps = sizes_and_eps
    normed, statistics = _group_norm(emit, x, groups, weight, bias, eps), emit.results[1:]
    if not any(statistics):
        return [normed]
    rows, dtype = emit.reshape(x, (emit.shape(x)[0], groups, -1)), register_type(emit.result.dtype)
    found = composite.norm_statistics(emit, rows, [2], eps, dtype)
    return [normed, *(emit.reshape(each, emit.shape(rows)[:2]) for each in found)]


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
    """In training it also gives the batch's statistics, and then the new running ones."""
    if not training and mean and variance:
        return [
            emit.typed("batchnorm", x, weight or 1, bias or 0, mean, variance, name="batch_norm", epsilon=eps)
        ]
    axes, dtype = [axis for axis in range(len(emit.shape(x))) if axis != 1], register_type(emit.result.dtype)
    own = [
        _reduced(emit, x, mode, axes, False, name=name, dtype=dtype)
        for mode, name in (("mean", "mean"), ("var", "variance"))
    ]
    normed = emit.typed("batchnorm", x, weight or 1, bias or 0, *own, name="batch_norm", epsilon=eps)
    results = [normed, own[0], emit("rsqrt", emit("add", own[1], emit.operand(eps)))]
    if mean and variance:
        count = prod(emit.shape(x)[axis] for axis in axes)
        shares = momentum, momentum * count / max(count - 1, 1)  # The running variance is unbiased.
        for old, new, share in zip((mean, variance), own, shares, strict=True):
            terms = (
                fine_step(emit, "mul", *each, name="running") for each in ((old, 1 - momentum), (new, share))
            )
            results.append(emit("add", *terms, name="running", dtype=emit.tensor(old).dtype))
    return results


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
