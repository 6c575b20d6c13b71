"""Prints a loop nest's scalar expressions as expressions on whole blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from fusionviz.codegen.triton.arithmetic import apply, dot, integer_quotient, reduced
from fusionviz.codegen.triton.blocks import (
    Axis,
    BlockValue,
    block_extent,
    converted,
    literal,
    widened,
    widest,
)
from fusionviz.codegen.triton.memory import Pointer, rearranged
from fusionviz.codegen.triton.scope import Indices, Scope
from fusionviz.ir.scalar import Call, Scalar
from fusionviz.loopir.affine import Affine
from fusionviz.loopir.nodes import Buffer, Fold, IndexValue, Piecewise, Read, View


@dataclass
class Usage:
    """How buffers turn out to be used. A function is printed again until this no longer grows."""

    loaded: set[Buffer] = field(default_factory=set)
    """The inputs' buffers that are read as they lie. The others are loaded where they are read."""
    widened: set[Buffer] = field(default_factory=set)
    """Those that arithmetic reads. The others keep their tensor's type, for `tl.dot` or a store."""
    carried: dict[Buffer, str] = field(default_factory=dict)
    """Those that a loop or a branch changes, with their types. Triton needs these and their shapes fixed."""
    outliving: set[Buffer] = field(default_factory=set)
    """Those that are read after the loop or the branch that first fills them."""

    def copy(self) -> "Usage":
        return Usage(set(self.loaded), set(self.widened), dict(self.carried), set(self.outliving))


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

    def value(self, value: Scalar, indices: Indices, *, is_moved: bool = False) -> BlockValue:
        """An element that `is_moved` is not computed with, so it may keep a narrow type."""
        scope = self._scope
        match value:
            case Read():
                return self._read(value, indices, is_moved)
            case Call("pow", (base, Read(Buffer(tensor=exponent)))) if exponent.scalar is not None:
                return apply(scope, "pow", [self.value(base, indices), literal(exponent.scalar)])
            case Call("trunc", (Call("div", operands),)):
                left, right = (self.value(each, indices) for each in operands)
                if "float" in widest([left.dtype, right.dtype]):
                    return apply(scope, "trunc", [apply(scope, "div", [left, right])])
                return integer_quotient(scope, left, right)
            case Call(function, operands):
                return apply(scope, function, [self.value(each, indices) for each in operands])
            case Fold():
                return self._fold(value, indices)
            case Piecewise():
                return self._piecewise(value, indices)
            case IndexValue(index):
                found = scope.index(scope.simplified(index, indices))
                if found.axes or found.literal is not None:
                    return found
                # In Triton's interpreter, a loop's variable is a plain integer.
                return found._replace(text=f"tl.cast({found.text}, tl.{found.dtype})")
        assert isinstance(value, int | float)
        return literal(value)

    def wrapped(self, index: BlockValue, extent: int) -> Affine:
        """An index that was computed or read. It wraps around, so that −1 is the last."""
        scope = self._scope
        if index.literal is not None:
            return Affine((), int(index.literal) % extent)
        whole = converted(index, "int64" if "64" in index.dtype + scope.index_dtype else "int32")
        inside = scope.combine(f"({{}} % {extent} + {extent}) % {extent}", [whole], whole.dtype)
        inside = scope.named("index", inside)
        return scope.declare(inside.text, inside, 0, extent - 1)

    def _read(self, read: Read, indices: Indices, is_moved: bool) -> BlockValue:
        scope, source = self._scope, read.source
        shape = source.shape if isinstance(source, View) else source.tensor.shape
        places = tuple(
            scope.simplified(index, indices)
            if isinstance(index, Affine)
            else self.wrapped(self.value(index, indices), shape[axis])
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
            return BlockValue(buffer.name)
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
        for conditions, read in reversed(value.pieces):
            tests = [scope.condition(each, indices) for each in conditions]
            if any(test.literal == 0 for test in tests):
                continue
            inside = scope.named("inside", scope.all_of([test for test in tests if test.literal is None]))
            self._conditions = outer if inside.literal else (*outer, inside)
            result = apply(scope, "where", [inside, self.value(read, indices), result])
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
                result = dot(scope, left, right, over[0], self.dot_dtype, self._precision) or reduced(
                    scope, "sum", apply(scope, "mul", [left, right]), over, guards
                )
            case _:
                result = reduced(scope, fold.combiner, self.value(fold.body, indices), over, guards)
        scope.order, self._conditions = outer_axes, outer
        return result
