"""What is known of ops that stay opaque: their MACs, and the shapes that ONNX cannot infer."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from fusionviz.ir.tensor import Shape

OperandShapes = Sequence[Shape]
"""The operands' shapes by position. An operand that is left out has no axes."""
Attrs = Mapping[str, Any]

RUNTIME_DOMAIN = "com.microsoft"
STANDARD_EQUIVALENTS = {"FusedConv": ("Conv", 3), "FusedGemm": ("Gemm", 3)}
"""ONNX Runtime's ops whose shape is that of a standard op, with the number of operands that this takes."""

_AS_FIRST = """Gelu FastGelu BiasGelu QuickGelu BiasSoftmax BiasAdd BiasDropout GroupNorm RotaryEmbedding
LayerNormalization SimplifiedLayerNormalization SkipLayerNormalization SkipSimplifiedLayerNormalization
QuantizeLinear DequantizeLinear QLinearSigmoid QLinearLeakyRelu QLinearSoftmax"""
_PRODUCTS = ("FusedMatMul", "MatMulIntegerToFloat", "DynamicQuantizeMatMul")


def runtime_shape(kind: str, shapes: OperandShapes, attrs: Attrs, result: int) -> Shape | None:
    """The shape of a result of one of ONNX Runtime's own ops, or None if it is not known."""
    with suppress(LookupError, ValueError, TypeError):
        if kind.startswith("Skip") and result == 3:  # The sum, before it is normalised.
            return shapes[0]
        if kind == "EmbedLayerNormalization" and result == 1:  # The mask's lengths.
            return shapes[0][:1]
        if kind in ("GroupQueryAttention", "MultiHeadAttention"):
            return _attention_shapes(kind, [*shapes, *[()] * 7], attrs)[result]
        if result:
            return None
        if kind in _AS_FIRST.split():
            return shapes[0]
        if kind in _PRODUCTS and not (attrs.get("transBatchA") or attrs.get("transBatchB")):
            left, right = (
                _flipped(shapes[at], attrs.get(flag)) for at, flag in enumerate(("transA", "transB"))
            )
            columns = right[-1:] if len(right) > 1 else ()
            return (*np.broadcast_shapes(left[:-2], right[:-2]), *left[-2:-1], *columns)
        if kind == "MatMulNBits":
            return (*shapes[0][:-1], int(attrs["N"]))
        if kind in ("Attention", "QAttention"):
            return (*shapes[0][:-1], int(attrs.get("qkv_hidden_sizes", [shapes[1][1] // 3])[-1]))
        if kind == "EmbedLayerNormalization":
            return (*shapes[0], shapes[2][-1])
    return None


def _attention_shapes(kind: str, shapes: OperandShapes, attrs: Attrs) -> list[Shape]:
    """The result, and the keys and values with the new ones appended."""
    (query, key, value), heads = shapes[:3], attrs["num_heads"]
    key_heads, past = attrs.get("kv_num_heads", heads), shapes[3 if kind == "GroupQueryAttention" else 6]
    size = query[4] if len(query) == 5 else query[2] // (heads if key else heads + 2 * key_heads)
    value_size = value[2] // key_heads if len(value) == 3 else value[3] if value else size
    keys = (key[2] if len(key) == 4 else (key or query)[1]) + (past[2] if past else 0)
    return [
        (*query[:2], heads * value_size),
        *[(query[0], key_heads, keys, each) for each in (size, value_size)],
    ]


def macs_of(domain: str, kind: str, shapes: OperandShapes, attrs: Attrs, result: Shape) -> int:
    """A node's multiply-accumulates, or 0 if they are not known. `result` is its first result's shape."""
    rule = {"": _STANDARD, RUNTIME_DOMAIN: _RUNTIME}.get(domain, {}).get(kind)
    with suppress(LookupError, ValueError, TypeError, AttributeError):
        return rule(shapes, attrs, result) if rule else 0
    return 0


def _flipped(shape: Shape, is_flipped: object) -> Shape:
    return (*shape[:-2], *shape[-2:][::-1]) if is_flipped else shape


def _product(shapes: OperandShapes, attrs: Attrs, result: Shape) -> int:
    return prod(result) * _flipped(shapes[0], attrs.get("transA"))[-1]


def _einsum(shapes: OperandShapes, attrs: Attrs, result: Shape) -> int:
    """Counts only an einsum of two operands. With more, the count depends on the order of the products."""
    left, _, right = attrs["equation"].replace(" ", "").partition("->")
    terms, sizes = left.split(","), dict[str, int]()
    for term, shape in zip(terms, shapes, strict=True):
        head, _, tail = term.partition("...")
        sizes |= dict(zip(head, shape, strict=False)) | dict(zip(tail[::-1], shape[::-1], strict=False))
    kept = (
        right
        if "->" in attrs["equation"]
        else [each for each in re.findall(r"\w", left) if left.count(each) == 1]
    )
    summed = [size for letter, size in sizes.items() if letter not in kept]
    return prod(result) * prod(summed) if len(terms) == 2 and summed else 0


def _recurrent(shapes: OperandShapes, attrs: Attrs, result: Shape) -> int:
    return prod(shapes[0][:2]) * (prod(shapes[1]) + prod(shapes[2]))


def _attention(shapes: OperandShapes, attrs: Attrs, result: Shape) -> int:
    """For given queries, keys and values: one product gives the scores, and one gives the result."""
    return shapes[1][-2] * (prod(shapes[0]) + prod(result))


def _projected_attention(shapes: OperandShapes, attrs: Attrs, result: Shape) -> int:
    (batch, length, _), keys = shapes[0], attrs.get("qkv_hidden_sizes", [result[-1]])[0]
    return int(batch * length * (prod(shapes[1]) + length * (keys + result[-1])))


MacRule = Callable[[OperandShapes, Attrs, Shape], int]
_STANDARD: dict[str, MacRule] = {
    "ConvTranspose": lambda shapes, attrs, result: prod(shapes[0]) * prod(shapes[1][1:]),
    "QLinearConv": lambda shapes, attrs, result: prod(result) * prod(shapes[3][1:]),
    **dict.fromkeys(("Conv", "DeformConv"), lambda shapes, attrs, result: prod(result) * prod(shapes[1][1:])),
    **dict.fromkeys(("QLinearMatMul", "MatMul", "Gemm"), _product),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), _recurrent),
    "Einsum": _einsum,
    "Attention": _attention,
}
_RUNTIME: dict[str, MacRule] = {
    **dict.fromkeys((*_PRODUCTS, "FusedGemm", "MatMulNBits", "QGemm"), _product),
    **dict.fromkeys(("Attention", "QAttention"), _projected_attention),
    **dict.fromkeys(("MultiHeadAttention", "GroupQueryAttention"), _attention),
    "FusedConv": _STANDARD["Conv"],
}
