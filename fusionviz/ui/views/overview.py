"""The panel while nothing is selected: where the time goes, and the best next steps."""

import heapq
from typing import NamedTuple

import htpy as h

from fusionviz.analysis.suggestions import Suggestion
from fusionviz.cost.rules import rules_of
from fusionviz.ir.schedule import kernel_label
from fusionviz.render.compare.ranking import latency_text
from fusionviz.render.explore.profile import time_word
from fusionviz.render.explore.steps import NO_STEP, OVERLAP, extent_sentence, fit_text
from fusionviz.render.graph.titles import ops_title
from fusionviz.render.hardware.accuracy import error_sentence, lower_bound_sentence
from fusionviz.render.units import count_text, percent_text, sentence, short_name, signed, time_text
from fusionviz.ui.elements import Trigger, bar, button, hint, key_hint, row_action, send
from fusionviz.ui.views.device_menu import preset_update
from fusionviz.ui.views.lesson import is_unsolved
from fusionviz.ui.views.profile import profile_section, slow_kernels
from fusionviz.ui.views.serving import serving
from fusionviz.workspace.state import State
from fusionviz.workspace.tab import Tab

_MOST_STEPS = 3
_MOST_ROWS = 5
_MOST_WARNINGS = 20


class _Share(NamedTuple):
    label: str
    latency: float
    price: float
    """It differs from the latency only where a profile has measured that."""
    action: Trigger | None = None
    detail: str = ""


def overview(tab: Tab) -> h.Node:
    state = tab.state
    by_module = _by_module(state) if len(state.bench.main_modules) > 1 and len(tab.graph.ops) > 12 else []
    kinds = [
        _Share(
            each.kind,
            each.latency,
            each.price,
            send("show-kernel", index=each.costliest),
            count_text(each.kernels, "kernel"),
        )
        for each in state.breakdown.by_kind()
    ]
    return [
        serving(tab),
        h.section(data_section="breakdown")[
            h.h2["Where the time goes"],
            _chart(state, "By module", by_module)
            if by_module
            else _chart(state, "By kernel", _by_kernel(state)),
            len(kinds) > 1 and _chart(state, "By kind of kernel", kinds),
        ],
        not (tab.is_read_only or is_unsolved(tab)) and _next_steps(tab),
        slow_kernels(tab),
        profile_section(tab),
        not tab.is_read_only and preset_update(tab),
        warnings(tab),
        tab.graph.profile is None and hint(rules_of(tab.graph).note),
        hint(lower_bound_sentence(tab.graph)),
        hint(error_sentence(state.entry.expected_error, state.project.hardware)),
    ]


def _by_module(state: State) -> list[_Share]:
    shares = []
    for module in state.bench.main_modules:
        count = f" × {len(module.instances)}" if len(module.instances) > 1 else ""
        action = send("show-module", path=module.path)
        times = state.breakdown.latency_of(module), state.breakdown.price_of(module)
        shares.append(_Share(short_name(module.title) + count, *times, action))
    return sorted(shares, key=lambda share: -share.latency)


def _by_kernel(state: State) -> list[_Share]:
    latencies = state.entry.expected_latencies
    kernels = heapq.nlargest(
        _MOST_ROWS + 1, enumerate(state.cost.kernels), key=lambda each: latencies[each[0]]
    )
    return [
        _Share(
            f"{kernel_label(index)} {ops_title(state.project.graph, kernel.ops)}",
            latencies[index],
            kernel.latency,
            send("show-kernel", index=index),
            f"bound by {kernel.bound}",
        )
        for index, kernel in kernels
        if kernel.latency
    ]


def _chart(state: State, title: str, shares: list[_Share]) -> h.Node:
    """The largest shares, and one row for the rest, so that the rows add up to the whole."""
    entry, shown = state.entry, shares[: _MOST_ROWS + 1]
    total, has_both = entry.expected_latency or 1, entry.has_measured_times
    if entry.expected_latency - sum(share.latency for share in shown) > 1e-9 * total:
        shown = shown[:_MOST_ROWS]
        rest = entry.expected_latency - sum(share.latency for share in shown)
        shown.append(
            _Share("everything else", rest, max(entry.cost.latency - sum(share.price for share in shown), 0))
        )
    rows = (
        h.div(
            ".fv-share",
            row_action(share.action) if share.action else {},
            title=", ".join(filter(None, (share.label, share.detail))),
            data_cycles=repr(share.latency),
        )[
            h.span(".fv-grow")[share.label],
            bar(share.latency / total),
            h.span[time_text(share.latency, state.cost.hardware) if share.latency else "free"],
            has_both and h.span(".fv-faint")[time_text(share.price, state.cost.hardware)],
            h.span(".fv-faint")[
                "<1%" if 0 < share.latency < total / 200 else percent_text(share.latency / total)
            ],
        ]
        for share in shown
    )
    if not has_both:
        return h.div(data_chart=title)[h.h3[title], rows]
    columns = h.div(".fv-columns-of-times")[
        h.h3(".fv-grow")[title], h.small[time_word(entry)], h.small["predicted"]
    ]
    return h.div(".fv-with-prices", data_chart=title)[columns, rows]


def _next_steps(tab: Tab) -> h.Element:
    """While new steps are being sought, the last ones keep their places, but cannot be taken."""
    advice, run = tab.project.advice_for(tab.state), tab.project.runs.get("advice")
    shown = tab.project.advice[1].suggestions[:_MOST_STEPS] if tab.project.advice else ()
    if run and run.state is tab.state and run.job.error and not run.job.is_cancelled:
        status = f"This list is incomplete: {run.job.error}."
    elif advice is None:
        status = "" if shown else "Looking…"
    elif not advice.is_complete:
        status = f"Still looking. {extent_sentence(advice)}"
    else:
        status = "" if shown else f"{NO_STEP} Improve tries several at once."
    improvement, is_complete = tab.project.runs.get("improve"), advice is not None and advice.is_complete
    return h.section(data_section="steps", aria_busy=str(not is_complete).lower())[
        h.h2["Best next steps"],
        _eager_start(tab),
        [_step(tab, place, step, advice is not None) for place, step in enumerate(shown)],
        bool(status) and hint(status),
        not (improvement and improvement.is_under_way)
        and button(
            ["Improve: search for a faster schedule", key_hint("I")],
            send("improve"),
            "fv-wide",
            aria_label="Improve",
            title="Searches for a set time, so a second run may find more. Locked kernels stay as they are.",
        ),
    ]


def _eager_start(tab: Tab) -> h.Node:
    """A PyTorch model opens with one op in each kernel, which is not how PyTorch runs it."""
    state = tab.state
    if not (tab.graph.from_pytorch and state.entry.is_unfused and len(state.own) == 1):
        return None
    if (eager := state.fusers["eager"]).is_unfused or state.entry.has_measured_times:
        return None
    text = h.span(".fv-grow")[
        h.strong["Start from eager"],
        h.small["the kernels that PyTorch launches, in place of one for each op"],
    ]
    return button(
        [text, h.strong[latency_text(eager.cost)]], send("edit-schedule", source="eager"), "fv-option"
    )


def _step(tab: Tab, place: int, step: Suggestion, is_current: bool) -> h.Element:
    now = tab.state.cost
    # Blocks that were cut from a graph without modules mean nothing to the user unless they are drawn.
    is_place_known = tab.state.bench.scopes.has_names or tab.graph_view.fold == "modules"
    facts = [step.where if is_place_known else "", f"in {step.repeats} places" if step.repeats > 1 else ""]
    if tab.project.advice and tab.project.advice[1].overlaps(place):
        facts.append(OVERLAP)
    if not now.feasible:
        facts.append(fit_text(step.cost))
    change = signed(time_text(abs(step.saving), step.cost.hardware), -step.saving) if now.feasible else ""
    return button(
        [
            h.span(".fv-grow")[h.strong[step.title], h.small[", ".join(filter(None, facts))]],
            h.strong(class_="good" if step.saving > 0 else "bad")[change if is_current else "…"],
        ],
        send("take-step", change=tab.workspace.present.id, title=step.title, op=step.ops[0]),
        "fv-option first" if place == 0 else "fv-option",
        disabled=not is_current,
        data_saving=repr(step.saving) if is_current else None,
        data_points_at="\n".join(step.ops),
    )


def warnings(tab: Tab) -> h.Node:
    if not (texts := [*tab.graph.warnings, *tab.state.cost.warnings]):
        return None
    return h.details(".fv-warnings")[
        h.summary[count_text(len(texts), "warning")],
        (h.p[sentence(text)] for text in texts[:_MOST_WARNINGS]),
        len(texts) > _MOST_WARNINGS and hint(f"The first {_MOST_WARNINGS} are shown."),
    ]
