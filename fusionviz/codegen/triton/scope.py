"""The body of one `@triton.jit` function while it is printed: its variables, indices and masks."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import prod
from typing import NamedTuple

from fusionviz.codegen.triton.blocks import (
    Axis,
    BlockValue,
    aligned,
    check_size,
    converted,
    literal,
    shape_of,
    tidy,
)
from fusionviz.codegen.triton.names import Identifiers
from fusionviz.loopir.affine import Affine, IndexCall, interval, variable
from fusionviz.loopir.listing import Line, Listing
from fusionviz.loopir.nodes import Cut, Range, Within
from fusionviz.loopir.simplify import decided, greatest, simplified
from fusionviz.tiling.batch import power_of_two

Indices = Mapping[str, Affine]
"""What each of a statement's `d` and `r` variables stands for."""

LANE = " lane"
_LONGEST_OPERAND = 100


class _Level(NamedTuple):
    variable: str
    header: Line | None
    defined: set[str]


class Scope:
    def __init__(self, identifiers: Identifiers, index_dtype: str, ragged: Collection[int]) -> None:
        self._ragged = ragged
        self.listing, self.identifiers, self.index_dtype = Listing(), identifiers, index_dtype
        self.bounds: dict[str, tuple[int, int]] = {}
        self.variables: dict[str, BlockValue] = {}
        """What can stand in an index: the loops' variables, the axes' indices, and indices that were read."""
        self.order: list[Axis] = []
        """The axes of the current statement. Every block in it has its axes in this order."""
        self.tile: dict[str, int] = {}
        """The named sizes of the tiles and the blocks, which the launch passes."""
        self._cuts: dict[str, tuple[int, str]] = {}
        """For a loop's variable, the size of its pieces and that constant's name."""
        self.largest_block = 1
        self.accumulators = 0
        """The results of all the dots. Without matrix units each counts twice, for its factors' registers."""
        self.roundings: dict[int, int] = {}
        """The extents that were rounded up to a power of two."""
        self.dots: list[bool] = []
        """For each `tl.dot`, whether it suits a Hopper GPU's asynchronous matrix instruction."""
        self.checks_indices = False
        self._axes: list[Axis] = []
        self._definitions: dict[str, tuple[str, set[str]]] = {}
        """The text of each axis's indices and of its mask, with the loop variables that it uses."""
        self._levels = [_Level("", None, set())]
        """The function's body, and the loops and branches around the current statement."""

    def assign(self, name: str, text: str) -> None:
        self.listing.add(tidy(f"{name} = {text}"))

    def named(self, stem: str, value: BlockValue) -> BlockValue:
        """Compute the value into a new variable, unless it is a constant or a variable already."""
        if value.literal is not None or value.text.isidentifier():
            return value
        self.assign(name := self.identifiers.new(stem), value.text)
        return value._replace(text=name)

    @contextmanager
    def nested(self, header: str, loop_variable: str = "") -> Iterator[None]:
        """A loop or a branch. In Triton, what it defines ends with it."""
        lines = self.listing.lines
        with self.listing.indented(tidy(f"{header}: pass").removesuffix("\n    pass")):
            self._levels.append(_Level(loop_variable, lines[-1], set()))
            yield
            self._levels.pop()

    def declare(self, name: str, value: BlockValue, low: int, high: int) -> Affine:
        self.variables[name], self.bounds[name] = value, (low, max(low, high))
        return variable(name)

    def cut(self, loop_variable: str, size: int) -> str:
        """Name the size of a loop's pieces."""
        if size == 1:
            return "1"
        if self._cuts.get(loop_variable, (0,))[0] != size:
            stem = f"{'BLOCK' if size == power_of_two(size) else 'TILE'}_{loop_variable.upper()}"
            self._cuts[loop_variable] = size, self.constant(stem, size)
        return self._cuts[loop_variable][1]

    def constant(self, stem: str, value: int) -> str:
        self.tile[name := self.identifiers.index(stem)] = value
        return name

    def may_overhang(self, cut: Cut | None) -> bool:
        """Whether a loop's pieces divide its axis by chance. A further step in its bounds keeps the mask."""
        return bool(cut and cut.extent in self._ragged and cut.size > 1 and cut.extent % cut.size == 0)

    def simplified(self, index: Affine, indices: Mapping[str, Affine] = {}) -> Affine:
        """A quotient that is the same all along a block's axes becomes a scalar."""
        index = simplified(index, self.bounds, indices)
        for atom, factor in index.terms:
            if isinstance(atom, IndexCall) and atom.function in ("//", "%"):
                quotient = self.by_lane(atom.left.apply("//", atom.right))
                if not any(name.endswith(LANE) for name in quotient.variables()) and any(
                    axis.name in set(atom.left.variables()) for axis in self.order
                ):
                    own = (
                        quotient if atom.function == "//" else atom.left.plus(quotient, -atom.right.constant)
                    )
                    index = index.plus(Affine(((atom, 1),)), -factor).plus(own, factor)
        return index

    def by_lane(self, index: Affine) -> Affine:
        """With each axis of the statement as its start plus a variable that ends in `LANE`."""
        bounds = self.bounds | {axis.name + LANE: (0, axis.size - 1) for axis in self.order}
        return simplified(index, bounds, {x.name: x.start.plus(variable(x.name + LANE)) for x in self.order})

    def open(
        self, ranges: Sequence[Range], sizes: Sequence[int]
    ) -> tuple[dict[str, Affine], tuple[Axis, ...]]:
        """Add these ranges to the current statement. One with a single index needs no axis."""
        indices, axes = {}, []
        for each, size in zip(ranges, sizes, strict=True):
            if size > 1:
                axes.append(self._axis(each, size))
                self.order.append(axes[-1])
            indices[each.variable] = variable(axes[-1].name) if size > 1 else self.simplified(each.start)
        return indices, tuple(axes)

    def longest(self, indices: Range) -> int:
        """The greatest length that a range may have."""
        return greatest(self.simplified(indices.stop.plus(indices.start, -1)), self.bounds)

    def _axis(self, indices: Range, size: int) -> Axis:
        """Statements share the axes that have the same range."""
        start, stop = self.simplified(indices.start), self.simplified(indices.stop)
        for axis in self._axes:
            if (axis.start, axis.stop, axis.size) == (start, stop, size) and axis not in self.order:
                return axis
        name, loops = self.identifiers.index(indices.variable), {*start.variables(), *stop.variables()}
        moving = (self._cuts[each] for each in start.variables() if each in self._cuts)
        block = next((text for own, text in moving if own == power_of_two(size)), None)
        block = block or self.constant(f"BLOCK_{name.upper()}", power_of_two(size))
        axis = Axis(name, start, stop, size, "", block)
        lanes = converted(BlockValue(f"tl.arange(0, {block})", dtype="int32"), self.index_dtype).text
        self._definitions[name] = f"{self.index(start).text} + {lanes}" if start != Affine() else lanes, loops
        ends = [
            end for end in _choices(stop, "min") if interval(end.plus(start, -1), self.bounds)[0] < axis.block
        ]
        if ends:
            axis = axis._replace(mask=self.identifiers.new(f"{name}_mask"))
            self._definitions[axis.mask] = f"{name} < {self.index(stop if ends[1:] else ends[0]).text}", loops
        if axis.block > size:
            self.roundings[size] = axis.block
        bounds = interval(start, self.bounds)[0], interval(stop, self.bounds)[1] - 1
        self.declare(name, BlockValue(name, (axis,), self.index_dtype), *bounds)
        self._axes.append(axis)
        return axis

    def _define(self, name: str) -> None:
        """Indices and masks are defined at their first use, outside the loops that do not change them."""
        if name not in self._definitions or any(name in level.defined for level in self._levels):
            return
        (text, loops), levels, lines = self._definitions[name], self._levels, self.listing.lines
        depth = max((at for at, level in enumerate(levels) if level.variable in loops), default=0)
        levels[depth].defined.add(name)
        if depth == len(levels) - 1:
            self.assign(name, text)
            return
        place = next(at for at, line in enumerate(lines) if line is levels[depth + 1].header)
        lines.insert(place, Line("    " * depth + tidy(f"{name} = {text}")))

    def mask(self, axis: Axis) -> BlockValue:
        self._define(axis.name)
        self._define(axis.mask)
        return BlockValue(axis.mask, (axis,), "bool")

    def guards(self, ranges: Sequence[Range], sizes: Sequence[int]) -> list[BlockValue]:
        """For each range of at most one index that is sometimes empty, the condition that it is not."""
        ends = [(each.start, each.stop) for each, size in zip(ranges, sizes, strict=True) if size <= 1]
        lengths = [self.simplified(stop.plus(start, -1)) for start, stop in ends]
        return [
            BlockValue(f"{self.index(length).text} > 0", dtype="bool")
            for length in lengths
            if -greatest(length.times(-1), self.bounds) < 1
        ]

    def combine(self, template: str, operands: Sequence[BlockValue], dtype: str) -> BlockValue:
        """Put operands into a template, each with the axes that it needs to broadcast with the others."""
        axes = tuple(axis for axis in self.order if any(axis in each.axes for each in operands))
        check_size(axes)
        self.largest_block = max(self.largest_block, prod(shape_of(axes)))
        short = [self._shortened(each) for each in operands]
        return BlockValue(template.format(*(aligned(each, axes) for each in short)), axes, dtype)

    def _shortened(self, value: BlockValue) -> BlockValue:
        is_long = len(value.text) > _LONGEST_OPERAND and len(tidy(value.text)) > _LONGEST_OPERAND
        return self.named("part", value) if is_long else value

    def all_of(self, conditions: Sequence[BlockValue]) -> BlockValue:
        if not (conditions := list(dict.fromkeys(conditions))):
            return literal(1)
        return self.combine(" & ".join(["{}"] * len(conditions)), conditions, "bool")

    def index(self, index: Affine) -> BlockValue:
        """A simplified index as an expression."""
        if not index.terms:
            # It is not clamped to its type, since a larger number is to become a formula in the sizes.
            return literal(index.constant, "int64")._replace(dtype=self.index_dtype)
        terms = [
            ("- " if factor < 0 else "+ ") + self._multiple(atom, abs(factor)) for atom, factor in index.terms
        ]
        template = " ".join([*terms, f"{index.constant:+}" if index.constant else ""]).removeprefix("+ ")
        return self.combine(template, [self._atom(atom) for atom, _ in index.terms], self.index_dtype)

    def _multiple(self, atom: str | IndexCall, factor: int) -> str:
        """The template of a term. A loop's variable is multiplied by the name of its pieces' size."""
        if isinstance(atom, str) and atom in self._cuts and factor % self._cuts[atom][0] == 0:
            size, name = self._cuts[atom]
            return f"{{}} * {name}" + (f" * {factor // size}" if factor > size else "")
        return f"{factor} * {{}}" if factor != 1 else "{}"

    def _atom(self, atom: str | IndexCall) -> BlockValue:
        if isinstance(atom, str):
            self._define(atom)
            return self.variables[atom]
        template = (
            f"tl.{atom.function}imum({{}}, {{}})" if atom.function.isalpha() else f"{{}} {atom.function} {{}}"
        )
        return self.combine(template, [self.index(atom.left), self.index(atom.right)], self.index_dtype)

    def condition(self, within: Within, indices: Mapping[str, Affine] = {}) -> BlockValue:
        """It is a constant if the bounds decide it."""
        index, start, stop = self.simplified(within.value, indices), within.start, within.stop
        if (outcome := decided(within._replace(value=index), self.bounds)) is not None:
            return literal(outcome)
        low, high = interval(index, self.bounds)
        if stop == start + 1:
            tests = [f"!= {start}" if within.negated else f"== {start}"]
        else:
            above, below = (">=", "<") if not within.negated else ("<", ">=")
            ends = [(above, start, low < start), (below, stop, high >= stop)]
            tests = [f"{symbol} {end}" for symbol, end, can_fail in ends if can_fail]
        template = (" | " if within.negated else " & ").join(f"({{0}} {test})" for test in tests)
        return self.combine(template, [self.index(index)], "bool")


def _choices(index: Affine, function: str) -> list[Affine]:
    """The indices of which this one is the minimum or the maximum."""
    for atom, factor in index.terms:
        if isinstance(atom, IndexCall) and atom.function == function and factor == 1:
            rest = index.plus(Affine(((atom, 1),)), -1)
            return [*_choices(rest.plus(atom.left), function), *_choices(rest.plus(atom.right), function)]
    return [index]
