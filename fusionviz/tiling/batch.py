"""Arithmetic for one tile, as exact Python integers, or for a batch of candidates, as NumPy arrays."""

from collections.abc import Callable, Sequence
from math import ceil
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import NDArray

Num = Any
"""An integer, or an array with one element for each tile candidate."""


_ONE_LIVE = np.broadcast_to(True, 1)
"""Read-only, since a single tile follows every branch."""


def minimum(a: Num, b: Num) -> Num:
    if type(a) is ndarray or type(b) is ndarray:
        return np.minimum(a, b)
    return a if a < b else b


def maximum(a: Num, b: Num) -> Num:
    if type(a) is ndarray or type(b) is ndarray:
        return np.maximum(a, b)
    return a if a > b else b


def ceil_div(a: Num, b: Num) -> Num:
    return -(-a // b)


def first_of(a: Num) -> Num:
    """The value for the candidate whose branches a batch follows."""
    return a[0] if type(a) is ndarray else a


def nearest(a: Num) -> Num:
    return np.rint(a) if type(a) is ndarray else round(a)


def round_up(a: Num, multiple: int) -> Num:
    return a if multiple == 1 else ceil_div(a, multiple) * multiple


def power_of_two(a: Num) -> Num:
    """The least power of two that is no smaller. A GPU's compiler pads each axis of a block to it."""
    if type(a) is ndarray:
        return np.ldexp(1.0, np.frexp(np.maximum(a, 1) - 1.0)[1])
    return 1 << max(ceil(a) - 1, 0).bit_length()


def tabulated(function: Callable[..., Sequence[int]], *numbers: Num) -> Sequence[Num]:
    """A function of plain integers. In a batch, it is called once for each set of arguments that occurs."""
    if not any(type(each) is ndarray for each in numbers):
        return function(*numbers)
    columns = np.broadcast_arrays(*numbers)
    codes: Num = 0
    for column in (each for each in numbers if type(each) is ndarray):
        codes = codes * len(column) + np.unique(column, return_inverse=True)[1]
    _, firsts, inverse = np.unique(codes, return_index=True, return_inverse=True)
    values = [function(*[int(column[first]) for column in columns]) for first in firsts]
    return list(np.array(values, float)[inverse].T)


class Batch:
    """Lets code with branches price many tile candidates together.

    Every branch follows the first candidate. Those that would have gone the other way are dropped from
    `live`. Their results mean nothing, and the caller prices them in a later pass.
    """

    def __init__(self, count: int | None = None) -> None:
        self.live: NDArray[np.bool_] = _ONE_LIVE if count is None else np.ones(count or 1, dtype=bool)
        self._branches: list[NDArray[np.bool_]] = []
        """Which candidates were still live after each branch."""
        self.one: Num = 1 if count is None else 1.0
        """Products start from this. They can pass 2^63, so a batch holds them as floats."""

    def holds(self, condition: Any) -> bool:
        if type(condition) is not ndarray:
            return bool(condition)
        answer = bool(condition[0])
        self.live = self.live & (condition if answer else ~condition)
        self._branches.append(self.live)
        return answer

    def dropped(self) -> list[NDArray[np.intp]]:
        """The candidates that are no longer live, grouped by the branch at which they left."""
        if self.live.all():
            return []
        followed = np.sum(self._branches, axis=0)
        return [np.flatnonzero(followed == count) for count in sorted(set(followed[~self.live].tolist()))]

    def largest(self, value: Num) -> int:
        return int(value[self.live].max() if type(value) is ndarray else value)
