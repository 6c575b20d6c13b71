"""Attention with masks, a soft cap and shared key heads, as ordinary ops."""

from math import inf
from typing import Any, NamedTuple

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
    dtype, (_, heads, _, size) = emit.tensor(query).dtype, emit.tensor(query).shape
    if (key_heads := emit.tensor(key).shape[1]) != heads:
        query, key, value = (
            _by_key_head(emit, source, key_heads, name)
            for source, name in ((query, "query_groups"), (key, "shared_key"), (value, "shared_value"))
        )
        if masking.mask and max(emit.tensor(masking.mask).shape[:-2], default=1) > 1:
            masking = masking._replace(mask=_by_key_head(emit, masking.mask, key_heads, "mask_groups"))
    alpha = size**-0.5 if scale is None else scale
    scores = emit("matmul", query, key, name="scores", transpose_b=True, alpha=alpha)
    capped = soft_cap(emit, scores, softcap) if softcap > 0 else scores
    masked = _masked(emit, capped, masking)
    is_safe = _may_hide_every_key(masking, *emit.tensor(scores).shape[-2:])
    probabilities = _softmax(emit, masked, softmax_dtype or dtype, {"safe": True} if is_safe else {})
    context = emit("matmul", probabilities, value, name="context")
    return AttentionStages(scores, capped, masked, probabilities, context)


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
