"""Places boxes with Graphviz. Its time grows steeply, so a large graph goes in runs, then stitched."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from fusionviz.render.graph.engine import LayoutTimeoutError, run_dot

_WHOLE_BOXES = 400
_RUN_BOXES = range(80, 160)
_MOST_CROSSING = 12
_SECONDS = 8
_POINTS_PER_INCH = 72
_GAP = 22

Point = tuple[float, float]
Pair = tuple[int, int]


class Size(NamedTuple):
    width: float
    height: float


class Placed(NamedTuple):
    width: float
    height: float
    centres: list[Point]
    curves: list[list[Point]]
    """Each is a start, then three points for every cubic piece."""


def divide_into_runs(count: int, pairs: Sequence[Pair]) -> tuple[list[int], set[Pair]]:
    """Each box's run, cut where fewest edges cross; and the edges that are too far or many to draw across."""
    changes = [0] * (count + 1)
    for pair in pairs:
        changes[min(pair) + 1] += 1
        changes[max(pair) + 1] -= 1
    crossing, runs = list(accumulate(changes)), list[int]()
    while len(runs) < count:
        size = count - len(runs)
        if count > _WHOLE_BOXES and size > _RUN_BOXES.stop:
            size = min(_RUN_BOXES, key=lambda size: crossing[len(runs) + size])
        runs += [runs[-1] + 1 if runs else 0] * size
    severed, drawn = set(), Counter[int]()
    for tail, head in sorted(pairs, key=lambda pair: abs(pair[1] - pair[0])):
        if runs[tail] != runs[head]:
            if runs[head] == runs[tail] + 1 and drawn[runs[tail]] < _MOST_CROSSING:
                drawn[runs[tail]] += 1
            else:
                severed.add((tail, head))
    return runs, severed


@dataclass
class _Run:
    """A graph of its own, with a port at its top or bottom for each edge that crosses there."""

    sizes: list[Size] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)
    sources: set[int] = field(default_factory=set)
    ports: dict[int, str] = field(default_factory=dict)

    def box(self, size: Size) -> int:
        self.sizes.append(size)
        return len(self.sizes) - 1

    def port(self, rank: str) -> int:
        self.ports[number := self.box(Size(1, 1))] = rank
        return number

    def edge(self, tail: int, head: int) -> int:
        self.pairs.append((tail, head))
        return len(self.pairs) - 1

    def dot(self) -> str:
        """Only numbers go to Graphviz, so no user's text needs escaping and no font is needed."""
        lines = ['ranksep=0.3 nodesep=0.3 node [shape=box fixedsize=true label=""] edge [arrowsize=0.55]']
        for number, (width, height) in enumerate(self.sizes):
            lines.append(
                f"{number} [width={width / _POINTS_PER_INCH:.3f} height={height / _POINTS_PER_INCH:.3f}]"
            )
        lines += [f"{{rank={rank} {number}}}" for number, rank in self.ports.items()]
        # A heavy edge is kept straight. Each op's latest operand is its main line, and skips bend around.
        main_line = {
            head: tail for tail, head in sorted(self.pairs) if tail < head and tail not in self.sources
        }
        for tail, head in self.pairs:
            lines.append(f"{tail} -> {head} [weight={12 if main_line.get(head, tail) == tail else 1}]")
        return "digraph {\n" + "\n".join(lines) + "\n}\n"


def place(sizes: Sequence[Size], pairs: Sequence[Pair], run_of: Sequence[int], first_source: int) -> Placed:
    runs = [_Run() for _ in range(max(run_of) + 1)]
    local = [runs[run].box(size) for run, size in zip(run_of, sizes, strict=True)]
    for at in range(first_source, len(sizes)):
        runs[run_of[at]].sources.add(local[at])
    pieces = []
    for tail, head in pairs:
        upper, lower = runs[run_of[tail]], runs[run_of[head]]
        if upper is lower:
            pieces.append([(run_of[tail], upper.edge(local[tail], local[head]))])
        else:
            out, into = (
                upper.edge(local[tail], upper.port("sink")),
                lower.edge(lower.port("source"), local[head]),
            )
            pieces.append([(run_of[tail], out), (run_of[head], into)])
    parts = _place_each(runs)
    width = max(part.width for part in parts)
    tops = list(accumulate((part.height + _GAP for part in parts), initial=0.0))

    def moved(run: int, point: Point) -> Point:
        return round(point[0] + (width - parts[run].width) / 2, 1), round(point[1] + tops[run], 1)

    curves = []
    for own in pieces:
        curve, *rest = ([moved(run, point) for point in parts[run].curves[edge]] for run, edge in own)
        curves.append([*curve, *_curve(curve[-1], rest[0][0])[1:], *rest[0][1:]] if rest else curve)
    centres = [moved(run, parts[run].centres[at]) for run, at in zip(run_of, local, strict=True)]
    return Placed(width, tops[-1] - _GAP, centres, curves)


def _place_each(runs: Sequence[_Run]) -> list[Placed]:
    sources = [run.dot() for run in runs]
    distinct = dict(zip(sources, runs, strict=True))
    try:
        texts = run_dot(list(distinct), "plain", _SECONDS)
    except LayoutTimeoutError:
        return list(map(_in_rows, runs))
    parts = {source: _parsed(text, run) for (source, run), text in zip(distinct.items(), texts, strict=True)}
    return [parts[source] for source in sources]


def _parsed(text: str, run: _Run) -> Placed:
    header, *lines = (line.split() for line in text.replace("\\\n", "").splitlines())
    width, height = (float(number) * _POINTS_PER_INCH for number in header[2:4])

    def points(words: list[str]) -> list[Point]:
        numbers = [float(word) * _POINTS_PER_INCH for word in words]
        return [(x, height - y) for x, y in zip(numbers[::2], numbers[1::2], strict=True)]

    centres = {int(words[0]): points(words[1:3])[0] for kind, *words in lines if kind == "node"}
    curves = {
        (int(words[0]), int(words[1])): points(words[3 : 3 + 2 * int(words[2])])
        for kind, *words in lines
        if kind == "edge"
    }
    ends = [centres[at] for at in range(len(run.sizes))]
    return Placed(
        width,
        height,
        ends,
        [curves.get(pair) or _curve(*map(centres.__getitem__, pair)) for pair in run.pairs],
    )


def _in_rows(run: _Run) -> Placed:
    """Where Graphviz takes too long: each box in the row below its lowest operand, and edges may cross."""
    ranks = [0 if at in run.sources or run.ports.get(at) == "source" else 1 for at in range(len(run.sizes))]
    for tail, head in sorted(run.pairs):
        ranks[head] = max(ranks[head], ranks[tail] + 1)
    filled: dict[int, float] = {}
    centres = []
    for rank, size in zip(ranks, run.sizes, strict=True):
        filled[rank] = filled.get(rank, 0) + size.width + _GAP
        centres.append((filled[rank] - size.width / 2, 20.0 + 60 * rank))
    curves = [
        _curve((centres[tail][0], centres[tail][1] + 14), (centres[head][0], centres[head][1] - 20))
        for tail, head in run.pairs
    ]
    return Placed(max(filled.values()), 40 + 60 * max(ranks), centres, curves)


def _curve(start: Point, end: Point) -> list[Point]:
    middle = round((start[1] + end[1]) / 2, 1)
    return [start, (start[0], middle), (end[0], middle), end]
