"""Prints the commands' results as tables or JSON, and their warnings on standard error."""

import json
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fusionviz.analysis.accuracy import (
    ExpectedError,
    expected_error,
    kernel_error,
    tied_for_fastest,
    was_measured,
)
from fusionviz.analysis.bottleneck import bottleneck
from fusionviz.analysis.comparison import Entry, ranked
from fusionviz.cost.results import KernelCost
from fusionviz.cost.rules import rules_of
from fusionviz.fusers.fuser import Verdict
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import kernel_label
from fusionviz.project.project import Project
from fusionviz.render.compare.ranking import bound_text, comparison_row, pattern_rows, statistics_text
from fusionviz.render.hardware import runtimes as wording
from fusionviz.render.hardware.accuracy import error_sentence, margin_text, tie_sentence
from fusionviz.render.units import (
    STYLE_NOTE,
    bytes_text,
    count_text,
    excess_text,
    printable,
    shape_text,
    time_text,
)
from fusionviz.runtimes.assessment import RuntimeComparison

_MOST_LAID_OUT = 3000
"""Rich takes half a second to lay out a thousand rows, so a longer table is printed with tabs."""
_MOST_EXPLAINED = 3
"""So many of the slowest kernels get a sentence on what bounds them."""


def print_json(value: Any) -> None:
    print(json.dumps(value))


def print_error(message: str) -> None:
    print(f"error: {printable(message)}", file=sys.stderr)


def print_warning(warning: str) -> None:
    print(f"warning: {printable(warning)}", file=sys.stderr)


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print_warning(warning)


def print_info(project: Project) -> None:
    graph = project.graph
    kinds = Counter(op.label for op in graph.ops).most_common()

    def described(names: Iterable[str]) -> str:
        tensors = (graph.tensor[name] for name in names)
        return ", ".join(f"{tensor.name} ({shape_text(tensor.shape)} {tensor.dtype})" for tensor in tensors)

    rows = [
        ("ops", f"{len(graph.ops):,}: " + ", ".join(f"{count} {kind}" for kind, count in kinds)),
        ("MACs", f"{graph.macs:,}"),
        ("weights", f"{bytes_text(graph.weight_bytes)} in {count_text(len(graph.weights), 'tensor')}"),
        ("inputs", described(tensor.name for tensor in graph.inputs) or "none"),
        ("outputs", described(graph.outputs)),
        ("opaque ops", ", ".join(graph.opaque_ops) or "none"),
        ("hardware", project.hardware.name),
        ("rules", graph.rules),
    ]
    _print_table(("graph", graph.name), rows, wrapped=1)


def bound_data(entry: Entry) -> dict[str, Any]:
    if entry.fusion is None or entry.fusion.lower_bound is None:
        return {}
    return {"lower_bound": entry.fusion.lower_bound, "gap": entry.bound_gap, "optimal": entry.fusion.optimal}


def cost_data(entry: Entry) -> dict[str, Any]:
    graph, hardware, data = entry.flow.graph, entry.cost.hardware, entry.cost.to_json() | bound_data(entry)
    if hardware.clock_hz is None:
        return data
    for kernel, row in zip(entry.cost.kernels, data["kernels"], strict=True):
        limit, advice = bottleneck(kernel, hardware) or (None, None)
        row |= {"bottleneck": limit, "advice": advice} | _error_data(kernel_error(graph, kernel, hardware))
    return data | _error_data(expected_error(graph, entry.cost)) | _device_data(hardware)


def _error_data(error: ExpectedError | None) -> dict[str, Any]:
    return {"expected_error": error._asdict()} if error else {}


def _device_data(hardware: Hardware) -> dict[str, Any]:
    return {"device_measured": was_measured(hardware), "constants_from": hardware.fit and hardware.fit.device}


def print_cost(entry: Entry) -> None:
    cost, hardware = entry.cost, entry.cost.hardware
    rows = [
        (
            kernel_label(index),
            " ".join(kernel.ops),
            _tiling_text(kernel),
            time_text(kernel.latency, hardware).removesuffix(" cycles"),
            kernel.bound,
            bytes_text(kernel.bytes_moved),
            bytes_text(kernel.needed_fast_bytes) + ("" if kernel.fits else " !"),
        )
        for index, kernel in enumerate(cost.kernels)
    ]
    _print_table(("", "ops", "tile /depth", "latency", "bound", "moved", "peak fast"), rows, wrapped=1)
    totals = f"{count_text(len(cost.kernels), 'kernel')}, {bytes_text(cost.bytes_moved)} moved"
    print(f"Total on {printable(hardware.title)}: {time_text(cost.latency, hardware)}, {totals}.")
    slowest = sorted(range(len(cost.kernels)), key=lambda index: -cost.kernels[index].latency)
    for index in sorted(slowest[:_MOST_EXPLAINED]):
        if found := bottleneck(cost.kernels[index], hardware):
            print(f"{kernel_label(index)}: {found.sentence}")
    for index, kernel in enumerate(cost.kernels):
        if not kernel.fits:
            print(f"{kernel_label(index)} does not fit: {excess_text(kernel)}.")
    if bound := bound_text(entry):
        print(bound)
    _print_trust(entry)


def _print_trust(entry: Entry) -> None:
    """Says how far to trust the entry's price."""
    graph, hardware = entry.flow.graph, entry.cost.hardware
    lines = [error_sentence(expected_error(graph, entry.cost), hardware)]
    print_lines(filter(None, lines if hardware.fit else [*lines, rules_of(graph).note]))


def _tiling_text(kernel: KernelCost) -> str:
    order = (
        "" if kernel.order in (None, "rows") else kernel.order if isinstance(kernel.order, str) else "listed"
    )
    depth, split = kernel.depth and f"/{kernel.depth}", kernel.split and f"split {kernel.split}"
    return " ".join(str(part) for part in (shape_text(kernel.tile), depth, split, order) if part)


def print_statistics(statistics: Mapping[str, Any]) -> None:
    if statistics:
        print(statistics_text(statistics))
    print_rows(pattern_rows(statistics))


def print_comparison(entries: Mapping[str, Entry], as_json: bool, statistics: bool) -> None:
    graph, hardware = entries["unfused"].flow.graph, entries["unfused"].cost.hardware
    errors = {name: expected_error(graph, entry.cost) for name, entry in entries.items()}
    fastest = tied_for_fastest(graph, {name: entry.cost for name, entry in entries.items()})
    if as_json:
        rows = {
            name: {
                "latency": entry.cost.latency,
                "feasible": entry.cost.feasible,
                "kernel_count": len(entry.cost.kernels),
                "bytes_moved": entry.cost.bytes_moved,
                "reloads": entry.reloads,
                "peak_fast_bytes": entry.cost.peak_fast_bytes,
            }
            | _error_data(errors[name])
            | bound_data(entry)
            | ({"statistics": entry.statistics} if statistics else {})
            for name, entry in entries.items()
        }
        trust = {"fastest": fastest} | _device_data(hardware) if hardware.clock_hz else {}
        print_json({"schedules": rows} | trust)
        return
    table = {name: comparison_row(name, entries) for name in ranked(entries)}
    for name, row in table.items():
        row["latency"] = f"{row['latency']} {margin_text(errors[name])}".strip()
    print_rows(list(table.values()))
    if hardware.fit and (tie := tie_sentence(fastest)):
        print(printable(tie))
    for name, entry in entries.items():
        if bound := bound_text(entry):
            print(f"{printable(name)}: {bound}")
    print(STYLE_NOTE)
    _print_trust(entries[next(iter(table))])


def print_runtimes(verdicts: RuntimeComparison, project: Project) -> None:
    for rows in (wording.runtime_rows(verdicts), wording.stack_rows(verdicts)):
        print_rows(rows)
        print()
    lines = [wording.choice_text(verdicts)]
    if verdicts.choice and (chosen := verdicts.runtimes[verdicts.choice]).unsupported:
        lines.append(wording.unsupported_text(chosen))
    lines += [f"{name}: {why}" for name, why in wording.rejections(verdicts).items()]
    print_lines((*lines, *wording.caveats(verdicts, project.graph, project.hardware)))


def print_rows(rows: Sequence[Mapping[str, str]], wrapped: int = 0) -> None:
    if rows:
        _print_table(list(rows[0]), [list(row.values()) for row in rows], wrapped)


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line))


def print_verdicts(verdicts: Mapping[str, Verdict], as_json: bool) -> None:
    if as_json:
        print_json({"fusers": {name: verdict._asdict() for name, verdict in verdicts.items()}})
        return
    rows = [(name, "yes" if fused else "no", reason) for name, (fused, reason) in verdicts.items()]
    _print_table(("fuser", "fused", "why"), rows, wrapped=2)
    print(STYLE_NOTE)


def _print_table(headers: Sequence[str], rows: Iterable[Sequence[str]], wrapped: int) -> None:
    """On a narrow terminal, only the column at `wrapped` wraps. The columns after it are right-aligned."""
    if len(rows := list(rows)) > _MOST_LAID_OUT:
        print("\n".join("\t".join(map(printable, row)) for row in (headers, *rows)))
        return
    from rich import box  # Rich takes longer to import than a small graph takes to price.
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for place, header in enumerate(headers):
        justify: Any = "right" if place > wrapped else "left"
        table.add_column(Text(printable(header)), justify=justify, no_wrap=place != wrapped, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console()
    console.width = console.width if console.is_terminal else 160
    console.print(table)
