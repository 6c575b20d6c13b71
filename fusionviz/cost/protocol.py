"""The interface through which the rest of the package uses a cost model, and the code that models share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum, auto
from functools import lru_cache
from typing import ClassVar, NamedTuple, Self

from fusionviz.cost.results import KernelCost, ScheduleCost
from fusionviz.ir.errors import FusionvizError, ScheduleError
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import Kernel, Schedule, TileChoice, kernel_label
from fusionviz.tiling.dataflow import Boundary, Dataflow, Placement, boundary_of
from fusionviz.tiling.updates import surely_in_place

_watchers: ContextVar[tuple[tuple["CostModel", Callable[[], object]], ...]] = ContextVar(
    "watchers", default=()
)


class Feature(Enum):
    """A part of the product that needs something which not every cost model's graphs have."""

    ROOFLINE = auto()
    """Needs flop counts."""
    DEPLOYMENT = auto()
    """Comparing runtimes needs times in seconds and real op kinds."""
    EXECUTION = auto()
    """Loop nests, `verify`, `measure` and the tile player need each op's arithmetic."""
    ONNX_EXPORT = auto()
    DATA_TYPES = auto()
    """Pricing the graph as if it had another data type."""
    RESIZING = auto()
    """Changing the graph's sizes, as a sweep does."""
    DEVICES = auto()
    """Pricing on a preset or a calibrated device, or with costs by op kind."""


class Floor(NamedTuple):
    """A lower bound on the work of some ops, however they are grouped and tiled."""

    compute_time: float
    whole_reads: frozenset[str]
    """The tensors from outside of which every element is read."""
    chain: int = 0
    """The most contractions of which each needs the result of the one before."""
    partial_bytes: float = 0
    """What is read of the other tensors from outside, such as the rows that a gather picks."""


class KernelFloor(NamedTuple):
    """A lower bound for some ops as one kernel, with any tile. The sizes assume that nothing is resident."""

    compute_time: float
    loaded_bytes: Mapping[str, int]
    buffer_bytes: Mapping[str, int]
    start_time: float = 0
    """The latency after the launch that neither arithmetic nor traffic can hide."""


class CostModel(ABC):
    """Prices schedules of one graph on one machine, and memoises the price of each kernel.

    Each method raises `ScheduleError` for a kernel or schedule that cannot run. Threads can share a model.
    """

    name: ClassVar[str]
    """The value of `Graph.rules` that selects this model."""
    note: ClassVar[str]
    """A sentence to show beside prices, which says what kind of figures they are."""
    unsupported: ClassVar[Mapping[Feature, str]] = {}
    """The features that this model's graphs lack, each with the reason as a clause for the user."""
    hardware_fields: ClassVar[Collection[str] | None] = None
    """The fields of `Hardware` that a user can set under this model. None means all of them."""
    schedule_format: ClassVar[str] = "schedule"
    """The kind of file in which a schedule is saved: "schedule", or the contest's "solution"."""
    stores_inner_results: ClassVar[bool]
    """Whether a result that is read inside its kernel can leave it too."""
    retains_freely: ClassVar[bool]
    """If not, only a result can be retained, for the next kernel alone, and it is then not stored."""

    def __init__(self, graph: Graph, hardware: Hardware) -> None:
        self.graph = graph
        self.hardware = hardware
        self._last_priced: tuple[Dataflow, ScheduleCost] | None = None
        # Room for several whole schedules: a cache smaller than one would miss on every pass.
        self.cache_size = max(8 * len(graph.ops), 20_000)
        self.boundary = lru_cache(maxsize=self.cache_size)(self._check)
        self._cost = lru_cache(maxsize=self.cache_size)(self._price_watched)

    @classmethod
    def supports(cls, feature: Feature) -> bool:
        return feature not in cls.unsupported

    @classmethod
    def require(cls, feature: Feature, error: type[FusionvizError] = FusionvizError) -> None:
        """Raise `error`, with the reason, unless the feature is supported."""
        if reason := cls.unsupported.get(feature):
            raise error(reason)

    @classmethod
    def check_graph(cls, graph: Graph) -> None:
        """Raise `GraphError` if this model cannot price the graph. By default it can price any."""
        return

    @classmethod
    def largest_tile(cls, hardware: Hardware) -> tuple[int, int] | None:
        """The most rows and columns that a tile may have. None if only the kernel's shape limits it."""
        return None

    def sibling(self) -> Self:
        """A model that remembers prices of its own, but may share the tiles that either has chosen."""
        return type(self)(self.graph, self.hardware)

    @abstractmethod
    def dataflow(self, schedule: Schedule) -> Dataflow:
        """Follow the tensors between kernels, without pricing them."""

    @abstractmethod
    def floor(self, ops: tuple[str, ...], stored: Collection[str] = ()) -> Floor:
        """The floor of ops in topological order, given that their sinks and `stored` are computed whole."""

    def measured_latency(self, ops: tuple[str, ...]) -> float | None:
        """The price of an opaque op that a profile timed. None for any other kernel, or without a clock."""
        seconds = self.graph.op[ops[0]].measured_seconds if self.hardware.clock_hz else None
        return None if seconds is None else self.hardware.measured_cycles(seconds)

    def least_stored_bytes(self, name: str) -> int:
        """What storing a result writes. An update in place writes less than all of it."""
        return self.graph.tensor[name].nbytes

    @abstractmethod
    def kernel_floor(self, ops: tuple[str, ...], stored: Collection[str] = ()) -> KernelFloor: ...

    def least_latency(self, ops: tuple[str, ...], stored: Collection[str] | None = None) -> float:
        """A floor under `price_kernel` with nothing resident, for every tile. It is far quicker to find."""
        if not self.boundary(ops).size:
            return 0.0
        stored = self._needed_outside(ops) if stored is None else stored
        floor, hardware = self.kernel_floor(ops, stored), self.hardware
        moved = sum(floor.loaded_bytes.values()) + sum(map(self.least_stored_bytes, stored))
        busy = max(floor.compute_time, moved / hardware.best_bandwidth)
        return max(hardware.launch_time + floor.start_time + busy, hardware.host_time)

    def least_overhead(self, launches: int, chain: int) -> float:
        """The least time of launching and starting so many kernels or more, with a `Floor.chain` in them."""
        return launches * self.hardware.launch_time

    def warm_shares(self, ops: tuple[str, ...], room: int | None = None) -> Mapping[str, float]:
        """The share of each tensor that these ops, as one kernel, find in the cache and need not load.

        `room` is the part of the cache that retained tensors leave free, by default all of it.
        """
        return {}

    def price(self, schedule: Schedule) -> ScheduleCost:
        return self.price_flow(self.dataflow(schedule))

    def price_flow(self, flow: Dataflow) -> ScheduleCost:
        if (last := self._last_priced) and last[0] is flow:
            return last[1]
        costs: list[KernelCost] = []
        placements = flow.placements()
        try:
            for kernel, placement in zip(flow.kernels, placements, strict=True):
                costs.append(self._cost(kernel.ops, kernel.choice, placement))
        except ScheduleError as error:
            error.kernel, error.args = len(costs), (f"kernel {kernel_label(len(costs))}: {error}",)
            raise
        cost = ScheduleCost(tuple(costs), self.hardware, tuple(flow.warnings))
        self._last_priced = flow, cost
        return cost

    def price_placed(self, kernel: Kernel, placement: Placement) -> KernelCost:
        return self._cost(kernel.ops, kernel.choice, placement)

    def price_kernel(
        self, kernel: Kernel, resident: Collection[str] = (), stored: Collection[str] | None = None
    ) -> KernelCost:
        """Price a kernel on its own, with `resident` in fast memory.

        Unless told what is `stored`, it stores the graph's outputs and all that an op outside it reads.
        """
        self.checkpoint()
        stored = self._needed_outside(kernel.ops) if stored is None else stored
        in_place = surely_in_place(self.graph, kernel)
        return self.price_placed(kernel, Placement(tuple(stored), tuple(resident), in_place=in_place))

    def likely_tilings(self, ops: tuple[str, ...]) -> list[Kernel]:
        """A few tiles that often reach the kernel's floor, and are much quicker to price than a search."""
        return []

    @contextmanager
    def watched(self, watcher: Callable[[], object]) -> Iterator[None]:
        """Call `watcher` every few milliseconds of this thread's pricing. It may wait, or raise to cancel."""
        token = _watchers.set((*_watchers.get(), (self, watcher)))
        try:
            yield
        finally:
            _watchers.reset(token)

    def checkpoint(self) -> None:
        for model, watcher in _watchers.get():
            if model is self:
                watcher()

    def _held_bytes(self, placement: Placement) -> int:
        return sum([self.graph.tensor[name].nbytes for name in placement.resident])

    def _in_schedule(
        self, cost: KernelCost, ops: tuple[str, ...], names: tuple[str, ...], placement: Placement, held: int
    ) -> KernelCost:
        """Complete a cost that equal kernels share: add the names, and the `held` bytes that are resident."""
        hardware, cache = self.hardware, self.hardware.cache_capacity or 0
        peak = cost.peak_fast_bytes + hardware.core_share(held)
        cached = held if cache else 0
        over = ("fast memory", peak - hardware.core_capacity), ("cache", cached - cache)
        overflows = tuple([(place, size) for place, size in (*over, *cost.overflows) if size > 0])
        return KernelCost(  # `dataclasses.replace` would slow the pricing of a repeated layer by a tenth.
            tile=cost.tile,
            depth=cost.depth,
            order=cost.order,
            split=cost.split,
            stock=cost.stock,
            extents=cost.extents,
            tiles=cost.tiles,
            steps=cost.steps,
            latency=cost.latency,
            time=cost.time,
            cache_time=cost.cache_time,
            bytes_loaded=cost.bytes_loaded,
            bytes_stored=cost.bytes_stored,
            _uses=cost._uses,
            ops=ops,
            _names=names,
            resident=placement.resident,
            copies=placement.copies,
            peak_fast_bytes=peak,
            peak_cache_bytes=cached,
            overflows=overflows,
            excess_bytes=sum([size for _, size in overflows]),
        )

    def _needed_outside(self, ops: tuple[str, ...]) -> list[str]:
        self.boundary(ops)
        inside, outputs, readers = set(ops), self.graph.output_set, self.graph.readers
        return [name for name in ops if name in outputs or not inside.issuperset(readers[name])]

    def _check(self, ops: tuple[str, ...]) -> Boundary:
        boundary = boundary_of(self.graph, ops)
        if boundary.size > (limit := self.hardware.max_fusion_depth):
            raise ScheduleError(
                f"it holds {boundary.size} ops, but the hardware's max_fusion_depth is {limit}"
            )
        return boundary

    def _price_watched(self, ops: tuple[str, ...], choice: TileChoice, placement: Placement) -> KernelCost:
        self.checkpoint()
        return self._price_placed(ops, choice, placement)

    @abstractmethod
    def _price_placed(self, ops: tuple[str, ...], choice: TileChoice, placement: Placement) -> KernelCost: ...
