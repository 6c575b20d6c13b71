"""Hardware: its figures, and what follows from them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf, isqrt
from typing import Annotated, Any

from fusionviz.ir.attributes import Attributes
from fusionviz.ir.definition import OPS, canonical_kind
from fusionviz.ir.errors import HardwareError, located, unknown
from fusionviz.ir.figures import Figure, check_figures, figures_of
from fusionviz.ir.fit import Fit
from fusionviz.ir.op import Op
from fusionviz.ir.quantities import BANDWIDTH, FREQUENCY, RATE, SIZE, TIME, Quantity
from fusionviz.ir.tensor import canonical_dtype

DEVICE_KINDS = ("accelerator", "cpu", "gpu")
LAUNCH_MODES = ("graph", "stream", "eager")
"""Kernels are replayed from a CUDA graph, launched in turn by compiled code, or launched from Python."""

HALF_RATE_SIZES = ("half_rate_rows", "half_rate_columns", "half_rate_depth")
"""The figures of an `OpCost` that apply only to matmuls and convolutions."""

_REGISTERS_A_THREAD = 255
_NOTHING = Attributes({})


def _gpu(label: str, quantity: Quantity | None = None, **limits: Any) -> Figure:
    return Figure(label, quantity, is_of_gpu=True, **limits)


@dataclass(frozen=True)
class OpCost:
    """How one kind of op differs from the ideal on some hardware."""

    flops: Annotated[float | None, Figure("Flops for each element and term", least=0)] = None
    """None keeps the op's usual figure."""
    bandwidth_factor: Annotated[float, Figure("Bandwidth factor")] = 1
    """Multiplies the bandwidth at which the op's operands are loaded and its result is stored."""
    launch_overhead: Annotated[float, Figure("Launch overhead", TIME, 0)] = 0
    """Cycles added to a kernel's launch. With several ops in a kernel, the largest counts."""
    parallel_efficiency: Annotated[float, Figure("Parallel efficiency", most=1)] = 1
    step_overhead: Annotated[float, Figure("Step overhead", TIME, 0)] = 0
    """Cycles added to each of its steps."""
    half_rate_rows: Annotated[float, Figure("Tile rows that reach half the rate", least=0)] = 0
    """A contraction reaches half its rate on a tile with so few rows, if the tile is large otherwise."""
    half_rate_columns: Annotated[float, Figure("Tile columns that reach half the rate", least=0)] = 0
    half_rate_depth: Annotated[float, Figure("Depth that reaches half the rate", least=0)] = 0

    def __post_init__(self) -> None:
        check_figures(self)


IDEAL_COST = OpCost()


@dataclass(frozen=True)
class Hardware:
    """A machine with a small fast memory and a large slow one. Time is in cycles, and sizes are in bytes.

    Capacities, bandwidths and rates are peaks, and of all cores together. The hardware file has a key for
    each field, and the page's form lists the figures in this order.
    """

    fast_mem_capacity: Annotated[int, Figure("Fast memory", SIZE, 1)]
    slow_mem_bandwidth: Annotated[float, Figure("Bandwidth", BANDWIDTH)]
    kernel_launch_cost: Annotated[float, Figure("Launch", TIME, 0)]
    """From a CUDA graph."""
    max_fusion_depth: Annotated[int, Figure("Most ops in a kernel", least=1)]
    matrix_rate: Annotated[float, Figure("Matrix rate", RATE)] = 1
    """Contraction flops a cycle."""
    vector_rate: Annotated[float, Figure("Vector rate", RATE)] = 1
    """Other flops a cycle."""
    native_tile: Annotated[tuple[int, int], Figure("Native tile", least=1)] = (1, 1)
    native_depth: Annotated[int, Figure("Native depth", least=1)] = 1
    step_cost: Annotated[float, Figure("Cost of a step", TIME, 0)] = 0
    clock_hz: Annotated[float | None, Figure("Clock", FREQUENCY)] = None
    kind: str = "accelerator"
    """One of `DEVICE_KINDS`. It does not change a price, only which patterns apply."""
    name: str = field(default="custom", compare=False)
    source: str = field(default="", compare=False)
    assumed: tuple[str, ...] = field(default=(), compare=False)
    """The figures that the source does not give."""

    tf32: bool = False
    """Whether float32 contractions run at `tf32_rate`, if the device has one."""
    tf32_rate: Annotated[float | None, Figure("Matrix rate in TF32", RATE)] = None
    matrix_rates: Annotated[Mapping[str, float], Figure("Matrix rate", RATE)] = _NOTHING
    """The rates of the data types for which it differs from `matrix_rate`."""
    vector_rates: Annotated[Mapping[str, float], Figure("Vector rate", RATE)] = _NOTHING
    compute_efficiency: Annotated[float, Figure("Share of peak rate reached", most=1)] = 1
    memory_efficiency: Annotated[float, Figure("Share of peak bandwidth reached", most=1)] = 1
    overlap: Annotated[float, Figure("Overlap of compute and memory", least=0, most=1)] = 1
    """How much of the shorter of compute time and memory time is hidden behind the longer."""
    op_costs: Mapping[str, OpCost] = _NOTHING

    launch: str = "graph"
    """One of `LAUNCH_MODES`."""
    stream_launch_cost: Annotated[float | None, Figure("Launch outside a graph", TIME, 0)] = None
    eager_launch_cost: Annotated[float | None, Figure("Host time for an eager launch", TIME, 0)] = None
    """The time that Python takes to issue one kernel. The device works meanwhile."""

    cores: Annotated[int, Figure("Cores that share the fast memory", least=1)] = 1
    slow_mem_capacity: Annotated[int | None, Figure("Size of slow memory", SIZE)] = None
    """It changes no price, and only says whether a language model fits."""
    cache_capacity: Annotated[int | None, Figure("Shared cache", SIZE)] = None
    cache_bandwidth: Annotated[float | None, Figure("Cache bandwidth", BANDWIDTH)] = None
    """None means that the cache takes no time."""
    half_rate_run: Annotated[float, Figure("Contiguous bytes that reach half the bandwidth", least=0)] = 0
    warp_size: Annotated[int | None, Figure("Warp size")] = None
    threads_per_block: Annotated[int | None, Figure("Threads a block")] = None
    registers: Annotated[int | None, Figure("Registers a core")] = None

    gpu_rules: Annotated[bool, Figure("GPU rules (1: on, 0: off)", least=0, most=1)] = False
    """Whether kernels are written as for a GPU: rows are streamed, masks come from indices, a cache is
    appended to in place, and automatic tiles are powers of two. With several cores, `cost.gpu` times them."""
    pipeline_stages: Annotated[int, _gpu("Pipeline stages", least=1)] = 1
    """The copies that shared memory holds of a buffer that a tile loads again and again."""
    cluster_size: Annotated[int, _gpu("Cores that can share one load", least=1)] = 1
    """The thread blocks of a cluster fetch an operand that they have in common from the cache only once."""
    exponential_rate: Annotated[float | None, _gpu("Exponentials", RATE)] = None
    """None means that they cost only their flops."""
    memory_latency: Annotated[float, _gpu("Memory latency", TIME, least=0)] = 0
    """The cycles from a load's issue to its data."""
    saturating_share: Annotated[float, _gpu("Share of the cores that saturates HBM", least=0, most=1)] = 0
    half_rate_tile: Annotated[float, _gpu("Tile side that reaches half the matrix rate", least=0)] = 0
    barrier_cost: Annotated[float, _gpu("Barrier at each step of a matmul", TIME, least=0)] = 0
    """The cycles in which a core's matrix units stand still."""
    scalar_access_rate: Annotated[float | None, _gpu("Elements that move without wide loads", RATE)] = None
    """The rate of threads that each wait for one element at a time. None means that they are as fast."""
    legacy_matrix_share: Annotated[float, _gpu("Share of the matrix rate for older kernels", most=1)] = 1
    """What a library's kernel reaches if it lacks the device's newest matrix instructions."""
    stock_attention_share: Annotated[float, _gpu("Share of the matrix rate for stock attention", most=1)] = 1
    """What PyTorch's own attention reaches, of the rate of the best kernel for the device."""
    stock_channel_bytes: Annotated[int, _gpu("Bytes in a stock convolution's block of channels", least=0)] = 0
    """The library fills up the last block with zeros. 0 means that it takes any number of channels."""
    scaled_matrix_share: Annotated[float, _gpu("Share of the matrix rate for scaled floats", most=1)] = 1
    """What is left for floats of 8 bits or fewer, whose partial sums are scaled and widened on the way."""
    link_bandwidth: Annotated[float | None, _gpu("Bandwidth to the other GPUs", BANDWIDTH)] = None
    """Of one GPU, in each direction. None means that it cannot share a model."""
    link_efficiency: Annotated[float, _gpu("Share of that bandwidth reached", most=1)] = 1
    link_latency: Annotated[float, _gpu("Latency of a collective", TIME, least=0)] = 0
    fit: Fit | None = field(default=None, compare=False)
    """None if the constants were not fitted to measurements."""

    def __post_init__(self) -> None:
        for name in ("native_tile", "assumed"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        self._settle_tables()
        check_figures(self)
        if len(self.native_tile) != 2:
            raise HardwareError("native_tile must be [rows, columns]")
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

    def _settle_tables(self) -> None:
        if isinstance(self.fit, Mapping):
            with located("fit"):
                object.__setattr__(self, "fit", Fit(**self.fit))
        for name in ("matrix_rates", "vector_rates"):
            with located(name):
                rates = {canonical_dtype(dtype): rate for dtype, rate in getattr(self, name).items()}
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

    def measured_cycles(self, seconds: float) -> float:
        """The latency of a kernel that a profile timed. That time lacks only the gap before a launch."""
        if not (seconds and self.clock_hz):
            return 0.0
        return max(seconds * self.clock_hz + self.launch_time - self.kernel_launch_cost, self.host_time)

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

    @property
    def tile_group(self) -> int:
        """The side of the square groups in which a GPU runs its tiles, with one tile on each core."""
        return isqrt(self.cores)

    def core_share(self, resident_bytes: int) -> int:
        """What retained tensors take from each core's fast memory."""
        return 0 if self.cache_capacity else -(-resident_bytes // self.cores)

    def op_cost(self, op: Op) -> OpCost:
        return self.op_costs.get(op.kind, IDEAL_COST)

    def step_time(self, op: Op) -> float:
        return (self.step_cost + self.op_cost(op).step_overhead) / self.cores

    def work(self, op: Op) -> float:
        """Flops to compute the op's whole result once."""
        if op.kind == "dequantize" and "scaled" in op.attrs:
            return 0  # The matmul applies the scales of such blocks, at `scaled_matrix_share` of its rate.
        flops = self.op_cost(op).flops
        if flops is None and op.kind == "exp" and self.exponential_rate:
            flops = 1  # It only scales its operand, and the units for exponentials do the rest.
        return op.work if flops is None or op.flops is not None else flops * op.terms * op.result.elements

    def has_matrix_units(self, dtype: str) -> bool:
        return self.peak_rate(True, dtype) > self.vector_rate

    def reached_rate(self, contracts: bool, dtype: str) -> float:
        return self.peak_rate(contracts, dtype) * self.compute_efficiency

    def peak_rate(self, contracts: bool, dtype: str) -> float:
        if self.tf32 and self.tf32_rate and contracts and dtype == "float32":
            return self.tf32_rate
        rates, usual = (
            (self.matrix_rates, self.matrix_rate) if contracts else (self.vector_rates, self.vector_rate)
        )
        return rates.get(dtype, usual) if rates else usual


FIGURES = figures_of(Hardware) | figures_of(OpCost)
DIMENSIONS = {name: figure.quantity for name, figure in FIGURES.items() if figure.quantity}
"""The figures that a file may give with a unit."""
