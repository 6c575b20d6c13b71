"""Builds a kernel's loop nest from its tiling. Each buffer is filled in its region's innermost loop."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from math import prod
from operator import itemgetter

from fusionviz.ir.definition import Family
from fusionviz.ir.errors import RunError, listing
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import TileChoice
from fusionviz.loopir.affine import Affine, constant, variable
from fusionviz.loopir.compute import FormulaLowering, OperandReads
from fusionviz.loopir.names import Declarations
from fusionviz.loopir.nodes import (
    Assign,
    Block,
    Buffer,
    BufferLoad,
    BufferStore,
    For,
    If,
    LoopNest,
    MemorySpace,
    Produce,
    Range,
    Read,
    Statement,
    TileBody,
    View,
    Within,
)
from fusionviz.tiling.buffers import Request, TileBuffer, Tiling
from fusionviz.tiling.dataflow import Dataflow
from fusionviz.tiling.kernel import PlacedKernel, Roles, TileSizes, number_kernel, numbered_depths
from fusionviz.tiling.regions import FusedLoop, Loop, LoopContext, LoopId, Nest, Span


def lower(flow: Dataflow, index: int, hardware: Hardware, choice: TileChoice) -> LoopNest:
    """The nest of the kernel at `index`, with a tile as it was priced. Raises `RunError` if it has none."""
    ops, boundary = flow.kernels[index].ops, flow.boundaries[index]
    if not boundary.size:
        raise RunError("it only renames its input, so it has no steps")
    if flow.graph.op[ops[0]].family is Family.OPAQUE:
        raise RunError("an opaque op is not tiled: it moves each tensor once")
    if declared := [name for name in ops if flow.graph.op[name].declared]:
        raise RunError(f"a node list declares the result of {listing(declared, 3)} and leaves operands out")
    names, body = number_kernel(flow.graph, ops, boundary.reads)
    if original := flow.graph.original:  # A what-if data type changes the bytes, but not the arithmetic.
        body = replace(body, ops=tuple(original.op[op.name] for op in body.ops))
    kernel = PlacedKernel(body, Roles.of(names, body, flow.placements()[index]))
    storage = [*names[: len(ops)], *map(flow.storage, boundary.reads)]
    assert isinstance(choice.tile, tuple)
    sizes = TileSizes(choice.tile, choice.depth, choice.split, numbered_depths(names, body, choice.depths))
    return _KernelLowering(Tiling(kernel, hardware, LoopContext(), sizes), storage).build()


class _KernelLowering:
    """Visits the ops in topological order, so each statement is placed after those that it depends on."""

    def __init__(self, tiling: Tiling, storage: Sequence[str]) -> None:
        self._tiling, self._kernel, self._body = tiling, tiling.kernel, tiling.kernel.body
        self._storage = storage
        self._declarations = Declarations()
        self._whole: dict[tuple[int, MemorySpace], Buffer] = {}
        self._variables: dict[LoopId, str] = {}
        self._sources: dict[Request, Buffer | View] = {}
        self._scopes: dict[LoopId | int, list[tuple[tuple[Within, ...], Statement]]] = defaultdict(list)
        """The guarded statements in each loop's body. A tile loop's number stands for what precedes it."""
        self._inputs = {
            request: (index, buffer)
            for index in range(len(self._body.ops), len(self._body.tensors))
            for buffer in tiling.buffers[index] or tiling.share(tiling.requests[index])
            for request in buffer.requests
        }
        """The tensor and the buffer that serve each request for an input."""

    def build(self) -> LoopNest:
        tiling, declared, whole = self._tiling, self._declarations, self._whole_tensor
        self._name_loops()
        body: list[Statement] = [
            BufferLoad(whole(index, MemorySpace.RETAINED), whole(index, MemorySpace.SLOW))
            for index in sorted(self._kernel.fetched)
        ]
        for index, op in enumerate(self._body.ops):
            for buffer in tiling.buffers[index]:
                self._store(index, buffer, self._produce(index, buffer))
            if not tiling.buffers[index]:  # It is a view that readers look through.
                for request in tiling.requests[index]:
                    value = self._operand_reads(index, request.operands).view_value()
                    self._sources[request] = declared.view(op, value, op.result.shape)
        tiles = 0
        for number, region in tiling.tile_loops.items():
            body += self._tile_loops(number, list(region.nest.items()))
            tiles += prod(loop.trips for loop in region.nest.values())
        return LoopNest(tuple(declared.buffers), tuple(declared.views.values()), tuple(body), tiles)

    def _name_loops(self) -> None:
        for region in self._tiling.tile_loops.values():
            for axis, span in enumerate(region.spans):
                if span.loop_id:
                    self._variables[span.loop_id] = f"i{axis}"
        bounds = [buffer.bounds for buffers in self._tiling.buffers for buffer in buffers if buffer.bounds]
        sliced = sorted(span.loop_id for each in bounds for span in each.reductions if span.loop_id)
        self._variables |= {loop_id: f"k{number}" for number, loop_id in enumerate(sliced)}

    def _tile_loops(self, scope: LoopId | int, loops: list[tuple[LoopId, Loop]]) -> Block:
        if not any(self._scopes[loop_id] for loop_id, _ in loops):
            return (TileBody(self._block(scope), prod(loop.trips for _, loop in loops)),)
        (loop_id, loop), *inner = loops
        body, is_parallel = self._tile_loops(loop_id, inner), loop_id[0] in self._tiling.context.parallel
        return *self._block(scope), For(self._steps(loop_id, loop), body, is_parallel)

    def _block(self, scope: LoopId | int, known: Sequence[Within] = ()) -> Block:
        """A scope's statements, under those of their conditions that are not `known` to hold already."""
        block: list[Statement] = []
        for conditions, run in groupby(self._scopes[scope], itemgetter(0)):
            statements = tuple(statement for _, statement in run)
            unknown = tuple(each for each in conditions if each not in known)
            block += [If(unknown, statements)] if unknown else statements
        return tuple(block)

    def _place(self, tiled: TileBuffer, statement: Statement, *further: Within) -> None:
        scope, conditions = self._placement(tiled)
        self._scopes[scope].append(((*conditions, *further), statement))

    def _produce(self, index: int, tiled: TileBuffer) -> Buffer:
        assert tiled.bounds is not None
        reads, target = self._operand_reads(index, tiled.operands), self._tile_buffer(index, tiled)
        nest, reductions, online = tiled.bounds.nest, tiled.bounds.reductions, index in self._tiling.online
        if online or reads.op.family is Family.VIEW:
            body: Block = (Assign(target, reads.view_value()),)
        else:
            slices = [(self._range(f"r{axis}", span, nest), span.hi) for axis, span in enumerate(reductions)]
            loops = [
                (self._steps(loop_id, nest[loop_id]), self._block(loop_id, self._placement(tiled)[1]))
                for span in reductions
                if (loop_id := span.loop_id)
            ]
            applies_softmax = self._reaches_online_softmax(index, tiled.operands)
            body = FormulaLowering(reads, target, slices, loops).statements(online_softmax=applies_softmax)
        self._place(tiled, Produce(target, reads.op, body, online))
        return target

    def _store(self, index: int, tiled: TileBuffer, source: Buffer) -> None:
        """Write a kept result. A region that a loop computes again is written only the first time."""
        first_time = [
            Within(self._step(loop_id), loop.first, loop.first + 1)
            for loop_id, loop in tiled.region.nest.items()
            if loop_id not in tiled.region.moving
        ]
        if index in self._kernel.stored:
            self._place(tiled, BufferStore(self._whole_tensor(index, MemorySpace.SLOW), source), *first_time)
        if index in self._kernel.resident:
            retained = self._whole_tensor(index, MemorySpace.RETAINED)
            self._place(tiled, BufferStore(retained, source), *first_time)

    def _reaches_online_softmax(self, index: int, requests: Sequence[Request | None]) -> bool:
        """Whether an op's first operand is an online softmax, or a view of one."""
        source = self._body.operands[index][0]
        while requests[0] and requests[0].operands:
            source, requests = self._body.operands[source][0], requests[0].operands
        return source in self._tiling.online

    def _operand_reads(self, index: int, requests: Sequence[Request | None]) -> OperandReads:
        """Also places the loads that the op is the first to need."""
        reads = OperandReads(self._declarations, self._body.ops[index], *self._body.accesses[index])
        # A gather cannot load its table's rows before it has the indices, which are its second operand.
        for position in (1, 0) if reads.op.family is Family.LOOKUP else range(len(requests)):
            if (request := requests[position]) is None:
                continue
            if request not in self._sources:
                self._load(*self._inputs[request], reads.indices(0) if request.region.gathered else None)
                reads.is_gathered |= request.region.gathered
            reads.sources[position] = self._sources[request]
        return reads

    def _load(self, index: int, tiled: TileBuffer, gathered: tuple[Affine | Read, ...] | None) -> None:
        space = MemorySpace.RETAINED if index in self._kernel.resident else MemorySpace.SLOW
        source = self._whole_tensor(index, space)
        self._place(tiled, BufferLoad(self._tile_buffer(index, tiled), source, gathered))

    def _steps(self, loop_id: LoopId, loop: Loop) -> Range:
        return Range(self._variables[loop_id], constant(0), constant(loop.trips))

    def _placement(self, tiled: TileBuffer) -> tuple[LoopId | int, tuple[Within, ...]]:
        """The loop in whose body a buffer is filled, and the conditions that select the steps."""
        nest, conditions = tiled.region.nest, []
        for loop_id, loop in nest.items():
            if (loop.first, loop.stop) != (0, loop.trips):
                conditions.append(Within(self._step(loop_id), loop.first, loop.stop))
            if loop.skipped:
                start = loop.skip_after + 1
                conditions.append(Within(self._step(loop_id), start, start + loop.skipped, negated=True))
        if not nest:
            return tiled.tile_loop, ()
        scope = next(reversed(nest))
        while derived := self._tiling.context.derived.get(scope):
            if isinstance(derived, FusedLoop):
                scope = derived.inner
                continue
            scope = derived.whole
            if derived.is_outer:  # The outer part advances when the inner part is back at zero.
                conditions.append(Within(self._step(scope).apply("%", derived.factor), 0, 1))
        return scope, tuple(conditions)

    def _step(self, loop_id: LoopId) -> Affine:
        """The current step of a loop, in terms of the loops that the nest really has."""
        derived = self._tiling.context.derived.get(loop_id)
        if derived is None:
            return variable(self._variables[loop_id])
        if isinstance(derived, FusedLoop):
            return self._step(derived.outer).times(derived.inner_trips).plus(self._step(derived.inner))
        return self._step(derived.whole).apply("//" if derived.is_outer else "%", derived.factor)

    def _range(self, name: str, span: Span, nest: Nest) -> Range:
        if span.loop_id is None:
            return Range(name, constant(span.lo), constant(span.hi))
        loop, base = nest[span.loop_id], Affine()
        moved = self._step(span.loop_id).times(span.stride)
        start, stop = moved.plus(span.lo), moved.plus(span.hi)
        if span.lo + loop.first * span.stride < span.floor:
            start = start.apply("max", span.floor)
        if span.hi + (loop.stop - 1) * span.stride > span.ceiling:
            stop = stop.apply("min", span.ceiling)
        for loop_id, stride in span.outer:
            base = base.plus(self._step(loop_id), stride)
        return Range(name, base.plus(start), base.plus(stop))

    def _tile_buffer(self, index: int, tiled: TileBuffer) -> Buffer:
        nest, spans = tiled.region[:2]
        space = MemorySpace.IN_PLACE if index in self._tiling.in_place else MemorySpace.FAST
        buffer = self._declarations.buffer(
            self._body.tensors[index],
            "tile" if index >= len(self._body.ops) or index in self._kernel.kept else "",
            MemorySpace.REGISTERS if tiled.in_registers and space is MemorySpace.FAST else space,
            tuple(self._range(f"d{axis}", span, nest) for axis, span in enumerate(spans)),
            tuple(span.longest(nest) for span in spans),
        )
        self._sources |= dict.fromkeys(tiled.requests, buffer)
        return buffer

    def _whole_tensor(self, index: int, space: MemorySpace) -> Buffer:
        if (index, space) not in self._whole:
            tensor = self._body.tensors[index]
            region = tuple(self._range(f"d{at}", Span(0, size), {}) for at, size in enumerate(tensor.shape))
            suffix = "" if space is MemorySpace.SLOW else "retained"
            self._whole[index, space] = self._declarations.buffer(
                tensor, suffix, space, region, tensor.shape, self._storage[index]
            )
        return self._whole[index, space]
