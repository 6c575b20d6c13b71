"""Lowers one op: its index map becomes index expressions, and its formula becomes statements."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod

from fusionviz.ir.dtypes import register_type
from fusionviz.ir.formulas import as_element
from fusionviz.ir.index_map import Gathered, GroupedChannel, Index, IndexMap, Layout, result_indices
from fusionviz.ir.op import Op
from fusionviz.ir.scalar import (
    Call,
    Expr,
    Inside,
    Let,
    Operand,
    Position,
    Previous,
    Reduce,
    call,
    cast,
    common_type,
    identity,
    nearest,
    parts,
    where,
)
from fusionviz.ir.tensor import Shape, Tensor
from fusionviz.loopir.affine import Affine, constant, row_major, variable
from fusionviz.loopir.names import Declarations
from fusionviz.loopir.nodes import (
    Accumulate,
    Assign,
    Buffer,
    Fold,
    For,
    IndexValue,
    MemorySpace,
    Piecewise,
    Range,
    Read,
    Statement,
    View,
    Within,
)
from fusionviz.tiling.reshape import axis_groups


class OperandReads:
    """How an op reads its operands, from the buffers and views that serve it."""

    def __init__(
        self, declarations: Declarations, op: Op, index_map: IndexMap, operands: Sequence[Tensor]
    ) -> None:
        self.declarations, self.op, self.index_map = declarations, op, index_map
        self._shapes, self._types = [each.shape for each in operands], [each.dtype for each in operands]
        self.sources: list[Buffer | View | None] = [None] * len(operands)
        """None for an operand of which nothing is read."""
        self.is_gathered = False
        """Whether the first source already holds the rows that the gather picks."""

    def indices(self, position: int) -> tuple[Affine | Read, ...]:
        shape, mapped = self._shapes[position], self.index_map.operands[position]
        if mapped is Layout.RESHAPED:
            return _reshaped_indices(self.op.result.shape, shape)
        if isinstance(mapped, Layout) or (self.is_gathered and position == 0):
            mapped = result_indices(len(self.op.result.shape))
        return tuple(map(self._index, mapped))

    def gathered_indices(self, through: Sequence[Index]) -> tuple[Affine | Read, ...]:
        """Where a gather's element lies in the tensor behind its table, a view with these indices."""
        own = self.indices(0)
        pairs = ((own[each.axis or 0], each) for each in through)
        return tuple(
            at.times(by.stride).plus(by.offset) if isinstance(at, Affine) else at for at, by in pairs
        )

    def read(self, position: int, fill: Expr) -> Expr:
        """An operand's element, in the type of `fill`. One that can be padding is read through a view."""
        if (source := self.sources[position]) is None:
            return fill
        if axes := self._overhanging_axes(position):
            shape = self._shapes[position]
            conditions = tuple(Within(variable(f"d{axis}"), 0, shape[axis]) for axis in axes)
            padded = Piecewise(((conditions, cast(Read(source, _element(len(shape))), fill.dtype)),), fill)
            source = self.declarations.view(self.op, padded, shape, "input")
        return cast(Read(source, self.indices(position)), fill.dtype)

    def inside(self, position: int, margins: Sequence[tuple[int, int]]) -> Expr:
        conditions: list[Expr] = []
        for axis in self._overhanging_axes(position):
            index, (before, after) = self.indices(position)[axis], margins[axis] if margins else (0, 0)
            assert isinstance(index, Affine)
            value, extent = IndexValue(index, "int64"), self._shapes[position][axis]
            conditions += [value >= -before, value < extent + after]
        return call("and", *conditions) if conditions else cast(True, "bool")

    def place_in_image(self) -> Affine:
        return row_major(
            [each for each in self.indices(0)[2:] if isinstance(each, Affine)], self._shapes[0][2:]
        )

    def view_value(self) -> Expr:
        """The element `d0, d1, ...` of a view op's result."""
        pieces, dtype = [], self.op.result.dtype
        for position, source in enumerate(self.sources):
            mapped, shape = self.index_map.operands[position], self._shapes[position]
            conditions = tuple(
                Within(variable(f"d{axis}"), -index.offset, shape[axis] - index.offset)
                for axis, index in enumerate(mapped if isinstance(mapped, tuple) else ())
                if isinstance(index, Index) and index.padded and shape[axis] < self.op.result.shape[axis]
            )
            if source is not None:
                read: Expr = Read(source, self.indices(position))
                is_kept = self._types[position] == dtype
                pieces.append((conditions, read if is_kept else as_element(read, dtype)))
        if len(pieces) == 1 and not pieces[0][0]:
            return pieces[0][1]
        fill = nearest(self.op.parameters.get("value", 0), dtype)
        return Piecewise(tuple(pieces), cast(fill, register_type(dtype)))

    def scattered_indices(self) -> tuple[Expr, ...]:
        """Where a scatter writes its element `d0, d1, ...`."""
        places: list[Expr] = [IndexValue(each, "int64") for each in _element(len(self.op.result.shape))]
        for position, axis in enumerate(self.op.attrs["axes"], 2):
            index = self.read(position, cast(0, "int64"))
            places[axis] = index + places[axis] if self.op.attrs["consecutive"] else index
            if self.op.parameters["circular"]:
                places[axis] = call("fmod", places[axis], self._shapes[0][axis])
        return tuple(places)

    def _index(self, index: Index | GroupedChannel | Gathered) -> Affine | Read:
        if isinstance(index, Gathered):
            assert self.sources[1] is not None
            return Read(self.sources[1], self.indices(1))
        if isinstance(index, GroupedChannel):  # With one filter in each group, no loop over groups is needed.
            return variable("d1" if index.filters == 1 else "g0").times(index.channels).plus(variable("r0"))
        value = constant(index.offset)
        if index.axis is not None:
            value = value.plus(variable(f"d{index.axis}"), index.stride)
        if index.reduction is not None:
            value = value.plus(variable(f"r{index.reduction}"), index.dilation)
        return value

    def _overhanging_axes(self, position: int) -> list[int]:
        """The axes on which some window reaches outside the operand."""
        mapped = self.index_map.operands[position]
        last = {f"d{axis}": size - 1 for axis, size in enumerate(self.op.result.shape)}
        last |= {f"r{axis}": size - 1 for axis, size in enumerate(self.index_map.reductions)}
        return [
            axis
            for axis, index in enumerate(mapped if isinstance(mapped, tuple) else ())
            if isinstance(index, Index) and index.padded and isinstance(value := self._index(index), Affine)
            if index.offset < 0 or value.evaluate(last) >= self._shapes[position][axis]
        ]


class FormulaLowering:
    """Turns an op's formula into the body of a `Produce`: a statement for each `Reduce` and `Let`."""

    def __init__(
        self,
        reads: OperandReads,
        target: Buffer,
        slices: Sequence[tuple[Range, int]] = (),
        *,
        in_steps: bool = False,
        known: Mapping[Expr, Read] = {},
    ) -> None:
        """`slices` has the current range of each reduction axis, with its largest length.

        `in_steps` says that loops step through those ranges. `known` has what an earlier pass has reduced.
        """
        self._reads, self._target, self._in_steps, index_map = reads, target, in_steps, reads.index_map
        self._axes = [*zip(target.region, target.shape, strict=True), *slices]
        rows = [target.region[axis] for axis in sorted(index_map.normalized)]
        self._over = (*(each for each, _ in slices), *rows)
        indices = index_map.operands[0] if isinstance(index_map.operands[0], tuple) else ()
        self._group_size = next((each.filters for each in indices if isinstance(each, GroupedChannel)), 1)
        self._target_is_free = not index_map.normalized
        self._lowered = dict[Expr, Read](known)
        self._partial: dict[str, Expr] = {}
        """The value of `Previous`, by the reduction's name."""
        # The statements before the loops, in the innermost loop, and after the loops.
        self.before: list[Statement] = []
        self.step: list[Statement] = []
        self.after: list[Statement] = []

    def assign(self, formula: Expr) -> None:
        """Add the statements that leave the formula's value in the target."""
        result = self._lower(formula, in_reduction=False)
        if result != read_of(self._target):
            self.after.append(Assign(self._target, result))

    def reduced(self, reduce: Expr) -> Read:
        """Add the statements of one reduction. Returns where its value is after the loops."""
        self._lower(reduce, in_reduction=False)
        return self._lowered[reduce]

    def _lower(self, value: Expr, *, in_reduction: bool) -> Expr:
        if value in self._lowered:
            return self._lowered[value]
        match value:
            case Call():
                return value.mapped(lambda each: self._lower(each, in_reduction=in_reduction))
            case Operand(position, dtype, fill):
                return self._reads.read(position, self._lower(cast(fill, dtype), in_reduction=in_reduction))
            case Inside(position, margins):
                return self._reads.inside(position, margins)
            case Position(dtype, in_image=True):
                return IndexValue(self._reads.place_in_image(), dtype)
            case Position(dtype):
                indices = [variable(each.variable) for each in self._over]
                return IndexValue(row_major(indices, self._reads.index_map.reductions), dtype)
            case Previous(name):
                return self._partial[name]
            case Let(name, named):
                lowered = self._lower(named, in_reduction=in_reduction)
                buffer = self._temporary(name, value.dtype, set(_variables(lowered)))
                place = self.after if self._in_steps and not in_reduction else self.step
                place.append(Assign(buffer, lowered))
                self._lowered[value] = read_of(buffer)
            case Reduce():
                self._lowered[value] = self._reduce(value, in_reduction)
        return self._lowered.get(value, value)

    def _reduce(self, reduce: Reduce, is_nested: bool) -> Read:
        name, dtype, start = reduce.name, reduce.dtype, identity(reduce.combiner, reduce.dtype)
        is_outermost, self._target_is_free = self._target_is_free and not is_nested, False
        is_accumulated = self._in_steps or self._group_size > 1
        everywhere = {each.variable for each in self._target.region}
        old = None
        if Previous(name, dtype) in parts(reduce.body):
            old = self._temporary(f"old_{name}", dtype, everywhere) if is_accumulated else None
            self._partial[name] = read_of(old) if old else start
        fold = Fold(reduce.combiner, self._lower(reduce.body, in_reduction=True), self._over)
        if reduce.is_count:
            lengths = [IndexValue(each.stop.plus(each.start, -1), dtype) for each in self._over]
            fold = Fold("sum", call("mul", *lengths) if lengths[1:] else (*lengths, fold.body)[0], ())
        free = set(_variables(fold.body)) - {each.variable for each in self._over}
        if is_outermost and dtype == self._target.dtype:  # It accumulates in the result's own buffer.
            buffer = self._target
        else:
            buffer = self._temporary(name, dtype, everywhere if is_outermost else free & everywhere)
        if not is_accumulated:
            self._partial[name] = start
            self.step.append(Assign(buffer, fold))
            return read_of(buffer)
        self.before.append(Assign(buffer, start))
        self._partial[name] = read_of(buffer)
        if reduce.rescale is not None:
            self.step.append(Assign(buffer, self._lower(cast(reduce.rescale, dtype), in_reduction=True)))
        elif is_nested or old:  # The reduction around this one will need the old value in order to rescale.
            old = old or self._temporary(f"old_{name}", dtype, {each.variable for each in buffer.region})
            self.step.append(Assign(old, read_of(buffer)))
            self._partial[name] = read_of(old)
        self.step.append(self._accumulate(buffer, fold))
        return read_of(buffer)

    def _accumulate(self, buffer: Buffer, fold: Fold) -> Statement:
        """For a grouped convolution, this loops over the groups that the buffer's filters belong to."""
        if (size := self._group_size) == 1:
            return Accumulate(buffer, fold)
        filters, first = buffer.region[1], variable("g0").times(size)
        groups = Range("g0", filters.start.apply("//", size), filters.stop.plus(size - 1).apply("//", size))
        only = Range("d1", first.apply("max", filters.start), first.plus(size).apply("min", filters.stop))
        return For(groups, (Accumulate(buffer, fold, only),))

    def _temporary(self, name: str, dtype: str, variables: set[str]) -> Buffer:
        axes = [axis for axis in self._axes if axis[0].variable in variables]
        region, shape = tuple(each for each, _ in axes), tuple(size for _, size in axes)
        return self._reads.declarations.buffer(
            self._target.tensor, name, MemorySpace.REGISTERS, region, shape, dtype
        )


def band_value(mask: Tensor) -> Expr:
    """The element `d0, d1, ...` of a causal or sliding-window mask."""
    assert mask.band is not None
    (lower, upper, inside, outside), (row, column) = mask.band, _element(len(mask.shape))[-2:]
    distance = IndexValue(column.plus(row, -1), common_type(max(mask.shape[-2:])))
    tests = [*([] if lower is None else [distance >= lower]), *([] if upper is None else [distance <= upper])]
    dtype = register_type(mask.dtype)
    first, second = (cast(nearest(each, mask.dtype), dtype) for each in (inside, outside))
    if not tests:
        return first
    return cast(where(tests[0] if len(tests) == 1 else call("and", *tests), first, second), dtype)


def _element(rank: int) -> tuple[Affine, ...]:
    """`d0, d1, ...`"""
    return tuple(variable(f"d{axis}") for axis in range(rank))


def read_of(buffer: Buffer) -> Read:
    return Read(buffer, tuple(variable(each.variable) for each in buffer.region))


def _variables(value: Expr | Affine) -> Iterator[str]:
    match value:
        case Affine():
            yield from value.variables()
        case IndexValue(index):
            yield from index.variables()
        case Read(_, inner) | Call(_, inner):
            for part in inner:
                yield from _variables(part)


def _reshaped_indices(shape: Shape, source: Shape) -> tuple[Affine, ...]:
    indices = [Affine()] * len(source)
    for axes, source_axes in axis_groups(shape, source):
        position = row_major([variable(f"d{axis}") for axis in axes], [shape[axis] for axis in axes])
        for place, axis in enumerate(source_axes):
            index = position.apply("//", prod(source[each] for each in source_axes[place + 1 :]))
            indices[axis] = index.apply("%", source[axis]) if place else index
    return tuple(indices)
