"""Prints a loop nest's scalar expressions as expressions on whole blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from fusionviz.codegen.triton.arithmetic import apply, reduced
from fusionviz.codegen.triton.blocks import (
    Axis,
    BlockValue,
    converted,
    filled,
    literal,
    widened,
)
from fusionviz.codegen.triton.memory import Pointer, gathered, in_order, load_any
from fusionviz.codegen.triton.products import Dot, dot
from fusionviz.codegen.triton.scope import Indices, Scope
from fusionviz.ir.scalar import Call, Const, Expr, cast
from fusionviz.loopir.affine import Affine
from fusionviz.loopir.nodes import Buffer, Fold, IndexValue, Piecewise, Read, View
from fusionviz.tiling.batch import power_of_two


@dataclass
class Usage:
    """How buffers turn out to be used. A function is printed again until this no longer grows."""

    loaded: set[Buffer] = field(default_factory=set)
    """The inputs' buffers that are read as they lie. The others are loaded where they are read."""
    widened: set[Buffer] = field(default_factory=set)
    """Those that arithmetic reads. The others keep their tensor's type, for `tl.dot` or a store."""
    carried: set[Buffer] = field(default_factory=set)
    """Those that a loop or a branch changes. Triton needs their types and shapes fixed."""
    outliving: set[Buffer] = field(default_factory=set)
    """Those that are read after the loop or the branch that first fills them."""
    multiplied: set[Buffer] = field(default_factory=set)
    """The inputs' buffers that a Hopper GPU can multiply straight from shared memory."""
    joined: dict[Buffer, tuple[tuple[int, ...], ...]] = field(default_factory=dict)
    """The accumulators that are kept in the shape of their `tl.dot`, with the axes that each of its joins."""

    def copy(self) -> "Usage":
        return Usage(**{name: each.copy() for name, each in vars(self).items()})


class Expressions:
    def __init__(
        self, scope: Scope, usage: Usage, pointer: Callable[[Buffer], Pointer], precision: str
    ) -> None:
        self._scope, self._usage, self._pointer, self._precision = scope, usage, pointer, precision
        self.blocks: dict[Buffer, BlockValue] = {}
        """The buffers that are filled here. A block lacks the axes along which it does not change."""
        self.axes: dict[Buffer, tuple[Axis, ...]] = {}
        """All the axes of each buffer that are longer than one."""
        self.origins: dict[Buffer, Buffer] = {}
        """For an input's buffer, the whole tensor."""
        self.definitions: dict[Buffer, Expr] = {}
        """The formulas of the buffers that are filled once, and with no reduction."""
        self.scaled: set[Buffer] = set()
        """The results that are float8 values times the scales of their blocks."""
        self._factors: list[Buffer] = []
        self._gathers = 0
        """How often a block of several axes has had to be gathered from."""
        self.was_loaded: set[Buffer] = set()
        self.dot_dtype: str | None = None
        """The type in which the current op multiplies, if it is a matmul."""
        self._reads: dict[tuple[object, ...], BlockValue] = {}
        self._conditions: tuple[BlockValue, ...] = ()
        """Only where these hold are the indices of a load in bounds."""

    def start_statement(self, guards: Sequence[BlockValue]) -> None:
        self._reads, self._conditions = {}, tuple(guards)

    def value(self, value: Expr, indices: Indices, *, is_moved: bool = False) -> BlockValue:
        """An element that `is_moved` is not computed with, so it may keep a narrow type."""
        scope = self._scope
        match value:
            case Read():
                block = self._read(value, indices, is_moved)
                return block if is_moved else converted(block, value.dtype)
            case Call("pow", (base, exponent), dtype) if (number := _constant(exponent)) is not None:
                return apply(scope, "pow", [self.value(base, indices), literal(number, dtype)], dtype)
            case Call("float8", (inner,)) if is_moved:
                return converted(self.value(inner, indices), "float8")
            case Call(function, operands, dtype):
                return apply(scope, function, [self.value(each, indices) for each in operands], dtype)
            case Fold():
                found = self.fold(value, indices, {})
                return converted(found.value, value.dtype) if isinstance(found, Dot) else found
            case Piecewise():
                return self._piecewise(value, indices, is_moved)
            case IndexValue(index, dtype):
                place = scope.index(scope.simplified(index, indices))
                if place.literal is not None:
                    return literal(place.literal, dtype)
                # In Triton's interpreter, a loop's variable is a plain integer.
                plain = BlockValue(f"tl.cast({place.text}, tl.{dtype})", dtype=dtype)
                return converted(place, dtype) if place.axes else plain
        assert isinstance(value, Const)
        return literal(value.value, value.dtype)

    def checked(self, value: Expr, indices: Indices, extent: int) -> Affine:
        """An index that was computed or read. −1 is the last, and one out of range stops the kernel."""
        scope, index = self._scope, self.value(cast(value, "int64"), indices)
        if index.literal is not None and -extent <= index.literal < extent:
            return Affine((), int(index.literal) % extent)
        is_used = scope.all_of([*(scope.mask(axis) for axis in index.axes if axis.mask), *self._conditions])
        operands = [each if each.literal is None else filled(each, ()) for each in (index, is_used)]
        inside = scope.combine(f"_checked({{}}, {extent}, {{}})", operands, "int64")
        inside, scope.checks_indices = scope.named("index", converted(inside, scope.index_dtype)), True
        return scope.declare(inside.text, inside, 0, extent - 1)

    def _read(self, read: Read, indices: Indices, is_moved: bool) -> BlockValue:
        scope, source = self._scope, read.source
        shape = source.shape if isinstance(source, View) else source.tensor.shape
        places = tuple(
            scope.simplified(index, indices)
            if isinstance(index, Affine)
            else self.checked(index, indices, shape[axis])
            for axis, index in enumerate(read.indices)
        )
        if isinstance(source, View):
            return self.value(source.value, _element(places), is_moved=is_moved)
        if (key := (source, places, self._conditions, is_moved)) not in self._reads:
            with scope.listing.about(source.tensor.name):
                self._reads[key] = self._elements(source, places, is_moved)
        return self._reads[key]

    def _elements(self, buffer: Buffer, places: Sequence[Affine], is_moved: bool) -> BlockValue:
        scope, whole = self._scope, buffer if buffer.storage else self.origins.get(buffer)
        if whole is buffer or (whole and not self._lies_as_read(buffer, places)):
            value = self._pointer(whole).load(places, self._conditions)
            return (
                value if whole is buffer else scope.named(buffer.name, value if is_moved else widened(value))
            )
        if whole:
            self._usage.loaded.add(buffer)
            self._factors.append(buffer)
        if not is_moved:
            self._usage.widened.add(buffer)
        if (block := self.blocks.get(buffer)) is None:
            # What is printed now is thrown away, since the usage has grown.
            self._usage.outliving.update([buffer] if not whole or buffer in self.was_loaded else [])
            return BlockValue(buffer.name, dtype=buffer.dtype)
        if not block.axes:
            return block
        long = [place for place, size in zip(places, buffer.shape, strict=True) if size > 1]
        at = dict(zip(self.axes[buffer], long, strict=True))
        own = [at[axis].plus(axis.start, -1) for axis in block.axes]
        if found := in_order(scope, block, own):
            return found
        # Computing the elements again is far cheaper than moving them between threads.
        if definition := self.definitions.get(buffer):
            at_places = {each.variable: place for each, place in zip(buffer.region, places, strict=True)}
            gathers, again = self._gathers, self.value(definition, at_places, is_moved=is_moved)
            if self._gathers == gathers:
                return scope.named(buffer.name, again)
        self._gathers += len(block.axes) > 1
        return scope.named(buffer.name, gathered(scope, block, own))

    def _lies_as_read(self, buffer: Buffer, places: Sequence[Affine]) -> bool:
        """Whether each of the buffer's axes is read along an axis of the statement with the same range."""
        scope, used = self._scope, []
        for indices, size, place in zip(buffer.region, buffer.shape, places, strict=True):
            if size > 1:
                own = scope.simplified(indices.start), power_of_two(size)
                same = [axis for axis in scope.order if (axis.start, axis.block) == own]
                used.append(next((axis for axis in same if place == Affine(((axis.name, 1),))), None))
        return None not in used and len(set(used)) == len(used)

    def _piecewise(self, value: Piecewise, indices: Indices, is_moved: bool) -> BlockValue:
        scope, outer, pieces = self._scope, self._conditions, []
        for conditions, piece in value.pieces:
            tests = [scope.condition(each, indices) for each in conditions]
            if all(test.literal != 0 for test in tests):
                inside = scope.named("inside", scope.all_of([test for test in tests if test.literal is None]))
                pieces.append((inside, outer if inside.literal else (*outer, inside), piece))
        result = self.value(value.fill, indices)
        sources = [(*source, own) for _, own, piece in pieces if (source := self._source(piece, indices))]
        if (
            pieces
            and len(sources) == len(pieces)
            and result.literal == 0
            and (load := load_any(scope, sources))
        ):
            return load if is_moved else widened(load)
        for inside, self._conditions, piece in reversed(pieces):
            result = apply(scope, "where", [inside, self.value(piece, indices), result], value.dtype)
        self._conditions = outer
        return result

    def _source(self, value: Expr, indices: Indices) -> tuple[Pointer, list[Affine]] | None:
        """Where a value lies, if it is an element of an input."""
        if not isinstance(value, Read):
            return None
        places = [self._scope.simplified(each, indices) for each in value.indices if isinstance(each, Affine)]
        if len(places) < len(value.indices):
            return None
        if isinstance(value.source, View):
            return self._source(value.source.value, _element(places))
        return (self._pointer(self.origins[value.source]), places) if value.source in self.origins else None

    def leaves(self, value: Expr, *, through_formulas: bool) -> set[Buffer]:
        """The buffers that a value reads, looking through views, and perhaps through `definitions` too."""
        follow = partial(self.leaves, through_formulas=through_formulas)
        match value:
            case Read(View() as view):
                return follow(view.value)
            case Read(Buffer() as source):
                is_followed = through_formulas and source in self.definitions
                return follow(self.definitions[source]) if is_followed else {source}
            case Call(_, operands):
                return set().union(*map(follow, operands))
            case Piecewise(pieces):
                return set().union(*(follow(piece) for _, piece in pieces))
        return set()

    def fold(self, fold: Fold, indices: Indices, derived: Indices) -> BlockValue | Dot:
        """`derived` has the variables that follow from those of the fold's ranges."""
        scope, outer_axes, outer = self._scope, list(self._scope.order), self._conditions
        sizes = [scope.longest(each) for each in fold.over]
        inner, over = scope.open(fold.over, sizes)
        indices = {**indices, **inner, **{name: scope.simplified(x, inner) for name, x in derived.items()}}
        guards = scope.guards(fold.over, sizes)
        self._conditions = (*outer, *guards)
        match fold:
            case Fold(_, Call(_, operands)) if (
                is_product(fold) and self.dot_dtype and len(over) == 1 and not guards
            ):
                result = self._product(operands, indices, over[0], fold.dtype)
            case _:
                result = reduced(scope, fold.combiner, self.value(fold.body, indices), over, guards)
        scope.order, self._conditions = outer_axes, outer
        return result

    def _product(
        self, operands: Sequence[Expr], indices: Indices, depth: Axis, dtype: str
    ) -> BlockValue | Dot:
        assert self.dot_dtype
        scope, self._factors = self._scope, []
        unscaled = [self._unscaled(each, indices, depth) for each in operands]
        scales = [each[1] for each in unscaled if each] if all(unscaled) else []
        left, right = (
            each[0] if scales and each else self.value(operand, indices, is_moved=True)
            for operand, each in zip(operands, unscaled, strict=True)
        )
        if product := dot(scope, left, right, depth, self.dot_dtype, self._precision):
            self._usage.multiplied.update(self._factors if product.is_asynchronous else ())
            if not scales:
                return product
            total = converted(product.value, dtype)
        else:
            terms = apply(scope, "mul", [converted(each, dtype) for each in (left, right)], dtype)
            total = reduced(scope, "sum", terms, [depth], [])
        return apply(scope, "mul", [total, *scales], dtype) if scales else total

    def _unscaled(self, value: Expr, indices: Indices, depth: Axis) -> tuple[BlockValue, BlockValue] | None:
        """A factor's float8 values, and their scales if each holds for all of the depth."""
        match value:
            case Read(source, places) if isinstance(source, View) or source in self.scaled:
                inner = source.value if isinstance(source, View) else self.definitions[source]
                own = [self._scope.simplified(x, indices) for x in places if isinstance(x, Affine)]
                return self._unscaled(inner, _element(own), depth) if len(own) == len(places) else None
            case Call("mul", (Call("sub", (values, Const(0))), scales)):
                factors = self.value(values, indices, is_moved=True), self.value(scales, indices)
                return None if depth in factors[1].axes else factors
        return None


def is_product(fold: Fold) -> bool:
    return fold.combiner == "sum" and isinstance(fold.body, Call) and fold.body.function == "mul"


def _element(places: Sequence[Affine]) -> Indices:
    return {f"d{axis}": each for axis, each in enumerate(places)}


def _constant(value: Expr) -> float | None:
    """The value of a constant tensor with one element, perhaps after a conversion."""
    match value:
        case Call(_, (inner,)) if value.is_cast:
            return _constant(inner)
        case Read(Buffer(tensor=tensor)):
            return tensor.scalar
    return None
