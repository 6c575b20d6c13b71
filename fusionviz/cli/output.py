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
    unknown_work,
    was_measured,
)
from fusionviz.analysis.bottleneck import advice
from fusionviz.analysis.comparison import Entry, baseline_of, listed
from fusionviz.analysis.measured import likely_reason, measured_kernel, slowness
from fusionviz.analysis.serving import ModelMemory, PricedPhase, StepSizes
from fusionviz.analysis.suggestions import Advice
from fusionviz.cost.results import KernelCost
from fusionviz.cost.rules import cost_model, rules_of
from fusionviz.fusers.fuser import Verdict
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import kernel_label, one_op_per_kernel
from fusionviz.project.project import Project
from fusionviz.render.compare.ranking import bound_text, comparison_row, pattern_rows, statistics_text
from fusionviz.render.explore.profile import profile_sentences, slow_groups
from fusionviz.render.explore.serving import memory_figure, speed_figure
from fusionviz.render.explore.steps import NO_STEP, OVERLAP, extent_sentence, fit_text
from fusionviz.render.explore.summary import breakdown_tables, repeated_kernels
from fusionviz.render.hardware import runtimes as wording
from fusionviz.render.hardware.accuracy import (
    error_sentence,
    lower_bound_sentence,
    margin_text,
    tie_sentence,
    total_text,
)
from fusionviz.render.units import (
    STYLE_NOTE,
    bytes_text,
    count_text,
    excess_text,
    printable,
    seconds_text,
    shape_text,
    short_name,
    time_text,
)
from fusionviz.runtimes.assessment import RuntimeComparison

_MOST_LAID_OUT = 3000
"""Rich takes half a second to lay out a thousand rows, so a longer table is printed with tabs."""
_MOST_LISTED, _MOST_SUMMARISED = 60, 10
"""A schedule of more kernels than the first is summarised, with as many kernels as the second."""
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
    data |= _unknown_work_data(graph)
    if hardware.clock_hz is None:
        return data
    for kernel, row in zip(entry.cost.kernels, data["kernels"], strict=True):
        row |= {"bottleneck": kernel.time.bound, "advice": advice(graph, kernel, hardware)}
        row |= _error_data(kernel_error(graph, kernel, hardware)) | _measured_data(entry, kernel)
    data |= _profile_data(entry)
    return data | _error_data(expected_error(graph, entry.cost)) | _device_data(hardware)


def _profile_data(entry: Entry) -> dict[str, Any]:
    if (profile := entry.flow.graph.profile) is None:
        return {}
    facts = ("device", "step", "span_seconds", "idle_seconds", "exact_edges")
    data = {"measured_seconds": profile.seconds, "profile": {name: getattr(profile, name) for name in facts}}
    expected = entry.cost.hardware.seconds(entry.expected_latency)
    return data | ({"expected_seconds": expected} if entry.has_measured_times else {})


def _measured_data(entry: Entry, kernel: KernelCost) -> dict[str, Any]:
    graph, hardware = entry.flow.graph, entry.cost.hardware
    if graph.profile is None:
        return {}
    data: dict[str, Any] = {"seconds": hardware.seconds(kernel.latency), "measured_seconds": None}
    if measured := measured_kernel(graph, kernel):
        data |= {"measured_seconds": measured.seconds, "call": measured.call, "launched": measured.launched}
        if entry.has_measured_times and slowness(graph, hardware, kernel):
            data["slow_because"] = likely_reason(graph, hardware, kernel)
    return data


def _unknown_work_data(graph: Graph) -> dict[str, Any]:
    return {"unknown_work": ops} if (ops := unknown_work(graph)) else {}


def _error_data(error: ExpectedError | None) -> dict[str, Any]:
    return {"expected_error": error._asdict()} if error else {}


def _device_data(hardware: Hardware) -> dict[str, Any]:
    return {"device_measured": was_measured(hardware), "constants_from": hardware.fit and hardware.fit.device}


def print_cost(entry: Entry, lists_all: bool) -> None:
    """Unless `lists_all`, a long schedule is summarised, and a kernel that repeats is shown once."""
    cost, hardware = entry.cost, entry.cost.hardware
    groups = repeated_kernels(entry)
    if lists_all or len(cost.kernels) <= _MOST_LISTED:
        groups = [[index] for index in range(len(cost.kernels))]
        _print_kernels(entry, groups)
    else:
        _print_summary(entry, groups)
    totals = f"{count_text(len(cost.kernels), 'kernel')}, {bytes_text(cost.bytes_moved)} moved"
    print(f"Total on {printable(hardware.title)}: {total_text(entry.flow.graph, cost)}, {totals}.")
    if step := StepSizes.of(entry.flow.graph):
        memory = ModelMemory.of(entry.flow.graph, hardware)
        for figure in (speed_figure(PricedPhase(step, cost)), memory_figure(memory)):
            print(f"{figure.label}: {figure.value} ({figure.detail}).")
    slowest = sorted(groups, key=lambda group: -cost.kernels[group[0]].latency * len(group))
    for group in sorted(slowest[:_MOST_EXPLAINED]):
        if sentence := advice(entry.flow.graph, cost.kernels[group[0]], hardware):
            print(f"{_group_label(group)}: {sentence}")
    for slow in slow_groups(entry, _MOST_EXPLAINED):
        label = _group_label([slow.kernel] * slow.repeats)
        print(printable(f"{label} lost {time_text(slow.lost, hardware)} against good kernels. {slow.reason}"))
    print_lines(map(printable, profile_sentences(entry)))
    for group in groups:
        if unfit := [index for index in group if not cost.kernels[index].fits]:
            print(f"{_group_label(unfit)} does not fit: {excess_text(cost.kernels[unfit[0]])}.")
    if bound := bound_text(entry):
        print(bound)
    _print_trust(entry)


def _print_summary(entry: Entry, groups: Sequence[Sequence[int]]) -> None:
    graph, cost = entry.flow.graph, entry.cost
    unfused = cost if entry.is_unfused else cost_model(graph, cost.hardware).price(one_op_per_kernel(graph))
    for rows in filter(None, breakdown_tables(entry, unfused)):
        print_rows(rows)
        print()
    _print_kernels(entry, groups[:_MOST_SUMMARISED])
    print("These are the costliest kernels, each shown once for its repeats. --all lists every kernel.\n")


def _print_kernels(entry: Entry, groups: Iterable[Sequence[int]]) -> None:
    cost, graph = entry.cost, entry.flow.graph

    def measured(kernel: KernelCost) -> list[str]:
        found = measured_kernel(graph, kernel)
        return [seconds_text(found.seconds) if found else ""] if entry.has_measured_times else []

    rows = [
        (
            _group_label(group),
            " ".join(kernel.ops),
            _tiling_text(kernel),
            *measured(kernel),
            time_text(kernel.latency, cost.hardware).removesuffix(" cycles"),
            kernel.bound,
            bytes_text(kernel.bytes_moved),
            bytes_text(kernel.peak_fast_bytes) + ("" if kernel.fits else " !"),
        )
        for group in groups
        for kernel in [cost.kernels[group[0]]]
    ]
    times = ("measured", "predicted") if entry.has_measured_times else ("latency",)
    _print_table(("", "ops", "tile /depth", *times, "bound", "moved", "peak fast"), rows, wrapped=1)


def _group_label(group: Sequence[int]) -> str:
    return kernel_label(group[0]) + (f" × {len(group):,}" if len(group) > 1 else "")


def _print_trust(entry: Entry) -> None:
    """Says how far to trust the entry's price."""
    graph, hardware = entry.flow.graph, entry.cost.hardware
    lines = [lower_bound_sentence(graph), error_sentence(expected_error(graph, entry.cost), hardware)]
    print_lines(filter(None, lines if hardware.fit or graph.profile else [*lines, rules_of(graph).note]))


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
        print_json({"schedules": rows, "baseline": baseline_of(graph)} | trust | _unknown_work_data(graph))
        return
    table = {name: comparison_row(name, entries) for name in listed(entries)}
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


def print_advice(advice: Advice, entry: Entry, as_json: bool) -> None:
    if as_json:
        keys = "title", "where", "repeats", "ops", "saving"
        steps = [
            {key: getattr(step, key) for key in keys} | {"feasible": step.cost.feasible}
            for step in advice.suggestions
        ]
        counts = {"complete": advice.is_complete, "priced": advice.tried, "candidates": advice.possible}
        print_json({"steps": steps, **counts})
        return
    rows = [
        {
            "step": f"{step.title} ({OVERLAP})" if advice.overlaps(place) else step.title,
            "where": short_name(step.where or step.ops[0], 32),
            "places": f"{step.repeats:,}",
            "saves": time_text(step.saving, step.cost.hardware)
            if entry.cost.feasible
            else fit_text(step.cost),
        }
        for place, step in enumerate(advice.suggestions)
    ]
    print_rows(rows)
    print(extent_sentence(advice) if rows or not advice.is_complete else NO_STEP)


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
