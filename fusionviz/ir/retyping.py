"""What if the graph were in another data type?"""

from dataclasses import replace

from fusionviz.ir.errors import GraphError, unknown
from fusionviz.ir.graph import Graph
from fusionviz.ir.tensor import DTYPE_BITS, Tensor, canonical_dtype

WHAT_IF_DTYPES = ("float32", "float16", "int8")
"""Those that the page offers."""


def retyped(graph: Graph, dtype: str | None) -> Graph:
    """With every floating-point tensor in `dtype`; with None, as it was loaded. Indices and masks stay."""
    if graph.original is not None:
        graph = (
            replace(graph.original, hardware=graph.hardware)
            if graph.hardware != graph.original.hardware
            else graph.original
        )
    if dtype is None:
        return graph
    if graph.is_contest:
        raise GraphError("a contest problem counts elements, so it has no data type to change")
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
