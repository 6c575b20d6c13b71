"""What each kernel finds in fast memory, fetches and stores, found without the product's `Dataflow`."""

from collections.abc import Mapping
from dataclasses import dataclass

from fusionviz.ir.graph import Graph
from fusionviz.ir.schedule import Schedule


@dataclass(frozen=True)
class CountedPlacement:
    """One kernel. The sets name storage: a tensor that a free kernel made is its input's."""

    ops: tuple[str, ...]
    is_free: bool
    resident: frozenset[str]
    fetched: frozenset[str]
    stored: frozenset[str]
    renamed: Mapping[str, str]

    def storage(self, name: str) -> str:
        """Where a tensor from outside the kernel is."""
        return self.renamed.get(name, name)


def placements(graph: Graph, schedule: Schedule) -> list[CountedPlacement]:
    """For a schedule that is known to be valid."""
    kernels = schedule.kernels
    free = [all(graph.op[name].is_free_reshape for name in kernel.ops) for kernel in kernels]
    renamed: dict[str, str] = {}
    maker: dict[str, int] = {}
    reads: list[set[str]] = []
    for index, kernel in enumerate(kernels):
        for name in graph.in_order(kernel.ops):
            if maker.setdefault(name, index) == index and free[index]:
                source = graph.op[name].inputs[0]
                renamed[name] = renamed.get(source, source)
        outside = {source for name in kernel.ops for source in graph.op[name].inputs} - set(kernel.ops)
        reads.append(set() if free[index] else {renamed.get(name, name) for name in outside})
    last_read = {name: index for index, names in enumerate(reads) for name in names}

    wanted_in_slow = {renamed.get(name, name) for name in graph.outputs}
    held: set[str] = set()
    visits = []
    for index, kernel in enumerate(kernels):
        wanted_in_slow |= reads[index] - held
        asked = set() if free[index] else {renamed.get(name, name) for name in kernel.retain}
        new = {name for name in asked - held if last_read.get(name, -1) > index}
        held |= new
        visits.append((frozenset(held), frozenset(new & reads[index])))
        released = {renamed.get(name, name) for name in kernel.release}
        held = {name for name in held - released if last_read[name] > index}
    return [
        CountedPlacement(
            kernel.ops,
            free[index],
            *visits[index],
            frozenset(name for name in kernel.ops if maker[name] == index and name in wanted_in_slow),
            renamed,
        )
        for index, kernel in enumerate(kernels)
    ]
