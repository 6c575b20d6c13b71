"""Memory over modelled time."""

from dataclasses import dataclass
from itertools import accumulate

from fusionviz.cost.dataflow import Dataflow
from fusionviz.cost.results import ScheduleCost


@dataclass(frozen=True)
class Moment:
    """What memory holds while one kernel runs. Times are in cycles."""

    kernel: int
    start: float
    duration: float
    resident: dict[str, int]
    """Bytes by tensor, in the order in which the tensors arrived."""
    buffer_bytes: int
    slow_bytes: int
    """Inputs still to be loaded, results stored for later, and outputs. Weights are left out."""
    fast_bytes: int
    """Of one core: the buffers, and its share of what is resident, unless a cache holds that."""


def memory_timeline(flow: Dataflow, cost: ScheduleCost) -> list[Moment]:
    starts = accumulate((kernel.latency for kernel in cost.kernels), initial=0.0)
    moments = []
    arrived: dict[str, int] = {}
    for index, (kernel, start, slow) in enumerate(
        zip(cost.kernels, starts, _slow_bytes(flow, cost), strict=False)
    ):
        staying = [name for name in arrived if name in kernel.resident]
        arrived = {name: flow.graph.tensor[name].nbytes for name in (*staying, *kernel.resident)}
        moments.append(
            Moment(index, start, kernel.latency, arrived, kernel.buffer_bytes, slow, kernel.peak_fast_bytes)
        )
    return moments


def _slow_bytes(flow: Dataflow, cost: ScheduleCost) -> list[int]:
    graph = flow.graph
    born = {tensor.name: 0 for tensor in graph.inputs}
    last_needed: dict[str, int] = {}
    for index, kernel in enumerate(cost.kernels):
        for name, use in kernel.tensors.items():
            if use.stored:
                born[name] = index
            if use.stored or use.loaded_bytes:
                last_needed[flow.storage(name)] = index
    last_needed |= {flow.storage(name): len(cost.kernels) - 1 for name in graph.outputs}
    changes = [0] * (len(cost.kernels) + 1)
    for name in born.keys() & last_needed.keys():
        changes[born[name]] += graph.tensor[name].nbytes
        changes[last_needed[name] + 1] -= graph.tensor[name].nbytes
    return list(accumulate(changes[:-1]))
