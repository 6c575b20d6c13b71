"""Decompositions: composite ops written once in terms of ordinary ops, for every importer and template.

Each function takes an `Emit` and tensor names, emits its ops in order, and returns the names of its results.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Protocol


class Emit(Protocol):
    def __call__(self, kind: str, *inputs: str, name: str | None = None, **attrs: Any) -> str:
        """Add one op to the graph, and return the name of its result. `name` is a suggestion for that."""


def attention(emit: Emit, query: str, transposed_key: str, value: str, scale: str) -> str:
    """softmax(query · keyᵀ × scale) · value"""
    scores = emit("matmul", query, transposed_key, name="scores")
    weights = emit("softmax", emit("mul", scores, scale, name="scaled"))
    return emit("matmul", weights, value, name="context")


def split(emit: Emit, x: str, axis: int, sizes: Sequence[int], names: Sequence[str]) -> list[str]:
    """Consecutive slices of these sizes along one axis."""
    pieces = zip(names, accumulate(sizes, initial=0), sizes, strict=False)
    return [
        emit("slice", x, name=name, axes=[axis], starts=[at], ends=[at + size]) for name, at, size in pieces
    ]


def dynamic_quantize(emit: Emit, x: str, rank: int, names: Sequence[str]) -> list[str]:
    """The input in 8 bits, its scale and its zero point. The last two each take a pass over the input."""
    scale, zero_point = (
        emit("reduce", x, name=name, axes=list(range(rank)), mode="max", keepdims=False, yields=what)
        for name, what in zip(names[1:], ("scale", "zero_point"), strict=True)
    )
    return [emit("quantize", x, scale, zero_point, name=names[0]), scale, zero_point]
