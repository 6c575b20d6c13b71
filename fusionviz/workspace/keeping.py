"""What a browser tab keeps of its work, against a reload or a restart. The server stores nothing."""

from typing import Any

from fusionviz.formats.graph_file import graph_data
from fusionviz.formats.project_file import project_data
from fusionviz.ir.graph import Graph
from fusionviz.project.project import Project
from fusionviz.workspace.packing import pack

_AT_ONCE_OPS = 1000
"""A larger project is packed only when the edits pause."""


class Keeper:
    def __init__(self) -> None:
        self._graph: tuple[Graph, str] | None = None
        self._work: tuple[Project, str] | None = None

    def parcel(self, project: Project, kept_graph: str | None, is_paused: bool) -> dict[str, Any] | None:
        """The graph is large, so it is left out if its `mark` is that of the one which the tab has kept."""
        if not is_paused and len(project.graph.ops) > _AT_ONCE_OPS:
            return None
        if self._graph is None or self._graph[0] is not project.graph:
            self._graph = project.graph, pack(graph_data(project.graph))
        if self._work is None or self._work[0] is not project:
            self._work = project, pack(project_data(project, with_graph=False))
        mark = str(hash(self._graph[1]))
        return {"mark": mark, "graph": None if mark == kept_graph else self._graph[1], "work": self._work[1]}
