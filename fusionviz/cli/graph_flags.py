"""The flags that say how a graph is loaded and priced. Every command that takes a graph has them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from enum import StrEnum
from functools import wraps
from typing import Annotated, Any

import typer

from fusionviz.cli import output
from fusionviz.cli.arguments import parse_pairs
from fusionviz.cost.dtypes import WHAT_IF_DTYPES
from fusionviz.formats.graph_file import without_none
from fusionviz.ir.hardware import LAUNCH_MODES
from fusionviz.ir.presets import PRESET_NAMES
from fusionviz.project.project import Project
from fusionviz.tasks.loader import Opening, parse_shape

_Function = Callable[..., None]


LaunchFlag = StrEnum("LaunchFlag", LAUNCH_MODES)  # type: ignore[misc]


@dataclass(frozen=True)
class GraphFlags:
    hardware: Annotated[
        str | None, typer.Option(metavar="NAME_OR_FILE", help=f"A file, or one of {', '.join(PRESET_NAMES)}.")
    ] = None
    launch: Annotated[
        LaunchFlag | None,
        typer.Option(
            help="Kernels are replayed from a CUDA graph (the default), launched in turn, or from Python."
        ),
    ] = None
    tf32: Annotated[bool | None, typer.Option("--tf32/--no-tf32", help="Run float32 matmuls in TF32.")] = None
    dim: Annotated[list[str] | None, typer.Option(metavar="NAME=SIZE", help="Bind a symbolic dimension.")] = (
        None
    )
    shape: Annotated[
        list[str] | None, typer.Option(metavar="TENSOR=1,3,224,224", help="Pin a tensor's shape.")
    ] = None
    dtype: Annotated[
        str | None,
        typer.Option(metavar="TYPE", help=f"Price its floats as one of {', '.join(WHAT_IF_DTYPES)}."),
    ] = None
    weight_dtype: Annotated[
        str | None,
        typer.Option(metavar="TYPE", help="Price its weights alone as this type, such as int8 or int4."),
    ] = None
    kv_dtype: Annotated[
        str | None, typer.Option(metavar="TYPE", help="The type of a language model's cache, such as float8.")
    ] = None
    tp: Annotated[
        int | None, typer.Option(metavar="N", help="Price one GPU's share of a language model on so many.")
    ] = None
    ep: Annotated[bool | None, typer.Option("--ep", help="With --tp, give each GPU whole experts.")] = None

    def opening(self, graph: str | None, schedule: str | None = None) -> Opening:
        return Opening(
            graph,
            schedule,
            self.hardware,
            dims=parse_pairs("--dim", "NAME=SIZE", self.dim, int),
            shapes=parse_pairs("--shape", "TENSOR=1,3,224,224", self.shape, parse_shape),
            dtype=self.dtype,
            weight_dtype=self.weight_dtype,
            launch=self.launch and self.launch.value,
            tf32=self.tf32,
            serving=without_none(tp=self.tp, ep=self.ep or None, kv_dtype=self.kv_dtype),
        )

    def open_project(self, graph: str, schedule: str | None = None) -> Project:
        project = self.opening(graph, schedule).project(warn=output.print_warning)
        output.print_warnings(project.graph.warnings)
        return project


def with_graph_flags(*, without: tuple[str, ...] = ()) -> Callable[[_Function], _Function]:
    """Replaces a command's `flags` parameter by one for each field, since Typer makes flags of parameters."""
    added = [
        inspect.Parameter(each.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=each.type)
        for each in fields(GraphFlags)
        if each.name not in without
    ]

    def decorate(command: _Function) -> _Function:
        @wraps(command)
        def run(**arguments: Any) -> None:
            flags = GraphFlags(**{each.name: arguments.pop(each.name) for each in added})
            command(flags=flags, **arguments)

        parameters = [
            *(each for each in inspect.signature(command).parameters.values() if each.name != "flags"),
            *added,
        ]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate
