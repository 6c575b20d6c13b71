"""Step mode: a schedule is built one op at a time, in the Explore view's place."""

import htpy as h

from fusionviz.analysis.comparison import price_entry
from fusionviz.cost.candidates import SQUARE_TILES
from fusionviz.episode import Episode
from fusionviz.render.explore.totals import step_totals
from fusionviz.render.graph.marks import Pane
from fusionviz.render.units import bytes_text, count_text, short_name
from fusionviz.ui.elements import button, download, hint, segments, send, toggle
from fusionviz.ui.views.scene import Scene
from fusionviz.workspace.commands.step_mode import next_action
from fusionviz.workspace.tab import Tab

_MOST_TENSORS = 60


def step_scene(tab: Tab) -> Scene:
    steps, bench = tab.project.steps, tab.state.bench
    episode = steps.episode(bench)
    seen, to_come = episode.observation, episode.order[len(episode.actions) :]

    def panes() -> list[Pane]:
        entry = price_entry(bench.model, episode.schedule)
        return [Pane.of(entry, faded=set(to_come[1:]), notes=dict.fromkeys(to_come[:1], "next"))]

    dropped = len(steps.actions) - len(episode.actions)
    title = "Done" if seen.next_op is None else f"Next: {short_name(seen.next_op, 30)}"
    panel = h.section[
        h.header[h.h2(".fv-grow")[title], button("Leave step mode", send("step-mode", on=False))],
        not seen.cost.feasible
        and h.p(".fv-problem")["A kernel does not fit in fast memory, so this scores 0."],
        dropped > 0
        and h.p(".fv-problem")[
            f"The last {count_text(dropped, 'step')} cannot be taken on this device, but are kept."
        ],
        h.p["The score is greedy's latency ÷ yours, so above 1 is a win."]
        if seen.done
        else _choices(tab, episode),
        bool(episode.actions)
        and h.div(".fv-line.fv-wraps")[
            button("Step back", send("step-back")),
            button("Start again", send("restart-steps")),
            button("Keep as a schedule", send("keep-steps"), "fv-primary" if seen.done else ""),
            download("actions", "actions.json"),
        ],
        not seen.done and _needed_tensors(episode),
        hint("An action list that is opened now plays here."),
    ]
    return Scene(panes, (bench, episode.actions), panel, totals=step_totals(episode), marked=to_come[:1])


def _choices(tab: Tab, episode: Episode) -> h.Node:
    fuses, retainable, retained = next_action(tab)
    places = [
        toggle("A new kernel", send("choose", step_fuses=False), not fuses),
        toggle("The open kernel", send("choose", step_fuses=True), fuses, disabled=not episode.actions),
    ]
    tiles = [
        toggle(str(size or "Auto"), send("choose", step_tile=size), size == tab.choices.step_tile)
        for size in (*SQUARE_TILES, None)
    ]
    tensors = [
        toggle(
            short_name(name),
            send("choose", step_retains=sorted(set(retained) ^ {name})),
            name in retained,
            aria_label=f"Retain {name}",
        )
        for name in retainable
    ]
    return [
        h.div(".fv-line")[h.span(".fv-faint")["Put it in"], segments("Kernel", places)],
        h.div(".fv-line")[h.span(".fv-faint")["Tile"], segments("Tile", tiles)],
        bool(tensors)
        and h.div(".fv-line.fv-wraps")[h.span(".fv-faint")["Then keep in fast memory"], tensors],
        hint("A kernel's last step sets its tile and what it retains."),
        button("Take this step", send("step"), "fv-primary fv-wide"),
    ]


def _needed_tensors(episode: Episode) -> h.Element:
    seen = episode.observation

    def place(name: str) -> str:
        if name in seen.resident:
            return "in fast memory"
        return "from the open kernel" if name in seen.open_kernel else "in slow memory"

    uses = sorted(seen.remaining_uses.items(), key=lambda item: item[0] not in seen.resident)
    rows = (
        h.div(".fv-row")[
            h.span(".fv-grow")[
                short_name(name, 30),
                h.small[f"{bytes_text(episode.graph.tensor[name].nbytes)}, {place(name)}"],
            ],
            h.span(class_={"good": name in seen.resident})[f"{count_text(left, 'use')} left"],
        ]
        for name, left in uses[:_MOST_TENSORS]
    )
    return h.div[h.h3["Tensors that are still needed"], rows]
