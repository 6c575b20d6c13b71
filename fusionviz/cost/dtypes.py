"""What-if data types: a graph is priced as if it had another type, while its arithmetic stays the same."""

import re
from dataclasses import replace

from fusionviz.cost.protocol import Feature
from fusionviz.cost.rules import rules_of
from fusionviz.ir.errors import GraphError, unknown
from fusionviz.ir.graph import Graph
from fusionviz.ir.tensor import DTYPE_BITS, PRICED_ONLY, Tensor, canonical_dtype

WHAT_IF_DTYPES = ("float32", "float16", "bfloat16", "float8", "int8")
WEIGHT_DTYPES = ("int8", "int4")
"""The types that the page offers for a whole graph, and for its weights alone."""
_MATRIX = re.compile(
    r"layers\.\d+/\w+/(?!router|conv1d|shared_expert_gate|weights_proj)\w+\.(weight|idle|absorb_keys|expand_values)"
)
_SCALE_BYTES = {"int4": 2.5 / 128, "uint4": 2.5 / 128, "float4": 1 / 16}
"""For each weight, as AWQ and NVFP4 store them. A type of 8 bits has one scale for each row."""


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
    types = _checkpoint_types(graph, dtype, weight_dtype) if graph.is_language_model else {}
    usual = None if graph.is_language_model and _is_narrow(dtype) else dtype
    of_weights = usual if graph.is_language_model and _is_narrow(weight_dtype) else weight_dtype or usual

    def converted(tensor: Tensor, dtype: str | None) -> Tensor:
        is_quantised = graph.is_language_model and _is_narrow(tensor.dtype)
        return tensor if is_quantised else types.get(tensor.name) or _converted(tensor, dtype)

    ops = {op.name: replace(op, result=converted(op.result, usual)) for op in graph.ops}
    return replace(
        graph,
        inputs=tuple(converted(tensor, usual) for tensor in graph.inputs),
        weights=tuple(converted(tensor, usual if tensor.band else of_weights) for tensor in graph.weights),
        listed_ops=tuple(ops[op.name] for op in graph.listed_ops),
        ops=tuple(ops.values()),
        what_if_dtype=dtype,
        what_if_weight_dtype=weight_dtype,
        original=graph,
    )


def _is_narrow(dtype: str | None) -> bool:
    return dtype is not None and DTYPE_BITS[dtype] < 16


def _checkpoint_types(graph: Graph, dtype: str | None, weight_dtype: str | None) -> dict[str, Tensor]:
    """The tensors that a quantised language model really narrows.

    Those are the matrices of the layers, with their scales. A narrow `dtype` also takes their inputs and the
    cache. The embeddings, the head, the routers and the norms stay as they are.
    """
    found: dict[str, Tensor] = {}
    matrices = {each.name for each in graph.weights if _MATRIX.fullmatch(each.name) and len(each.shape) > 1}
    if (stored := weight_dtype or dtype) and _is_narrow(stored):
        for tensor in map(graph.tensor.__getitem__, matrices):
            scales = _SCALE_BYTES.get(stored, 2 / max(tensor.shape[-1], 1))
            size = round(tensor.elements * (DTYPE_BITS[stored] / 8 + scales))
            found[tensor.name] = replace(tensor, dtype=stored, declared_bytes=size)
    pending = [op.inputs[0] for op in graph.ops if op.kind == "matmul" and op.inputs[1] in matrices]
    for op in filter(None, map(graph.op.get, graph.outputs)):
        pending += [op.name, op.inputs[0]] if op.kind == "concat" else []
    while pending and _is_narrow(dtype):
        name = pending.pop()
        found[name] = _converted(graph.tensor[name], dtype)
        if (view := graph.op.get(name)) and view.kind in ("reshape", "transpose", "gather"):
            pending.append(view.inputs[0])
    for op in graph.ops:  # A reshape only renames its operand.
        if op.is_free_reshape and op.inputs[0] in found:
            found[op.name] = replace(found[op.inputs[0]], name=op.name, shape=op.result.shape)
    return found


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
