"""Scatter: a tensor with some of its elements replaced, such as a KV cache that gets a new token.

`scatter(data, updates, *indices)` has one operand of indices for each of its `axes`. `updates` has the rank
of `data`, and the indices broadcast to its shape. Each element of `updates` goes to its own position in
`data`, except that on each of the `axes` it goes where the index says. With `consecutive`, the index is
where a run starts, so the element's own position on that axis is added. An index of −1 is the last.
One that is out of range is an error, unless the scatter is `circular`, as for a ring buffer.
"""

from collections.abc import Sequence

import numpy as np

from fusionviz.ir.attributes import AttributeReader, flag
from fusionviz.ir.definition import Access, Family, Inferred, OpDefinition, define
from fusionviz.ir.errors import GraphError
from fusionviz.ir.index_map import IndexMap, Layout
from fusionviz.ir.op import Op
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import Shape
from fusionviz.ops.broadcast import broadcast_map, check_broadcast
from fusionviz.ops.view import checked_indices

_REDUCTIONS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
"""How an update can be combined with the element that it lands on. With "none" it replaces the element."""


def _scatter_shape(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    data, updates, *indices = shapes
    axes = attrs.axes("axes", len(data), list(range(len(indices))))
    attrs.choice("reduction", ("none", *_REDUCTIONS), "none")
    attrs.flag("consecutive", False)
    if len(axes) != len(indices):
        raise GraphError(f"a scatter along {len(axes)} axes needs as many operands of indices")
    if len(updates) != len(data) or any(
        updates[axis] > extent for axis, extent in enumerate(data) if axis not in axes or not extent
    ):
        raise GraphError(f"updates of shape {list(updates)} do not fit into {list(data)}")
    check_broadcast(indices, updates)
    return Inferred(data)


def _scatter_map(op: Op, shapes: Sequence[Shape]) -> IndexMap:
    """Its axes are those of `updates`, because a kernel computes only the part that it writes."""
    return IndexMap((Layout.UNREAD, *[broadcast_map(shape, shapes[1]) for shape in shapes[1:]]))


def _scatter_reference(op: Op, data: Array, updates: Array, *indices: Array) -> Array:
    result, positions = np.array(data), list(np.indices(updates.shape))
    for axis, index in zip(op.attrs["axes"], indices, strict=True):
        place, extent = index + positions[axis] * op.attrs["consecutive"], data.shape[axis]
        place = place % extent if op.parameters["circular"] else place
        positions[axis] = checked_indices(op.inputs[0], place, extent)
    if op.attrs["reduction"] == "none":
        result[tuple(positions)] = updates
    else:
        _REDUCTIONS[op.attrs["reduction"]].at(result, tuple(positions), updates)
    return result


SCATTER = Access(Family.LOOKUP, _scatter_shape, _scatter_map)

define(
    OpDefinition(
        "scatter",
        SCATTER,
        0,
        lambda op, data, updates, *indices: updates,
        _scatter_reference,
        inputs=(3, None),
        parameters={"circular": flag()},
        aten="index_put",
    )
)
