"""A schedule as DOT or SVG, with each kernel a labelled cluster."""

import graphviz

from fusionviz.cost.dataflow import Dataflow
from fusionviz.cost.results import ScheduleCost
from fusionviz.edits import Passage, passage
from fusionviz.ir.schedule import kernel_label
from fusionviz.render import palette
from fusionviz.render.engine import run_dot
from fusionviz.render.layout import is_stub, links
from fusionviz.render.units import excess_text, printable, rules_note, shape_text, time_text

_EDGE_STYLES = {
    Passage.FUSED: {"penwidth": "2"},
    Passage.RECOMPUTE: {"penwidth": "2"},
    Passage.RETAIN: {"color": "#12a150", "penwidth": "2", "label": " retained"},
    Passage.SPILL: {"style": "dashed", "color": palette.NEUTRAL},
}


def schedule_dot(flow: Dataflow, cost: ScheduleCost) -> str:
    graph = flow.graph
    font = {"fontname": "Helvetica", "fontsize": "10"}
    title = _label(f"{graph.name}: {time_text(cost.latency, cost.hardware)}", rules_note(graph))
    dot = graphviz.Digraph(
        graph_attr={"label": title, "labelloc": "t", "ranksep": "0.3", "newrank": "true", **font},
        node_attr={"shape": "box", "style": "rounded,filled", "fillcolor": "white", **font},
        edge_attr=font,
    )
    # Ids are made up, since Graphviz reads "x:0" as a port. A recomputed op has a node in each kernel.
    ids = {(tensor.name, -1): f"input{number}" for number, tensor in enumerate(graph.inputs)}
    for tensor in graph.inputs:
        dot.node(ids[tensor.name, -1], _label(tensor.name, shape_text(tensor.shape)), shape="ellipse")
    places: dict[str, list[int]] = {}
    colours = palette.kernel_colours(graph, (kernel.ops for kernel in flow.kernels))
    for index, (kernel, priced, colour) in enumerate(zip(flow.kernels, cost.kernels, colours, strict=True)):
        lines = [
            f"{kernel_label(index)} {kernel.name or ''}".strip()
            + f": {time_text(priced.latency, cost.hardware)}"
        ]
        lines += [] if priced.is_free else [f"tile {shape_text(priced.tile)}"]
        lines += [] if priced.fits else [excess_text(priced)]
        with dot.subgraph(name=f"cluster{index}") as cluster:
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
                cluster.node(
                    ids[name, index], _label(name, f"{op.label} {shape_text(op.result.shape)}", *copy)
                )
    for link in links(graph):
        for index in places[link.reader]:
            head = ids[link.reader, index]
            tail = ids.get((link.tensor, index)) or ids[link.tensor, flow.home.get(link.tensor, -1)]
            if is_stub(graph, link) and (link.tensor, index) not in ids:
                tail = f"{tail}_at_{head}"
                dot.node(tail, _label(link.tensor), shape="plaintext", style="")
            dot.edge(tail, head, **_EDGE_STYLES[passage(flow, link.tensor, index)])
    return str(dot.source)


def schedule_svg(flow: Dataflow, cost: ScheduleCost) -> str:
    return run_dot(schedule_dot(flow, cost), "svg")


def _label(*lines: str) -> str:
    """Escaped, because Graphviz gives meaning to backslashes, entities and a leading angle bracket."""
    plain = (printable(line).replace("\\", "\\\\").replace("&", "&amp;") for line in lines)
    label: str = graphviz.nohtml("\\n".join(plain))
    return label
