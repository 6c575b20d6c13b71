"""Functions that Triton and PyTorch lack. A file gets those that it calls."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.tools.tensor_descriptor import TensorDescriptor

INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


# Triton's interpreter cannot multiply matrices in bfloat16.
DOT_BFLOAT16 = tl.constexpr(tl.float32 if INTERPRETED else tl.bfloat16)


# An older GPU needs one more stage for the same number of buffers in shared memory.
BEFORE_HOPPER = int(torch.cuda.is_available() and torch.cuda.get_device_capability() < (9, 0))


class _InterpretedLibdevice:
    """Triton's interpreter cannot call CUDA's math library, so PyTorch's functions stand in for it."""

    def __getattr__(self, name: str) -> Any:
        def function(*blocks: tl.tensor) -> tl.tensor:
            blocks = tl.broadcast(*blocks) if len(blocks) > 1 else blocks
            values = getattr(torch, name.replace("rint", "round"))(
                *(torch.tensor(x.handle.data) for x in blocks)
            )
            return tl.tensor(type(blocks[0].handle)(values.numpy(), blocks[0].dtype), blocks[0].type)

        return function


libdevice = _InterpretedLibdevice() if INTERPRETED else libdevice


@triton.jit
def _sign(x: tl.tensor) -> tl.tensor:
    return tl.where(x != x, x, (x > 0).to(x.dtype) - (x < 0).to(x.dtype))


@triton.jit
def _bfloat16(x: tl.tensor) -> tl.tensor:
    """Rounds a float32 to the nearest. Triton's interpreter would only cut off its low bits."""
    result = x.to(tl.bfloat16)
    if INTERPRETED:
        bits = x.to(tl.uint32, bitcast=True)
        bits = tl.where(x != x, bits | 0x400000, bits + 0x7FFF + (bits >> 16 & 1))
        result = (bits >> 16).to(tl.uint16).to(tl.bfloat16, bitcast=True)
    return result


@triton.jit
def _converted(x: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    return x.to(dtype)


def _interpreted_float8(x: tl.tensor, dtype: Any) -> tl.tensor:
    """Triton's interpreter rounds ties up and does not know float8's NaN, so PyTorch stands in for it."""
    values = torch.tensor(x.handle.data)
    if dtype.is_fp8():
        values = values.clamp(-448, 448).to(torch.float8_e4m3fn).view(torch.uint8)
    else:
        values = (values.view(torch.float8_e4m3fn) if x.dtype.is_fp8() else values).float()
    return tl.tensor(
        type(x.handle)(values.numpy(), dtype), tl.block_type(dtype, x.type.shape) if x.shape else dtype
    )


_convert_float8 = _interpreted_float8 if INTERPRETED else _converted


@triton.jit
def _float8(x: tl.tensor) -> tl.tensor:
    """Rounds a float32 to the nearest, and saturates."""
    return _convert_float8(x, tl.float8e4nv)


@triton.jit
def _from_float8(x: tl.tensor) -> tl.tensor:
    return _convert_float8(x, tl.float32)


@triton.jit
def _float8_factors(x: tl.tensor, y: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """A float8 input may be given in a wider type. Both factors are then multiplied in float16."""
    if INTERPRETED or not (x.dtype.is_fp8() and y.dtype.is_fp8()):
        x, y = _from_float8(x).to(tl.float16), _from_float8(y).to(tl.float16)
    return x, y


@triton.jit
def _maximum(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return tl.maximum(x, y, tl.PropagateNan.ALL)


@triton.jit
def _max(x: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    """Unlike `tl.max`, it does not skip NaN. Triton's interpreter is very slow at `tl.reduce`."""
    if INTERPRETED:
        result = tl.max(x, axis) + tl.sum(tl.where(x != x, x, 0), axis)
    else:
        result = tl.reduce(x, axis, _maximum)
    return result


@triton.jit
def _min(x: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    return -_max(-x, axis)


@triton.jit
def _quotient(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """It rounds toward zero, and is 0 for a divisor of 0."""
    return x // tl.where(y == 0, 1, y) * (y != 0).to(x.dtype)


@triton.jit
def _fmod(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return x % tl.where(y == 0, 1, y)


@triton.jit
def _pow(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """Of integers. A negative power drops its fraction."""
    x, y = tl.broadcast(x, y)
    result = ((y >= 0) | (tl.abs(x) == 1)).to(x.dtype)
    for _ in range(64):
        result, x, y = tl.where(y & 1 == 1, result * x, result), x * x, y >> 1
    return result


@triton.jit
def _checked(index: tl.tensor, extent: int, is_used: tl.tensor) -> tl.tensor:
    """An index from a tensor, where -1 is the last. As in PyTorch, one out of range stops the kernel."""
    is_inside = ((index >= -extent) & (index < extent)).to(tl.int32)
    is_fine = is_inside | (1 - is_used.to(tl.int32))
    if INTERPRETED:
        assert is_fine.handle.data.all(), "an index is out of range"
    else:
        tl.device_assert(is_fine != 0, "an index is out of range")
    return tl.where(index < 0, index + extent, index) * (is_inside & is_fine)


@triton.jit
def _multiply(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return x * y


def _descriptor(tensor: torch.Tensor, block_shape: list[int]) -> TensorDescriptor:
    """A Hopper GPU copies its blocks to shared memory without the threads' help. Others use plain loads."""
    return TensorDescriptor.from_tensor(tensor.clone() if tensor.data_ptr() % 16 else tensor, block_shape)


def _autotune(tiles: Sequence[dict[str, int]], descriptors: dict[str, list[str]], **options: Any) -> Any:
    """Times the tiles at the first launch, and keeps the fastest. Triton's interpreter takes the first."""

    def set_block_shapes(arguments: dict[str, Any]) -> None:
        for name, block in descriptors.items():
            arguments[name].block_shape = [arguments.get(each, 1) for each in block]

    def config(num_warps: int, num_stages: int, **tile: int) -> triton.Config:
        return triton.Config(tile, num_warps, num_stages, pre_hook=set_block_shapes)

    return triton.autotune([config(**tile) for tile in tiles[: 1 if INTERPRETED else None]], **options)


def _check_offsets(*tensors: torch.Tensor) -> None:
    for tensor in tensors:
        if sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True)) >= 2**31:
            raise ValueError(
                f"A tensor of the shape {tuple(tensor.shape)} is too large for this kernel's 32-bit offsets. "
                "Export the schedule at these sizes."
            )


def _integer_quotient(x: torch.Tensor, y: torch.Tensor) -> Any:
    return torch.div(x, y + (y == 0), rounding_mode="trunc") * (y != 0)


def _integer_fmod(x: torch.Tensor, y: torch.Tensor) -> Any:
    return torch.fmod(x, y + (y == 0))


def _windows(x: torch.Tensor, sizes: Sequence[int], strides: Sequence[int], gaps: Sequence[int]) -> Any:
    """A padded image's windows, with the elements of each along a last axis."""
    for axis, (size, stride, gap) in enumerate(zip(sizes, strides, gaps, strict=True), 2):
        x = x.unfold(axis, gap * (size - 1) + 1, stride)[..., ::gap]
    return x.flatten(-len(sizes))


def _in_range(index: torch.Tensor, extent: int) -> torch.Tensor:
    """-1 is the last. Raises for an index out of range: at once on a CPU, and soon after on a GPU."""
    torch._assert_async(((index >= -extent) & (index < extent)).all(), "an index is out of range")
    return index % extent


def _scatter(
    data: torch.Tensor,
    updates: torch.Tensor,
    indices: dict[int, torch.Tensor],
    runs: bool,
    circular: bool,
    reduction: str,
) -> Any:
    """`indices` has the places along some axes. With `runs`, an element's own position is added to them."""
    offsets = torch.zeros_like(updates, dtype=torch.int64)
    for axis, extent in enumerate(data.shape):
        own = torch.arange(updates.shape[axis], device=data.device).view(-1, *[1] * (data.ndim - 1 - axis))
        place = indices[axis] + own * runs if axis in indices else own
        offsets = offsets * extent + (
            place % extent if circular or axis not in indices else _in_range(place, extent)
        )
    arguments = 0, offsets.flatten(), updates.flatten().to(data.dtype)
    if reduction == "none":
        return data.flatten().scatter(*arguments).view(data.shape)
    mode = {"max": "amax", "min": "amin"}.get(reduction, reduction)
    return data.flatten().scatter_reduce(*arguments, mode).view(data.shape)


# By an op's name, your PyTorch function for it. It takes the op's operands and returns its result.
OPAQUE: dict[str, Any] = {}


def _opaque(name: str, *operands: torch.Tensor) -> Any:
    if name not in OPAQUE:
        raise NotImplementedError(
            f"The arithmetic of {name!r} is not known. Put a function for it in OPAQUE."
        )
    return OPAQUE[name](*operands)
