"""Places boxes with Graphviz.

Graphviz's time grows steeply with a graph's size, so a graph of more than 400 boxes is cut into sections.
Each distinct section is laid out once, and the pieces are joined.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from fusionviz.render.graph.engine import LayoutTimeoutError, run_dot

_WHOLE_BOXES = 400
_SECTION_BOXES = range(80, 160)
_MOST_CROSSING = 12
_SECONDS = 8
_POINTS_PER_INCH = 72
_GAP = 22
_CLUSTER_MARGIN = 27

Coordinates = tuple[float, float]
Pair = tuple[int, int]


class BoxSize(NamedTuple):
    width: float
    height: float


class Arrangement(NamedTuple):
    width: float
    height: float
    centres: list[Coordinates]
    curves: list[list[Coordinates]]
    """Each is a start, then three points for every cubic piece."""


def divide_into_sections(count: int, pairs: Sequence[Pair]) -> tuple[list[int], set[Pair]]:
    """Each box's section, and the edges between sections that are too long or too many to be drawn.

    The cuts are made where the fewest edges cross.
    """
    changes = [0] * (count + 1)
    for pair in pairs:
        changes[min(pair) + 1] += 1
        changes[max(pair) + 1] -= 1
    crossing, sections = list(accumulate(changes)), list[int]()
    while len(sections) < count:
        size = count - len(sections)
        if count > _WHOLE_BOXES and size > _SECTION_BOXES.stop:
            size = min(_SECTION_BOXES, key=lambda size: crossing[len(sections) + size])
        sections += [sections[-1] + 1 if sections else 0] * size
    severed, drawn = set(), Counter[int]()
    for tail, head in sorted(pairs, key=lambda pair: abs(pair[1] - pair[0])):
        if sections[tail] != sections[head]:
            if sections[head] == sections[tail] + 1 and drawn[sections[tail]] < _MOST_CROSSING:
                drawn[sections[tail]] += 1
            else:
                severed.add((tail, head))
    return sections, severed


@dataclass
class _Section:
    """A graph of its own, with a port at its top or bottom for each edge that crosses there."""

    sizes: list[BoxSize] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)
    sources: set[int] = field(default_factory=set)
    ports: dict[int, str] = field(default_factory=dict)
    clusters: dict[int, Sequence[Hashable]] = field(default_factory=dict)
    """For each box that is inside any, the clusters around it from the outermost in."""
    folded: set[int] = field(default_factory=set)
    """The boxes that stand for many ops."""

    def box(self, size: BoxSize) -> int:
        self.sizes.append(size)
        return len(self.sizes) - 1

    def port(self, rank: str) -> int:
        self.ports[number := self.box(BoxSize(1, 1))] = rank
        return number

    def edge(self, tail: int, head: int) -> int:
        self.pairs.append((tail, head))
        return len(self.pairs) - 1

    def dot(self) -> str:
        """Only numbers go to Graphviz, so no user's text needs escaping and no font is needed."""
        lines = ['ranksep=0.24 nodesep=0.3 node [shape=box fixedsize=true label=""] edge [arrowsize=0.55]']
        for number, (width, height) in enumerate(self.sizes):
            lines.append(
                f"{number} [width={width / _POINTS_PER_INCH:.3f} height={height / _POINTS_PER_INCH:.3f}]"
            )
        numbers: dict[Hashable, int] = {}
        for box, clusters in self.clusters.items():
            text = str(box)
            for cluster in reversed(clusters):
                number = numbers.setdefault(cluster, len(numbers))
                text = f"subgraph cluster{number} {{margin={_CLUSTER_MARGIN} {text}}}"
            lines.append(text)
        lines += [f"{{rank={rank} {number}}}" for number, rank in self.ports.items()]
        # A heavy edge is kept straight. Each op's latest operand is its main line, and skips bend around.
        main_line = {
            head: tail for tail, head in sorted(self.pairs) if tail < head and tail not in self.sources
        }
        # A folded box's main line is the operand that it reads first, such as the embedding before a model's
        # layers. Its other operands stand on one side of that line, and the graph's inputs on the other.
        between_boxes = [
            (tail, head) for tail, head in self.pairs if tail < head and tail not in self.sources
        ]
        main_line |= {head: tail for tail, head in reversed(between_boxes) if head in self.folded}
        lines += [f"{box} [ordering=in]" for box in sorted(self.folded)]

        def side(pair: Pair) -> int:
            tail, head = pair
            return (
                0 if head not in self.folded else 2 if tail in self.sources else main_line.get(head) == tail
            )

        for tail, head in sorted(self.pairs, key=side):
            lines.append(f"{tail} -> {head} [weight={12 if main_line.get(head, tail) == tail else 1}]")
        return "digraph {\n" + "\n".join(lines) + "\n}\n"


def place(
    sizes: Sequence[BoxSize],
    pairs: Sequence[Pair],
    section_of: Sequence[int],
    clusters_of: Sequence[Sequence[Hashable]],
    first_source: int,
    folded: Iterable[int] = (),
) -> Arrangement:
    """The boxes from `first_source` on are inputs and stubs. The boxes of a cluster are kept together."""
    sections = [_Section() for _ in range(max(section_of) + 1)]
    local = [sections[section].box(size) for section, size in zip(section_of, sizes, strict=True)]
    for at in range(first_source, len(sizes)):
        sections[section_of[at]].sources.add(local[at])
    for at in folded:
        sections[section_of[at]].folded.add(local[at])
    for at, clusters in enumerate(clusters_of):
        if clusters:
            sections[section_of[at]].clusters[local[at]] = clusters
    pieces = []
    for tail, head in pairs:
        upper, lower = sections[section_of[tail]], sections[section_of[head]]
        if upper is lower:
            pieces.append([(section_of[tail], upper.edge(local[tail], local[head]))])
        else:
            out, into = (
                upper.edge(local[tail], upper.port("sink")),
                lower.edge(lower.port("source"), local[head]),
            )
            pieces.append([(section_of[tail], out), (section_of[head], into)])
    parts = _place_each(sections)
    width = max(part.width for part in parts)
    tops = list(accumulate((part.height + _GAP for part in parts), initial=0.0))

    def moved(section: int, point: Coordinates) -> Coordinates:
        return round(point[0] + (width - parts[section].width) / 2, 1), round(point[1] + tops[section], 1)

    curves = []
    for own in pieces:
        curve, *rest = (
            [moved(section, point) for point in parts[section].curves[edge]] for section, edge in own
        )
        curves.append([*curve, *_curve(curve[-1], rest[0][0])[1:], *rest[0][1:]] if rest else curve)
    centres = [
        moved(section, parts[section].centres[at]) for section, at in zip(section_of, local, strict=True)
    ]
    return Arrangement(width, tops[-1] - _GAP, centres, curves)


def _place_each(sections: Sequence[_Section]) -> list[Arrangement]:
    sources = [section.dot() for section in sections]
    distinct = dict(zip(sources, sections, strict=True))
    try:
        texts = run_dot(list(distinct), "plain", _SECONDS)
    except LayoutTimeoutError:
        return list(map(_in_rows, sections))
    parts = {
        source: _parsed(text, section)
        for (source, section), text in zip(distinct.items(), texts, strict=True)
    }
    return [parts[source] for source in sources]


def _parsed(text: str, section: _Section) -> Arrangement:
    header, *lines = (line.split() for line in text.replace("\\\n", "").splitlines())
    width, height = (float(number) * _POINTS_PER_INCH for number in header[2:4])

    def points(words: list[str]) -> list[Coordinates]:
        numbers = [float(word) * _POINTS_PER_INCH for word in words]
        return [(x, height - y) for x, y in zip(numbers[::2], numbers[1::2], strict=True)]

    centres = {int(words[0]): points(words[1:3])[0] for kind, *words in lines if kind == "node"}
    curves = {
        (int(words[0]), int(words[1])): points(words[3 : 3 + 2 * int(words[2])])
        for kind, *words in lines
        if kind == "edge"
    }
    ends = [centres[at] for at in range(len(section.sizes))]
    return Arrangement(
        width,
        height,
        ends,
        [curves.get(pair) or _curve(*map(centres.__getitem__, pair)) for pair in section.pairs],
    )


def _in_rows(section: _Section) -> Arrangement:
    """The layout for when Graphviz takes too long: each box is in the row below its lowest operand."""
    ranks = [
        0 if at in section.sources or section.ports.get(at) == "source" else 1
        for at in range(len(section.sizes))
    ]
    for tail, head in sorted(section.pairs):
        ranks[head] = max(ranks[head], ranks[tail] + 1)
    row_height = max(size.height for size in section.sizes) + _GAP
    filled: dict[int, float] = {}
    centres = []
    for rank, size in zip(ranks, section.sizes, strict=True):
        filled[rank] = filled.get(rank, 0) + size.width + _GAP
        centres.append((filled[rank] - size.width / 2, row_height * (rank + 0.5)))
    curves = [
        _curve(
            (centres[tail][0], centres[tail][1] + section.sizes[tail].height / 2),
            (centres[head][0], centres[head][1] - section.sizes[head].height / 2 - 5),
        )
        for tail, head in section.pairs
    ]
    return Arrangement(max(filled.values()), row_height * (max(ranks) + 1), centres, curves)


def _curve(start: Coordinates, end: Coordinates) -> list[Coordinates]:
    middle = round((start[1] + end[1]) / 2, 1)
    return [start, (start[0], middle), (end[0], middle), end]
