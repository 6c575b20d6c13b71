"""What a schedule adds to the drawn graph: all that an edit changes."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fusionviz.analysis.comparison import Entry
from fusionviz.cost.results import KernelCost
from fusionviz.edits import Passage, passage
from fusionviz.ir.graph import Graph
from fusionviz.ir.schedule import kernel_label
from fusionviz.render import palette
from fusionviz.render.graph.folding import Node
from fusionviz.render.graph.layout import Link
from fusionviz.render.units import bytes_text, count_text, time_text

COLOURINGS = ("kernel", "latency", "bytes", "bound")
_BOUND_COLOURS = {
    "memory": "#5f8fd9",
    "compute": palette.COMPUTE,
    "launch": "#b48ad6",
    "free": palette.NEUTRAL,
}


@dataclass(frozen=True)
class Marks:
    groups: Sequence[Sequence[str]]
    entry: Entry | None = None
    """None for groups that are not a schedule yet."""
    faded: Collection[str] = frozenset()
    notes: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, entry: Entry, **more: Any) -> "Marks":
        return cls([kernel.ops for kernel in entry.cost.kernels], entry, **more)


def drawn_marks(
    graph: Graph, marks: Marks, nodes: Sequence[Node], edges: Sequence[Link], colouring: str
) -> dict[str, Any]:
    """Lists run over the boxes or the edges. What few boxes have is by the box's number."""
    home: dict[str, int] = {}
    copies: dict[str, list[int]] = {}
    for index, ops in enumerate(marks.groups):
        for name in ops:
            if home.setdefault(name, index) != index:
                copies.setdefault(name, []).append(index)
    within = [
        sorted({home[name] for name in node.ops}) if node.key is not None else [home[node.ops[0]]]
        for node in nodes
    ]
    entry, over, locked, kept = marks.entry, set[str](), set[str](), set[str]()
    if entry is not None:
        over = {name for kernel in entry.cost.kernels if kernel.excess_bytes for name in kernel.ops}
        locked = {name for kernel in entry.flow.kernels if kernel.locked for name in kernel.ops}
        kept = set(entry.flow.stays)
    colours, figures, legend = _coloured(graph, marks, within, colouring if entry else "kernel")
    remarkable = over | locked | kept | graph.output_set | copies.keys() | marks.notes.keys()

    def remarks(at: int, node: Node) -> str:
        name, is_op = node.ops[0], node.key is None
        words = [marks.notes[each] for each in node.ops if each in marks.notes][:1]
        words += [count_text(len(within[at]), "kernel")] * (len(within[at]) > 1)
        if figures:
            words.append(figures[at])
        elif entry and not is_op:
            words.append(
                time_text(sum(entry.cost.kernels[k].latency for k in within[at]), entry.cost.hardware)
            )
        words += ["does not fit"] * (not over.isdisjoint(node.ops)) + ["locked"] * locked.issuperset(node.ops)
        if is_op:
            words += ["retained"] * (name in kept)
            words += [f"also in {', '.join(map(kernel_label, copies[name]))}"] if name in copies else []
        return " · ".join(words + ["output"] * (not graph.output_set.isdisjoint(node.ops)))

    def way(tensor: str, reader: str) -> Passage:
        if entry is not None:
            return passage(entry.flow, tensor, home[reader])
        return Passage.FUSED if tensor in marks.groups[home[reader]] else Passage.SPILL

    noted = [
        (at, node)
        for at, node in enumerate(nodes)
        if figures or node.key is not None or node.ops[0] in remarkable
    ]
    return {
        "kernels": [kernels[0] if len(kernels) == 1 else None for kernels in within],
        "copies": {
            at: copies[node.ops[0]] for at, node in noted if node.key is None and node.ops[0] in copies
        },
        "colours": colours,
        "legend": legend,
        "notes": {at: remarks(at, node) for at, node in noted},
        "over": [at for at, node in noted if not over.isdisjoint(node.ops)],
        "kept": [at for at, node in noted if node.key is None and node.ops[0] in kept],
        "faded": [
            at for at, node in enumerate(nodes) if marks.faded and all(n in marks.faded for n in node.ops)
        ],
        "passages": [way(*link) for link in edges],
    }


def _coloured(
    graph: Graph, marks: Marks, within: Sequence[Sequence[int]], colouring: str
) -> tuple[list[str], list[str], list[tuple[str, str]]]:
    """Each box's colour, the figure that it stands for, and the legend."""
    if colouring == "kernel" or marks.entry is None:
        colours = palette.kernel_colours(graph, marks.groups)
        return [colours[own[0]] if len(own) == 1 else palette.NEUTRAL for own in within], [], []
    cost = marks.entry.cost
    if colouring == "bound":
        bounds = [_main_bound([cost.kernels[index] for index in own]) for own in within]
        legend = [(colour, name) for name, colour in _BOUND_COLOURS.items()]
        return [_BOUND_COLOURS[bound] for bound in bounds], bounds, legend

    def worded(value: float) -> str:
        return time_text(value, cost.hardware) if colouring == "latency" else bytes_text(value)

    amounts = [each.latency if colouring == "latency" else each.bytes_moved for each in cost.kernels]
    values = [sum(amounts[index] for index in own) for own in within]
    most, texts = max(values) or 1, {value: worded(value) for value in set(values)}
    legend = [(palette.heat(share), worded(most * share)) for share in (0, 0.25, 1)]
    return [palette.heat(value / most) for value in values], [texts[value] for value in values], legend


def _main_bound(kernels: Sequence[KernelCost]) -> str:
    times: Counter[str] = Counter()
    for kernel in kernels:
        times[kernel.bound] += round(kernel.latency)
    return times.most_common(1)[0][0]
