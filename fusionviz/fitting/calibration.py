"""Fits the constants by robust least squares, in turns with the automatic choice of tiles."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from math import ceil
from typing import NamedTuple

import numpy as np

from fusionviz.analysis.accuracy import main_kind
from fusionviz.cost.results import ScheduleCost
from fusionviz.fitting.constants import constants_of
from fusionviz.fitting.problem import FitProblem, Floats
from fusionviz.fitting.timings import MeasuredTime
from fusionviz.ir.errors import FusionvizError, HardwareError
from fusionviz.ir.fit import Fit, Residuals
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.progress import Progress

_MOST_TURNS = 4
_SETTLED = 0.005
"""The turns end when choosing the tiles anew gains less than this share of the mean row's time."""
_LEAST_OF_A_KIND = 5
_LEAST_KINDS_TO_HOLD_OUT = 3


class Calibration(NamedTuple):
    hardware: Hardware
    offsets: dict[str, float]
    """The seconds that each source's method seems to add. They are no part of the hardware."""
    warnings: list[str]


def fit_constants(
    rows: Sequence[MeasuredTime],
    base: Hardware,
    name: str,
    progress: Progress = lambda share: None,
    kept: Collection[str] = (),
) -> Calibration:
    """`base` under this name, with its constants fitted. Those that no row depends on stay as they are.

    So do those that are `kept`.
    """
    if base.clock_hz is None:
        raise HardwareError(f"{base.name} has no clock, so its prices cannot be fitted to times in seconds")
    costs = _priced(rows, base, progress, 0)
    usable = [at for at, cost in enumerate(costs) if cost.feasible and cost.latency]
    warnings = [
        f"{rows[at].place} is left out: it {'takes no time' if cost.feasible else 'does not fit'}"
        for at, cost in enumerate(costs)
        if not (cost.feasible and cost.latency)
    ]
    if not usable:
        raise FusionvizError(f"no row can be fitted: {warnings[0]}")
    rows, costs = [rows[at] for at in usable], [costs[at] for at in usable]
    problem = FitProblem(rows, costs, base, kept)
    for turn in range(1, _MOST_TURNS + 1):
        problem.solve()
        before = problem.pool.latencies(problem.hardware)
        costs = _priced(rows, problem.hardware, progress, turn)
        problem.pool.add(costs)
        if np.mean(1 - problem.pool.latencies(problem.hardware) / before) < _SETTLED:
            break
    hardware, fitted = problem.hardware, {each.field for each in constants_of(base)}
    hardware = replace(
        hardware,
        name=name,
        assumed=tuple(each for each in base.assumed if each not in fitted),
        fit=_summary(name, rows, costs, problem),
    )
    return Calibration(hardware, dict(zip(problem.sources, problem.offsets.tolist(), strict=True)), warnings)


def _priced(
    rows: Sequence[MeasuredTime], hardware: Hardware, progress: Progress, turn: int
) -> list[ScheduleCost]:
    costs = []
    for at, row in enumerate(rows):
        progress((turn + at / len(rows)) / (_MOST_TURNS + 1))
        costs.append(row.price(hardware))
    return costs


def _summary(
    name: str, rows: Sequence[MeasuredTime], costs: Sequence[ScheduleCost], problem: FitProblem
) -> Fit:
    """Each error is that of a row which was held out: with its whole source, unless that has most rows."""
    kinds = np.array([main_kind(row.graph, cost) for row, cost in zip(rows, costs, strict=True)])
    sources = np.array([row.source for row in rows])
    names, numbers, counts = np.unique(sources, return_inverse=True, return_counts=True)
    halves = len(names) + np.arange(len(rows)) % 2
    errors = problem.held_out_errors(np.where(2 * counts[numbers] > len(rows), halves, numbers))
    overall = residuals_of(errors)
    common = [str(kind) for kind, count in Counter(kinds).items() if count >= _LEAST_OF_A_KIND]
    by_kind = {kind: residuals_of(errors[kinds == kind]) for kind in sorted(common)}
    unseen = None
    if len(common) >= _LEAST_KINDS_TO_HOLD_OUT:
        held_out = problem.held_out_errors(np.where(np.isin(kinds, common), kinds, "rare"))
        mixed = evenly_mixed([held_out[kinds == kind] for kind in sorted(set(kinds))])
        unseen = Residuals(len(rows), max(mixed.median, overall.median), max(mixed.high, overall.high))
    return Fit(name, overall, by_kind, unseen)


def residuals_of(errors: Floats) -> Residuals:
    """Among few errors, nine in ten of those to come lie below a later rank than the 90th percentile."""
    sizes = np.sort(np.abs(errors))
    high = sizes[min(ceil(0.9 * (len(sizes) + 1)), len(sizes)) - 1]
    return Residuals(len(sizes), round(float(np.median(sizes)), 3), round(float(high), 3))


def evenly_mixed(groups: Sequence[Floats]) -> Residuals:
    """The errors of a group that is picked by chance. A large group weighs no more than a small one."""
    weights = np.concatenate([np.full(len(each), 1 / len(each)) for each in groups])
    sizes = np.abs(np.concatenate(groups))
    median, high = np.quantile(sizes, [0.5, 0.9], weights=weights, method="inverted_cdf").round(3).tolist()
    return Residuals(len(sizes), median, high)
