"""Finds where a gather's table lies in memory, so that a tile loads only the rows that it picks."""

from typing import TYPE_CHECKING, NamedTuple

from fusionviz.ir.index_map import Index, result_indices
from fusionviz.ir.tensor import Shape

if TYPE_CHECKING:
    from fusionviz.tiling.kernel import KernelBody


class LoadedTable(NamedTuple):
    """A table that is a tensor from outside the kernel, or a view of one."""

    source: int
    shape: Shape
    """The shape in which the source is read."""
    indices: tuple[Index, ...]
    """For each axis of that shape, its index in terms of the table's own axes."""
    axis: int
    """The axis of that shape on which rows are picked."""


def loaded_table(body: "KernelBody", gather: int) -> LoadedTable | None:
    """The views may be reshapes, and after those any transposes, and slices that keep all the rows."""
    source, picked = body.operands[gather][0], body.ops[gather].attrs["axis"]
    table = body.tensors[source]
    indices = result_indices(len(table.shape))
    while source < len(body.ops) and body.ops[source].is_strided_view and body.ops[source].kind != "expand":
        (own,) = body.accesses[source][0].operands
        if not isinstance(own, tuple):
            return None
        indices = tuple(_composed(each, indices) for each in own if isinstance(each, Index))
        source = body.operands[source][0]
    shape = body.tensors[source].shape
    while source < len(body.ops) and body.ops[source].is_free_reshape:
        source = body.operands[source][0]
    is_view = source != body.operands[gather][0]
    if source < len(body.ops) or (is_view and body.tensors[source].band) or Index(picked) not in indices:
        return None
    axis = indices.index(Index(picked))
    is_same = (shape[axis], body.tensors[source].dtype) == (table.shape[picked], table.dtype)
    return LoadedTable(source, shape, indices, axis) if is_same else None


def _composed(own: Index, outer: tuple[Index, ...]) -> Index:
    """A view's index into its operand, where `outer` has the indices into the view."""
    assert own.axis is not None
    given = outer[own.axis]
    return given._replace(stride=own.stride * given.stride, offset=own.stride * given.offset + own.offset)
