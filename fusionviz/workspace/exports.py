"""A priced schedule as text, in each form that `export` writes and the page downloads."""

from collections.abc import Callable

from fusionviz.cost.dataflow import Dataflow
from fusionviz.cost.results import ScheduleCost
from fusionviz.formats.contest import solution_data
from fusionviz.formats.kernel_table import kernel_csv
from fusionviz.formats.schedule_file import schedule_data
from fusionviz.formats.text import dump_json
from fusionviz.render.dot import schedule_dot, schedule_svg


def _schedule_json(flow: Dataflow, cost: ScheduleCost) -> str:
    graph, schedule = flow.graph, flow.schedule
    return dump_json(
        solution_data(schedule, cost, graph) if graph.is_contest else schedule_data(schedule, graph)
    )


EXPORTS: dict[str, Callable[[Dataflow, ScheduleCost], str]] = {
    "json": _schedule_json,
    "csv": lambda flow, cost: kernel_csv(flow.schedule, cost),
    "dot": schedule_dot,
    "svg": schedule_svg,
}
