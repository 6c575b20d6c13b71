"""A priced schedule in each form that `export` writes and the page downloads."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from fusionviz.analysis.comparison import Entry
from fusionviz.analysis.timeline import memory_timeline
from fusionviz.formats.contest import solution_data
from fusionviz.formats.kernel_table import kernel_csv
from fusionviz.formats.model_file import ModelFile
from fusionviz.formats.schedule_file import schedule_data
from fusionviz.formats.text import dump_json
from fusionviz.formats.trace import trace_data
from fusionviz.ir.errors import FormatError, listing
from fusionviz.ir.graph import Graph
from fusionviz.ir.retyping import retyped
from fusionviz.render.export.dot import schedule_dot, schedule_svg
from fusionviz.render.export.markdown import handover_markdown
from fusionviz.render.hardware.fields import device_figures, op_figures


class Subject(NamedTuple):
    entry: Entry
    rivals: Callable[[], Mapping[str, Entry]] = dict
    """Gives the fusers' schedules, for a form that compares."""
    warn: Callable[[str], None] = lambda warning: None


def _schedule_json(subject: Subject) -> str:
    graph, schedule, cost = subject.entry.flow.graph, subject.entry.schedule, subject.entry.cost
    return dump_json(
        solution_data(schedule, cost, graph) if graph.is_contest else schedule_data(schedule, graph)
    )


def export_obstacle(graph: Graph) -> str | None:
    """Why the graph cannot be written as ONNX."""
    if graph.is_contest:
        return "a contest problem cannot be written as ONNX: its ops have costs, but no arithmetic"
    for op in () if graph.open_source else graph.ops:
        if op.declared or op.kind in ("pointwise", "opaque"):
            cause = "a node list leaves operands out" if op.declared else "its arithmetic is not known"
            return f"op {op.name!r} ({op.label}) cannot be written as ONNX: {cause}"
    return None


def _onnx(subject: Subject) -> bytes:
    from fusionviz.formats.onnx.kernels import scheduled_model  # ONNX takes a while to import.
    from fusionviz.formats.onnx.lowering import lowered

    flow = subject.entry.flow
    graph = retyped(flow.graph, None)
    if obstacle := export_obstacle(graph):
        raise FormatError(obstacle)
    flat = graph.open_source().flat if isinstance(graph.open_source, ModelFile) else lowered(graph)
    model = scheduled_model(flow, subject.entry.cost, flat)
    if fed := [each.name for each in model.graph.input[len(graph.inputs) :]]:
        subject.warn(
            f"the weights {listing(fed, 2)} are written as inputs: they have no values, or pass 2 GB"
        )
    return bytes(model.SerializeToString())


def _figures(entry: Entry) -> dict[str, str]:
    hardware = entry.cost.hardware
    figures = {each.label: each for each in device_figures(hardware, entry.flow.graph.is_contest)}
    figures |= {
        f"{kind}: {each.label}": each for kind in hardware.op_costs for each in op_figures(hardware, kind)
    }
    return {
        label: f"{each.value:,.10g}" for label, each in figures.items() if each.value or "none" not in label
    }


def _html(subject: Subject) -> str:
    from fusionviz.render.export.report import report_html  # Plotly takes a while to import.

    return report_html(subject.entry, subject.rivals(), _figures(subject.entry))


def _trace(subject: Subject) -> str:
    flow, cost = subject.entry.flow, subject.entry.cost
    slow_bytes = [moment.slow_bytes for moment in memory_timeline(flow, cost)]
    return dump_json(trace_data(flow.graph.name, flow.schedule, cost, slow_bytes))


EXPORTS: dict[str, Callable[[Subject], str | bytes]] = {
    "json": _schedule_json,
    "csv": lambda subject: kernel_csv(subject.entry.schedule, subject.entry.cost),
    "dot": lambda subject: schedule_dot(subject.entry.flow, subject.entry.cost),
    "svg": lambda subject: schedule_svg(subject.entry.flow, subject.entry.cost),
    "md": lambda subject: handover_markdown(subject.entry, _figures(subject.entry)),
    "html": _html,
    "trace": _trace,
    "onnx": _onnx,
}
