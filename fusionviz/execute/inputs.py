"""Seeded values for a graph's inputs, and for the weights that no file has."""

import zlib

import numpy as np

from fusionviz.ir.dtypes import is_float, register_type
from fusionviz.ir.graph import Graph
from fusionviz.ir.scalar import nearest
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import Tensor
from fusionviz.ops.samples import sample_range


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
