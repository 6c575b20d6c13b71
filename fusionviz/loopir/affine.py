"""Integer expressions in the loop variables, for bounds and indices."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

from fusionviz.tiling.batch import maximum, minimum

_FUNCTIONS: dict[str, Callable[[Any, int], Any]] = {
    "min": minimum,
    "max": maximum,
    "//": operator.floordiv,
    "%": operator.mod,
}


class IndexCall(NamedTuple):
    function: str
    """One of "min", "max", "//" and "%"."""
    left: "Affine"
    right: "Affine"

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        return _FUNCTIONS[self.function](self.left.evaluate(values), self.right.evaluate(values))


class Affine(NamedTuple):
    """A constant plus whole multiples of variables and of `IndexCall`s, such as `128*i0 + r1 - 1`."""

    terms: tuple[tuple[str | IndexCall, int], ...] = ()
    constant: int = 0

    def plus(self, other: "Affine | int", times: int = 1) -> "Affine":
        """`self + times * other`"""
        other = Affine((), other) if isinstance(other, int) else other
        terms = dict(self.terms)
        for atom, factor in other.terms:
            terms[atom] = terms.get(atom, 0) + times * factor
        nonzero = tuple((atom, factor) for atom, factor in terms.items() if factor)
        return Affine(nonzero, self.constant + times * other.constant)

    def times(self, factor: int) -> "Affine":
        return Affine().plus(self, factor)

    def apply(self, function: str, other: "Affine | int") -> "Affine":
        """The minimum, maximum, quotient or remainder. It is folded where that is possible."""
        other = Affine((), other) if isinstance(other, int) else other
        if not (self.terms or other.terms):
            return Affine((), _FUNCTIONS[function](self.constant, other.constant))
        if function == "//" and other == Affine((), 1):
            return self
        return Affine(((IndexCall(function, self, other), 1),))

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        """The variables' values are integers, or NumPy arrays of them."""
        total = self.constant
        for atom, factor in self.terms:
            total = total + factor * (values[atom] if isinstance(atom, str) else atom.evaluate(values))
        return total

    def variables(self) -> Iterator[str]:
        for atom, _ in self.terms:
            yield from (atom,) if isinstance(atom, str) else (*atom.left.variables(), *atom.right.variables())


def variable(name: str) -> Affine:
    return Affine(((name, 1),))


def constant(value: int) -> Affine:
    return Affine((), value)


def row_major(indices: Sequence[Affine], shape: Sequence[int]) -> Affine:
    """The position of an element in a flat array."""
    position = Affine()
    for axis, index in enumerate(indices):
        position = position.plus(index, prod(shape[axis + 1 :]))
    return position


VariableBounds = Mapping[str, tuple[int, int]]
"""The least and the greatest value of each variable."""


def interval(index: Affine, bounds: VariableBounds) -> tuple[int, int]:
    """Bounds on the value. They need not be tight."""
    low = high = index.constant
    for atom, factor in index.terms:
        least, most = bounds[atom] if isinstance(atom, str) else _call_interval(atom, bounds)
        low, high = low + min(least * factor, most * factor), high + max(least * factor, most * factor)
    return low, high


def _call_interval(call: IndexCall, bounds: VariableBounds) -> tuple[int, int]:
    if call.function == "%":
        return 0, call.right.constant - 1
    ends = zip(interval(call.left, bounds), interval(call.right, bounds), strict=True)
    low, high = (constant(left).apply(call.function, right).constant for left, right in ends)
    return low, high
