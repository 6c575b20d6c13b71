"""Boxes across a reshape or an edge. Positions must follow from the loop counters by simple arithmetic."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from math import prod

import numpy as np

from fusionviz.execute.boxes import AnySpan, Boxes, Span
from fusionviz.ir.tensor import Shape


def regrouped(boxes: Boxes, shape: Shape, target: Shape) -> tuple[Boxes, list[int]]:
    """The same elements in `target`; and the axes of `shape` that had to be taken whole for that."""
    spans: list[AnySpan] = [(0, extent) for extent in target]
    widened = []
    for axes, target_axes in _runs_of_axes(shape, target) if 0 not in shape else ():
        flat = _as_range(boxes, [boxes.span(axis) for axis in axes], [shape[axis] for axis in axes])
        split = flat and as_box(boxes, flat, [target[axis] for axis in target_axes])
        if split is None:
            widened += axes
            continue
        boxes = split[0]
        for axis, part in zip(target_axes, split[1], strict=True):
            spans[axis] = part
    return boxes.with_spans(spans).rejoined(), widened


def as_box(boxes: Boxes, flat: Span, sizes: Sequence[int]) -> tuple[Boxes, list[Span]] | None:
    """A range of row-major positions as a span for each of `sizes`, with the loops counted to suit."""
    (start, end), live, parts = flat, boxes.live, []
    for width in reversed(sizes[1:]):
        row = start // width
        if not (start[live] % width).any() and not (end[live] % width).any():
            parts.append((start * 0, start * 0 + width))
            start, end = row, end // width
            continue
        if (end > (row + 1) * width)[live].any():
            return None
        boxes = _by_row_and_column(boxes, (start, end), width)
        strides = boxes.strides((start, end))
        row_loops = [depth for depth, stride in strides.items() if stride % width == 0]
        if list(boxes.strides((row, row))) != row_loops:
            return None
        if row_loops and row_loops[-1] == list(strides)[-1] and not boxes.is_rigid((start, end)):
            return None
        parts.append((start - row * width, end - row * width))
        start, end = row, row + 1
    return boxes, [(start, end), *reversed(parts)]


def _by_row_and_column(boxes: Boxes, flat: Span, width: int) -> Boxes:
    """With a loop, or two nested ones, that walks evenly through several rows as a row and a column loop."""
    strides, loops = boxes.strides(flat), boxes.loops
    for outer, inner in pairwise(strides):
        straddles = strides[outer] % width and width % strides[outer]
        as_one = inner == outer + 1 and strides[outer] == strides[inner] * loops[inner].trips
        if (
            straddles
            and as_one
            and boxes.runs_fully(outer)
            and boxes.runs_fully(inner)
            and boxes.is_rigid(flat)
        ):
            paired = boxes.with_loops(outer, 2, loops[outer].paired_with(loops[inner]))
            return _by_row_and_column(paired, flat, width)
    for depth, stride in strides.items():
        if stride % width:
            walked = loops[depth].trips * stride
            is_even = width % stride == walked % width == 0 and walked > width and boxes.runs_fully(depth)
            if is_even and (depth != list(strides)[-1] or boxes.is_rigid(flat)):
                return boxes.with_loops(depth, 1, *loops[depth].digits(width // stride))
            break
    return boxes


def clipped(boxes: Boxes, shape: Shape) -> tuple[Boxes, bool]:
    """Cut to `shape`; and False if an axis had to be widened to all that it covers over time.

    That is where several loops move one axis, and an edge does not fall between the steps of the slowest.
    """
    exact = True
    for axis, extent in enumerate(shape):
        start, end = boxes.span(axis)
        inside = boxes.live & (start >= 0) & (end <= extent)
        touches = boxes.live & (end > 0) & (start < extent) & (extent > 0)
        if (inside == boxes.live).all():
            continue
        cut: AnySpan = np.maximum(start, 0), np.minimum(end, extent)
        if len(movers := list(boxes.strides((start, end)))) > 1:
            block = boxes.counter(movers[0])
            if not inside.any() or (np.isin(block, block[touches]) & boxes.live & ~inside).any():
                cut = max(int(start[boxes.live].min()), 0), min(int(end[boxes.live].max()), extent)
                touches, exact = boxes.live & (cut[0] < cut[1]), False
        boxes = replace(boxes.with_span(axis, cut), live=touches)
    return boxes, exact


def _as_range(boxes: Boxes, spans: Sequence[Span], sizes: Sequence[int]) -> Span | None:
    """None unless the box's elements are consecutive at every step."""
    first = last = np.zeros(len(boxes), dtype=np.int64)
    count = first + 1
    for (start, end), size in zip(spans, sizes, strict=True):
        first, last, count = first * size + start, last * size + end - 1, count * (end - start)
    return (first, last + 1) if (last + 1 - first == count)[boxes.live].all() else None


def _runs_of_axes(shape: Shape, target: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """Cuts both shapes wherever the axes so far hold as many elements. Axes of 1 are left out."""
    ends = [{prod(each[: axis + 1]): axis for axis in reversed(range(len(each)))} for each in (shape, target)]
    done = 1
    for cut in sorted((ends[0].keys() & ends[1].keys()) - {1}):
        ours, theirs = ([axis for size, axis in sorted(each.items()) if done < size <= cut] for each in ends)
        yield ours, theirs
        done = cut
