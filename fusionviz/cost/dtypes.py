"""What-if data types: a graph is priced as if it had another type, while its arithmetic stays the same."""

from dataclasses import replace

from fusionviz.cost.protocol import Feature
from fusionviz.cost.rules import rules_of
from fusionviz.ir.errors import GraphError, unknown
from fusionviz.ir.graph import Graph
from fusionviz.ir.tensor import DTYPE_BITS, PRICED_ONLY, Tensor, canonical_dtype

WHAT_IF_DTYPES = ("float32", "float16", "bfloat16", "float8", "int8")
WEIGHT_DTYPES = ("int8", "int4")
"""The types that the page offers for a whole graph, and for its weights alone."""


def retyped(graph: Graph, dtype: str | None, weight_dtype: str | None = None) -> Graph:
    """The graph with its floating-point tensors in `dtype`, and its floating-point weights in `weight_dtype`.

    Without a `dtype` the tensors have the types that they were loaded with, and without a `weight_dtype` the
    weights are like any other tensor.
    """
    if graph.original is not None:
        graph = (
            replace(graph.original, hardware=graph.hardware)
            if graph.hardware != graph.original.hardware
            else graph.original
        )
    if dtype is None and weight_dtype is None:
        return graph
    rules_of(graph).require(Feature.DATA_TYPES, GraphError)
    dtype, weight_dtype = _checked(dtype), _checked(weight_dtype)
    ops = {op.name: replace(op, result=_converted(op.result, dtype)) for op in graph.ops}
    return replace(
        graph,
        inputs=tuple(_converted(tensor, dtype) for tensor in graph.inputs),
        weights=tuple(
            _converted(tensor, dtype if tensor.band else weight_dtype or dtype) for tensor in graph.weights
        ),
        listed_ops=tuple(ops[op.name] for op in graph.listed_ops),
        ops=tuple(ops.values()),
        what_if_dtype=dtype,
        what_if_weight_dtype=weight_dtype,
        original=graph,
    )


def retyped_like(graph: Graph, other: Graph) -> Graph:
    """The graph with the what-if types that `other` has."""
    return retyped(graph, other.what_if_dtype, other.what_if_weight_dtype)


def with_dtypes(graph: Graph, dtype: str | None, weight_dtype: str | None) -> Graph:
    """Like `retyped`, but a type that is None stays as the graph has it now."""
    if dtype is None and weight_dtype is None:
        return graph
    return retyped(
        graph,
        graph.what_if_dtype if dtype is None else dtype,
        graph.what_if_weight_dtype if weight_dtype is None else weight_dtype,
    )


def _checked(name: str | None) -> str | None:
    if name is not None and (name := canonical_dtype(name)) in ("bool", *PRICED_ONLY):
        raise GraphError(unknown("data type", name, WHAT_IF_DTYPES))
    return name


def _converted(tensor: Tensor, dtype: str | None) -> Tensor:
    if dtype is None or "float" not in tensor.dtype:
        return tensor
    size = tensor.declared_bytes and -(-tensor.declared_bytes * DTYPE_BITS[dtype] // DTYPE_BITS[tensor.dtype])
    return replace(tensor, dtype=dtype, declared_bytes=size)
