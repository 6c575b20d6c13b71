"""Functions that reshape, rearrange, split or join tensors, or give their sizes."""

from collections.abc import Sequence
from math import prod
from typing import Any

from fusionviz.importers.aten.program import TorchName
from fusionviz.importers.typed.functions.arguments import (
    checked_axes,
    checked_axis,
    checked_choice,
    common_type,
    integers,
)
from fusionviz.importers.typed.functions.arithmetic import converted
from fusionviz.importers.typed.functions.table import FUNCTIONS, AtenCall, function
from fusionviz.importers.typed.tracer import Traced
from fusionviz.ir.errors import GraphError
from fusionviz.ops.broadcast import broadcasts_to


@function("view reshape")
def reshape(call: AtenCall, input: Traced, *shape: Any) -> Any:
    sizes, elements = integers(shape), prod(input.shape)
    filled = [elements // max(-prod(sizes), 1) if each == -1 else each for each in sizes]
    if prod(filled) != elements or sizes.count(-1) > 1:
        raise GraphError(f"the shape {sizes} does not hold the {elements:,} elements of {list(input.shape)}")
    return call.to("reshape")(input, shape=filled)


@function("view_as reshape_as expand_as")
def _shaped_as(call: AtenCall, input: Traced, other: Traced) -> Any:
    return FUNCTIONS[name := call.name.removesuffix("_as")](call.to(name), input, other.shape)


@function("flatten")
def _flatten(call: AtenCall, input: Traced, start_dim: int = 0, end_dim: int = -1) -> Any:
    first, last = (checked_axis(len(input.shape), each) for each in (start_dim, end_dim))
    return reshape(call, input, *input.shape[:first], -1, *input.shape[last + 1 :])


@function("unflatten")
def _unflatten(call: AtenCall, input: Traced, dim: int, sizes: Sequence[int]) -> Any:
    axis = checked_axis(len(input.shape), dim)
    return reshape(call, input, *input.shape[:axis], *sizes, *input.shape[axis + 1 :])


@function("unsqueeze")
def _unsqueeze(call: AtenCall, input: Traced, dim: int) -> Any:
    axis = checked_axis(len(input.shape) + 1, dim)
    return reshape(call, input, *input.shape[:axis], 1, *input.shape[axis:])


@function("squeeze")
def _squeeze(call: AtenCall, input: Traced, dim: Any = None) -> Any:
    axes = checked_axes(input, dim) or range(len(input.shape))
    return reshape(call, input, [size for at, size in enumerate(input.shape) if size > 1 or at not in axes])


@function("expand broadcast_to")
def _expand(call: AtenCall, input: Traced, *size: Any) -> Any:
    sizes = integers(size)
    shape = tuple(input.shape[at] if each == -1 else each for at, each in enumerate(sizes, -len(sizes)))
    if not broadcasts_to(input.shape, shape):
        raise GraphError(f"the shape {list(input.shape)} does not expand to {sizes}")
    return call(input, shape=shape)


@function("repeat")
def _repeat(call: AtenCall, input: Traced, *repeats: Any) -> Any:
    counts = integers(repeats)
    sizes = (1,) * (len(counts) - len(input.shape)) + input.shape
    return call(input, counts, shape=list(map(prod, zip(sizes, counts, strict=True))))


@function("repeat_interleave")
def _interleave(call: AtenCall, input: Traced, repeats: int, dim: int) -> Any:
    shape = list(input.shape)
    shape[checked_axis(len(shape), dim)] *= integers([repeats])[0]
    return call(input, repeats, dim, shape=shape)


@function("permute flip")
def _rearrange(call: AtenCall, input: Traced, *order: Any, dims: Any = None) -> Any:
    axes = checked_axes(input, dims or integers(order)) or []
    if call.name == "permute" and sorted(axes) != list(range(len(input.shape))):
        raise GraphError(f"it must name each of the {len(input.shape)} axes once")
    return call(input, axes)


@function("transpose t")
def _transpose(call: AtenCall, input: Traced, dim0: int = 0, dim1: int = -1) -> Any:
    return call(input, checked_axis(len(input.shape), dim0), checked_axis(len(input.shape), dim1))


@function("split")
def _split(call: AtenCall, input: Traced, split_size: Any, dim: int = 0) -> Any:
    length, sizes = input.shape[checked_axis(len(input.shape), dim)], integers([split_size])
    if min(sizes) < 1 or (not isinstance(split_size, int) and sum(sizes) != length):
        raise GraphError(f"an axis of {length} cannot be split into {split_size}")
    return call(
        input,
        split_size,
        dim,
        results=-(-length // split_size) if isinstance(split_size, int) else len(sizes),
    )


@function("chunk")
def _chunk(call: AtenCall, input: Traced, chunks: int, dim: int = 0) -> Any:
    return _split(
        call.to("split"), input, -(-input.shape[checked_axis(len(input.shape), dim)] // chunks), dim
    )


@function("unbind")
def _unbind(call: AtenCall, input: Traced, dim: int = 0) -> Any:
    shape = list(input.shape)
    count = shape.pop(checked_axis(len(shape), dim))
    return call(input, dim, shape=shape, results=count)


@function("cat concat")
def _cat(call: AtenCall, tensors: Sequence[Traced], dim: int = 0) -> Any:
    dtype = TorchName(common_type(*tensors))
    return call([converted(call, each, dtype) for each in tensors], checked_axis(len(tensors[0].shape), dim))


@function("stack")
def _stack(call: AtenCall, tensors: Sequence[Traced], dim: int = 0) -> Any:
    if len({each.shape for each in tensors}) > 1:
        raise GraphError("its tensors must have the same shape")
    return _cat(call.to("cat"), [_unsqueeze(call, each, dim) for each in tensors], dim)


@function("pad")
def _pad(call: AtenCall, input: Traced, pad: Sequence[int], mode: str = "constant", value: float = 0) -> Any:
    checked_choice(mode, "constant")
    return call.to("constant_pad_nd")(input, integers([pad]), value)


@function("size")
def _size(call: AtenCall, input: Traced, dim: int | None = None) -> Any:
    return input.shape if dim is None else input.shape[checked_axis(len(input.shape), dim)]


@function("dim numel")
def _count(call: AtenCall, input: Traced) -> int:
    return len(input.shape) if call.name == "dim" else prod(input.shape)
