"""Functions that Triton and PyTorch lack. A file gets those that it calls."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl


@triton.jit
def _sign(x: tl.tensor) -> tl.tensor:
    return tl.where(x > 0, 1, tl.where(x < 0, -1, x))


@triton.jit
def _trunc(x: tl.tensor) -> tl.tensor:
    return tl.where(x < 0, tl.ceil(x), tl.floor(x))


@triton.jit
def _round(x: tl.tensor) -> tl.tensor:
    """A half goes to the even neighbour."""
    below = tl.floor(x)
    return tl.where((x - below > 0.5) | ((x - below == 0.5) & (below % 2 != 0)), below + 1, below)


@triton.jit
def _tanh(x: tl.tensor) -> tl.tensor:
    """Near zero the difference would lose its digits, so a series takes over."""
    return tl.where(tl.abs(x) < 0.03, x - x * x * x / 3, 1 - 2 / (tl.exp(2 * x) + 1))


@triton.jit
def _pow(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    size = tl.where(y == 0, 1, tl.exp2(y * tl.log2(tl.abs(x))))
    return tl.where((x >= 0) | (y % 2 == 0), size, tl.where(y % 1 == 0, -size, float("nan")))


@triton.jit
def _multiply(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return x * y


def _windows(x: torch.Tensor, sizes: Sequence[int], strides: Sequence[int], gaps: Sequence[int]) -> Any:
    """A padded image's windows, with the elements of each along a last axis."""
    for axis, (size, stride, gap) in enumerate(zip(sizes, strides, gaps, strict=True), 2):
        x = x.unfold(axis, gap * (size - 1) + 1, stride)[..., ::gap]
    return x.flatten(-len(sizes))


def _scatter(
    data: torch.Tensor, updates: torch.Tensor, indices: dict[int, torch.Tensor], runs: bool, reduction: str
) -> Any:
    """`indices` has the places along some axes. With `runs`, an element's own position is added to them."""
    offsets = torch.zeros_like(updates, dtype=torch.int64)
    for axis, extent in enumerate(data.shape):
        own = torch.arange(updates.shape[axis], device=data.device).view(-1, *[1] * (data.ndim - 1 - axis))
        offsets = offsets * extent + (
            (indices[axis].long() + own * runs) % extent if axis in indices else own
        )
    arguments = 0, offsets.flatten(), updates.flatten().to(data.dtype)
    if reduction == "none":
        return data.flatten().scatter(*arguments).view(data.shape)
    mode = {"max": "amax", "min": "amin"}.get(reduction, reduction)
    return data.flatten().scatter_reduce(*arguments, mode).view(data.shape)


OPAQUE: dict[str, Any] = {}
"""By an op's name, your PyTorch function for it. It takes the op's operands and returns its result."""


def _opaque(name: str, *operands: torch.Tensor) -> Any:
    if name not in OPAQUE:
        raise NotImplementedError(
            f"The arithmetic of {name!r} is not known. Put a function for it in OPAQUE."
        )
    return OPAQUE[name](*operands)
