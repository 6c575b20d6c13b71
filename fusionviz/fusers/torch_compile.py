"""The kernels that the installed Inductor really makes of a graph that came from PyTorch."""

from importlib.util import find_spec

from fusionviz.cost.protocol import CostModel
from fusionviz.edits.kernel_lists import schedule_of
from fusionviz.fusers.fuser import Decision, Fuser, Fusion
from fusionviz.fusers.inductor import with_stock_calls
from fusionviz.ir.errors import RunError
from fusionviz.ir.graph import Graph

_ON_A_CPU = "these are Inductor's decisions for a CPU; on a GPU it may fuse differently"


def fuse(model: CostModel) -> Fusion:
    opener = model.graph.open_source
    if opener is None or opener.compiled_kernels is None:
        raise RunError("it needs a graph from from_torch without native=False, or from a .pt2 file")
    if find_spec("torch") is None:
        raise RunError("it needs PyTorch: pip install torch")
    schedule = with_stock_calls(model.graph, schedule_of(model, opener.compiled_kernels()))
    decisions = tuple(
        Decision(kernel.ops, (), True, f"Inductor computes them in {kernel.name or 'one kernel'}")
        for kernel in schedule.kernels
        if len(kernel.ops) > 1
    )
    return Fusion(
        schedule, decisions, never_tried="Inductor puts them in different kernels", warnings=(_ON_A_CPU,)
    )


def _applies_to(graph: Graph) -> bool:
    return bool(graph.open_source and graph.open_source.compiled_kernels and find_spec("torch"))


FUSER = Fuser(
    fuse, "The real TorchInductor, with its decisions for a CPU.", is_foreign=True, applies_to=_applies_to
)
