"""A PyTorch module, function or exported program as a graph, directly or through PyTorch's ONNX exporter."""

import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from importlib.util import find_spec
from inspect import isfunction, ismethod
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from fusionviz.importers.aten.fx import TRACING, TracedGraph, array_of, has_values, read_fx, stored_names
from fusionviz.importers.aten.importer import import_program
from fusionviz.importers.aten.program import with_ties
from fusionviz.importers.aten.source import AtenSource
from fusionviz.importers.aten.training import training_step
from fusionviz.importers.model_file import ModelFile, Sizes, read_model
from fusionviz.ir.errors import FormatError, FusionvizError, located
from fusionviz.ir.graph import Graph
from fusionviz.ir.source import Array, Sample

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class _Function(torch.nn.Module):  # type: ignore[misc]
    """PyTorch exports only modules. A method's module is a child, so that its weights have their names."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        if isinstance(owner := getattr(function, "__self__", None), torch.nn.Module):
            self.module = owner
        # The inputs are named after the parameters, which a built-in function does not reveal.
        self.forward = function if isfunction(function) or ismethod(function) else _forwarding(function)


def _forwarding(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *inputs, **keywords: function(*inputs, **keywords)


def torch_graph(model: Any, example_inputs: Any, *, backward: bool, native: bool) -> Graph:
    is_exported = isinstance(model, torch.export.ExportedProgram)
    if not native and (backward or is_exported):
        raise FusionvizError("native=False takes only a module or a function, and only its forward pass")
    if is_exported:
        arguments = model.example_inputs if example_inputs is None else _arguments(example_inputs)
        return _imported(model, arguments, "ExportedProgram", backward)
    if not callable(model):
        raise TypeError(f"expected a module, a function or an ExportedProgram, not {type(model).__name__}")
    if example_inputs is None:
        raise TypeError("a module or a function needs example_inputs")
    name, arguments = getattr(model, "__name__", type(model).__name__).strip("<>"), _arguments(example_inputs)
    module = model if isinstance(model, torch.nn.Module) else _Function(model)
    if not native:
        return _through_onnx(module, arguments, name)
    if any(each.is_meta for each in module.parameters()):
        arguments = tree_map_only(torch.Tensor, lambda each: each.to("meta"), arguments)
    with nullcontext() if backward else _evaluating(module), _exporting(name):
        exported = torch.export.export(module, *arguments)
    return _imported(exported, arguments, name, backward)


def _imported(exported: Any, arguments: Arguments | None, name: str, backward: bool) -> Graph:
    with _exporting(name):
        traced = (
            training_step(exported)
            if backward
            else TracedGraph(exported.graph_module, stored_names(exported))
        )
        program = read_fx(traced)
    state = {**exported.state_dict, **exported.constants}
    tensors = {key: each for key, each in state.items() if torch.is_tensor(each)}
    places = {key: (each.untyped_storage()._cdata, each.storage_offset()) for key, each in tensors.items()}
    with located(name):
        imported = import_program(program := with_ties(program, places), name)
    stored = {key: array_of(each) for key, each in tensors.items() if has_values(each)}
    sample = None
    if arguments is not None and all(map(has_values, _tensors([arguments, state]))):
        with _exporting(name):
            inputs, outputs = _run(traced, state, tree_leaves(arguments))
        given = dict(zip((each.name for each in program.inputs), inputs, strict=True))
        sample = Sample("PyTorch", given, dict(zip(imported.outputs, outputs, strict=True)))
    return replace(
        imported.graph,
        open_source=AtenSource(program, imported.node_ops, {**stored, **imported.constants}, sample),
    )


def _run(traced: TracedGraph, state: Mapping[str, Any], given: list[Any]) -> tuple[list[Array], list[Array]]:
    """The graph's inputs and outputs. Inputs beyond those given are gradients, and are seeded."""
    placeholders, random = traced.module.graph.find_nodes(op="placeholder"), torch.Generator().manual_seed(0)
    own = [node for node in placeholders if node.name not in traced.stored]
    seeds = [node.meta["val"] for node in own[len(given) :]]
    given += [torch.randn(each.shape, generator=random).to(each.device, each.dtype) for each in seeds]
    values = dict(zip(own, given, strict=True))
    operands = [values[node] if node in values else state[traced.stored[node.name]] for node in placeholders]
    with torch.no_grad():  # It runs on copies, since it may write into its inputs and buffers.
        return _arrays(given), _arrays(traced.module(*tree_map_only(torch.Tensor, torch.clone, operands)))


def _through_onnx(module: Any, arguments: Arguments, name: str) -> Graph:
    if find_spec("onnxscript") is None:
        raise FormatError("native=False needs PyTorch's ONNX exporter: pip install onnxscript")
    (positional, keywords), inputs = arguments, _arrays(arguments)
    with _evaluating(module), torch.no_grad():
        with _exporting(name):
            # Its optimiser would fold batch norms into convolutions, which is the user's choice to make.
            program = torch.onnx.export(
                module, positional, kwargs=keywords, dynamo=True, optimize=False, verbose=False
            )
            content = program.model_proto.SerializeToString()
        outputs = _arrays(module(*positional, **keywords))
    graph = replace(read_model(io.BytesIO(content), name, content, Sizes()).graph, source=None)
    names = [tensor.name for tensor in graph.inputs]
    sample = None
    if (len(names), len(graph.outputs)) == (len(inputs), len(outputs)):
        sample = Sample(
            "PyTorch", dict(zip(names, inputs, strict=True)), dict(zip(graph.outputs, outputs, strict=True))
        )
    return replace(graph, open_source=ModelFile(graph, content, Sizes(), sample))


def _arguments(given: Any) -> Arguments:
    if isinstance(given, Mapping):
        return (), dict(given)
    return (tuple(given) if isinstance(given, tuple | list) else (given,)), {}


@contextmanager
def _exporting(name: str) -> Iterator[None]:
    try:
        with TRACING:
            yield
    except FusionvizError as error:
        raise FormatError(f"{name}: {error}") from None
    except Exception as error:  # PyTorch passes on whatever the module raises.
        text = str(error.__cause__ or error).strip()
        advice = ". It returns a cache, so pass use_cache=False among its inputs" if "Cache" in text else ""
        raise FormatError(
            f"PyTorch cannot export {name}: {text.partition(chr(10))[0].rstrip('.')}{advice}"
        ) from error


@contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    modes = {each: each.training for each in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for each, mode in modes.items():
            each.training = mode


def _tensors(nested: Any) -> list[Any]:
    """The tensors in a nested structure, in the order in which PyTorch's exporters number them."""
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, torch.Tensor)]


def _arrays(nested: Any) -> list[Array]:
    return list(map(array_of, _tensors(nested)))
