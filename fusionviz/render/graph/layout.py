"""The boxes, frames and edges of the picture. They depend on the folding, and not on the schedule."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from fusionviz.analysis.modules import Module, scope_name
from fusionviz.analysis.scopes import Path
from fusionviz.ir.graph import Graph
from fusionviz.render.graph.folding import Node, scope_key
from fusionviz.render.graph.sections import BoxSize, divide_into_sections, place
from fusionviz.render.graph.titles import familiar_name
from fusionviz.render.units import bytes_text, count_text, shape_text, short_name

# One tensor that feeds every layer makes dot take minutes. Past these limits it is a stub at each reader.
_STUB_READERS = 4
_STUB_DISTANCE = 60
_MOST_CARD_ROWS = 6
_OP_WIDTH = 216
"""Most ops fit this width. Equal boxes give a kernel straight sides."""
_FRAME_PADDING, _FRAME_TITLE_HEIGHT = 12, 26

Drawable = dict[str, Any]
"""A box, frame or edge, as the browser reads it."""


class Link(NamedTuple):
    tensor: str
    reader: str


def links(graph: Graph, nodes: Sequence[Node]) -> list[Link]:
    """The edges that are drawn: one between any two boxes. Weights are listed with their kernel instead.

    A box of repeated layers shows the inputs of its first layer only, and not the KV cache of every layer.
    """
    box: dict[str, int] = {name: at for at, node in enumerate(nodes) for name in node.ops}
    box |= {tensor.name: -at for at, tensor in enumerate(graph.inputs, 1)}
    repeated = {name for node in nodes for name in node.ops[len(node.ops) // node.repeats :]}
    found: dict[tuple[int, int], Link] = {}
    for op in graph.ops:
        for name in op.inputs:
            if name in box and box[name] != box[op.name] and not (box[name] < 0 and op.name in repeated):
                found.setdefault((box[name], box[op.name]), Link(name, op.name))
    return list(found.values())


def is_stub(graph: Graph, link: Link) -> bool:
    """Whether the edge is drawn from a small label beside its reader, and not from its producer."""
    readers = graph.readers[link.tensor]
    reach = graph.position[readers[-1]] - graph.position[readers[0]]
    return len(readers) > _STUB_READERS and reach > _STUB_DISTANCE and link.reader != readers[0]


def card_rows(node: Node) -> list[Module]:
    """The modules that a folded module lists on its card."""
    children = node.module.children if node.module else []
    return children if 2 <= len(children) <= _MOST_CARD_ROWS else []


def lay_out(graph: Graph, nodes: Sequence[Node], edges: Sequence[Link]) -> dict[str, Any]:
    """Boxes and curves in points, with y downward, in the order of `nodes` and `edges`."""
    boxes = [_op_box(graph, node) if node.key is None else _card(graph, node) for node in nodes]
    frames = [node.frames for node in nodes]
    index = {name: at for at, node in enumerate(nodes) for name in node.ops}
    stubs = {link for link in edges if is_stub(graph, link) and nodes[index[link.reader]].key is None}
    inner = {link: (index[link.tensor], index[link.reader]) for link in edges if link.tensor in index}
    sections, severed = divide_into_sections(
        len(nodes), [pair for link, pair in inner.items() if link not in stubs]
    )
    pairs, inputs = [], dict[tuple[str, int], int]()
    for link in edges:
        head = index[link.reader]
        if link in inner and link not in stubs and inner[link] not in severed:
            tail = index[link.tensor]
        elif link in inner or link in stubs or (tail := inputs.get((link.tensor, sections[head]), -1)) < 0:
            tail, is_first = len(boxes), link not in inner and link.reader == graph.readers[link.tensor][0]
            inputs.setdefault((link.tensor, sections[head]), tail)
            boxes.append(_source_box(graph, link.tensor, "input" if is_first else "stub"))
            sections.append(sections[head])
            frames.append(() if is_first else frames[head])
        pairs.append((tail, head))
    sizes = [BoxSize(box["width"], box["height"]) for box in boxes]
    folded = [at for at, node in enumerate(nodes) if node.module]
    placed = place(sizes, pairs, sections, frames, len(nodes), folded)
    for box, (x, y) in zip(boxes, placed.centres, strict=True):
        box.update(x=x, y=y)
    return {
        "width": placed.width,
        "height": placed.height,
        "ops": boxes[: len(nodes)],
        "sources": boxes[len(nodes) :],
        "frames": list(_frames(boxes, frames, sections)),
        "edges": [
            link._asdict() | {"points": curve} for link, curve in zip(edges, placed.curves, strict=True)
        ],
    }


def _frames(
    boxes: Sequence[Drawable], frames: Sequence[Sequence[Path]], sections: Sequence[int]
) -> Iterator[Drawable]:
    """A rectangle around each open module in each section, with outer ones before inner ones."""
    bounds: dict[tuple[int, Path], tuple[float, float, float, float]] = {}
    for box, around, section in zip(boxes, frames, sections, strict=True):
        for nesting, path in enumerate(reversed(around), 1):
            across = box["width"] / 2 + nesting * _FRAME_PADDING
            above, below = (
                box["height"] / 2 + nesting * gap for gap in (_FRAME_TITLE_HEIGHT, _FRAME_PADDING)
            )
            own = box["x"] - across, box["y"] - above, box["x"] + across, box["y"] + below
            left, top, right, bottom = bounds.get((section, path), own)
            bounds[section, path] = (
                min(left, own[0]),
                min(top, own[1]),
                max(right, own[2]),
                max(bottom, own[3]),
            )
    for (_, path), (left, top, right, bottom) in sorted(bounds.items()):
        yield {
            "key": scope_key(path),
            "title": short_name(scope_name(path), 40),
            "x": (left + right) / 2,
            "y": (top + bottom) / 2,
            "width": right - left,
            "height": bottom - top,
        }


def _op_box(graph: Graph, node: Node) -> Drawable:
    op = graph.op[node.ops[0]]
    kind, shape = short_name(op.label), shape_text(op.result.shape)
    caption = _caption(familiar_name(op), op.label, node.frames)
    facts = [op.name, f"{op.label}: {shape} {op.result.dtype}, {bytes_text(op.result.nbytes)}"]
    facts += [f"reads {source} ({shape_text(graph.tensor[source].shape)})" for source in op.inputs[:8]]
    # Widths go in steps, so that repeated layers have equal boxes and one layout serves them all.
    first_line, second_line = 120 + 7.4 * len(kind), 24 + 5.7 * (len(caption) + len(shape))
    width = max(_OP_WIDTH, 12 * round(max(first_line, second_line) / 12))
    text = {"name": op.name, "kind": kind, "caption": caption, "shape": shape, "tooltip": "\n".join(facts)}
    return text | {"width": width, "height": 36}


def _caption(name: str, label: str, frames: Sequence[Path]) -> str:
    """The op's name, without what its frame and its kind say already."""
    if frames:
        name = name.removeprefix("/").removeprefix(f"{scope_key(frames[-1])}/")
    return "" if name == label else short_name(name, 24)


def _card(graph: Graph, node: Node) -> Drawable:
    own = node.ops[: len(node.ops) // node.repeats]
    title, size = short_name(node.title, 34), count_text(len(own), "op")
    if node.repeats > 1:
        title, size = f"{title} × {node.repeats:,}", f"{size} each"
    heavy = Counter(graph.op[name].label for name in own if graph.op[name].macs)
    contents = [size, *(f"{count} {label}" for label, count in heavy.most_common(1))]
    rows = [{"key": scope_key(each.path), "title": short_name(each.title, 20)} for each in card_rows(node)]
    return {
        "name": own[0],
        "kind": title,
        "caption": ", ".join(contents),
        "shape": shape_text(graph.tensor[own[-1]].shape),
        "tooltip": f"{node.key}\nClick to open it. Shift-click selects its ops.",
        "fold": node.key,
        "ops": own,
        "repeats": node.repeats,
        "rows": rows,
        "width": max(372, 12 * round((150 + 7.8 * len(title)) / 12)),
        "height": 46 + (20 * len(rows) + 6 if rows else 0),
    }


def _source_box(graph: Graph, name: str, role: str) -> Drawable:
    tensor = graph.tensor[name]
    caption = short_name(name) + (f"  {shape_text(tensor.shape)}" if role == "input" else "")
    tooltip = f"{name}\n{shape_text(tensor.shape)} {tensor.dtype}, {bytes_text(tensor.nbytes)}"
    text = {"name": name, "role": role, "caption": caption, "tooltip": tooltip}
    return text | {"width": round(26 + 6.3 * len(caption)), "height": 22}
