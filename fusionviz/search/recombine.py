"""Picks the cheapest set of already priced kernels that covers the graph.

Annealing changes only a few kernels at a time, so it cannot combine regions of different schedules or regroup
many parallel branches at once. This module does both by solving a set partitioning problem with HiGHS. A
kernel that was priced in one layer is offered in every layer that repeats it.
"""

from collections.abc import Iterable, Iterator
from itertools import accumulate
from math import inf
from operator import itemgetter

import numpy as np

from fusionviz.cost.results import KernelCost
from fusionviz.search.budget import Budget
from fusionviz.search.plan import Plan
from fusionviz.search.pricer import TOLERANCE, Pricer
from fusionviz.search.repeats import Repeats
from fusionviz.search.schedules import PlanStep
from fusionviz.search.space import NOTHING, Tensors

_MOST_BRANCHES = 200
_MOST_COLUMNS = 20_000


class Recombiner:
    def __init__(self, plan: Plan, pricer: Pricer, repeats: Repeats, budget: Budget) -> None:
        self._plan, self._space, self._pricer, self._budget = plan, plan.space, pricer, budget
        self._repeats = repeats
        self._columns: dict[Tensors, tuple[float, tuple[PlanStep, ...]]] = {}
        """For each set of ops, the fastest sequence of steps that computes it and leaves nothing retained."""

    def remember(self, kernels: Iterable[KernelCost]) -> None:
        for cost in kernels:
            stored = self._space.numbered(name for name, use in cost.tensors.items() if use.stored)
            ops = self._space.numbered(cost.ops)
            if (
                len(self._columns) < _MOST_COLUMNS
                and cost.fits
                and not cost.resident
                and (cost.is_free or stored >= self._needed_outside(ops))
            ):
                self._add(ops, cost.latency, (PlanStep(ops),))

    def improve(self) -> float:
        """Replace the plan by a cheaper partition, if there is one. Returns the gain in score."""
        plan = self._plan
        self.remember(cost for placed, cost in self._pricer.known.items() if cost and not placed.resident)
        runs = list(self._runs())
        # A partition cannot express recomputed ops or locks, so the sequences that have them are left as they
        # are.
        fixed = {
            ops
            for ops, _, steps in runs
            if any(step.locked for step in steps) or any(len(plan.holders[op]) > 1 for op in ops)
        }
        for ops, score, steps in runs:
            if ops not in fixed:
                self._add(ops, score, steps)
        taken = NOTHING.union(*fixed)
        columns = [ops for ops in self._columns if taken.isdisjoint(ops)]
        now = sum(score for ops, score, _ in runs if ops not in fixed)
        chosen = self._solve(columns, self._space.count - len(taken), now) if now else None
        if chosen is None:
            return 0.0
        parts = [steps for ops, _, steps in runs if ops in fixed] + [self._columns[ops][1] for ops in chosen]
        ordered = [step for part in sorted(parts, key=lambda part: max(part[-1].ops)) for step in part]
        if splice := plan.try_change(dict.fromkeys(range(len(plan.nodes)), ()) | {0: ordered}, 0.0):
            plan.apply(splice)
            return -splice.change
        # One of the new columns closes a cycle.
        for ops in set(chosen).difference(ops for ops, _, _ in runs):
            del self._columns[ops]
        return 0.0

    def _needed_outside(self, ops: Tensors) -> Tensors:
        space = self._space
        return frozenset([op for op in ops if op in space.outputs or not space.readers[op] <= ops])

    def _add(self, ops: Tensors, latency: float, steps: tuple[PlanStep, ...]) -> None:
        self._budget.check()
        if latency < self._columns.get(ops, (inf,))[0]:
            self._columns[ops] = latency, steps
            for shift in self._repeats.shifts(ops) if len(self._columns) < _MOST_COLUMNS else ():
                moved = tuple(self._repeats.shifted(step, shift) for step in steps)
                there = NOTHING.union(*(step.ops for step in moved))
                self._columns[there] = min(
                    self._columns.get(there, (inf, ())), (latency, moved), key=itemgetter(0)
                )

    def _runs(self) -> Iterator[tuple[Tensors, float, tuple[PlanStep, ...]]]:
        start, nodes = 0, self._plan.nodes
        for stop, node in enumerate(nodes, 1):
            if not node.after.resident:
                steps = tuple(each.step for each in nodes[start:stop])
                yield (
                    NOTHING.union(*(step.ops for step in steps)),
                    sum(each.score for each in nodes[start:stop]),
                    steps,
                )
                start = stop

    def _solve(self, columns: list[Tensors], rows: int, now: float) -> list[Tensors] | None:
        """Find columns that cover each op once and cost less than `now`. None if there are none."""
        import highspy  # Importing it takes longer than a small search does.

        self._budget.spend(len(columns) // 4)
        row_of: dict[int, int] = {}
        entries = [row_of.setdefault(op, len(row_of)) for ops in columns for op in ops]
        if len(row_of) < rows:
            return None
        costs = np.array([self._columns[ops][0] / now for ops in columns])
        program = highspy.HighsLp()
        program.num_col_, program.num_row_ = len(columns), rows
        program.col_cost_ = np.minimum(costs, 2) * 1e6
        program.col_lower_, program.col_upper_ = np.zeros(len(columns)), np.ones(len(columns))
        program.row_lower_ = program.row_upper_ = np.ones(rows)
        program.integrality_ = [highspy.HighsVarType.kInteger] * len(columns)
        program.a_matrix_.start_ = list(accumulate(map(len, columns), initial=0))
        program.a_matrix_.index_, program.a_matrix_.value_ = entries, np.ones(len(entries))
        solver = highspy.Highs()  # type: ignore[no-untyped-call]
        options = {"output_flag": False, "mip_rel_gap": 1e-7, "mip_max_nodes": _MOST_BRANCHES}
        for name, value in (options | {"time_limit": self._budget.seconds_left}).items():
            solver.setOptionValue(name, value)
        solver.passModel(program)
        solver.run()
        # HiGHS can deadlock on Windows when a thread that has used its scheduler ends, as the page's do.
        highspy.Highs.resetThreadScheduler(False)
        self._budget.check()
        picked = np.flatnonzero(np.array(solver.getSolution().col_value) > 0.5)
        is_partition = sum(len(columns[index]) for index in picked) == rows
        return (
            [columns[index] for index in picked]
            if is_partition and costs[picked].sum() < 1 - TOLERANCE
            else None
        )
