"""The values of a graph's inputs and weights: those of its model file, or else seeded ones."""

import zlib

import numpy as np

from fusionviz.ir.dtypes import converted, is_float, register_type
from fusionviz.ir.errors import RunError, listing
from fusionviz.ir.graph import Graph
from fusionviz.ir.scalar import nearest
from fusionviz.ir.source import Array, Source
from fusionviz.ir.tensor import Tensor
from fusionviz.ops.samples import sample_range


def open_source(graph: Graph, notes: list[str]) -> Source | None:
    try:
        return graph.open_source() if graph.open_source else None
    except RunError as error:
        notes.append(str(error))
        return None


def starting_values(graph: Graph, source: Source | None, seed: int, notes: list[str]) -> dict[str, Array]:
    """The inputs and weights, each rounded to its type."""
    graph = graph.typed
    real = source.weights() if source else {}
    if graph.source and (
        missing := [
            each.name for each in graph.weights if each.name not in real and not (each.values or each.band)
        ]
    ):
        notes.append(
            f"the values of {listing(missing, 2)} are missing or only stand-ins, so they were seeded"
        )
    real |= source.assumed_inputs() if source else {}
    real |= source.sample.inputs if source and source.sample else {}
    values = {}
    for tensor in (*graph.inputs, *graph.weights):
        array = real[tensor.name] if tensor.name in real else seeded(graph, tensor, seed)
        # A mask is a view of very few values, and a conversion would write them all out.
        values[tensor.name] = array if tensor.band else converted(array, tensor.dtype)
    return values


def seeded(graph: Graph, tensor: Tensor, seed: int) -> Array:
    """Values that keep the results finite and near 1. They depend on the tensor's name, not on its place."""
    if tensor.values is not None:
        numbers = [nearest(each, tensor.dtype) for each in tensor.values]
        return np.array(
            numbers, np.float64 if is_float(tensor.dtype) else register_type(tensor.dtype)
        ).reshape(tensor.shape)
    if tensor.band is not None:
        return tensor.band.values(tensor.shape)
    random = np.random.default_rng([seed, zlib.crc32(tensor.name.encode(errors="replace"))])
    low, high, distinct_along, is_mask = sample_range(graph, tensor)
    if is_mask:
        return np.asarray(random.random(tensor.shape) < (1 if low else 0.9), np.int64)
    if isinstance(high, float):
        values = np.asarray(random.random(tensor.shape, np.float32))
        values *= high - low
        values += low
        return values
    if distinct_along is None:
        return random.integers(int(low), high, size=tensor.shape)
    if tensor.elements <= high:
        return np.asarray(random.choice(high, tensor.shape, replace=False))
    return np.asarray((random.random(tensor.shape).argsort(distinct_along) + random.integers(high)) % high)
