"""The loop nests of a priced schedule."""

from fusionviz.cost.protocol import Feature
from fusionviz.cost.results import ScheduleCost
from fusionviz.cost.rules import cost_model, rules_of
from fusionviz.ir.errors import RunError
from fusionviz.ir.graph import Graph
from fusionviz.ir.schedule import Schedule
from fusionviz.loopir.lower import lower
from fusionviz.loopir.nodes import LoopNest
from fusionviz.tiling.dataflow import Dataflow


def dataflow_of(graph: Graph, schedule: Schedule, cost: ScheduleCost) -> Dataflow:
    return cost_model(graph, cost.hardware).dataflow(schedule)


def loop_nest(flow: Dataflow, cost: ScheduleCost, index: int) -> LoopNest:
    """The nest of one kernel, with the tile that was priced. Raises `RunError` if the kernel has none."""
    rules_of(flow.graph).require(Feature.EXECUTION, RunError)
    return lower(flow, index, cost.hardware, cost.kernels[index].choice)
