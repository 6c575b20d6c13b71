"""Simulated annealing on a few neighbouring kernels at a time.

Each gain is repeated in the matching layers.
"""

from collections.abc import Sequence
from random import Random

from fusionviz.search.budget import Budget
from fusionviz.search.moves import Moves
from fusionviz.search.plan import Plan, PlanChange, PlanNode, Splice
from fusionviz.search.pricer import TOLERANCE, Pricer
from fusionviz.search.repeats import Repeats
from fusionviz.search.schedules import PlanStep
from fusionviz.search.space import NOTHING

_STRETCHES = (2, 3, 4, 6, 10, 24)
"""The numbers of neighbouring kernels that an episode may work on."""
_HEATS = (0.0, 0.01, 0.05, 0.2)
"""Starting temperatures, as shares of a typical kernel's latency."""


class Annealer:
    def __init__(self, plan: Plan, pricer: Pricer, repeats: Repeats, budget: Budget, random: Random) -> None:
        self._plan, self._pricer, self._repeats = plan, pricer, repeats
        self._budget, self._random, self._moves = budget, random, Moves(plan, random)
        self._episodes = 0

    def episode(self) -> float:
        """Anneal one stretch of kernels, and keep the best plan seen. Returns the gain in score."""
        nodes, random = self._plan.nodes, self._random
        self._episodes += 1
        # Early episodes accept only improvements, which is the quickest way to most of the gain.
        is_early = self._episodes <= 4 + len(nodes) // 2
        length, heat = (
            random.choice(_STRETCHES[:4] if is_early else _STRETCHES),
            0 if is_early else random.choice(_HEATS),
        )
        (middle,) = random.choices(range(len(nodes)), [self._waste(node) for node in nodes])
        start = max(min(middle - random.randrange(length), len(nodes) - length), 0)
        stretch = nodes[start : start + length]
        ops = [op for node in stretch for op in node.step.ops]
        typical = sum(node.cost.latency for node in stretch if node.cost) / len(stretch)
        count = (8 if is_early else 60) * (len(stretch) + 1)

        log: list[Splice] = []
        total = best = 0.0
        kept = 0
        try:
            for move in range(count):
                self._budget.spend()
                change = self._moves.propose(random.choice(self._plan.holders[random.choice(ops)]))
                allowance = typical * (heat * (1 - move / count) ** 3 * random.expovariate(1) + 1e-13)
                if change and (splice := self._plan.try_change(change, allowance)):
                    self._plan.apply(splice)
                    log.append(splice)
                    total += splice.change
                    if total <= best + 1e-13 * typical:
                        best, kept = min(best, total), len(log)
        finally:
            for splice in reversed(log[kept:]):
                self._plan.undo(splice)
        if best >= -TOLERANCE * typical:
            return 0.0
        return self._repeat(log[:kept]) - best

    def _waste(self, node: PlanNode) -> float:
        """The time that the kernel spends beyond its arithmetic.

        It is never zero, so any kernel can be picked.
        """
        return max(node.score - 0.98 * self._pricer.least(node.step.ops).compute, 0) + 1e-30

    def _repeat(self, log: Sequence[Splice]) -> float:
        """Make the logged change wherever the same kernels hold matching ops. Returns the gain in score."""
        removed = {node for splice in log for node in splice.old}
        added = {node for splice in log for node in splice.new}
        old, new = (
            [node.step for node in sorted(nodes, key=lambda node: (node.place, sorted(node.step.ops)))]
            for nodes in (removed - added, added - removed)
        )
        old, new = [step for step in old if step not in new], [step for step in new if step not in old]
        if not old or any(step.locked for step in old):
            return 0.0
        gain = 0.0
        for shift in self._repeats.shifts(NOTHING.union(*(step.ops for step in (*old, *new)))):
            self._budget.spend()
            change = self._shifted(old, new, shift)
            if change and (splice := self._plan.try_change(change, 0.0)):
                self._plan.apply(splice)
                gain -= splice.change
        return gain

    def _shifted(self, old: Sequence[PlanStep], new: Sequence[PlanStep], shift: int) -> PlanChange | None:
        places = []
        for step in old:
            wanted = self._repeats.shifted(step, shift).ops
            found = [node for node in self._plan.holders[min(wanted)] if node.step.ops == wanted]
            if not found or found[0].step.locked:
                return None
            places.append(found[0].place)
        return dict.fromkeys(places, ()) | {max(places): [self._repeats.shifted(step, shift) for step in new]}
