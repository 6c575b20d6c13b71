"""Prices schedules over a range of one parameter, and finds where their curves cross."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import combinations, pairwise, product
from math import inf, isclose, sqrt
from typing import NamedTuple

from fusionviz.analysis.comparison import price_entry, run_fuser
from fusionviz.cost.protocol import CostModel
from fusionviz.cost.rules import cost_model
from fusionviz.edits import at_other_sizes
from fusionviz.fusers.fuser import Context
from fusionviz.ir.progress import Progress
from fusionviz.ir.schedule import Schedule
from fusionviz.project.project import Project

ALIKE = " = "
"""Equal schedules share a curve, whose name is their names joined by this text."""

_HALVINGS = 8
_FRONT_FUSERS = ("unfused", "greedy", "inductor")
_FRONT_SEARCH = {"iterations": 400}


class SweepPoint(NamedTuple):
    schedule: str
    value: float
    latency: float
    """In cycles."""
    feasible: bool


class Crossing(NamedTuple):
    value: float
    latency: float
    below: str
    """The schedule that wins below `value`, because it is faster or the only one that fits."""
    above: str


class Sweep(NamedTuple):
    over: str
    points: list[SweepPoint]
    crossings: list[Crossing]
    corners: Sequence[SweepPoint] = ()
    """Extra points just below and above each crossing, so that a chart draws a step there as a step."""


def spaced(least: float, most: float, count: int, *, whole: bool) -> list[float]:
    """`count` values, evenly spaced on a logarithmic scale, or on a linear one if `least` is zero."""
    shares = [step / (count - 1) for step in range(count)]
    values = [least * (most / least) ** share if least else most * share for share in shares]
    return sorted({round(value) if whole else float(f"{value:.6g}") for value in values})


def sweep(
    over: str,
    model_at: Callable[[float], CostModel],
    values: Sequence[float],
    schedules: Mapping[str, Schedule],
    progress: Progress,
    rounded: Callable[[float], float],
    *,
    resizes: bool = False,
) -> Sweep:
    """Price each schedule at each value.

    Only automatic tiles are chosen anew, and equal schedules share one curve. `rounded` returns the nearest
    value that the parameter can take. If the sweep `resizes` the graph, tuned tiles are chosen anew too.
    """
    names: dict[Schedule, list[str]] = {}
    for name, schedule in schedules.items():
        names.setdefault(schedule, []).append(name)
    curves = {ALIKE.join(alike): schedule for schedule, alike in names.items()}
    done = 0.0

    recent_model_at = lru_cache(maxsize=2 * _HALVINGS)(model_at)

    @cache
    def point(name: str, value: float) -> SweepPoint:
        model = recent_model_at(value)
        with model.watched(lambda: progress(done)):
            cost = model.price(at_other_sizes(model, curves[name]) if resizes else curves[name])
        return SweepPoint(name, value, cost.latency, cost.feasible)

    def points_at(values: Sequence[float], start: float, share: float) -> list[SweepPoint]:
        nonlocal done
        for (count, value), name in product(enumerate(values), curves):
            done = start + share * count / len(values)
            point(name, value)
        return [point(name, value) for name in curves for value in values]

    points = points_at(values, 0, 0.6)
    found = [each for pair in combinations(curves, 2) for each in _crossings(point, values, rounded, *pair)]
    corners = {value for low, crossing in found for value in (low, crossing.value)} - set(values)
    crossings = sorted(crossing for _, crossing in found)
    return Sweep(over, points, crossings, points_at(sorted(corners), 0.6, 0.4))


def _crossings(
    point: Callable[[str, float], SweepPoint],
    values: Sequence[float],
    rounded: Callable[[float], float],
    first: str,
    second: str,
) -> Iterator[tuple[float, Crossing]]:
    """Find by bisection where two curves cross.

    Each crossing comes with the last value before it that was priced.
    """

    def leader(value: float) -> str | None:
        one, other = (
            each.latency if each.feasible else inf for each in (point(first, value), point(second, value))
        )
        return None if isclose(one, other) else first if one < other else second

    decided = [(value, name) for value in values if (name := leader(value))]
    for (low, below), (high, above) in pairwise(decided):
        if below == above:
            continue
        for _ in range(_HALVINGS):
            middle = min(max(rounded(sqrt(low * high) or high / 2), low), high)
            low, high = (middle, high) if leader(middle) == below else (low, middle)
        yield low, Crossing(high, point(above, high).latency, below, above)


def front(
    project: Project, capacities: Sequence[float], schedules: Mapping[str, Schedule], progress: Progress
) -> Sweep:
    """The Pareto front of latency against fast memory.

    The candidates are `schedules`, and what a few fusers find at each capacity.
    """
    found: list[tuple[int, float, str]] = []
    for step, capacity in enumerate(capacities):
        hardware = replace(project.hardware, fast_mem_capacity=int(capacity))
        model = cost_model(project.graph, hardware)
        with model.watched(partial(progress, step / len(capacities))):
            entries = [(name, price_entry(model, each)) for name, each in schedules.items()]
            entries += [(name, run_fuser(model, name)) for name in _FRONT_FUSERS]
            context = Context(None, [entry.candidate for _, entry in entries])
            entries.append(("search", run_fuser(model, "search", _FRONT_SEARCH, context)))
        found += [
            (entry.cost.peak_fast_bytes * hardware.cores, entry.cost.latency, name)
            for name, entry in entries
            if entry.cost.feasible
        ]
    points: list[SweepPoint] = []
    for memory, latency, name in sorted(found, key=lambda each: each[:2]):
        if not points or latency < points[-1].latency:
            points.append(SweepPoint(name, memory, latency, True))
    return Sweep("front", points, [])
