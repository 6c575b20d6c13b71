"""A schedule as one HTML file."""

from collections.abc import Mapping, Sequence
from html import escape

from fusionviz.analysis.comparison import Entry, beside_fusers, listed
from fusionviz.analysis.timeline import memory_timeline
from fusionviz.cost.rules import rules_of
from fusionviz.formats.priced_for import PricedFor
from fusionviz.render.compare.ranking import comparison_row
from fusionviz.render.export.dot import schedule_svg
from fusionviz.render.export.offline import figure_html, page_html, table_html
from fusionviz.render.export.schedule_figures import latency_figure, memory_figure
from fusionviz.render.graph.engine import LayoutError
from fusionviz.render.hardware.accuracy import lower_bound_sentence, total_text
from fusionviz.render.palette import kernel_colours
from fusionviz.render.table import table_rows
from fusionviz.render.units import STYLE_NOTE, bytes_text, count_text

_OWN = "this schedule"


def report_html(
    entry: Entry, fusers: Mapping[str, Entry], figures: Mapping[str, str], pending: Sequence[str] = ()
) -> str:
    """`figures` are the hardware's, by their labels. The `pending` fusers have not finished yet."""
    flow, cost, graph, hardware = entry.flow, entry.cost, entry.flow.graph, entry.cost.hardware
    colours = kernel_colours(graph, (each.ops for each in cost.kernels))
    entries = beside_fusers({_OWN: entry}, fusers)
    try:
        svg = schedule_svg(flow, cost)
        picture = svg[svg.index("<svg") :]
    except LayoutError as error:
        picture = escape(str(error))
    by_tensor, order = {name: colours[index] for name, index in flow.home.items()}, listed(entries)
    kernels = [
        {
            key: value if isinstance(value, str) else f"{'K' if key == 'Kernel' else ''}{value:,}"
            for key, value in row.items()
        }
        for row in table_rows(
            entry.schedule, cost, entry.expected_latencies if entry.has_measured_times else ()
        )
    ]
    missing = f"Still running, and so left out: {escape(', '.join(pending))}. " if pending else ""
    sections = {
        "Graph": f'<div class="graph">{picture}</div>',
        "Latency per kernel": figure_html(latency_figure(cost, colours), "latency"),
        "Memory over time": figure_html(
            memory_figure(memory_timeline(flow, cost), hardware, colours, by_tensor), "memory"
        ),
        "Against the fusers": table_html(
            [comparison_row(name, entries) for name in order], bold=order.index(_OWN)
        )
        + f"<p>{missing}{STYLE_NOTE}</p>",
        "Kernels": table_html(kernels, wrapped=1),
        "Hardware": table_html([{"figure": label, "value": value} for label, value in figures.items()]),
    }
    latency, moved = (
        f'<span class="figure">{text}</span>'
        for text in (total_text(graph, cost), bytes_text(cost.bytes_moved))
    )
    summary = (
        f"<p>{latency} on {escape(hardware.title)}, in {count_text(len(cost.kernels), 'kernel')}, "
        f"with {moved} moved.{'' if cost.feasible else ' It does not fit.'}</p>"
        f"<p>{escape(PricedFor.of(graph, hardware).sentence)} {rules_of(graph).note} "
        f"{escape(lower_bound_sentence(graph))}</p>"
    )
    return page_html(graph.name, [summary, *(f"<h2>{title}</h2>{body}" for title, body in sections.items())])
