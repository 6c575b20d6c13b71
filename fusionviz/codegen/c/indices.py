"""The strides of index expressions, and their text in C."""

from fusionviz.loopir.affine import Affine
from fusionviz.loopir.printer import printed_index


def stride(index: Affine, name: str) -> int | None:
    """How far the index moves for each step of a variable. None if that is not constant."""
    calls = Affine(tuple(term for term in index.terms if not isinstance(term[0], str)))
    return None if name in calls.variables() else dict(index.terms).get(name, 0)


def without(index: Affine, *names: str) -> Affine:
    """The index where these variables, which all have a stride, are 0."""
    return Affine(tuple(term for term in index.terms if term[0] not in names), index.constant)


def index_text(index: Affine) -> str:
    return printed_index(index, {"min": "min_i64", "max": "max_i64", "//": "/"})
