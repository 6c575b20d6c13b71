"""Updates in place: a scatter or a concat whose result takes over the memory of its first operand."""

from collections.abc import Callable, Collection

from fusionviz.ir.errors import ScheduleError
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.ir.schedule import Kernel
from fusionviz.ops.scatter import SCATTER
from fusionviz.ops.view import CONCAT

UPDATES = frozenset({"scatter", "concat"})
"""The kinds of op that can be updates."""


def check_scatter(graph: Graph, op: Op, inside: Collection[str]) -> None:
    """Raises unless the scatter can share a kernel with these ops. Its tiles write wherever they please."""
    if op.inputs[0] in inside:
        raise ScheduleError(
            f"{op.name!r} writes into {op.inputs[0]!r}, so an earlier kernel must compute that"
        )
    if reader := next((name for name in graph.readers[op.name] if name in inside), None):
        raise ScheduleError(
            f"{reader!r} reads the scatter {op.name!r}, which is whole only when its kernel has ended"
        )


def is_in_place(graph: Graph, kernel: Kernel, op: Op, is_needed: Callable[[str], bool]) -> bool:
    """`is_needed` says whether another op reads a tensor's memory, in this kernel or after it."""
    if kernel.copy or op.declared:
        return False
    if op.access is CONCAT:
        return _appends_to_cache(graph, op)
    old = op.inputs[0]
    return op.access is SCATTER and old not in op.inputs[1:] and not is_needed(old)


def surely_in_place(graph: Graph, kernel: Kernel) -> tuple[str, ...]:
    """The kernel's updates that are in place in every schedule, because nothing else reads the old state."""

    def is_needed(name: str) -> bool:
        if len(graph.readers[name]) > 1 or name in graph.output_set or name in graph.weight_names:
            return True
        return name in graph.op and graph.op[name].is_free_reshape and is_needed(graph.op[name].inputs[0])

    updates = [op for op in map(graph.op.get, kernel.ops) if op and op.kind in UPDATES]
    return tuple([op.name for op in updates if is_in_place(graph, kernel, op, is_needed)])


def _appends_to_cache(graph: Graph, op: Op) -> bool:
    """A cache is an input that only the concat reads. It leaves the graph again, or is most of the result."""
    cache = graph.tensor[op.inputs[0]]
    return (
        cache.name not in graph.op
        and cache.name not in graph.weight_names
        and set(graph.readers[cache.name]) == {op.name}
        and cache.name not in op.inputs[1:]
        and cache.dtype == op.result.dtype
        and 0 < cache.elements < op.result.elements
        and (op.name in graph.output_set or 2 * cache.elements > op.result.elements)
    )
