"""The search's first schedules on a GPU, made by merging kernels wherever that is faster.

Choosing a GPU's tile takes milliseconds, so a search can price only some hundreds of distinct kernels. These
passes spend them in the order in which merges usually pay. They use no random numbers, and the layers of a
model meet the same kernels, so every seed and every layer gets the same start.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import pairwise
from math import inf

from fusionviz.cost.protocol import CostModel
from fusionviz.fusers.limits import obstacle
from fusionviz.fusers.partition import Group, Partition
from fusionviz.ir.definition import Family
from fusionviz.ir.errors import ScheduleError
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.ir.schedule import Kernel, Schedule
from fusionviz.search.pricer import TOLERANCE

_MOST_ROUNDS = 4
_MOST_READERS = 4
"""A tensor with more readers than this, such as a mask that all layers share, suggests no merge."""

Merges = Iterator[Collection[Group]]


def first_schedules(model: CostModel) -> Iterator[Schedule]:
    """Ever faster schedules, so that a search which is stopped early has one."""
    state = _Agglomeration(model)
    state.sweep(state.pointwise_chains, is_priced=False)
    state.sweep(state.attentions)
    passes = (
        state.epilogues,
        state.row_siblings,
        state.prologues,
        state.attentions,
        state.siblings,
        state.chains,
    )
    for _ in range(_MOST_ROUNDS):
        is_changed = False
        for merges in passes:
            if state.sweep(merges):
                is_changed = True
                yield state.schedule()
        if not is_changed:
            break
    yield state.schedule()


class _Agglomeration:
    """Views belong to no group. Each kernel gets a copy of those that it reads through."""

    def __init__(self, model: CostModel) -> None:
        self._model, self._graph = model, model.graph
        self._latencies: dict[tuple[str, ...], float] = {}
        self._views = _shared_views(self._graph)
        self._link()
        if stuck := [name for name in self._sources if self._cannot_read_through(name)]:
            self._views -= {view for name in stuck for view in self._with_views((name,))}
            self._link()
        self._partition = Partition(model, self._sources)

    def _link(self) -> None:
        """Connect the ops that are not views to the tensors behind the views that they read."""
        behind: dict[str, str] = {}
        self._sources: dict[str, list[str]] = {}
        self._readers: dict[str, list[str]] = {name: [] for name in self._graph.tensor}
        for op in self._graph.ops:
            sources = list(dict.fromkeys(behind.get(name, name) for name in op.inputs))
            if op.name in self._views:
                behind[op.name] = sources[0]
                continue
            self._sources[op.name] = sources
            for name in sources:
                self._readers[name].append(op.name)
        self._outputs = {behind.get(name, name) for name in self._graph.outputs}

    def _cannot_read_through(self, name: str) -> bool:
        ops = self._with_views((name,))
        return len(ops) > 1 and obstacle(self._model, ops, [name]) is not None

    def sweep(self, merges: Callable[[], Merges], *, is_priced: bool = True) -> int:
        """Make those of the merges that can run and are faster. Returns their number."""
        count = 0
        for groups in merges():
            self._model.checkpoint()
            if len(groups) < 2 or self._partition.makes_cycle(groups):
                continue
            ops = self._partition.joined(groups)
            if self._can_run(ops) and (not is_priced or self._is_faster(ops, groups)):
                self._partition.merge(groups)
                count += 1
        return count

    def pointwise_chains(self) -> Merges:
        """An elementwise op and its only reader, if that is elementwise and of its size. This always pays."""
        graph = self._graph
        for name in reversed(self._sources):
            op, readers = graph.op[name], self._groups(self._readers[name])
            if op.family is Family.ELEMENTWISE and len(readers) == 1:
                members = [graph.op[each] for each in readers[0].ops]
                is_direct = set(graph.readers[name]) <= set(readers[0].ops)
                if is_direct and all(_is_pointwise_like(each, op) for each in members):
                    yield self._groups([name, *readers[0].ops])

    def attentions(self) -> Merges:
        """A softmax with the matmuls on both sides of it, which pay only when they are merged all at once."""
        graph = self._graph
        for name in self._sources:
            if graph.op[name].kind == "softmax":
                before, after = (self._way_to_matmul(name, links) for links in (self._sources, self._readers))
                if before and after:
                    yield self._groups(self._between(before, after))
                    # An exporter scales the keys first, which on its own would copy them for every head.
                    for source in self._sources[before]:
                        if source in graph.op and self._partition.group_of[source].ops == (source,):
                            yield from self._light_prologues(source)

    def epilogues(self) -> Merges:
        """A kernel with a reader that has no matmul or convolution."""
        for name in self._sources:
            for reader in self._few_readers(name):
                if not self._contracts(reader):
                    yield self._groups([name, reader])

    def prologues(self) -> Merges:
        for name in reversed(self._sources):
            yield from self._light_prologues(name)

    def _light_prologues(self, name: str) -> Merges:
        """A kernel without a matmul or convolution, with all the readers of one of its results."""
        if not self._contracts(name):
            yield self._groups([name, *self._few_readers(name)])

    def chains(self) -> Merges:
        """Any kernel with any one reader. This seldom pays, except to save a launch between small kernels."""
        for name in reversed(self._sources):
            for reader in self._few_readers(name):
                yield self._groups([name, reader])

    def siblings(self) -> Merges:
        """The kernels that read one tensor, all together or in pairs."""
        for name in self._readers:
            yield self._groups(readers := self._few_readers(name))
            yield from map(self._groups, pairwise(readers))

    def row_siblings(self) -> Merges:
        return (
            groups for groups in self.siblings() if not any(self._contracts(each.ops[0]) for each in groups)
        )

    def schedule(self) -> Schedule:
        graph, kernels = self._graph, list[Kernel]()
        made = {tensor.name for tensor in (*graph.inputs, *graph.weights)}

        def add_reshapes(name: str) -> None:
            chain = []
            while name not in made:
                chain.append(name)
                name = graph.op[name].inputs[0]
            kernels.extend(Kernel((each,)) for each in reversed(chain))
            made.update(chain)

        for group in self._partition.groups():
            ops = self._with_views(group.ops)
            for name in self._model.boundary(ops).reads:
                add_reshapes(name)
            kernels.append(Kernel(ops))
            made.update(ops)
        for name in graph.op:
            add_reshapes(name)
        return Schedule(tuple(kernels))

    def _with_views(self, ops: tuple[str, ...]) -> tuple[str, ...]:
        """The ops of a group's kernel. A reshape of what comes from outside is left to a free kernel."""
        graph, found = self._graph, set(ops)
        for name in (source for each in ops for source in graph.op[each].inputs):
            chain = []
            while name in self._views and name not in found:
                chain.append(name)
                name = graph.op[name].inputs[0]
            while chain and name not in found and graph.op[chain[-1]].is_free_reshape:
                chain.pop()
            found.update(chain)
        return graph.in_order(found)

    def _can_run(self, ops: tuple[str, ...]) -> bool:
        try:
            self._model.boundary(self._with_views(ops))
        except ScheduleError:
            return False
        return True

    def _is_faster(self, ops: tuple[str, ...], groups: Collection[Group]) -> bool:
        return self._latency(ops) < sum(self._latency(group.ops) for group in groups) * (1 - TOLERANCE)

    def _latency(self, ops: tuple[str, ...]) -> float:
        """Infinite if the group's kernel cannot run or does not fit."""
        if ops not in self._latencies:
            inside = set(ops)
            stored = [
                name for name in ops if name in self._outputs or not inside.issuperset(self._readers[name])
            ]
            try:
                cost = self._model.price_kernel(Kernel(self._with_views(ops)), stored=stored)
                self._latencies[ops] = cost.latency if cost.fits else inf
            except ScheduleError:
                self._latencies[ops] = inf
        return self._latencies[ops]

    def _way_to_matmul(self, start: str, links: dict[str, list[str]]) -> str | None:
        """The nearest matmul in one direction that only elementwise ops of the same size lead to."""
        graph, reached = self._graph, [start]
        for name in reached:  # The loop appends to the list that it walks.
            for op in (graph.op[each] for each in links[name] if each in graph.op and each not in reached):
                if op.kind == "matmul":
                    return op.name
                if op.family is Family.ELEMENTWISE and op.result.elements == graph.tensor[start].elements:
                    reached.append(op.name)
        return None

    def _between(self, first: str, last: str) -> list[str]:
        """The ops on the paths from one op to another."""
        graph = self._graph
        after = {first}
        for op in graph.ops[graph.position[first] : graph.position[last] + 1]:
            if not after.isdisjoint(self._sources.get(op.name, ())):
                after.add(op.name)
        found = [last]
        for name in found:  # The loop appends to the list that it walks.
            found += [each for each in self._sources[name] if each in after and each not in found]
        return found

    def _groups(self, ops: Iterable[str]) -> list[Group]:
        return self._partition.groups(ops)

    def _few_readers(self, name: str) -> list[str]:
        """One reader from each kernel that reads the tensor."""
        readers = {self._partition.group_of[reader]: reader for reader in self._readers[name]}
        return list(readers.values()) if len(readers) <= _MOST_READERS else []

    def _contracts(self, name: str) -> bool:
        return any(self._graph.op[each].access.contracts for each in self._partition.group_of[name].ops)


def _is_pointwise_like(op: Op, other: Op) -> bool:
    return op.family is Family.ELEMENTWISE and op.result.elements == other.result.elements


def _shared_views(graph: Graph) -> set[str]:
    """The views that need no kernel: those that an op reads through, and the reshapes that only rename."""
    renamings = set[str]()
    views = set[str]()
    for op in graph.ops:
        source = graph.op.get(op.inputs[0]) if op.inputs else None
        is_after_view = source and (source.is_strided_view or source.is_free_reshape)
        if op.is_free_reshape and (not is_after_view or op.inputs[0] in renamings):
            renamings.add(op.name)
        elif (
            (op.is_strided_view or op.is_free_reshape)
            and graph.readers[op.name]
            and op.name not in graph.output_set
        ):
            views.add(op.name)
    return views | renamings
