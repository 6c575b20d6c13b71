"""What-if data types: a graph is priced as if it had another type, while its arithmetic stays the same."""

from dataclasses import replace

from fusionviz.cost.protocol import Feature
from fusionviz.cost.rules import rules_of
from fusionviz.ir.errors import GraphError, unknown
from fusionviz.ir.graph import Graph
from fusionviz.ir.tensor import DTYPE_BITS, Tensor, canonical_dtype

WHAT_IF_DTYPES = ("float32", "float16", "int8")
"""The types that the page offers."""


def retyped(graph: Graph, dtype: str | None) -> Graph:
    """The graph with every floating-point tensor in `dtype`, or as it was loaded if `dtype` is None."""
    if graph.original is not None:
        graph = (
            replace(graph.original, hardware=graph.hardware)
            if graph.hardware != graph.original.hardware
            else graph.original
        )
    if dtype is None:
        return graph
    rules_of(graph).require(Feature.DATA_TYPES, GraphError)
    if (dtype := canonical_dtype(dtype)) == "bool":
        raise GraphError(unknown("data type", dtype, WHAT_IF_DTYPES))

    def changed(tensor: Tensor) -> Tensor:
        if "float" not in tensor.dtype:
            return tensor
        size = tensor.declared_bytes and -(
            -tensor.declared_bytes * DTYPE_BITS[dtype] // DTYPE_BITS[tensor.dtype]
        )
        return replace(tensor, dtype=dtype, declared_bytes=size)

    ops = {op.name: replace(op, result=changed(op.result)) for op in graph.ops}
    return replace(
        graph,
        inputs=tuple(map(changed, graph.inputs)),
        weights=tuple(map(changed, graph.weights)),
        listed_ops=tuple(ops[op.name] for op in graph.listed_ops),
        ops=tuple(ops.values()),
        what_if_dtype=dtype,
        original=graph,
    )
