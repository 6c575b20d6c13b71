"""Finds patterns along producer-to-reader edges, trying every reader and looking through views."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import pairwise

from fusionviz.ir.definition import Family
from fusionviz.ir.errors import FusionvizError
from fusionviz.ir.graph import Graph
from fusionviz.project.patterns import Pattern, PatternStep

# The number of paths multiplies where ops have several readers. These limits bound the work at each op.
_MOST_STATES = 512
_MOST_VIEWS_IN_A_ROW = 8


def matches(graph: Graph, pattern: Pattern, largest: int) -> list[tuple[str, ...]]:
    """The ops of each distinct match, in topological order. A repeating step stops at `largest` ops."""
    found: dict[tuple[str, ...], None] = {}
    for steps in pattern.spellings:
        for op in graph.ops:
            for place in _places(steps, 0):
                if steps[place].accepts(graph, op):
                    for chain in _extend(graph, steps, place, (op.name,), largest):
                        if len(chain) > 1:
                            found[_with_side_ops(graph, chain) if pattern.takes_side_ops else chain] = None
    # Shorter matches of a repeating pattern are kept, since a better match may take the chain's other ops.
    if any(step.repeats for steps in pattern.spellings for step in steps):
        return list(found)
    holding: dict[str, list[set[str]]] = {}
    for ops in found:
        for name in ops:
            holding.setdefault(name, []).append(set(ops))
    return [ops for ops in found if not any(set(ops) < other for other in holding[ops[0]])]


def _places(steps: Sequence[PatternStep], start: int) -> Iterator[int]:
    """The indices of the steps that can match next: from `start` through the first that is not optional."""
    for place in range(start, len(steps)):
        yield place
        if not steps[place].optional:
            return


def _extend(
    graph: Graph, steps: Sequence[PatternStep], place: int, chain: tuple[str, ...], largest: int
) -> Iterator[tuple[str, ...]]:
    """All complete matches that begin with `chain`, whose last op has matched the step at `place`."""
    pending = deque([(place, chain)])
    seen = set(pending)
    while pending:
        place, chain = pending.popleft()
        if all(step.optional for step in steps[place + 1 :]):
            yield chain
        repeat = [place] if steps[place].repeats and len(chain) < largest else []
        for path in through_views(graph, chain[-1]):
            for following in (*repeat, *_places(steps, place + 1)):
                state = following, chain + path
                if (
                    state not in seen
                    and len(seen) < _MOST_STATES
                    and steps[following].accepts(graph, graph.op[path[-1]])
                ):
                    seen.add(state)
                    pending.append(state)


def _with_side_ops(graph: Graph, chain: tuple[str, ...]) -> tuple[str, ...]:
    read = {source for name in chain for source in graph.op[name].inputs}
    side = [
        op.name
        for op in map(graph.op.get, read)
        if op is not None
        and op.kind == "mul"
        and set(chain).issuperset(graph.readers[op.name])
        and all(source in read or source in graph.weight_names for source in op.inputs)
    ]
    return graph.in_order([*chain, *side])


def chain_kinds(graph: Graph, selected: Sequence[str]) -> list[str]:
    """The op kinds for a pattern that matches the selected ops. Each of those must feed the next."""
    ops = [graph.op[name] for name in graph.in_order(selected) if graph.op[name].family is not Family.VIEW]
    if len(ops) < 2:
        raise FusionvizError("A pattern needs two or more ops that are not views.")
    for op, following in pairwise(ops):
        if all(path[-1] != following.name for path in through_views(graph, op.name)):
            raise FusionvizError(f"A pattern is a chain, but {following.name!r} does not read {op.name!r}.")
    return [op.kind for op in ops]


def through_views(graph: Graph, name: str) -> Iterator[tuple[str, ...]]:
    """The paths from an op to each of its readers, and on through views to their readers."""
    pending: deque[tuple[str, ...]] = deque((reader,) for reader in graph.readers[name])
    seen = set(graph.readers[name])
    while pending:
        yield (path := pending.popleft())
        if len(path) <= _MOST_VIEWS_IN_A_ROW and graph.op[path[-1]].family is Family.VIEW:
            pending.extend((*path, reader) for reader in graph.readers[path[-1]] if reader not in seen)
            seen.update(graph.readers[path[-1]])
