"""Each kernel's arithmetic intensity and speed, beside those of its ops when unfused."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple

from fusionviz.cost.results import KernelCost, ScheduleCost
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.op import operand_dtype

SLOW_MEMORY, CACHE = "slow memory", "cache"


class RooflinePoint(NamedTuple):
    intensity: float
    """Flops for each byte of traffic. Infinite if there is no traffic."""
    speed: float
    """Flops a cycle, over the whole latency."""


@dataclass(frozen=True)
class RooflineMark:
    """Where a kernel stands on the roofline, and what bounds it."""

    kernels: tuple[int, ...]
    """All the kernels that stand here, such as those of repeated layers."""
    point: RooflinePoint
    unfused: RooflinePoint
    memory: str
    """Whose traffic the intensities count: the cache's or slow memory's, whichever takes longer."""
    bound: str
    compute_ceiling: float
    """The speed of its arithmetic alone. Idle cores, padding and recomputation put it below the roof."""


def place_kernels(cost: ScheduleCost, unfused: ScheduleCost) -> list[RooflineMark]:
    """Kernels that compute nothing are left out. Recomputed flops are not counted."""
    alone = {kernel.ops[0]: kernel for kernel in unfused.kernels}
    places: dict[RooflineMark, list[int]] = {}
    for index, kernel in enumerate(cost.kernels):
        if kernel.flops and kernel.latency and not kernel.time.is_measured:
            memory = CACHE if kernel.waits_on_cache else SLOW_MEMORY
            mark = RooflineMark(
                kernels=(),
                point=_point(kernel.flops, [kernel], memory),
                unfused=_point(kernel.flops, [alone[name] for name in kernel.ops], memory),
                memory=memory,
                bound=kernel.bound,
                compute_ceiling=kernel.flops / kernel.compute_time if kernel.compute_time else inf,
            )
            places.setdefault(mark, []).append(index)
    return [replace(mark, kernels=tuple(kernels)) for mark, kernels in places.items()]


def _point(flops: float, kernels: Sequence[KernelCost], memory: str) -> RooflinePoint:
    moved = sum(
        kernel.bytes_moved
        + (kernel.cached_bytes - kernel.multicast_bytes if memory == CACHE else -kernel.warm_bytes)
        for kernel in kernels
    )
    return RooflinePoint(flops / moved if moved else inf, flops / sum(kernel.latency for kernel in kernels))


def bandwidths(hardware: Hardware) -> dict[str, float]:
    """The slopes of the memory roofs, in bytes a cycle."""
    slopes = {SLOW_MEMORY: hardware.reached_bandwidth}
    if hardware.cache_bandwidth is not None:
        slopes[CACHE] = hardware.cache_bandwidth * hardware.memory_efficiency
    return slopes


def roofs(graph: Graph, hardware: Hardware) -> dict[str, float]:
    """The matrix and vector rates that are reached, each in the type in which most of its work is done."""
    work: Counter[tuple[bool, str]] = Counter()
    for op in graph.ops:
        dtype = operand_dtype(op, [graph.tensor[name] for name in op.inputs])
        work[op.runs_at_matrix_rate, dtype] += round(hardware.work(op))
    rates: dict[bool, tuple[str, float]] = {}
    for (contracts, dtype), _ in work.most_common():
        name = f"{'matrix' if contracts else 'vector'}, {dtype}"
        rates.setdefault(contracts, (name, hardware.reached_rate(contracts, dtype)))
    return dict(rates.values())
