"""The commands that write graphs and schedules."""

from enum import StrEnum
from typing import Annotated

import typer

from fusionviz.analysis.comparison import price_entry
from fusionviz.cli import output
from fusionviz.cli.application import DOES_NOT_FIT, app
from fusionviz.cli.arguments import (
    AsJson,
    GraphPath,
    Output,
    SchedulePath,
    describe_defaults,
    parse_pairs,
)
from fusionviz.cli.graph_flags import GraphFlags, with_graph_flags
from fusionviz.cost.rules import cost_model
from fusionviz.files import refuse_overwriting, write_file
from fusionviz.formats.graph_file import graph_data
from fusionviz.formats.text import dump_json
from fusionviz.generate import TEMPLATES
from fusionviz.generate import generate as generate_graph
from fusionviz.ir.errors import FusionvizError, located
from fusionviz.tasks.exports import EXPORTS, Subject


class ExportFormat(StrEnum):
    JSON = "json"
    CSV = "csv"
    DOT = "dot"
    SVG = "svg"
    MD = "md"
    HTML = "html"
    TRACE = "trace"
    ONNX = "onnx"
    LOOPS = "loops"
    TRITON = "triton"
    C = "c"
    WEIGHTS = "weights"


@app.command()
@with_graph_flags()
def export(
    flags: GraphFlags,
    graph: GraphPath,
    export_format: Annotated[
        ExportFormat,
        typer.Option(
            "--format",
            help="json: the schedule or solution. csv: the kernel table. dot, svg: a picture. "
            "md: notes for the kernels' writer. html: the page with your slides, offline. "
            "trace: for Perfetto. "
            "onnx: the model, with a function for each kernel. loops: each kernel's loop nest. "
            "triton: a Python file of GPU kernels. "
            "c: one C file that runs the schedule. weights: the values that those two take, as .npz.",
        ),
    ],
    output_path: Output,
    schedule: SchedulePath = None,
    only: Annotated[
        str | None,
        typer.Option(metavar="K3|MODULE", help="For triton: export one kernel, or one module's kernels."),
    ] = None,
    autotune: Annotated[
        bool,
        typer.Option("--autotune", help="For triton: let Triton time the best few tiles of each kernel."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Write a schedule in another form."""
    if (only is not None or autotune) and export_format is not ExportFormat.TRITON:
        raise FusionvizError("--only and --autotune are for --format triton")
    refuse_overwriting(output_path, [graph, schedule, flags.hardware])
    project = flags.open_project(graph, schedule)
    entry = price_entry(cost_model(project.graph, project.hardware), project.schedule)
    subject, cost = Subject(entry, output.print_warning, only, autotune), entry.cost
    with located(graph):
        if export_format is ExportFormat.HTML:
            from fusionviz.ui.offline.document import project_html  # No other command loads the page's views.

            content: str | bytes = project_html(project, output.print_warning)
        else:
            content = EXPORTS[export_format](subject)
    write_file(output_path, content)
    output.print_warnings(cost.warnings if cost.feasible else [*cost.warnings, "the schedule does not fit"])
    if as_json:
        output.print_json({"file": str(output_path), "format": export_format, "feasible": cost.feasible})
    raise typer.Exit(0 if cost.feasible else DOES_NOT_FIT)


@app.command(epilog=describe_defaults({name: template.settings for name, template in TEMPLATES.items()}))
def generate(
    template: Annotated[str, typer.Argument(metavar="TEMPLATE", help="One of those listed below.")],
    output_path: Output,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting.")
    ] = None,
    seed: Annotated[int, typer.Option(help="The same seed gives the same graph.")] = 0,
) -> None:
    """Write a graph from a template."""
    graph = generate_graph(template, parse_pairs("--set", "KEY=VALUE", settings, str), seed)
    write_file(output_path, dump_json(graph_data(graph)))
