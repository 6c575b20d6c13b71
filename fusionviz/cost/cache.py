"""Which loads a shared cache serves.

A loop that does not move a region reads the same data at each of its steps. All the data that the loop
re-reads competes for the cache, and the share that fits is served from it. A GPU also runs its tiles in
square groups, one tile on each core, and a group reads what its tiles share only once. There, a
second pass over a tensor hits only as far as the cache still holds what the first pass read.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fusionviz.cost.gpu.warm_cache import warm_share
from fusionviz.ir.hardware import Hardware
from fusionviz.tiling.batch import Num, ceil_div, maximum, minimum
from fusionviz.tiling.blocks import LiveBlocks
from fusionviz.tiling.regions import LoopContext, LoopId, Region, Span


class CachedLoad(NamedTuple):
    """All the loads into one buffer."""

    tensor: int
    region: Region
    nbytes: Num
    tile_loop: int


def misses(
    loads: Sequence[CachedLoad], sizes: Mapping[int, int], room: int, context: LoopContext, hardware: Hardware
) -> list[Num]:
    """For each load, the bytes that come from slow memory."""
    passes = [_passes(load) for load in loads]
    spans: dict[LoopId, Num] = {}
    for _, repeats in passes:
        for loop_id, (_, span) in repeats.items():
            spans[loop_id] = spans.get(loop_id, 0) + span

    unread: dict[int, Num] = dict(sizes)
    last: dict[int, CachedLoad] = {}
    missed = []
    for load, (once, repeats) in zip(loads, passes, strict=True):
        times: Num = 1
        tiles: Num = 1
        for loop_id, (steps, _) in reversed(repeats.items()):
            if hardware.runs_thread_blocks and loop_id[0] in context.parallel:
                # One side of a group runs over all these loops together, as over a batch and its rows.
                side, inner, tiles = hardware.tile_group, tiles, tiles * steps
                steps = ceil_div(tiles, side) / ceil_div(inner, side)
            times = times * (steps - (steps - 1) * minimum(room / (spans[loop_id] + 1e-9), 1))
        # Halos and other buffers of the tensor overlap what was read just before, so they hit the cache.
        first = minimum(
            once * _unmasked(load.region, context) if context.live_blocks else once, unread[load.tensor]
        )
        unread[load.tensor] = unread[load.tensor] - first
        missed.append(first + once * (times - 1))
        if hardware.runs_thread_blocks and (earlier := last.get(load.tensor)):
            again = maximum(minimum(once, sizes[load.tensor]) - first, 0)
            between = _reuse_distance(earlier, load, once, context, hardware.cores)
            missed[-1] = missed[-1] + again * (1 - warm_share(between, room))
        missed[-1] = minimum(missed[-1], load.nbytes)
        last[load.tensor] = load
    return missed


def _reuse_distance(
    earlier: CachedLoad, load: CachedLoad, once: Num, context: LoopContext, cores: int
) -> Num:
    """The bytes of a tensor that the cache must hold for a second pass over it to hit.

    That is what one step of the passes' common loops reads, on all the cores that run such steps at once.
    """
    moving, own = load.region.moving, load.region.nest.keys() - earlier.region.nest.keys()
    if not (apart := (moving & own) | (earlier.region.moving - load.region.nest.keys())):
        return 0  # Both buffers are filled at the same steps.
    context.relies_on_any(apart)
    tiles: Num = 1
    for loop_id, loop in load.region.nest.items():
        if loop_id in moving and loop_id not in own:
            once = once / loop.steps
            tiles = tiles * loop.steps if loop_id[0] in context.parallel else tiles
    return once * minimum(tiles, cores)


def _passes(load: CachedLoad) -> tuple[Num, dict[LoopId, tuple[Num, Num]]]:
    """The bytes without re-reads; and for each loop that re-reads, its steps and the bytes of one step."""
    once, moving = load.nbytes, load.region.moving
    for loop_id, loop in load.region.nest.items():
        once = once if loop_id in moving else once / loop.steps
    span, repeats = once, {}
    for loop_id, loop in load.region.nest.items():
        if loop_id in moving:
            span = span / loop.steps
        else:
            repeats[loop_id] = loop.steps, span
    return once, repeats


def _unmasked(region: Region, context: LoopContext) -> Num:
    """Under a mask, what all rows of blocks read together ÷ what one of them reads on average."""
    ratio: Num = 1
    for blocks in context.live_blocks:
        if blocks.rows.loop_id in region.nest.keys() - region.moving:
            as_one = LiveBlocks(blocks.band, Span(blocks.rows.lo, blocks.rows.ceiling), blocks.columns)
            together, each = (rows.of(2.0**50, region.nest, region.spans) for rows in (as_one, blocks))
            ratio = ratio * together / maximum(each, 1)
    return ratio
