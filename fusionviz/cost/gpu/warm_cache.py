"""What a kernel finds in a GPU's shared cache, because an earlier one wrote or read it.

"Earlier" follows the order of the graph's ops, not that of a schedule's kernels. A kernel's price therefore
does not depend on how other ops are grouped, and a search can add up the prices that are later reported.
"""

from bisect import bisect_left
from collections.abc import Collection
from functools import lru_cache

from fusionviz.ir.definition import Family
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.ir.schedule import Kernel
from fusionviz.tiling.batch import Num, maximum, minimum
from fusionviz.tiling.updates import surely_in_place

_USABLE = 0.5
"""The cache has two halves, and data that all cores read is kept in both."""
_STEPS = 8
"""Shares are rounded down to eighths, so that the kernels of repeated layers stay equal."""


def warm_share(nbytes: Num, capacity: float, since: float = 0) -> Num:
    """The share of a tensor that is still cached after `since` other bytes have passed through.

    The kernel that touched it streamed about as many bytes again. A tensor that fills all the room has
    therefore lost its start by the time that it is read, and each miss evicts what would be read next.
    """
    return minimum(maximum((_USABLE * capacity - since) / maximum(nbytes, 1) - 1, 0), 1)


class WarmCache:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._position = {op.name: at for at, op in enumerate(graph.ops)}
        self._storage = {name: name for name in graph.tensor}
        self._touches: dict[str, list[int]] = {}
        """By storage, the positions of the ops that write or read all of it."""
        self._passed = [0]
        """Before each op, the bytes that pass through the cache however the ops are fused."""
        passed, whole = 0, _computed_whole(graph)
        updates = set(surely_in_place(graph, Kernel(tuple(graph.op))))  # They write only their new part.
        for at, op in enumerate(graph.ops):
            touched: set[str] = set()
            if op.is_free_reshape:
                self._storage[op.name] = self._storage[op.inputs[0]]
            elif op.name not in updates:
                touched = {op.name, *map(self._storage.__getitem__, whole.get(op.name, ()))}
            for name in touched:
                self._touches.setdefault(name, []).append(at)
                if name not in graph.op or name in graph.output_set:
                    passed += graph.tensor[name].nbytes
            self._passed.append(passed)

    def shares(self, ops: Collection[str], room: int) -> dict[str, float]:
        """The warm share of each tensor that a kernel reads from outside. Cold ones are left out."""
        graph, inside, shares = self._graph, set(ops), {}
        first_reads: dict[str, int] = {}
        for at in sorted([self._position[name] for name in ops]):
            for name in graph.ops[at].inputs:
                if name in inside:
                    continue
                first = first_reads.setdefault(storage := self._storage[name], at)
                touches = self._touches.get(storage, ())
                if before := bisect_left(touches, first):
                    since = self._passed[first] - self._passed[touches[before - 1] + 1]
                    if share := _rounded_share(graph.tensor[name].nbytes, room, since):
                        shares[name] = share
        return shares


@lru_cache(maxsize=4096)
def _rounded_share(nbytes: int, room: int, since: int) -> float:
    return int(_STEPS * warm_share(nbytes, room, since)) / _STEPS


def _read_whole(op: Op) -> tuple[str, ...]:
    """The operands of which the op's whole result is sure to need every element."""
    if (family := op.family) in (Family.VIEW, Family.LOOKUP) and op.kind not in ("reshape", "transpose"):
        return ()
    skips = family is Family.WINDOW and any(stride > 1 for stride in op.attrs.get("strides", ()))
    return op.inputs[1:] if skips else op.inputs


def _computed_whole(graph: Graph) -> dict[str, tuple[str, ...]]:
    """The ops of which every schedule computes every element, each with the operands that it reads whole."""
    needed, whole = set(graph.outputs), {}
    for op in reversed(graph.ops):
        if op.result.elements and (op.name in needed or not graph.readers[op.name]):
            whole[op.name] = _read_whole(op)
            needed.update(whole[op.name])
    return whole
