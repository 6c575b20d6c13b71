"""How a visitor looks at the graph: what is folded, what the colours mean, and what the panel lists."""

import secrets
from collections.abc import Sequence
from typing import Any

from fusionviz.analysis.scopes import Scopes
from fusionviz.ir.graph import Graph
from fusionviz.render.graph import folding
from fusionviz.render.graph.engine import LayoutError
from fusionviz.render.graph.folding import Node
from fusionviz.render.graph.layout import lay_out, links
from fusionviz.workspace.workspace import State

FOLDS = ("nothing", "scopes", "kernels")
_FOLDED_FROM_OPS = 600


class Drawing:
    """A layout, made once and known to the browser by its `serial`."""

    def __init__(self, graph: Graph, nodes: list[Node]) -> None:
        self.nodes, self.edges = nodes, links(graph, nodes)
        self.serial = secrets.token_hex(8)
        try:
            self.geometry: dict[str, Any] = lay_out(graph, nodes, self.edges)
        except LayoutError as error:
            self.geometry = {"error": str(error)}


class Look:
    def __init__(self, graph: Graph, colouring: str = "kernel") -> None:
        self.scopes, self.colouring = Scopes(graph), colouring
        self.fold = "scopes" if len(graph.ops) >= _FOLDED_FROM_OPS else "nothing"
        self.opened: frozenset[str] = frozenset()
        self.listing: str | None = None
        """What the panel lists in place of the selection: "advice", "costliest" or "found"."""
        self.found: list[str] = []
        self._drawing: Drawing | None = None
        self._drawn_for: tuple[object, ...] = ()

    def of(self, graph: Graph) -> "Look":
        """The look for the present graph. New sizes keep the folding."""
        if graph is self.scopes.graph:
            return self
        look = Look(graph, self.colouring)
        if graph.fingerprint == self.scopes.graph.fingerprint:
            look.fold, look.opened = self.fold, self.opened
        return look

    def set_fold(self, fold: str) -> None:
        self.fold, self.opened = fold, frozenset()

    def reveal(self, ops: Sequence[str]) -> None:
        if self.fold == "scopes":
            self.opened |= {key for name in ops for key in folding.scope_keys(self.scopes.path[name])}
        elif self.fold == "kernels":
            self.opened |= set(ops)

    def close_around(self, state: State, ops: Sequence[str]) -> None:
        """Fold the innermost open scope, or the kernel, around the first of `ops`. With none, fold all."""
        if self.fold == "nothing" or not ops:
            self.set_fold("scopes" if self.fold == "nothing" else self.fold)
        elif self.fold == "kernels":
            self.opened -= set(state.cost.kernels[state.flow.home[ops[0]]].ops)
        else:
            before = self._nodes(state)
            for key in reversed(folding.scope_keys(self.scopes.path[ops[0]])):
                self.opened = frozenset(each for each in self.opened if not f"{each}/".startswith(f"{key}/"))
                if self._nodes(state) != before:
                    return

    def drawing(self, state: State) -> Drawing:
        wanted = self.fold, self.opened, state.project.schedule if self.fold == "kernels" else None
        if self._drawing is None or wanted != self._drawn_for:
            nodes = self._nodes(state)
            if self._drawing is None or nodes != self._drawing.nodes:
                self._drawing = Drawing(self.scopes.graph, nodes)
            self._drawn_for = wanted
        return self._drawing

    def _nodes(self, state: State) -> list[Node]:
        if self.fold == "scopes":
            return folding.fold_by_scope(self.scopes, self.opened)
        if self.fold == "kernels":
            return folding.fold_by_kernel(
                self.scopes.graph, [each.ops for each in state.cost.kernels], self.opened
            )
        return folding.unfolded(self.scopes.graph)
