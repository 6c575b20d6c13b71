"""What a schedule adds to the drawn graph: all that an edit changes."""

from typing import Any

from fusionviz.cost.dataflow import Dataflow
from fusionviz.cost.results import ScheduleCost
from fusionviz.edits import passage
from fusionviz.ir.schedule import kernel_label
from fusionviz.render.layout import links


def schedule_marks(flow: Dataflow, cost: ScheduleCost, colours: list[str]) -> dict[str, Any]:
    """Ops are given by their place in topological order, and edges in the order of `links`."""
    graph = flow.graph
    kernels = [
        {"label": kernel_label(index), "colour": colour, "ops": [graph.position[name] for name in kernel.ops]}
        | ({} if kernel.fits else {"over": True})
        for index, (kernel, colour) in enumerate(zip(cost.kernels, colours, strict=True))
    ]
    return {
        "kernels": kernels,
        "retained": [graph.position[name] for name in flow.stays if name in graph.position],
        "passages": [passage(flow, tensor, flow.home[reader]) for tensor, reader in links(graph)],
    }
