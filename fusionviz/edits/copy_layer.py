"""Copies the schedule of one layer to the layers that repeat it."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from fusionviz.cost.protocol import CostModel
from fusionviz.edits.arrange import RefusedError, drop_unneeded_copies, finish, order_on_demand, with_ops
from fusionviz.edits.locks import check_locks
from fusionviz.edits.repeats import Repeated
from fusionviz.ir.graph import Graph
from fusionviz.ir.schedule import Kernel, Schedule


def copy_to_repeats(
    model: CostModel, schedule: Schedule, source_ops: Collection[str], twins: Iterable[Mapping[str, str]]
) -> Repeated:
    """Give each repeat the kernels of the layer `source_ops`, with their order, tiles and retentions.

    Each of `twins` maps the layer's ops to the ops of one repeat. Locked kernels stay as they are, and the
    copy goes around them. A repeat is skipped if it is wholly locked, or if its copy cannot run.

    A kernel that reaches into the next or previous layer is copied to every boundary between two layers,
    and is cut at the ends of the model. If the layer finds an input retained, so does every repeat.
    """
    twins = [twin for twin in twins if set(twin.values()).isdisjoint(source_ops)]
    layer = _Layer(model, schedule, set(source_ops), twins)
    unlocked = [twin for twin in twins if not layer.locked.issuperset(twin.values())]
    # The kernels across the layer's two boundaries can contradict each other. They are then cut instead.
    for across_boundaries in (True, False):
        copies = [layer.copy_for(twin, across_boundaries) for twin in unlocked]
        with suppress(RefusedError):
            return layer.outcome(layer.pasted(copies) if copies else schedule, copies, len(twins))
    result, accepted = schedule, list[_Copy]()
    for copy in copies:
        with suppress(RefusedError):
            result = layer.pasted([*accepted, copy])
            accepted.append(copy)
    return layer.outcome(result, accepted, len(twins))


class _Copy(NamedTuple):
    """The layer's kernels, renamed for one repeat."""

    ops: set[str]
    """The repeat's own ops."""
    kernels: list[Kernel]
    recomputed: set[str]
    """The ops that may run in several kernels."""
    retained_inputs: list[str]


class _Layer:
    def __init__(
        self, model: CostModel, schedule: Schedule, ops: set[str], twins: Sequence[Mapping[str, str]]
    ) -> None:
        self._model, self._graph, self._schedule, self._ops = model, model.graph, schedule, ops
        self._in_a_layer = ops.union(*(twin.values() for twin in twins))
        self.locked = {name for kernel in schedule.kernels if kernel.locked for name in kernel.ops}
        flow = model.dataflow(schedule)
        # A kernel of another layer may recompute one of this layer's ops, and is not this layer's for that.
        self._indices = [
            index
            for index, kernel in enumerate(schedule.kernels)
            if kernel.ops[-1] in ops or any(name in ops and flow.home[name] == index for name in kernel.ops)
        ]
        counts = Counter(name for index in self._indices for name in schedule.kernels[index].ops)
        self._recomputed = {
            name for name, count in counts.items() if count > 1 or flow.home[name] not in self._indices
        }
        self._retained_inputs = [
            stay.tensor
            for index in self._indices
            for name in flow.boundaries[index].reads
            if (stay := flow.live_range_at(index, name))
            and stay.first not in self._indices
            and stay.tensor in flow.home
        ]

    def copy_for(self, twin: Mapping[str, str], across_boundaries: bool) -> _Copy:
        graph, kernels = self._graph, []
        recomputed: set[str] = set()
        all_tensors: dict[str, str] = {}
        for kernel in map(self._schedule.kernels.__getitem__, self._indices):
            ops = self._counterparts(kernel, twin, across_boundaries)
            tensors = _with_operands(graph, ops)
            all_tensors |= tensors
            recomputed.update(ops[name] for name in self._recomputed.intersection(ops))
            # A tensor that all layers share, such as a mask, is retained and released once for them all.
            retain, release = (
                tuple(tensors[name] for name in names if tensors.get(name, name) != name)
                for names in (kernel.retain, kernel.release)
            )
            copy = replace(with_ops(graph, kernel, ops), retain=retain, release=release, locked=False)
            depths = tuple((ops[name], depth) for name, depth in copy.depths)
            kernels.append(replace(copy, ops=graph.in_order(ops.values()), depths=depths))
        inputs = [all_tensors[name] for name in self._retained_inputs if all_tensors.get(name, name) != name]
        return _Copy(set(twin.values()), kernels, recomputed, inputs)

    def pasted(self, copies: Sequence[_Copy]) -> Schedule:
        """The schedule with these copies in place of their repeats' kernels."""
        graph = self._graph
        claimed, blocks = self._without_overlaps(copies)
        repeat_of = {name: number for number, copy in enumerate(copies) for name in copy.ops}
        kernels: list[Kernel] = []
        for index, kernel in enumerate(self._schedule.kernels):
            if kernel.locked or (index in self._indices and not self._ops.issuperset(kernel.ops)):
                kernels.append(kernel)
            elif rest := self._left_of(kernel, index, claimed, repeat_of):
                kernels.append(with_ops(graph, kernel, rest))
            for name in kernel.ops:
                kernels += blocks.pop(repeat_of[name], ()) if name in repeat_of else ()
        if (ordered := order_on_demand(graph, kernels)) is None:
            raise RefusedError("The copied kernels would form a cycle.")
        retained = [*self._retained_inputs, *(name for copy in copies for name in copy.retained_inputs)]
        pasted = finish(self._model, _retaining(drop_unneeded_copies(graph, ordered), retained))
        check_locks(self._schedule, pasted)
        return pasted

    def outcome(self, result: Schedule, copies: Sequence[_Copy], repeats: int) -> Repeated:
        """A repeat counts as copied to only if it has changed, and no lock kept any of the copy out."""
        locked = {name: kernel for kernel in self._schedule.kernels if kernel.locked for name in kernel.ops}

        def is_whole(copy: _Copy) -> bool:
            pairs = (
                (kernel, locked[name]) for kernel in copy.kernels for name in kernel.ops if name in locked
            )
            return all(replace(kernel, locked=True) == there for kernel, there in pairs)

        def by_repeat(schedule: Schedule) -> list[list[Kernel]]:
            kernels: list[list[Kernel]] = [[] for _ in whole]
            for kernel in schedule.kernels:
                for number in {repeat_of[name] for name in kernel.ops if name in repeat_of}:
                    kernels[number].append(kernel)
            return kernels

        whole = list(filter(is_whole, copies))
        repeat_of = {name: number for number, copy in enumerate(whole) for name in copy.ops}
        made = sum(old != new for old, new in zip(by_repeat(self._schedule), by_repeat(result), strict=True))
        return Repeated(result, made, repeats - len(whole), len(whole) - made)

    def _without_overlaps(self, copies: Sequence[_Copy]) -> tuple[set[str], dict[int, list[Kernel]]]:
        """The ops that the copies and the fixed kernels compute, and each copy's kernels without duplicates.

        An op goes to a locked kernel first, then to a kernel across a boundary, then to one inside a repeat.
        """
        claimed = set(self.locked)
        for kernel in map(self._schedule.kernels.__getitem__, self._indices):
            if not self._ops.issuperset(kernel.ops):
                claimed.update(set(kernel.ops) - self._recomputed)
        listed = [(number, kernel) for number, copy in enumerate(copies) for kernel in copy.kernels]
        kept: dict[tuple[int, Kernel], list[str]] = {}
        for number, kernel in sorted(listed, key=lambda each: copies[each[0]].ops.issuperset(each[1].ops)):
            recomputed = copies[number].recomputed
            kept[number, kernel] = [name for name in kernel.ops if name not in claimed or name in recomputed]
            claimed.update(name for name in kernel.ops if name not in recomputed)
        blocks: dict[int, list[Kernel]] = {}
        for number, kernel in listed:
            if ops := kept[number, kernel]:
                blocks.setdefault(number, []).append(with_ops(self._graph, kernel, ops))
        return claimed, blocks

    def _left_of(
        self, kernel: Kernel, index: int, claimed: Collection[str], repeat_of: Collection[str]
    ) -> list[str]:
        """The ops that stay in an old kernel. The source layer keeps those that it recomputes."""
        if index in self._indices:
            return [name for name in kernel.ops if name not in claimed or name in self._recomputed]
        return [name for name in kernel.ops if name not in claimed and name not in repeat_of]

    def _counterparts(
        self, kernel: Kernel, twin: Mapping[str, str], across_boundaries: bool
    ) -> dict[str, str]:
        """The repeat's op for each of the kernel's ops. Those outside the layer are found by edges."""
        graph = self._graph
        found = {name: twin[name] for name in kernel.ops if name in twin}
        pending = list(found)
        while pending:
            name = pending.pop()
            for here, there in _neighbour_pairs(graph, name, found[name]):
                is_wanted = here in kernel.ops and (across_boundaries or here in self._recomputed)
                if is_wanted and here not in found and self._may_stand_for(here, there):
                    found[here] = there
                    pending.append(here)
        return found

    def _may_stand_for(self, here: str, there: str) -> bool:
        """A copy takes no op from the model's ends, such as its embeddings, for an op of another layer."""
        if there not in self._graph.op or _likeness(self._graph, here) != _likeness(self._graph, there):
            return False
        if here in self._recomputed:
            return True
        return here != there and (here in self._in_a_layer) == (there in self._in_a_layer)


def _likeness(graph: Graph, name: str) -> Hashable:
    op = graph.op[name]
    return op.kind, op.attrs, tuple(graph.tensor[source].shape for source in op.inputs)


def _neighbour_pairs(graph: Graph, here: str, there: str) -> Iterable[tuple[str, str]]:
    """The operands of two like ops, paired by position, and their readers, paired in order by likeness."""
    yield from zip(graph.op[here].inputs, graph.op[there].inputs, strict=True)
    unpaired = list(graph.readers[there])
    for reader in graph.readers[here]:
        like = next((each for each in unpaired if _likeness(graph, each) == _likeness(graph, reader)), None)
        if like is not None:
            unpaired.remove(like)
            yield reader, like


def _with_operands(graph: Graph, ops: Mapping[str, str]) -> dict[str, str]:
    """Extends a mapping of ops to the tensors that they read, and to those behind reshaped operands."""
    tensors = dict(ops)
    pending = list(ops.items())
    while pending:
        here, there = pending.pop()
        for pair in zip(graph.op[here].inputs, graph.op[there].inputs, strict=True):
            if pair[0] not in tensors:
                tensors[pair[0]] = pair[1]
                if all(name in graph.op and graph.op[name].is_free_reshape for name in pair):
                    pending.append(pair)
    return tensors


def _retaining(kernels: Sequence[Kernel], tensors: Iterable[str]) -> list[Kernel]:
    """Has the first kernel that computes each tensor retain it, unless that kernel is locked."""
    waiting, result = set(tensors), []
    for kernel in kernels:
        computed = [name for name in kernel.ops if name in waiting]
        waiting.difference_update(computed)
        is_changed = computed and not kernel.locked
        result.append(replace(kernel, retain=(*kernel.retain, *computed)) if is_changed else kernel)
    return result
