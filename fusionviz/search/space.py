"""The search space.

A schedule is walked backwards, from its last kernel to its first. Between two kernels, all that matters is
which tensors the later kernels need in slow memory and which in fast memory. Few tensors are live where a
model narrows, so a change on one side of such a point does not affect the other side. Tensors are numbered
here, and an op's number is its position in topological order.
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


class LiveTensors(NamedTuple):
    """The tensors that the kernels after some point need from the kernels before it."""

    stored: Tensors
    """The results that must be in slow memory. Inputs and weights always are, and are not listed."""
    resident: Tensors


class PlacedOps(NamedTuple):
    """A kernel's ops and where their tensors live, which is everything that decides its price."""

    ops: Tensors
    stored: Tensors = NOTHING
    resident: Tensors = NOTHING
    fetched: Tensors = NOTHING
    aliases: tuple[tuple[int, int], ...] = ()


class Outline(NamedTuple):
    """What a set of ops reads and produces, and whether it can be a kernel."""

    names: tuple[str, ...]
    reads: Tensors
    sinks: Tensors
    is_free: bool
    can_run: bool


class Space:
    """A graph with its tensors numbered, and the rules for stepping over one kernel."""

    def __init__(self, model: CostModel) -> None:
        self.model, self.graph = model, model.graph
        ops, given = self.graph.ops, (*self.graph.inputs, *self.graph.weights)
        self.count = len(ops)
        self.names = [each.name for each in ops] + [each.name for each in given]
        self.number = {name: index for index, name in enumerate(self.names)}
        self.sizes = [self.graph.tensor[name].nbytes for name in self.names]
        self._stored_sizes = list(map(model.least_stored_bytes, self.names))
        self.sources = [self.numbered(op.inputs) for op in ops]
        self.readers = [self.numbered(self.graph.readers[name]) for name in self.names]
        self.outputs = self.numbered(name for name in self.graph.outputs if name in self.graph.op)
        self.dead_ends = frozenset(op for op in range(self.count) if not self.readers[op]) - self.outputs
        """The ops whose results nothing uses. A schedule must still compute them."""
        self.reshapes = frozenset(index for index, op in enumerate(ops) if op.is_free_reshape)
        self.feeds_unused_reshape: set[int] = set()
        """The tensors that an unused reshape reads. They must be computed, although no kernel loads them."""
        for op in sorted(self.reshapes, reverse=True):
            if op in self.dead_ends or op in self.feeds_unused_reshape:
                self.feeds_unused_reshape |= self.sources[op]
        self.outline = lru_cache(maxsize=100_000)(self._outline)

    def numbered(self, names: Iterable[str]) -> Tensors:
        return frozenset([self.number[name] for name in names])

    def named(self, tensors: Iterable[int]) -> tuple[str, ...]:
        return tuple([self.names[index] for index in sorted(tensors)])

    def bytes_of(self, tensors: Iterable[int]) -> int:
        return sum(map(self.sizes.__getitem__, tensors))

    def least_stored_bytes(self, tensors: Iterable[int]) -> int:
        return sum(map(self._stored_sizes.__getitem__, tensors))

    def results(self, tensors: Iterable[int]) -> Tensors:
        return frozenset([index for index in tensors if index < self.count])

    def step_back(
        self,
        ops: Tensors,
        own: Tensors,
        hot: Tensors,
        after: LiveTensors,
        storage: Mapping[int, int] = NO_ALIASES,
    ) -> tuple[PlacedOps, LiveTensors] | None:
        """Step backwards over a kernel, given the tensors that are live after it.

        Returns the kernel's placement and the tensors that are live before it, or None if it cannot provide
        what is needed. The `own` ops are those that no earlier kernel computes, and the `hot` tensors are
        already in fast memory.
        """
        outline, model = self.outline(ops), self.model
        if not outline.can_run:
            return None
        if outline.is_free:
            return PlacedOps(ops), LiveTensors(*(self._before_renaming(ops, demanded) for demanded in after))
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
        placed = PlacedOps(ops, stored, after.resident | hot, carried & cold, aliases)
        return placed, LiveTensors((after.stored - stored) | self.results(cold), (carried - cold) | hot)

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
