"""The panel for a selection: one kernel, several kernels, or an edge."""

from collections.abc import Sequence

import htpy as h

from fusionviz import edits
from fusionviz.analysis.comparison import Entry, price_entry
from fusionviz.analysis.measured import expected_latencies
from fusionviz.analysis.training import is_training_step
from fusionviz.edits import EdgeRoute
from fusionviz.ir.schedule import kernel_label
from fusionviz.render.explore.totals import change_text, kept_total
from fusionviz.render.graph.titles import ops_title
from fusionviz.render.labels import with_labels
from fusionviz.render.units import (
    STYLE_NOTE,
    bytes_text,
    count_text,
    percent_text,
    sentence,
    shape_text,
    short_name,
    time_text,
)
from fusionviz.ui.elements import button, cached, hint, key_hint, row_action, send
from fusionviz.ui.views.kernel import kernel_panel, panel_header
from fusionviz.ui.views.tile_form import tile_choices
from fusionviz.workspace.tab import Tab

_MOST_KERNELS = 40
_PASSAGES = {
    EdgeRoute.SPILL: ("Spill", "Store it in slow memory and load it back."),
    EdgeRoute.RETAIN: ("Retain", "Keep it whole in fast memory until it is read."),
    EdgeRoute.RECOMPUTE: ("Recompute", "Compute it in the kernel that reads it."),
}


def inspector(tab: Tab) -> h.Node:
    kernels, tensor = tab.selected_kernels(), tab.selection.tensor
    key = tab.state, tab.selection
    if tensor is not None:
        details: h.Node = cached(tab, "edge", key, lambda: _edge_panel(tab, tensor, kernels[0]))
    elif len(kernels) > 1:
        details = cached(tab, "kernels-panel", key, lambda: _kernels_panel(tab, kernels))
    else:
        details = kernel_panel(tab, kernels[0])
    return [details, why_not(tab, is_open=False)]


def why_not(tab: Tab, *, is_open: bool) -> h.Node:
    """For an edge or any two ops: whether each fuser put them in one kernel, and why."""
    if len(ops := tab.selected_ops()) != 2:
        return None
    answers = {name: entry.fusion.why(*ops) for name, entry in tab.state.fusers.items() if entry.fusion}
    fused = sum(answer.fused for answer in answers.values())
    return h.details(".fv-verdicts", open=is_open, data_key=f"why-{is_open}")[
        h.summary[f"{fused} of {count_text(len(answers), 'fuser')} fuse these two. Why?"],
        (
            h.p(data_fuser=name)[
                h.strong(class_={"good": answer.fused})[f"{name}: {'fused' if answer.fused else 'apart'}."],
                f" {sentence(with_labels(answer.reason))}",
            ]
            for name, answer in answers.items()
        ),
        hint(STYLE_NOTE),
    ]


def _kernels_panel(tab: Tab, indices: Sequence[int]) -> h.Element:
    cost, latencies = tab.state.cost, tab.state.entry.expected_latencies
    kernels = [cost.kernels[index] for index in indices]
    title = (
        f"{count_text(len(kernels), 'kernel')}, {count_text(sum(len(each.ops) for each in kernels), 'op')}"
    )
    rows = [
        h.div(".fv-row", row_action(send("show-kernel", index=index)))[
            h.span(".fv-chip")[kernel_label(index)],
            h.span(".fv-grow")[ops_title(tab.graph, kernel.ops)],
            time_text(latencies[index], cost.hardware),
        ]
        for index, kernel in zip(indices[:_MOST_KERNELS], kernels, strict=False)
    ]
    return h.section[
        panel_header(None, title, time_text(sum(latencies[index] for index in indices), cost.hardware)),
        _grouping_preview(tab, indices),
        button(["Group into one kernel", key_hint("G")], send("group"), "fv-primary fv-wide"),
        tile_choices(tab, indices),
        h.div[rows],
        len(kernels) > _MOST_KERNELS and hint(f"The first {_MOST_KERNELS} are listed."),
    ]


def _grouping_preview(tab: Tab, indices: Sequence[int]) -> h.Element:
    """What grouping these kernels would do to the whole schedule."""
    model, now = tab.workspace.model, tab.state.cost
    try:
        grouped = price_entry(model, edits.group(model, tab.state.entry.schedule, indices))
    except edits.RefusedError as refusal:
        return hint(str(refusal))
    cost, before = grouped.cost, tab.state.entry.expected_latency
    if not cost.feasible:
        return h.p(".bad")[f"Grouped, it would {'' if now.feasible else 'still '}not fit."]
    if not now.feasible:
        return h.p(".good")[
            f"Grouped, it would fit, and take {time_text(grouped.expected_latency, now.hardware)} in all."
        ]
    change, moved = grouped.expected_latency - before, cost.bytes_moved - now.bytes_moved
    size = f"{time_text(abs(change), now.hardware)} ({percent_text(abs(change) / (before or 1), 1)})"
    text = f"Grouping would {'cost' if change > 0 else 'save'} {size if change else 'no time'}"
    text += f", and move {bytes_text(abs(moved))} {'more' if moved > 0 else 'less'}." if moved else "."
    return h.p(class_="bad" if change > 0 else "good", data_preview=repr(change))[text]


def _edge_panel(tab: Tab, tensor: str, index: int) -> h.Element:
    value = tab.graph.tensor[tensor]
    return h.section[
        panel_header(None, f"{short_name(tensor, 28)} → {kernel_label(index)}", ""),
        h.p[f"{shape_text(value.shape)} {value.dtype}, {bytes_text(value.nbytes)}."],
        [_passage_option(tab, tensor, index, way) for way in _PASSAGES],
        hint("Each price is the whole schedule's latency."),
    ]


def _kept_change(tab: Tab, entry: Entry) -> h.Node:
    kept = kept_total(entry, tab.state.entry)
    return bool(kept.change) and h.small(class_=kept.tone)[f"{kept.change} {kept.label}"]


def _passage_option(tab: Tab, tensor: str, index: int, way: EdgeRoute) -> h.Element:
    state, lesson = tab.state, tab.state.bench.lesson
    now, (label, meaning) = edits.edge_route(state.flow, tensor, index), _PASSAGES[way]
    if is_fused := now is EdgeRoute.FUSED and way is EdgeRoute.RECOMPUTE:
        label, meaning = "Fused", "It is computed in the kernel that reads it."
    attributes = {"data_way": way, "aria_pressed": str(way is now or is_fused).lower()}
    schedule, cost, refusal = tab.route_choices()[way]
    if schedule and (locked := edits.broken_lock(state.project.schedule, schedule)) is not None:
        refusal = f"{kernel_label(locked)} is locked."
    if schedule and lesson and not lesson.allows(schedule):
        refusal = "This lesson locks the kernels' boundaries."
    if refusal or cost is None:
        face: h.Node = h.span(".fv-grow")[h.strong[label], h.small[refusal]]
        return button(face, {}, "fv-option", disabled=True, **attributes)
    latency = float(sum(expected_latencies(tab.graph, cost.hardware, cost.kernels)))
    is_better = cost.feasible and (latency < state.entry.expected_latency or not state.cost.feasible)
    face = [
        h.span(".fv-grow")[h.strong[label], h.small[meaning]],
        h.span(".fv-figure")[
            time_text(latency, cost.hardware),
            h.small(class_="good" if is_better else "bad")[change_text(cost, state.entry)],
            schedule is not None
            and is_training_step(tab.graph)
            and _kept_change(tab, Entry(tab.workspace.model.dataflow(schedule), cost)),
        ],
    ]
    return button(face, send("choose-route", way=way), "fv-option", data_price=repr(latency), **attributes)
