"""Tiles a kernel: walks from its sinks to its inputs, and gives every required region a buffer."""

from collections.abc import Sequence
from functools import lru_cache, partial

from fusionviz.ir.definition import Family
from fusionviz.ir.errors import TooTangledError
from fusionviz.ir.formulas import typed_formula
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.index_map import IndexMap, Layout
from fusionviz.ir.scalar import Expr
from fusionviz.ops.contraction import contract_online
from fusionviz.ops.view import CONCAT, PAD
from fusionviz.tiling import stages
from fusionviz.tiling.bounds import Bounds, infer_bounds
from fusionviz.tiling.buffers import Request, TileBuffer, share
from fusionviz.tiling.kernel import KernelBody, PlacedKernel, TileSizes
from fusionviz.tiling.loops import KernelLoops
from fusionviz.tiling.regions import LoopContext, Region, Span
from fusionviz.tiling.skipping import skip_masked_blocks

# Each residual block with a sliced reduction can double the requests for its input. This stops the doubling.
MAX_REQUESTS = 256
_TOO_TANGLED = f"it reads one tensor in more than {MAX_REQUESTS} ways; use a larger depth or split the kernel"


class Tiling:
    """The loops and buffers of a kernel with one set of tile sizes, or with a batch of them as arrays."""

    def __init__(
        self, kernel: PlacedKernel, hardware: Hardware, context: LoopContext, sizes: TileSizes
    ) -> None:
        self.kernel, self.context = kernel, context
        self._body = body = kernel.body
        self.loops = loops = KernelLoops(kernel, hardware, context, sizes)
        self.held = kernel.resident if hardware.cache_capacity is None else frozenset()
        """The tensors that are whole in the cores' own memory, and so take no further room there."""
        self.generated = body.bands - kernel.resident if loops.streams and body.bands else frozenset()
        """The masks whose values come from their indices."""
        self.requests: list[list[Request]] = [[] for _ in body.tensors]
        self.buffers: list[Sequence[TileBuffer]] = [()] * len(body.tensors)
        """By tensor. A view that is not kept has none, and neither has an input that is held or generated."""
        self.statistics: dict[int, list[TileBuffer]] = {}
        """For each softmax or norm that makes two passes, the buffers that the first pass fills."""
        self.partials: dict[int, TileBuffer] = {}
        """For each op that is split, the buffer in which one tile gathers its part of the reduction."""
        self.online: dict[int, int] = {}
        """The softmaxes that are applied slice by slice, each with the matmul that applies it."""
        self.log_sums: dict[TileBuffer, TileBuffer] = {}
        """The log-sum-exps that follow from an online softmax's maximum and sum, with its matmul's buffer."""
        self._guarded: set[int] = set()

        streamed = _streamed_axes(kernel) if loops.streams_rows and hardware.cores > 1 else {}
        for index, region, number in loops.open_tile_loops(streamed):
            self.requests[index].append(Request(region, number))
        for index in reversed(loops.order):
            requests = self.requests[index]
            if index in kernel.appends:
                self._pass_through(index, [each for each in requests if each.reader is not None])
                self._compute(index, [each for each in requests if each.reader is None])
            elif body.ops[index].family is Family.VIEW and index not in kernel.kept:
                self._pass_through(index, requests)
            elif not self._hands_on_to_softmax(index):
                self._compute(index, requests)
            for log_sum, (softmax, matmul) in kernel.log_sums.items():
                if softmax == index:
                    self._compute_beside(log_sum, matmul)
        for index in range(len(body.ops), len(body.tensors)):
            if index not in self.held and index not in self.generated:
                self.buffers[index] = share(context, self.requests[index])
        if loops.streams and body.bands:
            skip_masked_blocks(self)

    def formula(self, index: int, typed: KernelBody | None = None) -> Expr:
        """One element of the op's result, in the form that suits its loops. `typed` gives the types."""
        softmax = next((softmax for softmax, matmul in self.online.items() if matmul == index), None)
        body = typed or self._body
        build = body.ops[index].definition.streamed_formula if index in self.statistics else None
        if softmax is not None:
            is_safe = not body.ops[softmax].parameter_error and body.ops[softmax].parameters["safe"]
            build = partial(contract_online, is_guarded=softmax in self._guarded, is_safe=is_safe)
        return typed_formula(body.ops[index], body.operand_tensors(index), build)

    def computed(self, index: int) -> list[TileBuffer]:
        """All the buffers that an op fills, in the order in which it fills them."""
        partial = [self.partials[index]] if index in self.partials else []
        return [*partial, *self.statistics.get(index, ()), *self.buffers[index]]

    def combines(self, index: int, buffer: TileBuffer) -> bool:
        """Whether the op fills this buffer from the partial results of a split."""
        return index in self.partials and buffer is not self.partials[index] and buffer.statistics is None

    def _pass_through(self, index: int, requests: Sequence[Request]) -> None:
        # An online softmax must not take in the values that a concat or a pad puts beside it.
        keeps_rows = self._body.ops[index].access not in (CONCAT, PAD)
        for request in requests:
            request.operands = self._request_operands(
                index,
                self._bounds(index, self._body.accesses[index][0], request),
                request.tile_loop,
                request.reader if request.reader is not None else index,
                request.one_to_one,
                request.depth_slice if keeps_rows else None,
            )

    def _compute(self, index: int, requests: Sequence[Request]) -> None:
        op, kernel, index_map = self._body.ops[index], self.kernel, self._body.accesses[index][0]
        elementwise, has_two_passes = op.family is Family.ELEMENTWISE, False
        if op.access.normalizes:
            if (matmul := self._online_reader(index, requests)) is not None:
                self.online[index], elementwise = matmul, self.loops.streams
            elif self.loops.steps(index):
                elementwise = has_two_passes = True
            else:
                _widen_to_rows(requests, op.result.shape, index_map.normalized)
        self.buffers[index] = buffers = share(self.context, requests)
        is_written = index in kernel.stored or (index in kernel.resident and index not in self.held)
        if elementwise and not is_written:
            in_registers = index in self.online or all(buffer.one_to_one for buffer in buffers)
            for buffer in buffers:
                buffer.in_registers = in_registers
        if has_two_passes:
            self._fill(index, index_map, buffers, elementwise=True)
            buffers, index_map = self._gather_statistics(index, buffers), stages.statistics_map(op, index_map)
        if index in self.loops.dealt:
            self._split(index, index_map, buffers)
        else:
            self._fill(index, index_map, buffers, elementwise=elementwise and not has_two_passes)

    def _compute_beside(self, log_sum: int, matmul: int) -> None:
        """Compute an attention's log-sum-exp for the rows of each block of its result."""
        index_map, last = self._body.accesses[log_sum][0], self._body.ops[log_sum].attrs["axes"]
        self.buffers[log_sum] = buffers = [
            TileBuffer(stages.collapsed(each.region, last), each.tile_loop, False, [])
            for each in self.buffers[matmul]
        ]
        if matmul in self.online.values():
            self.log_sums |= zip(buffers, self.buffers[matmul], strict=True)
            index_map = IndexMap((Layout.UNREAD,))
        self._fill(log_sum, index_map, buffers)

    def _fill(
        self, index: int, index_map: IndexMap, buffers: Sequence[TileBuffer], *, elementwise: bool = False
    ) -> None:
        """Request what the op needs in order to fill its buffers."""
        for buffer in buffers:
            buffer.bounds = bounds = self._bounds(index, index_map, buffer)
            buffer.operands = self._request_operands(index, bounds, buffer.tile_loop, index, elementwise)
            is_matmul = self._body.ops[index].kind == "matmul"
            if is_matmul and bounds.reductions and buffer.operands and (left := buffer.operands[0]):
                left.depth_slice = bounds.reductions[0]

    def _gather_statistics(self, index: int, buffers: Sequence[TileBuffer]) -> list[TileBuffer]:
        axes, requests = self._body.accesses[index][0].normalized, []
        for buffer in buffers:
            buffer.statistics = Request(stages.collapsed(buffer.region, axes), buffer.tile_loop, index)
            requests.append(buffer.statistics)
        self.statistics[index] = share(self.context, requests)
        for buffer in self.statistics[index]:
            buffer.in_registers = True
        return self.statistics[index]

    def _split(self, index: int, index_map: IndexMap, buffers: Sequence[TileBuffer]) -> None:
        """The buffers are filled from partial results, which a pass before theirs has stored."""
        partial_map, final_map = stages.split_maps(
            self._body.ops[index], self._body.operand_tensors(index), index_map
        )
        self._fill(index, final_map, buffers)
        is_first = not self.partials
        region = self.loops.partial_tile(index, buffers[0].region if buffers else None)
        self.partials[index] = partial = TileBuffer(region, 0, False, [], in_registers=True)
        self._fill(index, partial_map, [partial])
        for sink, axes in self.kernel.reductions.riders.items() if is_first else ():
            assert partial.operands[0] is not None
            nest, spans = partial.operands[0].region[:2]
            along = (spans[axis] for axis in axes)
            own = [Span(0, 1) if extent == 1 else next(along) for extent in self._body.tensors[sink].shape]
            self.requests[sink].insert(0, Request(Region(nest, tuple(own)), 0))

    def _bounds(self, index: int, index_map: IndexMap, wanted: Request | TileBuffer) -> Bounds:
        body, region = self._body, wanted.region
        nest, slices = self.loops.open_reductions(index, index_map, region, wanted.tile_loop)
        shapes, is_loaded = body.accesses[index][1], index in body.loaded_tables
        return infer_bounds(self.context, body.ops[index], index_map, shapes, region, nest, slices, is_loaded)

    def _request_operands(
        self,
        index: int,
        bounds: Bounds,
        tile_loop: int,
        reader: int,
        one_to_one: bool,
        depth_slice: Span | None = None,
    ) -> list[Request | None]:
        """Record an op's request for each of its operands. None for one of which it reads nothing."""
        made: list[Request | None] = []
        for source, (region, exact) in zip(self._body.operands[index], bounds.operands, strict=True):
            if region is None or not self._body.tensors[source].elements:
                made.append(None)
                continue
            if region.gathered:  # The rows are loaded straight from the tensor behind any views.
                source = self._body.loaded_tables[index].source
            requests = self.requests[self.kernel.same_as.get(source, source)]
            if len(requests) == MAX_REQUESTS:
                raise TooTangledError(_TOO_TANGLED)
            requests.append(Request(region, tile_loop, reader, one_to_one and exact, depth_slice))
            made.append(requests[-1])
        return made

    def _hands_on_to_softmax(self, index: int) -> bool:
        """If the op ends the casts and guards after an online softmax, let the softmax serve its readers."""
        chain = self.kernel.softmax_chains.get(index) if self.loops.streams else None
        if chain is None or self._online_reader(chain.softmax, self.requests[index]) is None:
            return False
        self.requests[chain.softmax], self.requests[index] = self.requests[index], []
        if chain.is_guarded:
            self._guarded.add(chain.softmax)
        return True

    def _online_reader(self, index: int, requests: Sequence[Request]) -> int | None:
        """The matmul that reads all of a softmax as its left operand, in slices along the rows."""
        op, axes = self._body.ops[index], self._body.accesses[index][0].normalized
        readers = {request.reader for request in requests}
        if op.kind != "softmax" or index in self.kernel.kept or len(axes) != 1 or len(readers) != 1:
            return None
        (reader,) = readers
        if (
            reader is None
            or index in self.loops.dealt
            or self._body.ops[reader].terms != op.result.shape[axes[0]]
        ):
            return None
        return reader if all(self._is_depth_slice(request, axes[0]) for request in requests) else None

    def _is_depth_slice(self, request: Request, axis: int) -> bool:
        depth = request.depth_slice
        if depth is None or depth.loop_id is None or request.region.share_of is not None:
            return False
        span = request.region.spans[axis]
        self.context.relies_on([depth.loop_id, span.loop_id])
        return (
            span.loop_id == depth.loop_id
            and not span.outer
            and self.context.holds((span.lo == 0) & (span.hi == depth.hi) & (span.stride == depth.stride))
        )


def _widen_to_rows(requests: Sequence[Request], shape: Sequence[int], axes: Sequence[int]) -> None:
    """A softmax or a norm that makes one pass computes whole rows, whatever is requested."""
    for request in requests:
        if (region := request.region).share_of is None:
            spans = [Span(0, shape[at]) if at in axes else span for at, span in enumerate(region.spans)]
            request.region = Region(region.nest, tuple(spans))


@lru_cache(maxsize=1024)
def _streamed_axes(kernel: PlacedKernel) -> dict[int, set[int]]:
    """For each tile loop, the axes along which its tiles need the same statistics of a streamed row."""
    one_core = Hardware(1, 1, 0, 1, gpu_rules=True)
    tiling = Tiling(kernel, one_core, LoopContext(), TileSizes((1,) * len(kernel.extents), 1))
    streamed: dict[int, set[int]] = {}
    for index in kernel.reductions.rows:
        for buffer in tiling.statistics.get(index, tiling.buffers[index]):
            moving = {loop_id[0] for loop_id in buffer.region.moving}
            spans = tiling.loops.tiles[buffer.tile_loop].spans
            still = {
                axis for axis, span in enumerate(spans) if span.loop_id and span.loop_id[0] not in moving
            }
            streamed[buffer.tile_loop] = streamed.get(buffer.tile_loop, set()) | still
    return streamed
