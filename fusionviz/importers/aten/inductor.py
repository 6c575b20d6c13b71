"""Asks the installed Inductor which kernels it makes of a program. No code is compiled or run."""

import operator
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from unittest.mock import patch

import torch
from torch._inductor import config, debug
from torch._inductor.compile_fx import compile_fx
from torch._inductor.graph import GraphLowering

from fusionviz.importers.aten.fx import TRACING
from fusionviz.importers.aten.program import AtenNode, AtenProgram, TorchName, flattened
from fusionviz.importers.aten.provenance import compiled_kernels
from fusionviz.ir.errors import RunError
from fusionviz.ir.source import CompiledKernel
from fusionviz.ir.tensor import Tensor

_SETTINGS = {"trace.provenance_tracking_level": 1, "fx_graph_cache": False, "cpp.vec_isa_ok": True}
"""The last spares a trial compilation, which takes half a minute."""


class _ScheduledError(BaseException):
    """Ends the compilation once the kernels are known. Inductor would wrap an ordinary exception."""


def inductor_kernels(program: AtenProgram, node_ops: Mapping[str, Sequence[str]]) -> list[CompiledKernel]:
    """`node_ops` gives the graph's ops for each node of the flattened program."""
    program = flattened(program)
    try:
        rebuilt = _Rebuilt(program)
        mappings = _provenance(torch.fx.GraphModule({}, rebuilt.graph), [*program.inputs, *program.weights])
    except Exception as error:  # Inductor has no error type of its own.
        cause = str(error).strip().partition("\n")[0]
        raise RunError(f"Inductor cannot compile the graph: {type(error).__name__}: {cause}") from error

    def ops_of(post_grad: str) -> list[str]:
        sources = [rebuilt.names.get(each, "") for each in mappings["postToPre"].get(post_grad, ())]
        return [op for source in sources for op in node_ops.get(source, ())]

    return compiled_kernels(mappings, ops_of)


def _provenance(module: Any, sources: list[Tensor]) -> dict[str, Any]:
    mappings: dict[str, Any] = {}

    def schedule_only(lowering: Any) -> None:
        lowering.codegen()
        mappings.update(debug.dump_inductor_provenance_info())
        raise _ScheduledError

    with torch._subclasses.FakeTensorMode(shape_env=torch.fx.experimental.symbolic_shapes.ShapeEnv()):
        examples = [torch.empty(each.shape, dtype=_named(each.dtype)) for each in sources]
    with (
        TRACING,
        torch.no_grad(),
        config.patch(_SETTINGS),
        torch._functorch.config.patch(enable_autograd_cache=False),
        patch.object(GraphLowering, "compile_to_module", schedule_only),
        suppress(_ScheduledError),
    ):
        compile_fx(module, examples)
    return mappings


def _named(name: str) -> Any:
    return (
        torch.device("cpu")
        if name == "cpu"
        else getattr(torch, "float8_e4m3fn" if name == "float8" else name)
    )


class _Rebuilt:
    """The program as an FX graph on the CPU. FX writes it as Python, so it gets no name from a file."""

    def __init__(self, program: AtenProgram) -> None:
        self.graph = torch.fx.Graph()
        self.names: dict[str, str] = {}
        """For each node of the FX graph, the program's node."""
        sources = [*program.inputs, *program.weights]
        values = {each.name: self.graph.placeholder(f"input_{at}") for at, each in enumerate(sources)}

        def resolved(value: Any) -> Any:
            if isinstance(value, Tensor):
                return values[value.name]
            if isinstance(value, TorchName):
                return _named(value.name)
            return list(map(resolved, value)) if isinstance(value, list) else value

        for node in program.nodes:
            if any(node.results) or node.written():
                keywords = {key: resolved(each) for key, each in node.keywords.items()}
                results = self._call(node, list(map(resolved, node.arguments)), keywords)
                values |= {
                    each.name: result for each, result in zip(node.results, results, strict=False) if each
                }
        self.graph.output(tuple(map(resolved, program.outputs)))

    def _call(self, node: AtenNode, arguments: list[Any], keywords: dict[str, Any]) -> list[Any]:
        namespace, name, overload = node.operator.removeprefix("torch.ops.").split(".")
        function = getattr(getattr(getattr(torch.ops, namespace), name), overload)
        if unknown := keywords.keys() - {each.name for each in function._schema.arguments}:
            raise ValueError(f"{name} has no argument {min(unknown)!r}")
        call = self.graph.call_function(function, tuple(arguments), keywords)
        self.names[call.name] = node.name
        if [str(each.type) for each in function._schema.returns] == ["Tensor"]:
            return [call]
        return [self.graph.call_function(operator.getitem, (call, at)) for at in range(len(node.results))]
