"""One step of the tile player: each tensor as a rectangle of its last two axes, with its regions marked."""

from collections.abc import Iterable
from dataclasses import replace
from html import escape
from math import prod

from fusionviz.cost.results import KernelCost
from fusionviz.execute.playback import Activity, BufferState, Playback
from fusionviz.ir.graph import Graph
from fusionviz.ir.tensor import Shape, Tensor
from fusionviz.loopir.evaluator import Box
from fusionviz.render.units import bytes_text, shape_text, short_name, times_text

_AGAIN = {Activity.LOADED: "loaded again", Activity.COMPUTED: "recomputed"}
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
            replace(graph.tensor[name], shape=shape),
            kernel,
            [each for each in step.buffers if (each.tensor, each.shape) == (name, shape)],
            list(playback.earlier(index, (name, shape))),
        )
        for name, shape in playback.tensors
    ]
    legend = "".join(f'<span><i class="{name}"></i>{text}</span>' for name, text in _LEGEND.items())
    rest = "" if playback.is_whole else f" Only the first {len(playback.steps):,} steps are played."
    place = (
        f"Step {index + 1:,} of {len(playback.steps):,}, tile {step.tile + 1:,} of {kernel.tiles:,}.{rest}"
    )
    return (
        f'<div class="fv-player"><div class="fv-cards">{"".join(cards)}</div>'
        f'<div class="fv-key"><b>{place}</b>{legend}</div></div>'
    )


def _card(tensor: Tensor, kernel: KernelCost, regions: list[BufferState], earlier: list[BufferState]) -> str:
    name = tensor.name
    before = list({tuple(region.box): region.box for region in earlier}.values())
    marks, activities = [], []
    for region in regions:
        again = _overlaps(region.box, before) if region.activity in _AGAIN and _is_dense(region) else []
        again = [region.box] if name in kernel.copies and region.activity is Activity.COMPUTED else again
        trail = _overlaps(_plane(region.box, tensor.shape), before)
        marks += [
            *_marks("earlier", trail, tensor.shape),
            *_marks(region.activity, [region.box], tensor.shape),
        ]
        marks += _marks("again", again, tensor.shape)
        is_partly = again and region.box not in again
        activities.append(
            f"partly {_AGAIN[region.activity]}"
            if is_partly
            else _AGAIN[region.activity]
            if again
            else region.activity
        )
    done = sum(each.elements for each in (*earlier, *regions) if each.activity in _AGAIN) / max(
        tensor.elements, 1
    )
    so_far = times_text(done) if name in kernel.ops else bytes_text(round(done * tensor.nbytes))
    activity = ", ".join(dict.fromkeys(activities)) or "waiting"
    rows, columns = (1, 1, *tensor.shape)[-2:]
    height, width = (
        max(_SIDE_PIXELS * side / max(rows, columns, 1), _THINNEST_PIXELS) for side in (rows, columns)
    )
    return (
        f'<figure data-played="{escape(name)}" data-doing="{activity}" title="{escape(name)}">'
        f"<figcaption><b>{escape(short_name(name, 14))}</b> {shape_text(tensor.shape)}</figcaption>"
        f'<div class="fv-frame"><div style="width:{width:.0f}px;height:{height:.0f}px">'
        f"{''.join(marks)}</div></div>"
        f"<b>{activity}</b><span>{_box_text(regions[-1].box, tensor.shape) if regions else '&nbsp;'}</span>"
        f"<span>{so_far} so far</span></figure>"
    )


def _is_dense(region: BufferState) -> bool:
    return region.elements == prod(map(len, region.box))


def _plane(box: Box, shape: Shape) -> Box:
    """The rectangle in which `box` is drawn: `box` with its last two axes whole."""
    return [*box[:-2], *map(range, shape[-2:])]


def _overlaps(box: Box, others: Iterable[Box]) -> list[Box]:
    common = (
        [range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(box, other, strict=True)]
        for other in others
    )
    return [each for each in common if all(each)]


def _marks(name: str, boxes: Iterable[Box], shape: Shape) -> list[str]:
    rows, columns = (1, 1, *shape)[-2:]
    rectangles = dict.fromkeys((range(1), range(1), *box)[-2:] for box in boxes)
    return [
        f'<i class="{name}" style="top:{down.start / rows:.2%};left:{across.start / columns:.2%};'
        f'height:{len(down) / rows:.2%};width:{len(across) / columns:.2%}"></i>'
        for down, across in list(rectangles)[-_MOST_MARKS:]
    ]


def _box_text(box: Box, shape: Shape) -> str:
    spans = ((each.start, each.stop, size) for each, size in zip(box, shape, strict=True))
    parts = (str(lo) if hi - lo == 1 else ":" if hi - lo == size else f"{lo}:{hi}" for lo, hi, size in spans)
    return f"[{', '.join(parts)}]"
