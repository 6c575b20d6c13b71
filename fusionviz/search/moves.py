"""Proposes random changes to a plan. The plan then orders, tidies and checks them."""

from collections.abc import Callable, Iterable, Sequence
from random import Random

from fusionviz.search.plan import Plan, PlanChange, PlanNode
from fusionviz.search.schedules import PlanStep
from fusionviz.search.space import NOTHING, Tensors

_LONGEST_RUN = 8


class Moves:
    def __init__(self, plan: Plan, random: Random) -> None:
        self._plan, self._space, self._random = plan, plan.space, random
        weights: dict[Callable[[PlanNode], PlanChange | None], int] = {
            self._merge: 4,
            self._split: 3,
            self._shift: 6,
            self._swap: 1,
            self._copy: 2,
            self._retain: 4,
            self._reorder: 1,
        }
        self._moves = [move for move, weight in weights.items() for _ in range(weight)]

    def propose(self, node: PlanNode) -> PlanChange | None:
        change = self._random.choice(self._moves)(node)
        if not change:
            return None
        for place, steps in change.items():
            old = self._plan.nodes[place].step
            if old.locked and not any(step.locked is old.locked for each in change.values() for step in each):
                return None
            if not all(step.ops == old.ops for step in steps):
                change = {**change, place: [part for step in steps for part in self._runnable(step)]}
        return change

    def _merge(self, node: PlanNode) -> PlanChange | None:
        """Merge the kernel with one neighbour, or with all the kernels that touch one of its tensors."""
        others = self._neighbours(node)
        if not others:
            return None
        merged = [node, *(others if self._chance(0.15) else [self._random.choice(others)])]
        ops = NOTHING.union(*(each.step.ops for each in merged))
        hot = NOTHING.union(*(each.step.hot for each in merged))
        change: dict[int, Sequence[PlanStep]] = {each.place: () for each in merged}
        return change | {self._random.choice(merged).place: [self._step(ops, hot)]}

    def _split(self, node: PlanNode) -> PlanChange | None:
        ops, hot, _ = node.step
        part = self._part(ops)
        if part == ops:
            return None
        first, second = (
            (part, ops - part) if self._space.outline(part).reads.isdisjoint(ops) else (ops - part, part)
        )
        passed = self._space.outline(second).reads & first
        if self._chance(0.2):
            inner = passed - self._space.outline(first).sinks
            second |= self._reach(inner, first, self._space.sources)
        return {node.place: [self._step(first, hot), self._step(second, hot | self._some(passed))]}

    def _shift(self, node: PlanNode) -> PlanChange | None:
        """Move part of the kernel into a kernel that shares a tensor with that part."""
        part = self._part(node.step.ops)
        if not (others := self._neighbours(node, part)):
            return None
        return self._traded(node, self._random.choice(others), part, NOTHING)

    def _swap(self, node: PlanNode) -> PlanChange | None:
        part = self._part(node.step.ops)
        if not (others := self._neighbours(node, part)):
            return None
        other = self._random.choice(others)
        return self._traded(node, other, part, self._part(other.step.ops))

    def _traded(self, node: PlanNode, other: PlanNode, given: Tensors, taken: Tensors) -> PlanChange:
        hot = node.step.hot | other.step.hot
        if hot or self._chance(0.3):  # Sometimes retain the tensors that now pass between the two kernels.
            hot |= self._some(node.step.ops | other.step.ops)
        return {
            node.place: [self._step((node.step.ops - given) | taken, hot)],
            other.place: [self._step((other.step.ops - taken) | given, hot)],
        }

    def _copy(self, node: PlanNode) -> PlanChange | None:
        """Recompute a tensor that the kernel reads, in this kernel or in all its readers.

        Or stop recomputing one.
        """
        space, holders = self._space, self._plan.holders
        copies = [op for op in node.step.ops if len(holders[op]) > 1]
        if copies and self._chance(0.4):
            op = self._random.choice(copies)
            if all(other.place >= node.place for other in holders[op]):
                return None
            return {node.place: [self._step(node.step.ops - {op}, node.step.hot | self._some([op]))]}
        if not (reads := space.results(space.outline(node.step.ops).reads)):
            return None
        op = self._pick(reads)
        home = min(holders[op], key=lambda each: each.place).step
        if space.outline(home.ops).is_free:
            return None
        copied = self._reach([op], home.ops, space.sources) if self._chance(0.5) else frozenset([op])
        readers = self._readers(op) if self._chance(0.5) else [node]
        return {
            each.place: [self._step(each.step.ops | copied, each.step.hot | self._some(home.hot))]
            for each in readers
        }

    def _retain(self, node: PlanNode) -> PlanChange | None:
        """Switch a tensor between being loaded and being retained, for this kernel or for all its readers."""
        space, step, nodes = self._space, node.step, self._plan.nodes
        capacity = space.model.hardware.retention_capacity
        choices = [
            index
            for index in space.outline(step.ops).reads
            if space.sizes[index] <= capacity and (index < space.count or len(space.readers[index]) > 1)
        ]
        if not choices:
            return None
        tensor = self._random.choice(choices)
        readers = self._readers(tensor)
        if tensor >= space.count:
            readers = readers[1:]  # The first reader of an input or a weight has to load it.
        if self._chance(0.7):
            readers = [each for each in readers if each is node]
        if tensor in step.hot:
            return {each.place: [each.step._replace(hot=each.step.hot - {tensor})] for each in readers}
        keep = self._chance(0.7)
        change: dict[int, Sequence[PlanStep]] = {
            each.place: [each.step._replace(hot=(each.step.hot if keep else NOTHING) | {tensor})]
            for each in readers
        }
        makers = [each for each in self._plan.holders[tensor] if each.place < node.place - 1]
        if makers and node.place in change and self._chance(0.5):
            maker = self._random.choice(makers)
            # Bring the producer and the reader together, each with the neighbours that it shares retained
            # tensors with.
            first, last = maker.place, node.place
            while nodes[first].before.resident and maker.place - first < _LONGEST_RUN:
                first -= 1
            while nodes[last].after.resident and last - node.place < _LONGEST_RUN:
                last += 1
            places = [*range(first, maker.place + 1), *range(node.place, last + 1)]
            run = [step for place in places for step in change.get(place, (nodes[place].step,))]
            change |= dict.fromkeys(places, ()) | {self._random.choice((maker, node)).place: run}
        return change

    def _reorder(self, node: PlanNode) -> PlanChange | None:
        nodes = self._plan.nodes
        place = node.place + self._random.choice((-3, -2, -1, 1, 2, 3))
        if not 0 <= place < len(nodes):
            return None
        pair = [node.step, nodes[place].step]
        return {node.place: (), place: pair if place < node.place else pair[::-1]}

    def _step(self, ops: Tensors, hot: Tensors) -> PlanStep:
        """Make a step. It sometimes drops the `hot` tensors, since there may no longer be room for them."""
        return PlanStep(ops, NOTHING if hot and self._chance(0.15) else hot)

    def _runnable(self, step: PlanStep) -> Iterable[PlanStep]:
        """The step itself, or its connected parts if the cost model cannot run it as one kernel."""
        space, rest = self._space, step.ops
        if step.locked or not rest or space.model.stores_inner_results or space.outline(rest).can_run:
            yield step
            return
        while rest:
            part, pending = set(), [min(rest)]
            while pending:
                if (op := pending.pop()) not in part:
                    part.add(op)
                    pending += rest & space.sources[op].union(
                        *(space.readers[each] for each in (op, *space.sources[op]))
                    )
            rest -= part
            yield PlanStep(frozenset(part), step.hot)

    def _part(self, ops: Tensors) -> Tensors:
        """A random subset of a kernel's ops, which can usually run wholly before or after the rest."""
        if len(ops) == 1:
            return ops
        space, op, kind = self._space, self._pick(ops), self._random.random()
        if kind < 0.35:
            return self._reach([op], ops, space.sources)
        if kind < 0.7:
            return self._reach([op], ops, space.readers)
        if kind < 0.85:
            return self._reach(self._reach([op], ops, space.readers), ops, space.sources)
        return frozenset([each for each in ops if (each <= op) == (kind < 0.925)]) or ops

    def _reach(self, start: Iterable[int], within: Tensors, links: Sequence[Tensors]) -> Tensors:
        found, pending = set(start), list(start)
        while pending:
            more = (links[pending.pop()] & within) - found
            found |= more
            pending += more
        return frozenset(found)

    def _neighbours(self, node: PlanNode, part: Tensors | None = None) -> list[PlanNode]:
        """The other kernels that touch one random tensor of these ops, or sometimes the adjacent kernel in
        the plan.
        """
        space, nodes, ops = self._space, self._plan.nodes, part or node.step.ops
        if space.model.stores_inner_results and self._chance(0.15):
            place = node.place + self._random.choice((-1, 1))
            return [nodes[place]] if 0 <= place < len(nodes) else []
        tensors = [
            index
            for index in space.outline(ops).reads | ops
            if (index not in ops and index < space.count) or not space.readers[index] <= ops
        ]
        if not tensors:
            return []
        tensor = self._random.choice(tensors)
        touching = dict.fromkeys((*self._plan.holders[tensor], *self._readers(tensor)))
        return [each for each in touching if each is not node]

    def _readers(self, tensor: int) -> list[PlanNode]:
        """The kernels that read a tensor without computing it, in the plan's order."""
        nodes = {each for op in self._space.readers[tensor] for each in self._plan.holders[op]}
        return sorted((each for each in nodes if tensor not in each.step.ops), key=lambda each: each.place)

    def _some(self, tensors: Iterable[int]) -> Tensors:
        return frozenset(tensors) if self._chance(0.5) else NOTHING

    def _pick(self, tensors: Tensors) -> int:
        return self._random.choice(tuple(tensors))

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability
