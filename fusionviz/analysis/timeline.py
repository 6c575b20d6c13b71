"""Memory over modelled time."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate

from fusionviz.cost.results import ScheduleCost
from fusionviz.tiling.dataflow import Dataflow


@dataclass(frozen=True)
class Moment:
    """What memory holds while one kernel runs. Times are in cycles."""

    start: float
    duration: float
    resident: dict[str, int]
    """Bytes by tensor, in the order in which the tensors arrived."""
    slow_bytes: int
    """Inputs still to be loaded, results stored for later, and outputs. Weights are left out."""


def memory_timeline(flow: Dataflow, cost: ScheduleCost) -> list[Moment]:
    starts = accumulate((kernel.latency for kernel in cost.kernels), initial=0.0)
    moments = []
    arrived: dict[str, int] = {}
    for kernel, start, slow in zip(cost.kernels, starts, slow_memory_use(flow, cost), strict=False):
        staying = [name for name in arrived if name in kernel.resident]
        arrived = {name: flow.graph.tensor[name].nbytes for name in (*staying, *kernel.resident)}
        moments.append(Moment(start, kernel.latency, arrived, slow))
    return moments


def slow_live_ranges(flow: Dataflow, cost: ScheduleCost) -> dict[str, range]:
    """For each tensor in slow memory, the kernels during which it must be there. Weights are left out."""
    graph = flow.graph
    first = {tensor.name: 0 for tensor in graph.inputs}
    last: dict[str, int] = {}
    for index, kernel in enumerate(cost.kernels):
        for name, use in kernel.tensors.items():
            if use.stored:
                first[name] = index
            if use.stored or use.loaded_bytes:
                last[flow.storage(name)] = index
        updates = [graph.op[name] for name, use in kernel.tensors.items() if use.in_place]
        last |= {flow.storage(op.inputs[0]): index - 1 for op in updates}  # The result has taken its memory.
    last |= {flow.storage(name): len(cost.kernels) - 1 for name in graph.outputs}
    return {name: range(start, last[name] + 1) for name, start in first.items() if name in last}


def slow_memory_use(flow: Dataflow, cost: ScheduleCost) -> list[int]:
    """The bytes that are live in slow memory during each kernel."""
    return live_bytes(flow, slow_live_ranges(flow, cost))


def live_bytes(flow: Dataflow, ranges: Mapping[str, range]) -> list[int]:
    """For each kernel, the bytes of the tensors whose ranges include it."""
    changes = [0] * (len(flow.kernels) + 1)
    for name, kernels in ranges.items():
        changes[kernels.start] += flow.graph.tensor[name].nbytes
        changes[kernels.stop] -= flow.graph.tensor[name].nbytes
    return list(accumulate(changes[:-1]))
