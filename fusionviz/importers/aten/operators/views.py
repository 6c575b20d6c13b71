"""Operators that only move elements, and those that make constants."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from fusionviz.importers.aten.emitter import AtenEmitter
from fusionviz.importers.aten.operators.table import translates
from fusionviz.importers.masks import MOST_ELEMENTS
from fusionviz.ir.errors import GraphError


@translates("clone contiguous lift_fresh_copy to _to_copy type_as convert_element_type")
@translates("alias detach", is_view=True)
def _same(emit: AtenEmitter, x: str, *_: object) -> str:
    """Layouts are not modelled. The importer adds a cast wherever a result's type differs from PyTorch's."""
    return x


@translates("view _unsafe_view reshape view_as reshape_as flatten unflatten squeeze unsqueeze", is_view=True)
def _reshape(emit: AtenEmitter, x: str, *_: object) -> str:
    if emit.tensor(x).dtype != emit.result.dtype:
        raise GraphError("it reads the bits as another type")
    return emit.reshape(x, emit.result.shape)


@translates("permute", is_view=True)
def permute(emit: AtenEmitter, x: str, dims: Sequence[int]) -> str:
    order = [emit.axis(x, dim) for dim in dims]
    if (op := emit.ops.get(x)) and op.kind == "transpose":
        x, order = op.inputs[0], [op.attrs["perm"][axis] for axis in order]
    return x if order == sorted(order) else emit("transpose", x, name="transpose", perm=order)


@translates("transpose swapaxes t mT", is_view=True)
def _transpose(emit: AtenEmitter, x: str, dim0: int = -2, dim1: int = -1) -> str:
    first, second = emit.axis(x, dim0), emit.axis(x, dim1)
    swapped = {first: second, second: first}
    return permute(emit, x, [swapped.get(axis, axis) for axis in range(len(emit.shape(x)))])


@translates("numpy_T", is_view=True)
def _reverse_axes(emit: AtenEmitter, x: str) -> str:
    return permute(emit, x, range(len(emit.shape(x)))[::-1])


def expanded(emit: AtenEmitter, x: str, shape: Sequence[int]) -> str:
    if emit.tensor(x).elements == np.prod(shape):
        return emit.reshape(x, shape)
    return emit("expand", x, name="expand", shape=list(shape))


@translates("expand expand_as broadcast_to", is_view=True)
def _expand(emit: AtenEmitter, x: str, *_: object, implicit: bool = False) -> str:
    return expanded(emit, x, emit.result.shape)


@translates("broadcast_tensors")
def _broadcast(emit: AtenEmitter, tensors: Sequence[str]) -> list[str]:
    return [expanded(emit, each, emit.result.shape) for each in tensors]


@translates("copy fill")
def _copy(emit: AtenEmitter, x: str, source: str | float, *_: object) -> str:
    return expanded(emit, emit.operand(source), emit.result.shape)


def repeated(emit: AtenEmitter, x: str, counts: Sequence[int], *, each_element: bool) -> str:
    """Repeats each element, or else the whole, so many times along each axis."""
    shape = (1,) * (len(counts) - len(emit.shape(x))) + emit.shape(x)
    pairs = [
        ((size, 1), (size, count)) if each_element else ((1, size), (count, size))
        for size, count in zip(shape, counts, strict=True)
    ]
    before, after = ([side for pair in sides for side in pair] for sides in zip(*pairs, strict=True))
    return emit.reshape(expanded(emit, emit.reshape(x, before), after), emit.result.shape)


@translates("repeat")
def _repeat(emit: AtenEmitter, x: str, repeats: Sequence[int]) -> str:
    return repeated(emit, x, repeats, each_element=False)


@translates("repeat_interleave")
def _interleave(emit: AtenEmitter, x: str, repeats: int, dim: int, output_size: int | None = None) -> str:
    if not isinstance(repeats, int):
        raise GraphError("its counts come from a tensor")
    counts = [repeats if axis == emit.axis(x, dim) else 1 for axis in range(len(emit.shape(x)))]
    return repeated(emit, x, counts, each_element=True)


@translates("slice", is_view=True)
def sliced(
    emit: AtenEmitter, x: str, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> str:
    whole = range(emit.shape(x)[dim])
    if (part := whole[start:end:step]) == whole:
        return x
    return emit("slice", x, name="slice", axes=[dim], starts=[part.start], ends=[part.stop], steps=[step])


@translates("narrow", is_view=True)
def _narrow(emit: AtenEmitter, x: str, dim: int, start: int, length: int = 1) -> str:
    start += emit.shape(x)[dim] if start < 0 else 0
    return sliced(emit, x, dim, start, start + length)


@translates("select", is_view=True)
def _select(emit: AtenEmitter, x: str, dim: int, index: int) -> str:
    return emit.reshape(_narrow(emit, x, dim, index), emit.result.shape)


@translates("split split_with_sizes", is_view=True)
def _split(emit: AtenEmitter, x: str, sizes: int | Sequence[int], dim: int = 0) -> list[str]:
    lengths = [sizes] * len(emit.results) if isinstance(sizes, int) else sizes
    return [
        _narrow(emit, x, dim, *part) for part in zip(accumulate(lengths, initial=0), lengths, strict=False)
    ]


@translates("chunk", is_view=True)
def _chunk(emit: AtenEmitter, x: str, chunks: int, dim: int = 0) -> list[str]:
    return _split(emit, x, -(-emit.shape(x)[dim] // chunks), dim)


@translates("unbind", is_view=True)
def _unbind(emit: AtenEmitter, x: str, dim: int = 0) -> list[str]:
    return [_select(emit, x, dim, index) for index in range(len(emit.results))]


@translates("flip")
def _flip(emit: AtenEmitter, x: str, dims: Sequence[int]) -> str:
    ends = [-emit.shape(x)[dim] - 1 for dim in dims]
    return emit("slice", x, axes=dims, starts=[-1] * len(dims), ends=ends, steps=[-1] * len(dims))


@translates("cat concat")
def concatenated(emit: AtenEmitter, tensors: Sequence[str], dim: int = 0) -> str:
    parts = [each for each in tensors if emit.tensor(each).elements] or tensors[:1]
    return parts[0] if len(parts) == 1 else emit("concat", *parts, name="cat", axis=dim)


@translates("stack")
def _stack(emit: AtenEmitter, tensors: Sequence[str], dim: int = 0) -> str:
    shape = list(emit.result.shape)
    shape[dim] = 1
    return concatenated(emit, [emit.reshape(each, shape) for each in tensors], dim)


@translates("roll")
def _roll(emit: AtenEmitter, x: str, shifts: Sequence[int], dims: Sequence[int]) -> str:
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
    if step != 1:
        raise GraphError("it writes with a step")
    part = range(emit.shape(x)[dim])[start:end]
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
    return emit("pad", x, pads=pads, value=value) if any(pads) else x


@translates("pad")
def _pad(
    emit: AtenEmitter, x: str, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> str:
    if mode != "constant":
        raise GraphError(f"its mode is {mode}")
    return _constant_pad(emit, x, pad, value or 0)


@translates("zeros zeros_like new_zeros zero empty empty_like new_empty empty_strided empty_permuted")
def _zeros(emit: AtenEmitter, *_: object) -> str:
    return emit.array(0)


@translates("ones ones_like new_ones")
def _ones(emit: AtenEmitter, *_: object) -> str:
    return emit.array(1)


@translates("full full_like new_full scalar_tensor")
def _full(emit: AtenEmitter, *arguments: float) -> str:
    return emit.array(arguments[-1])


@translates("arange")
def _arange(emit: AtenEmitter, first: float, end: float | None = None, step: float = 1) -> str:
    return _iota(emit, emit.result.elements, start=0 if end is None else first, step=step)


@translates("iota")
def _iota(emit: AtenEmitter, length: int, *, start: float, step: float) -> str:
    if length > MOST_ELEMENTS:
        raise GraphError("it is too long to compute in advance")
    return emit.array(start + step * np.arange(length))
