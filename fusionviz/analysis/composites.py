"""Finds the groups of ops that people think of as one, such as a layer norm or a rotary embedding."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple
from weakref import finalize

from fusionviz.fusers.patterns.matcher import matches
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.project.patterns import BUILT_IN

_PATTERNS = {"gelu": "GELU", "layer norm": "layer norm", "rms norm": "RMS norm", "attention": "attention"}
"""The built-in patterns that are composites, with their usual names."""
_LONGEST = 16


class Composite(NamedTuple):
    name: str
    ops: tuple[str, ...]


class Composites(NamedTuple):
    found: list[Composite]
    of_op: Mapping[str, Composite]


_by_graph: dict[int, Composites] = {}
"""By the graphs' ids, since hashing a large graph is slow. An entry goes with its graph."""


def composites(graph: Graph) -> Composites:
    if id(graph) not in _by_graph:
        found = [*_matched(graph), *filter(None, (_rotary(graph, op) for op in graph.ops))]
        _by_graph[id(graph)] = Composites(found, {name: each for each in found for name in each.ops})
        finalize(graph, _by_graph.pop, id(graph), None)
    return _by_graph[id(graph)]


def _matched(graph: Graph) -> Iterator[Composite]:
    for pattern in BUILT_IN:
        if name := _PATTERNS.get(pattern.name):
            for ops in matches(graph, pattern, _LONGEST):
                is_norm = pattern.family == "normalization"
                yield Composite(name, _with_scale_and_shift(graph, ops) if is_norm else ops)


def _with_scale_and_shift(graph: Graph, ops: tuple[str, ...]) -> tuple[str, ...]:
    """A norm's ops, with the multiplication and addition of learned weights that follow them.

    A norm that is computed in a wider type includes the casts to and from that type.
    """
    source = graph.op.get(graph.op[ops[0]].inputs[0])
    is_widened = source and source.kind == "cast" and set(ops).issuperset(graph.readers[source.name])
    ops = (source.name, *ops) if source and is_widened else ops
    for kind in ("cast", "mul", "add")[not is_widened :]:
        readers = [graph.op[name] for name in graph.readers[ops[-1]]]
        if [op.kind for op in readers] == [kind] and (
            kind == "cast" or not graph.weight_names.isdisjoint(readers[0].inputs)
        ):
            ops = (*ops, readers[0].name)
    return ops


def _rotary(graph: Graph, total: Op) -> Composite | None:
    """Matches x · cos + concat(−x₂, x₁) · sin, which ends in `total`."""

    def producers(ops: list[Op], kind: str) -> list[Op]:
        """A transpose on the way, as in a profile's kernels, is noted among the `views`."""
        found = []
        for source in filter(None, (graph.op.get(name) for op in ops for name in op.inputs)):
            if source.kind == kind:
                found.append(source)
            elif source.kind == "transpose" and (behind := producers([source], kind)):
                views.append(source)
                found += behind
        return found

    views: list[Op] = []

    if total.kind != "add" or len(products := producers([total], "mul")) != 2:
        return None
    for turned in producers(products, "concat"):
        if negated := producers([turned], "neg"):
            ops = total, *products, turned, *negated, *producers([turned, *negated], "slice")
            return Composite("rotary embedding", graph.in_order(op.name for op in (*ops, *views)))
    return None
