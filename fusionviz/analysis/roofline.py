"""Each kernel's arithmetic intensity and speed, beside those of its ops when unfused."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fusionviz.cost.results import KernelCost, ScheduleCost
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.op import operand_dtype


class Point(NamedTuple):
    intensity: float
    """Flops for each byte that moves to or from slow memory; infinite if none does."""
    speed: float
    """Flops a cycle, over the whole latency."""


@dataclass(frozen=True)
class Placed:
    kernels: tuple[int, ...]
    """Those that stand at this point, as in repeated layers."""
    point: Point
    unfused: Point


def place_kernels(cost: ScheduleCost, unfused: ScheduleCost) -> list[Placed]:
    """A kernel that computes nothing has no place. Both points count the flops without recomputation."""
    alone = {kernel.ops[0]: kernel for kernel in unfused.kernels}
    places: dict[tuple[Point, Point], list[int]] = {}
    for index, kernel in enumerate(cost.kernels):
        if kernel.flops and kernel.latency:
            points = (
                _point(kernel.flops, [kernel]),
                _point(kernel.flops, [alone[name] for name in kernel.ops]),
            )
            places.setdefault(points, []).append(index)
    return [Placed(tuple(kernels), *points) for points, kernels in places.items()]


def _point(flops: float, kernels: Sequence[KernelCost]) -> Point:
    moved = sum(kernel.bytes_moved for kernel in kernels)
    return Point(flops / moved if moved else float("inf"), flops / sum(kernel.latency for kernel in kernels))


def roofs(graph: Graph, hardware: Hardware) -> dict[str, float]:
    """The matrix and vector rates that are reached, each in the type in which most of its work is done."""
    work: Counter[tuple[bool, str]] = Counter()
    for op in graph.ops:
        dtype = operand_dtype(op.kind, [graph.tensor[name] for name in op.inputs])
        work[op.runs_at_matrix_rate, dtype] += round(hardware.work(op))
    rates: dict[bool, tuple[str, float]] = {}
    for (contracts, dtype), _ in work.most_common():
        name = f"{'matrix' if contracts else 'vector'}, {dtype}"
        rates.setdefault(contracts, (name, hardware.reached_rate(contracts, dtype)))
    return dict(rates.values())
