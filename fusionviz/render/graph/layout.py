"""The page's boxes and edges. They depend on the graph and its folding: an edit only recolours."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from fusionviz.ir.graph import Graph
from fusionviz.render.graph.folding import Node
from fusionviz.render.graph.sections import Size, divide_into_runs, place
from fusionviz.render.units import bytes_text, count_text, shape_text, short_name

# One tensor that feeds every layer makes dot take minutes; past these limits it is a stub at each reader.
_STUB_READERS = 4
_STUB_DISTANCE = 60


class Link(NamedTuple):
    tensor: str
    reader: str


def links(graph: Graph, nodes: Sequence[Node]) -> list[Link]:
    """The edges that are drawn: one between any two boxes. Weights are listed with their kernel instead."""
    box: dict[str, int] = {name: at for at, node in enumerate(nodes) for name in node.ops}
    box |= {tensor.name: -at for at, tensor in enumerate(graph.inputs, 1)}
    found: dict[tuple[int, int], Link] = {}
    for op in graph.ops:
        for name in op.inputs:
            if name in box and box[name] != box[op.name]:
                found.setdefault((box[name], box[op.name]), Link(name, op.name))
    return list(found.values())


def is_stub(graph: Graph, link: Link) -> bool:
    readers = graph.readers[link.tensor]
    reach = graph.position[readers[-1]] - graph.position[readers[0]]
    return len(readers) > _STUB_READERS and reach > _STUB_DISTANCE and link.reader != readers[0]


def lay_out(graph: Graph, nodes: Sequence[Node], edges: Sequence[Link]) -> dict[str, Any]:
    """Boxes and curves in points, with y downward, in the order of `nodes` and `edges`."""
    boxes = [_op_box(graph, node.ops[0]) if node.key is None else _folded_box(graph, node) for node in nodes]
    index = {name: at for at, node in enumerate(nodes) for name in node.ops}
    stubs = {link for link in edges if is_stub(graph, link) and nodes[index[link.reader]].key is None}
    inner = {link: (index[link.tensor], index[link.reader]) for link in edges if link.tensor in index}
    runs, severed = divide_into_runs(len(nodes), [pair for link, pair in inner.items() if link not in stubs])
    pairs, inputs = [], dict[tuple[str, int], int]()
    for link in edges:
        head = index[link.reader]
        if link in inner and link not in stubs and inner[link] not in severed:
            tail = index[link.tensor]
        elif link in inner or link in stubs or (tail := inputs.get((link.tensor, runs[head]), -1)) < 0:
            tail, is_first = len(boxes), link not in inner and link.reader == graph.readers[link.tensor][0]
            inputs.setdefault((link.tensor, runs[head]), tail)
            boxes.append(_source_box(graph, link.tensor, "input" if is_first else "stub"))
            runs.append(runs[head])
        pairs.append((tail, head))
    placed = place([Size(box["width"], box["height"]) for box in boxes], pairs, runs, len(nodes))
    for box, (x, y) in zip(boxes, placed.centres, strict=True):
        box.update(x=x, y=y)
    return {
        "width": placed.width,
        "height": placed.height,
        "ops": boxes[: len(nodes)],
        "sources": boxes[len(nodes) :],
        "edges": [
            link._asdict() | {"points": curve} for link, curve in zip(edges, placed.curves, strict=True)
        ],
    }


def _box(name: str, kind: str, caption: str, shape: str, facts: Sequence[str], height: int) -> dict[str, Any]:
    # In steps, so that like layers have like boxes, and one layout serves them all.
    width = 12 * round((70 + 7.6 * len(kind) + 6.1 * len(caption) + 6.4 * len(shape)) / 12)
    text = {"name": name, "kind": kind, "caption": caption, "shape": shape, "tooltip": "\n".join(facts)}
    return text | {"width": width, "height": height}


def _op_box(graph: Graph, name: str) -> dict[str, Any]:
    op = graph.op[name]
    shape = shape_text(op.result.shape)
    facts = [name, f"{op.label}: {shape} {op.result.dtype}, {bytes_text(op.result.nbytes)}"]
    facts += [f"reads {source} ({shape_text(graph.tensor[source].shape)})" for source in op.inputs[:8]]
    return _box(name, short_name(op.label), "" if name == op.kind else short_name(name), shape, facts, 28)


def _folded_box(graph: Graph, node: Node) -> dict[str, Any]:
    own = node.ops[: len(node.ops) // node.repeats]
    title = short_name(node.title, 40) + f" × {node.repeats:,}" * (node.repeats > 1)
    facts = [node.key or "", "Click to open it. Shift-click selects its ops."]
    size = count_text(len(own), "op") + " each" * (node.repeats > 1)
    box = _box(own[0], title, size, shape_text(graph.tensor[own[-1]].shape), facts, 34)
    return box | {"fold": node.key, "ops": own, "repeats": node.repeats}


def _source_box(graph: Graph, name: str, role: str) -> dict[str, Any]:
    tensor = graph.tensor[name]
    caption = short_name(name) + (f"  {shape_text(tensor.shape)}" if role == "input" else "")
    tooltip = f"{name}\n{shape_text(tensor.shape)} {tensor.dtype}, {bytes_text(tensor.nbytes)}"
    text = {"name": name, "role": role, "caption": caption, "tooltip": tooltip}
    return text | {"width": round(26 + 6.3 * len(caption)), "height": 22}
