"""Finds one text for all sizes, given the texts that were printed at several sizes.

The texts may differ only in their numbers, and each number must be a short polynomial in the sizes. So
`384000`, at 1,000 tokens, becomes `384 * tokens`. More texts are given than any polynomial needs, and the
others check it. The printer leaves quotients such as a loop's steps as calls, so that none is guessed here.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import combinations, combinations_with_replacement
from math import prod
from typing import Any, TypeVar

import numpy as np

from fusionviz.loopir.listing import Line

_NUMBER = re.compile(r"(?<![\w.])(\d+(?:\.0)?)(?![\w.])")
_HIGHEST_DEGREE = _MOST_TERMS = 3
_T = TypeVar("_T")


class NoFormulaError(Exception):
    """The texts differ in more than their sizes."""


class Formula(str):
    """Stands for an integer, also inside a tuple that is printed."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


class Formulas:
    def __init__(self, probes: Sequence[Mapping[str, int]]) -> None:
        """`probes` has the sizes of each text, by their identifiers."""
        degrees = range(_HIGHEST_DEGREE, -1, -1)
        self._monomials = [x for degree in degrees for x in combinations_with_replacement(probes[0], degree)]
        self._values = [[prod(map(probe.__getitem__, each)) for each in self._monomials] for probe in probes]
        self._polynomial = cache(self._fitted)

    def unified(self, versions: Sequence[_T]) -> _T:
        """One value for all the probes. It follows tuples, lists and dicts down to texts and numbers."""
        first: Any = versions[0]
        others: Sequence[Any] = versions
        if all(each == first for each in versions):
            return versions[0]
        if any(type(each) is not type(first) for each in versions):
            raise NoFormulaError
        match first:
            case Line(text) if text.lstrip().startswith("#"):
                first = first._replace(text=text.partition(",")[0])  # Its op's attributes hold at one size.
            case int():
                first = Formula(self._polynomial(tuple(others)))
            case str():
                first = self._text(others)
            case dict() if all(each.keys() == first.keys() for each in others):
                first = {key: self.unified([each[key] for each in others]) for key in first}
            case tuple() | list() if all(len(each) == len(first) for each in others):
                parts = [self.unified(each) for each in zip(*others, strict=True)]
                first = getattr(first, "_make", type(first))(parts)
            case frozenset():
                pass  # Only the printer's own names are kept in sets.
            case _:
                raise NoFormulaError
        return first  # type: ignore[no-any-return]

    def _text(self, versions: Sequence[str]) -> str:
        splits = [_NUMBER.split(each) for each in versions]
        if any(each[::2] != splits[0][::2] for each in splits):
            raise NoFormulaError
        parts = splits[0]
        for at, numbers in list(enumerate(zip(*splits, strict=True)))[1::2]:
            if len(set(numbers)) > 1:
                text = self._polynomial(tuple(int(each.removesuffix(".0")) for each in numbers))
                text = f"{_bracketed(text)} * 1.0" if numbers[0].endswith(".0") else text
                stands_alone = re.search(r"[(\[,=:<>] *$", parts[at - 1]) and re.match(
                    r"$|[,)\]:]", parts[at + 1]
                )
                parts[at] = text if stands_alone else _bracketed(text)
        return "".join(parts)

    def _fitted(self, numbers: tuple[int, ...]) -> str:
        """The polynomial with the fewest terms, and with whole coefficients, that gives these numbers."""
        values = np.array(self._values, float)
        for count in range(1, min(_MOST_TERMS, len(numbers) - 1) + 1):
            subsets = np.array(list(combinations(range(len(self._monomials)), count)))
            columns = values[:, subsets].transpose(1, 0, 2)
            scales = columns.max(axis=1, keepdims=True)
            factors = np.rint(np.linalg.pinv(columns / scales) @ np.array(numbers, float) / scales[:, 0])
            is_near = np.isclose(np.einsum("spt,st->sp", columns, factors), numbers, rtol=1e-12).all(axis=1)
            for subset, own in zip(subsets[is_near].tolist(), factors[is_near].tolist(), strict=True):
                terms = list(zip(subset, map(int, own), strict=True))
                if numbers == tuple(sum(row[at] * factor for at, factor in terms) for row in self._values):
                    return self._written(terms)
        raise NoFormulaError

    def _written(self, terms: Sequence[tuple[int, int]]) -> str:
        text = ""
        for at, factor in sorted(terms, key=lambda term: term[1] < 0):
            factors = [str(abs(factor))] * (abs(factor) != 1 or not self._monomials[at])
            text += f" {'-' if factor < 0 else '+'} {' * '.join([*factors, *self._monomials[at]])}"
        return text.removeprefix(" + ").strip()


def _bracketed(text: str) -> str:
    return text if text.isidentifier() else f"({text})"
