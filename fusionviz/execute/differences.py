"""How far one result is from another."""

from math import isfinite

import numpy as np

from fusionviz.ir.source import Array

_LEAST_SCALE = 1e-3
"""Errors are relative to a tensor's largest value, or to this, so that rounding near zero passes."""


def differences(found: Array, expected: Array) -> Array:
    """For each element, as a share of the largest finite expected value. Equal infinities and NaNs agree."""
    found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    with np.errstate(all="ignore"):
        gaps, scale = np.abs(found - expected), np.abs(expected).max(initial=_LEAST_SCALE)
        if not isfinite(gaps.max(initial=0)):
            is_same = (found == expected) | (np.isnan(found) & np.isnan(expected))
            gaps = np.where(is_same, 0, np.where(np.isnan(gaps), np.inf, gaps))
            scale = np.abs(expected).max(initial=_LEAST_SCALE, where=np.isfinite(expected))
        return np.asarray(gaps / scale)


def error_between(found: Array, expected: Array) -> float:
    """The largest of the `differences`. It is infinite for another shape."""
    is_alike = np.shape(found) == np.shape(expected)
    return float(differences(found, expected).max(initial=0)) if is_alike else np.inf


def exact_error(found: Array, expected: Array) -> float:
    """For integers, which must be equal however large they are."""
    return 0.0 if np.array_equal(found, expected) else np.inf
