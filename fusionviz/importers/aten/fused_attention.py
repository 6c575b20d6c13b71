"""Traces attention as a GPU runs it: one operator that keeps a log-sum-exp, and one for its gradients.

PyTorch's own fused operators will not do, since each device has others, and those of a CPU lack dropout and
the mask's gradient. The values of these two are PyTorch's, so that `verify` can compare with them.
"""

from math import inf
from typing import Any

import torch

_OPTIONS = "Tensor? mask, float dropout, bool is_causal, float? scale"
_LIBRARY = torch.library.Library("fusionviz", "DEF")
_LIBRARY.define(f"attention(Tensor query, Tensor key, Tensor value, {_OPTIONS}) -> (Tensor, Tensor)")
_LIBRARY.define(
    "attention_backward(Tensor gradient, Tensor query, Tensor key, Tensor value, Tensor context, "
    f"Tensor sums, {_OPTIONS}) -> (Tensor, Tensor, Tensor, Tensor)"
)


class FusedAttention(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """While it is active, PyTorch's `scaled_dot_product_attention` calls the operators of this module."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        is_attention = function is torch.ops.aten.scaled_dot_product_attention.default
        return (_fused if is_attention else function)(*arguments, **keywords or {})


def _fused(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """The operands get one batch shape, and the keys and the values one number of heads."""
    rank = max(each.dim() for each in (query, key, value))
    operands = [each[(None,) * (max(rank, 3) - each.dim())] for each in (query, key, value)]
    device = query.device.type
    if device != "meta" and torch.is_autocast_enabled(device) and query.dtype != torch.float64:
        operands = [each.to(torch.get_autocast_dtype(device)) for each in operands]
    counts = [each.shape[-3] for each in operands]
    if counts[1] != counts[2] or counts[0] < counts[1]:
        operands = [each.repeat_interleave(max(counts) // each.shape[-3], -3) for each in operands]
    batch = torch.broadcast_shapes(*(each.shape[:-3] for each in operands))
    operands = [each.expand(*batch, -1, -1, -1) for each in operands]
    if attn_mask is not None and attn_mask.requires_grad and batch[1:]:
        attn_mask = attn_mask.expand(*batch, *(1, 1, *attn_mask.shape)[-3:])
    context, _ = torch.ops.fusionviz.attention(*operands, attn_mask, dropout_p, is_causal, scale)
    return context if rank > 2 else context[0]


def _attention(query: Any, key: Any, value: Any, mask: Any, *options: Any) -> tuple[Any, Any]:
    """It computes in at least float32, as PyTorch's kernels do."""
    dropout, is_causal, scale = options
    wide, group = torch.promote_types(query.dtype, torch.float32), query.shape[-3] // key.shape[-3]
    key, value = (each.to(wide).repeat_interleave(group, -3) for each in (key, value))
    scores = query.to(wide) @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        scores = scores.where(torch.ones_like(scores, dtype=torch.bool).tril(), -inf)
    if mask is not None:
        scores = scores.where(mask, -inf) if mask.dtype == torch.bool else scores + mask
    weights = torch.dropout(torch.ops.aten._safe_softmax(scores, -1), dropout, train=True)
    return (weights @ value).to(query.dtype), scores.logsumexp(-1).to(wide)


def _gradients(gradient: Any, query: Any, key: Any, value: Any, *rest: Any) -> tuple[Any, ...]:
    """By PyTorch's autograd. The last is empty unless there is a mask of numbers."""
    _context, _sums, mask, *options = rest
    if mask is not None and mask.is_floating_point():
        return tuple(
            torch.func.vjp(lambda *x: _attention(*x, *options)[0], query, key, value, mask)[1](gradient)
        )
    _, pull_back = torch.func.vjp(lambda *x: _attention(*x, mask, *options)[0], query, key, value)
    return *pull_back(gradient), query.new_empty(0)


def _result_shapes(query: Any, key: Any, value: Any, *_: Any) -> tuple[Any, Any]:
    rows, wide = query.shape[:-1], torch.promote_types(query.dtype, torch.float32)
    return query.new_empty((*rows, value.shape[-1])), query.new_empty(rows, dtype=wide)


def _gradient_shapes(gradient: Any, query: Any, key: Any, value: Any, *rest: Any) -> tuple[Any, ...]:
    mask = rest[2] if rest[2] is not None and rest[2].is_floating_point() else query.new_empty(0)
    return tuple(each.new_empty(each.shape) for each in (query, key, value, mask))


def _keep(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(*inputs[:3], *output, inputs[3])
    ctx.options = inputs[4:]


def _backward(ctx: Any, gradient: Any, _: Any) -> tuple[Any, ...]:
    *gradients, of_mask = torch.ops.fusionviz.attention_backward(gradient, *ctx.saved_tensors, *ctx.options)
    return *gradients, of_mask if any(ctx.needs_input_grad[3:4]) else None, None, None, None


_LIBRARY.impl("attention", _attention, "CompositeExplicitAutograd")
_LIBRARY.impl("attention_backward", _gradients, "CompositeExplicitAutograd")
torch.library.register_fake("fusionviz::attention", _result_shapes, lib=_LIBRARY)
torch.library.register_fake("fusionviz::attention_backward", _gradient_shapes, lib=_LIBRARY)
torch.library.register_autograd("fusionviz::attention", _backward, setup_context=_keep, lib=_LIBRARY)
