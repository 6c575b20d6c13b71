"""A PyTorch module or exported program as a graph, directly or through PyTorch's ONNX exporter."""

import io
from ast import literal_eval
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from fusionviz.importers.aten.fx import TracedGraph, array_of, has_values, read_fx, stored_names
from fusionviz.importers.aten.importer import import_program
from fusionviz.importers.aten.source import AtenSource
from fusionviz.importers.aten.training import training_step
from fusionviz.importers.model_file import ModelFile, Sizes, read_model
from fusionviz.ir.errors import FormatError, FusionvizError, located
from fusionviz.ir.graph import Graph
from fusionviz.ir.source import Array, CompiledKernel, Sample

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def torch_graph(model: Any, example_inputs: Any, *, backward: bool, native: bool) -> Graph:
    if isinstance(model, torch.export.ExportedProgram):
        arguments = model.example_inputs if example_inputs is None else _arguments(example_inputs)
        return _imported(model, arguments, "ExportedProgram", backward)
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"expected a torch.nn.Module or an ExportedProgram, not {type(model).__name__}")
    if example_inputs is None:
        raise TypeError("a module needs example_inputs")
    name, arguments = type(model).__name__, _arguments(example_inputs)
    is_meta = any(each.is_meta for each in (*model.parameters(), *model.buffers(), *_tensors(arguments)))
    if not (native or backward or is_meta):
        return _through_onnx(model, arguments, name)
    if is_meta and any(each.is_meta for each in model.parameters()):
        arguments = tree_map_only(torch.Tensor, lambda each: each.to("meta"), arguments)
    with nullcontext() if backward else _evaluating(model), _exporting(name):
        exported = torch.export.export(model, *arguments)
    return _imported(exported, arguments, name, backward)


def _imported(exported: Any, arguments: Arguments | None, name: str, backward: bool) -> Graph:
    with _exporting(name):
        traced = (
            training_step(exported)
            if backward
            else TracedGraph(exported.graph_module, stored_names(exported))
        )
        program = read_fx(traced)
    with located(name):
        imported = import_program(program, name)
    state = {**exported.state_dict, **exported.constants}
    stored = {
        key: array_of(each) for key, each in state.items() if torch.is_tensor(each) and has_values(each)
    }
    sample = None
    if arguments is not None and all(map(has_values, _tensors([arguments, state]))):
        with _exporting(name):
            inputs, outputs = _run(traced, state, tree_leaves(arguments))
        given = dict(zip((each.name for each in program.inputs), inputs, strict=True))
        sample = Sample("PyTorch", given, dict(zip(imported.outputs, outputs, strict=True)))
    return replace(
        imported.graph,
        open_source=AtenSource(program, imported.origins, {**stored, **imported.constants}, sample),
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
        raise FormatError("from_torch needs native=True, or PyTorch's ONNX exporter: pip install onnxscript")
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
    compiled = partial(_compiled_kernels, program, graph)
    return replace(graph, open_source=ModelFile(graph, content, Sizes(), sample, compiled))


def _compiled_kernels(program: Any, graph: Graph) -> list[CompiledKernel]:
    """The exporter records on each ONNX node the ATen node that it came from, after the modules around it."""
    scopes = {
        node.name: node.metadata_props.get("pkg.torch.onnx.name_scopes") for node in program.model.graph
    }
    origins = {name: literal_eval(text)[-1] for name, text in scopes.items() if text}
    for each in graph.decompositions:
        origins |= {op: origins[result] for result in each.results if result in origins for op in each.ops}
    exported = program.exported_program
    aten = read_fx(TracedGraph(exported.graph_module, stored_names(exported)))
    return AtenSource(aten, origins, {}).compiled_kernels()


def _arguments(given: Any) -> Arguments:
    if isinstance(given, Mapping):
        return (), dict(given)
    return (tuple(given) if isinstance(given, tuple | list) else (given,)), {}


@contextmanager
def _exporting(name: str) -> Iterator[None]:
    try:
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
