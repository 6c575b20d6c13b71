"""The regions that a kernel's ops request of each tensor, and the buffers that serve those requests."""

from collections.abc import Sequence
from dataclasses import dataclass

from fusionviz.tiling.batch import ceil_div, maximum, minimum
from fusionviz.tiling.bounds import Bounds
from fusionviz.tiling.regions import LoopContext, Nest, Region, Span
from fusionviz.tiling.reshape import unsplit


@dataclass(slots=True, eq=False)
class Request:
    """The region of a tensor that one reader requires."""

    region: Region
    tile_loop: int
    reader: int | None = None
    """The op that reads it, looking through views. None for the tile loop itself."""
    one_to_one: bool = True
    """Whether only elementwise work lies between, so that the values could pass in registers."""
    depth_slice: Span | None = None
    """For a matmul's left operand, the slice of K at each step."""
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
    statistics: Request | None = None
    """For the second pass of a softmax or a norm, what it needs of the first."""


def share(context: LoopContext, requests: Sequence[Request]) -> list[TileBuffer]:
    """One buffer for each request, except where one buffer's region always contains another's."""
    buffers: list[TileBuffer] = []

    def serves(wide: TileBuffer, narrow: TileBuffer) -> bool:
        # The two passes of a split have no buffer in common.
        in_one_pass = not context.dealt or (wide.tile_loop == 0) == (narrow.tile_loop == 0)
        return in_one_pass and context.contains(wide.region, narrow.region)

    for request in requests:
        new = TileBuffer(_hoisted(context, request.region), request.tile_loop, request.one_to_one, [request])
        for old in buffers:
            if serves(old, new):
                alike = old.one_to_one and new.one_to_one and old.tile_loop == new.tile_loop
                _absorb(old, new, one_to_one=alike and serves(new, old))
                break
        else:
            for old in buffers and [old for old in buffers if serves(new, old)]:
                _absorb(new, old, one_to_one=False)
                buffers.remove(old)
            buffers.append(new)
    return buffers


def _absorb(wide: TileBuffer, narrow: TileBuffer, *, one_to_one: bool) -> None:
    wide.requests += narrow.requests
    wide.tile_loop, wide.one_to_one = min(wide.tile_loop, narrow.tile_loop), one_to_one


def _stay_without(context: LoopContext, region: Region, nest: Nest) -> bool:
    """Whether the outer loops would all stay, with all their steps, if the innermost were not there."""
    partitions = {span.loop_id for span in region.spans if span.is_partition}
    for loop_id in list(nest)[-2::-1]:
        if loop_id[0] in context.parallel:
            return True
        if loop_id not in partitions or loop_id[0] in context.dealt:
            return False
        if not context.is_optional(loop_id):
            return True
    return True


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
        if split := context.dealt.get(innermost[0]):
            # Each tile of the split takes other steps, so it fills the buffer once for all of its own.
            own = [loop_id for loop_id in nest if loop_id[0] == innermost[0]]
            if moving.isdisjoint(own) and context.runs_fully(*[nest[loop_id] for loop_id in own]):
                nest = {loop_id: each for loop_id, each in nest.items() if loop_id not in own} | split
            break
        if innermost not in moving:
            del nest[innermost]
            continue
        if context.is_optional(innermost) and not _stay_without(context, region, nest):
            context.relies_on([innermost])
        for span in region.spans:
            if span.loop_id == innermost and not span.is_partition:
                first_at_ceiling = maximum(loop.first, ceil_div(span.ceiling - span.hi, span.stride))
                last_at_floor = minimum(loop.stop - 1, (span.floor - span.lo) // span.stride)
                skipped = maximum(last_at_floor - first_at_ceiling, 0)
                nest[innermost] = loop._replace(skip_after=first_at_ceiling, skipped=skipped)
        break
    region = Region(nest, region.spans, region.share_of, region.gathered)
    return unsplit(context, region) if context.derived else region
