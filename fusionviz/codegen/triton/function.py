"""Prints one tile loop of a nest as a `@triton.jit` function. Each program of its grid runs one tile."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import prod
from typing import NamedTuple

from fusionviz.codegen.triton.arithmetic import apply
from fusionviz.codegen.triton.blocks import Axis, BlockValue, block_extent, converted, filled, triton_type
from fusionviz.codegen.triton.dtypes import StoredTypes
from fusionviz.codegen.triton.expressions import Expressions, Usage
from fusionviz.codegen.triton.memory import Pointer
from fusionviz.codegen.triton.names import Identifiers, comment
from fusionviz.codegen.triton.scope import Indices, Scope
from fusionviz.ir.scalar import COMBINERS
from fusionviz.loopir.affine import Affine, interval
from fusionviz.loopir.listing import Listing
from fusionviz.loopir.nodes import (
    Accumulate,
    Assign,
    Block,
    Buffer,
    BufferLoad,
    BufferStore,
    For,
    If,
    IndexValue,
    LoopNest,
    Produce,
    Range,
    Read,
    Scatter,
    Statement,
    TileBody,
)
from fusionviz.loopir.printer import describe


class JitFunction(NamedTuple):
    body: Listing
    pointers: dict[Buffer, str]
    """Its parameters."""
    programs: int
    largest_block: int
    roundings: Mapping[int, int]
    dots: Sequence[bool]
    checks_indices: bool


def jit_functions(nest: LoopNest, types: StoredTypes, precision: str) -> Iterator[JitFunction]:
    """One for each tile loop, since only the end of a launch lets a tile see all that others have stored."""
    index_dtype = "int64" if any(each.tensor.elements >= 2**31 for each in nest.buffers) else "int32"
    earlier: Block = ()
    own: Block = ()
    for statement in nest.body:
        if isinstance(statement, BufferLoad) and statement.target.storage:
            continue  # The host copies whole tensors.
        own += statement.body if isinstance(statement, TileBody) else (statement,)
        if isinstance(statement, For | TileBody):
            yield _function(earlier, own, lambda usage: _Printer(usage, types, index_dtype, precision))
            earlier, own = earlier + own, ()


def _function(earlier: Block, own: Block, printer: Callable[[Usage], "_Printer"]) -> JitFunction:
    """A buffer that was filled ahead of an earlier tile loop is filled again."""
    usage, borrowed = Usage(), set[Buffer]()
    while True:
        block = (*(each for each in earlier if borrowed & set(_filled([each]))), *own)
        known = usage.copy()
        function = printer(usage).function(block)
        if missing := usage.outliving - set(_filled(block)):
            assert missing <= set(_filled(earlier))
            usage, borrowed = Usage(), borrowed | missing
        elif (usage.loaded, usage.outliving) != (known.loaded, known.outliving):
            usage = Usage(loaded=usage.loaded, outliving=usage.outliving)  # Some blocks were stand-ins.
        elif usage == known:
            return function


def _filled(block: Iterable[Statement]) -> Iterator[Buffer]:
    for statement in block:
        if isinstance(statement, For | If | TileBody | Produce):
            yield from _filled(statement.body)
        elif isinstance(statement, BufferLoad | Assign):
            yield statement.target


def _grid(block: Block) -> list[Range]:
    """The loops whose steps run on different cores."""
    for statement in block:
        if isinstance(statement, For) and statement.parallel and not statement.range.stop.terms:
            return [statement.range, *_grid(statement.body)]
    return []


class _Printer:
    def __init__(self, usage: Usage, types: StoredTypes, index_dtype: str, precision: str) -> None:
        self._usage, self._types, self._scope = usage, types, Scope(Identifiers(), index_dtype)
        self._expressions = Expressions(self._scope, usage, self._pointer, precision)
        self._pointers: dict[Buffer, str] = {}
        self._names: dict[Buffer, str] = {}
        self._outside: set[Buffer] = set()
        """The buffers that were filled before the current loop or branch."""
        self._grid: list[Range] = []

    def function(self, block: Block) -> JitFunction:
        scope, self._grid = self._scope, _grid(block)
        trips = [each.stop.constant for each in self._grid]
        if trips:
            scope.assign(
                "pid", converted(BlockValue("tl.program_id(0)", dtype="int32"), scope.index_dtype).text
            )
        for at, each in enumerate(self._grid):
            inner = f" // {prod(trips[at + 1 :])}" if trips[at + 1 :] else ""
            scope.assign(each.variable, f"pid{inner} % {trips[at]}" if at else f"pid{inner}")
            scope.declare(each.variable, BlockValue(each.variable, dtype=scope.index_dtype), 0, trips[at] - 1)
        for buffer in sorted(self._usage.outliving, key=lambda buffer: buffer.name):
            self._usage.carried.add(buffer)
            shape = [block_extent(size) for size in buffer.shape if size > 1]
            with scope.listing.about(buffer.tensor.name):
                scope.assign(self._name(buffer), f"tl.zeros({shape}, {triton_type(buffer.dtype)})")
        self._block(block)
        return JitFunction(
            scope.listing,
            self._pointers,
            prod(trips),
            scope.largest_block,
            scope.roundings,
            scope.dots,
            scope.checks_indices,
        )

    def _block(self, block: Block) -> None:
        for statement in block:
            self._scope.order = []
            self._statement(statement)

    def _statement(self, statement: Statement) -> None:
        scope, expressions = self._scope, self._expressions
        match statement:
            case TileBody(body):
                self._block(body)
            case For(steps, body):
                self._loop(steps, body)
            case If(conditions, body):
                tests = [scope.condition(each) for each in conditions]
                if not (unknown := [test for test in tests if test.literal != 1]):
                    self._block(body)
                    return
                with self._nested(f"if {scope.all_of(unknown).text}"):
                    self._block(body)
            case Produce(_, op, body, stage):
                outer, expressions.dot_dtype = expressions.dot_dtype, self._types.of_product(op)
                with scope.listing.about(op.name):
                    scope.listing.add(comment(f"{describe(op)}; {stage}" if stage else describe(op)))
                    self._block(body)
                expressions.dot_dtype = outer
            case _:
                with scope.listing.about(statement.target.tensor.name):
                    self._simple(statement)

    def _loop(self, steps: Range, body: Block) -> None:
        scope = self._scope
        if steps in self._grid:
            self._block(body)
            return
        start, stop = scope.simplified(steps.start), scope.simplified(steps.stop)
        bounds = interval(start, scope.bounds)[0], interval(stop, scope.bounds)[1] - 1
        scope.declare(steps.variable, BlockValue(steps.variable, dtype="int32"), *bounds)
        ends = [scope.index(each).text for each in ([stop] if start == Affine() else [start, stop])]
        with self._nested(f"for {steps.variable} in range({', '.join(ends)})", steps.variable):
            if scope.index_dtype == "int64":
                scope.variables[steps.variable] = BlockValue(
                    f"tl.cast({steps.variable}, tl.int64)", dtype="int64"
                )
            self._block(body)

    @contextmanager
    def _nested(self, header: str, loop_variable: str = "") -> Iterator[None]:
        blocks, outside = self._expressions.blocks, self._outside
        self._outside = set(blocks)
        with self._scope.nested(header, loop_variable):
            yield
        for buffer in blocks.keys() - self._outside - self._usage.outliving:
            del blocks[buffer]
        self._outside = outside

    def _simple(self, statement: BufferLoad | BufferStore | Scatter | Assign | Accumulate) -> None:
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
                self._fill(
                    target, axes, expressions.value(Read(source, gathered or element), indices, is_moved=True)
                )
            case Assign(_, value):
                self._fill(target, axes, expressions.value(value, indices, is_moved=True))
            case Accumulate(_, fold):
                operands = [expressions.value(each, indices) for each in (Read(target, element), fold)]
                self._fill(target, axes, apply(scope, COMBINERS[fold.combiner][0], operands, target.dtype))
            case BufferStore():
                stored = expressions.value(Read(buffer, element), indices, is_moved=True)
                self._pointer(target).store(list(indices.values()), stored, guards)
            case Scatter():
                stored = expressions.value(Read(buffer, element), indices, is_moved=True)
                masks = [scope.mask(axis) for axis in axes if axis.mask]
                places = self._scattered(statement, indices)
                self._pointer(target).store(places, stored, [*guards, *masks], statement.combiner)

    def _scattered(self, scatter: Scatter, indices: Indices) -> list[Affine]:
        return [
            self._scope.simplified(index.value, indices)
            if isinstance(index, IndexValue)
            else self._expressions.checked(index, indices, extent)
            for index, extent in zip(scatter.indices, scatter.target.shape, strict=True)
        ]

    def _fill(self, buffer: Buffer, axes: tuple[Axis, ...], value: BlockValue) -> None:
        usage = self._usage
        if buffer in self._outside or buffer in usage.carried:
            usage.carried.add(buffer)
            value = filled(converted(value, buffer.dtype), axes)._replace(zeroed=frozenset())
        elif buffer in usage.widened:
            value = converted(value, buffer.dtype)
        if value.literal is None:
            self._scope.assign(self._name(buffer), value.text)
            value = value._replace(text=self._name(buffer))
        self._expressions.blocks[buffer], self._expressions.axes[buffer] = value, axes

    def _name(self, buffer: Buffer) -> str:
        if buffer not in self._names:
            self._names[buffer] = self._scope.identifiers.new(buffer.name)
        return self._names[buffer]

    def _pointer(self, whole: Buffer) -> Pointer:
        if whole not in self._pointers:
            self._pointers[whole] = self._scope.identifiers.new(f"{whole.name}_ptr")
        return Pointer(self._scope, self._pointers[whole], whole.shape, self._types.of_buffer(whole))
