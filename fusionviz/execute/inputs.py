"""Seeded values for a graph's inputs, and for the weights that no file has."""

import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from fusionviz.ir.definition import Family
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import Tensor
from fusionviz.ops.scatter import SCATTER
from fusionviz.ops.view import GATHER

_MOST_CLASSES = 2**24


def seeded(graph: Graph, tensor: Tensor, seed: int) -> Array:
    """Values that keep the results finite and near 1. They depend on the tensor's name, not on its place."""
    if tensor.values is not None:
        return np.reshape(tensor.values, tensor.shape).astype(np.float64)
    if tensor.band is not None:
        return tensor.band.values(tensor.shape)
    random = np.random.default_rng([seed, zlib.crc32(tensor.name.encode(errors="replace"))])
    uses = list(_uses(graph, tensor.name))
    is_positive = any(place in op.definition.positive for op, place in uses)
    if (indices := _indices(graph, tensor, uses, random)) is not None:
        return indices
    if "float" not in tensor.dtype and tensor.dtype not in ("int8", "uint8", "int4", "uint4"):
        # A wide integer or a flag is probably a mask.
        return np.asarray(random.random(tensor.shape) < (1 if is_positive else 0.9), np.int64)
    if "float" not in tensor.dtype:
        return random.integers(
            1 if is_positive else 0 if tensor.dtype[0] == "u" else -2, 3, size=tensor.shape
        )
    values = np.asarray(random.random(tensor.shape, np.float32))
    if is_positive:
        return values + np.float32(0.5)
    is_weight = tensor.name in graph.weight_names
    terms = [op.terms for op, place in uses if op.access.contracts and place < 2 and (is_weight or place)]
    values -= 0.5
    values *= (12 / max([1, *terms])) ** 0.5
    return values


def _indices(
    graph: Graph, tensor: Tensor, uses: Sequence[tuple[Op, int]], random: np.random.Generator
) -> Array | None:
    """Valid indices, if the tensor is used as such. Those of a scatter differ, where there is room."""
    counts = [count for op, place in uses if (count := _valid_indices(graph, op, place)) is not None]
    if not counts:
        return None
    count = max(min(counts), 1)
    for op, _ in uses:
        if op.access is SCATTER and tensor.elements <= count:
            return np.asarray(random.choice(count, tensor.shape, replace=False))
        if op.access is SCATTER and tensor.name == op.inputs[2] and len(tensor.shape) == len(op.result.shape):
            axis = op.attrs["axes"][0]
            ranks = random.random(tensor.shape).argsort(axis)
            return np.asarray((ranks + random.integers(count)) % count)
    return random.integers(count, size=tensor.shape)


def _valid_indices(graph: Graph, op: Op, place: int) -> int | None:
    """How many values this operand can take, if it is an index or is reduced to one by a remainder."""
    if op.declared:
        return None
    first, *others = (graph.tensor[name] for name in op.inputs)
    if op.access is GATHER and place:
        return int(first.shape[op.attrs["axis"]])
    if op.access is SCATTER and place > 1:
        axis = op.attrs["axes"][place - 2]
        return int(first.shape[axis] - (others[0].shape[axis] - 1) * op.attrs["consecutive"])
    if op.kind == "mod" and not place and "int" in op.result.dtype and others[0].values:
        return int(min(*map(abs, others[0].values), _MOST_CLASSES))
    return None


def _uses(graph: Graph, name: str) -> Iterator[tuple[Op, int]]:
    """The ops that read a tensor, through views and casts, each with the operand's position."""
    pending, seen = [name], {name}
    while pending:
        source = pending.pop()
        for op in map(graph.op.__getitem__, graph.readers[source]):
            if op.family is not Family.VIEW and op.kind != "cast":
                yield from ((op, place) for place, each in enumerate(op.inputs) if each == source)
            elif op.name not in seen:
                seen.add(op.name)
                pending.append(op.name)
