"""Prints a loop nest's scalar expressions as expressions on whole blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from fusionviz.codegen.triton.arithmetic import apply, dot, reduced
from fusionviz.codegen.triton.blocks import (
    Axis,
    BlockValue,
    block_extent,
    converted,
    filled,
    literal,
    widened,
)
from fusionviz.codegen.triton.memory import Pointer, rearranged
from fusionviz.codegen.triton.scope import Indices, Scope
from fusionviz.ir.scalar import Call, Const, Expr, cast
from fusionviz.loopir.affine import Affine
from fusionviz.loopir.nodes import Buffer, Fold, IndexValue, Piecewise, Read, View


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

    def copy(self) -> "Usage":
        return Usage(set(self.loaded), set(self.widened), set(self.carried), set(self.outliving))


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
            case Call(function, operands, dtype):
                return apply(scope, function, [self.value(each, indices) for each in operands], dtype)
            case Fold():
                return self._fold(value, indices)
            case Piecewise():
                return self._piecewise(value, indices)
            case IndexValue(index, dtype):
                found = scope.index(scope.simplified(index, indices))
                if found.literal is not None:
                    return literal(found.literal, dtype)
                # In Triton's interpreter, a loop's variable is a plain integer.
                plain = BlockValue(f"tl.cast({found.text}, tl.{dtype})", dtype=dtype)
                return converted(found, dtype) if found.axes else plain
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
            return self.value(
                source.value, {f"d{at}": each for at, each in enumerate(places)}, is_moved=is_moved
            )
        if (key := (source, places, self._conditions, is_moved)) not in self._reads:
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
        value = rearranged(scope, block, [at[axis].plus(axis.start, -1) for axis in block.axes])
        return scope.named(buffer.name, value) if "tl.gather" in value.text else value

    def _lies_as_read(self, buffer: Buffer, places: Sequence[Affine]) -> bool:
        """Whether each of the buffer's axes is read along an axis of the statement with the same range."""
        scope, used = self._scope, []
        for indices, size, place in zip(buffer.region, buffer.shape, places, strict=True):
            if size > 1:
                own = scope.simplified(indices.start), block_extent(size)
                same = [axis for axis in scope.order if (axis.start, axis.block) == own]
                used.append(next((axis for axis in same if place == Affine(((axis.name, 1),))), None))
        return None not in used and len(set(used)) == len(used)

    def _piecewise(self, value: Piecewise, indices: Indices) -> BlockValue:
        scope, outer = self._scope, self._conditions
        result = self.value(value.fill, indices)
        for conditions, piece in reversed(value.pieces):
            tests = [scope.condition(each, indices) for each in conditions]
            if any(test.literal == 0 for test in tests):
                continue
            inside = scope.named("inside", scope.all_of([test for test in tests if test.literal is None]))
            self._conditions = outer if inside.literal else (*outer, inside)
            result = apply(scope, "where", [inside, self.value(piece, indices), result], value.dtype)
        self._conditions = outer
        return result

    def _fold(self, fold: Fold, indices: Indices) -> BlockValue:
        scope, outer_axes, outer = self._scope, list(self._scope.order), self._conditions
        sizes = [scope.longest(each) for each in fold.over]
        inner, over = scope.open(fold.over, sizes)
        indices = {**indices, **inner}
        guards = scope.guards(fold.over, sizes)
        self._conditions = (*outer, *guards)
        match fold:
            case Fold("sum", Call("mul", operands)) if self.dot_dtype and len(over) == 1 and not guards:
                left, right = (self.value(each, indices, is_moved=True) for each in operands)
                if result := dot(scope, left, right, over[0], self.dot_dtype, self._precision):
                    result = converted(result, fold.dtype)
                else:
                    factors = [converted(each, fold.dtype) for each in (left, right)]
                    result = reduced(scope, "sum", apply(scope, "mul", factors, fold.dtype), over, guards)
            case _:
                result = reduced(scope, fold.combiner, self.value(fold.body, indices), over, guards)
        scope.order, self._conditions = outer_axes, outer
        return result


def _constant(value: Expr) -> float | None:
    """The value of a constant tensor with one element, perhaps after a conversion."""
    match value:
        case Call(_, (inner,)) if value.is_cast:
            return _constant(inner)
        case Read(Buffer(tensor=tensor)):
            return tensor.scalar
    return None
