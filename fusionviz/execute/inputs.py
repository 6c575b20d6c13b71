"""Seeded values for a graph's inputs, and for the weights that no file has."""

import zlib
from collections.abc import Iterator

import numpy as np

from fusionviz.ir.definition import Family
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import Tensor
from fusionviz.ops.view import GATHER


def seeded(graph: Graph, tensor: Tensor, seed: int) -> Array:
    """Values that keep the results finite and near 1. They depend on the tensor's name, not on its place."""
    if tensor.values is not None:
        return np.reshape(tensor.values, tensor.shape).astype(np.float64)
    random = np.random.default_rng([seed, zlib.crc32(tensor.name.encode(errors="replace"))])
    uses = list(_uses(graph, tensor.name))
    tables = [
        graph.tensor[op.inputs[0]].shape[op.attrs["axis"]] for op, at in uses if op.access is GATHER and at
    ]
    is_positive = any(place in op.definition.positive for op, place in uses)
    if tables:
        return random.integers(max(min(tables), 1), size=tensor.shape)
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
