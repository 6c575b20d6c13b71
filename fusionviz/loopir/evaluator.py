"""Evaluates a nest's scalar expressions for a whole box of indices at once, with NumPy."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import lru_cache, reduce
from math import prod
from types import EllipsisType
from typing import Any

import numpy as np
import scipy
from numpy.lib.stride_tricks import as_strided

from fusionviz.ir.dtypes import converted, exact_matmul
from fusionviz.ir.errors import RunError
from fusionviz.ir.scalar import COMBINERS, PRIMITIVES, Call, Const, Expr, nearest
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import DTYPE_BITS, Shape
from fusionviz.loopir.affine import Affine
from fusionviz.loopir.nodes import Buffer, Fold, IndexValue, Piecewise, Read, View
from fusionviz.ops.view import checked_indices

Box = list[range]
Domain = Mapping[str, range]
"""The indices at which an expression is evaluated. Its value has an axis for each, of length 1 if unused."""
_FIRST = range(1)


def crop(box: Box, within: Box | None = None) -> tuple[slice | EllipsisType, ...]:
    """The NumPy index of `box` in an array that holds `within`, or a whole tensor. It always gives a view.

    A box that starts too early gets an empty slice, where NumPy would count from the end.
    """
    starts = [each.start for each in within] if within else [0] * len(box)
    pairs = zip(box, starts, strict=True)
    return *[slice(each.start - at, each.stop - at if each.start >= at else 0) for each, at in pairs], ...


def apply(function: str, operands: Sequence[Any]) -> Any:
    """A primitive or a cast, on arrays that have the types of its arguments."""
    if function in DTYPE_BITS:
        return converted(operands[0], function)
    if function not in PRIMITIVES:
        raise RunError(f"the arithmetic of a {function} op is not known")
    match function, operands:
        case "quotient", (left, right):
            return np.floor_divide(np.subtract(left, np.fmod(left, right)), right)
        case "pow", (base, exponent) if base.dtype.kind != "f":  # NumPy refuses a negative exponent.
            reciprocal = np.where(np.abs(base) == 1, np.power(base, exponent & 1), 0)
            return np.where(exponent < 0, reciprocal, np.power(base, np.maximum(exponent, 0)))
    ufunc = getattr(scipy.special if function == "erf" else np, PRIMITIVES[function].numpy)
    return ufunc(*operands) if function == "where" or len(operands) == 1 else reduce(ufunc, operands)


class Evaluator(ABC):
    variables: dict[str, int]

    @abstractmethod
    def block(self, buffer: Buffer, box: Box) -> Array:
        """A view of the part of a buffer that holds `box`."""

    def evaluate(self, value: Expr, domain: Domain) -> Any:
        """An array of the expression's type."""
        match value:
            case Read():
                return self._read(value, domain).astype(value.dtype, copy=False)
            case Call(function, args):
                return apply(function, [self.evaluate(each, domain) for each in args])
            case Fold():
                return self._fold(value, domain)
            case Piecewise():
                return self._piecewise(value, domain)
            case IndexValue(index, dtype):
                return np.asarray(index.evaluate(self._grid(domain)), dtype)
        assert isinstance(value, Const)
        return np.asarray(value.value, value.dtype)

    def _grid(self, domain: Domain) -> dict[str, Any]:
        axes = np.ix_(*(np.arange(each.start, each.stop) for each in domain.values()))
        return self.variables | dict(zip(domain, axes, strict=True))

    def _fetch(self, source: Buffer | View, box: Box) -> Array:
        if isinstance(source, Buffer):
            return self.block(source, box)
        values = self.evaluate(source.value, {f"d{axis}": indices for axis, indices in enumerate(box)})
        return _broadcast(values, tuple(map(len, box)))

    def _read(self, read: Read, domain: Domain) -> Array:
        """Indices that are linear in the domain's variables give a view, and need no copy."""
        if read.variables is not None and (arranged := _arrangement(read.variables, tuple(domain))):
            block = self._fetch(read.source, [domain[name] if name else _FIRST for name in read.variables])
            return np.asarray(block.transpose(arranged[0])[arranged[1]])
        box, origin, steps = [], [], []
        for axis, index in enumerate(read.indices):
            if not isinstance(index, Affine):
                return self._gather(read, domain)
            first, below, above = index.constant, 0, 0
            for name, factor in index.terms:
                if not isinstance(name, str):
                    return self._gather(read, domain)
                if (indices := domain.get(name)) is None:
                    first += factor * self.variables[name]
                    continue
                first, spread = first + factor * indices.start, factor * (len(indices) - 1)
                below, above = (below - spread, above) if factor < 0 else (below, above + spread)
                steps.append((name, axis, factor))
            box.append(range(first - below, first + above + 1))
            origin.append(range(first, first + 1))
        block = self._fetch(read.source, box)
        shape, strides = dict.fromkeys(domain, 1), dict.fromkeys(domain, 0)
        for name, axis, factor in steps:
            shape[name] = len(domain[name])
            if shape[name] > 1:  # A step that is never taken may be too long for NumPy.
                strides[name] += factor * block.strides[axis]
        return as_strided(block[crop(origin, box)], tuple(shape.values()), tuple(strides.values()))

    def _gather(self, read: Read, domain: Domain) -> Array:
        """A read through a reshape, or with an index that comes from a tensor."""
        grid, box, indices = self._grid(domain), [], []
        for axis, index in enumerate(read.indices):
            if isinstance(index, Read):
                table = read.source.tensor if isinstance(read.source, Buffer) else read.source
                box.append(range(table.shape[axis]))
                indices.append(checked_indices(table.name, self._read(index, domain), table.shape[axis]))
            else:
                positions = np.asarray(index.evaluate(grid))
                box.append(range(int(positions.min()), int(positions.max()) + 1))
                indices.append(positions - box[-1].start)
        return np.asarray(self._fetch(read.source, box)[tuple(indices)])

    def _piecewise(self, value: Piecewise, domain: Domain) -> Any:
        parts = []
        for conditions, piece in value.pieces:
            part = dict(domain)
            for condition in conditions:
                (name,) = condition.value.variables()
                old = part[name]
                part[name] = range(max(old.start, condition.start), min(old.stop, condition.stop))
            if all(part.values()):
                parts.append((list(part.values()), self.evaluate(piece, part)))
        whole = list(domain.values())
        if parts and parts[0][0] == whole:
            return parts[0][1]
        out = np.full(tuple(map(len, whole)), self.evaluate(value.fill, domain))
        for box, values in parts:
            out[crop(box, whole)] = values
        return out

    def _fold(self, fold: Fold, domain: Domain) -> Any:
        over = {each.variable: each.at(self.variables) for each in fold.over}
        rank, lengths, inner = len(domain), tuple(map(len, over.values())), {**domain, **over}

        def terms(value: Expr) -> Array:
            values = self.evaluate(value, inner)
            return _broadcast(values, (values.shape or (1,) * rank)[:rank] + lengths)

        match fold:
            case Fold("sum", Call("mul", (left, right))) if left != right:
                return _contract(terms(left), terms(right), rank)
        (function, identity), axes = COMBINERS[fold.combiner], tuple(range(rank, len(inner)))
        ufunc = getattr(np, PRIMITIVES[function].numpy)
        return ufunc.reduce(terms(fold.body), axes, fold.dtype, initial=nearest(identity, fold.dtype))


def _contract(left: Array, right: Array, rank: int) -> Any:
    """The sum of products over the axes from `rank` on, as one matmul."""
    if left.shape[:rank][::-1] > right.shape[:rank][::-1]:  # The last axis should be the columns.
        left, right = right, left
    columns = [axis for axis in range(rank) if left.shape[axis] == 1]
    rows = [axis for axis in range(rank) if left.shape[axis] > 1 and right.shape[axis] == 1]
    batch, reduced = [axis for axis in range(rank) if axis not in rows + columns], range(rank, left.ndim)
    order, shape = batch + rows + columns, list(map(max, left.shape, right.shape))
    b, m, n, k = (prod(shape[axis] for axis in group) for group in (batch, rows, columns, reduced))
    product = exact_matmul(
        left.transpose(*order, *reduced).reshape(b, m, k),
        right.transpose(*batch, *rows, *reduced, *columns).reshape(b, k, n),
    )
    return product.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))


def _broadcast(values: Any, shape: Shape) -> Array:
    """As `np.broadcast_to`, but quick, and still writable, if the shape is right already."""
    return values if values.shape == shape else np.broadcast_to(values, shape)


@lru_cache(maxsize=1024)
def _arrangement(used: tuple[str, ...], domain: tuple[str, ...]) -> tuple[list[int], tuple[Any, ...]] | None:
    """The transpose and the NumPy index that put a block's axes in the domain's order, if they can."""
    order = [used.index(name) for name in domain if name in used]
    fixed = [axis for axis, name in enumerate(used) if not name]
    if len(order) + len(fixed) < len(used):
        return None
    kept = [slice(None) if name in used else None for name in domain]
    return [*fixed, *order], (*[0] * len(fixed), *kept, ...)
