"""The kernels that an exported Triton file timed, each as a graph of its own, since each was timed alone."""

from dataclasses import replace

from fusionviz.codegen.triton.dtypes import StoredTypes
from fusionviz.cost.rules import cost_model
from fusionviz.fitting.timings import DO_BENCH_SECONDS, MeasuredTime
from fusionviz.ir.errors import FusionvizError
from fusionviz.ir.graph import Graph
from fusionviz.ir.schedule import Schedule, kernel_label
from fusionviz.project.project import Project
from fusionviz.tiling.dataflow import Dataflow


def timed_kernels(project: Project) -> dict[int, MeasuredTime]:
    """By index, those that ran as they are priced: in Triton, and in the graph's own types."""
    graph, timings = project.graph, project.timings
    if timings is None:
        raise FusionvizError("it has no timings; run an exported Triton file on a GPU to get them")
    if not timings.are_for(graph):
        raise FusionvizError("the times are for other sizes or data types than the graph has now")
    flow, types, rows = cost_model(graph, project.hardware).dataflow(timings.schedule), StoredTypes(graph), {}
    for index, (kernel, time) in enumerate(zip(flow.kernels, timings.kernels, strict=True)):
        if time.runs_in != "triton" or not time.seconds or not flow.placements()[index].stored:
            continue
        alone = _alone(flow, index)
        if all(types.of(name) == tensor.dtype for name, tensor in alone.tensor.items()):
            # The exported code updates in place with a scatter, but copies in order to append.
            copies = all(graph.op[name].kind != "scatter" for name in flow.placements()[index].in_place)
            schedule = Schedule((replace(kernel, copy=copies),))
            rows[index] = MeasuredTime(
                kernel_label(index),
                alone,
                schedule,
                time.seconds,
                "stream",
                timings.tf32,
                added=DO_BENCH_SECONDS,
            )
    return rows


def _alone(flow: Dataflow, index: int) -> Graph:
    graph, reads = flow.graph, flow.boundaries[index].reads
    ops = tuple(graph.op[name] for name in graph.in_order(flow.kernels[index].ops))
    inputs = tuple(graph.tensor[name] for name in reads if name not in graph.weight_names)
    weights = tuple(graph.tensor[name] for name in reads if name in graph.weight_names)
    return Graph(graph.name, inputs, weights, ops, flow.placements()[index].stored, ops)
