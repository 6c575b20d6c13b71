"""How a graph, a price, a comparison and the page are displayed in a notebook."""

import sys
from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import htpy as h

from fusionviz.cost.results import ScheduleCost
from fusionviz.cost.rules import cost_model
from fusionviz.ir.graph import Graph
from fusionviz.ir.schedule import kernel_label, one_op_per_kernel
from fusionviz.render.units import bytes_text, count_text, shape_text, time_text

_MOST_DRAWN, _MOST_LISTED, _MOST_NAMED = 40, 20, 6
_FRAME_STYLE = "display:block;box-sizing:border-box;width:100%;height:700px;border:1px solid #8886"


class ComparedCosts(dict[str, ScheduleCost]):
    """The price of each schedule, by its name."""


def graph_summary(graph: Graph) -> str:
    weights = f"{bytes_text(graph.weight_bytes)} of weights"
    return f"{graph.name}: {count_text(len(graph.ops), 'op')}, {graph.macs:,} MACs, {weights}"


def cost_summary(cost: ScheduleCost) -> str:
    totals = f"{count_text(len(cost.kernels), 'kernel')}, {bytes_text(cost.bytes_moved)} moved"
    return f"{_latency(cost.latency, cost, cost.feasible)} on {cost.hardware.name}, {totals}"


def comparison_summary(costs: ComparedCosts) -> str:
    return "\n".join(f"{name}: {cost_summary(cost)}" for name, cost in costs.items())


def graph_html(graph: Graph) -> str:
    """A small graph is drawn, with one op in each kernel. A large one has its ops counted."""
    if len(graph.ops) > _MOST_DRAWN:
        return _table(
            graph_summary(graph), ("Op", "Count"), Counter(op.label for op in graph.ops).most_common()
        )
    from fusionviz.render.export.dot import schedule_svg  # Only a notebook should wait for this import.

    model, schedule = cost_model(graph, graph.machine()), one_op_per_kernel(graph)
    picture = b64encode(schedule_svg(model.dataflow(schedule), model.price(schedule)).encode()).decode()
    return str(
        h.div[h.p[graph_summary(graph)], h.img(src=f"data:image/svg+xml;base64,{picture}", alt="The graph")]
    )


def cost_html(cost: ScheduleCost) -> str:
    slowest = sorted(range(len(cost.kernels)), key=lambda index: -cost.kernels[index].latency)[:_MOST_LISTED]
    rows = [
        (
            kernel_label(index),
            ", ".join(kernel.ops[:_MOST_NAMED]) + (", …" if kernel.ops[_MOST_NAMED:] else ""),
            shape_text(kernel.tile),
            _latency(kernel.latency, cost, kernel.fits),
            kernel.bound,
            bytes_text(kernel.bytes_moved),
        )
        for index in sorted(slowest)
        for kernel in [cost.kernels[index]]
    ]
    note = f". The {_MOST_LISTED} slowest kernels are listed." if len(cost.kernels) > _MOST_LISTED else ""
    return _table(cost_summary(cost) + note, ("Kernel", "Ops", "Tile", "Latency", "Bound", "Moved"), rows)


def comparison_html(costs: ComparedCosts) -> str:
    rows = [
        (name, _latency(cost.latency, cost, cost.feasible), len(cost.kernels), bytes_text(cost.bytes_moved))
        for name, cost in sorted(costs.items(), key=lambda each: (not each[1].feasible, each[1].latency))
    ]
    devices = ", ".join(dict.fromkeys(cost.hardware.name for cost in costs.values()))
    return _table(f"On {devices}, the fastest first", ("Schedule", "Latency", "Kernels", "Moved"), rows)


def _latency(cycles: float, cost: ScheduleCost, fits: bool) -> str:
    return time_text(cycles, cost.hardware) + ("" if fits else " (does not fit)")


def _table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str | int]]) -> str:
    head, body = h.tr[[h.th[each] for each in columns]], [h.tr[[h.td[each] for each in row]] for row in rows]
    return str(h.div[h.p[title], h.table[h.thead[head], h.tbody[body]]])


_DISPLAYS: dict[type, tuple[Callable[[Any], str], Callable[[Any], str]]] = {
    Graph: (graph_summary, graph_html),
    ScheduleCost: (cost_summary, cost_html),
    ComparedCosts: (comparison_summary, comparison_html),
}


def _shell() -> Any:
    """The running IPython, or None. It is never imported for this."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def is_in_notebook() -> bool:
    """IPython in a terminal has no kernel, and can show no page."""
    return hasattr(_shell(), "kernel")


def display_page(address: str) -> None:
    frame = h.iframe(src=address, title="fusionviz", allow="clipboard-write", style=_FRAME_STYLE)
    link = h.a(href=address, target="_blank")["Open the page in a tab of its own"]
    _shell().display_pub.publish(
        {"text/html": str(h.div[frame, link]), "text/plain": f"The page is at {address}"}
    )


def register_displays() -> None:
    """Tell a running IPython how to display the values, whose own packages may not import this one."""
    if (shell := _shell()) is None:
        return
    formatters = shell.display_formatter.formatters
    for kind, (summary, html) in _DISPLAYS.items():
        formatters["text/html"].for_type(kind, html)
        formatters["text/plain"].for_type(
            kind, lambda value, printer, _, summary=summary: printer.text(summary(value))
        )
