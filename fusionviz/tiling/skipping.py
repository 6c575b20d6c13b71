"""Decides which loops along a reduction leave out the blocks that a mask hides."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fusionviz.tiling.attention import live_band
from fusionviz.tiling.blocks import LiveBlocks
from fusionviz.tiling.buffers import TileBuffer
from fusionviz.tiling.regions import Region

if TYPE_CHECKING:
    from fusionviz.tiling.tiler import Tiling


def skip_masked_blocks(tiling: "Tiling") -> None:
    """A step is left out if it adds nothing to any sum of its loop, and no kept result is computed in it."""
    kernel, context = tiling.kernel, tiling.context
    filled = [(index, each) for index in range(len(kernel.body.tensors)) for each in tiling.computed(index)]
    masked = dict(_masked_sums(tiling))
    for blocks in masked.values():
        loop_id = blocks.columns.loop_id
        context.relies_on([blocks.rows.loop_id, loop_id])
        inside = [(index, each) for index, each in filled if loop_id in (each.bounds or each.region).nest]
        regions = [Region((each.bounds or each.region).nest, each.region.spans) for _, each in inside]
        sums = {each: index for index, each in inside if loop_id not in each.region.nest}
        kept = {index for index, _ in inside if index in kernel.kept and index < len(kernel.body.ops)}
        others = {other.columns.loop_id for other in context.live_blocks}
        if (
            all(each in masked and masked[each].band[:2] == blocks.band[:2] for each in sums)
            and kept <= set(sums.values())
            and all(others.isdisjoint(region.nest) for region in regions)
            and blocks.can_be_counted(context, regions)
        ):
            context.live_blocks.append(blocks)


def _masked_sums(tiling: "Tiling") -> Iterator[tuple[TileBuffer, LiveBlocks]]:
    """Each buffer that sums masked scores in steps, with its blocks. Its loop runs along their columns."""
    body = tiling.kernel.body
    summed = [
        (buffer, band, request.region)
        for index, band in body.masked_sums.items()
        for buffer in tiling.computed(index)
        if buffer.operands and (request := buffer.operands[0])
    ]
    for softmax, matmul in tiling.online.items():
        if band := live_band(body, softmax):
            regions = [each.region for each in tiling.buffers[softmax]]
            summed += [(buffer, band, region) for buffer in tiling.computed(matmul) for region in regions]
    for buffer, band, region in summed:
        rows, columns = region.spans[-2:]
        loops = {span.loop_id for span in buffer.bounds.reductions if span.loop_id} if buffer.bounds else ()
        if columns.loop_id in loops:
            yield buffer, LiveBlocks(band, rows, columns)
        elif rows.loop_id in loops:
            yield buffer, LiveBlocks(band.transposed(), columns, rows)
