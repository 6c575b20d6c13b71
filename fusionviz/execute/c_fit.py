"""Describes this machine as the generated C uses it on one thread."""

from collections.abc import Mapping
from dataclasses import replace
from statistics import mean

import numpy as np
import scipy

from fusionviz.execute.compiler import find_compiler
from fusionviz.execute.probes import ROW, WORKING_SETS, Probe, cache_sizes, probe_times, rounded
from fusionviz.ir.hardware import HALF_RATE_SIZES, Hardware, OpCost
from fusionviz.ir.progress import Progress
from fusionviz.ir.quantities import NANOSECOND_CLOCK
from fusionviz.ir.source import Array
from fusionviz.ops import OPS
from fusionviz.ops.elementwise import POINTWISE
from fusionviz.ops.reduction import NORMALIZE, REDUCE
from fusionviz.ops.window import POOL

_CHAIN = 9
_SHORT_ROWS = (16, 32)
_REGISTER_ROWS = 4
"""The rows of the register tile in support.c. It is two vectors wide."""
_MATMUL_TILES = (
    *((192, 192, 192), (96, 96, 96), (32, 32, 32), (16, 32, 16)),
    *((4, 192, 96), (8, 96, 384), (192, 32, 96), (192, 192, 4), (96, 96, 16)),
)
"""Rows, columns and depth. Each is small in some tile where the others are large."""
_CONVOLUTION_TILES = (
    *((96, 12, 48), (96, 24, 16), (32, 12, 32), (16, 12, 96), (16, 8, 16)),
    *((96, 4, 96), (48, 6, 24), (32, 7, 32), (96, 12, 1), (8, 3, 8)),
)
"""Filters, the side of a square of pixels, and channels."""


def fit_to_c(speeds: Mapping[int, float], progress: Progress) -> Hardware:
    """`speeds` are those of copying each working set."""
    fast, cache = cache_sizes(speeds)
    probes = c_probes(fast, cache)
    times = probe_times(probes, progress)
    return fitted_to_probes(probes, times, fast, cache, find_compiler().vector_lanes())


def c_probes(fast: int, cache: int | None) -> dict[str, Probe]:
    block, tile = (256, ROW), (8, ROW)
    probes = {
        "launch": Probe("add", [(1, 1)] * 2),
        "steps": Probe("add", [block] * 2, (1, 8)),
        "chain": Probe("add", [block] * 2, tile, length=_CHAIN),
        "batchnorm": Probe("batchnorm", [(1, 128, 32, 32), *[(128,)] * 4], (1, 4, 32, 32)),
    }
    for name, nbytes in ("memory", max(WORKING_SETS) // 2), ("cache", min(cache or fast, 8 * fast)):
        shape = (nbytes // 8 // (4 * ROW), 4 * ROW)
        probes[name] = Probe("neg", [shape], (max(fast // 16 // shape[1], 1), shape[1]))
        for side in _SHORT_ROWS if name == "memory" else ():
            probes[f"rows of {side}"] = Probe("neg", [shape], (side, side))
    for at, (rows, columns, depth) in enumerate(_MATMUL_TILES):
        probes[f"matmul {at}"] = Probe("matmul", [(384, 384)] * 2, (rows, columns), depth)
    for at, (filters, side, depth) in enumerate(_CONVOLUTION_TILES):
        shapes = [(1, 96, 24, 24), (96, 96, 3, 3)]
        probes[f"conv2d {at}"] = Probe("conv2d", shapes, (1, filters, side, side), depth, pads=1)
    for kind, definition in OPS.items():
        if definition.access is POOL:
            probes[kind] = Probe(kind, [(1, 32, 56, 56)], (1, 2, 28, 28), kernel_shape=3, strides=2, pads=1)
        # In models a power is nearly always a square or a cube, which costs no more than its flops say.
        elif kind == "pow" or definition.takes_integers:
            continue
        elif definition.access in (POINTWISE, NORMALIZE, REDUCE) and definition.reference:
            probes[kind] = Probe(kind, [block] * definition.inputs[0], (8, 1) if kind == "reduce" else tile)
    return probes


def fitted_to_probes(
    probes: Mapping[str, Probe], times: Mapping[str, float], fast: int, cache: int | None, lanes: int
) -> Hardware:
    """Times are in nanoseconds. The code does not compute while it copies a tile, so the parts add up.

    The floors keep noise from making a figure negative.
    """
    launch = times["launch"]
    an_add = max((times["chain"] - times["add"]) / (_CHAIN - 1), times["add"] / 50) / probes["add"].terms

    def a_byte(name: str) -> float:
        own = times[name] - launch - an_add * probes[name].terms
        return max(own, times[name] / 10) / probes[name].bytes_moved

    slow, cached = a_byte("memory"), min(a_byte("cache"), a_byte("memory"))
    half_run = mean(4 * side * (a_byte(f"rows of {side}") / slow - 1) for side in _SHORT_ROWS)
    costs = {}
    for kind in sorted(probes.keys() & OPS.keys()):
        arithmetic = times[kind] - launch - a_byte("add") * probes[kind].bytes_moved
        costs[kind] = OpCost(flops=rounded(max(arithmetic / probes[kind].terms / an_add, 1)))
    hardware = Hardware(
        fast,
        rounded(1 / slow),
        rounded(launch),
        32,
        vector_rate=rounded(1 / an_add),
        native_tile=(_REGISTER_ROWS, 2 * lanes),
        step_cost=rounded(max(times["steps"] - times["add"], 0) / probes["steps"].steps),
        clock_hz=NANOSECOND_CLOCK,
        kind="cpu",
        cache_capacity=cache,
        cache_bandwidth=cache and rounded(1 / cached),
        overlap=0,
        half_rate_run=rounded(max(half_run, 0)),
    )
    # A probe is run again and again, so all its bytes come from the cache.
    warm = replace(hardware, slow_mem_bandwidth=1 / cached, half_rate_run=0)
    rate, costs["matmul"] = _contraction("matmul", probes, times, warm)
    own_rate, cost = _contraction("conv2d", probes, times, warm)
    costs["conv2d"] = replace(cost, parallel_efficiency=rounded(min(own_rate / rate, 1)))
    return replace(hardware, matrix_rate=rounded(rate), op_costs=costs)


def _contraction(
    kind: str, probes: Mapping[str, Probe], times: Mapping[str, float], hardware: Hardware
) -> tuple[float, OpCost]:
    """The rate on a large tile, and the sizes that halve it. Prices are linear in each size ÷ the rate."""
    names = [name for name in probes if name.startswith(kind)]

    def prices(rate: float, **halves: float) -> Array:
        trial = replace(hardware, matrix_rate=rate, op_costs={kind: OpCost(**halves)})
        return np.array([probes[name].latency(trial) for name in names])

    measured, rest, plain = np.array([times[name] for name in names]), prices(1e18), prices(1)
    counts = np.array([plain - rest, *(prices(1, **{name: 1}) - plain for name in HALF_RATE_SIZES)])
    a_flop, *slowing = scipy.optimize.nnls((counts / measured).T, 1 - rest / measured)[0]
    a_flop = max(a_flop, min(measured / counts[0]) / 2)
    halves = {name: rounded(each / a_flop) for name, each in zip(HALF_RATE_SIZES, slowing, strict=True)}
    return 1 / a_flop, OpCost(**halves)
