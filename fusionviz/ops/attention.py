"""Attention with masks, a soft cap and shared key heads, forwards and backwards, as ordinary ops."""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any, NamedTuple

from fusionviz.ir.dtypes import register_type
from fusionviz.ir.tensor import Band, Tensor
from fusionviz.ops.composite import Emitter, positions, scalar, soft_cap


class Masking(NamedTuple):
    """Which keys each query may see."""

    mask: str | None = None
    """Flags that are true for the visible keys, or numbers that are added to the scores."""
    band: Band | None = None
    """The visible keys, by their position relative to the query's."""
    key_counts: str | None = None
    """For each batch, the number of keys that are in use. The band then ends at the last of them."""


class AttentionStages(NamedTuple):
    """The results of an attention's steps. A step that is not needed repeats the one before it."""

    scores: str
    capped: str
    masked: str
    probabilities: str
    context: str


def grouped_attention(
    emit: Emitter,
    query: str,
    key: str,
    value: str,
    masking: Masking,
    *,
    scale: float | None = None,
    softcap: float = 0,
    softmax_dtype: str | None = None,
) -> AttentionStages:
    """softmax(query · keyᵀ × scale + mask) · value, on operands of shape [batch, heads, positions, size].

    If several query heads share a key head, the stages are [batch, key heads, group, queries, ...], and the
    keys and values broadcast over the group. A query that sees no key gives zeros.
    """
    dtype, size = emit.tensor(query).dtype, emit.tensor(query).shape[-1]
    masking, (query, key, value) = _in_groups(emit, masking, query, key, value)
    alpha = size**-0.5 if scale is None else scale
    scores = emit("matmul", query, key, name="scores", transpose_b=True, alpha=alpha)
    capped = soft_cap(emit, scores, softcap) if softcap > 0 else scores
    masked = _masked(emit, capped, masking)
    is_safe = _may_hide_every_key(masking, *emit.tensor(scores).shape[-2:])
    probabilities = _softmax(emit, masked, softmax_dtype or dtype, {"safe": True} if is_safe else {})
    context = emit("matmul", probabilities, value, name="context")
    return AttentionStages(scores, capped, masked, probabilities, context)


def trained_attention(
    emit: Emitter, query: str, key: str, value: str, masking: Masking, *, scale: float | None, dropout: float
) -> tuple[str, str]:
    """The context of `grouped_attention`, and all else that its gradients need: each row's log-sum-exp."""
    masking, (query, key, value) = _in_groups(emit, masking, query, key, value)
    stages = grouped_attention(emit, query, key, value, masking, scale=scale)
    wide = register_type(emit.tensor(query).dtype)
    sums = emit("reduce", stages.masked, name="logsumexp", mode="logsumexp", dtype=wide)
    if not dropout:
        return stages.context, sums
    # Dropout stands between the softmax and its matmul, so the softmax cannot be online.
    weights = _weights(emit, stages.masked, _finite(emit, sums, masking, key))
    return emit("matmul", _dropout(emit, weights, dropout)(weights), value, name="weighted"), sums


def attention_gradients(
    emit: Emitter,
    gradient: str,
    query: str,
    key: str,
    value: str,
    context: str,
    sums: str,
    masking: Masking,
    *,
    scale: float | None = None,
    dropout: float = 0,
) -> list[str | None]:
    """The gradients of the queries, the keys, the values and a mask of numbers, as in FlashAttention-2.

    `gradient` is that of the `context`. `sums` has each row's log-sum-exp, as [batch, heads, queries, 1], and
    the weights are computed again from it. Each gradient has its operand's elements, but may have more axes.
    """
    wide, size = emit.tensor(sums).dtype, emit.tensor(query).shape[-1]
    # In each row, the weights times their gradients add up to this.
    dots = emit("reduce", emit("mul", gradient, context, name="terms", dtype=wide), name="delta")
    sums, alpha = _finite(emit, sums, masking, key), size**-0.5 if scale is None else scale
    masking, (query, key, value, gradient, sums, dots) = _in_groups(
        emit, masking, query, key, value, gradient, sums, dots
    )

    def product(name: str, left: str, right: str, less: str | None, **attrs: float) -> str:
        """A matmul subtracts `less` before it rounds, which matters since the two nearly cancel."""
        extras, attrs = ([less], attrs | {"beta": -1}) if less else ([], attrs)
        return emit("matmul", left, right, *extras, name=name, transpose_b=True, **attrs)

    # A row whose mask has only huge negative numbers has such a log-sum-exp too, so that mask comes first.
    bias = masking.mask if masking.mask and emit.tensor(masking.mask).dtype != "bool" else None
    masked = _masked(emit, product("scores", query, key, None if bias else sums, alpha=alpha), masking)
    weights = _weights(emit, masked, sums) if bias else emit("exp", masked, name="weights")
    drop = _dropout(emit, weights, dropout) if dropout else None
    kept = drop(weights) if drop else weights
    of_values = emit("matmul", kept, gradient, name="value_gradient", transpose_a=True)
    spread = product("weight_gradient", gradient, value, None if drop else dots)
    if drop:
        spread = emit("sub", drop(spread), dots, name="centred", dtype=emit.tensor(query).dtype)
    of_scores = emit("mul", weights, spread, name="score_gradient")
    of_keys = emit("matmul", of_scores, query, name="key_gradient", transpose_a=True, alpha=alpha)
    of_queries = emit("matmul", of_scores, key, name="query_gradient", alpha=alpha)
    pairs = (of_queries, query), (of_keys, key), (of_values, value), (of_scores, bias)
    return [operand and _summed_like(emit, each, operand) for each, operand in pairs]


def _finite(emit: Emitter, sums: str, masking: Masking, key: str) -> str:
    """The log-sum-exp of a query that sees no key is −∞, which cannot be subtracted from its scores."""
    if _may_hide_every_key(masking, emit.tensor(sums).shape[-2], emit.tensor(key).shape[-2]):
        return emit("nantonum", sums, name="finite", neginf=0)
    return sums


def _weights(emit: Emitter, masked: str, sums: str) -> str:
    shifted = emit("sub", masked, sums, name="shifted", dtype=emit.tensor(masked).dtype)
    return emit("exp", shifted, name="weights")


def _dropout(emit: Emitter, weights: str, share: float) -> Callable[[str], str]:
    """A function that drops the same elements of each tensor. Its flags are drawn anew, and never stored."""
    flags, dtype = emit("pointwise", weights, name="dropout_mask", dtype="bool"), emit.tensor(weights).dtype
    gain = scalar(emit, "dropout_gain", 1 / (1 - share) if share < 1 else 0, register_type(dtype))
    return lambda x: emit("mul", x, flags, gain, name="dropped", dtype=dtype)


def _summed_like(emit: Emitter, gradient: str, operand: str) -> str:
    """The gradient, summed over the axes on which its operand is broadcast."""
    shape, own = emit.tensor(gradient).shape, emit.tensor(operand).shape
    axes = [at for at, extent in enumerate((1,) * (len(shape) - len(own)) + own) if extent != shape[at]]
    return emit("reduce", gradient, name="summed", axes=axes) if axes else gradient


def _in_groups(emit: Emitter, masking: Masking, *operands: str) -> tuple[Masking, Sequence[str]]:
    """The mask and the operands with their heads in groups. The first two are the queries and the keys."""
    heads, key_heads = (emit.tensor(each).shape[1] for each in operands[:2])
    if heads == key_heads:
        return masking, operands
    names = "query_groups", "shared_key", "shared_value", "gradient_groups", "sum_groups", "delta_groups"
    grouped = [_by_key_head(emit, each, key_heads, name) for each, name in zip(operands, names, strict=False)]
    if masking.mask and max(emit.tensor(masking.mask).shape[:-2], default=1) > 1:
        masking = masking._replace(mask=_by_key_head(emit, masking.mask, key_heads, "mask_groups"))
    return masking, grouped


def _by_key_head(emit: Emitter, source: str, key_heads: int, name: str) -> str:
    """Splits the axis of heads into the key head and the place in its group."""
    *batch, heads, rows, columns = emit.tensor(source).shape
    split = (1, 1) if heads == 1 else (key_heads, heads // key_heads)
    return emit("reshape", source, name=name, shape=[*batch, *split, rows, columns])


def _masked(emit: Emitter, scores: str, masking: Masking) -> str:
    shape, dtype = emit.tensor(scores).shape, emit.tensor(scores).dtype
    mask, band, key_counts = masking
    flags = [_keys_in_use(emit, scores, key_counts, band)] if key_counts else []
    if mask and emit.tensor(mask).dtype == "bool":
        flags.append(mask)
    elif mask:
        scores = emit("add", scores, mask, name="biased", dtype=dtype)
    for visible in flags:
        scores = emit("where", visible, scores, scalar(emit, "hidden", -inf, dtype), name="selected")
    if band and not key_counts:
        scores = emit(
            "add", scores, emit.constant(Tensor("band", shape[-2:], dtype, band=band)), name="masked"
        )
    return scores


def _keys_in_use(emit: Emitter, scores: str, key_counts: str, band: Band | None) -> str:
    """Flags for the keys that are in use and, counting back from the last of them, within the band."""
    *batch, queries, keys = emit.tensor(scores).shape
    counts = emit("reshape", key_counts, name="key_counts", shape=[-1, *[1] * (len(batch) + 1)])
    past_end = emit("sub", positions(emit, "key_positions", (keys,)), counts, name="past_end")
    visible = emit("less", past_end, scalar(emit, "end", 0, "int64"), name="in_use")
    for kind, bound in (("greaterorequal", band and band.lower), ("lessorequal", band and band.upper)):
        if isinstance(bound, int):
            limits = positions(emit, "limits", (queries, 1), start=bound - queries)
            visible = emit("and", visible, emit(kind, past_end, limits), name="visible")
    return visible


def _softmax(emit: Emitter, scores: str, dtype: str, attrs: dict[str, Any]) -> str:
    if (given := emit.tensor(scores).dtype) == dtype:
        return emit("softmax", scores, **attrs)
    return emit("cast", emit("softmax", emit("cast", scores, dtype=dtype), **attrs), dtype=given)


def _may_hide_every_key(masking: Masking, queries: int, keys: int) -> bool:
    mask, band, key_counts = masking
    return bool(mask or key_counts or (band and band.lower is not None and queries + band.lower > keys))
