"""The multiply-accumulates of the products that stay opaque, so that no product is priced as free."""

from collections.abc import Callable
from contextlib import suppress
from math import prod
from typing import Any

from fusionviz.importers.aten.program import AtenNode, tensors_in
from fusionviz.ir.tensor import Tensor

_Rule = Callable[..., int]
"""It takes the first result, and then the operator's arguments."""
_RULES: dict[str, _Rule] = {}


def macs_of(node: AtenNode) -> int:
    """It is 0 for an operator that is not known to be a product."""
    with suppress(LookupError, TypeError, AttributeError, StopIteration):
        return _RULES[node.target](next(filter(None, node.results)), *node.arguments)
    return 0


def _counts(names: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


@_counts("matmul mm bmm mv dot vdot inner linear _int_mm _scaled_mm _scaled_mm_v2 mkldnn_linear")
@_counts("_weight_int8pack_mm _weight_int4pack_mm _weight_int4pack_mm_for_cpu _dyn_quant_matmul_4bit")
def _product(result: Tensor, left: Tensor, *_: Any) -> int:
    return result.elements * left.shape[-1]


@_counts("addmm baddbmm addmv _addmm_activation")
def _biased_product(result: Tensor, bias: Tensor, left: Tensor, *_: Any) -> int:
    return _product(result, left)


@_counts("_grouped_mm _scaled_grouped_mm _scaled_grouped_mm_v2")
def _grouped_product(result: Tensor, left: Tensor, right: Tensor, *_: Any) -> int:
    """A matrix is cut into the groups, so each of its parts meets only one of a stack."""
    return prod(left.shape[-len(right.shape) :]) * right.shape[-1]


@_counts("_linear_cross_entropy_batch_chunked _linear_cross_entropy_batch_chunked_no_reduction")
def _projected_loss(result: Tensor, x: Tensor, weight: Tensor, *_: Any) -> int:
    return prod(x.shape[:-1]) * weight.elements


@_counts("einsum")
def _einsum(result: Tensor, equation: str, tensors: list[Tensor], *_: Any) -> int:
    (terms, _arrow, kept), sizes = equation.replace(" ", "").partition("->"), dict[str, int]()
    for term, tensor in zip(terms.split(","), tensors, strict=False):
        head, _dots, tail = term.partition("...")
        sizes |= dict(zip(head + tail[::-1], tensor.shape[: len(head)] + tensor.shape[::-1], strict=False))
    summed = [size for letter, size in sizes.items() if letter not in kept and terms.count(letter) > 1]
    return result.elements * prod(summed) if tensors[1:] else 0


@_counts("conv1d conv2d conv3d convolution _convolution")
def _convolution(result: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> int:
    is_transposed = rest[4:5] == (True,) and len(rest) > 6
    return (x if is_transposed else result).elements * prod(weight.shape[1:])


@_counts("conv_transpose1d conv_transpose2d conv_transpose3d")
def _transposed_convolution(result: Tensor, x: Tensor, weight: Tensor, *_: Any) -> int:
    return x.elements * prod(weight.shape[1:])


@_counts("scaled_dot_product_attention _scaled_dot_product_attention_math flex_attention")
@_counts("_scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu")
@_counts("_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention")
def _attention(result: Tensor, query: Tensor, key: Tensor, value: Tensor, *_: Any) -> int:
    return prod(result.shape[:-1]) * key.shape[-2] * (query.shape[-1] + value.shape[-1])


@_counts("_scaled_dot_product_flash_attention_backward _scaled_dot_product_flash_attention_for_cpu_backward")
@_counts("_scaled_dot_product_efficient_attention_backward _scaled_dot_product_cudnn_attention_backward")
def _attention_backward(
    result: Tensor, gradient: Tensor, query: Tensor, key: Tensor, value: Tensor, *_: Any
) -> int:
    """It computes the scores again, and then four gradients."""
    return prod(query.shape[:-1]) * key.shape[-2] * (3 * query.shape[-1] + 2 * value.shape[-1])


@_counts("lstm gru rnn_tanh rnn_relu")
def _recurrence(result: Tensor, x: Tensor, *rest: Any) -> int:
    """Each position meets each matrix once. The weights are the last list among the arguments."""
    weights = [each for each in rest if isinstance(each, list)][-1]
    return prod(x.shape[:-1]) * sum(each.elements for each in tensors_in(weights) if each.shape[1:])


@_counts("mkldnn_rnn_layer")
def _recurrent_layer(result: Tensor, x: Tensor, weight: Tensor, state_weight: Tensor, *_: Any) -> int:
    return _recurrence(result, x, [weight, state_weight])
