"""Ops that only move data: views and gathers. Opaque ops, of which only the shape is known, are here too."""

from collections.abc import Sequence
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from fusionviz.ir.attributes import AttributeReader, number
from fusionviz.ir.definition import Access, Family, Inferred, OpDefinition, define
from fusionviz.ir.errors import GraphError, RunError, ShapeMismatchError
from fusionviz.ir.index_map import Gathered, Index, IndexMap, Layout, result_indices
from fusionviz.ir.op import Op
from fusionviz.ir.scalar import nearest
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import Shape
from fusionviz.ops.broadcast import broadcast
from fusionviz.ops.elementwise import broadcast_operands


def _transpose_shape(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    (shape,) = shapes
    axes = list(range(len(shape)))
    order = attrs.axes("perm", len(shape), axes[:-2] + axes[-2:][::-1])
    if len(order) != len(shape):
        raise GraphError(f"'perm' must name all {len(shape)} axes")
    return Inferred(tuple(shape[axis] for axis in order))


def _transpose_map(op: Op, shapes: Sequence[Shape]) -> IndexMap:
    order = op.attrs["perm"]
    return IndexMap((tuple([Index(order.index(axis)) for axis in range(len(order))]),))


def _reshape_shape(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    wanted = attrs.integers("shape", least=-1)
    elements, known = prod(shapes[0]), prod(extent for extent in wanted if extent != -1)
    result = tuple(elements // max(known, 1) if extent == -1 else extent for extent in wanted)
    if wanted.count(-1) > 1 or prod(result) != elements:
        raise ShapeMismatchError(f"cannot reshape {list(shapes[0])} to {list(wanted)}")
    attrs.settle("shape", result)
    return Inferred(result)


def _expand_shape(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    return Inferred(broadcast([shapes[0], attrs.integers("shape", least=0)]))


def _slice_ranges(shape: Shape, *columns: Sequence[int]) -> list[range]:
    """The indices that a slice takes on each axis, from its axes, starts, ends and steps."""
    ranges = [range(extent) for extent in shape]
    for axis, start, end, step in zip(*columns, strict=True):
        ranges[axis] = ranges[axis][start:end:step]
    return ranges


def _slice_shape(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    (shape,) = shapes
    starts = attrs.integers("starts")
    ends = attrs.integers("ends", count=len(starts))
    steps = attrs.integers("steps", [1] * len(starts), count=len(starts))
    axes = attrs.axes("axes", len(shape), list(range(len(starts))))
    if len(axes) != len(starts) or 0 in steps:
        raise GraphError("a slice needs one axis for each start, and no step of 0")
    return Inferred(tuple(map(len, _slice_ranges(shape, axes, starts, ends, steps))))


def _slice_map(op: Op, shapes: Sequence[Shape]) -> IndexMap:
    ranges = _slice_ranges(shapes[0], *(op.attrs[name] for name in ("axes", "starts", "ends", "steps")))
    indices = tuple(Index(axis, stride=each.step, offset=each.start) for axis, each in enumerate(ranges))
    return IndexMap((indices,))


def _slice_reference(op: Op, x: Array) -> Array:
    slices = map(slice, op.attrs["starts"], op.attrs["ends"], op.attrs["steps"])
    cuts = dict(zip(op.attrs["axes"], slices, strict=True))
    return np.asarray(x[tuple(cuts.get(axis, slice(None)) for axis in range(x.ndim))])


def _concat_shape(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    first = shapes[0]
    axis = attrs.axis("axis", len(first), -1)
    for shape in shapes:
        if len(shape) != len(first) or shape[:axis] + shape[axis + 1 :] != first[:axis] + first[axis + 1 :]:
            raise ShapeMismatchError(f"cannot join {list(first)} and {list(shape)} along axis {axis}")
    return Inferred((*first[:axis], sum(shape[axis] for shape in shapes), *first[axis + 1 :]))


def _concat_map(op: Op, shapes: Sequence[Shape]) -> IndexMap:
    axis, same = op.attrs["axis"], result_indices(len(shapes[0]))
    starts = accumulate((shape[axis] for shape in shapes[:-1]), initial=0)
    return IndexMap(
        tuple((*same[:axis], Index(axis, offset=-at, padded=True), *same[axis + 1 :]) for at in starts)
    )


def _pad_shape(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    (shape,) = shapes
    pads = attrs.integers("pads", count=2 * len(shape), least=0)
    return Inferred(tuple(extent + pads[axis] + pads[axis + len(shape)] for axis, extent in enumerate(shape)))


def _pad_map(op: Op, shapes: Sequence[Shape]) -> IndexMap:
    before = op.attrs["pads"][: len(shapes[0])]
    return IndexMap((tuple(Index(axis, offset=-pad, padded=True) for axis, pad in enumerate(before)),))


def _pad_reference(op: Op, x: Array) -> Any:
    margins = np.reshape(op.attrs["pads"], (2, x.ndim)).T
    return (
        np.pad(x, margins, constant_values=nearest(op.parameters["value"], op.result.dtype)) if x.ndim else x
    )


def _gather_shape(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    table, indices = shapes
    axis = attrs.axis("axis", len(table), 0)
    return Inferred(table[:axis] + indices + table[axis + 1 :])


def _gather_map(op: Op, shapes: Sequence[Shape]) -> IndexMap:
    start, same = op.attrs["axis"], result_indices(len(op.result.shape))
    stop = start + len(shapes[1])
    return IndexMap(((*same[:start], Gathered(range(start, stop)), *same[stop:]), same[start:stop]))


def checked_indices(name: str, values: Any, extent: int) -> Array:
    """Indices into an axis of the named tensor, where −1 is the last. Raises if one is out of range."""
    indices = np.asarray(values)
    if (outside := indices[~((indices >= -extent) & (indices < extent))]).size:
        raise RunError(f"the index {outside[0]} into {name!r} is out of range for an axis of {extent}")
    return indices.astype(np.int64)


def _gather_reference(op: Op, table: Array, rows: Array) -> Any:
    return table.take(checked_indices(op.inputs[0], rows, table.shape[op.attrs["axis"]]), op.attrs["axis"])


def _opaque_shape(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    shape = attrs.integers("shape", shapes[0] if shapes else None, least=0)
    if attrs.has("macs") and attrs.integer("macs", 0, least=0) > 1e30:
        raise GraphError("'macs' must be at most 1e30")
    if attrs.has("measured_seconds"):
        seconds = attrs.keep("measured_seconds")
        if type(seconds) not in (int, float) or not 0 <= seconds <= 1e9:
            raise GraphError(f"'measured_seconds' must be a number from 0 to 1e9, not {seconds!r}")
    attrs.keep_all()
    return Inferred(shape)


TRANSPOSE = Access(Family.VIEW, _transpose_shape, _transpose_map)
RESHAPE = Access(Family.VIEW, _reshape_shape, lambda op, shapes: IndexMap((Layout.RESHAPED,)))
EXPAND = Access(Family.VIEW, _expand_shape, broadcast_operands)
SLICE = Access(Family.VIEW, _slice_shape, _slice_map)
CONCAT = Access(Family.VIEW, _concat_shape, _concat_map)
PAD = Access(Family.VIEW, _pad_shape, _pad_map)
GATHER = Access(Family.LOOKUP, _gather_shape, _gather_map)
OPAQUE = Access(
    Family.OPAQUE, _opaque_shape, lambda op, shapes: IndexMap((Layout.PROPORTIONAL,) * len(shapes))
)


# A view needs no formula: each element is that of the operand whose indices are in bounds, or else `value`.
# fmt: off
define(
    OpDefinition("transpose", TRANSPOSE, 0, None, lambda op, x: x.transpose(op.attrs["perm"]),
                 aten="permute"),
    OpDefinition("reshape", RESHAPE, 0, None, lambda op, x: x.reshape(op.result.shape), aten="view"),
    OpDefinition("expand", EXPAND, 0, None, lambda op, x: np.broadcast_to(x, op.result.shape),
                 aten="expand"),
    OpDefinition("slice", SLICE, 0, None, _slice_reference, aten="slice"),
    OpDefinition("concat", CONCAT, 0, None, lambda op, *parts: np.concatenate(parts, op.attrs["axis"]),
                 inputs=(1, None), aten="cat"),
    OpDefinition("pad", PAD, 0, None, _pad_reference,
                 parameters={"value": number(0.0)}, aten="constant_pad_nd"),
    OpDefinition("gather", GATHER, 0, lambda op, table, rows: table, _gather_reference,
                 inputs=(2, 2), aten="index_select"),
    OpDefinition("opaque", OPAQUE, 1, inputs=(0, None)),
)
# fmt: on
