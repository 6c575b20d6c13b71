"""Decides which of a graph's named sizes become arguments of the file, and between which limits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from random import Random
from typing import NamedTuple

from fusionviz.codegen.triton.formulas import Formulas, NoFormulaError
from fusionviz.codegen.triton.names import Identifiers
from fusionviz.cost.dtypes import retyped_like
from fusionviz.ir.dtypes import is_float
from fusionviz.ir.errors import FusionvizError, listing
from fusionviz.ir.graph import Graph, NamedSizes

_MOST = 2**17
"""A size may be this large, or twice what it was priced at, if the model allows that."""
_MOST_SIZES, _PROBES = 5, 5


class VariableSize(NamedTuple):
    name: str
    priced: int
    tensor: str
    axis: int
    """With `tensor`, where `run` finds its value."""
    least: int
    most: int


class Probes(NamedTuple):
    """The graph at other sizes. Code that suits all of them serves any size within the limits."""

    sizes: dict[str, VariableSize]
    """By their identifiers."""
    graphs: Sequence[Graph]
    formulas: Formulas


class _FixedError(Exception):
    """A size cannot be an argument. The message says why."""


def variable_sizes(
    graph: Graph, named: NamedSizes, outline: Callable[[Graph], object], warn: Callable[[str], None]
) -> Probes | None:
    """`outline` gives the text that says what a graph computes. None if every size has to stay as it is."""
    search, identifiers, sizes = _Search(graph, named, outline), Identifiers(), dict[str, VariableSize]()
    for name in named.values:
        try:
            if (size := search.size(name)) and len(sizes) < _MOST_SIZES:
                sizes[identifiers.new(name)] = size
            elif size:
                raise _FixedError(f"a file takes at most {_MOST_SIZES} sizes")
        except _FixedError as error:
            warn(f"the size {name!r} is fixed at {named.values[name]:,}, because {error}")
    while sizes:
        probes = _probes(sizes)
        points = [{sizes[each].name: value for each, value in probe.items()} for probe in probes]
        if search.agree(points):
            if not search.agree([*points, {size.name: max(size.least, 2) for size in sizes.values()}]):
                sizes = {name: size._replace(least=size.priced) for name, size in sizes.items()}
            elif search.clamps_a_slice({size.name: size.least for size in sizes.values()}):
                sizes = {
                    x: size._replace(least=max(size.least, min(size.priced, 2))) for x, size in sizes.items()
                }
            first = search.graph_at(points[0])
            resized = [
                x for x in sorted(search.resized_weights) if first.tensor[x].shape != graph.tensor[x].shape
            ]
            if resized:
                warn(
                    f"the constants {listing(resized, 2)} change with the sizes, so pass those for each size"
                )
            sizes = {name: search.with_last_position(size) for name, size in sizes.items()}
            return Probes(sizes, [search.graph_at(each) for each in points], Formulas(probes))
        # The limits may not hold all at once, as where the context and the new tokens share a window.
        widest, size = max(sizes.items(), key=lambda pair: pair[1].most / pair[1].priced)
        sizes[widest] = size._replace(most=max(size.most // 2, size.priced))
        if size.most == size.priced:
            warn(f"the size {size.name!r} is fixed at {size.priced:,}, because the graph changes with it")
            del sizes[widest]
    return None


def _probes(sizes: Mapping[str, VariableSize]) -> list[dict[str, int]]:
    """The first is at the limits, since the printer simplifies by the ranges of its indices.

    They are odd, so that no reshape happens to line up with a tile, and no two sizes are equal by chance.
    """
    random, probes = Random(0), [dict[str, int]() for _ in range(_PROBES)]
    for rank, name in enumerate(sorted(sizes, key=lambda name: -sizes[name].priced)):
        least, most = sizes[name].least, sizes[name].most
        top = most - 1 + most % 2 - 2 * rank * (most >= _MOST)
        # The sizes keep their order, which decides such things as whether a concat appends to a cache.
        low, high = (top * (23 - each) // 24 for each in (2 * rank + 2, 2 * rank))
        bands = range(max(least, low) | 1, high, 2), range(max(least, most // 2 + 1) | 1, most + 1, 2)
        below = next((each for each in bands if each[_PROBES:]), [*range(max(least, 2), most + 1)] * _PROBES)
        for probe, value in zip(probes, [top, *random.sample(below, _PROBES - 1)], strict=True):
            probe[name] = value
    return [{name: probe[name] for name in sizes} for probe in probes]


class _Search:
    def __init__(self, graph: Graph, named: NamedSizes, outline: Callable[[Graph], object]) -> None:
        self._graph, self._named = graph, named
        self.resized_weights: set[str] = set()
        """The constants that an import works out for one size, such as the positions' embeddings."""
        self._built = cache(lambda *pairs: retyped_like(named.graph_at(dict(pairs)), graph))
        self._outline = cache(lambda *pairs: outline(self.graph_at(dict(pairs))))

    def graph_at(self, sizes: Mapping[str, int]) -> Graph:
        graph = self._built(*sizes.items())
        weights = (replace(x, values=None) if x.name in self.resized_weights else x for x in graph.weights)
        return replace(graph, weights=tuple(weights)) if self.resized_weights else graph

    def agree(self, points: Sequence[Mapping[str, int]]) -> bool:
        """Whether the model has these sizes, and one text says what it computes at all of them."""
        try:
            if any(self.graph_at(each).fingerprint != self._graph.fingerprint for each in points):
                return False
            Formulas(points).unified([self._outline(*each.items()) for each in points])
        except (FusionvizError, NoFormulaError):
            return False
        return True

    def clamps_a_slice(self, least: Mapping[str, int]) -> bool:
        """Whether a slice is cut short once the sizes that may be 1 are 1, as `cat([x, x])[:3]` is.

        The graph may have other ops there, so the extents are extrapolated from those at 2, 3 and 4.
        """
        slices = [op for op in self._graph.ops if op.kind == "slice"]
        if not slices or 1 not in least.values():
            return False
        loaded = [self._loaded({x: at if own == 1 else own for x, own in least.items()}) for at in (2, 3, 4)]
        graphs = [each for each in loaded if each and each.fingerprint == self._graph.fingerprint]
        if len(graphs) < len(loaded):
            return False
        for op in slices:
            for at, axis in enumerate(op.attrs["axes"]):
                rows = []
                for each in graphs:
                    extent, attrs = each.tensor[op.inputs[0]].shape[axis], each.op[op.name].attrs
                    taken = range(extent)[attrs["starts"][at] : attrs["ends"][at] : attrs["steps"][at]]
                    rows.append(
                        (extent, len(taken), taken.start, taken.start + (len(taken) - 1) * taken.step)
                    )
                extent, count, *ends = (3 * a - 3 * b + c for a, b, c in zip(*rows, strict=True))
                if count < 0 or (count and not all(0 <= end < extent for end in ends)):
                    return True
        return False

    def with_last_position(self, size: VariableSize) -> VariableSize:
        """At the full length of a table of positions, a model only lacks its slice of the table."""
        if size.most >= _MOST or not (last := self._loaded({size.name: size.most + 1})):
            return size
        is_last = last.op.keys() < self._graph.op.keys() and not self._loaded({size.name: size.most + 2})
        return size._replace(most=size.most + is_last)

    def _loaded(self, sizes: Mapping[str, int]) -> Graph | None:
        try:
            return self.graph_at(sizes)
        except FusionvizError:
            return None

    def size(self, name: str) -> VariableSize | None:
        """None for a size that no input has, and for the width of a layer, which nobody expects to vary."""
        graph, priced = self._graph, self._named.values[name]
        start, step = max(priced, 2), 1 if self._loaded({name: priced + 3}) else -1
        if priced < 1 or not (other := self._loaded({name: priced + step})):
            return None
        pairs = [(each, other.tensor[each.name]) for each in graph.inputs if each.name in other.tensor]
        places = [
            (each.name, axis)
            for each, changed in pairs
            for axis, extents in enumerate(zip(each.shape, changed.shape, strict=False))
            if extents == (priced, priced + step)
        ]
        resized = [x for x in graph.weights if not x.band and other.tensor.get(x.name, x).shape != x.shape]
        if not places:
            return None
        if not self._named.are_symbolic and (weights := [x.name for x in resized if x.values is None]):
            tensor, axis = graph.tensor[places[0][0]], places[0][1]
            if is_float(tensor.dtype) and axis == len(tensor.shape) - 1:
                return None
            raise _FixedError(f"the shape of {weights[0]!r} depends on it")
        self.resized_weights.update(each.name for each in resized)
        ranks = [[len(x.tensor[each].shape) for each in x.outputs] for x in (graph, other)]
        if other.fingerprint != graph.fingerprint or ranks[0] != ranks[1]:
            raise _FixedError(f"the graph has other ops at {priced + step:,}")
        near = [{name: start + step * distance} for distance in range(3)]

        def holds(value: int) -> bool:
            return self.agree([{name: value}, *near] if {name: value} not in near else near)

        if not holds(start):
            raise _FixedError("the graph's constants or attributes do not follow it by a simple formula")
        # As in PyTorch, what holds for 2 is taken to hold for 1, where a graph may lack a mask or a reshape.
        least, most = (_farthest(holds, start, end) for end in (2, max(_MOST, 2 * priced)))
        return VariableSize(name, priced, *places[0], 1 if least == 2 or priced == 1 else least, most)


def _farthest(holds: Callable[[int], bool], good: int, bad: int) -> int:
    """The value nearest to `bad` that holds, given that `good` does."""
    if holds(bad):
        return bad
    while abs(bad - good) > 1:
        middle = round((good * bad) ** 0.5)
        middle = middle if middle not in (good, bad) else (good + bad) // 2
        good, bad = (middle, bad) if holds(middle) else (good, middle)
    return good
