"""How many indices of an operand an op reads at least, for some number of indices of its result.

Only the number of indices on each axis is known, not which they are. The result's needed elements are all
combinations of those indices, and so are the operand's.
"""

from math import prod

from fusionviz.ir.index_map import Gathered, GroupedChannel, Index, IndexMap, Layout
from fusionviz.ir.tensor import Shape
from fusionviz.tiling.batch import ceil_div


def operand_counts(
    index_map: IndexMap, position: int, shape: Shape, result: Shape, counts: Shape
) -> Shape | None:
    """`shape` is that of the operand at `position`. None if the map does not say what is read."""
    indices = index_map.operands[position]
    if position == 0 and index_map.normalized:
        counts = tuple([result[at] if at in index_map.normalized else each for at, each in enumerate(counts)])
    if indices is Layout.SAME:
        return counts
    if indices is Layout.RESHAPED:
        return _reshaped(shape, result, counts)
    if isinstance(indices, Layout):
        return None
    pairs = zip(indices, shape, strict=True)
    return tuple([_count(index, extent, index_map.reductions, result, counts) for index, extent in pairs])


def _count(
    index: Index | GroupedChannel | Gathered, extent: int, reductions: Shape, result: Shape, counts: Shape
) -> int:
    if isinstance(index, Gathered):  # Prices assume that no index repeats.
        return min(prod(counts[axis] for axis in index.axes), extent)
    if isinstance(index, GroupedChannel):
        return int(ceil_div(counts[1], index.filters)) * index.channels
    taps = 1 if index.reduction is None else reductions[index.reduction]
    if not taps:
        return 0
    if index.axis is None:
        return 0 if index.padded else min(taps, extent)
    needed, size = counts[index.axis], result[index.axis]
    if not index.padded:
        return min(needed if index.stride else 1, extent)
    # Take the window's middle tap. In the worst case, the needed indices are those that it takes to padding.
    start = index.offset + (taps - 1) // 2 * index.dilation
    first, stop = max(ceil_div(-start, index.stride), 0), min(ceil_div(extent - start, index.stride), size)
    return int(max(needed - (size - max(stop - first, 0)), 0))


def _reshaped(shape: Shape, result: Shape, counts: Shape) -> Shape:
    """Match runs of axes that have equal sizes. Of a run that is needed in part, only one line is sure."""
    read, start, taken = [1] * len(shape), 0, 0
    for stop in range(1, len(shape) + 1):
        size = prod(shape[start:stop])
        end = next((at for at in range(taken, len(result) + 1) if prod(result[taken:at]) == size), None)
        if end is None:
            continue
        if (needed := prod(counts[taken:end])) == size:
            read[start:stop] = shape[start:stop]
        else:
            longest = max(range(start, stop), key=shape.__getitem__)
            read[longest] = ceil_div(needed, size // shape[longest])
        start, taken = stop, end
    return tuple(read)
