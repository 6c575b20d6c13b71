"""The activations that a training step keeps in slow memory for its backward pass."""

from fusionviz.analysis.timeline import slow_live_ranges
from fusionviz.cost.results import ScheduleCost
from fusionviz.ir.graph import Graph
from fusionviz.tiling.dataflow import Dataflow


def is_training_step(graph: Graph) -> bool:
    return graph.ops[-1].is_backward or any(
        graph.op[name].is_backward for name in graph.outputs if name in graph.op
    )


def kept_for_backward(flow: Dataflow, cost: ScheduleCost) -> dict[str, range]:
    """The forward results that a kernel of the backward pass loads, with the kernels that they outlast."""
    graph = flow.graph
    if not is_training_step(graph):
        return {}
    is_backward = [any(graph.op[name].is_backward for name in kernel.ops) for kernel in cost.kernels]
    return {
        name: live
        for name, live in slow_live_ranges(flow, cost).items()
        if name in graph.op and name not in graph.output_set and not graph.op[name].is_backward
        if is_backward[live[-1]] and len(live) > 1
    }


def kept_bytes(flow: Dataflow, cost: ScheduleCost) -> int:
    return sum(flow.graph.tensor[name].nbytes for name in kept_for_backward(flow, cost))
