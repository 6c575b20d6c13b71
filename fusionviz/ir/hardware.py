"""Hardware: its figures, and what follows from them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf, isfinite
from typing import Any

from fusionviz.ir.attributes import Attributes
from fusionviz.ir.definition import OPS, canonical_kind
from fusionviz.ir.errors import HardwareError, located, unknown
from fusionviz.ir.op import Op
from fusionviz.ir.tensor import canonical_dtype

DEVICE_KINDS = ("accelerator", "cpu", "gpu")
LAUNCH_MODES = ("graph", "stream", "eager")
"""Kernels are replayed from a CUDA graph, launched in turn by compiled code, or launched from Python."""

HALF_RATE_SIZES = ("half_rate_rows", "half_rate_columns", "half_rate_depth")
"""The figures of an `OpCost` that apply only to matmuls and convolutions."""

# Outside this range a price could overflow a float.
_SMALLEST, _LARGEST = 1e-18, 1e18
_REGISTERS_A_THREAD = 255
_NOTHING = Attributes({})


def _check(name: str, value: float, least: float, most: float = _LARGEST) -> None:
    if value > most:
        raise HardwareError(f"{name} must be at most {'1e18' if most == _LARGEST else f'1, not {value}'}")
    if not isfinite(value) or value < least:
        wanted = "above zero" if least == _SMALLEST else f"at least {least}"
        raise HardwareError(f"{name} must be {wanted}, not {value}")


@dataclass(frozen=True)
class OpCost:
    """How one kind of op differs from the ideal on some hardware."""

    flops: float | None = None
    """For each result element and each term combined into it. None keeps the op's usual figure."""
    bandwidth_factor: float = 1
    """Multiplies the bandwidth at which the op's operands are loaded and its result is stored."""
    launch_overhead: float = 0
    """Cycles added to a kernel's launch. With several ops in a kernel, the largest counts."""
    parallel_efficiency: float = 1
    step_overhead: float = 0
    """Cycles added to each of its steps."""
    half_rate_rows: float = 0
    """A contraction reaches half its rate on a tile with so few rows, if the tile is large otherwise."""
    half_rate_columns: float = 0
    half_rate_depth: float = 0

    def __post_init__(self) -> None:
        _check("flops", self.flops or 0, 0)
        _check("bandwidth_factor", self.bandwidth_factor, _SMALLEST)
        for name in ("launch_overhead", "step_overhead", *HALF_RATE_SIZES):
            _check(name, getattr(self, name), 0)
        _check("parallel_efficiency", self.parallel_efficiency, _SMALLEST, 1)


IDEAL_COST = OpCost()


@dataclass(frozen=True)
class Residuals:
    """How far the prices of one kind of kernel were from its measured times."""

    count: int
    median: float
    """Of |predicted ÷ measured − 1|."""
    high: float
    """The 90th percentile of the same."""

    def __post_init__(self) -> None:
        _check("count", self.count, 1)
        _check("median", self.median, 0)
        _check("high", self.high, self.median)


@dataclass(frozen=True)
class Fit:
    """The measurements to which a device's constants were fitted."""

    device: str
    """The name of the hardware that was measured. Hardware of another name only borrows its constants."""
    overall: Residuals
    kinds: Mapping[str, Residuals] = _NOTHING
    """By kind of kernel."""

    def __post_init__(self) -> None:
        def parsed(value: Any) -> Residuals:
            return value if isinstance(value, Residuals) else Residuals(**value)

        object.__setattr__(self, "overall", parsed(self.overall))
        object.__setattr__(
            self, "kinds", Attributes({kind: parsed(each) for kind, each in self.kinds.items()})
        )


@dataclass(frozen=True)
class Hardware:
    """A machine with a small fast memory and a large slow one. Time is in cycles.

    Capacities, bandwidths and rates are peaks, and of all cores together.
    """

    fast_mem_capacity: int
    """Bytes."""
    slow_mem_bandwidth: float
    """Bytes a cycle."""
    kernel_launch_cost: float
    max_fusion_depth: int
    matrix_rate: float = 1
    """Contraction flops a cycle."""
    vector_rate: float = 1
    """Other flops a cycle."""
    native_tile: tuple[int, int] = (1, 1)
    native_depth: int = 1
    step_cost: float = 0
    clock_hz: float | None = None
    kind: str = "accelerator"
    """One of `DEVICE_KINDS`. It does not change a price, only which patterns apply."""
    name: str = field(default="custom", compare=False)
    cores: int = 1
    cache_capacity: int | None = None
    cache_bandwidth: float | None = None
    """None means that the cache takes no time."""
    matrix_rates: Mapping[str, float] = _NOTHING
    """The rates of the data types for which it differs from `matrix_rate`."""
    vector_rates: Mapping[str, float] = _NOTHING
    compute_efficiency: float = 1
    """The share of the peak rates that is really reached."""
    memory_efficiency: float = 1
    overlap: float = 1
    """How much of the shorter of compute time and memory time is hidden behind the longer."""
    warp_size: int | None = None
    threads_per_block: int | None = None
    registers: int | None = None
    """The number in one core."""
    op_costs: Mapping[str, OpCost] = _NOTHING
    source: str = field(default="", compare=False)
    assumed: tuple[str, ...] = field(default=(), compare=False)
    """The figures that the source does not give."""
    launch: str = "graph"
    """One of `LAUNCH_MODES`. `kernel_launch_cost` is the cost in a graph."""
    stream_launch_cost: float | None = None
    """The cost of a launch outside a graph."""
    eager_launch_cost: float | None = None
    """The time that Python takes to issue one kernel. The device works meanwhile."""
    tf32: bool = False
    """Whether float32 contractions run at `tf32_rate`, if the device has one."""
    tf32_rate: float | None = None
    gpu_rules: bool = False
    """Whether kernels are written as for a GPU: rows are streamed, masks come from indices, a cache is
    appended to in place, and automatic tiles are powers of two. With several cores, the figures below
    apply too."""
    pipeline_stages: int = 1
    """The copies that shared memory holds of a buffer that a tile loads again and again."""
    exponential_rate: float | None = None
    """Exponentials a cycle. None means that they cost only their flops."""
    memory_latency: float = 0
    """The cycles from a load's issue to its data."""
    saturating_share: float = 0
    """The share of the cores that must be busy to draw all of slow memory's bandwidth."""
    half_rate_tile: float = 0
    """The side of the square tile that reaches half the matrix rate."""
    batched_rows: float = 0
    """In a batched matmul or a chain of matmuls, a tile with fewer rows takes as long as one with so many."""
    barrier_cost: float = 0
    """The cycles in which a core's matrix units stand still at each step of a contraction."""
    exposed_stores: float = 0
    """The share of the time to store a contraction's result in which the matrix units stand still."""
    chain_latency: float = 0
    """The cycles that each further contraction of a chain adds to the arithmetic of a tile."""
    row_cost: float = 0
    """A softmax or norm of loaded rows takes at least the time of this many vector flops an element."""
    slow_mem_capacity: int | None = None
    """Bytes. It changes no price, and only says whether a language model fits."""
    fit: Fit | None = field(default=None, compare=False)
    """None if the constants were not fitted to measurements."""
    half_rate_run: float = 0
    """A load or store reaches half of slow memory's bandwidth if its contiguous runs have so few bytes."""

    def __post_init__(self) -> None:
        for name in ("native_tile", "assumed"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        for name in ("fast_mem_capacity", "max_fusion_depth", "native_depth", "cores", "pipeline_stages"):
            _check(name, getattr(self, name), 1)
        for name in ("slow_mem_bandwidth", "matrix_rate", "vector_rate"):
            _check(name, getattr(self, name), _SMALLEST)
        for name in ("kernel_launch_cost", "stream_launch_cost", "eager_launch_cost", "step_cost"):
            _check(name, getattr(self, name) or 0, 0)
        for name in ("memory_latency", "half_rate_tile", "batched_rows", "chain_latency", "row_cost"):
            _check(name, getattr(self, name), 0)
        for name in ("barrier_cost", "half_rate_run"):
            _check(name, getattr(self, name), 0)
        for name in ("exposed_stores", "saturating_share"):
            _check(name, getattr(self, name), 0, 1)
        for name in ("compute_efficiency", "memory_efficiency"):
            _check(name, getattr(self, name), _SMALLEST, 1)
        _check("overlap", self.overlap, 0, 1)
        for name in (
            "clock_hz",
            "cache_bandwidth",
            "cache_capacity",
            "slow_mem_capacity",
            "warp_size",
            "threads_per_block",
            "registers",
            "tf32_rate",
            "exponential_rate",
        ):
            if (value := getattr(self, name)) is not None:
                _check(name, value, _SMALLEST)
        if len(self.native_tile) != 2:
            raise HardwareError("native_tile must be [rows, columns]")
        for extent in self.native_tile:
            _check("native_tile", extent, 1)
        if self.kind not in DEVICE_KINDS:
            raise HardwareError(unknown("kind", self.kind, DEVICE_KINDS))
        if self.cores > self.fast_mem_capacity:
            raise HardwareError(
                f"fast_mem_capacity must be at least a byte for each of the {self.cores} cores"
            )
        if self.cache_bandwidth is not None and self.cache_capacity is None:
            raise HardwareError("cache_bandwidth is given, but cache_capacity is missing")
        if self.launch not in LAUNCH_MODES:
            raise HardwareError(unknown("launch mode", self.launch, LAUNCH_MODES))
        if self.launch not in self.launch_modes:
            raise HardwareError(
                f"{self.launch} launches need {self.launch}_launch_cost, which {self.name} lacks"
            )
        self._settle_tables()

    def _settle_tables(self) -> None:
        if isinstance(self.fit, Mapping):
            with located("fit"):
                object.__setattr__(self, "fit", Fit(**self.fit))
        for name in ("matrix_rates", "vector_rates"):
            with located(name):
                rates = {canonical_dtype(dtype): rate for dtype, rate in getattr(self, name).items()}
                for dtype, rate in rates.items():
                    _check(dtype, rate, _SMALLEST)
            object.__setattr__(self, name, Attributes(rates))
        costs = {}
        for spelling, cost in self.op_costs.items():
            with located("op_costs"):
                if (kind := canonical_kind(spelling)) is None:
                    raise HardwareError(unknown("op", spelling, OPS))
                with located(spelling):
                    costs[kind] = cost if isinstance(cost, OpCost) else OpCost(**cost)
        object.__setattr__(
            self, "op_costs", Attributes({kind: cost for kind, cost in costs.items() if cost != IDEAL_COST})
        )

    def with_modes(self, launch: str | None = None, tf32: bool | None = None) -> "Hardware":
        """The same device, used in another way. None leaves a mode as it is."""
        if launch is None and tf32 is None:
            return self
        launch = self.launch if launch is None else launch
        return replace(self, launch=launch, tf32=self.tf32 if tf32 is None else tf32)

    @property
    def launch_modes(self) -> list[str]:
        """The modes for which the device has figures."""
        costs = self.kernel_launch_cost, self.stream_launch_cost, self.eager_launch_cost
        return [mode for mode, cost in zip(LAUNCH_MODES, costs, strict=True) if cost is not None]

    @property
    def title(self) -> str:
        """The name, with the modes that differ from the defaults."""
        modes = [f"{self.launch} launches"] if self.launch != "graph" else []
        modes += ["TF32"] if self.tf32 and self.tf32_rate else []
        return f"{self.name} ({', '.join(modes)})" if modes else self.name

    @property
    def launch_figure(self) -> str:
        """The name of the field that prices a launch in the present mode."""
        is_in_stream = self.launch != "graph" and self.stream_launch_cost is not None
        return "stream_launch_cost" if is_in_stream else "kernel_launch_cost"

    @cached_property
    def launch_time(self) -> float:
        """The cycles that the device spends on each launch."""
        return float(getattr(self, self.launch_figure))

    @cached_property
    def host_time(self) -> float:
        """No kernel takes less than this, since the device must wait for the host to issue the next one."""
        return (self.eager_launch_cost or 0) if self.launch == "eager" else 0

    def seconds(self, cycles: float) -> float | None:
        return None if self.clock_hz is None else cycles / self.clock_hz

    @cached_property
    def runs_thread_blocks(self) -> bool:
        """Whether a tile is timed as a GPU's thread block: with sectors, stages, latency and a warm cache."""
        return self.gpu_rules and self.cores > 1

    @cached_property
    def core_capacity(self) -> int:
        """The fast memory that one tile has."""
        return self.fast_mem_capacity // self.cores

    @cached_property
    def retention_capacity(self) -> int:
        return self.cache_capacity or self.fast_mem_capacity

    @cached_property
    def reached_bandwidth(self) -> float:
        return self.slow_mem_bandwidth * self.memory_efficiency

    @cached_property
    def best_bandwidth(self) -> float:
        """The bandwidth of the kind of op that moves bytes fastest."""
        return self.reached_bandwidth * max([1, *(cost.bandwidth_factor for cost in self.op_costs.values())])

    @cached_property
    def most_accumulators(self) -> float:
        """The accumulators that one tile can have. They get half the registers, and operands the rest."""
        if self.cores == 1:  # Pooled cores do not run a tile as one block.
            return inf
        return min(self.registers or inf, _REGISTERS_A_THREAD * (self.threads_per_block or inf)) / 2

    def core_share(self, resident_bytes: int) -> int:
        """What retained tensors take from each core's fast memory."""
        return 0 if self.cache_capacity else -(-resident_bytes // self.cores)

    def op_cost(self, op: Op) -> OpCost:
        return self.op_costs.get(op.kind, IDEAL_COST)

    def step_time(self, op: Op) -> float:
        return (self.step_cost + self.op_cost(op).step_overhead) / self.cores

    def work(self, op: Op) -> float:
        """Flops to compute the op's whole result once."""
        flops = self.op_cost(op).flops
        return op.work if flops is None or op.flops is not None else flops * op.terms * op.result.elements

    def reached_rate(self, contracts: bool, dtype: str) -> float:
        return self.peak_rate(contracts, dtype) * self.compute_efficiency

    def peak_rate(self, contracts: bool, dtype: str) -> float:
        if self.tf32 and self.tf32_rate and contracts and dtype == "float32":
            return self.tf32_rate
        rates, usual = (
            (self.matrix_rates, self.matrix_rate) if contracts else (self.vector_rates, self.vector_rate)
        )
        return rates.get(dtype, usual) if rates else usual
