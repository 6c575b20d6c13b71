"""Operators that only move elements."""

from collections.abc import Sequence
from itertools import accumulate, count, pairwise
from math import isfinite, prod

import numpy as np

from fusionviz.importers.aten.emitter import AtenEmitter
from fusionviz.importers.aten.operators.table import translates
from fusionviz.ir.errors import GraphError
from fusionviz.ops.number_formats import FLOAT_FORMATS


@translates("clone contiguous lift_fresh_copy to _to_copy type_as convert_element_type")
@translates("alias detach lift_fresh positive resolve_conj resolve_neg")
def _same(emit: AtenEmitter, x: str, *_: object) -> str:
    """Layouts are not modelled. The importer adds a cast wherever a result's type differs from PyTorch's."""
    if emit.float_format in ("", "e4m3fn"):  # PyTorch saturates only in this format, as a plain cast does.
        return x
    if emit.float_format not in FLOAT_FORMATS:
        raise GraphError(f"its format is {emit.float_format}")
    return emit.typed("cast", x, name="to", format=emit.float_format, saturate=False)


@translates("view _unsafe_view reshape view_as reshape_as flatten unflatten squeeze unsqueeze")
@translates("ravel atleast_1d atleast_2d atleast_3d")
def _reshape(emit: AtenEmitter, x: str, *_: object) -> str:
    if emit.tensor(x).dtype != emit.result.dtype:
        raise GraphError("it reads the bits as another type")
    return emit.reshape(x, emit.result.shape)


@translates("permute")
def permute(emit: AtenEmitter, x: str, dims: Sequence[int]) -> str:
    order = [emit.axis(x, dim) for dim in dims]
    if (op := emit.ops.get(x)) and op.kind == "transpose":
        x, order = op.inputs[0], [op.attrs["perm"][axis] for axis in order]
    return x if order == sorted(order) else emit("transpose", x, name="transpose", perm=order)


@translates("transpose swapaxes swapdims t mT")
def _transpose(emit: AtenEmitter, x: str, dim0: int = -2, dim1: int = -1) -> str:
    first, second = emit.axis(x, dim0), emit.axis(x, dim1)
    swapped = {first: second, second: first}
    return permute(emit, x, [swapped.get(axis, axis) for axis in range(len(emit.shape(x)))])


@translates("numpy_T")
def _reverse_axes(emit: AtenEmitter, x: str) -> str:
    return permute(emit, x, range(len(emit.shape(x)))[::-1])


@translates("movedim moveaxis", is_composite=True)
def move_axes(emit: AtenEmitter, x: str, source: int | list[int], destination: int | list[int]) -> str:
    rank = len(emit.shape(x))
    # The extents of this array are the numbers of its axes.
    return (
        permute(emit, x, np.moveaxis(np.broadcast_to(0, range(rank)), source, destination).shape)
        if rank
        else x
    )


def _regrouped(emit: AtenEmitter, x: str, split: Sequence[int], order: Sequence[int]) -> str:
    """Split the last axes in this way, put the parts in this order, and join them to the node's shape."""
    parts = emit.reshape(x, (emit.tensor(x).elements // max(prod(split), 1), *split))
    return emit.reshape(permute(emit, parts, [0, *[axis + 1 for axis in order]]), emit.result.shape)


@translates("pixel_shuffle", is_composite=True)
def _pixel_shuffle(emit: AtenEmitter, x: str, factor: int) -> str:
    return _regrouped(emit, x, (factor, factor, *emit.shape(x)[-2:]), (2, 0, 3, 1))


@translates("pixel_unshuffle", is_composite=True)
def _pixel_unshuffle(emit: AtenEmitter, x: str, factor: int) -> str:
    rows, columns = emit.result.shape[-2:]
    return _regrouped(emit, x, (rows, factor, columns, factor), (1, 3, 0, 2))


@translates("channel_shuffle", is_composite=True)
def _channel_shuffle(emit: AtenEmitter, x: str, groups: int) -> str:
    _, channels, *image = emit.shape(x)
    return _regrouped(emit, x, (groups, channels // groups, prod(image)), (1, 0, 2))


@translates("diagonal", is_composite=True)
def _diagonal(emit: AtenEmitter, x: str, offset: int = 0, dim1: int = 0, dim2: int = 1) -> str:
    """It is a slice with a step, of the two axes laid end to end."""
    x = move_axes(emit, x, [dim1, dim2], [-2, -1])
    *rest, rows, columns = emit.shape(x)
    start = offset if offset >= 0 else -offset * columns
    flat = emit.reshape(x, (*rest, rows * columns))
    return sliced(emit, flat, -1, start, start + emit.result.shape[-1] * (columns + 1), columns + 1)


@translates("unfold", is_composite=True)
def _unfold(emit: AtenEmitter, x: str, dim: int, size: int, step: int) -> str:
    axis = emit.axis(x, dim)
    windows = emit.table("windows", np.arange(emit.result.shape[axis])[:, None] * step + np.arange(size))
    return move_axes(emit, emit("gather", x, windows, axis=axis), axis + 1, -1)


def expanded(emit: AtenEmitter, x: str, shape: Sequence[int]) -> str:
    if emit.tensor(x).elements == np.prod(shape):
        return emit.reshape(x, shape)
    return emit("expand", x, name="expand", shape=list(shape))


@translates("expand expand_as broadcast_to")
def _expand(emit: AtenEmitter, x: str, *_: object, implicit: bool = False) -> str:
    return expanded(emit, x, emit.result.shape)


@translates("broadcast_tensors")
def _broadcast(emit: AtenEmitter, tensors: Sequence[str]) -> list[str]:
    return [expanded(emit, each, emit.result.shape) for each in tensors]


@translates("meshgrid", is_composite=True)
def _meshgrid(emit: AtenEmitter, tensors: Sequence[str], indexing: str = "ij") -> list[str]:
    axes = [*([1, 0] if indexing == "xy" and tensors[1:] else [0, 1]), *range(2, len(tensors))]
    shapes = (
        [emit.tensor(each).elements, *[1] * (len(tensors) - 1 - axis)]
        for each, axis in zip(tensors, axes, strict=False)
    )
    return _broadcast(emit, list(map(emit.reshape, tensors, shapes)))


@translates("copy fill")
def _copy(emit: AtenEmitter, x: str, source: str | float, *_: object) -> str:
    return expanded(emit, emit.operand(source), emit.result.shape)


def repeated(emit: AtenEmitter, x: str, counts: Sequence[int], *, each_element: bool) -> str:
    """Repeats each element, or else the whole, so many times along each axis."""
    shape = (1,) * (len(counts) - len(emit.shape(x))) + emit.shape(x)
    if not shape:
        return x
    pairs = [
        ((size, 1), (size, count)) if each_element else ((1, size), (count, size))
        for size, count in zip(shape, counts, strict=True)
    ]
    before, after = ([side for pair in sides for side in pair] for sides in zip(*pairs, strict=True))
    return emit.reshape(expanded(emit, emit.reshape(x, before), after), emit.result.shape)


@translates("repeat")
def _repeat(emit: AtenEmitter, x: str, repeats: Sequence[int]) -> str:
    return repeated(emit, x, repeats, each_element=False)


@translates("tile", is_composite=True)
def _tile(emit: AtenEmitter, x: str, dims: Sequence[int]) -> str:
    return _repeat(emit, x, [*[1] * (len(emit.shape(x)) - len(dims)), *dims])


@translates("slice")
def sliced(
    emit: AtenEmitter, x: str, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> str:
    whole = range(emit.shape(x)[dim])
    if (part := whole[start:end:step]) == whole:
        return x
    return emit("slice", x, name="slice", axes=[dim], starts=[part.start], ends=[part.stop], steps=[step])


@translates("narrow")
def _narrow(emit: AtenEmitter, x: str, dim: int, start: int, length: int = 1) -> str:
    start += emit.shape(x)[dim] if start < 0 else 0
    return sliced(emit, x, dim, start, start + length)


@translates("select")
def _select(emit: AtenEmitter, x: str, dim: int, index: int) -> str:
    return emit.reshape(_narrow(emit, x, dim, index), emit.result.shape)


@translates("split split_with_sizes unsafe_split unsafe_split_with_sizes")
def _split(emit: AtenEmitter, x: str, sizes: int | Sequence[int], dim: int = 0) -> list[str]:
    lengths = [sizes] * len(emit.results) if isinstance(sizes, int) else sizes
    return [
        _narrow(emit, x, dim, *part) for part in zip(accumulate(lengths, initial=0), lengths, strict=False)
    ]


@translates("chunk unsafe_chunk")
def _chunk(emit: AtenEmitter, x: str, chunks: int, dim: int = 0) -> list[str]:
    return _split(emit, x, -(-emit.shape(x)[dim] // chunks), dim)


@translates("tensor_split", is_composite=True)
def _tensor_split(emit: AtenEmitter, x: str, cuts: int | Sequence[int], dim: int = 0) -> list[str]:
    if isinstance(cuts, int):
        return _split(emit, x, [each.shape[dim] for each in emit.results if each], dim)
    return [
        sliced(emit, x, dim, start, end) for start, end in pairwise([0, *map(int, cuts), emit.shape(x)[dim]])
    ]


@translates("unbind")
def _unbind(emit: AtenEmitter, x: str, dim: int = 0) -> list[str]:
    return [_select(emit, x, dim, index) for index in range(len(emit.results))]


@translates("flip")
def _flip(emit: AtenEmitter, x: str, dims: Sequence[int]) -> str:
    ends = [-emit.shape(x)[dim] - 1 for dim in dims]
    return emit("slice", x, axes=dims, starts=[-1] * len(dims), ends=ends, steps=[-1] * len(dims))


@translates("cat concat concatenate")
def concatenated(emit: AtenEmitter, tensors: Sequence[str], dim: int = 0) -> str:
    parts = [each for each in tensors if emit.tensor(each).elements] or tensors[:1]
    return parts[0] if len(parts) == 1 else emit("concat", *parts, name="cat", axis=dim)


@translates("stack")
def _stack(emit: AtenEmitter, tensors: Sequence[str], dim: int = 0) -> str:
    shape = list(emit.result.shape)
    shape[dim] = 1
    return concatenated(emit, [emit.reshape(each, shape) for each in tensors], dim)


@translates("roll")
def _roll(emit: AtenEmitter, x: str, shifts: Sequence[int], dims: Sequence[int] = ()) -> str:
    if not dims:
        return emit.reshape(
            _roll(emit, emit.reshape(x, [emit.tensor(x).elements]), shifts, [0]), emit.shape(x)
        )
    for shift, dim in zip(shifts, dims, strict=True):
        cut = -shift % emit.shape(x)[dim]
        x = concatenated(emit, [sliced(emit, x, dim, cut), sliced(emit, x, dim, 0, cut)], dim)
    return x


@translates("slice_scatter")
def slice_scatter(
    emit: AtenEmitter,
    x: str,
    new: str,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> str:
    part, axis = range(emit.shape(x)[dim])[start:end:step], emit.axis(x, dim)
    if not part:
        return x
    if step != 1:
        places = emit.table("places", np.reshape(part, (-1, *[1] * len(emit.shape(x)[axis + 1 :]))))
        return emit("scatter", x, new, places, name="scatter", axes=[axis])
    return concatenated(
        emit, [sliced(emit, x, dim, 0, part.start), new, sliced(emit, x, dim, part.stop)], dim
    )


@translates("select_scatter")
def select_scatter(emit: AtenEmitter, x: str, new: str, dim: int, index: int) -> str:
    shape = list(emit.shape(x))
    index, shape[dim] = index % shape[dim], 1
    return slice_scatter(emit, x, emit.reshape(new, shape), dim, index, index + 1)


@translates("constant_pad_nd")
def _constant_pad(emit: AtenEmitter, x: str, pad: Sequence[int], value: float = 0) -> str:
    """PyTorch lists the two sides of the last axis first. A negative amount crops."""
    amounts = [*pad, *[0] * (2 * len(emit.shape(x)) - len(pad))]
    before, after = amounts[-2::-2], amounts[::-2]
    for axis, (first, last) in enumerate(zip(before, after, strict=True)):
        x = sliced(emit, x, axis, max(-first, 0), last if last < 0 else None)
    pads = [max(amount, 0) for amount in (*before, *after)]
    return emit("pad", x, pads=pads, value=value if isfinite(value) else str(value)) if any(pads) else x


@translates("pad")
def _pad(
    emit: AtenEmitter, x: str, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> str:
    return _constant_pad(emit, x, pad, value or 0) if mode == "constant" else _copying_pad(emit, x, pad, mode)


@translates("reflection_pad1d reflection_pad2d reflection_pad3d", is_composite=True)
@translates("replication_pad1d replication_pad2d replication_pad3d", is_composite=True)
def _copying_pad(emit: AtenEmitter, x: str, pad: Sequence[int], mode: str = "") -> str:
    """A gather for each axis, whose margins repeat the elements inside."""
    mode = mode or ("reflect" if "reflection" in emit.target else "replicate")
    for axis, before, after in zip(count(-1, -1), pad[::2], pad[1::2], strict=False):
        size = emit.shape(x)[axis]
        if mode == "circular" and min(before, after) < 0:
            raise GraphError("it both wraps around and crops")
        places = np.arange(-before, size + after)
        folded = {
            "reflect": size - 1 - abs(size - 1 - abs(places)),
            "replicate": places.clip(0, size - 1),
            "circular": places % size,
        }
        x = emit("gather", x, emit.table("margins", folded[mode]), axis=axis) if before or after else x
    return x
