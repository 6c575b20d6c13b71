"""An einsum as transposes, reshapes and matmuls."""

import re
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from fusionviz.ir.errors import GraphError
from fusionviz.ops.composite import Emitter, reshaped


class _Term(NamedTuple):
    tensor: str
    letters: str
    """One for each axis. Those of an ellipsis are digits, which count from its end."""


def einsum(emit: Emitter, equation: str, operands: Sequence[str]) -> str:
    """The operands are multiplied from left to right. A diagonal is not covered."""
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = [_term(emit, each, text) for each, text in zip(operands, given.split(","), strict=True)]
    letters = "".join(term.letters for term in terms)
    if not arrow:
        wanted = "..." + "".join(
            sorted(each for each in re.findall("[A-Za-z]", letters) if letters.count(each) == 1)
        )
    wanted = wanted.replace("...", "".join(sorted(set(re.findall(r"\d", letters)), reverse=True)))
    result, *others = terms
    for at, other in enumerate(others, 1):
        result = _product(emit, result, other, wanted + "".join(each.letters for each in others[at:]))
    return _arranged(emit, _summed(emit, result, wanted), wanted)


def _term(emit: Emitter, tensor: str, text: str) -> _Term:
    hidden = len(emit.tensor(tensor).shape) - len(text.replace("...", ""))
    letters = text.replace("...", "".join(map(str, reversed(range(hidden)))))
    if not len(set(letters)) == len(letters) == len(emit.tensor(tensor).shape):
        raise GraphError(f"{text!r} repeats a letter, or does not suit its operand")
    return _Term(tensor, letters)


def _product(emit: Emitter, left: _Term, right: _Term, needed: str) -> _Term:
    left, right = _summed(emit, left, needed + right.letters), _summed(emit, right, needed + left.letters)
    shared = [each for each in left.letters if each in right.letters]
    batch, inner = (
        "".join(each for each in shared if (each in needed) == is_kept) for is_kept in (True, False)
    )
    rows, columns = ("".join(each for each in term.letters if each not in shared) for term in (left, right))
    (a, transpose_a), (b, transpose_b) = (
        _matrices(emit, left, batch, rows, inner),
        _matrices(emit, right, batch, inner, columns),
    )
    if inner:
        product = emit("matmul", a, b, name="product", transpose_a=transpose_a, transpose_b=transpose_b)
    else:
        product = emit("mul", a, b, name="product")
    shape = (*emit.tensor(product).shape[:-2], *_sizes(emit, left, rows), *_sizes(emit, right, columns))
    return _Term(reshaped(emit, product, shape, "axes"), batch + rows + columns)


def _matrices(emit: Emitter, term: _Term, batch: str, rows: str, columns: str) -> tuple[str, bool]:
    """The term as a batch of matrices, and whether those are transposed, which may spare moving the term."""
    if is_transposed := bool(rows and columns) and term.letters == batch + columns + rows:
        rows, columns = columns, rows
    shape = (*_sizes(emit, term, batch), prod(_sizes(emit, term, rows)), prod(_sizes(emit, term, columns)))
    return reshaped(emit, _arranged(emit, term, batch + rows + columns), shape, "matrices"), is_transposed


def _sizes(emit: Emitter, term: _Term, letters: str) -> list[int]:
    return [emit.tensor(term.tensor).shape[term.letters.index(each)] for each in letters]


def _summed(emit: Emitter, term: _Term, needed: str) -> _Term:
    if not (axes := [axis for axis, letter in enumerate(term.letters) if letter not in needed]):
        return term
    total = emit("reduce", term.tensor, name="sum", axes=axes, keepdims=False)
    return _Term(total, "".join(each for each in term.letters if each in needed))


def _arranged(emit: Emitter, term: _Term, letters: str) -> str:
    if letters == term.letters:
        return term.tensor
    return emit("transpose", term.tensor, name="arranged", perm=list(map(term.letters.index, letters)))
