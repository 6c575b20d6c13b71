"""Schedules as paths, walked from the last kernel to the first.

Between two kernels all that matters is what the later ones demand: tensors in slow memory, and tensors in
fast memory. That is little where a model narrows, so a change on one side of a narrow cut leaves the other
alone. Tensors are numbers here, and an op's is its place in topological order.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from types import MappingProxyType
from typing import NamedTuple

from fusionviz.cost.protocol import CostModel
from fusionviz.ir.errors import ScheduleError

Tensors = frozenset[int]
NOTHING: Tensors = frozenset()
NO_ALIASES: Mapping[int, int] = MappingProxyType({})


class Demands(NamedTuple):
    stored: Tensors
    """Results only: inputs and weights are always in slow memory."""
    resident: Tensors


class Setting(NamedTuple):
    """A kernel's ops and where their tensors live: all that decides its price."""

    ops: Tensors
    stored: Tensors = NOTHING
    resident: Tensors = NOTHING
    fetched: Tensors = NOTHING
    aliases: tuple[tuple[int, int], ...] = ()


class Outline(NamedTuple):
    names: tuple[str, ...]
    reads: Tensors
    sinks: Tensors
    is_free: bool
    can_run: bool


class Space:
    def __init__(self, model: CostModel) -> None:
        self.model, self.graph = model, model.graph
        ops, given = self.graph.ops, (*self.graph.inputs, *self.graph.weights)
        self.count = len(ops)
        self.names = [each.name for each in ops] + [each.name for each in given]
        self.number = {name: index for index, name in enumerate(self.names)}
        self.sizes = [self.graph.tensor[name].nbytes for name in self.names]
        self.sources = [self.numbered(op.inputs) for op in ops]
        self.readers = [self.numbered(self.graph.readers[name]) for name in self.names]
        self.outputs = self.numbered(name for name in self.graph.outputs if name in self.graph.op)
        self.dead_ends = frozenset(op for op in range(self.count) if not self.readers[op]) - self.outputs
        """Ops that nothing needs. A schedule must compute them all the same."""
        self.reshapes = frozenset(index for index, op in enumerate(ops) if op.is_free_reshape)
        self.renamed_in_vain: set[int] = set()
        """What a reshape turns into a dead end. As a free kernel it makes no demand, but needs its source."""
        for op in sorted(self.reshapes, reverse=True):
            if op in self.dead_ends or op in self.renamed_in_vain:
                self.renamed_in_vain |= self.sources[op]
        self.outline = lru_cache(maxsize=100_000)(self._outline)

    def numbered(self, names: Iterable[str]) -> Tensors:
        return frozenset([self.number[name] for name in names])

    def named(self, tensors: Iterable[int]) -> tuple[str, ...]:
        return tuple([self.names[index] for index in sorted(tensors)])

    def bytes_of(self, tensors: Iterable[int]) -> int:
        return sum(map(self.sizes.__getitem__, tensors))

    def results(self, tensors: Iterable[int]) -> Tensors:
        return frozenset([index for index in tensors if index < self.count])

    def cross(
        self,
        ops: Tensors,
        own: Tensors,
        hot: Tensors,
        after: Demands,
        storage: Mapping[int, int] = NO_ALIASES,
    ) -> tuple[Setting, Demands] | None:
        """A kernel's setting and what must be ready before it; None if it cannot meet the demands after it.

        No earlier kernel computes the `own` ops. It finds the `hot` tensors in fast memory.
        """
        outline, model = self.outline(ops), self.model
        if not outline.can_run:
            return None
        if outline.is_free:
            return Setting(ops), Demands(*(self._before_renaming(ops, demanded) for demanded in after))
        reads = outline.reads
        aliases: tuple[tuple[int, int], ...] = ()
        if storage:
            aliases = tuple((index, storage[index]) for index in sorted(reads) if index in storage)
            reads = frozenset([storage.get(index, index) for index in reads])
        if model.stores_inner_results:
            stored = after.stored & own
        else:
            stored = outline.sinks - after.resident
            if not own.isdisjoint(after.stored - stored) or not after.resident <= outline.sinks:
                return None
        carried, cold = after.resident - ops, reads - hot
        setting = Setting(ops, stored, after.resident | hot, carried & cold, aliases)
        return setting, Demands((after.stored - stored) | self.results(cold), (carried - cold) | hot)

    def _before_renaming(self, reshapes: Tensors, demanded: Tensors) -> Tensors:
        for op in sorted(reshapes, reverse=True):
            if op in demanded:
                demanded = (demanded - {op}) | self.sources[op]
        return demanded

    def _outline(self, ops: Tensors) -> Outline:
        names = self.named(ops)
        read = NOTHING.union(*[self.sources[op] for op in ops])
        can_run = len(ops - self.reshapes) <= self.model.hardware.max_fusion_depth
        try:
            if can_run:
                self.model.boundary(names)
        except ScheduleError:
            can_run = False
        return Outline(names, read - ops, ops - read, ops <= self.reshapes, can_run)
