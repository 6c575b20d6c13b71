"""What a schedule adds to the drawn graph: all that an edit changes.

Ops are given by their place in topological order, and edges in the order of `links`.
"""

from collections.abc import Sequence
from typing import Any

from fusionviz.cost.dataflow import Dataflow
from fusionviz.cost.results import ScheduleCost
from fusionviz.edits import Passage, passage
from fusionviz.ir.graph import Graph
from fusionviz.ir.schedule import kernel_label
from fusionviz.render.layout import links
from fusionviz.render.palette import kernel_colours


def schedule_marks(flow: Dataflow, cost: ScheduleCost) -> dict[str, Any]:
    graph = flow.graph
    kernels = _kernels(graph, [kernel.ops for kernel in cost.kernels])
    return {
        "kernels": [
            marks | {"over": not priced.fits, "locked": kernel.locked}
            for marks, kernel, priced in zip(kernels, flow.kernels, cost.kernels, strict=True)
        ],
        "retained": [graph.position[name] for name in flow.stays if name in graph.position],
        "passages": [passage(flow, tensor, flow.home[reader]) for tensor, reader in links(graph)],
    }


def grouping_marks(graph: Graph, groups: Sequence[tuple[str, ...]]) -> dict[str, Any]:
    """For groups that are not a schedule yet."""
    home = {name: ops for ops in reversed(groups) for name in ops}
    passages = [Passage.FUSED if tensor in home[reader] else Passage.SPILL for tensor, reader in links(graph)]
    return {"kernels": _kernels(graph, groups), "retained": [], "passages": passages}


def _kernels(graph: Graph, groups: Sequence[tuple[str, ...]]) -> list[dict[str, Any]]:
    return [
        {"label": kernel_label(index), "colour": colour, "ops": [graph.position[name] for name in ops]}
        for index, (ops, colour) in enumerate(zip(groups, kernel_colours(graph, groups), strict=True))
    ]
