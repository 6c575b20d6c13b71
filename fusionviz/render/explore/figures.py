# FORWARD: this whole module goes when the page no longer imports it.
from collections.abc import Sequence

from fusionviz.cost.results import ScheduleCost
from fusionviz.render.export.schedule_figures import latency_figure, memory_figure
from fusionviz.render.plots import axis_title, figure

__all__ = ["axis_title", "figure", "latency_figure", "memory_figure", "selection_spans"]


def selection_spans(cost: ScheduleCost, selected: Sequence[int]) -> dict[str, tuple[float, float]]:
    """For each figure, the part of its width from the first selected kernel to the last."""
    if not selected:
        return {}
    first, stop, count = selected[0], selected[-1] + 1, len(cost.kernels)
    start, end = (
        sum(kernel.latency for kernel in cost.kernels[:at]) / (cost.latency or 1) for at in (first, stop)
    )
    return {"latency": (first / count, stop / count), "memory": (start, end)}
