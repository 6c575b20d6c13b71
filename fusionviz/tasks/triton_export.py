"""Writes a schedule as Triton: all of it, one kernel, or one module's kernels."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from fusionviz.analysis.comparison import Entry, price_entry
from fusionviz.analysis.scopes import Scopes
from fusionviz.codegen.triton import triton_file
from fusionviz.cost.rules import cost_model
from fusionviz.formats.priced_for import PricedFor
from fusionviz.formats.project_file import project_data
from fusionviz.importers.aten.source import AtenSource
from fusionviz.ir.errors import FusionvizError, unknown
from fusionviz.ir.graph import Graph, subgraph
from fusionviz.ir.schedule import Kernel, Schedule, kernel_label
from fusionviz.ir.source import Array
from fusionviz.project.gpu_timings import GpuTimings, sizes_digest
from fusionviz.project.project import Project
from fusionviz.tasks.resizing import named_sizes


def triton_text(
    entry: Entry, warn: Callable[[str], None], only: str | None = None, *, autotune: bool = False
) -> str:
    """`only` names a kernel, as in "K3", or a module."""
    named = named_sizes(entry.flow.graph)
    if only is not None:
        whole, (kernels, outputs) = named, _chosen(entry, only, warn)
        alone = partial(_alone, ops={name for each in kernels for name in each.ops}, outputs=outputs)
        entry = price_entry(cost_model(alone(entry.flow.graph), entry.cost.hardware), Schedule(kernels))
        named = whole and whole._replace(graph_at=lambda sizes: alone(whole.graph_at(sizes)))
    flow, cost, graph = entry.flow, entry.cost, entry.flow.graph
    tiled = _tiled(entry)
    run = Schedule(tuple(replace(kernel, retain=(), release=()) for kernel in tiled.kernels))
    timings = GpuTimings(run, sizes_digest(graph), cost.hardware.tf32)
    project = Project(
        replace(graph, source=None, profile=None), cost.hardware, {"timed": tiled}, timings=timings
    )
    heading = PricedFor.of(graph, cost.hardware).sentence
    code = triton_file(flow, cost, heading, project_data(project), named, _folded, autotune=autotune)
    for warning in code.warnings:
        warn(warning)
    return code.text


def _folded(graph: Graph) -> dict[str, Array]:
    """The constants that an import from PyTorch worked out, such as positions. The model lacks them."""
    if not isinstance(source := graph.open_source, AtenSource):
        return {}
    own = {each.name for each in source.program.weights}
    return {name: values for name, values in source.values.items() if name not in own}


def _tiled(entry: Entry) -> Schedule:
    pairs = zip(entry.flow.kernels, entry.cost.kernels, strict=True)
    return Schedule(tuple(kernel.with_choice(priced.choice) for kernel, priced in pairs))


def _chosen(
    entry: Entry, only: str, warn: Callable[[str], None]
) -> tuple[tuple[Kernel, ...], tuple[str, ...]]:
    """The kernels to export. A single kernel comes with what it stores, since it may recompute the rest."""
    kernels = [replace(each, retain=(), release=()) for each in _tiled(entry).kernels]
    if number := re.fullmatch(r"[Kk](\d{1,9})", only):
        if not 0 <= (index := int(number[1]) - 1) < len(kernels):
            raise FusionvizError(f"there is no kernel {only}; the last is {kernel_label(len(kernels) - 1)}")
        flow = cost_model(entry.flow.graph, entry.cost.hardware).dataflow(Schedule(tuple(kernels)))
        return (kernels[index],), tuple(flow.placements()[index].stored)
    ops, chosen = _module_ops(entry.flow.graph, only), []
    for index, kernel in enumerate(kernels):
        if (own := tuple(name for name in kernel.ops if name in ops)) == kernel.ops:
            chosen.append(kernel)
        elif own:
            warn(f"{kernel_label(index)} has ops outside the module too, which are left out")
            chosen.append(Kernel(own, copy=kernel.copy))
    return tuple(chosen), ()


def _module_ops(graph: Graph, module: str) -> frozenset[str]:
    """A module's name may have dots, as in PyTorch, or slashes, as in the graph."""
    modules: dict[str, list[str]] = {}
    for name, path in Scopes(graph).path.items():
        for depth in range(1, len(path) + 1):
            modules.setdefault(".".join(path[:depth]), []).append(name)
    if (wanted := module.strip("/").replace("/", ".")) not in modules:
        raise FusionvizError(unknown("kernel or module", module, modules))
    return frozenset(modules[wanted])


def _alone(graph: Graph, ops: Collection[str], outputs: tuple[str, ...]) -> Graph:
    """The ops as a graph. Without `outputs`, it gives all that other ops read.

    The inputs come in the order in which the ops first read them, as a module's arguments usually do.
    """
    part = subgraph(graph, ops)
    reads = [name for op in part.ops for name in op.inputs]
    return replace(
        part,
        inputs=tuple(sorted(part.inputs, key=lambda each: reads.index(each.name))),
        outputs=outputs or part.outputs,
        original=graph.original and _alone(graph.original, ops, outputs),
        open_source=graph.open_source,
    )
