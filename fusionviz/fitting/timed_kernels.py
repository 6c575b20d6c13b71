"""The kernels that an exported Triton file timed, each as a graph of its own, since each was timed alone."""

from dataclasses import replace

from fusionviz.codegen.triton.dtypes import StoredTypes
from fusionviz.cost.rules import cost_model
from fusionviz.fitting.timings import DO_BENCH_SECONDS, MeasuredTime
from fusionviz.ir.errors import FusionvizError
from fusionviz.ir.graph import subgraph
from fusionviz.ir.schedule import Schedule, kernel_label
from fusionviz.project.project import Project


def timed_kernels(project: Project) -> dict[int, MeasuredTime]:
    """By index, those that ran as they are priced: in Triton, and in the graph's own types."""
    graph, timings = project.graph, project.timings
    if timings is None:
        raise FusionvizError("it has no timings; run an exported Triton file on a GPU to get them")
    if not timings.are_for(graph):
        raise FusionvizError("the times are for other sizes or data types than the graph has now")
    flow, types, rows = (
        cost_model(graph, project.hardware).dataflow(timings.schedule),
        StoredTypes(graph, project.hardware),
        {},
    )
    for index, (kernel, time) in enumerate(zip(flow.kernels, timings.kernels, strict=True)):
        if time.runs_in != "triton" or not time.seconds or not flow.placements()[index].stored:
            continue
        alone = replace(subgraph(graph, kernel.ops), outputs=flow.placements()[index].stored)
        if all(map(types.is_as_priced, alone.tensor)):
            schedule = Schedule((replace(kernel, copy=not flow.placements()[index].in_place),))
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
