"""Tiles a kernel: walks from its sinks to its inputs, and gives every required region a buffer."""

from collections.abc import Sequence
from dataclasses import dataclass

from fusionviz.ir.definition import Family
from fusionviz.ir.errors import TooTangledError
from fusionviz.ir.hardware import Hardware
from fusionviz.ops.reduction import REDUCE
from fusionviz.ops.view import CONCAT, PAD
from fusionviz.tiling.batch import Num, ceil_div, maximum, minimum
from fusionviz.tiling.bounds import Bounds, infer_bounds
from fusionviz.tiling.kernel import PlacedKernel, TileSizes
from fusionviz.tiling.regions import LoopContext, LoopId, Nest, Region, Span
from fusionviz.tiling.reshape import unsplit

# Each residual block with a sliced reduction can double the requests for its input. This stops the doubling.
MAX_REQUESTS = 256
_TOO_TANGLED = f"it reads one tensor in more than {MAX_REQUESTS} ways; use a larger depth or split the kernel"


@dataclass(slots=True, eq=False)
class Request:
    """The region of a tensor that one reader requires."""

    region: Region
    tile_loop: int
    reader: int | None = None
    """The op that reads it, looking through views. None for the tile loop itself."""
    one_to_one: bool = True
    """Whether only elementwise work lies between, so that the values could pass in registers."""
    depth_loop: LoopId | None = None
    """For a matmul's left operand, the loop over K."""
    operands: Sequence["Request | None"] = ()
    """If the tensor is a view that has no buffer: the requests that it passes on to its operands."""


@dataclass(slots=True, eq=False)
class TileBuffer:
    """Holds a region of one tensor. It is filled, by a load or by its op, at each step of `region.nest`."""

    region: Region
    tile_loop: int
    one_to_one: bool
    requests: list[Request]
    """Those that it serves."""
    in_registers: bool = False
    bounds: Bounds | None = None
    """Of the op that computes it. None if it is loaded."""
    operands: Sequence[Request | None] = ()


class Tiling:
    """The loops and buffers of a kernel with one tile and depth, or with a batch of them as arrays."""

    def __init__(
        self, kernel: PlacedKernel, hardware: Hardware, context: LoopContext, sizes: TileSizes
    ) -> None:
        self.kernel, self.context, self.depth = kernel, context, sizes.depth
        self._body = body = kernel.body
        self.in_place = kernel.resident if hardware.cache_capacity is None else frozenset()
        """The tensors that are whole in the cores' own memory, and so take no further room there."""
        self.requests: list[list[Request]] = [[] for _ in body.tensors]
        self.buffers: list[Sequence[TileBuffer]] = [()] * len(body.tensors)
        """By tensor. A view that is not kept has none, and neither has an input that is in place."""
        self.online: set[int] = set()
        """The softmaxes that the matmul reading them applies slice by slice."""
        self.tile_loops: dict[int, Region] = {}
        """The tile of each tile loop, by the loop's number. A loop over an empty shape is left out."""

        self._open_tile_loops(sizes.tile, parallel=hardware.cores > 1)
        for index in reversed(range(len(body.ops))):
            if body.ops[index].family is Family.VIEW and index not in kernel.kept:
                self._pass_through(index)
            else:
                self._compute(index)
        for index in range(len(body.ops), len(body.tensors)):
            if index not in self.in_place:
                self.buffers[index] = self.share(self.requests[index])

    def share(self, requests: Sequence[Request]) -> list[TileBuffer]:
        """One buffer for each request, except where one buffer's region always contains another's."""
        buffers: list[TileBuffer] = []
        contains = self.context.contains
        for request in requests:
            region = _hoisted(self.context, request.region)
            new = TileBuffer(region, request.tile_loop, request.one_to_one, [request])
            for old in buffers:
                if contains(old.region, new.region):
                    alike = old.one_to_one and new.one_to_one and old.tile_loop == new.tile_loop
                    _absorb(old, new, one_to_one=alike and contains(new.region, old.region))
                    break
            else:
                for old in buffers and [old for old in buffers if contains(new.region, old.region)]:
                    _absorb(new, old, one_to_one=False)
                    buffers.remove(old)
                buffers.append(new)
        return buffers

    def _open_tile_loops(self, tile: Sequence[Num], *, parallel: bool) -> None:
        for number, (shape, sinks) in enumerate(self.kernel.tile_loops.items()):
            if 0 in shape:
                continue
            nest: Nest = {}
            spans = []
            for extent, size in zip(shape, tile[len(tile) - len(shape) :], strict=True):
                nest, span = self.context.open(nest, extent, size)
                spans.append(span)
            if parallel:
                self.context.parallel.update([loop_id[0] for loop_id in nest])
            self.tile_loops[number] = region = Region(nest, tuple(spans))
            for index in sinks:
                self.requests[index].append(Request(region, number))

    def _pass_through(self, index: int) -> None:
        # An online softmax must not take in the values that a concat or a pad puts beside it.
        keeps_rows = self._body.ops[index].access not in (CONCAT, PAD)
        for request in self.requests[index]:
            request.operands = self._request_operands(
                index,
                self._bounds(index, request.region),
                request.tile_loop,
                request.reader,
                request.one_to_one,
                request.depth_loop if keeps_rows else None,
            )

    def _compute(self, index: int) -> None:
        op, kernel = self._body.ops[index], self.kernel
        if op.access.normalizes:
            self._widen_to_rows(index)
        self.buffers[index] = buffers = self.share(self.requests[index])
        elementwise = op.family is Family.ELEMENTWISE
        is_written = index in kernel.stored or (index in kernel.resident and index not in self.in_place)
        in_registers = elementwise and not is_written and all(buffer.one_to_one for buffer in buffers)
        for buffer in buffers:
            buffer.in_registers = in_registers
            buffer.bounds = bounds = self._bounds(index, buffer.region)
            buffer.operands = self._request_operands(index, bounds, buffer.tile_loop, index, elementwise)
            if op.kind == "matmul" and bounds.reductions and buffer.operands and (left := buffer.operands[0]):
                left.depth_loop = bounds.reductions[0].loop_id

    def _bounds(self, index: int, region: Region) -> Bounds:
        body = self._body
        op, operands, (index_map, shapes) = body.ops[index], body.operands[index], body.accesses[index]
        is_loaded = bool(operands) and operands[0] >= len(body.ops)
        # A reduce takes its input in slices only if that is loaded for it alone.
        may_slice = op.access is not REDUCE or (is_loaded and len(body.readers[operands[0]]) == 1)
        depth = self.depth if may_slice else None
        return infer_bounds(self.context, op, index_map, shapes, region, depth, is_loaded)

    def _request_operands(
        self,
        index: int,
        bounds: Bounds,
        tile_loop: int,
        reader: int | None,
        one_to_one: bool,
        depth_loop: LoopId | None = None,
    ) -> list[Request | None]:
        """Record an op's request for each of its operands. None for one of which it reads nothing."""
        made: list[Request | None] = []
        for source, (region, exact) in zip(self._body.operands[index], bounds.operands, strict=True):
            if region is None or not self._body.tensors[source].elements:
                made.append(None)
                continue
            requests = self.requests[self.kernel.same_as.get(source, source)]
            if len(requests) == MAX_REQUESTS:
                raise TooTangledError(_TOO_TANGLED)
            requests.append(Request(region, tile_loop, reader, one_to_one and exact, depth_loop))
            made.append(requests[-1])
        return made

    def _widen_to_rows(self, index: int) -> None:
        """A softmax or a norm computes whole rows, whatever is requested, unless it is an online softmax."""
        op, requests = self._body.ops[index], self.requests[index]
        shape, axes = op.result.shape, self._body.accesses[index][0].normalized
        is_candidate = op.kind == "softmax" and index not in self.kernel.kept and len(axes) == 1
        if (
            is_candidate
            and len({request.reader for request in requests}) == 1
            and all(self._is_k_slice(request, axes[0], shape[axes[0]]) for request in requests)
        ):
            self.online.add(index)
            return
        for request in requests:
            if (region := request.region).share_of is None:
                spans = [Span(0, shape[at]) if at in axes else span for at, span in enumerate(region.spans)]
                request.region = Region(region.nest, tuple(spans))

    def _is_k_slice(self, request: Request, axis: int, extent: int) -> bool:
        """Whether a matmul requests its left operand in slices that step along exactly this axis."""
        if request.reader is None or request.depth_loop is None or request.region.share_of is not None:
            return False
        span = request.region.spans[axis]
        return (
            self._body.ops[request.reader].terms == extent
            and span.loop_id == request.depth_loop
            and not span.outer
            and self.context.holds((span.lo == 0) & (span.hi == self.depth) & (span.stride == self.depth))
        )


def _absorb(wide: TileBuffer, narrow: TileBuffer, *, one_to_one: bool) -> None:
    wide.requests += narrow.requests
    wide.tile_loop, wide.one_to_one = min(wide.tile_loop, narrow.tile_loop), one_to_one


def _hoisted(context: LoopContext, region: Region) -> Region:
    """The region with only the steps at which it changes, which are those that refill a buffer for it.

    Inner loops that do not move the region are dropped. So are the steps of the innermost remaining loop at
    which both ends rest against the tensor's edges, as under a wide halo. Parallel loops always stay.
    """
    if not region.nest:
        return region
    nest, moving = dict(region.nest), region.moving
    for innermost, loop in reversed(region.nest.items()):
        if innermost[0] in context.parallel:
            break
        if innermost not in moving:
            del nest[innermost]
            continue
        for span in region.spans:
            if span.loop_id == innermost and not span.is_partition:
                first_at_ceiling = maximum(loop.first, ceil_div(span.ceiling - span.hi, span.stride))
                last_at_floor = minimum(loop.stop - 1, (span.floor - span.lo) // span.stride)
                skipped = maximum(last_at_floor - first_at_ceiling, 0)
                nest[innermost] = loop._replace(skip_after=first_at_ceiling, skipped=skipped)
        break
    region = Region(nest, region.spans, region.share_of, region.gathered)
    return unsplit(context, region) if context.derived else region
