"""A mutable schedule that is cheap to change.

A change is repriced backwards from its last kernel, only until the live tensors are the same as before.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from fusionviz.cost.results import KernelCost
from fusionviz.ir.schedule import Kernel
from fusionviz.search.pricer import Pricer
from fusionviz.search.schedules import PlanStep, PricedStep
from fusionviz.search.space import NOTHING, LiveTensors, PlacedOps, Space, Tensors

PlanChange = Mapping[int, Sequence[PlanStep]]
"""Maps an index in the plan to the steps that replace the step there."""

# Of two equally fast kernels, prefer the one that moves and computes less.
_TIE_BREAK = 1e-10
_STEEPNESS = 16


@dataclass(eq=False, slots=True)
class PlanNode:
    """A step in its place in a plan, with its price. Its score is its latency plus any penalty."""

    step: PlanStep
    placed: PlacedOps
    before: LiveTensors
    after: LiveTensors
    cost: KernelCost | None = None
    score: float = 0.0
    place: int = 0


class Splice(NamedTuple):
    """A priced change: the nodes `old`, which begin at index `start`, are replaced by `new`."""

    start: int
    old: list[PlanNode]
    new: list[PlanNode]

    @property
    def change(self) -> float:
        return sum(node.score for node in self.new) - sum(node.score for node in self.old)


class Plan:
    def __init__(self, space: Space, pricer: Pricer, scale: float) -> None:
        """`scale` is a typical latency of a whole schedule.

        It sets the penalty for kernels that do not fit.
        """
        self.space, self._pricer, self._penalty = space, pricer, 1000 * scale
        self.nodes: list[PlanNode] = []
        self.holders: list[list[PlanNode]] = [[] for _ in space.names]
        """For each op, the nodes that compute it."""
        self._passed_by_locked: dict[Kernel, tuple[Tensors, Tensors]] = {}
        self._locked_ops = NOTHING

    def start_from(self, steps: Sequence[PlanStep]) -> bool:
        """Replace the whole plan. Returns False, and changes nothing, if the steps make no valid plan."""
        self._passed_by_locked.clear()
        self._locked_ops = NOTHING.union(*(step.ops for step in steps if step.locked))
        splice = self._derive(0, len(self.nodes), list(steps))
        if splice is None or not self._price(splice, inf):
            return False
        self.apply(splice)
        return True

    def try_change(self, change: PlanChange, allowance: float) -> Splice | None:
        """Price a change without applying it.

        Returns None if it is invalid, or raises the score by `allowance` or more.
        """
        if self._locked_ops and self._copies_locked_ops(change):
            return None
        start, stop = min(change), max(change) + 1
        steps = [
            step for at in range(start, stop) for step in change.get(at, (self.nodes[at].step,)) if step.ops
        ]
        ordered = self._in_order(start, steps)
        splice = None if ordered is None else self._derive(start, stop, ordered)
        return splice if splice and self._price(splice, allowance) else None

    def apply(self, splice: Splice) -> None:
        start, old, new = splice
        self.nodes[start : start + len(old)] = new
        for node in old:
            for op in node.step.ops:
                self.holders[op].remove(node)
        for node in new:
            for op in node.step.ops:
                self.holders[op].append(node)
        for place in range(start, start + len(new) if len(old) == len(new) else len(self.nodes)):
            self.nodes[place].place = place

    def undo(self, splice: Splice) -> None:
        self.apply(Splice(splice.start, splice.new, splice.old))

    def stages(self) -> list[PricedStep]:
        return [
            PricedStep(node.step.ops, node.cost, node.after.resident, node.step.locked) for node in self.nodes
        ]

    def _copies_locked_ops(self, change: PlanChange) -> bool:
        """Whether a change copies a locked kernel's ops.

        Such copies could leave the locked kernel with no purpose.
        """
        old = [self.nodes[place].step for place in change]
        new = [step for steps in change.values() for step in steps]
        before, after = (
            Counter(op for step in steps if not step.locked for op in step.ops & self._locked_ops)
            for steps in (old, new)
        )
        return not after <= before

    def _is_computed_before(self, op: int, place: int) -> bool:
        return any(node.place < place for node in self.holders[op])

    def _in_order(self, start: int, steps: list[PlanStep]) -> list[PlanStep] | None:
        """Order the steps as listed, but delay each until its operands exist. None if they form a cycle."""
        if len(steps) < 2:
            return steps
        unmade = {op for step in steps for op in step.ops if not self._is_computed_before(op, start)}
        ordered: list[PlanStep] = []
        waiting: list[PlanStep] = []
        for step in steps:
            waiting.append(step)
            at = len(waiting) - 1
            while at < len(waiting):
                if unmade.isdisjoint(self.space.outline(waiting[at].ops).reads):
                    unmade -= waiting[at].ops
                    ordered.append(waiting.pop(at))
                    at = 0
                else:
                    at += 1
        return None if waiting else ordered

    def _backwards(self, start: int, steps: list[PlanStep]) -> Iterator[tuple[PlanStep, Tensors]]:
        """Walk from the last new step back to the plan's start.

        Each step comes with the ops that it is the first to compute.
        """
        made: set[int] = set()
        owned = []
        for step in steps:
            owned.append(frozenset([op for op in step.ops - made if not self._is_computed_before(op, start)]))
            made |= step.ops
        yield from zip(reversed(steps), reversed(owned), strict=True)
        for place in reversed(range(start)):
            step = self.nodes[place].step
            yield step, frozenset([op for op in step.ops if not self._is_computed_before(op, place)])

    def _derive(self, start: int, stop: int, steps: list[PlanStep]) -> Splice | None:
        space, nodes = self.space, self.nodes
        after = nodes[stop].before if stop < len(nodes) else LiveTensors(space.outputs, NOTHING)
        new: list[PlanNode] = []
        first, left = start, len(steps)
        for step, own in self._backwards(start, steps):
            if left > 0:
                left -= 1
            elif after == nodes[first - 1].after:
                break
            else:
                first -= 1
            if len(new) % 64 == 63:
                space.model.checkpoint()
            step = self._tidied(step, own, after)
            if not step.ops:
                continue
            if not space.model.retains_freely and step.hot:
                ahead = steps[left - 1] if left else nodes[first - 1].step if first else step
                step = step._replace(hot=self._passable(ahead, step.hot, after))
            if (stepped := space.step_back(step.ops, own & step.ops, step.hot, after)) is None:
                return None
            placed, before = stepped
            if step.locked and not self._passes_on_as_locked(step.locked, before, after):
                return None
            new.append(
                PlanNode(step, placed, LiveTensors(space.results(before.stored), before.resident), after)
            )
            after = new[-1].before
        if first == 0 and (after.stored or after.resident):
            return None
        return Splice(first, nodes[first:stop], new[::-1])

    def _tidied(self, step: PlanStep, own: Tensors, after: LiveTensors) -> PlanStep:
        """The step without its unused recomputed ops, and without `hot` tensors that it does not read."""
        space, ops = self.space, step.ops
        may_store = own if space.model.stores_inner_results else ops
        while ops and not step.locked:
            outline = space.outline(ops)
            unused = outline.sinks - after.resident - (after.stored & may_store) - space.dead_ends
            if space.feeds_unused_reshape:
                unused -= own & space.feeds_unused_reshape
            if outline.is_free:
                unused |= ops - own
            if not unused:
                break
            ops -= unused
        hot = step.hot & space.outline(ops).reads if ops and not space.outline(ops).is_free else NOTHING
        return step if ops is step.ops and hot == step.hot else PlanStep(ops, hot, step.locked)

    def _passable(self, ahead: PlanStep, hot: Tensors, after: LiveTensors) -> Tensors:
        """The `hot` tensors that the step `ahead` can hand over, under rules where a retained tensor lasts
        one kernel and is not stored.
        """
        made = hot & self.space.outline(ahead.ops).sinks
        return frozenset([op for op in made if op not in after.stored or len(self.holders[op]) > 1])

    def _passes_on_as_locked(self, kernel: Kernel, before: LiveTensors, after: LiveTensors) -> bool:
        """Whether a locked kernel still retains and releases what it did at the start."""
        passing = after.resident - before.resident, (before.resident - after.resident) & after.stored
        return self._passed_by_locked.setdefault(kernel, passing) == passing

    def _price(self, splice: Splice, allowance: float) -> bool:
        """Price the new nodes. Returns False as soon as their floors and prices exceed the allowance."""
        pricer, limit = self._pricer, allowance + sum(node.score for node in splice.old)
        unchanged = {node.placed: node for node in splice.old}
        unpriced = []
        for node in splice.new:
            if twin := unchanged.get(node.placed):
                node.cost, node.score = twin.cost, twin.score
            elif node.placed in pricer.known and not node.step.locked:
                self._score(node, pricer.known[node.placed])
            else:
                node.score = pricer.floor(node.placed) + self._penalty * pricer.cannot_fit(node.placed)
                unpriced.append(node)
        total = sum(node.score for node in splice.new)
        for node in unpriced:
            if not total < limit:
                return False
            locked, floor = node.step.locked, node.score
            self._score(node, pricer.price_as(locked, node.placed) if locked else pricer.price(node.placed))
            total += node.score - floor
        return sum(node.score for node in splice.new) < limit

    def _score(self, node: PlanNode, cost: KernelCost | None) -> None:
        node.cost, node.score = cost, inf
        if cost is not None:
            node.score = cost.latency + _TIE_BREAK * (cost.memory_time + cost.compute_time)
            if not cost.fits:
                # The penalty is steep, so that when nothing fits, the search shrinks the fullest kernel
                # first.
                excess = min(1 + cost.excess_bytes / self.space.model.hardware.core_capacity, 1e15)
                node.score += self._penalty * excess**_STEEPNESS
