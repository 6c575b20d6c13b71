"""Fits the constants by robust least squares, in turns with the automatic choice of tiles."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares
from threadpoolctl import threadpool_limits

from fusionviz.analysis.accuracy import main_kind
from fusionviz.cost.results import ScheduleCost
from fusionviz.fitting.constants import constants_of, with_constants
from fusionviz.fitting.pool import TilePool
from fusionviz.fitting.timings import MeasuredTime
from fusionviz.ir.errors import FusionvizError, HardwareError
from fusionviz.ir.hardware import Fit, Hardware, Residuals
from fusionviz.ir.progress import Progress

_MOST_TURNS = 4
_SETTLED = 0.005
"""The turns end when choosing the tiles anew gains less than this share of the mean row's time."""
_NOISE = 0.15
"""Errors beyond this weigh in proportion and not squared, so that a few slow kernels do not decide a fit."""
_OFFSET_SECONDS = 1e-4
"""An offset of this size weighs as much as a row that is far off."""
_WIDEST_CHANGE = 1e4
_LEAST_OF_A_KIND = 3

_Floats = NDArray[np.float64]


class Calibration(NamedTuple):
    hardware: Hardware
    offsets: dict[str, float]
    """The seconds that each source's method seems to add. They are no part of the hardware."""
    warnings: list[str]


def fit_constants(
    rows: Sequence[MeasuredTime], base: Hardware, name: str, progress: Progress = lambda share: None
) -> Calibration:
    """`base` under this name, with its constants fitted. Those that no row depends on stay as they are."""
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
    problem = _Problem(rows, costs, base)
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
        fit=_summary(name, rows, costs, problem.errors(hardware, problem.offsets)),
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


class _Problem:
    """The unknowns are the logarithm of each constant's change from the base, and then the offsets."""

    def __init__(self, rows: Sequence[MeasuredTime], costs: Sequence[ScheduleCost], base: Hardware) -> None:
        self.pool, self._base, self._constants = TilePool(rows, costs), base, constants_of(base)
        self._seconds = np.array([row.seconds for row in rows])
        self.sources = _offset_sources(rows)
        self._has_source = np.array([[row.source == each for each in self.sources] for row in rows], float)
        self._start = np.array([getattr(base, each.field) for each in self._constants], float)
        self._unknowns = np.zeros(len(self._constants) + len(self.sources))

    @property
    def hardware(self) -> Hardware:
        values = self._start * np.exp(self._unknowns[: len(self._start)])
        limited = with_constants(self._base, self._constants, values)
        rounded: dict[str, Any] = {
            each.field: float(f"{getattr(limited, each.field):.3g}") for each in self._constants
        }
        return replace(limited, **rounded)

    @property
    def offsets(self) -> _Floats:
        return self._unknowns[len(self._start) :] * _OFFSET_SECONDS

    def errors(self, hardware: Hardware, offsets: _Floats) -> _Floats:
        """For each row, predicted ÷ measured − 1."""
        predicted = self.pool.latencies(hardware) / (hardware.clock_hz or 1) + self._has_source @ offsets
        return np.asarray(predicted / self._seconds - 1)

    def solve(self) -> None:
        """Fit to the tiles in the pool."""
        limits = np.array([(each.least, each.most) for each in self._constants]).T / self._start
        limits = np.log(limits.clip(1 / _WIDEST_CHANGE, _WIDEST_CHANGE))
        free = np.full(len(self.sources), np.inf)
        bounds = np.r_[np.minimum(limits[0], 0), -free], np.r_[np.maximum(limits[1], 0), free]
        with threadpool_limits(1):
            self._unknowns = least_squares(
                self._residuals, self._unknowns, bounds=bounds, method="dogbox", x_scale="jac", max_nfev=100
            ).x

    def _residuals(self, unknowns: _Floats) -> _Floats:
        changes, offsets = np.split(unknowns, [len(self._start)])
        values = np.minimum(self._start * np.exp(changes), [each.most for each in self._constants])
        errors = self.errors(with_constants(self._base, self._constants, values), offsets * _OFFSET_SECONDS)
        # This is the pseudo-Huber loss. SciPy's own would soften the pull toward the base too.
        softened = errors * np.sqrt(2 / (1 + np.hypot(1, errors / _NOISE)))
        return np.concatenate([softened, changes * [each.stiffness for each in self._constants], offsets])


def _offset_sources(rows: Sequence[MeasuredTime]) -> list[str]:
    """All sources but the reference, which is the one with most rows timed in a graph, or else most rows."""
    counts = Counter(row.source for row in rows)
    in_graphs = Counter(row.source for row in rows if row.launch == "graph")
    reference = max(counts, key=lambda source: (in_graphs[source], counts[source]))
    return [source for source in counts if source != reference]


def _summary(name: str, rows: Sequence[MeasuredTime], costs: Sequence[ScheduleCost], errors: _Floats) -> Fit:
    kinds = np.array([main_kind(row.graph, cost) for row, cost in zip(rows, costs, strict=True)])
    by_kind = {
        str(kind): _residuals_of(errors[kinds == kind])
        for kind, count in zip(*np.unique(kinds, return_counts=True), strict=True)
        if count >= _LEAST_OF_A_KIND
    }
    return Fit(name, _residuals_of(errors), by_kind)


def _residuals_of(errors: _Floats) -> Residuals:
    median, high = np.quantile(np.abs(errors), [0.5, 0.9]).round(3).tolist()
    return Residuals(len(errors), median, high)
