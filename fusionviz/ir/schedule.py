"""Kernels and schedules."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from fusionviz.ir.errors import ScheduleError, unknown
from fusionviz.ir.graph import Graph
from fusionviz.ir.profile import ProfiledStep

Tile = int | tuple[int, ...] | None
"""One number (a square tile of that depth), one extent for each axis, or None for automatic."""

ORDERS = ("rows", "snake", "columns", "column-snake")
Order = str | tuple[int, ...] | None
"""One of `ORDERS`, or the tiles' numbers. None means by rows, or with an automatic tile the best."""


Depths = tuple[tuple[str, int], ...]
"""Pairs of an op's name and its own depth."""

Stock = bool | Literal["bare", "channels-last"]
"""The two words are for a convolution that a compiler calls. With either, the bias has no kernel.

With "channels-last" the compiler also keeps the tensors in that layout, so the library changes no layouts.
"""


class TileChoice(NamedTuple):
    """The fields of a `Kernel` that say how its loops run."""

    tile: Tile = None
    depth: int | None = None
    order: Order = None
    split: int | None = None
    depths: Depths = ()
    stock: Stock = False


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
    """The traversal order. Only the contest's rules allow a choice."""
    locked: bool = False
    """Search and suggestions leave the kernel as it is."""
    split: int | None = None
    """The number of tiles that share each reduction. None is one, or with an automatic tile the best."""
    depths: Depths = ()
    """The ops that step by a depth of their own instead of `depth`. A mapping is accepted too."""
    copy: bool = False
    """Whether a scatter or a concat copies the whole tensor where it could write in place."""
    tuned: bool = field(default=False, compare=False)
    """Whether a fuser chose its tile and retentions for the present sizes. Other sizes choose them again."""
    stock: Stock = False
    """Whether it is the kernel that PyTorch or its library has for these ops, and is priced as written there.

    Any other kernel is priced as a good one. A change to its ops or its tile makes it the user's own.
    """

    def __post_init__(self) -> None:
        for sequence in ("ops", "tile", "retain", "release", "order"):
            if isinstance(value := getattr(self, sequence), list):
                object.__setattr__(self, sequence, tuple(value))
        if self.depths != ():
            pairs = self.depths.items() if isinstance(self.depths, Mapping) else self.depths
            object.__setattr__(self, "depths", tuple(sorted(dict(pairs).items())))
        if isinstance(self.order, str) and self.order not in ORDERS:
            raise ScheduleError(unknown("traversal order", self.order, ORDERS))
        extents = self.tile if isinstance(self.tile, tuple) else (self.tile,)
        depths = self.depth, *[depth for _, depth in self.depths]
        for what, values in (
            ("a tile's extent", extents),
            ("the depth", depths),
            ("the split", (self.split,)),
        ):
            for value in values:
                if value is not None and (type(value) is not int or value < 1):
                    raise ScheduleError(f"{what} must be a whole number of at least 1, not {value!r}")

    @cached_property
    def choice(self) -> TileChoice:
        return TileChoice(self.tile, self.depth, self.order, self.split, self.depths, self.stock)

    def with_choice(self, choice: TileChoice) -> "Kernel":
        """The same kernel with other loops. `TileChoice()` makes them automatic."""
        return replace(self, **choice._asdict(), tuned=False)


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


AS_RUN = "as run"
"""The name of a profile's own schedule."""


def as_run(profile: ProfiledStep) -> Schedule:
    return Schedule(tuple(Kernel(each.ops, stock=True) for each in profile.kernels))


def kernel_label(index: int) -> str:
    """What people call the kernel at `index`, in every view and message."""
    return f"K{index + 1}"
