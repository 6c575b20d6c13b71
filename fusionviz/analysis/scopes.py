"""A graph's modules as a tree, and which of them repeat."""

import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import accumulate, takewhile

from fusionviz.ir.graph import Graph

Path = tuple[str, ...]

_DEEPEST = 16
_LONGEST_PERIOD = 4
_SHARED_READERS = 4
"""A tensor with more readers, such as a mask, does not keep blocks from being told apart."""


class Scopes:
    """The scope of every op, and which scopes repeat.

    If a graph names no scopes, it is divided into blocks at the points where only one tensor is live.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._likenesses: dict[Path, Hashable] = {}

    @cached_property
    def has_names(self) -> bool:
        return any(op.scope for op in self.graph.ops)

    @cached_property
    def path(self) -> Mapping[str, Path]:
        """For each op, the names of the scopes around it, from the outermost in."""
        ops = self.graph.ops
        if not self.has_names:
            found = {name: (f"block{at}",) for at, block in enumerate(self._blocks()) for name in block}
            return {op.name: found.get(op.name, ()) for op in ops}
        paths = {
            scope: tuple(filter(None, scope.split("/")))[:_DEEPEST] for scope in {op.scope for op in ops}
        }
        given = {op.name: paths[op.scope] for op in ops}
        return _with_decompositions(given | self._inferred_paths(given))

    def _inferred_paths(self, given: Mapping[str, Path]) -> dict[str, Path]:
        """Exporters drop some ops' scopes. Such an op joins the module that both feeds it and reads it."""
        graph, unscoped = self.graph, [name for name, path in given.items() if not path]

        def spread(names: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> dict[str, Path]:
            known = {name: path for name, path in given.items() if path}
            for name in names:
                if found := [known[each] for each in neighbours(name) if each in known]:
                    known[name] = _common_scope(found)
            return known

        before = spread(unscoped, lambda name: graph.op[name].inputs)
        after = spread(reversed(unscoped), graph.readers.__getitem__)
        return {name: _common_scope([before.get(name, ()), after.get(name, ())]) for name in unscoped}

    @cached_property
    def members(self) -> Mapping[Path, list[str]]:
        """Each scope's ops, those of inner scopes too. Scopes come in the order of their first ops."""
        members: dict[Path, list[str]] = {}
        for name, path in self.path.items():
            for depth in range(len(path) + 1):
                members.setdefault(path[:depth], []).append(name)
        return members

    @cached_property
    def children(self) -> Mapping[Path, list[Path]]:
        """The scopes directly inside each scope that has any."""
        children: dict[Path, list[Path]] = {}
        for path in filter(None, self.members):
            children.setdefault(path[:-1], []).append(path)
        return children

    def likeness(self, path: Path) -> Hashable:
        """A value that repeats share. They have the same ops and wiring, and names that differ in numbers."""
        if path not in self._likenesses:
            name = re.sub(r"\d+", "#", "/".join(path))
            self._likenesses[path] = (name, self._structure(self.members[path])) if "#" in name else path
        return self._likenesses[path]

    def repeats_of(self, op: str) -> list[Path]:
        """The innermost scope around `op` that repeats, then the others like it; none if no scope does."""
        path = self.path[op]
        for depth in range(len(path), 0, -1):
            if others := [each for each in self._alike[self.likeness(path[:depth])] if each != path[:depth]]:
                return [path[:depth], *others]
        return []

    def layer_around(self, path: Path) -> list[Path]:
        """The outermost scope on `path` that repeats, then its repeats; an empty list if there is none."""
        for depth in range(1, len(path) + 1):
            if len(alike := self._alike[self.likeness(path[:depth])]) > 1:
                return [path[:depth], *(each for each in alike if each != path[:depth])]
        return []

    def counterparts(self, ops: Collection[str]) -> Iterator[dict[str, str]]:
        """For each repeat of the scope around `ops`, a mapping from `ops` to the same ops there.

        If no scope around them repeats, every other place with the same ops and wiring counts as a repeat.
        """
        graph, position, kinds = self.graph, self.graph.position, self._kinds
        ordered = graph.in_order(ops)
        anchor = next((name for name in ordered if self.repeats_of(name)), None)
        if anchor is None:
            first = position[ordered[0]]
            shifts = [at - first for at, op in enumerate(graph.ops) if kinds[op.name] == kinds[ordered[0]]]
            guesses: list[tuple[int, dict[str, str]]] = [(shift, {}) for shift in shifts if shift]
        else:
            own, *others = (self.members[path] for path in self.repeats_of(anchor))
            twins = (dict(zip(own, other, strict=True)) for other in others)
            guesses = [(position[twin[anchor]] - position[anchor], twin) for twin in twins]
        structure = self._structure(ordered)
        for shift, twin in guesses:
            places = [position[twin[name]] if name in twin else position[name] + shift for name in ordered]
            if min(places) >= 0 and max(places) < len(graph.ops):
                there = [graph.ops[place].name for place in places]
                if self._structure(there) == structure:
                    yield dict(zip(ordered, there, strict=True))

    @cached_property
    def _alike(self) -> Mapping[Hashable, list[Path]]:
        alike: dict[Hashable, list[Path]] = {}
        for path in self.members:
            alike.setdefault(self.likeness(path), []).append(path)
        return alike

    @cached_property
    def _kinds(self) -> Mapping[str, int]:
        """For each op, a number that it shares with ops of the same kind, attributes and operand shapes."""
        numbers: dict[Hashable, int] = {}
        tensor = self.graph.tensor
        return {
            op.name: numbers.setdefault(
                (
                    op.kind,
                    op.attrs if op.measured_seconds is None else op.label,
                    op.flops,
                    *[tensor[name].shape for name in op.inputs],
                ),
                len(numbers),
            )
            for op in self.graph.ops
        }

    def _structure(self, ops: Collection[str]) -> Hashable:
        place, op, kinds = {name: at for at, name in enumerate(ops)}, self.graph.op, self._kinds
        return tuple([(kinds[name], *map(place.get, op[name].inputs)) for name in ops])

    def _blocks(self) -> list[list[str]]:
        graph, position = self.graph, self.graph.position
        changes = [0] * len(graph.ops)
        for name, readers in graph.readers.items():
            if 0 < len(readers) <= _SHARED_READERS and name not in graph.weight_names:
                changes[position.get(name, position[readers[0]])] += 1
                changes[position[readers[-1]]] -= 1
        blocks: list[list[str]] = []
        was_cut = True
        for op, live in zip(graph.ops, accumulate(changes), strict=True):
            if not blocks or (was_cut and live > 1):
                blocks.append([])
            blocks[-1].append(op.name)
            was_cut = live <= 1
        return self._by_period(blocks) if len(blocks) > 1 else []

    def _by_period(self, blocks: list[list[str]]) -> list[list[str]]:
        """Joins blocks that alternate, as attention and an MLP do, into the layers that repeat."""
        shapes, joined, at = [self._structure(block) for block in blocks], [], 0
        while at < len(blocks):
            periods = range(1, _LONGEST_PERIOD + 1)
            size = next((n for n in periods if shapes[at : at + n] == shapes[at + n : at + 2 * n]), 1)
            unit = shapes[at : at + size]
            while shapes[at : at + size] == unit:
                joined.append([name for block in blocks[at : at + size] for name in block])
                at += size
        return joined


def _with_decompositions(paths: Mapping[str, Path]) -> dict[str, Path]:
    """A node that became several ops, `x/part` and `x`, is a scope of its own if it stands among modules."""
    parents = {path[:depth] for path in set(paths.values()) for depth in range(len(path))}
    nodes = {
        name: node
        for name, path in paths.items()
        if path in parents and paths.get(node := name.rpartition("/")[0]) == path
    }
    nodes |= {node: node for node in nodes.values()}
    return {**paths, **{name: (*paths[name], node.rpartition("/")[2]) for name, node in nodes.items()}}


def _common_scope(paths: Iterable[Path]) -> Path:
    return tuple(
        parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))
    )
