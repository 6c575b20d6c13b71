"""The kinds of merge that often pay on a GPU. Each method lists the groups that could be merged now."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

from fusionviz.fusers.partition import Group, Partition
from fusionviz.fusers.view_links import ViewLinks
from fusionviz.ir.definition import Family
from fusionviz.ir.op import Op
from fusionviz.tiling.attention import is_log_sum_exp

_MOST_READERS = 4
"""A tensor with more readers than this, such as a mask that all layers share, suggests no merge."""

Merges = Iterator[list[Group]]


class MergeKinds:
    """A group is light if it has no matmul or convolution."""

    def __init__(self, partition: Partition, links: ViewLinks) -> None:
        self._partition, self._links, self._graph = partition, links, partition.model.graph

    def pointwise_chains(self) -> Merges:
        """An elementwise op and its only reader, if that is elementwise and of its size. This always pays."""
        graph = self._graph
        for name in reversed(self._links.sources):
            op, readers = graph.op[name], self._groups(self._links.readers[name])
            if op.family is Family.ELEMENTWISE and len(readers) == 1:
                members = [graph.op[each] for each in readers[0].ops]
                is_direct = set(graph.readers[name]) <= set(readers[0].ops)
                if is_direct and all(_is_pointwise_like(each, op) for each in members):
                    yield self._groups([name, *readers[0].ops])

    def attentions(self) -> Merges:
        """A softmax with the matmuls on both sides of it, which pay only when they are merged all at once.

        In a backward pass, the gradients of the keys and of the values can share their scores.
        """
        graph = self._graph
        for _, readers in self._links.scores:
            yield self._groups(name for name in readers if graph.op[name].attrs.get("transpose_a"))
        for name in self._links.sources:
            if graph.op[name].kind == "softmax":
                before, after = (
                    self._way_to_matmul(name, links) for links in (self._links.sources, self._links.readers)
                )
                if before and after:
                    beside = self._links.readers[graph.op[name].inputs[0]]
                    sums = [each for each in beside if is_log_sum_exp(graph.op[each])]
                    yield self._groups([*self._between(before, after), *sums])
                    # An exporter scales the keys first, which on its own would copy them for every head.
                    for source in self._links.sources[before]:
                        if source in graph.op and self._partition.group_of[source].ops == (source,):
                            yield from self._light_prologues(source)

    def plain_epilogues(self) -> Merges:
        """A contraction with the elementwise ops that are all that reads its result, unless they widen it."""
        graph = self._graph
        for name in self._links.sources:
            readers = self._groups(self._links.readers[name])
            if len(readers) == 1 and self._contracts(name) and name not in readers[0].ops:
                op, members = graph.op[name], [graph.op[each] for each in readers[0].ops]
                is_direct = set(graph.readers[name]) <= set(readers[0].ops)
                is_narrow = members[-1].result.nbytes <= op.result.nbytes
                if is_direct and is_narrow and all(_is_pointwise_like(each, op) for each in members):
                    yield self._groups([name, *readers[0].ops])

    def light(self) -> Merges:
        """Light groups with their light readers, or with each other if they read one tensor."""
        for merges in (self.epilogues, self.prologues, self.siblings):
            yield from (groups for groups in merges() if self.are_light(groups))

    def epilogues(self) -> Merges:
        """A group with a light reader."""
        for name in self._links.sources:
            for reader in self._few_readers(name):
                if not self._contracts(reader):
                    yield self._groups([name, reader])

    def prologues(self) -> Merges:
        for name in reversed(self._links.sources):
            yield from self._light_prologues(name)

    def chains(self) -> Merges:
        """Any group with any one reader, and with all of them."""
        for name in reversed(self._links.sources):
            yield self._groups([name, *self._few_readers(name)])
            for reader in self._few_readers(name):
                yield self._groups([name, reader])

    def siblings(self) -> Merges:
        """The groups that read one tensor, all together or in pairs."""
        for name in self._links.readers:
            yield self._groups(readers := self._few_readers(name))
            yield from map(self._groups, pairwise(readers))

    def are_light(self, groups: Iterable[Group]) -> bool:
        return not any(self._contracts(group.ops[0]) for group in groups)

    def _light_prologues(self, name: str) -> Merges:
        """A light group with all the readers of one of its results."""
        if not self._contracts(name):
            yield self._groups([name, *self._few_readers(name)])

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
            if not after.isdisjoint(self._links.sources.get(op.name, ())):
                after.add(op.name)
        found = [last]
        for name in found:  # The loop appends to the list that it walks.
            found += [each for each in self._links.sources[name] if each in after and each not in found]
        return found

    def _groups(self, ops: Iterable[str]) -> list[Group]:
        return self._partition.groups(ops)

    def _few_readers(self, name: str) -> list[str]:
        """One reader from each kernel that reads the tensor."""
        readers = {self._partition.group_of[reader]: reader for reader in self._links.readers[name]}
        return list(readers.values()) if len(readers) <= _MOST_READERS else []

    def _contracts(self, name: str) -> bool:
        return any(self._graph.op[each].access.contracts for each in self._partition.group_of[name].ops)


def _is_pointwise_like(op: Op, other: Op) -> bool:
    return op.family is Family.ELEMENTWISE and op.result.elements == other.result.elements
