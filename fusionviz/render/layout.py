"""Where the page draws each op and edge. It depends on the graph alone: an edit only recolours."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import graphviz

from fusionviz.ir.graph import Graph
from fusionviz.render.engine import run_dot
from fusionviz.render.units import bytes_text, shape_text, short_name

# One tensor that feeds every layer makes dot take minutes; past these limits it is a stub at each reader.
_STUB_READERS = 4
_STUB_DISTANCE = 60
_QUICK_LAYOUT_OPS = 1200
_POINTS_PER_INCH = 72


class Link(NamedTuple):
    tensor: str
    reader: str


def links(graph: Graph) -> list[Link]:
    """The edges that are drawn. Weights are listed with their kernel instead."""
    weights = graph.weight_names
    return [
        Link(name, op.name) for op in graph.ops for name in dict.fromkeys(op.inputs) if name not in weights
    ]


def is_stub(graph: Graph, link: Link) -> bool:
    readers = graph.readers[link.tensor]
    reach = graph.position[readers[-1]] - graph.position[readers[0]]
    return len(readers) > _STUB_READERS and reach > _STUB_DISTANCE and link.reader != readers[0]


def lay_out(graph: Graph) -> dict[str, Any]:
    """Boxes and curves in points, with y downward: ops in topological order, edges in that of `links`."""
    ops = [_op_box(graph, op.name) for op in graph.ops]
    sources = [
        _source_box(graph, tensor.name, "input") for tensor in graph.inputs if graph.readers[tensor.name]
    ]
    ids = {box["name"]: index for index, box in enumerate(ops + sources)}
    edges: list[dict[str, Any]] = []
    pairs = []
    for link in links(graph):
        tail = ids[link.tensor]
        if is_stub(graph, link):
            tail = len(ops) + len(sources)
            sources.append(_source_box(graph, link.tensor, "stub"))
        pairs.append((tail, ids[link.reader]))
        edges.append(link._asdict())

    boxes, by_pair = ops + sources, dict(zip(pairs, edges, strict=True))
    header, *lines = (
        line.split() for line in run_dot(_dot(boxes, pairs), "plain").replace("\\\n", "").splitlines()
    )
    width, height = (float(number) * _POINTS_PER_INCH for number in header[2:4])
    for kind, *words in lines:
        if kind == "node":
            ((x, y),) = _points(words[1:3], height)
            boxes[int(words[0])].update(x=x, y=y)
        elif kind == "edge":
            by_pair[int(words[0]), int(words[1])]["points"] = list(
                _points(words[3 : 3 + 2 * int(words[2])], height)
            )
    return {"width": width, "height": height, "ops": ops, "sources": sources, "edges": edges}


def _points(numbers: list[str], height: float) -> Iterator[tuple[float, float]]:
    for x, y in zip(numbers[::2], numbers[1::2], strict=True):
        yield round(float(x) * _POINTS_PER_INCH, 1), round(height - float(y) * _POINTS_PER_INCH, 1)


def _op_box(graph: Graph, name: str) -> dict[str, Any]:
    op = graph.op[name]
    kind, shape = short_name(op.label), shape_text(op.result.shape)
    caption = "" if name == op.kind else short_name(name)
    facts = [name, f"{op.label}: {shape} {op.result.dtype}, {bytes_text(op.result.nbytes)}"]
    facts += [f"reads {source} ({shape_text(graph.tensor[source].shape)})" for source in op.inputs]
    width = 66 + 7.6 * len(kind) + 6.1 * len(caption) + 6.4 * len(shape)
    box = {"name": name, "kind": kind, "caption": caption, "shape": shape, "output": name in graph.output_set}
    return box | {"tooltip": "\n".join(facts), "width": round(width), "height": 28}


def _source_box(graph: Graph, name: str, role: str) -> dict[str, Any]:
    tensor = graph.tensor[name]
    caption = short_name(name) + (f"  {shape_text(tensor.shape)}" if role == "input" else "")
    tooltip = f"{name}\n{shape_text(tensor.shape)} {tensor.dtype}, {bytes_text(tensor.nbytes)}"
    return {
        "name": name,
        "role": role,
        "caption": caption,
        "tooltip": tooltip,
        "width": 26 + 6.3 * len(caption),
        "height": 22,
    }


def _dot(boxes: list[dict[str, Any]], pairs: list[tuple[int, int]]) -> str:
    """Only numbers and sizes go to Graphviz, so no user's text needs escaping and no font is needed."""
    effort = {"nslimit": "2", "mclimit": "0.2", "splines": "line"} if len(boxes) > _QUICK_LAYOUT_OPS else {}
    dot = graphviz.Digraph(
        graph_attr={"ranksep": "0.3", "nodesep": "0.3", **effort},
        node_attr={"shape": "box", "fixedsize": "true", "label": ""},
        edge_attr={"arrowsize": "0.55"},
    )
    for index, box in enumerate(boxes):
        dot.node(str(index), **{side: f"{box[side] / _POINTS_PER_INCH:.3f}" for side in ("width", "height")})
    # A heavy edge is kept straight. Each op's latest operand is its main line, and skips bend around that.
    main_line = {head: tail for tail, head in sorted(pairs) if tail < head}
    for tail, head in pairs:
        dot.edge(str(tail), str(head), weight="12" if main_line.get(head, tail) == tail else "1")
    return str(dot.source)
