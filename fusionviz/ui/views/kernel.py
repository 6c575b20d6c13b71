"""The inspector of one kernel: its price, its tile, what is in memory while it runs, and its code."""

from collections.abc import Callable

import htpy as h

from fusionviz.analysis.accuracy import kernel_error
from fusionviz.cost.results import KernelCost
from fusionviz.ir.definition import Family
from fusionviz.ir.schedule import kernel_label
from fusionviz.ir.tensor import Shape
from fusionviz.render import palette
from fusionviz.render.explore.inspector import TensorRow, tensor_rows, tiling_text, verdict, work_text
from fusionviz.render.explore.tile_map import tile_grid
from fusionviz.render.explore.timeline import limited_memories, memory_contents
from fusionviz.render.graph.titles import ops_title
from fusionviz.render.hardware.accuracy import error_sentence, lower_bound_sentence, margin_text
from fusionviz.render.units import (
    bytes_text,
    count_text,
    excess_text,
    loops_text,
    shape_text,
    short_name,
    time_text,
)
from fusionviz.ui.elements import (
    bar,
    button,
    cached,
    hint,
    row_action,
    send,
    table,
    tabs,
)
from fusionviz.ui.views.code import code_page
from fusionviz.ui.views.gpu_timings import measured_note
from fusionviz.ui.views.profile import measured_time
from fusionviz.ui.views.tile_form import loop_controls
from fusionviz.workspace.editing import Selection
from fusionviz.workspace.tab import Tab

_MOST_RECORDED_TENSORS = 10
_HOTTEST = 8
"""In the heat map, this many times the best latency gets the hottest colour."""


def panel_header(chip: str | None, title: str, figure: h.Node) -> h.Element:
    close = button(
        "×", {"data-do": "deselect"}, "fv-plain", aria_label="Clear the selection", title="Back (Esc)"
    )
    return h.header[
        chip and h.span(".fv-chip")[chip], h.h2(".fv-grow", title=title)[title], h.strong[figure], close
    ]


def kernel_panel(tab: Tab, index: int) -> h.Element:
    kernel, priced = tab.state.flow.kernels[index], tab.state.cost.kernels[index]
    hardware, page = tab.state.project.hardware, tab.choices.inspector
    title = kernel.name or ops_title(tab.graph, kernel.ops)
    margin = margin_text(kernel_error(tab.graph, priced, hardware))
    return h.section[
        panel_header(
            kernel_label(index),
            title,
            [time_text(priced.latency, hardware), margin and h.span(".fv-faint")[f" {margin}"]],
        ),
        h.p(".fv-verdict.fv-steady")[
            not priced.fits and h.span(".fv-problem")[f"Does not fit: {excess_text(priced)}. "],
            verdict(tab.graph, priced, hardware),
        ],
        measured_time(tab, index),
        kernel.locked and hint("Locked: its ops stay together, and Improve leaves it as it is."),
        tabs("Inspector", "inspector", {name: title for name, (title, _) in PAGES.items()}, page),
        cached(
            tab,
            "inspector",
            (tab.state, index, page, tab.choices.language, tab.problem and tab.problem[1].message),
            lambda: PAGES[page][1](tab, index),
        ),
    ]


def _is_tiled(tab: Tab, priced: KernelCost) -> bool:
    return not priced.is_free and tab.graph.op[priced.ops[0]].family is not Family.OPAQUE


def _summary(tab: Tab, index: int) -> h.Node:
    priced, hardware = tab.state.cost.kernels[index], tab.state.project.hardware
    time_rows = [
        h.div(".fv-share", data_part=str(part), data_cycles=repr(time))[
            h.span(".fv-grow")[str(part)],
            bar(time / priced.latency, palette.TIME_PARTS[part]),
            h.span[time_text(time, hardware)],
        ]
        for part, time in priced.time_parts.items()
    ]
    meters = [
        _meter(title, used, capacity)
        for title, capacity, tensors in limited_memories(tab.state.entry, index)
        if capacity and (used := sum(size for *_, size in tensors))
    ]
    return [
        h.div(".fv-times")[time_rows],
        bool(priced.latency) and hint(work_text(priced, hardware)),
        hint(lower_bound_sentence(tab.graph, priced.ops)),
        measured_note(tab, index),
        _is_tiled(tab, priced) and _loops(tab, index),
        meters,
        table([_tensor_cells(tab, row) for row in tensor_rows(tab.state.entry, index)]),
        hint(error_sentence(kernel_error(tab.graph, priced, hardware), hardware)),
    ]


def _loops(tab: Tab, index: int) -> h.Node:
    if not tab.is_read_only:
        return loop_controls(tab, index)
    priced = tab.state.cost.kernels[index]
    return h.p(data_loops=True)[
        h.strong[f"Tile {shape_text(priced.tile)}, {loops_text(priced)}"],
        h.small[tiling_text(priced, tab.state.project.hardware)],
    ]


def _meter(title: str, used: int, capacity: int) -> h.Element:
    return h.div(".fv-meter")[
        h.div(".fv-line")[
            h.span(".fv-grow.fv-faint")[title], f"{bytes_text(used)} of {bytes_text(capacity)}"
        ],
        bar(used / capacity, palette.OVER_CAPACITY if used > capacity else None),
    ]


def _tensor_name(tab: Tab, name: str, most: int = 18) -> h.Element:
    tensor = tab.graph.tensor[name]
    return h.span(title=f"{name}\n{shape_text(tensor.shape)} {tensor.dtype}")[short_name(name, most)]


def _tensor_cells(tab: Tab, row: TensorRow) -> dict[str, h.Node]:
    retain = button(
        "",
        send("keep", name=row.name, on=not row.is_retained),
        "fv-check",
        role="checkbox",
        aria_checked=str(row.is_retained).lower(),
        aria_label=f"Retain {row.name}",
        title="Keep it in fast memory after this kernel",
    )
    name = _tensor_name(tab, row.name)
    cells: dict[str, h.Node] = {
        "tensor": h.strong[name] if row.is_result else name,
        "traffic": h.span(".fv-wraps")[row.traffic],
        "space": row.space,
    }
    return cells if tab.is_read_only else cells | {"retain": row.can_retain and retain}


def _heat_map(tab: Tab, index: int) -> h.Node:
    state, now = tab.state, tab.state.cost.kernels[index]
    if not (_is_tiled(tab, now) and now.tile):
        return hint("This kernel has no tile to choose.")
    grid = tile_grid(state.bench.model, state.entry, index)
    order = state.flow.kernels[index].order if isinstance(now.order, str) else None
    fitting = [cost for row in grid for _, cost in row if cost and cost.fits]
    best = min((cost.latency for cost in fitting), default=0)
    best_tiles = [shape_text(cost.tile) for cost in fitting if cost.latency == best]

    def cell(tile: Shape, cost: KernelCost | None) -> h.Node:
        if cost is None:
            return None
        ratio = cost.latency / best if best else 1
        title = f"Tile {shape_text(tile)}: {time_text(cost.latency, state.cost.hardware)}"
        title += "" if cost.fits else f", {excess_text(cost)}"
        choice = now.choice._replace(tile=tile, order=order)
        return h.button(
            {"disabled": True}
            if tab.is_read_only
            else send("loops", Selection(now.ops, index), **choice._asdict()),
            title=title,
            aria_label=title,
            aria_pressed=str(tile == now.tile).lower(),
            class_={"unfit": not cost.fits},
            style=cost.fits and f"background:{palette.heat(max(ratio - 1, 0) / (_HOTTEST - 1))}",
        )[_ratio_text(ratio) if cost.fits else None]

    return [
        h.h3["Latency ÷ the best, by the tile's rows and columns"],
        h.table(".fv-tile-map")[
            h.tr[h.th, [h.th[tile[-1]] for tile, _ in grid[0]]],
            [h.tr[h.th[(1, *row[0][0])[-2]], [h.td[cell(*each)] for each in row]] for row in grid],
        ],
        h.p[
            f"The best is {' or '.join(best_tiles[:3])}, at {time_text(best, state.cost.hardware)}."
            if best_tiles
            else "None of these tiles fits."
        ],
        hint(
            not tab.is_read_only and "Click a tile to apply it. ",
            f"Grey does not fit. The rest stays: {loops_text(now)}.",
        ),
        not tab.is_read_only and button("Play it tile by tile", send("choose", dock="player"), "fv-wide"),
    ]


def _ratio_text(ratio: float) -> str:
    """Many tiles are near the best, and a second decimal tells them apart."""
    return "best" if ratio == 1 else f"{ratio:.{2 if ratio < 1.095 else 1 if ratio < 9.95 else 0}f}"


def _memory(tab: Tab, index: int) -> h.Node:
    home, sections, most = tab.state.flow.home, [], _MOST_RECORDED_TENSORS if tab.is_read_only else None
    for title, capacity, tensors in memory_contents(tab.state.entry, index):
        used = sum(size for _, _, size in tensors)
        rows = [
            h.div(
                ".fv-row",
                row_action(send("show-kernel", index=home[name])) if name in home else {},
                data_tensor_bytes=size,
            )[h.span(".fv-grow")[_tensor_name(tab, name, 22)], h.span(".fv-faint")[why], bytes_text(size)]
            for name, why, size in tensors[:most]
        ]
        if rest := [size for *_, size in tensors[len(rows) :]]:
            others = h.span(".fv-grow")[count_text(len(rest), "other tensor")]
            rows.append(h.div(".fv-row", data_tensor_bytes=sum(rest))[others, bytes_text(sum(rest))])
        amount = bytes_text(used) + (f" of {bytes_text(capacity)}" if capacity else "")
        heading = h.h3(".fv-line")[h.span(".fv-grow")[title], amount]
        sections.append(h.div(data_memory=title)[heading, rows or hint("Nothing is held here.")])
    return sections


PAGES: dict[str, tuple[str, Callable[[Tab, int], h.Node]]] = {
    "kernel": ("Kernel", _summary),
    "tiles": ("Tiles", _heat_map),
    "memory": ("Memory", _memory),
    "loops": ("Code", code_page),
}
"""The inspector's tabs, each with its title."""
