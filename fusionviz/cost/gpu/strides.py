"""The strides that a framework gives to the views inside a kernel."""

from math import prod

from fusionviz.ir.index_map import Index
from fusionviz.tiling.kernel import KernelBody


def is_dense(body: KernelBody, index: int) -> bool:
    """Whether a tensor is contiguous in row-major order."""
    order = memory_order(body, index)
    return order is not None and list(order) == sorted(order)


def memory_order(body: KernelBody, index: int) -> tuple[int, ...] | None:
    """A tensor's axes of more than one element, outermost in memory first. None if it has gaps or repeats."""
    shape, strides = body.tensors[index].shape, _strides(body, index)
    if strides is None:
        return None
    axes = [axis for axis, extent in enumerate(shape) if extent > 1]
    order = sorted(range(len(axes)), key=lambda at: -strides[axes[at]])
    extents = [shape[axes[at]] for at in order]
    is_packed = all(strides[axes[at]] == prod(extents[place + 1 :]) for place, at in enumerate(order))
    return tuple(order) if is_packed else None


def _strides(body: KernelBody, index: int) -> list[int] | None:
    """In elements. None for a reshape of a tensor that is not dense."""
    shape = body.tensors[index].shape
    row_major = [prod(shape[axis + 1 :]) for axis in range(len(shape))]
    if index >= len(body.ops) or not ((op := body.ops[index]).is_strided_view or op.is_free_reshape):
        return row_major
    source = body.operands[index][0]
    if (given := _strides(body, source)) is None:
        return None
    before = body.tensors[source].shape
    if [each for each in before if each != 1] == [
        each for each in shape if each != 1
    ] and op.kind != "transpose":
        kept = (stride for stride, extent in zip(given, before, strict=True) if extent != 1)
        return [0 if extent == 1 else next(kept) for extent in shape]
    if not isinstance(indices := body.accesses[index][0].operands[0], tuple):
        return row_major if is_dense(body, source) else None
    strides = [0] * len(shape)
    for stride, each in zip(given, indices, strict=True):
        if isinstance(each, Index) and each.axis is not None:
            strides[each.axis] = stride * each.stride
    return strides
