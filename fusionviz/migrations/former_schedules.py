"""Repairs a schedule that was stored for an earlier import of a model, whichever importer made it."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from math import inf

from fusionviz.cost.dtypes import retyped, retyped_like
from fusionviz.cost.protocol import CostModel
from fusionviz.cost.rules import cost_model
from fusionviz.edits.arrange import cut_to_depth, divide, valid_order
from fusionviz.ir.errors import ScheduleError, TileError, listing
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import Kernel, Schedule, TileChoice, kernel_label, one_op_per_kernel
from fusionviz.migrations.names import stored_names
from fusionviz.project.project import Project
from fusionviz.tiling.dataflow import Dataflow, boundary_of

Warn = Callable[[str], None]


def suits(schedule: Schedule, graph: Graph) -> bool:
    """Whether the schedule has just the graph's ops, and leaves the opaque ones alone."""
    fused = {name for kernel in schedule.kernels if kernel.ops[1:] for name in kernel.ops}
    return _first_kernels(schedule).keys() == graph.op.keys() and fused.isdisjoint(graph.opaque_ops)


def repaired(
    schedule: Schedule, graph: Graph, hardware: Hardware, warn: Warn, *, is_strict: bool = False
) -> Schedule | None:
    """The schedule for today's ops, or None if it is for another model. `warn` is told what has changed.

    A kernel that keeps its result and gains no op stays as it is. A new op joins the op that it came from,
    and that kernel gets an automatic tile. If it `is_strict`, no op may be gone or renamed, and no node new.
    """
    first_kernel = _first_kernels(schedule)
    if (names := stored_names(first_kernel, graph)) is None:
        return None
    today, known = {old: new for new, old in names.items()}, {graph.node_of[name] for name in names}
    new = [name for name in graph.op if name not in names]
    gone = [name for name in first_kernel if name not in today]
    if is_strict and (gone or any(old != name for name, old in names.items()) or known != {*graph.node_ops}):
        return None
    guests = _guests(graph, {name: first_kernel[old] for name, old in names.items()})
    model, kernels, changed = cost_model(graph, hardware), [], []
    for index, old in enumerate(schedule.kernels):
        kernel = _renamed(old, today)
        ops = graph.in_order(each for name in kernel.ops for each in guests[name])
        if ops and len(ops) == len(kernel.ops) and old.ops[-1] in today and _can_share(graph, ops):
            kernels.append(kernel if kernel.ops == old.ops else replace(kernel, ops=ops, stock=False))
        elif ops:
            kernels += _runnable(model, replace(kernel.with_choice(TileChoice()), ops=ops))
            changed.append(kernel_label(index))
    kernels += [Kernel((name,)) for name in graph.in_order(guests[None])]
    if (ordered := valid_order(graph, kernels)) is None:
        return None
    changes = [
        *[f"new ops are {listing(new, 3)}"] * bool(new),
        *[f"ops that are gone are {listing(gone, 3)}"] * bool(gone),
        f"its kernels {listing(changed)} now have automatic tiles"
        if changed
        else "its kernels have gained no op",
    ]
    warn(f"it was saved for an earlier import of the model, and has been adapted: {'; '.join(changes)}")
    return _with_possible_tiles(model, _with_possible_retentions(graph, ordered))


def upgraded_project(project: Project, graph: Graph) -> Project:
    """The project on `graph`, if its own graph is an earlier import of the same model, or else as it is."""
    if (
        project.graph.fingerprint == graph.fingerprint
        or project.graph.import_revision >= graph.import_revision
    ):
        return project
    schedules, notes = {}, list[str]()
    for name, stored in (project.schedules or {"": one_op_per_kernel(project.graph)}).items():
        tell = partial(note_for, notes, name)
        if (schedule := repaired(stored, graph, project.hardware, tell)) is None:
            return project
        schedules[name] = schedule
    if not project.schedules:
        schedules, notes = {}, []
    return replace(project, graph=retyped_like(with_notes(graph, notes), project.graph), schedules=schedules)


def note_for(notes: list[str], schedule: str, text: str) -> None:
    notes.append(f"schedule {schedule!r}: {text}")


def with_notes(graph: Graph, notes: list[str]) -> Graph:
    """The graph with further warnings, which is how the page learns of a repair."""
    if not notes:
        return graph
    loaded = retyped(graph, None)
    return retyped_like(replace(loaded, import_warnings=(*loaded.import_warnings, *notes)), graph)


def _first_kernels(schedule: Schedule) -> dict[str, int]:
    found: dict[str, int] = {}
    for index, kernel in enumerate(schedule.kernels):
        found |= {name: index for name in kernel.ops if name not in found}
    return found


def _guests(graph: Graph, first_kernel: Mapping[str, int]) -> dict[str | None, list[str]]:
    """For each known op, itself and the new ops that join it. Those under None run alone.

    A new op joins an op of its own node: one that reads it, or else the one that it follows. If the schedule
    has none, it joins its earliest reader.
    """
    host: dict[str, str | None] = {name: name for name in first_kernel}
    of_node = {graph.node_of[name]: name for name in graph.in_order(first_kernel)}
    for name in reversed([name for name in graph.op if name not in host]):
        node, readers = graph.node_of[name], graph.readers[name]
        hosts = [host[each] for each in readers if node not in of_node or graph.node_of[each] == node]
        source = name
        while source not in first_kernel and graph.node_of.get(source) == node and graph.op[source].inputs:
            source = graph.op[source].inputs[0]
        own = source if graph.node_of.get(source) == node and source in first_kernel else of_node.get(node)
        host[name] = min(hosts, key=lambda each: first_kernel.get(each or "", inf), default=own)
    guests = defaultdict(list)
    for name, known in host.items():
        guests[known].append(name)
    return guests


def _renamed(kernel: Kernel, today: Mapping[str, str]) -> Kernel:
    """Inputs and weights, which a kernel may retain, keep their names."""
    retain, release = (
        tuple(today.get(name, name) for name in each) for each in (kernel.retain, kernel.release)
    )
    ops = tuple(today[name] for name in kernel.ops if name in today)
    depths = tuple((today[name], depth) for name, depth in kernel.depths if name in today)
    return replace(kernel, ops=ops, retain=retain, release=release, depths=depths)


def _can_share(graph: Graph, ops: tuple[str, ...]) -> bool:
    try:
        boundary_of(graph, ops)
    except ScheduleError:
        return False
    return True


def _runnable(model: CostModel, kernel: Kernel) -> list[Kernel]:
    """The kernel, cut around an op that must run alone, and cut to the depth that the hardware allows."""
    graph, runs = model.graph, [list[str]()]
    for name in kernel.ops:
        if not _can_share(graph, (*runs[-1], name)):
            runs.append([])
        runs[-1].append(name)
    kernels = []
    for run in divide(graph, kernel, runs):
        for part in cut_to_depth(graph, run, model.hardware.max_fusion_depth):
            try:
                model.price_kernel(part)
                kernels.append(part)
            except ScheduleError:
                kernels += divide(graph, part, [[name] for name in part.ops])
    return kernels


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


def _with_possible_tiles(model: CostModel, schedule: Schedule) -> Schedule:
    """A tile that no longer suits its kernel becomes automatic. Any other fault is left for the caller."""
    while any(kernel.tile for kernel in schedule.kernels):
        try:
            model.price(schedule)
        except ScheduleError as error:
            if (
                isinstance(error, TileError)
                and (kernel := schedule.kernels[error.kernel]).choice != TileChoice()
            ):
                schedule = schedule.with_kernel(error.kernel, kernel.with_choice(TileChoice()))
                continue
        break
    return schedule
