"""NumPy-style broadcasting, and per-channel vectors, which lie along one axis of the result."""

from collections.abc import Sequence
from itertools import zip_longest

from fusionviz.ir.errors import ShapeMismatchError
from fusionviz.ir.index_map import Layout, OperandMap, broadcast_indices
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import Shape


def broadcast(shapes: Sequence[Shape]) -> Shape:
    # NumPy's own function refuses shapes that could not be allocated, before the tensor's limit is reported.
    extents = []
    for column in zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1):
        sizes = set(column) - {1}
        if len(sizes) > 1:
            raise ShapeMismatchError(
                f"shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast"
            )
        extents.append(sizes.pop() if sizes else 1)
    return tuple(reversed(extents))


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(extent in (1, full) for extent, full in pairs)


def along_axis(shape: Shape, axis: int | None, rank: int) -> Shape:
    """The shape in which an operand broadcasts, if vectors lie along `axis`."""
    return shape + (1,) * (rank - axis - 1) if axis is not None and len(shape) == 1 else shape


def check_broadcast(shapes: Sequence[Shape], result: Shape, axis: int | None = None) -> None:
    for shape in shapes:
        if not broadcasts_to(along_axis(shape, axis, len(result)), result):
            raise ShapeMismatchError(
                f"an operand of shape {list(shape)} does not suit a result of shape {list(result)}"
            )


def broadcast_map(shape: Shape, result: Shape, axis: int | None = None) -> OperandMap:
    if shape == result:
        return Layout.SAME
    return broadcast_indices(shape, axis + 1 if axis is not None and len(shape) == 1 else len(result))


def by_channel(arrays: Sequence[Array], axis: int | None, rank: int) -> list[Array]:
    """For reference implementations: the arrays, with each vector turned to lie along `axis`."""
    return [array.reshape(along_axis(array.shape, axis, rank)) for array in arrays]
