"""The strides of index expressions, and their text in C."""

from fusionviz.loopir.affine import Affine, IndexCall


def stride(index: Affine, name: str) -> int | None:
    """How far the index moves for each step of a variable. None if that is not constant."""
    calls = Affine(tuple(term for term in index.terms if not isinstance(term[0], str)))
    return None if name in calls.variables() else dict(index.terms).get(name, 0)


def without(index: Affine, *names: str) -> Affine:
    """The index where these variables, which all have a stride, are 0."""
    return Affine(tuple(term for term in index.terms if term[0] not in names), index.constant)


def index_text(index: Affine) -> str:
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
