"""Makes a valid schedule from a compiler's list of kernels, which omits some ops and has others twice."""

from collections.abc import Collection, Sequence

from fusionviz.cost.protocol import CostModel
from fusionviz.edits.arrange import cut_to_depth, drop_unneeded_copies, finish
from fusionviz.ir.definition import Family
from fusionviz.ir.errors import ScheduleError
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.ir.schedule import Kernel, Schedule
from fusionviz.ir.source import CompiledKernel


def schedule_of(model: CostModel, compiled: Sequence[CompiledKernel]) -> Schedule:
    """A library call keeps its ops to itself, and a costly op goes to the first kernel that lists it."""
    graph, kernels = model.graph, []
    listed = {name for each in compiled for name in each.ops}
    in_libraries = {name for each in compiled if each.is_library for name in each.ops}
    computed: set[str] = set()
    for each in compiled:
        own = {
            name for name in each.ops if name in graph.op and (each.is_library or name not in in_libraries)
        }
        own -= {name for name in own & computed if not _is_cheap(graph.op[name])}
        if later_calls := (_missing(graph, own, computed) - own) & in_libraries:
            own = {name for name in own if later_calls.isdisjoint(_missing(graph, [name], computed))}
        missing = _missing(graph, own, computed)
        # What a costly op that is missing needs must run before it, even if this kernel lists it.
        costly = {name for name in missing - own if not _is_cheap(graph.op[name])}
        early = graph.in_order(_missing(graph, costly, computed))
        ops = (missing | own).difference(early)
        ops |= _strided_views(graph, ops, listed)
        kernels += [Kernel((name,)) for name in early]
        kernels += _runnable(model, Kernel(graph.in_order(ops), name=each.name)) if ops else []
        computed.update(early, ops)
    kernels += [Kernel((op.name,)) for op in graph.ops if op.name not in computed]
    return finish(model, drop_unneeded_copies(graph, kernels))


def _is_cheap(op: Op) -> bool:
    return op.family in (Family.ELEMENTWISE, Family.VIEW) or op.kind == "gather"


def _missing(graph: Graph, ops: Collection[str], computed: Collection[str]) -> set[str]:
    """These ops and those that they need, without the ones that have been computed."""
    found, pending = set(), list(ops)
    while pending:
        if (
            (name := pending.pop()) in graph.op
            and name not in found
            and (name in ops or name not in computed)
        ):
            found.add(name)
            pending += graph.op[name].inputs
    return found


def _strided_views(graph: Graph, ops: Collection[str], listed: Collection[str]) -> set[str]:
    """The views behind a kernel's operands that no kernel lists, because they are passed on as strides."""
    found = set()
    for name in {source for each in ops for source in graph.op[each].inputs}:
        while (
            (op := graph.op.get(name)) and name not in listed and (op.is_strided_view or op.is_free_reshape)
        ):
            found.add(name)
            name = op.inputs[0]
    return found


def _runnable(model: CostModel, kernel: Kernel) -> list[Kernel]:
    """The kernel, or its parts if it is too deep for the hardware or holds an op that must run alone."""
    kernels = []
    for part in cut_to_depth(model.graph, kernel, model.hardware.max_fusion_depth):
        try:
            model.price_kernel(part)
            kernels.append(part)
        except ScheduleError:
            kernels += [Kernel((name,)) for name in part.ops]
    return kernels
