"""A big schedule in three short tables: by module, by kind of kernel, and its costliest kernels."""

import re
from collections.abc import Sequence

from fusionviz.analysis.breakdown import Breakdown, OpFacts, main_modules
from fusionviz.analysis.comparison import Entry
from fusionviz.analysis.modules import top_level_modules
from fusionviz.analysis.scopes import Scopes
from fusionviz.cost.results import ScheduleCost
from fusionviz.render.units import percent_text, time_text


def breakdown_tables(entry: Entry, unfused: ScheduleCost) -> list[list[dict[str, str]]]:
    graph, cost = entry.flow.graph, entry.cost
    facts = OpFacts(graph, unfused)
    breakdown = Breakdown(entry, facts)
    modules = [
        ("/".join((*each.path[:-1], each.title)), len(each.instances), breakdown.latency_of(each))
        for each in main_modules(top_level_modules(Scopes(graph)), facts)
    ]
    kinds = [(each.kind, each.kernels, each.latency) for each in breakdown.by_kind()]
    return [_shares(cost, "module", "repeats", modules), _shares(cost, "kind of kernel", "kernels", kinds)]


def repeated_kernels(entry: Entry) -> list[list[int]]:
    """The kernels in groups that differ only in their layer's number. The costliest group is first."""
    graph, kernels = entry.flow.graph, entry.cost.kernels
    groups: dict[object, list[int]] = {}
    for index, kernel in enumerate(kernels):
        ops = tuple((re.sub(r"\d+", "", name), graph.op[name].kind) for name in kernel.ops)
        groups.setdefault((ops, kernel.extents, kernel.choice, kernel.flops), []).append(index)
    return sorted(groups.values(), key=lambda group: -sum(kernels[index].latency for index in group))


def _shares(
    cost: ScheduleCost, title: str, counted: str, parts: Sequence[tuple[str, int, float]]
) -> list[dict[str, str]]:
    rows = [(name, f"{count:,}", time) for name, count, time in sorted(parts, key=lambda part: -part[2])]
    if rows and (rest := cost.latency - sum(time for *_, time in rows)) > 1e-9 * cost.latency:
        rows.append(("everything else", "", rest))
    return [
        {
            title: name,
            counted: count,
            "latency": time_text(time, cost.hardware),
            "share": percent_text(time / (cost.latency or 1)),
        }
        for name, count, time in rows
    ]
