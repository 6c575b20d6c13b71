"""What a cost model returns."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil
from typing import Any, NamedTuple

from fusionviz.cost.demand import LoopDemand
from fusionviz.cost.time_parts import TimeAccount, TimePart
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import Depths, Kernel, Order, Stock, TileChoice
from fusionviz.ir.tensor import Shape


class TensorUse(NamedTuple):
    """What one kernel does with one tensor."""

    nbytes: int
    buffer_bytes: int = 0
    """One copy of each of its buffers, which is what a run of the loop nest holds."""
    loaded_bytes: int = 0
    stored: bool = False
    resident: bool = False
    passes: float = 0
    """Elements computed ÷ elements in the result; 0 for a tensor from outside or a view passed through."""
    work: float = 0
    """Flops for one pass."""
    online: bool = False
    """Whether it is an online softmax, which never holds a whole row."""
    cached_bytes: int = 0
    """Read from the shared cache, or left there, without touching slow memory."""
    depth: int | None = None
    """The op's own depth, if it does not take the kernel's."""
    in_place: bool = False
    """Whether it is written into the memory of the op's first operand."""
    written_bytes: int | None = None
    """What is stored, where that is not the tensor once: an update's new part, or partial results too."""
    partial_bytes: int = 0
    """The partial results of a split, which are stored and then loaded."""
    has_two_passes: bool = False
    """Whether it is a softmax or a norm that reads its rows once for their statistics, and then again."""
    staged_bytes: int | None = None
    """On a GPU, the room that its buffers take in the kernel's fullest loop, with their pipeline copies."""
    register_bytes: int = 0
    """Its part of the registers, where those limit a tile."""

    @property
    def fast_bytes(self) -> int:
        """Its part of the kernel's peak in fast memory, unless it is retained there."""
        return self.buffer_bytes if self.staged_bytes is None else self.staged_bytes

    @property
    def stored_bytes(self) -> int:
        return self.nbytes * self.stored if self.written_bytes is None else self.written_bytes


@dataclass(frozen=True, slots=True)
class KernelCost:
    """The price of one kernel. Times are in cycles. The defaults are those of a free kernel."""

    ops: tuple[str, ...] = ()
    tile: Shape = ()
    depth: int | None = None
    latency: float = 0.0
    time: TimeAccount = field(default=TimeAccount(), repr=False, compare=False)
    bytes_loaded: int = 0
    bytes_stored: int = 0
    peak_fast_bytes: int = 0
    """What must fit in one core's fast memory: each tensor's `fast_bytes`, and what is retained there."""
    excess_bytes: int = 0
    """How far it is over capacity; 0 if the kernel fits."""
    tiles: int = 0
    extents: Shape = ()
    """The shape that the tile divides."""
    resident: tuple[str, ...] = ()
    copies: tuple[str, ...] = ()
    """Ops that an earlier kernel computes too."""
    _names: tuple[str, ...] = field(default=(), repr=False)
    _uses: tuple[TensorUse, ...] = field(default=(), repr=False)
    order: Order = None
    """The traversal order, under rules that have a choice of it."""
    cache_time: float = 0.0
    """`memory_time` is the longer of this and the time in slow memory."""
    peak_cache_bytes: int = 0
    """The retained tensors, where a shared cache holds them."""
    overflows: tuple[tuple[str, int], ...] = ()
    """The parts of `excess_bytes`: "fast memory", "cache" or "registers", with the bytes."""
    steps: int = 0
    """The number of regions and depth slices that are computed, under the default rules."""
    split: int | None = None
    """None if no reduction is split."""
    stock: Stock = False

    @property
    def launch_time(self) -> float:
        return self.time.launch_time

    @property
    def compute_time(self) -> float:
        """What the arithmetic would take if no data had to move."""
        return self.time.compute_time

    @property
    def memory_time(self) -> float:
        """What the traffic would take if nothing had to be computed."""
        return self.time.memory_time

    @property
    def demands(self) -> tuple[LoopDemand, ...]:
        """What each tile loop asks of the device, under the default rules."""
        return self.time.demands

    @property
    def time_parts(self) -> dict[TimePart, float]:
        """The parts of the latency, which add up to it."""
        return self.time.parts

    @property
    def bound(self) -> str:
        """The name of the part that takes most of the time; "free" if the kernel takes no time."""
        return self.time.bound or "free"

    @property
    def waits_on_cache(self) -> bool:
        """Whether its traffic takes longer through the cache than in slow memory."""
        return 0 < self.memory_time <= self.cache_time

    @property
    def shared_bytes(self) -> int | None:
        """On a GPU, the part of the buffers that is in shared memory and not in registers."""
        is_on_gpu = self.time.hardware is not None and self.time.hardware.runs_thread_blocks
        return ceil(max(each.shared_bytes for each in self.demands)) if is_on_gpu else None

    @property
    def staging_bytes(self) -> int:
        """What a GPU's pipeline copies add to `buffer_bytes`, less the buffers that need no room there."""
        return sum(use.fast_bytes - use.buffer_bytes for use in self._uses)

    @property
    def retained_fast_bytes(self) -> int:
        """The part of the peak that is no buffer: the core's share of the retained tensors."""
        return self.peak_fast_bytes - sum(use.fast_bytes for use in self._uses)

    @property
    def depths(self) -> Depths:
        """The ops that have a depth of their own."""
        return tuple(sorted((name, use.depth) for name, use in self.tensors.items() if use.depth))

    @property
    def choice(self) -> TileChoice:
        """The loops that were priced, with nothing left automatic."""
        return TileChoice(self.tile, self.depth, self.order, self.split, self.depths, self.stock)

    @property
    def tensors(self) -> dict[str, TensorUse]:
        """The kernel's results in topological order, then what it reads."""
        return dict(zip(self._names, self._uses, strict=True))

    @property
    def fits(self) -> bool:
        return self.excess_bytes == 0

    @property
    def is_free(self) -> bool:
        """True for a kernel that only reshapes."""
        return self.tiles == 0 and self.latency == 0

    @property
    def bytes_moved(self) -> int:
        return self.bytes_loaded + self.bytes_stored

    @property
    def cached_bytes(self) -> int:
        return sum(use.cached_bytes for use in self._uses)

    @property
    def multicast_bytes(self) -> int:
        """The part of `cached_bytes` that the cache is spared, since a cluster's tiles fetch it together."""
        served = sum(loop.core_bytes - loop.unused_bytes for loop in self.demands)
        has_clusters = self.time.hardware is not None and self.time.hardware.cluster_size > 1
        return (
            min(max(round(self.bytes_moved + self.cached_bytes - served), 0), self.cached_bytes)
            * has_clusters
        )

    @property
    def warm_bytes(self) -> int:
        """The part of `bytes_loaded` that is still in a GPU's cache, and takes no time in slow memory."""
        return round(sum(loop.warm_bytes for loop in self.demands))

    @property
    def flops(self) -> float:
        """The kernel's work, without what its tiles recompute."""
        return sum(use.work * min(use.passes, 1) for use in self._uses)

    @property
    def computed_flops(self) -> float:
        """The kernel's work, with what its tiles recompute."""
        return sum(use.work * use.passes for use in self._uses)

    @property
    def reread_bytes(self) -> int:
        """Bytes loaded beyond one copy of each tensor."""
        return sum(max(use.loaded_bytes - (use.partial_bytes or use.nbytes), 0) for use in self._uses)

    @property
    def recomputed_flops(self) -> float:
        """Work done again: across this kernel's tiles, and on ops that an earlier kernel computed."""
        return sum(
            use.work * (use.passes if name in self.copies else max(use.passes - 1, 0))
            for name, use in zip(self._names, self._uses, strict=True)
        )

    def pinned(self, kernel: Kernel) -> Kernel:
        """`kernel` with the tile, depths, split and order that were priced here."""
        return replace(kernel.with_choice(self.choice), tuned=True)

    def to_json(self, *, with_cache: bool = False) -> dict[str, Any]:
        times = ("latency", "compute_time", "memory_time")
        sizes = ("bytes_loaded", "bytes_stored", "peak_fast_bytes")
        head: dict[str, Any] = {"ops": list(self.ops), "tile": list(self.tile), "depth": self.depth}
        head |= {"order": self.order} if self.order else {}
        head |= {"split": self.split} if self.split else {}
        head |= {"stock": self.stock} if self.stock else {}
        head |= {"depths": dict(self.depths)} if self.depths else {}
        head |= (
            {}
            if self.shared_bytes is None
            else {"shared_bytes": self.shared_bytes, "warm_bytes": self.warm_bytes}
        )
        cache = ("cached_bytes", "peak_cache_bytes") if with_cache else ()
        figures = {name: getattr(self, name) for name in (*times, *sizes, *cache)}
        return head | figures | {"time_parts": {str(part): time for part, time in self.time_parts.items()}}


@dataclass(frozen=True)
class ScheduleCost:
    """The price of a schedule on some hardware."""

    kernels: tuple[KernelCost, ...]
    hardware: Hardware
    warnings: tuple[str, ...] = ()

    @cached_property
    def latency(self) -> float:
        """In cycles."""
        return float(sum(kernel.latency for kernel in self.kernels))

    @cached_property
    def seconds(self) -> float | None:
        """None if the hardware has no clock."""
        return self.hardware.seconds(self.latency)

    @cached_property
    def feasible(self) -> bool:
        return all(kernel.fits for kernel in self.kernels)

    @cached_property
    def bytes_moved(self) -> int:
        return sum(kernel.bytes_moved for kernel in self.kernels)

    @cached_property
    def peak_fast_bytes(self) -> int:
        return max((kernel.peak_fast_bytes for kernel in self.kernels), default=0)

    def to_json(self) -> dict[str, Any]:
        with_cache = bool(self.hardware.cache_capacity)
        return {
            "latency": self.latency,
            "seconds": self.seconds,
            "feasible": self.feasible,
            "kernels": [kernel.to_json(with_cache=with_cache) for kernel in self.kernels],
        }
