"""Times schedules on this machine."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from fusionviz.analysis.comparison import Entry
from fusionviz.cost.results import ScheduleCost
from fusionviz.execute import limits
from fusionviz.execute.compiled import compiled_schedules
from fusionviz.execute.inputs import open_source, starting_values
from fusionviz.fusers.patterns.matcher import matches
from fusionviz.ir.graph import Graph
from fusionviz.ir.progress import Progress
from fusionviz.ir.quantities import NANOSECOND_CLOCK
from fusionviz.project.patterns import Pattern
from fusionviz.project.performance import SpeedUp

ROUNDS = 7


class Timing(NamedTuple):
    """In seconds."""

    predicted: float
    measured: float
    """The median of the rounds."""
    least: float
    most: float

    @classmethod
    def of(cls, cycles: float, cost: ScheduleCost, rounds: Sequence[float]) -> "Timing":
        return cls(
            cycles / (cost.hardware.clock_hz or NANOSECOND_CLOCK), median(rounds), min(rounds), max(rounds)
        )

    @property
    def error(self) -> float:
        """The prediction's signed error, as a share of the measured time."""
        return self.predicted / self.measured - 1


@dataclass(frozen=True)
class Measured:
    cost: ScheduleCost
    total: Timing
    kernels: tuple[Timing, ...]

    def to_json(self) -> dict[str, Any]:
        pairs = zip(self.cost.kernels, self.kernels, strict=True)
        return self.total._asdict() | {
            "kernels": [{"ops": list(each.ops)} | time._asdict() for each, time in pairs]
        }


def measure(
    graph: Graph,
    entries: Mapping[str, Entry],
    *,
    rounds: int = ROUNDS,
    budget: float = limits.BUDGET_SECONDS,
    progress: Progress = lambda share: None,
) -> dict[str, Measured]:
    """Time on one thread. The schedules take turns in each round, so noise affects all alike."""
    limits.check_tileable(graph)
    a_round = sum(limits.compiled_seconds(graph, entry.cost) for entry in entries.values())
    limits.check_budget(a_round * (rounds + 1), budget)
    limits.check_memory(graph, 4 * sum(graph.tensor[name].elements for name in graph.outputs))
    source = open_source(graph, [])
    limits.check_runnable(graph, source)
    values, ready = starting_values(graph, source, 0, []), list[Callable[[], list[float]]]()

    def preparing(share: float) -> None:
        progress((len(ready) + share) / len(entries) / 2)

    for player in compiled_schedules(list(entries.values()), values, source, preparing):
        ready.append(player.play)
        preparing(0)
    times: dict[str, list[list[float]]] = {name: [] for name in entries}
    with threadpool_limits(1):
        for turn in range(rounds + 1):
            for place, (name, play) in enumerate(zip(entries, ready, strict=True), 1):
                times[name].append(play())
                progress((1 + (turn + place / len(entries)) / (rounds + 1)) / 2)
    # The first round touches fresh memory, so it is left out.
    return {name: _summary(entries[name].cost, np.array(each[1:])) for name, each in times.items()}


def _summary(cost: ScheduleCost, times: Any) -> Measured:
    kernels = (
        Timing.of(each.latency, cost, own) for each, own in zip(cost.kernels, times.T.tolist(), strict=True)
    )
    return Measured(cost, Timing.of(cost.latency, cost, times.sum(axis=1).tolist()), tuple(kernels))


class Agreement(NamedTuple):
    rank_correlation: float | None
    """Spearman's. None with fewer than three timings, or if all predictions or all measurements are equal."""
    median_error: float


def agreement(timings: Sequence[Timing]) -> Agreement:
    from scipy.stats import spearmanr  # It takes half a second to import.

    predicted, measured = [each.predicted for each in timings], [each.measured for each in timings]
    can_rank = len(timings) > 2 and len(set(predicted)) > 1 and len(set(measured)) > 1
    correlation = float(spearmanr(predicted, measured).statistic) if can_rank else None
    return Agreement(correlation, median(abs(each.error) for each in timings))


def pattern_speed_ups(
    graph: Graph, results: Mapping[str, Measured], patterns: Sequence[Pattern], device: str
) -> list[SpeedUp]:
    """The speed-up of each kernel that is exactly a pattern's match, over its ops in `results["unfused"]`."""
    unfused = results["unfused"]
    alone = {
        each.ops[0]: time.measured for each, time in zip(unfused.cost.kernels, unfused.kernels, strict=True)
    }
    fused: dict[tuple[str, ...], list[float]] = {}
    for result in results.values():
        for kernel, time in zip(result.cost.kernels, result.kernels, strict=True):
            if len(kernel.ops) > 1:
                fused.setdefault(graph.in_order(kernel.ops), []).append(time.measured)
    largest = max(map(len, fused), default=1)
    found = {
        pattern.name: [
            sum(alone[name] for name in ops) / median(fused[ops])
            for ops in matches(graph, pattern, largest)
            if ops in fused
        ]
        for pattern in patterns
    }
    return [
        SpeedUp(name, device, graph.name, round(median(each), 3) or 0.001, len(each))
        for name, each in found.items()
        if each
    ]
