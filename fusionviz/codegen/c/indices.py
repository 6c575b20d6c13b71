"""Arithmetic on index expressions: substitution, simplification by the variables' bounds, and printing."""

from collections.abc import Mapping

from fusionviz.loopir.affine import Affine, IndexCall, VariableBounds, constant, interval


def greatest(length: Affine, bounds: VariableBounds) -> int:
    """An upper bound that sees through clamps: it is 8 for `min(8*i + 8, 20) - 8*i`."""
    for atom, factor in length.terms:
        if isinstance(atom, IndexCall) and atom.function == ("min" if factor > 0 else "max"):
            rest = length.plus(Affine(((atom, 1),)), -factor)
            return min(greatest(rest.plus(each, factor), bounds) for each in atom[1:])
    return interval(length, bounds)[1]


def substituted(index: Affine, values: Mapping[str, Affine], bounds: VariableBounds) -> Affine:
    """The index with these values for some variables, and without the calls that the bounds decide."""
    total = constant(index.constant)
    for atom, factor in index.terms:
        if isinstance(atom, IndexCall):
            left, right = (substituted(each, values, bounds) for each in atom[1:])
            total = total.plus(_applied(atom.function, left, right, bounds), factor)
        elif atom in values:
            total = total.plus(substituted(values[atom], {}, bounds), factor)
        else:
            low, high = bounds[atom]
            total = total.plus(constant(low) if low == high else Affine(((atom, 1),)), factor)
    return total


def _applied(function: str, left: Affine, right: Affine, bounds: VariableBounds) -> Affine:
    if function in ("min", "max"):
        low, high = interval(left.plus(right, -1), bounds)
        if low >= 0 or high <= 0:
            return left if (high <= 0) == (function == "min") else right
        return left.apply(function, right)
    divisor = right.constant
    quotient = Affine(tuple((atom, by // divisor) for atom, by in left.terms if by % divisor == 0))
    rest = left.plus(quotient, -divisor)
    low, high = (end // divisor for end in interval(rest, bounds))
    if low != high:
        return left.apply(function, right)
    return quotient.plus(low) if function == "//" else rest.plus(-low * divisor)


def recombined(offset: Affine, bounds: VariableBounds) -> Affine:
    """Turn `n * (x // n) + x % n` back into `x`, as where a reshape reads memory in order."""
    for atom, factor in reversed(offset.terms):
        if isinstance(atom, IndexCall) and atom.function == "%":
            quotient = _quotient(atom.left, atom.right.constant, bounds)
            remainder = atom.left.plus(quotient, -atom.right.constant)
            simpler = offset.plus(Affine(((atom, 1),)), -factor).plus(remainder, factor)
            if _divisions(simpler) < _divisions(offset):
                return recombined(simpler, bounds)
    return offset


def _quotient(value: Affine, divisor: int, bounds: VariableBounds) -> Affine:
    match value:
        case Affine(((IndexCall("//", inner, first), 1),), 0):
            return _applied("//", inner, first.times(divisor), bounds)
    return _applied("//", value, constant(divisor), bounds)


def _divisions(index: Affine) -> int:
    calls = [atom for atom, _ in index.terms if isinstance(atom, IndexCall)]
    return sum((call.function in ("//", "%")) + _divisions(call.left) for call in calls)


def stride(index: Affine, name: str) -> int | None:
    """How far the index moves for each step of a variable. None if that is not constant."""
    calls = Affine(tuple(term for term in index.terms if not isinstance(term[0], str)))
    return None if name in calls.variables() else dict(index.terms).get(name, 0)


def without(index: Affine, *names: str) -> Affine:
    """The index where these variables, which all have a stride, are 0."""
    return Affine(tuple(term for term in index.terms if term[0] not in names), index.constant)


def index_text(index: Affine) -> str:
    """C's division rounds toward zero. A dividend is negative only in the end of a loop that has no steps."""
    is_alone = not index.constant and [factor for _, factor in index.terms] == [1]
    parts = [
        f"{'' if factor == 1 else '-' if factor == -1 else f'{factor}*'}{_atom_text(atom, is_alone)}"
        for atom, factor in sorted(index.terms, key=lambda term: term[1] < 0)
    ]
    if index.constant or not parts:
        is_first = index.constant > 0 and all(factor < 0 for _, factor in index.terms)
        parts.insert(0 if is_first else len(parts), str(index.constant))
    return " + ".join(parts).replace("+ -", "- ")


def _atom_text(atom: str | IndexCall, is_alone: bool) -> str:
    if isinstance(atom, str):
        return atom
    left, right = index_text(atom.left), index_text(atom.right)
    if atom.function.isalpha():
        return f"{atom.function}_i64({left}, {right})"
    text = f"{left if left.isalnum() else f'({left})'} {atom.function[0]} {right}"
    return text if is_alone else f"({text})"
