"""Runs one search. It keeps the best schedule so far, and shares the budget among the search methods."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import inf
from random import Random
from typing import NamedTuple

from fusionviz.cost.protocol import CostModel
from fusionviz.cost.results import KernelCost, ScheduleCost
from fusionviz.ir.errors import ScheduleError
from fusionviz.ir.schedule import Schedule, one_op_per_kernel
from fusionviz.search.anneal import Annealer
from fusionviz.search.bound import lower_bound
from fusionviz.search.budget import Budget, SpentError
from fusionviz.search.exact import PausedError, Proof
from fusionviz.search.plan import Plan
from fusionviz.search.pricer import TOLERANCE, Pricer
from fusionviz.search.recombine import Recombiner
from fusionviz.search.repeats import Repeats
from fusionviz.search.schedules import PricedStep, read_steps, write_schedule
from fusionviz.search.space import Space

MOST_OPS_TO_PROVE = 16

_PATIENCE = 400
"""The search gives up after this many iterations without a gain, for each op and each second of its limit."""


class Candidate(NamedTuple):
    """A priced schedule that competes to be the search's result."""

    schedule: Schedule
    cost: ScheduleCost

    @property
    def rank(self) -> tuple[int, float, int]:
        """A sort key, in which lower is better.

        Schedules that do not fit are ranked by their largest overflow.
        """
        return (
            max(kernel.excess_bytes for kernel in self.cost.kernels),
            self.cost.latency,
            self.cost.bytes_moved,
        )


@dataclass(frozen=True)
class Outcome:
    best: Candidate
    lower_bound: float
    optimal: bool
    nothing_fits: bool
    """True only if the search proved that no schedule fits."""
    ended_by: str
    is_stuck: bool
    """No plan could be made from the start, so nothing was tried."""


class Search:
    def __init__(
        self,
        model: CostModel,
        budget: Budget,
        seed: int,
        start: Schedule | None,
    ) -> None:
        self._model, self._budget, self._random = model, budget, Random(seed)
        start = start or one_op_per_kernel(model.graph)
        self._has_locks = any(kernel.locked for kernel in start.kernels)
        self._best = self._start = Candidate(start, model.price(start))
        # Pricing the result takes about as long as pricing the start.
        budget.reserve = min(budget.elapsed, budget.seconds / 10)
        self._bound = lower_bound(model)
        self._is_proved = False
        self._space = Space(model)
        self._pricer = Pricer(self._space, budget)
        self._plan = Plan(self._space, self._pricer, self._best.cost.latency or 1)
        self._repeats = Repeats(self._space)
        self._recombiner = Recombiner(self._plan, self._pricer, self._repeats, budget)

    def run(self, rivals: Iterable[Candidate]) -> Outcome:
        """Improve on the start and on `rivals`, which must hold the start's locked kernels.

        A generator of rivals does its work within the budget.
        """
        is_stuck = False
        with suppress(SpentError), self._model.watched(self._budget.check):
            self._offer(self._best)
            seen: list[KernelCost] = []
            for rival in rivals:
                self._offer(rival)
                seen += rival.cost.kernels
            if not self._meets_bound(self._best_latency()):
                is_stuck = not any(map(self._adopt, self._starts()))
                if not is_stuck:
                    self._recombiner.remember(seen)
                    self._improve()
        if self._plan.nodes:
            self._offer_stages(self._plan.stages())
        cost = self._best.cost
        optimal = cost.feasible and (self._is_proved or self._meets_bound(cost.latency))
        # A proof covers only the automatic tiles, and a tile that is set by hand can beat those.
        bound = cost.latency if optimal and self._meets_bound(cost.latency) else self._bound
        ended_by = "proof" if optimal or self._is_proved else self._budget.ended_by or "lack of gains"
        return Outcome(self._best, bound, optimal, self._is_proved and not cost.feasible, ended_by, is_stuck)

    def _starts(self) -> Iterator[Schedule]:
        """The schedules to start from, best first.

        There are several, since a plan cannot express every valid schedule.
        """
        yield self._best.schedule
        yield (start := self._start.schedule)
        yield Schedule(
            tuple(each if each.locked else replace(each, retain=(), release=()) for each in start.kernels)
        )
        if not self._has_locks:
            yield one_op_per_kernel(self._model.graph)

    def _meets_bound(self, latency: float) -> bool:
        return latency <= self._bound * (1 + TOLERANCE)

    def _adopt(self, schedule: Schedule) -> bool:
        return self._plan.start_from(list(read_steps(self._space, self._model.dataflow(schedule))))

    def _improve(self) -> None:
        space, budget = self._space, self._budget
        annealer = Annealer(self._plan, self._pricer, self._repeats, budget, self._random)
        can_prove = space.count <= MOST_OPS_TO_PROVE and not self._has_locks
        proof = Proof(space, self._pricer, budget) if can_prove else None
        patience = _PATIENCE * space.count * budget.seconds
        turn, last_gain = 40 * min(space.count, 40), 0
        while not self._meets_bound(self._plan_latency()):
            turn_ends = budget.iterations + turn
            improve = annealer.episode if proof else self._recombiner.improve
            while budget.iterations < turn_ends and not self._meets_bound(self._plan_latency()):
                if improve():
                    last_gain = budget.iterations
                    budget.best_latency = min(budget.best_latency, self._plan_latency())
                improve = annealer.episode
            if proof is not None:
                self._offer_stages(self._plan.stages())
                # Giving the proof a larger share proves few more graphs, and leaves worse schedules at the
                # time limit.
                if self._prove(proof, budget.iterations + turn * (4 if space.count <= 12 else 1)):
                    return
            elif budget.iterations - last_gain > max(patience, last_gain):
                return
            turn = turn * 4 if proof else max(turn, budget.iterations // 3)

    def _prove(self, proof: Proof, pause_at: float) -> bool:
        """Give the proof a turn. Returns True if it has finished."""
        with suppress(PausedError):
            while stages := proof.better_than(self._best_latency(), pause_at):
                self._offer_stages(stages)
                promised = sum(stage.cost.latency for stage in stages if stage.cost)
                assert self._best_latency() <= promised * (1 + TOLERANCE), (
                    "the proof priced a schedule wrongly"
                )
            self._is_proved = True
        return self._is_proved

    def _plan_latency(self) -> float:
        costs = [node.cost for node in self._plan.nodes if node.cost]
        return sum(cost.latency for cost in costs) if all(cost.fits for cost in costs) else inf

    def _best_latency(self) -> float:
        return self._best.cost.latency if self._best.cost.feasible else inf

    def _offer_stages(self, stages: Sequence[PricedStep]) -> None:
        # Only the cost model's own price of the whole schedule counts.
        with suppress(ScheduleError):
            schedule = write_schedule(self._space, stages)
            self._offer(Candidate(schedule, self._model.price(schedule)))

    def _offer(self, candidate: Candidate) -> None:
        self._best = min(self._best, candidate, key=lambda each: each.rank)
        self._budget.best_latency = min(self._budget.best_latency, self._best_latency())
