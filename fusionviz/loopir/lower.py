"""Builds a kernel's loop nest from its tiling."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from math import inf, prod
from typing import NamedTuple

from fusionviz.ir.definition import Family
from fusionviz.ir.dtypes import register_type
from fusionviz.ir.errors import RunError, listing, located
from fusionviz.ir.formulas import as_element
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.index_map import IndexMap
from fusionviz.ir.op import Op
from fusionviz.ir.scalar import Expr, Reduce, call, where
from fusionviz.ir.schedule import TileChoice
from fusionviz.ir.tensor import Shape
from fusionviz.loopir.affine import Affine, constant, variable
from fusionviz.loopir.compute import FormulaLowering, OperandReads, band_value
from fusionviz.loopir.names import Declarations
from fusionviz.loopir.nodes import (
    Assign,
    Block,
    Buffer,
    BufferLoad,
    BufferStore,
    For,
    IndexValue,
    LoopNest,
    MemorySpace,
    Produce,
    Range,
    Read,
    Scatter,
    Stage,
    View,
)
from fusionviz.loopir.partials import PartialTensors, combined, steps_of, terms_of_part
from fusionviz.loopir.scopes import LoopScopes, reduction_loops
from fusionviz.tiling.buffers import Request, TileBuffer, share
from fusionviz.tiling.dataflow import Dataflow
from fusionviz.tiling.final_pass import parts_per_step
from fusionviz.tiling.kernel import KernelBody, PlacedKernel, Roles, TileSizes, number_kernel, numbered_depths
from fusionviz.tiling.regions import LoopContext, LoopId
from fusionviz.tiling.stages import partial_results, reductions_in
from fusionviz.tiling.tiler import Tiling


def lower(
    flow: Dataflow,
    index: int,
    hardware: Hardware,
    choice: TileChoice,
    typed: Graph | None = None,
    ragged: Collection[int] = (),
) -> LoopNest:
    """The nest of the kernel at `index`, with a tile as it was priced. Raises `RunError` if it has none.

    `typed` is the graph with the types that the values are to have, if not with those of `Graph.typed`.
    The tiles of an axis whose extent is in `ragged` are clamped at its end, even where they divide it.
    """
    ops, boundary = flow.kernels[index].ops, flow.boundaries[index]
    if not boundary.size:
        raise RunError("it only renames its input, so it has no steps")
    if flow.graph.op[ops[0]].family is Family.OPAQUE:
        raise RunError("an opaque op is not tiled: it moves each tensor once")
    if declared := [name for name in ops if flow.graph.op[name].declared]:
        raise RunError(f"a node list declares the result of {listing(declared, 3)} and leaves operands out")
    names, body = number_kernel(flow.graph, ops, boundary.reads)
    if original := flow.graph.original:  # A what-if data type changes the bytes, but not the arithmetic.
        body = replace(body, ops=number_kernel(original, ops, boundary.reads)[1].ops)
    roles = Roles.of(names, body, flow.placements()[index], hardware)
    kernel = PlacedKernel(body, roles)
    storage = [*names[: len(ops)], *map(flow.storage, boundary.reads)]
    assert isinstance(choice.tile, tuple)
    sizes = TileSizes(choice.tile, choice.depth, choice.split, numbered_depths(names, body, choice.depths))
    values = number_kernel(typed or flow.graph.typed, ops, boundary.reads)[1].simplified(roles)
    return _KernelLowering(
        Tiling(kernel, hardware, LoopContext(), sizes), hardware, storage, values, ragged
    ).build()


class _Production(NamedTuple):
    """The statements that fill one buffer: before its reduction's loops, in the innermost, and after them."""

    target: Buffer
    op: Op
    stage: Stage
    before: Block
    step: Block
    after: Block = ()


class _KernelLowering:
    """Visits the ops in topological order, so each statement is placed after those that it depends on."""

    def __init__(
        self,
        tiling: Tiling,
        hardware: Hardware,
        storage: Sequence[str],
        typed: KernelBody,
        ragged: Collection[int],
    ) -> None:
        self._tiling, self._kernel, self._body = tiling, tiling.kernel, tiling.kernel.body
        self._hardware, self._storage, self._typed = hardware, storage, typed
        self._declarations, self._scopes = Declarations(), LoopScopes(tiling, ragged)
        self._whole: dict[tuple[int, MemorySpace, Shape], Buffer] = {}
        self._sources: dict[Request, Buffer | View] = {}
        self._statistics: dict[Request | None, dict[Expr, Read]] = {}
        self._log_sums: dict[TileBuffer, Expr] = {}
        """For each matmul that applies an online softmax, a row's log-sum-exp once its loop has ended."""
        self._workspaces: dict[int, PartialTensors] = {}
        self._inputs = {
            request: (index, buffer)
            for index in range(len(self._body.ops), len(self._body.tensors))
            for buffer in tiling.buffers[index] or share(tiling.context, tiling.requests[index])
            for request in buffer.requests
        }
        """The tensor and the buffer that serve each request for an input."""

    def build(self) -> LoopNest:
        tiling, kernel, declared, whole = self._tiling, self._kernel, self._declarations, self._whole_tensor
        slow, retained = MemorySpace.SLOW, MemorySpace.RETAINED
        before = [BufferLoad(whole(index, retained), whole(index, slow)) for index in sorted(kernel.fetched)]
        for index in sorted(self._body.scatters - kernel.in_place):
            before.append(BufferLoad(whole(index, slow), self._input(self._body.operands[index][0])))
        for index in sorted(tiling.generated):
            mask = self._body.tensors[index]
            self._sources |= dict.fromkeys(
                tiling.requests[index],
                declared.view(mask, band_value(self._typed.tensors[index]), mask.shape),
            )
        self._lower_ops()
        scattered = sorted(self._body.scatters & kernel.resident)
        after = [BufferLoad(whole(index, retained), whole(index, slow)) for index in scattered]
        tiles = sum(prod(loop.trips for loop in tile.nest.values()) for tile in tiling.loops.tiles.values())
        body = (*before, *self._scopes.tile_loops(), *after)
        operands = self._body.operands
        in_place = tuple((whole(at, slow), whole(operands[at][0], slow)) for at in sorted(kernel.in_place))
        buffers, views = tuple(declared.buffers), tuple(declared.views.values())
        return LoopNest(buffers, views, body, tiles, in_place, bool(tiling.context.live_blocks))

    def _lower_ops(self) -> None:
        tiling = self._tiling
        together: dict[LoopId | TileBuffer, list[tuple[int, TileBuffer]]] = defaultdict(list)
        for index in tiling.loops.order:
            for tiled in tiling.computed(index):
                together[next(iter(reduction_loops(tiled)), tiled)].append((index, tiled))
        for index in tiling.loops.order:
            for tiled in tiling.computed(index):
                if buffers := together.pop(next(iter(reduction_loops(tiled)), tiled), None):
                    self._produce(buffers)
            op, index_map = self._body.ops[index], self._body.accesses[index][0]
            for request in tiling.requests[index]:
                if request not in self._sources:  # The op is a view that this reader looks through.
                    value = self._operand_reads(index, index_map, request.operands).view_value()
                    self._sources[request] = self._declarations.view(op, value, op.result.shape)

    def _produce(self, buffers: Sequence[tuple[int, TileBuffer]]) -> None:
        """Fill one buffer, or several whose reductions share their loops."""
        productions = [self._production(index, tiled) for index, tiled in buffers]
        body = self._scopes.in_reduction_loops(buffers[0][1], sum((each.step for each in productions), ()))
        for target, op, stage, before, _, after in reversed(productions):
            body = (Produce(target, op, (*before, *body, *after), stage),)
        self._scopes.place(buffers[0][1], body[0])
        for (index, tiled), production in zip(buffers, productions, strict=True):
            if production.stage is Stage.RESULT:
                self._store(index, tiled, production.target)

    def _production(self, index: int, tiled: TileBuffer) -> _Production:
        assert tiled.bounds is not None
        tiling, op, (_, nest, spans, index_map) = self._tiling, self._body.ops[index], tiled.bounds
        reads = self._operand_reads(index, index_map, tiled.operands)
        if index in tiling.online or op.family is Family.VIEW:
            target, stage = (
                self._tile_buffer(index, tiled),
                Stage.ONLINE if index in tiling.online else Stage.RESULT,
            )
            return _Production(target, op, stage, (), (Assign(target, reads.view_value()),))
        if tiled in tiling.log_sums:
            target = self._tile_buffer(index, tiled)
            value = as_element(self._log_sums[tiling.log_sums[tiled]], self._typed.tensors[index].dtype)
            return _Production(target, op, Stage.RESULT, (), (Assign(target, value),))
        with located(f"op {op.name!r}"):
            formula, stage = tiling.formula(index, self._typed), Stage.RESULT
        if tiled is tiling.partials.get(index):
            stage = Stage.PARTIAL
        elif tiled in tiling.statistics.get(index, ()):
            stage = Stage.STATISTICS
        reductions = reductions_in(formula)
        if stage is Stage.RESULT:
            target = self._tile_buffer(index, tiled)
        else:
            target = self._accumulator(index, tiled, reductions[0])

        slices = [(self._scopes.range(f"r{at}", span, nest), span.hi) for at, span in enumerate(spans)]
        wanted: list[Expr] = [formula] if stage is Stage.RESULT else [*reductions]
        if combines := tiling.combines(index, tiled):
            split = tiling.loops.split
            size = parts_per_step(prod(target.shape), split, self._hardware)
            parts = Range(next(self._scopes.unused_variables), constant(0), constant(-(-split // size)))
            slices = [(steps_of(parts.variable, size, split), size)]
            loads, values = self._workspace(index).loads(target, *slices[0])
            for count in (each for each in reductions if each.is_count):
                values[count.name] = IndexValue(self._terms_of_part(index, variable("r0")), count.dtype)
            wanted = [combined(each, values) for each in wanted]
        in_steps, known = combines or bool(reduction_loops(tiled)), self._statistics.get(tiled.statistics, {})
        lowering = FormulaLowering(reads, target, slices, in_steps=in_steps, known=known)
        if stage is Stage.RESULT:
            if index in tiling.online.values():  # The first of these accumulates in the result's own buffer.
                named = {each.name: each for each in reductions_in(wanted[0])}
                _, total, peak = (lowering.reduced(named[each]) for each in ("weighted", "sum", "max"))
                self._log_sums[tiled] = where(call("eq", peak, inf), peak, call("log", total) + peak)
            lowering.assign(wanted[0])
        else:
            reduced: dict[Expr, Read] = dict(zip(reductions, map(lowering.reduced, wanted), strict=True))
            self._statistics |= dict.fromkeys(tiled.requests, reduced)
            lowering.after += self._workspace(index).stores(target, reduced) if stage is Stage.PARTIAL else ()
        step = (For(parts, (*loads, *lowering.step)),) if combines else tuple(lowering.step)
        return _Production(target, op, stage, tuple(lowering.before), step, tuple(lowering.after))

    def _terms_of_part(self, index: int, part: Affine) -> Affine:
        bounds, reductions = self._tiling.partials[index].bounds, self._kernel.reductions
        assert bounds is not None
        axis, split = reductions.dealt_axis, self._tiling.loops.split
        return terms_of_part(part, reductions.extents[index], axis, bounds.reductions[axis].hi, split)

    def _workspace(self, index: int) -> PartialTensors:
        if index not in self._workspaces:
            results = partial_results(self._tiling.formula(index, self._typed), self._body.accesses[index][0])
            op, split = self._body.ops[index], self._tiling.loops.split
            self._workspaces[index] = PartialTensors(self._declarations, op, results, split)
        return self._workspaces[index]

    def _store(self, index: int, tiled: TileBuffer, source: Buffer) -> None:
        """Write a kept result. A region that a loop computes again is written only the first time."""
        place, first_time = self._scopes.place, self._scopes.first_time(tiled)
        if index in self._body.scatters:
            assert tiled.bounds is not None
            indices = self._operand_reads(index, tiled.bounds.index_map, tiled.operands).scattered_indices()
            reduction = self._body.ops[index].attrs["reduction"]
            target, combiner = (
                self._whole_tensor(index, MemorySpace.SLOW),
                None if reduction == "none" else reduction,
            )
            place(tiled, Scatter(target, source, indices, combiner), *first_time)
            return
        if index in self._kernel.stored:
            place(tiled, BufferStore(self._whole_tensor(index, MemorySpace.SLOW), source), *first_time)
        if index in self._kernel.resident:
            place(tiled, BufferStore(self._whole_tensor(index, MemorySpace.RETAINED), source), *first_time)

    def _operand_reads(
        self, index: int, index_map: IndexMap, requests: Sequence[Request | None]
    ) -> OperandReads:
        """Also places the loads that the op is the first to need."""
        op, operands = self._typed.ops[index], [self._typed.whole(at) for at in self._body.operands[index]]
        reads = OperandReads(self._declarations, op, index_map, operands)
        # A gather cannot load its table's rows before it has the indices, which are its second operand.
        for position in (1, 0) if op.kind == "gather" else range(len(requests)):
            if (request := requests[position]) is None:
                continue
            if request not in self._sources:
                source, tiled = self._inputs[request]
                if request.region.gathered:
                    table = self._body.loaded_tables[index]
                    whole, rows = self._input(source, table.shape), reads.gathered_indices(table.indices)
                    self._scopes.place(tiled, BufferLoad(self._tile_buffer(source, tiled), whole, rows))
                    reads.is_gathered = True
                else:
                    self._scopes.place(
                        tiled, BufferLoad(self._tile_buffer(source, tiled), self._input(source))
                    )
            reads.sources[position] = self._sources[request]
        return reads

    def _input(self, index: int, shape: Shape | None = None) -> Buffer:
        is_resident = index in self._kernel.resident
        return self._whole_tensor(index, MemorySpace.RETAINED if is_resident else MemorySpace.SLOW, shape)

    def _tile_buffer(self, index: int, tiled: TileBuffer) -> Buffer:
        nest, spans = tiled.region[:2]
        space = MemorySpace.IN_PLACE if index in self._tiling.held else MemorySpace.FAST
        buffer = self._declarations.buffer(
            self._body.tensors[index],
            "tile" if index >= len(self._body.ops) or index in self._kernel.kept else "",
            MemorySpace.REGISTERS if tiled.in_registers and space is MemorySpace.FAST else space,
            tuple(self._scopes.range(f"d{axis}", span, nest) for axis, span in enumerate(spans)),
            tuple(span.longest(nest) for span in spans),
            register_type(self._typed.tensors[index].dtype),
        )
        self._sources |= dict.fromkeys(tiled.requests, buffer)
        return buffer

    def _accumulator(self, index: int, tiled: TileBuffer, reduce: Reduce) -> Buffer:
        """The registers of a reduction that is not the op's result. It has no axes along a norm's rows."""
        nest, rows = tiled.region.nest, self._body.accesses[index][0].normalized
        spans = {f"d{axis}": span for axis, span in enumerate(tiled.region.spans) if axis not in rows}
        region = tuple(self._scopes.range(variable, span, nest) for variable, span in spans.items())
        shape = tuple(span.longest(nest) for span in spans.values())
        return self._declarations.buffer(
            self._body.tensors[index], reduce.name, MemorySpace.REGISTERS, region, shape, reduce.dtype
        )

    def _whole_tensor(self, index: int, space: MemorySpace, shape: Shape | None = None) -> Buffer:
        """A gather may read the tensor in another `shape` than its own."""
        tensor = self._body.whole(index)
        shape = tensor.shape if shape is None else shape
        if (key := (index, space, shape)) not in self._whole:
            region = tuple(Range(f"d{at}", constant(0), constant(size)) for at, size in enumerate(shape))
            suffix, dtype = "" if space is MemorySpace.SLOW else "retained", self._typed.tensors[index].dtype
            self._whole[key] = self._declarations.buffer(
                replace(tensor, shape=shape), suffix, space, region, shape, dtype, self._storage[index]
            )
        return self._whole[key]
