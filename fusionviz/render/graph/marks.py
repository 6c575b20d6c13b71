"""What a schedule adds to the laid-out graph: kernels, colours, figures and notes."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from fusionviz.analysis.breakdown import Breakdown
from fusionviz.analysis.comparison import Entry
from fusionviz.analysis.measured import slowness
from fusionviz.edits import EdgeRoute, edge_route
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import Kernel, kernel_label
from fusionviz.render import palette
from fusionviz.render.graph.folding import Node
from fusionviz.render.graph.layout import Link, card_rows
from fusionviz.render.units import (
    bytes_text,
    count_text,
    percent_text,
    rounded_text,
    shape_text,
    time_text,
    time_unit,
)

COLOURINGS = {"latency": "Latency", "bytes": "Bytes moved", "bound": "What bounds it", "kernel": "Kernel"}


@dataclass(frozen=True)
class Pane:
    """What one picture of the graph shows."""

    groups: Sequence[Sequence[str]]
    entry: Entry | None = None
    """None for groups that are not a schedule yet, as in the middle of a replay."""
    faded: Collection[str] = frozenset()
    notes: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, entry: Entry, **more: Any) -> "Pane":
        return cls([kernel.ops for kernel in entry.cost.kernels], entry, **more)


class _Paint(NamedTuple):
    """A colour and a figure for each box, and for each card the share and the figure of each of its rows."""

    colours: list[str]
    figures: list[str]
    rows: dict[int, list[tuple[float, str]]]


def pane_marks(
    graph: Graph,
    pane: Pane,
    breakdown: Breakdown | None,
    nodes: Sequence[Node],
    edges: Sequence[Link],
    colouring: str,
) -> dict[str, Any]:
    """Each list has an item for every box or edge. What few boxes have is keyed by the box's number."""
    entry = pane.entry
    home = entry.flow.home if entry else {name: at for at, ops in enumerate(pane.groups) for name in ops}
    cards = {
        at: set(map(home.__getitem__, node.ops)) for at, node in enumerate(nodes) if node.key is not None
    }
    kernels = [None if len(cards.get(at, ())) > 1 else home[node.ops[0]] for at, node in enumerate(nodes)]
    if entry and breakdown and colouring != "kernel":
        paint = _paint_by_cost(entry, breakdown, nodes, colouring)
    else:
        colours = palette.kernel_colours(graph, pane.groups)
        by_box = [
            palette.NEUTRAL if at is None or len(pane.groups[at]) < 2 else colours[at] for at in kernels
        ]
        paint = _Paint(by_box, [""] * len(nodes), {})
        if entry and breakdown:
            paint = _paint_by_cost(entry, breakdown, nodes, "latency")._replace(colours=by_box)

    def passage_of(tensor: str, reader: str) -> EdgeRoute:
        if entry is not None:
            return edge_route(entry.flow, tensor, home[reader])
        return EdgeRoute.FUSED if home.get(tensor) == home[reader] else EdgeRoute.SPILL

    return {
        **paint._asdict(),
        **_remarks(graph, pane, nodes),
        "kernels": kernels,
        "counts": {at: count_text(len(own), "kernel") for at, own in cards.items() if len(own) > 1},
        "passages": [passage_of(*link) for link in edges],
    }


def _paint_by_cost(entry: Entry, breakdown: Breakdown, nodes: Sequence[Node], colouring: str) -> _Paint:
    """An op shows its kernel's amount, and a card the sum of its ops' shares.

    The hottest colour is the costliest kernel's among ops, and the costliest card's among cards.
    """
    cost, position, home = entry.cost, entry.flow.graph.position, entry.flow.home
    wording: Callable[[float], str] = cache(partial(time_text, hardware=cost.hardware))
    by_kernel, by_op = breakdown.latencies, breakdown.op_latencies
    if colouring == "bytes":
        wording, by_kernel = cache(bytes_text), np.array([each.bytes_moved for each in cost.kernels], float)
        by_op = breakdown.shared_among_ops(by_kernel)
    amounts = by_kernel[[home[node.ops[0]] for node in nodes]]
    cards = {
        at: node.module.positions if node.module else [position[name] for name in node.ops]
        for at, node in enumerate(nodes)
        if node.key is not None
    }
    is_card = np.zeros(len(nodes), bool)
    for at, positions in cards.items():
        amounts[at], is_card[at] = by_op[positions].sum(), True
    scales = np.where(is_card, amounts[is_card].max(initial=0), by_kernel.max())
    # The power spreads the many small amounts over more of the colours.
    levels = np.rint((amounts / np.maximum(scales, 1e-300)) ** 0.75 * (len(palette.COSTS) - 1)).astype(int)
    colours = [palette.COSTS[level] for level in levels.tolist()]
    figures = [wording(amount) if amount else "free" for amount in amounts.tolist()]
    if colouring == "latency" and entry.has_measured_times:
        prices = breakdown.prices[[home[node.ops[0]] for node in nodes]]
        for at, positions in cards.items():
            prices[at] = breakdown.op_prices[positions].sum()
        for at in np.flatnonzero(prices != amounts).tolist():
            figures[at] = _both_times(amounts[at], prices[at], cost.hardware)
    if colouring == "bytes":
        figures = list(map(wording, amounts.tolist()))
    if colouring == "bound":
        figures = [cost.kernels[home[node.ops[0]]].bound for node in nodes]
        for at, positions in cards.items():
            times = dict.fromkeys(palette.TIME_PARTS, 0.0)
            for index, time in zip(breakdown.kernel_of[positions], by_op[positions], strict=True):
                times[cost.kernels[index].bound] += time
            figures[at] = max(times, key=times.__getitem__)
        colours = [palette.TIME_PARTS[bound] for bound in figures]
    rows = {}
    for at in cards:
        parts = [float(by_op[module.positions].sum()) for module in card_rows(nodes[at])]
        rows[at] = [(round(part / (amounts[at] or 1), 3), wording(part)) for part in parts]
        if colouring != "bound":
            figures[at] += f" · {percent_text(amounts[at] / (by_kernel.sum() or 1))}"
    return _Paint(colours, figures, rows)


def _both_times(measured: float, price: float, hardware: Hardware) -> str:
    cycles, unit = time_unit(measured, hardware)
    return f"{rounded_text(measured / cycles, 3)} / {rounded_text(price / cycles, 3)} {unit}"


def _shows_tile(kernel: Kernel) -> bool:
    """A tile is shown if the kernel is fused or the user chose it. A library's tile is only a guess."""
    return not kernel.stock and (len(kernel.ops) > 1 or not (kernel.tile is None or kernel.tuned))


def _remarks(graph: Graph, pane: Pane, nodes: Sequence[Node]) -> dict[str, Any]:
    """The words under each box, and the boxes that do not fit, are retained, are recomputed or are faded."""
    over, locked, retained = set[str](), set[str](), set[str]()
    copies: dict[str, list[int]] = {}
    slow: dict[str, str] = {}
    tiles: dict[str, str] = {}
    last = set[str]()
    if (entry := pane.entry) is not None:
        over = {name for kernel in entry.cost.kernels if kernel.excess_bytes for name in kernel.ops}
        locked = {name for kernel in entry.flow.kernels if kernel.locked for name in kernel.ops}
        retained = set(entry.flow.live_ranges)
        for index, kernel in enumerate(entry.cost.kernels):
            for name in kernel.copies:
                copies.setdefault(name, []).append(index)
            own = [name for name in kernel.ops if name not in kernel.copies]
            last.update(own[-1:])
            if own and kernel.tile and not kernel.is_free and _shows_tile(entry.flow.kernels[index]):
                tiles[own[0]] = f"tile {shape_text(kernel.tile)}"
            if entry.has_measured_times and (found := slowness(graph, entry.cost.hardware, kernel)):
                slow[kernel.ops[-1]] = f"slow: could be {time_text(found.good, entry.cost.hardware)}"
    remarkable = over | locked | retained | graph.output_set | copies.keys() | pane.notes.keys() | slow.keys()
    remarkable |= tiles.keys()
    noted = {at: node for at, node in enumerate(nodes) if not remarkable.isdisjoint(node.ops)}
    ops = {at: node.ops[0] for at, node in noted.items() if node.key is None}

    def note(at: int, node: Node) -> str:
        also_in = ", ".join(map(kernel_label, copies.get(ops.get(at, ""), ())))
        words = {
            tiles.get(ops.get(at, ""), ""): ops.get(at) in tiles,
            "does not fit": not over.isdisjoint(node.ops) and (at not in ops or ops[at] in last),
            slow.get(ops.get(at, ""), ""): ops.get(at) in slow,
            "locked": locked.issuperset(node.ops),
            "retained": ops.get(at) in retained,
            f"also in {also_in}": also_in,
            "output": not graph.output_set.isdisjoint(node.ops),
        }
        given = [pane.notes[name] for name in node.ops if name in pane.notes][:1]
        return " · ".join([*given, *(word for word, applies in words.items() if applies)])

    faded = frozenset(pane.faded)
    return {
        "notes": {at: note(at, node) for at, node in noted.items()},
        "copies": {at: copies[name] for at, name in ops.items() if name in copies},
        "over": [at for at, node in noted.items() if not over.isdisjoint(node.ops)],
        "kept": [at for at, name in ops.items() if name in retained],
        "faded": [at for at, node in enumerate(nodes) if faded.issuperset(node.ops)] if faded else [],
    }
