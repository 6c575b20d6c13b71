"""Opens a schedule that the first release saved for a model whose import has been corrected since.

An op of that time may now be opaque, be of another kind, or have become the ops of an inlined function.
The model is imported both ways, and the ops are matched by the ONNX value that they compute.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

from fusionviz.cost.dtypes import retyped_like
from fusionviz.edits.arrange import cut_to_depth, divide, valid_order
from fusionviz.importers.model_file import FormerImport, former_import
from fusionviz.ir.errors import ScheduleError
from fusionviz.ir.graph import Graph
from fusionviz.ir.schedule import Kernel, Schedule, TileChoice
from fusionviz.migrations.opaque_schedules import upgraded
from fusionviz.project.project import Project
from fusionviz.tiling.dataflow import Dataflow, boundary_of


def suits(schedule: Schedule, graph: Graph) -> bool:
    """Whether the schedule has just the graph's ops, and leaves the opaque ones alone."""
    fused = {name for kernel in schedule.kernels if kernel.ops[1:] for name in kernel.ops}
    return ops_in(schedule) == graph.op.keys() and fused.isdisjoint(graph.opaque_ops)


def ops_in(schedule: Schedule) -> set[str]:
    return {name for kernel in schedule.kernels for name in kernel.ops}


def migrated(schedule: Schedule, former: FormerImport, graph: Graph, fusion_depth: int) -> Schedule:
    """A kernel whose ops are unchanged stays as it is. Any other gets an automatic tile, and may be cut."""
    renamed, kernels = former.successors, []
    known = set(renamed.values())
    for old in schedule.kernels:
        kernel = _renamed(old, renamed)
        ops = _with_new_producers(graph, [renamed[name] for name in old.ops if name in renamed], known)
        if len(ops) == len(old.ops) and all(_is_unchanged(name, former, graph) for name in old.ops):
            kernels.append(kernel)
        elif ops:
            whole = replace(kernel.with_choice(TileChoice()), ops=ops)
            parts = divide(graph, whole, _possible_runs(graph, ops))
            kernels += [each for part in parts for each in cut_to_depth(graph, part, fusion_depth)]
    unread = graph.op.keys() - ops_in(Schedule(tuple(kernels))) - known
    kernels += [Kernel((name,)) for name in graph.in_order(unread)]
    return _with_possible_retentions(graph, valid_order(graph, kernels) or kernels)


def upgraded_project(project: Project, graph: Graph) -> Project:
    """The project on `graph`, if its own graph is an earlier import of the same model, or else as it is."""
    fingerprint, depth = project.graph.fingerprint, project.hardware.max_fusion_depth
    if fingerprint == graph.fingerprint:
        return project
    if fingerprint == graph.opaque_fingerprint:
        schedules = {name: upgraded(each, graph, depth) for name, each in project.schedules.items()}
    elif (former := former_import(graph)) and former.graph.fingerprint == fingerprint:
        schedules = {name: migrated(each, former, graph, depth) for name, each in project.schedules.items()}
    else:
        return project
    return replace(project, graph=retyped_like(graph, project.graph), schedules=schedules)


def _renamed(kernel: Kernel, names: Mapping[str, str]) -> Kernel:
    ops, retain, release = (
        tuple(names.get(name, name) for name in each) for each in (kernel.ops, kernel.retain, kernel.release)
    )
    return replace(kernel, ops=ops, retain=retain, release=release)


def _is_unchanged(name: str, former: FormerImport, graph: Graph) -> bool:
    old, new = former.graph.op.get(name), graph.op.get(former.successors.get(name, ""))
    return bool(old and new and (old.kind, old.result.shape) == (new.kind, new.result.shape))


def _with_new_producers(graph: Graph, ops: list[str], known: Collection[str]) -> tuple[str, ...]:
    """These ops, and the ops before them that the first release did not have."""
    found, pending = set(ops), list(ops)
    while pending:
        for source in graph.op[pending.pop()].inputs:
            if source in graph.op and source not in known and source not in found:
                found.add(source)
                pending.append(source)
    return graph.in_order(found)


def _possible_runs(graph: Graph, ops: tuple[str, ...]) -> list[list[str]]:
    """The ops in order, cut wherever the next one cannot share a kernel with those before it."""
    runs: list[list[str]] = [[]]
    for name in ops:
        try:
            boundary_of(graph, (*runs[-1], name))
        except ScheduleError:
            runs.append([])
        runs[-1].append(name)
    return runs


def _with_possible_retentions(graph: Graph, kernels: list[Kernel]) -> Schedule:
    """A reshape that is now a real op no longer passes its operand's storage on to its readers."""
    bare = Schedule(tuple(Kernel(kernel.ops) for kernel in kernels))
    flow = Dataflow(graph, bare, partial(boundary_of, graph))
    return Schedule(
        tuple(
            replace(
                kernel,
                retain=tuple(name for name in kernel.retain if flow.touches(index, name)),
                release=tuple(name for name in kernel.release if name in graph.tensor),
            )
            for index, kernel in enumerate(kernels)
        )
    )
