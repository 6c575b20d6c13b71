"""Loop nests as text, for the inspector and for `export --format loops`."""

from fusionviz.cost.dataflow import Dataflow
from fusionviz.cost.results import ScheduleCost
from fusionviz.execute import limits
from fusionviz.execute.itinerary import itinerary
from fusionviz.execute.loop_nest import LoopNest
from fusionviz.execute.playing import plan_of
from fusionviz.ir.errors import RunError
from fusionviz.ir.schedule import kernel_label
from fusionviz.render.units import printable


def kernel_loops(flow: Dataflow, cost: ScheduleCost, index: int) -> str:
    """The loop nest of one kernel. Raises `RunError`, with the reason, if the kernel has none."""
    limits.check_tileable(flow.graph)
    priced = cost.kernels[index]
    plan = plan_of(flow.graph, itinerary(flow.graph, flow.schedule)[index], priced, cost.hardware)
    return "\n".join(LoopNest(plan, priced, printable).lines())


def schedule_loops(flow: Dataflow, cost: ScheduleCost) -> str:
    """The loop nests of all kernels. A kernel that has none gets a comment that says why."""
    parts = []
    for index in range(len(cost.kernels)):
        try:
            parts.append(f"# {kernel_label(index)}\n{kernel_loops(flow, cost, index)}")
        except RunError as error:
            parts.append(f"# {kernel_label(index)} has no loop nest: {printable(str(error))}.")
    return "\n\n".join(parts) + "\n"
