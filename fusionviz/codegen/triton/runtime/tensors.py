"""What a file knows of its tensors and sizes. Every file gets all of this."""

import math
from typing import NamedTuple

import torch

NamedTensors = dict[str, torch.Tensor]


class Supplied(NamedTuple):
    """An input or a weight that `run` must be given. The check draws it from `low` up to below `high`.

    If `high` is an integer, so are the values.
    """

    shape: tuple[int, ...]
    dtype: torch.dtype
    low: float
    high: float
    distinct_along: int | None = None
    """For the indices of a scatter, the axis along which they must differ."""
    grows_along: int | None = None
    """For a cache, the axis along which a kernel appends to it."""
    grows_to: int = 0
    is_overwritten: bool = False
    """Whether a kernel updates it in place."""

    def make(self, device: torch.device) -> torch.Tensor:
        shares = torch.rand(self.shape, device=device)
        if isinstance(self.high, float):
            return (self.low + (self.high - self.low) * shares).to(self.dtype)
        if self.distinct_along is None:
            return torch.randint(int(self.low), self.high, self.shape, device=device).to(self.dtype)
        if math.prod(self.shape) <= self.high:
            return shares.flatten().argsort().view(self.shape).to(self.dtype)
        return (shares.argsort(self.distinct_along) % self.high).to(self.dtype)


class BuiltIn(NamedTuple):
    """A small constant of the graph."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    values: tuple[float, ...]

    def make(self, device: torch.device) -> torch.Tensor:
        exact = torch.float64 if self.dtype.is_floating_point else torch.int64
        return torch.tensor(self.values, dtype=exact).to(device, self.dtype).view(self.shape)


class BandMask(NamedTuple):
    """A mask that is `inside` where `lower <= column - row <= upper`. Kernels compute it from indices."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    lower: float
    upper: float
    inside: float
    outside: float

    def make(self, device: torch.device) -> torch.Tensor:
        rows, columns = (torch.arange(extent, device=device) for extent in self.shape[-2:])
        distance = columns - rows[:, None]
        ends = (torch.full((), x, dtype=torch.float64, device=device) for x in (self.inside, self.outside))
        mask = torch.where((self.lower <= distance) & (distance <= self.upper), *ends).to(self.dtype)
        return mask.expand(self.shape).contiguous()


class Returned(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype


class SizeArgument(NamedTuple):
    """A size that may be anything from `least` to `most`. It is the extent of an `axis` of a `tensor`."""

    name: str
    priced: int
    tensor: str
    axis: int
    least: int
    most: int


def with_room(cache: torch.Tensor, axis: int, length: int) -> torch.Tensor:
    """A copy of a cache, to which `run` can append in place until it has this length along the axis."""
    shape = list(cache.shape)
    shape[axis] = max(length, cache.shape[axis])
    result = cache.new_empty(shape).narrow(axis, 0, cache.shape[axis]).copy_(cache)
    memory = result.untyped_storage()
    memory.room, memory.filled = shape, (result.shape, result.stride(), 0)
    return result


def _has_room(cache: torch.Tensor) -> bool:
    """Only the latest state of a cache may grow in place, since it would overwrite any later one."""
    layout = cache.shape, cache.stride(), cache.storage_offset()
    return getattr(cache.untyped_storage(), "filled", None) == layout


def _grown(cache: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """The cache with a longer axis, whose end is yet to be written. It is copied only if it has no room."""
    axis = next(at for at, extent in enumerate(shape) if extent != cache.shape[at])
    if not _has_room(cache) or cache.untyped_storage().room[axis] < shape[axis]:
        cache = with_room(cache, axis, shape[axis] + max(shape[axis] // 4, 64))
    cache.untyped_storage().filled = torch.Size(shape), cache.stride(), 0
    return cache.as_strided(shape, cache.stride())
