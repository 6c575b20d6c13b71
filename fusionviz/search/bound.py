"""A latency that no valid schedule can beat."""

from collections.abc import Iterable

from fusionviz.cost.kernel_timing import timing_of
from fusionviz.cost.protocol import CostModel
from fusionviz.ir.definition import Family
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.tiling.batch import ceil_div


def lower_bound(model: CostModel) -> float:
    """The least time of launching and starting kernels, plus that of the needed work and traffic."""
    graph, hardware = model.graph, model.hardware
    storage = _storage(graph)
    # A reshape of an input only renames it, so it causes no traffic unless another op reads it.
    working: set[str] = set()
    for op in reversed(graph.ops):
        if storage[op.name] in graph.op or not working.isdisjoint(graph.readers[op.name]):
            working.add(op.name)
    timed = {
        name: cycles for name in graph.opaque_ops if (cycles := model.measured_latency((name,))) is not None
    }
    if not (working := working - timed.keys()):
        return sum(timed.values(), 0.0)
    outputs = {storage[name] for name in graph.outputs} & working
    floor = model.floor(graph.in_order(working), outputs)
    moved = floor.partial_bytes + sum(
        graph.tensor[name].nbytes for name in floor.whole_reads if storage[name] not in timed
    )
    moved += sum(map(model.least_stored_bytes, outputs))
    launches = least_launches((op for op in graph.ops if op.name not in timed), hardware.max_fusion_depth)
    busy = float(timing_of(hardware).overlapped(floor.compute_time, moved / hardware.best_bandwidth))
    least = max(model.least_overhead(launches, floor.chain) + busy, launches * hardware.host_time)
    return least + sum(timed.values())


def least_launches(ops: Iterable[Op], depth: int) -> int:
    alone = [op.family is Family.OPAQUE for op in ops if not op.is_free_reshape]
    return sum(alone) + int(ceil_div(len(alone) - sum(alone), depth))


def _storage(graph: Graph) -> dict[str, str]:
    storage = {name: name for name in graph.tensor}
    for op in graph.ops:
        if op.is_free_reshape:
            storage[op.name] = storage[op.inputs[0]]
    return storage
