"""Reads a graph that PyTorch holds in memory."""

import operator
from collections.abc import Mapping
from dataclasses import replace
from threading import RLock
from typing import Any, NamedTuple

import torch

from fusionviz.importers.aten.program import (
    DYNAMIC_SHAPES,
    AtenNode,
    AtenProgram,
    TorchName,
    dtype_named,
    known_size,
    module_scope,
    result_name,
    tensors_in,
)
from fusionviz.importers.aten.schemas import described
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import Tensor

SCOPE = "fusionviz_scope"
"""A key of a node's `meta` that overrides the scope of its module."""
CALL = "fusionviz_call"
"""A key of a node's `meta` that has its `AtenNode.call`."""
TRACING = RLock()
"""PyTorch traces with global state, and a search may have left Inductor running in another thread."""
_MOST_CONSTANT_ELEMENTS = 4096


class TracedGraph(NamedTuple):
    module: Any
    """A `GraphModule`."""
    stored: Mapping[str, str]
    """The names of the placeholders that are weights."""
    input_names: Mapping[str, str] = {}
    """Better names for the other placeholders."""


def stored_names(exported: Any) -> dict[str, str]:
    """For the placeholders of an `ExportedProgram` that are weights, their names in the module."""
    specs = exported.graph_signature.input_specs
    return {spec.arg.name: spec.target for spec in specs if spec.target is not None}


def read_fx(traced: TracedGraph) -> AtenProgram:
    module, stored, input_names = traced
    values: dict[Any, Any] = {}
    inputs: list[Tensor] = []
    weights: list[Tensor] = []
    nodes, outputs, is_dynamic = [], [], False

    def resolved(argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return list(map(resolved, argument))
        return values[argument] if isinstance(argument, torch.fx.Node) else _plain(argument)

    for node in module.graph.nodes:
        example = node.meta.get("val")
        if node.op == "placeholder":
            values[node] = _tensor_of(example, stored.get(node.name) or input_names.get(node.name, node.name))
            if isinstance(values[node], Tensor):
                (weights if node.name in stored else inputs).append(values[node])
                is_dynamic |= not all(isinstance(size, int) for size in example.shape)
        elif node.op == "get_attr":
            values[node] = _attribute(getattr(module, node.target), node.name)
            weights += tensors_in(values[node])
        elif node.op == "output":
            outputs = list(tensors_in(resolved(node.args)))
        elif node.target is operator.getitem:
            values[node] = values[node.args[0]][node.args[1]]
        else:
            is_list = isinstance(example, list | tuple)
            results = [
                _tensor_of(each, result_name(node.name, at))
                for at, each in enumerate(example if is_list else [example])
            ]
            values[node] = results if is_list else results[0]
            keywords = {key: resolved(each) for key, each in node.kwargs.items()}
            tensors = [each if isinstance(each, Tensor) else None for each in results]
            first = getattr(next(iter(node.args), None), "meta", {}).get("val")
            nodes.append(
                AtenNode(
                    node.name,
                    str(node.target),
                    resolved(node.args),
                    keywords,
                    tensors,
                    described(node.target._schema) if hasattr(node.target, "_schema") else None,
                    scope_of(node),
                    (_strides(first), _strides(example)),
                    node.meta.get(CALL, ""),
                )
            )
    return AtenProgram(inputs, weights, nodes, outputs, [DYNAMIC_SHAPES] * is_dynamic)


def scope_of(node: Any) -> str:
    path, _ = [("", ""), *node.meta.get("nn_module_stack", {}).values()][-1]
    return str(node.meta.get(SCOPE, module_scope(path)))


def array_of(tensor: Any) -> Array:
    """A copy. NumPy has no type for the narrowest floats."""
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return (tensor.float() if is_narrow else tensor).detach().cpu().numpy().copy()  # type: ignore[no-any-return]


def has_values(tensor: Any) -> bool:
    return not (tensor.is_meta or isinstance(tensor, torch._subclasses.FakeTensor))


def _attribute(value: Any, name: str) -> Any:
    if not isinstance(value, torch.Tensor):
        return read_fx(TracedGraph(value, {}))
    is_kept = has_values(value) and not value.is_complex() and value.numel() <= _MOST_CONSTANT_ELEMENTS
    return replace(
        _tensor_of(value, name), values=tuple(array_of(value).ravel().tolist()) if is_kept else None
    )


def _tensor_of(example: Any, name: str) -> Any:
    if not isinstance(example, torch.Tensor):
        return _plain(example)
    shape = tuple(known_size(_plain(size), name) for size in example.shape)
    return Tensor(name, shape, dtype_named(str(example.dtype)))


def _strides(example: Any) -> list[int]:
    is_strided = isinstance(example, torch.Tensor) and example.layout == torch.strided
    return list(map(_plain, example.stride())) if is_strided else []


def _plain(value: Any) -> Any:
    """A symbolic number has the value that it had in the example. Every device is the CPU."""
    if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
        return value.node.hint
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format | torch.device):
        return TorchName("cpu" if isinstance(value, torch.device) else str(value).removeprefix("torch."))
    return value if isinstance(value, int | float | str) else None
