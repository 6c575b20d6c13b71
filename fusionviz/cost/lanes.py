"""Arithmetic that serves one tile (Python integers, exact) or many at once (NumPy, a lane for each)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Num = Any
"""An integer, or an array with one for each tile candidate."""


def least(a: Num, b: Num) -> Num:
    if type(a) is np.ndarray or type(b) is np.ndarray:
        return np.minimum(a, b)
    return a if a < b else b


def most(a: Num, b: Num) -> Num:
    if type(a) is np.ndarray or type(b) is np.ndarray:
        return np.maximum(a, b)
    return a if a > b else b


def ceil_div(a: Num, b: Num) -> Num:
    return -(-a // b)


def nearest(a: Num) -> Num:
    return np.rint(a) if type(a) is np.ndarray else round(a)


def round_up(a: Num, multiple: int) -> Num:
    return a if multiple == 1 else ceil_div(a, multiple) * multiple


class Lanes:
    """Lets code with branches run on many candidates.

    Every branch follows the first candidate. Those that would have gone the other way drop out of
    `live`: their results mean nothing, and the caller runs them again.
    """

    def __init__(self, count: int | None = None) -> None:
        self.live: NDArray[np.bool_] = np.ones(count or 1, dtype=bool)
        self.one: Num = 1 if count is None else 1.0
        """Totals start from this: they can pass 2^63, so arrays carry them as floats."""

    def holds(self, condition: Any) -> bool:
        if type(condition) is not np.ndarray:
            return bool(condition)
        answer = bool(condition[0])
        self.live &= condition if answer else ~condition
        return answer

    def largest(self, value: Num) -> int:
        return int(value[self.live].max() if type(value) is np.ndarray else value)
