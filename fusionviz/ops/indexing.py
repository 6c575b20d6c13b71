"""Gathers along several axes at once, as one gather from the flattened axes."""

from collections.abc import Sequence
from math import prod

from fusionviz.ops.composite import Emitter, positions, reshaped, scalar


def gather_at(emit: Emitter, x: str, first: int, indices: Sequence[str]) -> str:
    """Picks along the axes from `first` on, one for each of the `indices`, which broadcast together."""
    if len(indices) == 1:
        return emit("gather", x, indices[0], axis=first)
    shape, stop = emit.tensor(x).shape, first + len(indices)
    offsets = []
    for axis, index in enumerate(indices, first):
        # A negative index counts from the end of its own axis. One out of range leads out of the whole table.
        extent, outside = scalar(emit, "extent", shape[axis], "int64"), prod(shape[first : axis + 1])
        offsets.append(emit("mod", index, extent, name="wrapped", outside=outside))
        if (stride := prod(shape[axis + 1 : stop])) != 1:
            offsets[-1] = emit("mul", offsets[-1], scalar(emit, "stride", stride, "int64"), name="scaled")
    flat = reshaped(emit, x, (*shape[:first], prod(shape[first:stop]), *shape[stop:]), "flat")
    return emit("gather", flat, emit("add", *offsets, name="offset"), axis=first)


def own_positions(emit: Emitter, shape: Sequence[int], axis: int) -> str:
    """For each element of a shape, its position along one axis."""
    return positions(emit, "positions", (shape[axis], *[1] * len(shape[axis + 1 :])))


def gather_elements(emit: Emitter, x: str, indices: str, axis: int) -> str:
    """The result has the indices' shape, and each index replaces its element's position along `axis`."""
    shape = emit.tensor(indices).shape
    places = [
        indices if at == axis % len(shape) else own_positions(emit, shape, at) for at in range(len(shape))
    ]
    return gather_at(emit, x, 0, places)
