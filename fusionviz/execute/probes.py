"""What calibration times: single kernels, and copies of working sets of each size."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np

from fusionviz.analysis.comparison import price_entry
from fusionviz.codegen.c.program import c_program
from fusionviz.cost.model import TileModel
from fusionviz.execute.compiled import compiled_schedules
from fusionviz.execute.compiler import find_compiler
from fusionviz.execute.inputs import seeded
from fusionviz.ir.graph import build_graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.op import OpSpec
from fusionviz.ir.progress import Progress
from fusionviz.ir.quantities import NANOSECOND_CLOCK
from fusionviz.ir.schedule import Kernel, Schedule
from fusionviz.ir.tensor import Shape, Tensor

ROW = 512
WORKING_SETS = [2**power for power in range(16, 29)]
_ROUNDS = 9
_PROBE_SECONDS = 0.004
_COUNTING = Hardware(2**40, 1, 0, 32)
"""Pricing a probe on this machine gives its bytes and its steps."""


class Probe:
    """One op as one kernel. With a `length`, the op is applied to its own result so many times in all."""

    def __init__(
        self,
        kind: str,
        shapes: Sequence[Shape],
        tile: Shape | None = None,
        depth: int | None = None,
        length: int = 1,
        **attrs: Any,
    ) -> None:
        tensors = [Tensor(f"x{place}", shape) for place, shape in enumerate(shapes)]
        first, *others = (each.name for each in tensors)
        specs = [
            OpSpec(f"y{at}", kind, [f"y{at - 1}" if at else first, *others], attrs) for at in range(length)
        ]
        graph = build_graph(kind, tensors, [], specs)
        op = graph.ops[0]
        schedule = Schedule((Kernel(tuple(graph.op), tile or op.result.shape, depth),))
        self.entry = price_entry(TileModel(graph, _COUNTING), schedule)
        self.steps, self.bytes_moved = self.entry.cost.kernels[0].steps, self.entry.cost.bytes_moved
        self.terms = op.result.elements * op.terms * length

    def latency(self, hardware: Hardware) -> float:
        return TileModel(self.entry.flow.graph, hardware).price(self.entry.schedule).latency


def probe_times(probes: Mapping[str, Probe], progress: Progress) -> dict[str, float]:
    """The nanoseconds that each probe takes, when it is run as a measured schedule would be."""
    # This starts the compiler a few times, and not once for each probe.
    programs = [c_program(each.entry.flow, each.entry.cost) for each in probes.values()]
    functions = [call.function for each in programs for call in each.calls]
    find_compiler().compile(functions, lambda share: progress(share / 2))
    runs = {}
    for name, probe in probes.items():
        graph = probe.entry.flow.graph
        values = {each.name: seeded(graph, each, 0) for each in graph.inputs}
        (player,) = compiled_schedules([probe.entry], values)
        runs[name] = partial(lambda play: play()[0], player.play)
    seconds = _interleaved(runs, lambda share: progress((1 + share) / 2))
    return {name: each * NANOSECOND_CLOCK for name, each in seconds.items()}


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


def copy_speeds(progress: Progress) -> dict[int, float]:
    """For each size of working set, the bytes that a copy reads and writes in a nanosecond."""
    block = np.ones(max(WORKING_SETS) // 4, np.float32)

    def run(size: int) -> float:
        source, target, repeats = block[: size // 8], block[size // 8 : size // 4], max(2**22 // size, 1)
        start = perf_counter()
        for _ in range(repeats):
            np.negative(source, target)
        return (perf_counter() - start) / repeats

    times = _interleaved({size: partial(run, size) for size in WORKING_SETS}, progress)
    return {size: size / (seconds * NANOSECOND_CLOCK) for size, seconds in times.items()}


def cache_sizes(speeds: Mapping[int, float]) -> tuple[int, int | None]:
    """The largest working set that runs at nearly top speed, and any larger one that still beats memory."""
    best, slowest = max(speeds.values()), speeds[max(speeds)]
    fast = max(size for size, speed in speeds.items() if speed >= 0.85 * best)
    fast = min(max(fast, 2**18), 2**22)  # Where no step shows, a usual second-level cache is assumed.
    cached = [size for size, speed in speeds.items() if size > fast and speed >= 1.25 * slowest]
    return fast, max(cached, default=None)


def rounded(value: float) -> float:
    return float(f"{value:.3g}")
