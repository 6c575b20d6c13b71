"""A priced schedule as text, in each form that `export` writes and the page downloads."""

from collections.abc import Callable

from fusionviz.cost.dataflow import Dataflow
from fusionviz.cost.results import ScheduleCost
from fusionviz.formats.kernel_table import kernel_csv
from fusionviz.formats.schedule_file import schedule_data
from fusionviz.formats.text import dump_json
from fusionviz.render.dot import schedule_dot, schedule_svg

EXPORTS: dict[str, Callable[[Dataflow, ScheduleCost], str]] = {
    "json": lambda flow, _: dump_json(schedule_data(flow.schedule, flow.graph)),
    "csv": lambda flow, cost: kernel_csv(flow.schedule, cost),
    "dot": schedule_dot,
    "svg": schedule_svg,
}
