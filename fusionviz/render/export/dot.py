"""A schedule as DOT or SVG, with each kernel a labelled cluster."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from math import inf

import graphviz

from fusionviz.cost.results import ScheduleCost
from fusionviz.cost.rules import rules_of
from fusionviz.edits import EdgeRoute, edge_route
from fusionviz.formats.priced_for import PricedFor
from fusionviz.ir.schedule import kernel_label
from fusionviz.render import palette
from fusionviz.render.graph.engine import run_dot
from fusionviz.render.graph.layout import Link, is_stub
from fusionviz.render.units import excess_text, printable, shape_text, time_text
from fusionviz.tiling.dataflow import Dataflow

_WHOLE_OPS, _PART_OPS = 600, 150
_EDGE_STYLES = {
    EdgeRoute.FUSED: {"penwidth": "2"},
    EdgeRoute.RECOMPUTE: {"penwidth": "2"},
    EdgeRoute.RETAIN: {"color": "#12a150", "penwidth": "2", "label": " retained"},
    EdgeRoute.SPILL: {"style": "dashed", "color": palette.NEUTRAL},
}


def schedule_dot(flow: Dataflow, cost: ScheduleCost) -> str:
    return _sources(flow, cost, [range(len(cost.kernels))])[0]


def _sources(flow: Dataflow, cost: ScheduleCost, parts: Iterable[range]) -> list[str]:
    colours = palette.kernel_colours(flow.graph, (kernel.ops for kernel in flow.kernels))
    notes = PricedFor.of(flow.graph, cost.hardware).sentence, rules_of(flow.graph).note
    return [_source(flow, cost, part, colours, notes) for part in parts]


def _source(
    flow: Dataflow, cost: ScheduleCost, shown: range, colours: Sequence[str], notes: Sequence[str]
) -> str:
    """The DOT source for the `shown` kernels. A tensor that they read from any other kernel is a stub."""
    graph = flow.graph
    font = {"fontname": "Helvetica", "fontsize": "10"}
    title = _label(f"{graph.name}: {time_text(cost.latency, cost.hardware)}", *notes)
    dot = graphviz.Digraph(
        graph_attr={"label": title, "labelloc": "t", "ranksep": "0.3", "newrank": "true", **font},
        node_attr={"shape": "box", "style": "rounded,filled", "fillcolor": "white", **font},
        edge_attr=font,
    )
    # Node ids are generated, since Graphviz reads a name such as "x:0" as a port.
    inputs = {tensor.name for tensor in graph.inputs}
    read = dict.fromkeys(name for index in shown for name in flow.boundaries[index].reads if name in inputs)
    ids = {(name, -1): f"input{number}" for number, name in enumerate(read)}
    for name in read:
        dot.node(ids[name, -1], _label(name, shape_text(graph.tensor[name].shape)), shape="ellipse")
    places: dict[str, list[int]] = {}
    for index in shown:
        kernel, priced, colour = flow.kernels[index], cost.kernels[index], colours[index]
        lines = [
            f"{kernel_label(index)} {kernel.name or ''}".strip()
            + f": {time_text(priced.latency, cost.hardware)}"
        ]
        lines += [] if priced.is_free else [f"tile {shape_text(priced.tile)}"]
        lines += [] if priced.fits else [excess_text(priced)]
        # The cluster is built separately, because `dot.subgraph()` as a context copies the whole graph so
        # far.
        cluster = graphviz.Digraph(f"cluster{index}")
        outline = colour if priced.fits else palette.OVER_CAPACITY
        cluster.attr(
            label=_label(*lines),
            labeljust="l",
            style="rounded,filled",
            color=outline,
            fillcolor=f"{colour}30",
        )
        for name in kernel.ops:
            op = graph.op[name]
            ids[name, index] = f"op{len(ids)}"
            places.setdefault(name, []).append(index)
            copy = ["recomputed"] if name in priced.copies else []
            cluster.node(ids[name, index], _label(name, f"{op.label} {shape_text(op.result.shape)}", *copy))
        dot.subgraph(cluster)
    stubs = count()
    for link in (Link(name, op) for op in places for name in dict.fromkeys(graph.op[op].inputs)):
        for index in () if link.tensor in graph.weight_names else places[link.reader]:
            head = ids[link.reader, index]
            tail = ids.get((link.tensor, index)) or ids.get((link.tensor, flow.home.get(link.tensor, -1)))
            if tail is None or (is_stub(graph, link) and (link.tensor, index) not in ids):
                tail = f"stub{next(stubs)}"
                dot.node(tail, _label(link.tensor), shape="plaintext", style="")
            dot.edge(tail, head, **_EDGE_STYLES[edge_route(flow, link.tensor, index)])
    return str(dot.source)


def schedule_svg(flow: Dataflow, cost: ScheduleCost) -> str:
    """Draw the schedule.

    Graphviz would take minutes on a large graph, so one is drawn in parts that are stacked.
    """
    parts = run_dot(_sources(flow, cost, _parts(flow)), "svg")
    if len(parts) == 1:
        return parts[0]
    stacked, widest, top = [], 0, 0
    for number, part in enumerate(parts):
        head = re.search(r'<svg width="(\d+)pt" height="(\d+)pt"', part)
        assert head is not None
        body = re.sub(r'(<g id=")', rf"\1part{number}-", part[head.end() :])
        stacked.append(f'<svg y="{top}" width="{head[1]}" height="{head[2]}"{body}')
        widest, top = max(widest, int(head[1])), top + int(head[2])
    size = f'width="{widest}pt" height="{top}pt" viewBox="0 0 {widest} {top}"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size}>\n{"".join(stacked)}</svg>\n'


def _parts(flow: Dataflow) -> Iterator[range]:
    start, ops, most = 0, 0, _PART_OPS if len(flow.graph.ops) > _WHOLE_OPS else inf
    for index, kernel in enumerate(flow.kernels, 1):
        ops += len(kernel.ops)
        if ops >= most or index == len(flow.kernels):
            yield range(start, index)
            start, ops = index, 0


def _label(*lines: str) -> str:
    """A Graphviz label that shows these lines literally, including backslashes, entities and
    angle brackets.
    """
    plain = (printable(line).replace("\\", "\\\\").replace("&", "&amp;") for line in lines)
    label: str = graphviz.nohtml("\\n".join(plain))
    return label
