"""Fits the constants to a fixed pool of tiles, by robust least squares."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares
from threadpoolctl import threadpool_limits

from fusionviz.cost.results import ScheduleCost
from fusionviz.fitting.constants import constants_of, with_constants
from fusionviz.fitting.pool import TilePool
from fusionviz.fitting.timings import MeasuredTime
from fusionviz.ir.hardware import Hardware

_NOISE = 0.15
"""Errors beyond this pull less and less, so that a source's slow kernel does not decide a constant."""
_OFFSET_SECONDS = 1e-4
"""An offset of this size weighs as much as a row that is far off."""
_WIDEST_CHANGE = 1e4
_TRUST_IN_A_FIT = 2.5
"""Constants that were fitted to measurements are held so much more strongly than assumed ones."""
_FAR_OFF = 3
_TRUST_WHEN_FAR_OFF = 0.2
"""A base that misses the typical timing by that factor describes another device, and is hardly held to."""

Floats = NDArray[np.float64]


class FitProblem:
    """The unknowns are the logarithm of each constant's change from the base, and then the offsets."""

    def __init__(
        self,
        rows: Sequence[MeasuredTime],
        costs: Sequence[ScheduleCost],
        base: Hardware,
        kept: Collection[str],
    ) -> None:
        self.pool, self._base = TilePool(rows, costs), base
        self._constants = [each for each in constants_of(base) if each.field not in kept]
        self._seconds = np.array([row.seconds for row in rows])
        self._scales = np.sqrt([row.weight for row in rows])
        self.sources = _offset_sources(rows)
        self._has_source = np.array([[_source(row) == each for each in self.sources] for row in rows], float)
        self._added = np.array(
            [max(row.added for row in rows if _source(row) == each) for each in self.sources]
        )
        self._start = np.array([getattr(base, each.field) for each in self._constants], float)
        self._unknowns = np.zeros(len(self._constants) + len(self.sources))
        is_far_off = abs(np.median(np.log1p(self.errors(base, self.offsets)))) > np.log(_FAR_OFF)
        self._trust = _TRUST_WHEN_FAR_OFF if is_far_off else _TRUST_IN_A_FIT if base.fit else 1

    @property
    def hardware(self) -> Hardware:
        exact = self._hardware(self._unknowns)
        rounded: dict[str, Any] = {
            each.field: float(f"{getattr(exact, each.field):.3g}") for each in self._constants
        }
        return replace(exact, **rounded)

    @property
    def offsets(self) -> Floats:
        return self._offsets(self._unknowns)

    def errors(self, hardware: Hardware, offsets: Floats) -> Floats:
        """For each row, predicted ÷ measured − 1."""
        predicted = self.pool.latencies(hardware) / (hardware.clock_hz or 1) + self._has_source @ offsets
        return np.asarray(predicted / self._seconds - 1)

    def solve(self) -> None:
        self._unknowns = self._fitted(self._unknowns, np.ones(len(self._seconds), bool))

    def held_out_errors(self, groups: NDArray[Any]) -> Floats:
        """Each row's error with constants that were fitted without its group. The offsets stay."""
        errors = np.zeros(len(groups))
        for group in np.unique(groups):
            hardware = self._hardware(self._fitted(0 * self._unknowns, groups != group))
            errors[groups == group] = self.errors(hardware, self.offsets)[groups == group]
        return errors

    def _offsets(self, unknowns: Floats) -> Floats:
        return np.asarray(self._added + unknowns[len(self._start) :] * _OFFSET_SECONDS)

    def _hardware(self, unknowns: Floats) -> Hardware:
        values = self._start * np.exp(unknowns[: len(self._start)])
        limited = np.minimum(values, np.maximum([each.most for each in self._constants], self._start))
        return with_constants(self._base, self._constants, limited)

    def _fitted(self, unknowns: Floats, is_used: NDArray[np.bool_]) -> Floats:
        limits = np.array([(each.least, each.most) for each in self._constants]).T / self._start
        limits = np.log(limits.clip(1 / _WIDEST_CHANGE, _WIDEST_CHANGE))
        # An offset that is roughly known lies between nothing and three times as much.
        room = np.where(self._added > 0, self._added / _OFFSET_SECONDS, np.inf)
        bounds = np.r_[np.minimum(limits[0], 0), -room], np.r_[np.maximum(limits[1], 0), 2 * room]
        stiffness = np.r_[
            [self._trust * each.stiffness for each in self._constants], np.ones(len(self.sources))
        ]

        def residuals(unknowns: Floats, drops_outliers: bool) -> Floats:
            errors = self.errors(self._hardware(unknowns), self._offsets(unknowns))
            return np.concatenate(
                [_softened(errors, drops_outliers) * self._scales * is_used, unknowns * stiffness]
            )

        with threadpool_limits(1):
            # The first loss has one minimum, from which the second cannot stray far.
            for drops_outliers in (False, True):
                unknowns = least_squares(
                    residuals,
                    unknowns,
                    bounds=bounds,
                    method="dogbox",
                    x_scale="jac",
                    max_nfev=50,
                    ftol=1e-4,
                    args=(drops_outliers,),
                ).x
        return unknowns


def _softened(errors: Floats, drops_outliers: bool) -> Floats:
    """Residuals whose squares are Cauchy's loss, or the pseudo-Huber. SciPy's would soften the priors too."""
    if drops_outliers:
        return np.asarray(np.sign(errors) * _NOISE * np.sqrt(np.log1p((errors / _NOISE) ** 2)))
    return np.asarray(errors * np.sqrt(2 / (1 + np.hypot(1, errors / _NOISE))))


def _source(row: MeasuredTime) -> str | None:
    """The name of the row's offset, if it may have one."""
    return None if row.is_exact else f"{row.source} do_bench".strip() if row.added else row.source


def _offset_sources(rows: Sequence[MeasuredTime]) -> list[str]:
    """All sources but the reference, which is the one with most rows timed in a graph, or else most rows.

    A method that is known to add something is never the reference.
    """
    counts = Counter(row.source for row in rows if not (row.is_exact or row.added))
    in_graphs = Counter(row.source for row in rows if row.launch == "graph")
    reference = max(counts, key=lambda source: (in_graphs[source], counts[source]), default=None)
    return [each for each in dict.fromkeys(map(_source, rows)) if each is not None and each != reference]
