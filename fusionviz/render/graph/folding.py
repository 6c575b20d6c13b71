"""Which boxes are drawn: ops, or scopes and kernels that are folded up."""

from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

from fusionviz.analysis.scopes import Path, Scopes
from fusionviz.ir.graph import Graph


class Node(NamedTuple):
    ops: tuple[str, ...]
    key: str | None = None
    """What opens it; None for an op."""
    title: str = ""
    repeats: int = 1
    """How many like scopes it stands for. It lists their ops one scope after the other."""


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
            labels = [graph.op[name].label for name in ops]
            nodes.append(Node(ops, ops[0], " + ".join(labels[:3]) + " + …" * (len(ops) > 3)))
    return nodes


def scope_keys(path: Path) -> list[str]:
    """Of a scope and those around it, from the outermost in."""
    return ["/".join(path[:depth]) for depth in range(1, len(path) + 1)]


def fold_by_scope(scopes: Scopes, opened: Collection[str]) -> list[Node]:
    """Like scopes that follow one another are one box."""
    members, position = scopes.members, scopes.graph.position
    is_open: dict[Path, bool] = {(): True}
    runs: list[list[Path]] = []
    latest: dict[Path, tuple[Hashable, list[Path]]] = {}
    for path in members:
        if not path or not is_open.get(parent := path[:-1]):
            continue
        is_open[path] = "/".join(path) in opened or _is_mere_wrapper(scopes, path)
        if is_open[path]:
            latest.pop(parent, None)
            continue
        if parent not in latest or latest[parent][0] != scopes.likeness(path):
            runs.append([])
            latest[parent] = scopes.likeness(path), runs[-1]
        latest[parent][1].append(path)
    nodes = [Node((name,)) for name, path in scopes.path.items() if is_open.get(path)]
    for run in runs:
        ops = tuple(name for path in run for name in members[path])
        title = ".".join(run[0][-2:]) if run[0][-1].isdigit() else run[0][-1]
        title = (title.rstrip("0123456789._") or title) if len(run) > 1 else title
        nodes.append(Node(ops, "/".join(run[0]), title, len(run)) if len(ops) > 1 else Node(ops))
    return sorted(nodes, key=lambda node: position[node.ops[0]])


def _is_mere_wrapper(scopes: Scopes, path: Path) -> bool:
    """It holds all of its parent or most of the graph, so folded it would show nothing."""
    size = len(scopes.members[path])
    return size == len(scopes.members[path[:-1]]) or 2 * size > len(scopes.graph.ops)
