"""Holds prices against measured times, in the measures for which the project has targets."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy.stats import spearmanr

from fusionviz.analysis.accuracy import expected_error
from tests.support.measured import PROFILES, PublicTime

_PROFILE_TARGETS = {"h100": (0.15, 0.2), "mi300x": (0.25, 0.3)}
"""How far a model's total may be off, and its kernels at the median."""


class Score(NamedTuple):
    row: PublicTime
    seconds: float
    band: float | None
    """The error within which nine prices in ten are said to lie."""

    @property
    def error(self):
        return abs(self.seconds / self.row.seconds - 1)


def scored(rows, device_of, offsets=None):
    """`offsets` has, by device and source, the seconds that a method of timing adds."""
    scores = []
    for row in rows:
        cost = row.price(device_of(row.gpu))
        added = 0 if row.is_exact else (offsets or {}).get(row.gpu, {}).get(row.source, 0)
        band = expected_error(row.graph, cost) if row.can_be_fitted else None
        scores.append(Score(row, row.predicted_seconds(cost) + added, band and band.high))
    return scores


def median_error(scores):
    return np.median(np.repeat([each.error for each in scores], [each.row.count for each in scores]))


def total_ratio(scores):
    counts = [each.row.count for each in scores]
    return np.dot(counts, [each.seconds for each in scores]) / np.dot(
        counts, [each.row.seconds for each in scores]
    )


def speed_up_errors(scores):
    """The median error of the pairs' speed-ups, and their rank correlation."""
    pairs = defaultdict(dict)
    for each in scores:
        pairs[each.row.pair][each.row.is_unfused] = each.seconds, each.row.seconds
    both = [pair for name, pair in pairs.items() if name and len(pair) == 2]
    predicted, measured = np.transpose([np.divide(pair[True], pair[False]) for pair in both])
    return np.median(np.abs(predicted / measured - 1)), spearmanr(predicted, measured).statistic


def share_in_band(scores):
    return np.mean([each.error <= each.band for each in scores if each.band is not None])


def targets(scores):
    """Each measure with its result, its target, and whether that is met."""
    tables = defaultdict(list)
    for each in scores:
        tables[each.row.table].append(each)

    def at_most(what, error, most):
        return what, f"{error:.1%}", f"{100 * most:g}%", error <= most

    for name in PROFILES:
        ratio, (off, most) = total_ratio(tables[name]), _PROFILE_TARGETS[name.partition("-")[0]]
        yield (
            f"Profile {name}, price ÷ measured",
            f"{ratio:.2f}",
            f"{1 - off} to {1 + off}",
            abs(ratio - 1) <= off,
        )
        yield at_most("Its kernels, median error", median_error(tables[name]), most)
    yield at_most("Whole models, median error", median_error(tables["models"]), 0.15)
    yield at_most("Language models on several GPUs, median error", median_error(tables["several GPUs"]), 0.2)
    yield at_most("Collectives, median error", median_error(tables["collectives"]), 0.15)
    yield at_most("First set of kernels, median error", median_error(tables["first"]), 0.115)
    yield at_most("Wider set of kernels, median error", median_error(wider := tables["kernels"]), 0.15)
    families = {each.row.family for each in wider}
    worst, family = max(
        (median_error([each for each in wider if each.row.family == name]), name) for name in families
    )
    yield at_most(f"Its worst family, `{family}`", worst, 0.25)
    for what, table in (("compiling or fusing", "pairs"), ("the first set", "first")):
        error, correlation = speed_up_errors(tables[table])
        yield at_most(f"Speed-ups of {what}, median error", error, 0.15)
        yield "Their rank correlation", f"{correlation:.2f}", "0.8", correlation >= 0.8
    share = share_in_band(scores)
    yield "Timings inside the band for nine in ten", f"{share:.0%}", "80%", share >= 0.8
