"""Measures this machine, as NumPy uses it on one thread, and describes it as hardware."""

import platform
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from fusionviz.cost.model import TileModel
from fusionviz.execute.inputs import seeded
from fusionviz.execute.recording import Arrays, Recording
from fusionviz.ir.graph import build_graph
from fusionviz.ir.hardware import Hardware, OpCost
from fusionviz.ir.op import OpSpec
from fusionviz.ir.progress import Progress
from fusionviz.ir.quantities import NANOSECOND_CLOCK
from fusionviz.ir.schedule import Kernel, Schedule
from fusionviz.ir.tensor import Shape, Tensor
from fusionviz.ops import OPS
from fusionviz.ops.elementwise import POINTWISE
from fusionviz.ops.reduction import NORMALIZE, REDUCE
from fusionviz.ops.window import POOL

CALIBRATED = "Measured by `fusionviz calibrate`"
MEASURED = (
    "fast_mem_capacity",
    "slow_mem_bandwidth",
    "kernel_launch_cost",
    "matrix_rate",
    "vector_rate",
    "cache_capacity",
    "cache_bandwidth",
    "step_cost",
)

_ROUNDS = 9
_PROBE_SECONDS = 0.004
_WORKING_SETS = [2**power for power in range(16, 29)]
_ROW = 512
_COUNTING = Hardware(2**40, 1, 0, 32)
"""Pricing a probe on this machine gives its bytes and its steps."""


def device_name() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*:\s*(.+)", Path("/proc/cpuinfo").read_text(errors="replace")):
            return found[1].strip()
    return platform.processor() or platform.machine() or "this machine"


def is_calibrated(hardware: Hardware) -> bool:
    return CALIBRATED in hardware.source


class _Probe:
    """One op as one kernel, run as a measured schedule would be."""

    def __init__(
        self,
        kind: str,
        shapes: Sequence[Shape],
        tile: Shape | None = None,
        depth: int | None = None,
        **attrs: Any,
    ) -> None:
        tensors = [Tensor(f"x{place}", shape) for place, shape in enumerate(shapes)]
        graph = build_graph(kind, tensors, [], [OpSpec("y", kind, [each.name for each in tensors], attrs)])
        (op,) = graph.ops
        schedule = Schedule((Kernel(("y",), tile or op.result.shape, depth),))
        model = TileModel(graph, _COUNTING)
        cost = model.price(schedule)
        self.steps, self.bytes_moved = cost.kernels[0].steps, cost.bytes_moved
        self.terms = op.result.elements * op.terms
        arrays = Arrays(graph, {each.name: seeded(graph, each, 0) for each in tensors})
        self._recording = Recording(arrays, model.dataflow(schedule), cost)

    def __call__(self) -> float:
        return self._recording.play()[0]


def calibrate(progress: Progress = lambda share: None) -> Hardware:
    with threadpool_limits(1):
        speeds = _copy_speeds(lambda share: progress(share * 0.2))
        fast, cache = cache_sizes(speeds)
        probes = _probes(fast, max(_WORKING_SETS) // 4)
        seconds = _interleaved(probes, lambda share: progress(0.2 + share * 0.8))
    times = {name: each * NANOSECOND_CLOCK for name, each in seconds.items()}
    return _fitted(probes, times, fast, cache, speeds[cache or fast] / speeds[max(speeds)])


def _interleaved(runs: Mapping[Any, Callable[[], float]], progress: Progress) -> dict[Any, float]:
    """The median seconds of each run. The runs take turns, since a shared machine's speed drifts."""
    rounds: dict[Any, list[float]] = {name: [] for name in runs}
    for turn in range(_ROUNDS):
        for name, run in runs.items():
            times, deadline = [run()], perf_counter() + _PROBE_SECONDS
            while len(times) < 2 or perf_counter() < deadline:
                times.append(run())
            rounds[name].append(median(times[1:]))
        progress((turn + 1) / _ROUNDS)
    return {name: median(times) for name, times in rounds.items()}


def _copy_speeds(progress: Progress) -> dict[int, float]:
    """For each size of working set, the bytes that a copy reads and writes in a nanosecond."""
    block = np.ones(max(_WORKING_SETS) // 4, np.float32)

    def run(size: int) -> float:
        source, target, repeats = block[: size // 8], block[size // 8 : size // 4], max(2**22 // size, 1)
        start = perf_counter()
        for _ in range(repeats):
            np.negative(source, target)
        return (perf_counter() - start) / repeats

    times = _interleaved({size: partial(run, size) for size in _WORKING_SETS}, progress)
    return {size: size / (seconds * NANOSECOND_CLOCK) for size, seconds in times.items()}


def cache_sizes(speeds: Mapping[int, float]) -> tuple[int, int | None]:
    """The largest working set that runs at nearly top speed, and any larger one that still beats memory."""
    best, slowest = max(speeds.values()), speeds[max(speeds)]
    fast = max(size for size, speed in speeds.items() if speed >= 0.85 * best)
    fast = min(max(fast, 2**18), 2**22)  # Where no step shows, a usual second-level cache is assumed.
    cached = [size for size, speed in speeds.items() if size > fast and speed >= 1.25 * slowest]
    return fast, max(cached, default=None)


def _probes(fast: int, large: int) -> dict[str, _Probe]:
    """For each kind of op, one probe that is nearly all arithmetic, and one nearly all step overhead."""
    block, window = (fast // 16 // _ROW, _ROW), {"kernel_shape": 3, "strides": 2}
    probes = {
        "launch": _Probe("add", [(1, 1)] * 2),
        "memory": _Probe("add", [(large // 4 // _ROW, _ROW)] * 2, block),
        "matmul": _Probe("matmul", [(768, 768)] * 2),
        "matmul steps": _Probe("matmul", [(16, 16)] * 2, (4, 4), 4),
        "matmul tiles": _Probe("matmul", [(768, 768)] * 2, (96, 96), 96),
        "conv2d": _Probe("conv2d", [(1, 96, 28, 28), (96, 96, 3, 3)], pads=1),
        "conv2d steps": _Probe("conv2d", [(1, 2, 8, 8), (2, 2, 3, 3)], (1, 2, 2, 2), pads=1),
        "batchnorm": _Probe("batchnorm", [(1, 64, 32, 32), *[(64,)] * 4]),
        "batchnorm steps": _Probe("batchnorm", [(16, 4, 2, 2), *[(4,)] * 4], (1, 4, 2, 2)),
    }
    for kind, definition in OPS.items():
        if definition.access is POOL:
            probes[kind] = _Probe(kind, [(1, 32, 56, 56)], None, None, **window)
            probes[f"{kind} steps"] = _Probe(kind, [(16, 2, 5, 5)], (1, 2, 2, 2), None, **window)
        elif definition.access in (POINTWISE, NORMALIZE, REDUCE) and definition.reference:
            probes[kind] = _Probe(kind, [block] * definition.inputs[0])
            probes[f"{kind} steps"] = _Probe(kind, [(128, 4)] * definition.inputs[0], (2, 4))
    return probes


def _fitted(
    probes: Mapping[str, _Probe], times: Mapping[str, float], fast: int, cache: int | None, cache_gain: float
) -> Hardware:
    """Times are in nanoseconds. NumPy does not compute while it waits for memory, so the parts add up."""
    kinds = sorted(probes.keys() & OPS.keys())
    step = {kind: times[f"{kind} steps"] / probes[f"{kind} steps"].steps for kind in kinds}

    def beyond_steps(name: str, kind: str, a_term: float = 0) -> float:
        """A probe's time without its known parts. The floor keeps noise from making a rate negative."""
        return max(
            times[name] - step[kind] * probes[name].steps - a_term * probes[name].terms, times[name] / 10
        )

    term = {kind: beyond_steps(kind, kind) / probes[kind].terms for kind in kinds}
    bandwidth = probes["memory"].bytes_moved / beyond_steps("memory", "add", term["add"])
    # BLAS repacks what it loads, so a matmul's bytes cost more. Two tilings of the same flops tell how much.
    whole, tiled = probes["matmul"], probes["matmul tiles"]
    a_byte = beyond_steps("matmul tiles", "matmul", term["matmul"]) / (tiled.bytes_moved - whole.bytes_moved)
    term["matmul"] = max(term["matmul"] - a_byte * whole.bytes_moved / whole.terms, term["matmul"] / 2)
    least_step = min(step.values())
    costs = {
        kind: OpCost(
            flops=None if OPS[kind].access.contracts else _rounded(term[kind] / term["add"]),
            bandwidth_factor=_rounded(min(1 / (a_byte * bandwidth), 1)) if kind == "matmul" else 1,
            parallel_efficiency=_rounded(min(term["matmul"] / term[kind], 1)) if kind == "conv2d" else 1,
            step_overhead=_rounded(step[kind] - least_step),
        )
        for kind in kinds
    }
    return Hardware(
        fast,
        _rounded(bandwidth),
        _rounded(max(times["launch"] - step["add"], 0)),
        32,
        matrix_rate=_rounded(2 / term["matmul"]),
        vector_rate=_rounded(1 / term["add"]),
        step_cost=_rounded(least_step),
        clock_hz=NANOSECOND_CLOCK,
        kind="cpu",
        name=device_name(),
        cache_capacity=cache,
        cache_bandwidth=cache and _rounded(bandwidth * cache_gain),
        overlap=0,
        op_costs=costs,
        source=f"{CALIBRATED}: NumPy {np.__version__} on one thread, in float32.",
        assumed=("max_fusion_depth",),
    )


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
