"""Simplifies index expressions by the ranges of their variables."""

from collections.abc import Mapping
from itertools import accumulate
from math import gcd

from fusionviz.loopir.affine import Affine, VariableBounds, constant, interval


def simplified(index: Affine, bounds: VariableBounds, values: Mapping[str, Affine] = {}) -> Affine:
    """The index with `values` in place of those variables.

    No quotient or remainder in the result has a negative operand, for which Triton would round toward zero.
    """
    result = constant(index.constant)
    for atom, factor in index.terms:
        if isinstance(atom, str):
            result = result.plus(values.get(atom, Affine(((atom, 1),))), factor)
            continue
        left, right = (simplified(each, bounds, values) for each in (atom.left, atom.right))
        if atom.function in ("min", "max"):
            result = result.plus(_extreme(atom.function, left, right, bounds), factor)
        else:
            result = result.plus(_divided(left, right.constant, bounds)[atom.function == "%"], factor)
    return result


def _extreme(function: str, left: Affine, right: Affine, bounds: VariableBounds) -> Affine:
    low, high = interval(left.plus(right, -1), bounds)
    if low < 0 < high:
        return left.apply(function, right)
    return left if (high <= 0) == (function == "min") else right


def _divided(index: Affine, divisor: int, bounds: VariableBounds) -> tuple[Affine, Affine]:
    """The quotient and the remainder."""
    whole = Affine(tuple((atom, factor // divisor) for atom, factor in index.terms if factor % divisor == 0))
    rest = index.plus(whole, -divisor)
    low, high = interval(rest, bounds)
    whole, rest = whole.plus(low // divisor), rest.plus(low // divisor, -divisor)
    if low // divisor == high // divisor:
        return whole, rest
    # If j is under 16, then (16*i + j) // 64 is i // 4.
    terms = sorted(rest.terms, key=lambda term: -abs(term[1]))
    for count, common in enumerate(accumulate((factor for _, factor in terms), gcd, initial=divisor)):
        coarse = Affine(tuple((atom, factor // common) for atom, factor in terms[:count]))
        low, high = interval(rest.plus(coarse, -common), bounds)
        if count and common > 1 and low // common == high // common:
            coarse = coarse.plus(low // common)
            quotient, remainder = _divided(coarse, divisor // common, bounds)
            return whole.plus(quotient), rest.plus(coarse, -common).plus(remainder, common)
    return whole.plus(rest.apply("//", divisor)), rest.apply("%", divisor)
