"""The Compare view: how good is my schedule, and what do the fusers do differently?"""

import re
from collections.abc import Sequence
from dataclasses import replace

import htpy as h

from fusionviz.analysis.accuracy import is_tie, tied_for_fastest
from fusionviz.analysis.comparison import Entry, listed, pinned_names
from fusionviz.analysis.difference import Part, differences, repeated_parts
from fusionviz.analysis.replay import groups_after
from fusionviz.edits import kernels_of
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import kernel_label
from fusionviz.render.compare.ranking import bound_text, comparison_row, free_text, latency_text
from fusionviz.render.graph.marks import Pane
from fusionviz.render.graph.titles import familiar_name, ops_title
from fusionviz.render.hardware.accuracy import margin_text, tie_sentence
from fusionviz.render.labels import with_labels
from fusionviz.render.units import count_text, sentence, short_name, signed, time_text
from fusionviz.ui.elements import bar, button, hint, row_action, select, send, table, tabs
from fusionviz.ui.views.explore import found_ops
from fusionviz.ui.views.fuser import fuser_panel
from fusionviz.ui.views.inspector import why_not
from fusionviz.ui.views.scene import Scene
from fusionviz.ui.views.stage import progress
from fusionviz.workspace.editing import Selection
from fusionviz.workspace.tab import Tab

_PAGES = {"differences": "Differences", "replay": "Replay", "options": "About the fuser"}
_SEARCH_NOTE = " Without a proof, the search stops at a time limit, so its result varies from run to run."
_TIE = "That is a tie: they are closer than the model can tell."
_PINNED = "It stands above the ranking, since it is how PyTorch runs the model today."
_MOST_PARTS = 60

Side = tuple[str, Entry]


def compare_scene(tab: Tab) -> Scene:
    sides, page = tab.compared(), tab.choices.compare
    scene = _replay(tab, sides[1]) if page == "replay" else _side_by_side(tab, sides)
    details = fuser_panel(tab) if page == "options" else scene.panel
    panel = found_ops(tab) if tab.choices.query else [tabs("Comparison", "compare", _PAGES, page), details]
    return replace(scene, panel=panel, ranking=[_ranking(tab, sides[1][0]), _pickers(tab, sides, page)])


def _ranking(tab: Tab, shown: str) -> h.Node:
    state, entries = tab.state, tab.state.entries
    names, slowest = listed(entries), max(entry.cost.latency for entry in entries.values()) or 1
    costs = {name: entry.cost for name, entry in entries.items()}
    tied = tied_for_fastest(tab.graph, costs) if state.project.hardware.fit else []
    pinned = pinned_names(entries)

    def row(name: str) -> dict[str, h.Node]:
        entry, own = entries[name], state.own_name(entries[name])
        _, *figures = comparison_row(name, entries).items()
        notes = {"latency": margin_text(entry.expected_error), "kernels": free_text(entry.cost)}
        remark = "yours" if own else "options changed" if state.project.fuser_options.get(name) else ""
        tie = "tied" if len(tied) > 1 and name in tied else ""
        remark = ", ".join(filter(None, (remark, "stopped early" if entry.was_stopped else "", tie)))
        edit = entry is not state.entry and button(
            "Edit" if own else "Edit a copy",
            send("edit-schedule", source=name),
            aria_label=f"Edit {name}" if own else f"Edit a copy of {name}",
        )
        return {
            "schedule": h.span(class_={"fv-shown": name == shown})[
                name,
                remark and h.small[remark],
                name in pinned and h.small(".fv-pinned", title=_PINNED)["pinned"],
            ],
            "": entry.cost.feasible and bar(entry.cost.latency / slowest),
            **{key: [text, notes.get(key) and h.small[notes[key]]] for key, text in figures},
            " ": [entry.was_stopped and _rerun(name), edit],
        }

    actions = [send("compare-with", value=name) for name in names]
    jobs, pending = state.bench.runs.jobs, state.pending_fusers
    failures = state.bench.runs.failures(state.project.fuser_options)
    problems = [
        f"{name}: {text}."
        for name, entry in state.fusers.items()
        if entry.fusion and not entry.was_stopped
        for text in entry.fusion.warnings
    ]
    return [
        table(
            list(map(row, names)),
            next(at for at, name in enumerate(names) if entries[name] is state.entry),
            actions,
        ),
        hint(tie_sentence(tied)),
        tab.graph.profile is not None and hint("These are all prices, so that like stands beside like."),
        bool(pending)
        and h.div(".fv-line")[
            hint(f"Still to come: {', '.join(pending)}."),
            [progress(tab, "fusers", job) for job in jobs if job.keeps_best],
        ],
        [h.p(".fv-problem")[sentence(text), " ", _rerun(name)] for name, text in failures.items()],
        [h.p(".fv-problem")[text] for text in problems],
    ]


def _rerun(fuser: str) -> h.Element:
    return button("Run again", send("rerun-fuser", fuser=fuser), aria_label=f"Run {fuser} again")


def _pickers(tab: Tab, sides: Sequence[Side], page: str) -> h.Element:
    options = {name: f"{name}: {latency_text(entry.cost)}" for name, entry in tab.state.entries.items()}
    pickers = [
        select(side.capitalize(), options, name, **send("compare-with", side=side))
        for side, (name, _) in zip(("left", "right"), sides, strict=True)
    ]
    return h.div(".fv-pickers")[[h.div[each] for each in pickers[page == "replay" :]]]


def _gap_text(cycles: float, hardware: Hardware) -> str:
    return signed(time_text(abs(cycles), hardware), cycles) if cycles else "level"


def _side_by_side(tab: Tab, sides: Sequence[Side]) -> Scene:
    """Ops on which the two schedules agree are faded, and each part that differs shows its gap."""
    (_, left), (right_name, right) = sides
    graph, hardware, key = tab.graph, left.cost.hardware, (tab.state, left.flow, right.flow)
    parts = tab.memo("differences", key, lambda: differences(left, right))
    groups = tab.memo("repeated differences", key, lambda: repeated_parts(graph, parts))
    both_fit = left.cost.feasible and right.cost.feasible

    def panes() -> list[Pane]:
        faded = graph.op.keys() - {name for part in parts for name in part.ops}
        notes = {part.ops[-1]: _gap_text(part.gap, hardware) for part in parts if part.gap and both_fit}
        drawn = {node.ops[0] for node in tab.graph_view.drawing(tab.state).nodes if node.key is None}
        notes = {name: note for name, note in notes.items() if name in drawn}
        return [Pane.of(left, faded=faded, notes=notes), Pane.of(right, faded=faded)]

    rows = [_difference_row(tab, group, both_fit) for group in groups[:_MOST_PARTS]]
    if rest := [part for group in groups[_MOST_PARTS:] for part in group]:
        figure = both_fit and _gap_text(sum(part.gap for part in rest), hardware)
        rows.append(h.div(".fv-row")[h.span(".fv-grow")[count_text(len(rest), "smaller part")], figure])
    gap = left.cost.latency - right.cost.latency
    panel = h.section[
        h.h2[_headline(sides)],
        bool(gap) and is_tie(graph, left.cost, right.cost) and h.p(".fv-verdict")[_TIE],
        _adoptions(tab, sides),
        why_not(tab, is_open=True),
        hint(
            f"These parts {'add up to the difference' if both_fit else 'differ'}. "
            "Click one to see it in both pictures. Select two ops to ask each fuser about them."
            if parts
            else "The two schedules are the same."
        ),
        h.div[rows],
        (bound := bound_text(right)) and hint(f"About {right_name}: {bound}", _SEARCH_NOTE),
    ]
    return Scene(panes, key, panel)


def _headline(sides: Sequence[Side]) -> str:
    """A schedule that does not fit cannot run, so it is neither faster nor slower than the other."""
    (left_name, left), (right_name, right) = sides
    if unfit := list(dict.fromkeys(f"“{name}”" for name, entry in sides if not entry.cost.feasible)):
        return f"{' and '.join(unfit)} {'do' if unfit[1:] else 'does'} not fit"
    if not (gap := left.cost.latency - right.cost.latency):
        return f"“{left_name}” is level with “{right_name}”"
    amount = f"{time_text(abs(gap), left.cost.hardware)} {'more' if gap > 0 else 'less'}"
    return f"“{left_name}” takes {amount} than “{right_name}”"


def _difference_row(tab: Tab, repeats: Sequence[Part], shows_gap: bool) -> h.Element:
    """One row for a difference and its repeats in other layers. A click shows the first."""
    first, gap, graph = repeats[0], sum(part.gap for part in repeats), tab.graph
    main = familiar_name(max(map(graph.op.__getitem__, first.ops), key=lambda op: op.work))
    place = short_name(re.sub(r"\d+", "*", main) if repeats[1:] else main, 30)
    facts = [
        f"{count_text(len(first.left), 'kernel')} against {len(first.right)}"
        if first.cause == "grouping"
        else f"another {first.cause}",
        f"at {place} × {len(repeats):,}" if repeats[1:] else f"at {place}",
    ]
    return h.div(
        ".fv-row.fv-wraps",
        row_action(send("show", Selection(first.ops))),
        data_gap=repr(gap),
        aria_current=str(tab.selection.ops == first.ops).lower(),
    )[
        h.span(".fv-grow")[ops_title(tab.graph, first.ops), h.small[", ".join(facts)]],
        shows_gap and h.span(class_="bad" if gap > 0 else "good")[_gap_text(gap, tab.state.project.hardware)],
    ]


def _adoptions(tab: Tab, sides: Sequence[Side]) -> h.Node:
    """A selected kernel can be copied into the other side, if that is one of the user's own schedules."""
    return [
        button(
            f"Adopt {kernel_label(index)} of {name} into {into}",
            send("adopt", source=name, kernel=index, into=into),
            "fv-wide",
        )
        for (name, entry), (_, other) in (sides, sides[::-1])
        if (into := tab.state.own_name(other)) and entry is not other and tab.selection.ops
        for index in kernels_of(entry.schedule, tab.selection.ops)[:3]
        if entry.schedule.kernels[index] not in other.schedule.kernels
    ]


def _replay(tab: Tab, side: Side) -> Scene:
    name, entry = side
    graph, decisions = tab.graph, entry.fusion.decisions if entry.fusion else ()
    if not decisions:
        text = f"“{name}” made no decisions to replay. Click a fuser in the table."
        return Scene(lambda: [Pane.of(entry)], entry.flow, hint(text))
    played = min(tab.choices.replay_step, len(decisions))
    last = decisions[played - 1] if played else None
    ops = [op for op in (*last.left, *last.right) if op in graph.op] if last else []

    def panes() -> list[Pane]:
        pane = Pane.of(entry) if played == len(decisions) else Pane(groups_after(graph, decisions[:played]))
        if last is None or last.queue is None:
            return [pane]
        seen = {op for earlier in decisions[:played] if earlier.taken is None for op in earlier.left}
        return [replace(pane, faded=graph.op.keys() - seen, notes=dict.fromkeys(last.queue, "queued"))]

    outcomes = {True: "Fused: ", False: "Not fused: ", None: ""}
    slider = h.input(
        send("choose-value", name="replay_step"),
        type="range",
        min=0,
        max=len(decisions),
        value=played,
        aria_label="Decisions made",
    )
    nearby = (
        h.div(
            ".fv-row.fv-wraps",
            row_action(send("choose", replay_step=at + 1)),
            aria_current=str(at == played - 1).lower(),
        )[
            h.span(".fv-faint")[f"{at + 1:,}"],
            h.span(".fv-grow")[outcomes[decisions[at].taken], with_labels(decisions[at].reason)],
        ]
        for at in range(max(played - 4, 0), min(max(played + 4, 8), len(decisions)))
    )
    panel = h.section[
        h.header[h.h2(".fv-grow")[name], f"{played:,} of {len(decisions):,}"],
        h.div(".fv-line")[
            button("Previous", send("choose", replay_step=played - 1), disabled=played == 0),
            slider,
            button("Next", send("choose", replay_step=played + 1), disabled=played == len(decisions)),
        ],
        h.p(".fv-verdict")[
            f"{outcomes[last.taken]}{with_labels(last.reason)}."
            if last
            else "Every op starts in a kernel of its own."
        ],
        last is not None
        and last.queue is not None
        and h.p[
            f"In the queue: {count_text(len(last.queue), 'op')}. ", ", ".join(map(short_name, last.queue))
        ],
        h.div[h.h3["Decisions"], nearby],
    ]
    return Scene(panes, (entry.flow, played), panel, marked=ops)
