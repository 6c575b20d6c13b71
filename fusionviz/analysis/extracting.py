"""Some of a project's ops as a project of their own."""

from collections.abc import Collection
from dataclasses import replace

from fusionviz.cost.rules import cost_model
from fusionviz.edits.arrange import drop_unneeded_copies, finish, with_ops
from fusionviz.ir.graph import Graph
from fusionviz.ir.retyping import retyped
from fusionviz.project.project import FIRST_SCHEDULE, Project


def extracted(project: Project, names: Collection[str]) -> Project:
    """What the ops read becomes inputs, and what others read of them outputs. The schedule comes too."""
    inside = set(names)
    graph = retyped(_subgraph(retyped(project.graph, None), inside), project.graph.what_if_dtype)
    kernels = []
    for kernel in project.schedule.kernels:
        if ops := inside.intersection(kernel.ops):
            retain, release = (
                tuple(n for n in each if n in graph.tensor) for each in (kernel.retain, kernel.release)
            )
            kernels.append(replace(with_ops(project.graph, kernel, ops), retain=retain, release=release))
    schedule = finish(cost_model(graph, project.hardware), drop_unneeded_copies(graph, kernels))
    return replace(project, graph=graph, schedules={FIRST_SCHEDULE: schedule}, active=None, lesson=None)


def _subgraph(graph: Graph, inside: set[str]) -> Graph:
    ops = tuple(graph.op[name] for name in graph.in_order(inside))
    read = dict.fromkeys(name for op in ops for name in op.inputs if name not in inside)
    inputs, weights = (
        tuple(graph.tensor[name] for name in read if (name in graph.weight_names) == are_weights)
        for are_weights in (False, True)
    )
    outputs = tuple(
        op.name for op in ops if op.name in graph.output_set or not inside.issuperset(graph.readers[op.name])
    )
    name = f"{graph.name.removesuffix(' (part)')} (part)"
    return Graph(
        name, inputs, weights, ops, outputs, ops, graph.hardware, graph.tensor_bytes, rules=graph.rules
    )
