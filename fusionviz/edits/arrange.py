"""The steps that edits share: ordering kernels, and dropping copies, retentions and tiles that no longer
apply.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import rustworkx

from fusionviz.cost.protocol import CostModel
from fusionviz.ir.errors import FusionvizError, ScheduleError, TileError
from fusionviz.ir.graph import Graph, digraph, stable_order
from fusionviz.ir.schedule import Kernel, Schedule, TileChoice
from fusionviz.tiling.dataflow import Dataflow


class RefusedError(FusionvizError):
    """An edit that cannot be made. Nothing has changed."""


class WouldCycleError(RefusedError):
    """The new kernel would need a result that depends on one of its own results."""

    def __init__(self, path: Sequence[str], between: Sequence[str], kernels: Collection[int]) -> None:
        self.path = tuple(path)
        """The ops on a path that leaves the new kernel and comes back to it."""
        self.between = tuple(between)
        """The ops that would have to join the new kernel for there to be no cycle."""
        self.kernels = tuple(kernels)
        """The indices of those ops' kernels in the schedule that was edited."""
        shown = path if len(path) <= 9 else [*path[:4], f"({len(path) - 8} more)", *path[-4:]]
        super().__init__(f"That would make a cycle: {' → '.join(shown)} leaves the kernel and comes back.")


def reorder(graph: Graph, kernels: Sequence[Kernel], changed: int) -> list[Kernel]:
    """The valid order that is nearest to the given one.

    Raises `WouldCycleError` if the kernel at `changed` closes a cycle.
    """
    if _is_in_order(graph, kernels):  # This is the usual case, and far quicker to check than to sort.
        return list(kernels)
    links = _links(graph, kernels, changed)
    dag = digraph(len(kernels), links)
    order = stable_order(dag)
    if len(order) == len(kernels):
        return [kernels[index] for index in order]

    between = (rustworkx.ancestors(dag, changed) & rustworkx.descendants(dag, changed)) - {changed}
    routes = rustworkx.digraph_dijkstra_shortest_paths(dag, changed, None)
    back = min(
        (index for index in between if (index, changed) in links),
        key=lambda index: (len(routes[index]), index),
    )
    path = [name for link in pairwise([*routes[back], changed]) for name in links[link]]
    ops = graph.in_order(name for index in between for name in kernels[index].ops)
    raise WouldCycleError(
        [name for name, following in pairwise([*path, ""]) if name != following], ops, sorted(between)
    )


def valid_order(graph: Graph, kernels: Sequence[Kernel]) -> list[Kernel] | None:
    """The valid order that is nearest to the given one, or None if the kernels form a cycle."""
    order = stable_order(digraph(len(kernels), _links(graph, kernels, -1)))
    return [kernels[index] for index in order] if len(order) == len(kernels) else None


def order_on_demand(graph: Graph, kernels: Sequence[Kernel]) -> list[Kernel] | None:
    """The listed order, except that a kernel which is listed too late runs just before its first reader.

    None if the kernels form a cycle.
    """
    last = len(kernels) - 1
    backwards = [(last - reader, last - producer) for producer, reader in _links(graph, kernels, -1)]
    order = stable_order(digraph(len(kernels), backwards))
    return [kernels[last - index] for index in reversed(order)] if len(order) == len(kernels) else None


def replace_kernels(
    model: CostModel, schedule: Schedule, replacements: Mapping[int, Sequence[Kernel]]
) -> Schedule:
    """Put a list of kernels in the place of each of some kernels, and restore a valid order."""
    listed = [new for index, old in enumerate(schedule.kernels) for new in replacements.get(index, (old,))]
    if (kernels := valid_order(model.graph, listed)) is None:
        raise RefusedError("Those kernels would form a cycle.")
    return finish(model, drop_unneeded_copies(model.graph, kernels))


def _is_in_order(graph: Graph, kernels: Sequence[Kernel]) -> bool:
    ops, known = graph.op, {tensor.name for tensor in (*graph.inputs, *graph.weights)}
    for kernel in kernels:
        known.update(kernel.ops)
        for name in kernel.ops:
            if not known.issuperset(ops[name].inputs):
                return False
    return True


def _links(graph: Graph, kernels: Sequence[Kernel], changed: int) -> dict[tuple[int, int], tuple[str, str]]:
    """The dependencies between kernels. Each pair of indices maps to an op and a reader that link them."""
    providers: dict[str, list[int]] = {}
    for index, kernel in enumerate(kernels):
        for name in kernel.ops:
            providers.setdefault(name, []).append(index)
    links: dict[tuple[int, int], tuple[str, str]] = {}
    for index, kernel in enumerate(kernels):
        for name in kernel.ops:
            for source in graph.op[name].inputs:
                if source in providers and source not in kernel.ops:
                    # If several kernels compute the op, prefer an earlier, unedited one, which cannot be on a
                    # cycle.
                    earlier = [each for each in providers[source] if each < index and each != changed]
                    links.setdefault(((earlier or providers[source])[0], index), (source, name))
    return links


def drop_unneeded_copies(graph: Graph, kernels: Sequence[Kernel]) -> list[Kernel]:
    """Remove each recomputed op from the kernels that do not use it. Every op keeps at least one kernel."""
    names = [name for kernel in kernels for name in kernel.ops]
    if len(set(names)) == len(names):
        return [kernel for kernel in kernels if kernel.ops]
    homes: dict[str, list[int]] = {}
    for index, kernel in enumerate(kernels):
        for name in kernel.ops:
            homes.setdefault(name, []).append(index)
    members = [set(kernel.ops) for kernel in kernels]
    for name in reversed(graph.in_order(name for name, places in homes.items() if len(places) > 1)):
        reading = {index for reader in graph.readers[name] for index in homes[reader]}
        needed = [index for index in homes[name] if index in reading]
        outside = [index for index in reading if name not in members[index]]
        # A kernel that loads the result needs some copy of the op to run before it.
        if not needed or (outside and min(outside) < needed[0]):
            needed.insert(0, homes[name][0])
        for index in set(homes[name]) - set(needed):
            members[index].remove(name)
        homes[name] = needed
    return [with_ops(graph, kernel, ops) for kernel, ops in zip(kernels, members, strict=True) if ops]


def with_ops(graph: Graph, kernel: Kernel, ops: Collection[str]) -> Kernel:
    """The kernel with its ops replaced, and without the choices that no longer apply.

    A tile given for each axis is kept only if the result keeps its shape, and a split only with a reduction.
    """
    if set(ops) == set(kernel.ops):
        return kernel
    ordered = graph.in_order(ops)
    members = [graph.op[name] for name in ordered]
    if isinstance(kernel.tile, tuple) and members[-1].result.shape != graph.tensor[kernel.ops[-1]].shape:
        kernel = kernel.with_choice(TileChoice())
    return replace(
        kernel,
        ops=ordered,
        stock=False,
        split=kernel.split if any(op.access.contracts or op.reduced_elements for op in members) else None,
        depths=tuple((name, depth) for name, depth in kernel.depths if name in ops),
        copy=kernel.copy and any(op.kind in ("scatter", "concat") for op in members),
    )


def finish(model: CostModel, kernels: Sequence[Kernel]) -> Schedule:
    """Drop retentions, releases and tiles that an edit has left meaningless, and check the result."""
    try:
        flow = model.dataflow(Schedule(tuple(_without_retention(kernel) for kernel in kernels)))
        tidied, retained = [], set()
        for index, kernel in enumerate(kernels):
            if kernel.retain or kernel.release:
                retain = tuple(name for name in dict.fromkeys(kernel.retain) if can_retain(flow, index, name))
                retained |= {flow.storage(name) for name in retain}
                release = tuple(
                    name for name in dict.fromkeys(kernel.release) if flow.storage(name) in retained
                )
                retained -= {flow.storage(name) for name in release}
                kernel = replace(kernel, retain=retain, release=release)
            tidied.append(kernel)
        return _priceable(model, Schedule(tuple(tidied)))
    except ScheduleError as error:
        raise RefusedError(f"That cannot run: {error}.") from None


def _priceable(model: CostModel, schedule: Schedule) -> Schedule:
    while True:
        try:
            model.price(schedule)
        except TileError as error:
            kernel = schedule.kernels[error.kernel]
            if (automatic := kernel.with_choice(TileChoice(stock=kernel.stock))) == kernel:
                raise
            schedule = schedule.with_kernel(error.kernel, automatic)
        else:
            return schedule


def _without_retention(kernel: Kernel) -> Kernel:
    return Kernel(kernel.ops) if kernel.retain or kernel.release else kernel


def can_retain(flow: Dataflow, index: int, tensor: str) -> bool:
    return flow.retention_obstacle(index, tensor) is None


def fit_to_depth(model: CostModel, schedule: Schedule) -> Schedule:
    """Split each kernel that has more ops than the hardware can fuse."""
    depth = model.hardware.max_fusion_depth
    kernels = [part for kernel in schedule.kernels for part in cut_to_depth(model.graph, kernel, depth)]
    return schedule if len(kernels) == len(schedule.kernels) else finish(model, kernels)


def cut_to_depth(graph: Graph, kernel: Kernel, depth: int) -> list[Kernel]:
    runs: list[list[str]] = [[]]
    size = 0
    for name in graph.in_order(kernel.ops):
        size += not graph.op[name].is_free_reshape
        if size > depth:
            runs.append([])
            size = 1
        runs[-1].append(name)
    return divide(graph, kernel, runs)


def divide(graph: Graph, kernel: Kernel, parts: Sequence[Collection[str]]) -> list[Kernel]:
    """Split a kernel into these parts.

    Each retention goes to the part that computes the tensor, or else to the last that reads it.
    """
    parts = [part for part in parts if part]
    if len(parts) == 1:
        return [with_ops(graph, kernel, parts[0])]
    owners: dict[str, int] = {}
    for place, part in enumerate(parts):
        owners |= {source: place for name in part for source in graph.op[name].inputs}
    for place, part in enumerate(parts):
        owners |= dict.fromkeys(part, place)
    return [
        replace(
            with_ops(graph, kernel, part),
            retain=tuple(name for name in kernel.retain if owners.get(name, place) == place),
            release=kernel.release if place == len(parts) - 1 else (),
            name=None,
            locked=False,
        )
        for place, part in enumerate(parts)
    ]
