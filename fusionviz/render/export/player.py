"""One step of the tile player: each tensor as a rectangle of its last two axes, with its regions marked."""

from collections.abc import Iterable
from html import escape
from math import prod

from fusionviz.cost.results import KernelCost
from fusionviz.execute.boxes import Box, extents
from fusionviz.execute.playing import MOST_STEPS, Doing, Playback, Region
from fusionviz.ir.graph import Graph
from fusionviz.ir.tensor import Shape
from fusionviz.render.units import bytes_text, shape_text, short_name, times_text

_AGAIN = {Doing.LOADED: "loaded again", Doing.COMPUTED: "recomputed"}
_LEGEND = {
    "loaded": "loaded",
    "kept": "kept",
    "computed": "computed",
    "again": "loaded again or recomputed",
    "earlier": "earlier",
}
_SIDE_PIXELS, _THINNEST_PIXELS = 104, 12
_MOST_MARKS = 256


def step_html(graph: Graph, kernel: KernelCost, playback: Playback, index: int) -> str:
    step = playback.steps[index]
    cards = [
        _card(
            graph,
            kernel,
            name,
            [each for each in step.regions if each.tensor == name],
            list(playback.earlier(index, name)),
        )
        for name in playback.tensors
    ]
    legend = "".join(f'<span><i class="{name}"></i>{text}</span>' for name, text in _LEGEND.items())
    rest = "" if playback.is_whole else f" Only the first {MOST_STEPS:,} steps are played."
    place = (
        f"Step {index + 1:,} of {len(playback.steps):,}, tile {step.tile + 1:,} of {kernel.tiles:,}.{rest}"
    )
    return (
        f'<div class="fv-player"><div class="fv-cards">{"".join(cards)}</div>'
        f'<div class="fv-key"><b>{place}</b>{legend}</div></div>'
    )


def _card(graph: Graph, kernel: KernelCost, name: str, regions: list[Region], earlier: list[Region]) -> str:
    tensor = graph.tensor[name]
    before = list({repr(region.box): region.box for region in earlier}.values())
    marks, doings = [], []
    for region in regions:
        again = _overlaps(region.box, before) if region.doing in _AGAIN and _is_dense(region) else []
        again = [region.box] if name in kernel.copies and region.doing is Doing.COMPUTED else again
        trail = _overlaps(_plane(region.box, tensor.shape), before)
        marks += [*_marks("earlier", trail, tensor.shape), *_marks(region.doing, [region.box], tensor.shape)]
        marks += _marks("again", again, tensor.shape)
        is_partly = again and region.box not in again
        doings.append(
            f"partly {_AGAIN[region.doing]}" if is_partly else _AGAIN[region.doing] if again else region.doing
        )
    done = sum(each.elements for each in (*earlier, *regions) if each.doing in _AGAIN) / max(
        tensor.elements, 1
    )
    so_far = times_text(done) if name in kernel.ops else bytes_text(round(done * tensor.nbytes))
    doing = ", ".join(dict.fromkeys(doings)) or "waiting"
    rows, columns = (1, 1, *tensor.shape)[-2:]
    height, width = (
        max(_SIDE_PIXELS * side / max(rows, columns, 1), _THINNEST_PIXELS) for side in (rows, columns)
    )
    return (
        f'<figure data-played="{escape(name)}" data-doing="{doing}" title="{escape(name)}">'
        f"<figcaption><b>{escape(short_name(name, 14))}</b> {shape_text(tensor.shape)}</figcaption>"
        f'<div class="fv-frame"><div style="width:{width:.0f}px;height:{height:.0f}px">'
        f"{''.join(marks)}</div></div>"
        f"<b>{doing}</b><span>{_box_text(regions[-1].box, tensor.shape) if regions else '&nbsp;'}</span>"
        f"<span>{so_far} so far</span></figure>"
    )


def _is_dense(region: Region) -> bool:
    return region.elements == prod(extents(region.box))


def _plane(box: Box, shape: Shape) -> Box:
    """All that is drawn along with `box`: its last two axes, whole."""
    return [*box[0][:-2], *[0] * len(shape[-2:])], [*box[1][:-2], *shape[-2:]]


def _overlaps(box: Box, others: Iterable[Box]) -> list[Box]:
    common = ((list(map(max, box[0], lo)), list(map(min, box[1], hi))) for lo, hi in others)
    return [each for each in common if all(extent > 0 for extent in extents(each))]


def _marks(name: str, boxes: Iterable[Box], shape: Shape) -> list[str]:
    rows, columns = (1, 1, *shape)[-2:]
    corners = dict.fromkeys(((0, 0, *lo)[-2:], (1, 1, *hi)[-2:]) for lo, hi in boxes)
    return [
        f'<i class="{name}" style="top:{top / rows:.2%};left:{left / columns:.2%};'
        f'height:{(bottom - top) / rows:.2%};width:{(right - left) / columns:.2%}"></i>'
        for (top, left), (bottom, right) in list(corners)[-_MOST_MARKS:]
    ]


def _box_text(box: Box, shape: Shape) -> str:
    spans = zip(*box, shape, strict=True)
    parts = (str(lo) if hi - lo == 1 else ":" if hi - lo == size else f"{lo}:{hi}" for lo, hi, size in spans)
    return f"[{', '.join(parts)}]"
