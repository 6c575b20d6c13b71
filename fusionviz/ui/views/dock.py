"""Below the graph: the kernel table or the tile player. The browser draws the timeline there by itself."""

import htpy as h
from markupsafe import Markup

from fusionviz.execute.playback import Playback, play
from fusionviz.ir.errors import RunError
from fusionviz.ir.schedule import kernel_label
from fusionviz.render.export.player import step_html
from fusionviz.render.table import table_rows
from fusionviz.ui.elements import button, hint, row_action, send
from fusionviz.workspace.tab import Tab

_MORE_ROWS = 200


def dock(tab: Tab) -> h.Node:
    if tab.choices.dock == "timeline":
        return None
    back = button("×", send("choose", dock="timeline"), "fv-plain", aria_label="Back to the timeline")
    return [back, tile_player(tab) if tab.choices.dock == "player" else kernel_table(tab)]


def kernel_table(tab: Tab) -> h.Node:
    state, choices, selected = tab.state, tab.choices, tab.selected_kernels()
    expected = state.entry.expected_latencies if state.entry.has_measured_times else ()
    rows = tab.memo("table", state, lambda: table_rows(state.project.schedule, state.cost, expected))
    order = next((title for title in rows[0] if title.startswith(choices.table_order)), "Kernel")
    shown = sorted(rows, key=lambda row: row[order], reverse=not choices.table_is_ascending)[
        : choices.table_rows
    ]

    def heading(title: str) -> h.Element:
        if tab.is_read_only:
            return h.th[title]
        is_ascending = not choices.table_is_ascending if title == order else title == "Kernel"
        action = send("choose", table_order=title.partition(" (")[0], table_is_ascending=is_ascending)
        direction = "ascending" if choices.table_is_ascending else "descending"
        return h.th(aria_sort=direction if title == order else None)[button(title, action, "fv-link")]

    def cell(title: str, value: object) -> h.Element:
        text = f"K{value}" if title == "Kernel" else value if isinstance(value, str) else f"{value:,}"
        return h.td(title=text if title == "Ops" else None)[text]

    body = (
        h.tr(
            row_action(send("show-kernel", index=row["Kernel"] - 1)),
            class_={"active": row["Kernel"] - 1 in selected},
        )[(cell(*each) for each in row.items())]
        for row in shown
    )
    more = send("choose", table_rows=choices.table_rows + _MORE_ROWS)
    return h.div(".fv-table.fv-kernel-table")[
        h.table[h.thead[h.tr[map(heading, rows[0])]], h.tbody[body]],
        len(shown) < len(rows)
        and button(f"{len(shown):,} of {len(rows):,} kernels. Show more", more, "fv-link"),
    ]


def tile_player(tab: Tab) -> h.Node:
    """Steps through the selected kernel, or else the slowest."""
    state, index = tab.state, tab.studied_kernel()

    def record() -> Playback | str:
        tab.choices.tile_step = 0
        try:
            return play(state.project.graph, state.project.schedule, state.cost, index)
        except RunError as error:
            return f"{kernel_label(index)} cannot be played: {error}."

    if isinstance(playback := tab.memo("playback", (state, index), record), str):
        return hint(playback)
    last = len(playback.steps) - 1
    at = min(tab.choices.tile_step, last)
    slider = h.input(
        send("choose-value", name="tile_step"),
        type="range",
        min=0,
        max=last,
        value=at,
        aria_label="Step of the kernel",
    )
    return [
        h.div(".fv-line.fv-transport")[
            h.h3[f"Tile player: {kernel_label(index)}"],
            button("Back", send("choose", tile_step=at - 1), disabled=at == 0),
            button(h.span(data_owned=True)["Play"], {"data-do": "play"}, disabled=last == 0),
            button("Step", send("choose", tile_step=at + 1), disabled=at == last, data_next_step=True),
            last > 0 and slider,
        ],
        Markup(step_html(state.project.graph, state.cost.kernels[index], playback, at)),
    ]
