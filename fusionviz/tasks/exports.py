"""The formats in which the `export` command and the page write a priced schedule.

The HTML file holds a whole project and the page itself, so `ui/offline` writes that one.
"""

from collections.abc import Callable
from typing import NamedTuple

from fusionviz.analysis.comparison import Entry
from fusionviz.analysis.timeline import memory_timeline
from fusionviz.cost.dtypes import retyped
from fusionviz.cost.protocol import Feature
from fusionviz.cost.rules import rules_of
from fusionviz.formats.contest import saved_schedule_data
from fusionviz.formats.priced_for import PricedFor
from fusionviz.formats.schedule_file import with_priced_for
from fusionviz.formats.text import dump_json
from fusionviz.formats.trace import trace_data
from fusionviz.formats.weights_archive import weights_archive
from fusionviz.importers.model_file import ModelFile
from fusionviz.ir.errors import FormatError, listing
from fusionviz.ir.graph import Graph
from fusionviz.render.export.csv_tables import kernel_csv
from fusionviz.render.export.dot import schedule_dot, schedule_svg
from fusionviz.render.export.loops import schedule_loops
from fusionviz.render.export.markdown import handover_markdown
from fusionviz.render.hardware.fields import device_figures, op_figures
from fusionviz.render.units import figure_text, markdown_text, printable


class Subject(NamedTuple):
    """The schedule to export, with what some formats need beside it."""

    entry: Entry
    warn: Callable[[str], None] = lambda warning: None
    only: str | None = None
    """For Triton, the kernel or the module to export alone."""
    autotune: bool = False

    @property
    def priced_for(self) -> PricedFor:
        return PricedFor.of(self.entry.flow.graph, self.entry.cost.hardware)


def _schedule_json(subject: Subject) -> str:
    entry = subject.entry
    data = saved_schedule_data(entry.schedule, entry.flow.graph, lambda: entry.cost)
    return dump_json(with_priced_for(data, subject.priced_for))


def code_obstacle(graph: Graph) -> str | None:
    """Why no code that runs may be written for the graph, or None if it may."""
    if graph.profile is None or graph.profile.exact_edges:
        return None
    return (
        "the edges of this profile are inferred, so code made from them might compute something else. "
        "Record an execution trace with it, or open the model as a .pt2 file"
    )


def _of_exact_edges(write: Callable[[Subject], str]) -> Callable[[Subject], str]:
    def checked(subject: Subject) -> str:
        if obstacle := code_obstacle(subject.entry.flow.graph):
            raise FormatError(obstacle)
        return write(subject)

    return checked


def export_obstacle(graph: Graph) -> str | None:
    """Why the graph cannot be written as ONNX, or None if it can."""
    if reason := rules_of(graph).unsupported.get(Feature.ONNX_EXPORT) or code_obstacle(graph):
        return reason
    for op in () if isinstance(graph.open_source, ModelFile) else graph.ops:
        if op.declared or op.kind in ("pointwise", "opaque"):
            cause = "a node list leaves operands out" if op.declared else "its arithmetic is not known"
            return f"op {op.name!r} ({op.label}) cannot be written as ONNX: {cause}"
    return None


def _onnx(subject: Subject) -> bytes:
    from fusionviz.importers.onnx.kernels import scheduled_model  # ONNX takes a while to import.
    from fusionviz.importers.onnx.writer import lowered

    flow = subject.entry.flow
    graph = retyped(flow.graph, None)
    if obstacle := export_obstacle(graph):
        raise FormatError(obstacle)
    flat = graph.open_source().flat if isinstance(graph.open_source, ModelFile) else lowered(graph)
    model = scheduled_model(flow, subject.entry.cost, flat)
    model.doc_string = printable(subject.priced_for.sentence)
    if fed := [each.name for each in model.graph.input[len(graph.inputs) :]]:
        subject.warn(
            f"the weights {listing(fed, 2)} are written as inputs: they have no values, or pass 2 GB"
        )
    return bytes(model.SerializeToString())


def hardware_figures(entry: Entry) -> dict[str, str]:
    """The figures of the device that the schedule was priced on, by their labels."""
    hardware = entry.cost.hardware
    figures = {
        each.label: each for each in device_figures(hardware, rules_of(entry.flow.graph).hardware_fields)
    }
    figures |= {
        f"{kind}: {each.label}": each for kind in hardware.op_costs for each in op_figures(hardware, kind)
    }
    return {
        label: figure_text(each.value) for label, each in figures.items() if each.value or "none" not in label
    }


def _markdown(subject: Subject) -> str:
    heading, _, body = handover_markdown(subject.entry, hardware_figures(subject.entry)).partition("\n\n")
    return f"{heading}\n\n{markdown_text(subject.priced_for.sentence)}\n\n{body}"


def _loops(subject: Subject) -> str:
    nests = schedule_loops(subject.entry.flow, subject.entry.cost)
    return f"# {printable(subject.priced_for.sentence)}\n\n{nests}"


def _triton(subject: Subject) -> str:
    from fusionviz.tasks.triton_export import triton_text  # Other commands start sooner without it.

    return triton_text(subject.entry, subject.warn, subject.only, autotune=subject.autotune)


def _c(subject: Subject) -> str:
    from fusionviz.codegen.c import c_file

    code = c_file(subject.entry.flow, subject.entry.cost, subject.priced_for.sentence)
    for warning in code.warnings:
        subject.warn(warning)
    return code.text


def _trace(subject: Subject) -> str:
    flow, cost = subject.entry.flow, subject.entry.cost
    slow_bytes = [moment.slow_bytes for moment in memory_timeline(flow, cost)]
    return dump_json(trace_data(flow.graph.name, flow.schedule, cost, slow_bytes, subject.priced_for))


EXPORTS: dict[str, Callable[[Subject], str | bytes]] = {
    "json": _schedule_json,
    "csv": lambda subject: kernel_csv(subject.entry),
    "dot": lambda subject: schedule_dot(subject.entry.flow, subject.entry.cost),
    "svg": lambda subject: schedule_svg(subject.entry.flow, subject.entry.cost),
    "md": _markdown,
    "trace": _trace,
    "onnx": _onnx,
    "loops": _loops,
    "triton": _of_exact_edges(_triton),
    "c": _of_exact_edges(_c),
    "weights": lambda subject: weights_archive(
        subject.entry.flow.graph, subject.priced_for.sentence, subject.warn
    ),
}
