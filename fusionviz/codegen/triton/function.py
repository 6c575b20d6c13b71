"""Prints one tile loop of a nest as a `@triton.jit` function. Each program of its grid runs one tile."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from math import nan, prod
from typing import NamedTuple

from fusionviz.codegen.triton.arithmetic import apply
from fusionviz.codegen.triton.blocks import (
    Axis,
    BlockValue,
    converted,
    filled,
    joined_shape,
    literal,
    reshaped,
    separated,
    triton_type,
)
from fusionviz.codegen.triton.dtypes import StoredTypes
from fusionviz.codegen.triton.expressions import Expressions, Usage, is_product
from fusionviz.codegen.triton.grid import find_tile, programs, step_count
from fusionviz.codegen.triton.memory import Argument, Pointer
from fusionviz.codegen.triton.names import Identifiers, comment
from fusionviz.codegen.triton.products import Dot
from fusionviz.codegen.triton.pruning import pruned, words
from fusionviz.codegen.triton.scope import Indices, Scope
from fusionviz.codegen.triton.steps import SteppedFold, deepest_dot, in_steps
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.scalar import COMBINERS, Call, Expr, call, identity, where
from fusionviz.loopir.affine import Affine, constant, interval, variable
from fusionviz.loopir.compute import read_of
from fusionviz.loopir.grid import grid_of
from fusionviz.loopir.listing import Line
from fusionviz.loopir.nodes import (
    Accumulate,
    Assign,
    Block,
    Buffer,
    BufferLoad,
    BufferStore,
    Fold,
    For,
    If,
    IndexValue,
    LoopNest,
    Produce,
    Read,
    Scatter,
    Stage,
    Statement,
    TileBody,
    statements,
)
from fusionviz.loopir.printer import describe
from fusionviz.loopir.scopes import SPLIT
from fusionviz.tiling.batch import power_of_two

_LARGEST_FOR_FOUR_WARPS = 128 * 64
_LARGEST_ROUNDED_TO_FLOAT8 = 464
"""Half-way from the largest float8, which is 448, to the next number that its bits would give."""

_Simple = BufferLoad | BufferStore | Scatter | Assign | Accumulate


class Target(NamedTuple):
    """What the code depends on, apart from the nest."""

    types: StoredTypes
    hardware: Hardware
    caches: Collection[str]
    """The tensors that have room to grow."""
    index_dtype: str
    sizes: Collection[str]
    """The identifiers of the file's sizes."""
    ragged: Collection[int]
    """The extents that stand for a size, and so may be any number."""


class JitFunction(NamedTuple):
    body: list[Line]
    arguments: dict[str, Argument]
    """By its parameters' names."""
    tile: dict[str, int]
    """Its other parameters, which are constants."""
    programs: str
    warps: int
    stages: str
    checks_indices: bool
    names: frozenset[str]
    """Its variables, whose names come from those of the tensors."""


class Printed(NamedTuple):
    function: JitFunction
    largest_block: int
    roundings: Mapping[int, int]


def jit_functions(nest: LoopNest, target: Target) -> list[Printed]:
    """One for each tile loop. No two have a variable in common, so that they can be joined."""
    found: list[Printed] = []
    earlier: Block = ()
    own: Block = ()
    for statement in nest.body:
        if isinstance(statement, BufferLoad) and statement.target.storage:
            continue  # The host copies whole tensors.
        own += statement.body if isinstance(statement, TileBody) else (statement,)
        if isinstance(statement, For | TileBody):
            taken = {name for x in found[nest.is_split :] for name in (*x.function.names, *x.function.tile)}
            if (printed := _function(earlier, own, target, taken)).function.arguments:
                found.append(printed)
            earlier, own = earlier + own, ()
    return found


def _function(earlier: Block, own: Block, target: Target, taken: Collection[str]) -> Printed:
    """A buffer that was filled ahead of an earlier tile loop is filled again."""
    usage, borrowed = Usage(), set[Buffer]()
    while True:
        block = (*(each for each in earlier if borrowed & _filled((each,))), *own)
        known = usage.copy()
        function = _Printer(usage, target, taken).function(block)
        if missing := usage.outliving - _filled(block):
            assert missing <= _filled(earlier)
            usage, borrowed = Usage(), borrowed | missing
        elif (usage.loaded, usage.outliving) != (known.loaded, known.outliving):
            usage = Usage(loaded=usage.loaded, outliving=usage.outliving)  # Some blocks were stand-ins.
        elif usage == known:
            return function


def _filled(block: Block) -> set[Buffer]:
    return {each.target for each in statements(block) if isinstance(each, BufferLoad | Assign)}


class _Printer:
    def __init__(self, usage: Usage, target: Target, taken: Collection[str]) -> None:
        self._usage, self._target, self._scope = (
            usage,
            target,
            Scope(Identifiers([*target.sizes, *taken]), target.index_dtype, target.ragged),
        )
        precision = "tf32" if target.hardware.tf32 else "ieee"
        self._expressions = Expressions(self._scope, usage, self._pointer, precision)
        self._pointers: dict[Buffer, Pointer] = {}
        self._names: dict[Buffer, str] = {}
        self._outside: set[Buffer] = set()
        """The buffers that were filled before the current loop or branch."""
        self._parallel: set[str] = set()
        self._producing: Produce | None = None
        self._taken = {*target.sizes, *taken}

    def function(self, block: Block) -> Printed:
        scope, usage, grid = self._scope, self._usage, grid_of(block)
        self._parallel = {each.range.variable for each in grid.loops}
        find_tile(scope, grid, self._target.hardware.tile_group)
        for buffer in sorted(usage.outliving, key=lambda buffer: buffer.name):
            usage.carried.add(buffer)
            shape = [power_of_two(size) for size in buffer.shape if size > 1]
            shape = [prod(shape[at] for at in group) for group in usage.joined.get(buffer, ())] or shape
            with scope.listing.about(buffer.tensor.name):
                scope.assign(self._name(buffer), f"tl.zeros({shape}, {triton_type(buffer.dtype)})")
        self._block(block)
        pointers, count = self._pointers.values(), programs(scope, grid)
        strides = [
            Line(f"{x}: tl.constexpr = {size}") for each in pointers for x, size in each.strides.items()
        ]
        used = words([*(body := pruned([*strides, *scope.listing.lines])), Line(count)])
        arguments = {name: x for each in pointers for name, x in each.arguments.items() if name in used}
        used.update(name for each in arguments.values() for name in each.block)
        tile = {name: size for name, size in scope.tile.items() if name in used}
        names = frozenset(
            name for name in scope.identifiers.taken & used if name not in self._taken and not name.isupper()
        )
        warps = 8 if max(scope.largest_block, scope.accumulators) > _LARGEST_FOR_FOUR_WARPS else 4
        function = JitFunction(
            body, arguments, tile, count, warps, self._stages(), scope.checks_indices, names
        )
        return Printed(function, scope.largest_block, scope.roundings)

    def _stages(self) -> str:
        """Triton keeps one stage in registers, unless a Hopper GPU multiplies straight from shared memory."""
        copies, dots = self._target.hardware.pipeline_stages, self._scope.dots
        if not dots:
            return str(copies)
        return f"{copies} + BEFORE_HOPPER" if any(dots) else str(copies + 1)

    def _block(self, block: Block) -> None:
        for statement in block:
            self._scope.order = []
            self._statement(statement)

    def _statement(self, statement: Statement) -> None:
        scope = self._scope
        match statement:
            case TileBody(body):
                self._block(body)
            case For(steps, body) if steps.variable in self._parallel:
                self._block(body)
            case For(_, body):
                with self._loop(statement):
                    self._block(body)
            case If(conditions, body):
                tests = [scope.condition(each) for each in conditions]
                if not (unknown := [test for test in tests if test.literal != 1]):
                    self._block(body)
                    return
                with self._nested(f"if {scope.all_of(unknown).text}"):
                    self._block(body)
            case Produce(_, op, body, stage):
                outer, self._producing = self._producing, statement
                with scope.listing.about(op.name):
                    scope.listing.add(comment(f"{describe(op)}; {stage}" if stage else describe(op)))
                    self._block(body)
                self._producing = outer
            case Assign(target, Fold() as fold) if self._in_steps(fold, "step"):
                self._block((Assign(target, identity(fold.combiner, fold.dtype)), Accumulate(target, fold)))
            case Accumulate(target, fold, only) if self._in_steps(fold, "step"):
                cut = self._in_steps(fold, scope.identifiers.new("step"))
                assert cut
                with self._loop(For(cut.loop, ())):
                    self._simple(Accumulate(target, cut.fold, only), cut.derived)
            case _:
                self._simple(statement, {})

    def _in_steps(self, fold: Fold, variable: str) -> SteppedFold | None:
        assert self._producing
        produce, target, deepest = self._producing, self._target, None
        if target.hardware.gpu_rules and is_product(fold) and produce.op.access.contracts and fold.over:
            deepest = deepest_dot(
                produce, fold, self._scope, self._expressions, target.types, target.hardware
            )
        return in_steps(self._scope, produce.op, fold, deepest, variable)

    @contextmanager
    def _loop(self, loop: For) -> Iterator[None]:
        scope, (name, start, stop), cut = self._scope, loop.range, loop.cut
        if not (cut and cut.extent in self._target.ragged):  # At another size, a mask's clamps may matter.
            start, stop = scope.simplified(start), scope.simplified(stop)
        bounds = interval(start, scope.bounds)[0], interval(stop, scope.bounds)[1] - 1
        if cut and cut.extent in self._target.ragged:
            bounds = 0, -(-cut.extent // (cut.size * cut.split)) - 1
        scope.declare(name, BlockValue(name, dtype="int32"), bounds[0], bounds[1] + scope.may_overhang(cut))
        count = step_count(scope, loop)
        # The compiler keeps no second copy of a buffer for a loop that it knows to have one step.
        if not cut or cut.is_shortened or (stop == constant(1) and cut.extent not in self._target.ragged):
            count = scope.index(stop).text
        elif cut.split > 1:
            count = f"tl.cdiv({count} - {scope.index(scope.simplified(variable(SPLIT))).text}, {cut.split})"
        ends = [count] if start == Affine() else [scope.index(start).text, count]
        with self._nested(f"for {name} in range({', '.join(ends)})", name):
            if scope.index_dtype == "int64":
                scope.variables[name] = BlockValue(f"tl.cast({name}, tl.int64)", dtype="int64")
            yield

    @contextmanager
    def _nested(self, header: str, loop_variable: str = "") -> Iterator[None]:
        blocks, outside = self._expressions.blocks, self._outside
        self._outside = set(blocks)
        with self._scope.nested(header, loop_variable):
            yield
        for buffer in blocks.keys() - self._outside - self._usage.outliving:
            del blocks[buffer]
        self._outside = outside

    def _simple(self, statement: _Simple, derived: Indices) -> None:
        produce = self._producing
        self._expressions.dot_dtype = self._target.types.of_product(produce.op) if produce else None
        with self._scope.listing.about(statement.target.tensor.name):
            self._print(statement, derived)

    def _print(self, statement: _Simple, derived: Indices) -> None:
        scope, expressions, target = self._scope, self._expressions, statement.target
        if isinstance(statement, BufferLoad) and statement.gathered is None:
            expressions.origins[target] = statement.source
            if target not in self._usage.loaded:
                return
            expressions.was_loaded.add(target)
        buffer = statement.source if isinstance(statement, BufferStore | Scatter) else target
        indices, axes = scope.open(buffer.region, buffer.shape)
        expressions.start_statement(guards := scope.guards(buffer.region, buffer.shape))
        element = tuple(Affine(((each.variable, 1),)) for each in buffer.region)
        match statement:
            case BufferLoad(_, source, gathered):
                value = None
                if target in self._usage.multiplied and self._target.hardware.cluster_size > 1 and not guards:
                    value = self._pointer(source).described_load(list(indices.values()))
                read = Read(source, gathered or element)
                self._fill(target, axes, value or expressions.value(read, indices, is_moved=True))
            case Assign(_, formula):
                self._fill(
                    target, axes, expressions.value(self._defined(target, formula), indices, is_moved=True)
                )
            case Accumulate():
                self._accumulate(statement, axes, indices, derived)
            case BufferStore():
                stored = expressions.value(Read(buffer, element), indices, is_moved=True)
                self._pointer(target).store(list(indices.values()), stored, guards)
            case Scatter():
                stored = expressions.value(Read(buffer, element), indices, is_moved=True)
                masks = [scope.mask(axis) for axis in axes if axis.mask]
                places = self._scattered(statement, indices)
                self._pointer(target).store(places, stored, [*guards, *masks], statement.combiner)

    def _defined(self, target: Buffer, given: Expr) -> Expr:
        """The formula that is assigned. It is kept for readers that compute it again, if it stays true."""
        produce, types, formula = self._producing, self._target.types, given
        if not produce:
            return formula
        is_result = produce.target is target and produce.stage in (Stage.RESULT, Stage.ONLINE)
        if is_result and types.is_rounded(produce.op.name):
            if not produce.op.parameters["saturate"]:
                formula = where(call("abs", formula) > _LARGEST_ROUNDED_TO_FLOAT8, nan, formula)
            formula = Call("float8", (formula,), "float32")
        steps = [each for each in statements(produce.body) if isinstance(each, Assign | Accumulate)]
        is_settled = is_result or all(isinstance(each, Assign) for each in steps)
        values = [each.value for each in steps if each.target is target]
        if is_settled and values == [given] and not isinstance(given, Fold):
            self._expressions.definitions[target] = formula
            self._expressions.scaled.update([target] * (produce.op.parameters.get("scaled") == "float8"))
        return formula

    def _accumulate(
        self, statement: Accumulate, axes: tuple[Axis, ...], indices: Indices, derived: Indices
    ) -> None:
        scope, expressions, (target, fold, only) = self._scope, self._expressions, statement
        old, new = expressions.value(read_of(target), indices), expressions.fold(fold, indices, derived)
        if isinstance(new, Dot):
            if new.dtype == target.dtype and set(new.value.axes) == set(axes) and not only:
                groups = tuple(tuple(map(axes.index, group)) for group in new.groups)
                if self._usage.joined.setdefault(target, groups) == groups:
                    self._usage.carried.add(target)
                    scope.assign(self._name(target), new.added_to(self._name(target)))
                    return
            new = converted(new.value, fold.dtype)
        if only:
            own, start, stop = (IndexValue(each, "int64") for each in (variable(only[0]), *only[1:]))
            inside = expressions.value(call("and", own >= start, own < stop), indices)
            new = apply(scope, "where", [inside, new, literal(0, new.dtype)], new.dtype)
        self._fill(target, axes, apply(scope, COMBINERS[fold.combiner][0], [old, new], target.dtype))

    def _scattered(self, scatter: Scatter, indices: Indices) -> list[Affine]:
        return [
            self._scope.simplified(index.value, indices)
            if isinstance(index, IndexValue)
            else self._expressions.checked(index, indices, extent)
            for index, extent in zip(scatter.indices, scatter.target.shape, strict=True)
        ]

    def _fill(self, buffer: Buffer, axes: tuple[Axis, ...], value: BlockValue) -> None:
        usage, name = self._usage, self._name(buffer)
        if groups := [[axes[at] for at in group] for group in usage.joined.get(buffer, ())]:
            value, order = converted(value, buffer.dtype), [axis for group in groups for axis in group]
            if value.literal is None:
                self._scope.assign(name, reshaped(filled(value, order), groups))
            else:
                self._scope.assign(name, f"tl.full({joined_shape(groups)}, {value.text}, tl.{value.dtype})")
            self._expressions.blocks[buffer] = separated(name, groups, buffer.dtype)
            self._expressions.axes[buffer] = axes
            return
        if buffer in self._outside or buffer in usage.carried:
            usage.carried.add(buffer)
            value = filled(converted(value, buffer.dtype), axes)._replace(zeroed=frozenset())
        elif buffer in usage.widened and value.dtype != "float8":  # A scaled matmul may take it as it is.
            value = converted(value, buffer.dtype)
        if value.literal is None:
            self._scope.assign(name, value.text)
            value = value._replace(text=name)
        self._expressions.blocks[buffer], self._expressions.axes[buffer] = value, axes

    def _name(self, buffer: Buffer) -> str:
        if buffer not in self._names:
            self._names[buffer] = self._scope.identifiers.new(buffer.name)
        return self._names[buffer]

    def _pointer(self, whole: Buffer) -> Pointer:
        if whole not in self._pointers:
            dtype, has_room = self._target.types.of_buffer(whole), whole.storage in self._target.caches
            self._pointers[whole] = Pointer(self._scope, whole, dtype, has_room=has_room)
        return self._pointers[whole]
