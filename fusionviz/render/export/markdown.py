"""A schedule as Markdown, for whoever will write its kernels."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from math import prod

from fusionviz.analysis.comparison import Entry
from fusionviz.cost.results import KernelCost
from fusionviz.cost.rules import rules_of
from fusionviz.execute import limits
from fusionviz.execute.itinerary import Stop, itinerary
from fusionviz.execute.loop_nest import LoopNest, buffer_shape
from fusionviz.execute.plan import Plan
from fusionviz.execute.playing import plan_of
from fusionviz.ir.errors import RunError
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import kernel_label
from fusionviz.render.explore.inspector import verdict
from fusionviz.render.units import (
    bytes_text,
    count_text,
    excess_text,
    flops_text,
    markdown_table,
    markdown_text,
    printable,
    shape_text,
    time_text,
    times_text,
)


def handover_markdown(entry: Entry, figures: Mapping[str, str]) -> str:
    """`figures` are the hardware's, by their labels."""
    graph, cost, hardware = entry.flow.graph, entry.cost, entry.cost.hardware
    totals = f"{count_text(len(cost.kernels), 'kernel')}, {time_text(cost.latency, hardware)}"
    parts = [
        f"# {markdown_text(graph.name)}",
        f"{totals}, {bytes_text(cost.bytes_moved)} moved. {rules_of(graph).note}",
        "In a loop nest, brackets give a buffer's largest shape. A buffer is filled again only when its "
        "region changes, so a statement that runs less often than its loops can be hoisted.",
        f"## Hardware assumed: {markdown_text(hardware.name)}",
        markdown_table([{"Figure": label, "Value": value} for label, value in figures.items()]),
        markdown_text(hardware.source),
    ]
    stops: Sequence[Stop] = ()
    with suppress(RunError):  # What cannot be run gets the outer loops alone.
        limits.check_tileable(graph)
        stops = itinerary(graph, entry.schedule)
    for index, (kernel, priced) in enumerate(zip(entry.flow.kernels, cost.kernels, strict=True)):
        title = kernel.name or " + ".join(graph.op[name].label for name in kernel.ops)
        parts.append(f"## {kernel_label(index)}: {markdown_text(title)}")
        parts += _kernel(graph, hardware, priced, stops[index] if stops else None)
    return "\n\n".join(filter(None, parts)) + "\n"


def _kernel(graph: Graph, hardware: Hardware, priced: KernelCost, stop: Stop | None) -> Iterator[str]:
    yield f"{time_text(priced.latency, hardware)}. {verdict(priced, hardware)}"
    if priced.is_free:
        return
    grid = [-(-extent // size) for extent, size in zip(priced.extents, priced.tile, strict=True)]
    facts = [
        f"Grid: {shape_text(grid)} = {count_text(prod(grid), 'tile')} of {shape_text(priced.tile)}"
        + f", depth {priced.depth or 'whole'}"
        + f", in the order {priced.order}" * bool(priced.order),
        f"Loads {priced.bytes_loaded:,} bytes, stores {priced.bytes_stored:,}",
        f"Peak fast memory: {priced.peak_fast_bytes:,} of {hardware.core_capacity:,} bytes"
        + f". **It does not fit: {excess_text(priced)}**" * (not priced.fits),
        f"Recomputed: {flops_text(priced.recomputed_flops) if priced.recomputed_flops >= 1 else 'nothing'}",
        f"Resident: {', '.join(map(markdown_text, priced.resident)) or 'nothing'}",
    ]
    yield "\n".join(f"- {fact}" for fact in facts)
    plan = None
    if stop is not None:
        with suppress(RunError):
            plan = plan_of(graph, stop, priced, hardware)
    if plan is None:
        loops = [
            f"{'  ' * at}for i{at} in range(0, {n}, {priced.tile[at]}):"
            for at, n in enumerate(priced.extents)
        ]
        yield _code([*loops, f"{'  ' * len(loops)}compute {', '.join(map(printable, priced.ops))}"])
    else:
        yield _code(list(LoopNest(plan, priced, printable).lines()))
    yield markdown_table(list(_tensor_rows(graph, priced, plan)))


def _tensor_rows(graph: Graph, priced: KernelCost, plan: Plan | None) -> Iterator[dict[str, str]]:
    for name, use in priced.tensors.items():
        tensor, ways = graph.tensor[name], plan.ways if plan else ()
        shapes = [shape_text(buffer_shape(way)) for way in ways if way.tensor == name and way.takes_room]
        yield {
            "Tensor": markdown_text(name),
            "Shape": f"{shape_text(tensor.shape)} {tensor.dtype}",
            "Buffer": ", ".join(shapes)
            or ("resident" if use.resident else "" if use.buffer_bytes else "none"),
            "Buffer bytes": f"{use.buffer_bytes:,}",
            "Loaded": f"{use.loaded_bytes:,}"
            + f" and {use.cached_bytes:,} by the cache" * bool(use.cached_bytes),
            "Stored": f"{use.nbytes * use.stored:,}",
            "Computed": times_text(use.passes) + ", as a copy" * (name in priced.copies)
            if use.passes
            else "",
        }


def _code(lines: Sequence[str]) -> str:
    text = "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"
