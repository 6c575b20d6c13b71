"""A big schedule in three short tables: by module, by kind of kernel, and its costliest kernels."""

import re
from collections.abc import Sequence

from fusionviz.analysis.breakdown import Breakdown, OpFacts, main_modules
from fusionviz.analysis.comparison import Entry
from fusionviz.analysis.modules import top_level_modules
from fusionviz.analysis.scopes import Scopes
from fusionviz.cost.results import ScheduleCost
from fusionviz.render.explore.profile import time_word
from fusionviz.render.units import percent_text, time_text


def breakdown_tables(entry: Entry, unfused: ScheduleCost) -> list[list[dict[str, str]]]:
    graph = entry.flow.graph
    facts = OpFacts(graph, unfused)
    breakdown = Breakdown(entry, facts)
    modules = [
        (
            "/".join((*each.path[:-1], each.title)),
            len(each.instances),
            breakdown.latency_of(each),
            breakdown.price_of(each),
        )
        for each in main_modules(top_level_modules(Scopes(graph)), facts)
    ]
    kinds = [(each.kind, each.kernels, each.latency, each.price) for each in breakdown.by_kind()]
    return [_shares(entry, "module", "repeats", modules), _shares(entry, "kind of kernel", "kernels", kinds)]


def repeated_kernels(entry: Entry) -> list[list[int]]:
    """The kernels in groups that differ only in their layer's number. The costliest group is first."""
    graph, kernels = entry.flow.graph, entry.cost.kernels
    groups: dict[object, list[int]] = {}
    for index, kernel in enumerate(kernels):
        ops = tuple((re.sub(r"\d+", "", name), graph.op[name].kind) for name in kernel.ops)
        groups.setdefault((ops, kernel.extents, kernel.choice, kernel.flops), []).append(index)
    return sorted(groups.values(), key=lambda group: -sum(entry.expected_latencies[index] for index in group))


def _shares(
    entry: Entry, title: str, counted: str, parts: Sequence[tuple[str, int, float, float]]
) -> list[dict[str, str]]:
    rows = [
        (name, f"{count:,}", time, price)
        for name, count, time, price in sorted(parts, key=lambda part: -part[2])
    ]
    total, hardware = entry.expected_latency, entry.cost.hardware
    if rows and (rest := total - sum(part[2] for part in parts)) > 1e-9 * total:
        rows.append(
            ("everything else", "", rest, max(entry.cost.latency - sum(part[3] for part in parts), 0))
        )
    names = (time_word(entry), "predicted") if entry.has_measured_times else ("latency",)
    return [
        {
            title: name,
            counted: count,
            **{column: time_text(each, hardware) for column, each in zip(names, (time, price), strict=False)},
            "share": percent_text(time / (total or 1)),
        }
        for name, count, time, price in rows
    ]
