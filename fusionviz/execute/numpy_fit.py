"""Describes this machine as NumPy uses it on one thread."""

from collections.abc import Mapping

from fusionviz.execute.backends import Backend
from fusionviz.execute.probes import ROW, WORKING_SETS, Probe, cache_sizes, probe_times, rounded
from fusionviz.ir.hardware import Hardware, OpCost
from fusionviz.ir.progress import Progress
from fusionviz.ir.quantities import NANOSECOND_CLOCK
from fusionviz.ops import OPS
from fusionviz.ops.elementwise import POINTWISE
from fusionviz.ops.reduction import NORMALIZE, REDUCE
from fusionviz.ops.window import POOL


def fit_to_numpy(speeds: Mapping[int, float], progress: Progress) -> Hardware:
    """`speeds` are those of copying each working set."""
    fast, cache = cache_sizes(speeds)
    probes = _probes(fast, max(WORKING_SETS) // 4)
    times = probe_times(probes, Backend.NUMPY, progress)
    return _fitted(probes, times, fast, cache, speeds[cache or fast] / speeds[max(speeds)])


def _probes(fast: int, large: int) -> dict[str, Probe]:
    """For each kind of op, one probe that is nearly all arithmetic, and one nearly all step overhead."""
    block, window = (fast // 16 // ROW, ROW), {"kernel_shape": 3, "strides": 2}
    probes = {
        "launch": Probe("add", [(1, 1)] * 2),
        "memory": Probe("add", [(large // 4 // ROW, ROW)] * 2, block),
        "matmul": Probe("matmul", [(768, 768)] * 2),
        "matmul steps": Probe("matmul", [(16, 16)] * 2, (4, 4), 4),
        "matmul tiles": Probe("matmul", [(768, 768)] * 2, (96, 96), 96),
        "conv2d": Probe("conv2d", [(1, 96, 28, 28), (96, 96, 3, 3)], pads=1),
        "conv2d steps": Probe("conv2d", [(1, 2, 8, 8), (2, 2, 3, 3)], (1, 2, 2, 2), pads=1),
        "batchnorm": Probe("batchnorm", [(1, 64, 32, 32), *[(64,)] * 4]),
        "batchnorm steps": Probe("batchnorm", [(16, 4, 2, 2), *[(4,)] * 4], (1, 4, 2, 2)),
    }
    for kind, definition in OPS.items():
        if definition.access is POOL:
            probes[kind] = Probe(kind, [(1, 32, 56, 56)], None, None, **window)
            probes[f"{kind} steps"] = Probe(kind, [(16, 2, 5, 5)], (1, 2, 2, 2), None, **window)
        elif definition.access in (POINTWISE, NORMALIZE, REDUCE) and definition.reference:
            probes[kind] = Probe(kind, [block] * definition.inputs[0])
            probes[f"{kind} steps"] = Probe(kind, [(128, 4)] * definition.inputs[0], (2, 4))
    return probes


def _fitted(
    probes: Mapping[str, Probe], times: Mapping[str, float], fast: int, cache: int | None, cache_gain: float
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
            flops=None if OPS[kind].access.contracts else rounded(term[kind] / term["add"]),
            bandwidth_factor=rounded(min(1 / (a_byte * bandwidth), 1)) if kind == "matmul" else 1,
            parallel_efficiency=rounded(min(term["matmul"] / term[kind], 1)) if kind == "conv2d" else 1,
            step_overhead=rounded(step[kind] - least_step),
        )
        for kind in kinds
    }
    return Hardware(
        fast,
        rounded(bandwidth),
        rounded(max(times["launch"] - step["add"], 0)),
        32,
        matrix_rate=rounded(2 / term["matmul"]),
        vector_rate=rounded(1 / term["add"]),
        step_cost=rounded(least_step),
        clock_hz=NANOSECOND_CLOCK,
        kind="cpu",
        cache_capacity=cache,
        cache_bandwidth=cache and rounded(bandwidth * cache_gain),
        overlap=0,
        op_costs=costs,
    )
