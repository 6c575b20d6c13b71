"""Loop nests as text, for the inspector and for `export --format loops`."""

from textwrap import wrap

from fusionviz.cost.results import ScheduleCost
from fusionviz.execute.nests import loop_nest
from fusionviz.ir.errors import RunError
from fusionviz.ir.schedule import kernel_label
from fusionviz.loopir.listing import Listing
from fusionviz.loopir.printer import LEGEND, print_nest
from fusionviz.render.units import loops_text, printable, shape_text
from fusionviz.tiling.dataflow import Dataflow


def kernel_loops(flow: Dataflow, cost: ScheduleCost, index: int) -> Listing:
    """The loop nest of one kernel. Raises `RunError`, with the reason, if the kernel has none."""
    return print_nest(loop_nest(flow, cost, index))


def schedule_loops(flow: Dataflow, cost: ScheduleCost) -> str:
    """The loop nests of all kernels. A kernel that has none gets a comment that says why."""
    parts = ["\n".join(f"# {line}" for line in wrap(LEGEND, 100))]
    for index, priced in enumerate(cost.kernels):
        title = f"# {kernel_label(index)}: tile {shape_text(priced.tile)}, {loops_text(priced)}"
        try:
            parts.append(f"{title}\n{kernel_loops(flow, cost, index).text}")
        except RunError as error:
            parts.append(f"# {kernel_label(index)} has no loop nest: {printable(str(error))}.")
    return "\n\n".join(parts) + "\n"
