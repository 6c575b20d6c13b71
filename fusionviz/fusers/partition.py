"""A partition of the ops into groups, which can be merged as long as no cycle forms."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from fusionviz.cost.protocol import CostModel
from fusionviz.fusers.limits import CYCLE, obstacle
from fusionviz.ir.schedule import Kernel, Schedule


@dataclass(eq=False)
class Group:
    ops: tuple[str, ...]
    """In topological order."""
    rank: int
    """The group's position in a topological order of the groups."""
    producers: set["Group"] = field(default_factory=set, repr=False)
    readers: set["Group"] = field(default_factory=set, repr=False)
    name: str | None = None


class Partition:
    """Keeps the groups in topological order as they merge (after Pearce and Kelly), so a cycle check
    looks only between the groups' ranks. A graph library's check would walk the whole graph each time."""

    def __init__(self, model: CostModel, sources: Mapping[str, Iterable[str]] | None = None) -> None:
        """`sources` gives the ops in topological order, with what each reads, if not as in the graph."""
        self.model = model
        sources = {op.name: op.inputs for op in model.graph.ops} if sources is None else sources
        self.group_of = {name: Group((name,), rank) for rank, name in enumerate(sources)}
        for name, read in sources.items():
            for source in filter(self.group_of.__contains__, read):
                self.group_of[name].producers.add(self.group_of[source])
                self.group_of[source].readers.add(self.group_of[name])

    def groups(self, ops: Iterable[str] | None = None) -> list[Group]:
        """The groups that hold these ops, or all of them, in an order in which they can run."""
        found = {self.group_of[name] for name in (self.group_of if ops is None else ops)}
        return sorted(found, key=lambda group: group.rank)

    def joined(self, groups: Iterable[Group]) -> tuple[str, ...]:
        return self.model.graph.in_order(name for group in groups for name in group.ops)

    def obstacle(self, groups: Collection[Group]) -> str | None:
        """Why these groups cannot be merged, or None if they can."""
        return CYCLE if self.makes_cycle(groups) else obstacle(self.model, self.joined(groups))

    def makes_cycle(self, groups: Collection[Group]) -> bool:
        return self._between(groups, forward=True) is None

    def merge(self, groups: Collection[Group], name: str | None = None) -> Group:
        after, before = self._between(groups, forward=True), self._between(groups, forward=False)
        assert after is not None and before is not None, "check `obstacle` first"
        ranks = sorted(group.rank for group in (*before, *groups, *after))
        merged = Group(self.joined(groups), 0, name=name)
        free = ranks[: len(before) + 1] + ranks[len(ranks) - len(after) :]
        for group, rank in zip((*before, merged, *after), free, strict=True):
            group.rank = rank
        merged.producers = {each for group in groups for each in group.producers}.difference(groups)
        merged.readers = {each for group in groups for each in group.readers}.difference(groups)
        for links in [each.readers for each in merged.producers] + [
            each.producers for each in merged.readers
        ]:
            links.difference_update(groups)
            links.add(merged)
        self.group_of.update(dict.fromkeys(merged.ops, merged))
        return merged

    def schedule(self) -> Schedule:
        return Schedule(tuple(Kernel(group.ops, name=group.name) for group in self.groups()))

    def _between(self, groups: Collection[Group], *, forward: bool) -> list[Group] | None:
        """The other groups, ranked between these, that depend on them (or with `forward` false, that they
        depend on). None if a path leaves these groups and comes back.
        """
        low, high = min(group.rank for group in groups), max(group.rank for group in groups)
        members, found, pending = set(groups), set(), list(groups)
        while pending:
            group = pending.pop()
            for neighbour in group.readers if forward else group.producers:
                if neighbour in members:
                    if group not in members:
                        return None
                elif low < neighbour.rank < high and neighbour not in found:
                    found.add(neighbour)
                    pending.append(neighbour)
        return sorted(found, key=lambda group: group.rank)
