"""Simplifies index expressions by the ranges of their variables."""

from collections.abc import Mapping
from itertools import accumulate
from math import gcd

from fusionviz.loopir.affine import Affine, IndexCall, VariableBounds, constant, interval, variable
from fusionviz.loopir.nodes import Within


def simplified(index: Affine, bounds: VariableBounds, values: Mapping[str, Affine] = {}) -> Affine:
    """The index with `values` in place of those variables.

    No quotient or remainder in the result has a negative operand, which Triton and C would round toward zero.
    """
    result = constant(index.constant)
    for atom, factor in index.terms:
        if not isinstance(atom, str):
            left, right = (simplified(each, bounds, values) for each in (atom.left, atom.right))
            if atom.function in ("min", "max"):
                term = _extreme(atom.function, left, right, bounds)
            else:
                term = _divided(left, right.constant, bounds)[atom.function == "%"]
        elif atom in values:
            term = simplified(values[atom], bounds)
        else:
            term = constant(bounds[atom][0]) if bounds[atom][0] == bounds[atom][1] else variable(atom)
        result = result.plus(term, factor)
    return result


def decided(condition: Within, bounds: VariableBounds) -> bool | None:
    """Whether a condition always holds or never does. None if the bounds do not say."""
    (low, high), (_, start, stop, negated) = interval(condition.value, bounds), condition
    is_inside = start <= low and high < stop
    return is_inside != negated if is_inside or high < start or stop <= low else None


def greatest(length: Affine, bounds: VariableBounds) -> int:
    """An upper bound that sees through clamps: it is 8 for `min(8*i + 8, 20) - 8*i`."""
    for atom, factor in length.terms:
        if isinstance(atom, IndexCall) and atom.function in ("min", "max"):
            rest = length.plus(Affine(((atom, 1),)), -factor)
            pick = min if (atom.function == "min") == (factor > 0) else max
            return pick(greatest(rest.plus(each, factor), bounds) for each in atom[1:])
    return interval(length, bounds)[1]


def recombined(offset: Affine, bounds: VariableBounds) -> Affine:
    """Turn `n * (x // n) + x % n` back into `x`, as where a reshape reads memory in order."""
    for atom, factor in reversed(offset.terms):
        if isinstance(atom, IndexCall) and atom.function == "%":
            quotient, _ = _divided(atom.left, atom.right.constant, bounds)
            remainder = atom.left.plus(quotient, -atom.right.constant)
            simpler = offset.plus(Affine(((atom, 1),)), -factor).plus(remainder, factor)
            if divisions(simpler) < divisions(offset):
                return recombined(simpler, bounds)
    return offset


def divisions(index: Affine) -> int:
    calls = [atom for atom, _ in index.terms if isinstance(atom, IndexCall)]
    return sum((call.function in ("//", "%")) + divisions(call.left) for call in calls)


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
    match rest:
        case Affine(((IndexCall("//", inner, first), 1),), 0):
            return whole.plus(_divided(inner, first.constant * divisor, bounds)[0]), rest.apply("%", divisor)
    return whole.plus(rest.apply("//", divisor)), rest.apply("%", divisor)
