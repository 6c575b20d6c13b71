"""How one tab looks at the graph: what is folded, what is open, and the layout that follows from that."""

import secrets
from collections.abc import Sequence
from typing import Any

from fusionviz.analysis.scopes import Path, Scopes
from fusionviz.ir.graph import Graph
from fusionviz.render.graph import folding
from fusionviz.render.graph.engine import LayoutError
from fusionviz.render.graph.folding import Node
from fusionviz.render.graph.layout import lay_out, links
from fusionviz.workspace.state import State

FOLDS = {"modules": "Modules", "kernels": "Kernels", "nothing": "Nothing"}
_FOLDED_FROM_OPS = 41
_FOLDED_INTO_BLOCKS_FROM_OPS = 101
"""Blocks that were cut from a graph without scopes say less than named modules do, so they start later."""


class Drawing:
    def __init__(self, graph: Graph, nodes: list[Node]) -> None:
        self.nodes, self.edges = nodes, links(graph, nodes)
        try:
            self.geometry: dict[str, Any] = lay_out(graph, nodes, self.edges)
        except LayoutError as error:
            self.geometry = {"error": str(error)}
        self.geometry["id"] = secrets.token_hex(8)


class GraphView:
    def __init__(self, scopes: Scopes) -> None:
        self.scopes = scopes
        least = _FOLDED_FROM_OPS if scopes.has_names else _FOLDED_INTO_BLOCKS_FROM_OPS
        self.fold = "modules" if len(scopes.graph.ops) >= least else "nothing"
        self.opened: frozenset[str] = frozenset()
        """The keys of the open modules or, when folding kernels, ops whose kernels are open."""
        self.focus: Path = ()
        """The module that the breadcrumb leads to."""
        self._drawing: Drawing | None = None
        self._drawn_for: tuple[object, ...] = ()

    def for_scopes(self, scopes: Scopes) -> "GraphView":
        """The view of the present graph. New sizes or another data type keep the folding."""
        if scopes is self.scopes:
            return self
        view = GraphView(scopes)
        if scopes.graph.fingerprint == self.scopes.graph.fingerprint:
            view.fold, view.opened = self.fold, self.opened
            view.focus = self.focus if self.focus in scopes.members else ()
        return view

    @property
    def breadcrumb(self) -> list[Path]:
        """The open modules from the outermost to the focus, without those that can never be folded."""
        paths = (self.focus[:depth] for depth in range(1, len(self.focus) + 1))
        return [path for path in paths if not folding.is_wrapper(self.scopes, path)]

    def set_fold(self, fold: str) -> None:
        self.fold, self.opened, self.focus = fold, frozenset(), ()

    def open(self, key: str) -> None:
        if self.fold == "kernels":
            self.opened |= {key}
        elif (path := tuple(key.split("/"))) in self.scopes.members:
            self.opened |= set(folding.scope_keys(path))
            self.focus = path

    def close(self, key: str) -> None:
        """Fold a module, and everything inside it."""
        self.close_inside(key)
        self.opened -= {key}
        self.focus = self.focus[:-1]

    def close_inside(self, key: str) -> None:
        """Fold everything inside a module, which becomes the focus. An empty key means the whole graph."""
        self.opened = frozenset(each for each in self.opened if key and not each.startswith(f"{key}/"))
        path = tuple(filter(None, key.split("/")))
        self.focus = path if path in self.scopes.members else ()

    def reveal(self, ops: Sequence[str]) -> None:
        """Open whatever hides these ops."""
        if self.fold == "modules":
            self.opened |= {key for name in ops for key in folding.scope_keys(self.scopes.path[name])}
        elif self.fold == "kernels":
            self.opened |= set(ops)

    def follow(self, state: State, op: str) -> None:
        """Move the breadcrumb to the innermost frame around the op."""
        if self.fold == "modules":
            self.focus = next(
                (node.frames[-1] for node in self.drawing(state).nodes if node.frames and op in node.ops), ()
            )

    def close_around(self, state: State, ops: Sequence[str]) -> None:
        """Fold the module or the kernel around the first of `ops`. Without any, fold the focus."""
        if self.fold == "kernels" and ops:
            self.opened -= set(state.cost.kernels[state.flow.home[ops[0]]].ops)
        elif self.fold == "modules" and self.focus:
            self.close(folding.scope_key(self.focus))
        else:
            self.set_fold("modules" if self.fold == "nothing" else self.fold)

    def drawing(self, state: State, known: Sequence[Drawing] = ()) -> Drawing:
        """No new layout is made if the last drawing, or one that is `known`, has the same boxes."""
        wanted = self.fold, self.opened, state if self.fold == "kernels" else None
        if self._drawing is None or wanted != self._drawn_for:
            outline = _outline(nodes := self._nodes(state))
            alike = (each for each in (*known, self._drawing) if each and _outline(each.nodes) == outline)
            self._drawing = next(alike, None) or Drawing(self.scopes.graph, nodes)
            self._drawn_for = wanted
        return self._drawing

    def _nodes(self, state: State) -> list[Node]:
        if self.fold == "modules":
            return folding.fold_by_module(self.scopes, self.opened)
        if self.fold == "kernels":
            groups = [kernel.ops for kernel in state.cost.kernels]
            return folding.fold_by_kernel(self.scopes.graph, groups, self.opened)
        return folding.unfolded(self.scopes.graph)


def _outline(nodes: Sequence[Node]) -> list[tuple[object, ...]]:
    return [(node.ops, node.key, node.frames) for node in nodes]
