"""What `torch.profiler` measured of one step of a model."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import fsum
from typing import NamedTuple


class MeasuredKernel(NamedTuple):
    """One of the framework's calls that ran on the device."""

    ops: tuple[str, ...]
    call: str
    """Such as "aten::addmm". It is empty for a kernel that only gives a tensor another name."""
    seconds: float
    """The sum of the durations of all that it launched."""
    idle_seconds: float = 0.0
    """How long the device had been idle before it."""
    launched: tuple[tuple[str, float], ...] = ()
    """The names of the device's own kernels, each with its seconds."""


@dataclass(frozen=True, eq=False)
class ProfiledStep:
    device: str
    """What the trace calls the device."""
    hardware: str
    """The name of the preset that stands for it."""
    kernels: tuple[MeasuredKernel, ...]
    span_seconds: float
    """From the start of the first kernel to the end of the last."""
    exact_edges: bool = False
    """Whether an execution trace told which tensors each call read. Otherwise that was inferred."""
    step: str = ""
    """Which step of the trace this is, if the trace marks steps."""

    @cached_property
    def seconds(self) -> float:
        return fsum(kernel.seconds for kernel in self.kernels)

    @cached_property
    def idle_seconds(self) -> float:
        return fsum(kernel.idle_seconds for kernel in self.kernels)

    @cached_property
    def by_ops(self) -> Mapping[frozenset[str], MeasuredKernel]:
        return {frozenset(kernel.ops): kernel for kernel in self.kernels}
