"""Which boxes are drawn: single ops, or modules and kernels that are folded into one box."""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from fusionviz.analysis.modules import Module, runs_of_repeats
from fusionviz.analysis.scopes import Path, Scopes
from fusionviz.ir.graph import Graph
from fusionviz.render.graph.titles import ops_title

_OPENS_WHOLE_OPS = 40
"""An open module of up to this many ops shows them all, without folding the modules inside it."""


class Node(NamedTuple):
    """One box of the picture."""

    ops: tuple[str, ...]
    key: str | None = None
    """What opens the box, if it is folded: a scope's key, or the first op of a kernel."""
    title: str = ""
    module: Module | None = None
    frames: tuple[Path, ...] = ()
    """The open modules that are drawn around it, from the outermost in."""

    @property
    def repeats(self) -> int:
        return len(self.module.instances) if self.module else 1


def unfolded(graph: Graph) -> list[Node]:
    return [Node((op.name,)) for op in graph.ops]


def fold_by_kernel(graph: Graph, groups: Sequence[Sequence[str]], opened: Collection[str]) -> list[Node]:
    """A kernel is open if any of its ops is in `opened`. A recomputed op is drawn with its first kernel."""
    nodes: list[Node] = []
    seen: set[str] = set()
    for group in groups:
        ops = graph.in_order(name for name in group if name not in seen)
        seen.update(ops)
        if len(ops) < 2 or any(name in opened for name in ops):
            nodes += [Node((name,)) for name in ops]
        else:
            nodes.append(Node(ops, ops[0], ops_title(graph, ops)))
    return nodes


def fold_by_module(scopes: Scopes, opened: Collection[str]) -> list[Node]:
    """Modules whose keys are in `opened` show their contents. Closed repeats in a row share one box."""
    members, position = scopes.members, scopes.graph.position

    def contents(path: Path, frames: tuple[Path, ...]) -> Iterator[Node]:
        is_whole = bool(path) and len(members[path]) <= _OPENS_WHOLE_OPS
        for name in members[path]:
            if is_whole or scopes.path[name] == path:
                yield Node((name,), frames=frames)
        children = () if is_whole else scopes.children.get(path, ())
        for is_open, run in groupby(
            children, lambda each: scope_key(each) in opened or is_wrapper(scopes, each)
        ):
            if is_open:
                for child in run:
                    yield from contents(child, frames if is_wrapper(scopes, child) else (*frames, child))
            else:
                for instances in runs_of_repeats(scopes, list(run)):
                    yield _closed(Module(scopes, instances), frames)

    return sorted(contents((), ()), key=lambda node: position[node.ops[0]])


def _closed(module: Module, frames: tuple[Path, ...]) -> Node:
    if len(module.ops) == 1:
        return Node(module.ops, frames=frames)
    return Node(module.ops, scope_key(module.path), module.title, module, frames)


def is_wrapper(scopes: Scopes, path: Path) -> bool:
    """Whether the scope holds all of its parent or most of the graph. Such a scope is never folded."""
    size = len(scopes.members[path])
    return size == len(scopes.members[path[:-1]]) or 2 * size > len(scopes.graph.ops)


def scope_key(path: Path) -> str:
    return "/".join(path)


def scope_keys(path: Path) -> list[str]:
    """The keys of a scope and of those around it, from the outermost in."""
    return [scope_key(path[:depth]) for depth in range(1, len(path) + 1)]
