"""A schedule as Markdown, for whoever will write its kernels."""

import re
from collections.abc import Iterator, Mapping, Sequence
from math import prod

from fusionviz.analysis.comparison import Entry
from fusionviz.cost.results import KernelCost
from fusionviz.cost.rules import rules_of
from fusionviz.execute.nests import loop_nest
from fusionviz.ir.errors import RunError
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import kernel_label
from fusionviz.loopir.nodes import Buffer, MemorySpace
from fusionviz.loopir.printer import LEGEND, print_nest
from fusionviz.render.explore.inspector import time_parts_text, verdict
from fusionviz.render.hardware.accuracy import error_sentence
from fusionviz.render.units import (
    bytes_text,
    count_text,
    excess_text,
    flops_text,
    loops_text,
    markdown_table,
    markdown_text,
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
        markdown_text(error_sentence(entry.expected_error, hardware)),
        f"How to read a loop nest: {LEGEND}",
        f"## Hardware assumed: {markdown_text(hardware.title)}",
        markdown_table([{"Figure": label, "Value": value} for label, value in figures.items()]),
        markdown_text(hardware.source),
    ]
    for index, kernel in enumerate(entry.flow.kernels):
        title = kernel.name or " + ".join(graph.op[name].label for name in kernel.ops)
        parts += [f"## {kernel_label(index)}: {markdown_text(title)}", *_kernel(entry, index)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _kernel(entry: Entry, index: int) -> Iterator[str]:
    priced, hardware = entry.cost.kernels[index], entry.cost.hardware
    yield f"{time_text(priced.latency, hardware)}. {verdict(entry.flow.graph, priced, hardware)}"
    if priced.is_free:
        return
    yield time_parts_text(priced, hardware)
    yield "\n".join(f"- {fact}" for fact in _facts(priced, hardware))
    try:
        nest = loop_nest(entry.flow, entry.cost, index)
    except RunError as error:
        buffers: Sequence[Buffer] = ()
        yield f"It has no loop nest: {markdown_text(str(error))}."
    else:
        buffers = [buffer for buffer in nest.buffers if buffer.space is MemorySpace.FAST]
        yield _code(print_nest(nest).text)
    yield markdown_table(list(_tensor_rows(entry.flow.graph, priced, buffers)))


def _facts(priced: KernelCost, hardware: Hardware) -> Iterator[str]:
    grid = [-(-extent // size) for extent, size in zip(priced.extents, priced.tile, strict=True)]
    order = f", in the order {priced.order}" if priced.order else ""
    yield (
        f"Grid: {shape_text(grid)} = {count_text(prod(grid), 'tile')} of {shape_text(priced.tile)}, "
        f"{markdown_text(loops_text(priced))}{order}"
    )
    yield f"Loads {priced.bytes_loaded:,} bytes, stores {priced.bytes_stored:,}"
    excess = "" if priced.fits else f". **It does not fit: {excess_text(priced)}**"
    yield f"Peak fast memory: {priced.peak_fast_bytes:,} of {hardware.core_capacity:,} bytes{excess}"
    yield f"Recomputed: {flops_text(priced.recomputed_flops) if priced.recomputed_flops >= 1 else 'nothing'}"
    yield f"Resident: {', '.join(map(markdown_text, priced.resident)) or 'nothing'}"


def _tensor_rows(graph: Graph, priced: KernelCost, buffers: Sequence[Buffer]) -> Iterator[dict[str, str]]:
    for name, use in priced.tensors.items():
        tensor = graph.tensor[name]
        shapes = ", ".join(shape_text(buffer.shape) for buffer in buffers if buffer.tensor.name == name)
        cached = f" and {use.cached_bytes:,} by the cache" if use.cached_bytes else ""
        copy = ", as a copy" if name in priced.copies else ""
        yield {
            "Tensor": markdown_text(name),
            "Shape": f"{shape_text(tensor.shape)} {tensor.dtype}",
            "Buffer": shapes or ("resident" if use.resident else "" if use.buffer_bytes else "none"),
            "Fast bytes": f"{use.fast_bytes:,}",
            "Loaded": f"{use.loaded_bytes:,}{cached}",
            "Stored": f"{use.stored_bytes:,}",
            "Computed": f"{times_text(use.passes)}{copy}" if use.passes else "",
        }


def _code(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"
