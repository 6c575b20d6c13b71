"""Kernels, schedules and projects."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

from fusionviz.ir.deployment import Deployment
from fusionviz.ir.errors import ScheduleError, unknown
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.lesson import Lesson
from fusionviz.ir.performance import SpeedUp

FIRST_SCHEDULE = "my schedule"
"""What a project's first schedule is called if the user has not named it."""

Tile = int | tuple[int, ...] | None
"""One number (a square tile of that depth), one extent for each axis, or None for automatic."""

ORDERS = ("rows", "snake", "columns", "column-snake")
Order = str | tuple[int, ...] | None
"""One of `ORDERS`, or the tiles' numbers. None means by rows, or with an automatic tile the best."""


@dataclass(frozen=True)
class Kernel:
    """Ops that run in one launch."""

    ops: tuple[str, ...]
    tile: Tile = None
    depth: int | None = None
    retain: tuple[str, ...] = ()
    release: tuple[str, ...] = ()
    name: str | None = None
    order: Order = None
    """Only the contest's rules have a choice of it."""
    locked: bool = False
    """Search and suggestions leave the kernel as it is."""

    def __post_init__(self) -> None:
        for sequence in ("ops", "tile", "retain", "release", "order"):
            if isinstance(value := getattr(self, sequence), list):
                object.__setattr__(self, sequence, tuple(value))
        if isinstance(self.order, str) and self.order not in ORDERS:
            raise ScheduleError(unknown("traversal order", self.order, ORDERS))
        extents = self.tile if isinstance(self.tile, tuple) else (self.tile,)
        for what, values in (("a tile's extent", extents), ("the depth", (self.depth,))):
            for value in values:
                if value is not None and (type(value) is not int or value < 1):
                    raise ScheduleError(f"{what} must be a whole number of at least 1, not {value!r}")


@dataclass(frozen=True)
class Schedule:
    """Kernels in the order in which they run."""

    kernels: tuple[Kernel, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "kernels", tuple(self.kernels))

    def with_kernel(self, index: int, kernel: Kernel) -> "Schedule":
        return Schedule((*self.kernels[:index], kernel, *self.kernels[index + 1 :]))


def one_op_per_kernel(graph: Graph) -> Schedule:
    return Schedule(tuple(Kernel((op.name,)) for op in graph.ops))


def kernel_label(index: int) -> str:
    """What people call the kernel at `index`, in every view and message."""
    return f"K{index + 1}"


@dataclass(frozen=True)
class Project:
    """A graph, the hardware that it is priced on, and named schedules."""

    graph: Graph
    hardware: Hardware
    schedules: Mapping[str, Schedule] = field(default_factory=dict, hash=False)
    active: str | None = None
    """The name of the schedule being worked on: the first, unless told."""
    fuser_options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, hash=False)
    """By fuser, the options that were set, as JSON values."""
    deployment: Deployment | None = field(default=None, hash=False)
    """The runtimes and the profile, if they are not as they ship."""
    performance: tuple[SpeedUp, ...] = ()
    lesson: Lesson | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "schedules", MappingProxyType(dict(self.schedules)))
        if self.active is None:
            object.__setattr__(self, "active", next(iter(self.schedules), None))
        elif self.active not in self.schedules:
            raise ScheduleError(f"the active schedule {self.active!r} is not among the project's schedules")

    @property
    def schedule(self) -> Schedule:
        """The active schedule, or one op per kernel if there is none."""
        return one_op_per_kernel(self.graph) if self.active is None else self.schedules[self.active]
