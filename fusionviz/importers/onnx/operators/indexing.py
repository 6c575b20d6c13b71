"""The ops that read or write at indices which come from a tensor."""

from math import prod

from fusionviz.importers.onnx.emitter import OnnxEmitter
from fusionviz.importers.onnx.operators.table import translates
from fusionviz.ops.composite import reshaped, scalar, split
from fusionviz.ops.indexing import gather_at, gather_elements, own_positions

_REDUCTIONS = {"none": "none", "add": "sum", "mul": "prod", "max": "max", "min": "min"}


@translates("Gather")
def _gather(emit: OnnxEmitter, x: str, indices: str, *, axis: int = 0) -> str:
    return emit("gather", x, indices, axis=axis)


@translates("GatherElements", covers_every_shape=False)
def _gather_elements(emit: OnnxEmitter, x: str, indices: str, *, axis: int = 0) -> str:
    return gather_elements(emit, x, indices, axis)


@translates("GatherND", covers_every_shape=False)
def _gather_nd(emit: OnnxEmitter, x: str, indices: str, *, batch_dims: int = 0) -> str:
    *listed, axes = emit.shape(indices)
    columns = split(emit, indices, -1, [1] * axes, ["column"] * axes) if axes > 1 else [indices]
    places = [reshaped(emit, each, tuple(listed), "indices") for each in columns]
    batches = [own_positions(emit, listed, axis) for axis in range(batch_dims)]
    return gather_at(emit, x, 0, [*batches, *places])


@translates("TensorScatter", covers_every_shape=False)
def _tensor_scatter(
    emit: OnnxEmitter,
    cache: str,
    new: str,
    starts: str | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> str:
    if starts:
        batch, *others = emit.shape(cache)
        starts = reshaped(emit, starts, (batch, *[1] * len(others)), "starts")
    else:
        starts = scalar(emit, "start", 0, "int64")
    is_ring = mode == "circular" or None
    return emit("scatter", cache, new, starts, axes=[axis], consecutive=True, circular=is_ring)


@translates("ScatterElements Scatter", covers_every_shape=False)
def _scatter_elements(
    emit: OnnxEmitter, x: str, indices: str, updates: str, *, axis: int = 0, reduction: str = "none"
) -> str:
    return emit("scatter", x, updates, indices, axes=[axis], reduction=_REDUCTIONS[reduction])


@translates("ScatterND", covers_every_shape=False)
def _scatter_nd(emit: OnnxEmitter, x: str, indices: str, updates: str, *, reduction: str = "none") -> str:
    """The updates are listed along the first axis, and each column of the indices becomes an operand."""
    (*listed, axes), shape = emit.shape(indices), emit.shape(x)
    count, columns = prod(listed), [indices]
    if axes != 1:
        columns = split(emit, indices, -1, [1] * axes, [f"column{axis}" for axis in range(axes)])
    columns = [reshaped(emit, column, (count, *[1] * (len(shape) - 1)), "indices") for column in columns]
    updates = reshaped(emit, updates, (count, *[1] * (axes - 1), *shape[axes:]), "updates")
    return emit("scatter", x, updates, *columns, axes=list(range(axes)), reduction=_REDUCTIONS[reduction])
