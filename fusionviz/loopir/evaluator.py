"""Evaluates a nest's scalar expressions for a whole box of indices at once, with NumPy."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from math import prod
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.lib.stride_tricks import as_strided

from fusionviz.ir.errors import RunError
from fusionviz.ir.scalar import COMBINERS, PRIMITIVES, WRAPS, Call, Scalar
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import Shape
from fusionviz.loopir.affine import Affine
from fusionviz.loopir.nodes import Buffer, Fold, IndexValue, Piecewise, Read, View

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


class Evaluator(ABC):
    """It never looks at tensor values itself. All arithmetic goes through `do`, so it can be recorded."""

    variables: dict[str, int]

    @abstractmethod
    def do(self, function: Callable[..., object], *arguments: object, **keywords: object) -> None:
        """Call the function, now or later."""

    @abstractmethod
    def scratch(self, shape: Shape) -> Array:
        """A contiguous array that is needed only until the end of the current statement."""

    @abstractmethod
    def block(self, buffer: Buffer, box: Box) -> Array:
        """A view of the part of a buffer that holds `box`."""

    def evaluate_into(self, out: Array, value: Scalar, domain: Domain) -> None:
        if (result := self.evaluate(value, domain, out)) is not out:
            self.do(np.copyto, out, result)

    def evaluate(self, value: Scalar, domain: Domain, out: Array | None = None) -> Any:
        """An array or a number. The array may be `out`, if that is given."""
        match value:
            case Read():
                return self._read(value, domain)
            case Call(function, args):
                operands = [self.evaluate(each, domain) for each in args]
                while len(operands) > 2 and function != "where":
                    operands[:2] = [self.apply(function, operands[:2])]
                # The result of a nested call is not needed again, so it can be overwritten.
                spare = [array for each, array in zip(args, operands, strict=False) if isinstance(each, Call)]
                return self.apply(function, operands, out, spare if len(args) == len(operands) else ())
            case Fold():
                return self._fold(value, domain, out)
            case Piecewise():
                return self._piecewise(value, domain)
            case IndexValue(index):
                return index.evaluate(self._grid(domain))
        return value

    def apply(
        self, function: str, operands: Sequence[Any], out: Array | None = None, spare: Sequence[Array] = ()
    ) -> Array:
        if function not in PRIMITIVES:
            raise RunError(f"the arithmetic of a {function} op is not known")
        if out is None:
            shape = np.broadcast(*operands).shape
            out = next((each for each in spare if each.shape == shape), None)
            out = self.scratch(shape) if out is None else out
        self.do(_function(function), *operands, out=out)
        return out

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
                indices.append(self._read(index, domain))
            else:
                positions = np.asarray(index.evaluate(grid))
                box.append(range(int(positions.min()), int(positions.max()) + 1))
                indices.append(positions - box[-1].start)
        block, shape = self._fetch(read.source, box), np.broadcast_shapes(*(each.shape for each in indices))
        if all(isinstance(each, Affine) for each in read.indices):
            positions = np.ravel_multi_index(indices, block.shape).ravel()
            if np.array_equal(positions, np.arange(block.size)):
                return self._reshaped(block, shape)
        self.do(_take, block, indices, out := self.scratch(shape))
        return out

    def _reshaped(self, values: Array, shape: Shape) -> Array:
        try:
            return values.reshape(shape, copy=False)
        except ValueError:  # NumPy needs a copy where a real kernel would only compute addresses.
            self.do(np.copyto, copy := self.scratch(values.shape), values)
            return copy.reshape(shape)

    def _piecewise(self, value: Piecewise, domain: Domain) -> Any:
        parts = []
        for conditions, read in value.pieces:
            part = dict(domain)
            for condition in conditions:
                (name,) = condition.value.variables()
                old = part[name]
                part[name] = range(max(old.start, condition.start), min(old.stop, condition.stop))
            if all(part.values()):
                parts.append((list(part.values()), self._read(read, part)))
        whole = list(domain.values())
        if parts and parts[0][0] == whole:
            return parts[0][1]
        out = self.scratch(tuple(map(len, whole)))
        if sum(prod(map(len, box)) for box, _ in parts) < out.size:
            self.evaluate_into(out, value.fill, domain)
        for box, values in parts:
            self.do(np.copyto, out[crop(box, whole)], values)
        return out

    def _fold(self, fold: Fold, domain: Domain, out: Array | None) -> Array:
        over = {each.variable: each.at(self.variables) for each in fold.over}
        rank, reduced, inner = len(domain), tuple(map(len, over.values())), {**domain, **over}

        def terms(value: Scalar) -> Array:
            values = self.evaluate(value, inner)
            return _broadcast(values, (getattr(values, "shape", ()) or (1,) * rank)[:rank] + reduced)

        match fold:
            case Fold("sum", Call("mul", (left, right))) if left != right:
                return self._contract(terms(left), terms(right), rank, out)
        values, (function, identity) = terms(fold.body), COMBINERS[fold.combiner]
        if out is None or out.shape != values.shape[:rank]:
            out = self.scratch(values.shape[:rank])
        self.do(_function(function).reduce, values, tuple(range(rank, len(inner))), out=out, initial=identity)
        return out

    def _contract(self, left: Array, right: Array, rank: int, out: Array | None) -> Array:
        """The sum of products over the axes from `rank` on, as one call of `np.matmul`."""
        if left.shape[:rank][::-1] > right.shape[:rank][::-1]:  # The last axis should be the columns.
            left, right = right, left
        shape, order, left_order, right_order, batch, m, n, k = _plan_matmul(left.shape, right.shape, rank)
        a = self._reshaped(left.transpose(left_order), (*batch, m, k))
        b = self._reshaped(right.transpose(right_order), (*batch, k, n))
        if out is not None and out.shape == shape and (ordered := out.transpose(order)).flags.c_contiguous:
            self.do(np.matmul, a, b, ordered.reshape(*batch, m, n))
            return out
        self.do(np.matmul, a, b, product := self.scratch((*batch, m, n)))
        inverse = [order.index(axis) for axis in range(rank)]
        return product.reshape([shape[axis] for axis in order]).transpose(inverse)


def _broadcast(values: Any, shape: Shape) -> Array:
    """As `np.broadcast_to`, but quick, and still writable, if the shape is right already."""
    return values if getattr(values, "shape", None) == shape else np.broadcast_to(values, shape)


@lru_cache(maxsize=1024)
def _arrangement(used: tuple[str, ...], domain: tuple[str, ...]) -> tuple[list[int], tuple[Any, ...]] | None:
    """The transpose and the NumPy index that put a block's axes in the domain's order, if they can."""
    order = [used.index(name) for name in domain if name in used]
    fixed = [axis for axis, name in enumerate(used) if not name]
    if len(order) + len(fixed) < len(used):
        return None
    kept = [slice(None) if name in used else None for name in domain]
    return [*fixed, *order], (*[0] * len(fixed), *kept, ...)


class _MatmulPlan(NamedTuple):
    shape: Shape
    order: list[int]
    """The result's axes as the product has them: batch, rows, columns."""
    left_order: list[int]
    right_order: list[int]
    batch: Shape
    m: int
    n: int
    k: int


@lru_cache(maxsize=1024)
def _plan_matmul(left: Shape, right: Shape, rank: int) -> _MatmulPlan:
    columns = [axis for axis in range(rank) if left[axis] == 1]
    rows = [axis for axis in range(rank) if left[axis] > 1 and right[axis] == 1]
    batch = [axis for axis in range(rank) if left[axis] > 1 and right[axis] > 1]
    shape, reduced = tuple(map(max, left[:rank], right[:rank])), range(rank, len(left))
    return _MatmulPlan(
        shape,
        [*batch, *rows, *columns],
        [*batch, *rows, *columns, *reduced],
        [*batch, *rows, *reduced, *columns],
        tuple(shape[axis] for axis in batch),
        prod(shape[axis] for axis in rows),
        prod(shape[axis] for axis in columns),
        prod(left[rank:]),
    )


def _function(name: str) -> Any:
    """A primitive as a function of its operands and of the keyword `out`."""
    if name in WRAPS:
        return partial(_wrap, name == "signed")
    module = scipy.special if name == "erf" else np
    return _where if name == "where" else getattr(module, PRIMITIVES[name].numpy)


def _wrap(is_signed: bool, x: Any, bits: Any, out: Array) -> None:
    count = 2.0**bits
    least, rest = -count / 2 * is_signed, np.nan_to_num(np.fmod(np.trunc(x), count), nan=0)
    np.copyto(out, rest + count * (rest < least) - count * (rest >= least + count))


def _where(condition: Any, if_true: Any, if_false: Any, out: Array) -> None:
    np.copyto(out, np.where(condition, if_true, if_false))


def _take(block: Array, indices: Sequence[Array], out: Array) -> None:
    wrapped = [each.astype(np.int64) % size for each, size in zip(indices, block.shape, strict=True)]
    np.copyto(out, block[tuple(wrapped)])
