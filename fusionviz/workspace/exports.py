"""A priced schedule in each form that `export` writes and the page downloads."""

from collections.abc import Callable

from fusionviz.cost.dataflow import Dataflow
from fusionviz.cost.results import ScheduleCost
from fusionviz.formats.contest import solution_data
from fusionviz.formats.kernel_table import kernel_csv
from fusionviz.formats.model_file import ModelFile
from fusionviz.formats.schedule_file import schedule_data
from fusionviz.formats.text import dump_json
from fusionviz.ir.errors import FormatError
from fusionviz.ir.retyping import retyped
from fusionviz.render.dot import schedule_dot, schedule_svg


def _schedule_json(flow: Dataflow, cost: ScheduleCost) -> str:
    graph, schedule = flow.graph, flow.schedule
    return dump_json(
        solution_data(schedule, cost, graph) if graph.is_contest else schedule_data(schedule, graph)
    )


def _onnx(flow: Dataflow, cost: ScheduleCost) -> bytes:
    from fusionviz.formats.onnx.kernels import scheduled_model  # ONNX takes a while to import.
    from fusionviz.formats.onnx.lowering import lowered

    graph = retyped(flow.graph, None)
    if graph.is_contest:
        raise FormatError(
            "a contest problem cannot be written as ONNX: its ops have costs, but no arithmetic"
        )
    flat = graph.open_source().flat if isinstance(graph.open_source, ModelFile) else lowered(graph)
    return bytes(scheduled_model(flow, cost, flat).SerializeToString())


EXPORTS: dict[str, Callable[[Dataflow, ScheduleCost], str | bytes]] = {
    "json": _schedule_json,
    "csv": lambda flow, cost: kernel_csv(flow.schedule, cost),
    "dot": schedule_dot,
    "svg": schedule_svg,
    "onnx": _onnx,
}
