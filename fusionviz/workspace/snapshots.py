"""A project at one step of its undo history, in memory or as the parts that the store holds.

A stored snapshot is a dictionary of hashes: of its graph, of each schedule, and of the rest of the project
file. Snapshots share the parts that they have in common, so a long history is small.
"""

import json
import secrets
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from fusionviz.cost.dtypes import retyped, retyped_like
from fusionviz.formats.graph_file import graph_data, read_graph
from fusionviz.formats.project_file import project_data, read_project, slides_data
from fusionviz.formats.schedule_file import schedule_data
from fusionviz.importers.model_file import ModelFile, Sizes, with_model_file
from fusionviz.ir.graph import Graph
from fusionviz.project.project import Project
from fusionviz.project.store import ProjectStore, StoreError, content_hash

Hashes = dict[str, Any]


class Snapshot:
    """Made from a project, or from a function that reads one. Reading waits until undo reaches it."""

    def __init__(self, project: Project | Callable[[], Project], hashes: Hashes | None = None) -> None:
        self._project = project
        self.hashes = hashes
        self.id: str = (hashes or {}).get("id") or secrets.token_hex(8)
        """Names the change that led here, so that a button can say which change it acts on."""

    @property
    def project(self) -> Project:
        if not isinstance(self._project, Project):
            self._project = self._project()
        return self._project


class Parts:
    """The parts of one project's snapshots, compressed, by their hashes."""

    def __init__(self, store: ProjectStore, contents: dict[str, bytes] | None = None) -> None:
        self._store = store
        self.contents = contents or {}
        self.uploads: dict[str, bytes] = {}
        """Uploaded models that the store does not have yet, by their hashes."""
        self._values: dict[str, Any] = {}
        """The graphs and schedules that are in memory as objects too, so that each is encoded only once."""

    def encode(self, snapshot: Snapshot) -> Hashes:
        if snapshot.hashes is None or not _hashes_in(snapshot.hashes) <= self.contents.keys():
            project = snapshot.project
            rest = project_data(replace(project, schedules={}, active=None), with_graph=False)
            snapshot.hashes = {
                "graph": self._add_once(project.graph, self._graph_data),
                "schedules": {
                    name: self._add_once(schedule, lambda each: schedule_data(each, project.graph))
                    for name, schedule in project.schedules.items()
                },
                "rest": self._add(rest | {"active": project.active} | slides_data(project)),
            }
        return snapshot.hashes | {"id": snapshot.id}

    def decode(self, hashes: Hashes) -> Snapshot:
        # The snapshot keeps its own parts, since `keep_only` may drop them from here before it is read.
        contents = {each: self.contents[each] for each in _hashes_in(hashes)}

        def read() -> Project:
            try:
                data = {each: json.loads(zlib.decompress(content)) for each, content in contents.items()}
            except zlib.error:
                raise StoreError("the stored project is damaged") from None
            if (graph := self._values.get(hashes["graph"])) is None:
                graph = self._values[hashes["graph"]] = self._read_graph(data[hashes["graph"]])
            schedules = {name: data[each] for name, each in hashes["schedules"].items()}
            return read_project(data[hashes["rest"]] | {"schedules": schedules}, graph.name, graph)

        return Snapshot(read, hashes)

    def keep_only(self, snapshots: Iterable[Hashes]) -> None:
        used = set[str]().union(*map(_hashes_in, snapshots))
        self.contents = {each: self.contents[each] for each in used}
        self._values = {each: value for each, value in self._values.items() if each in used}

    def model_hash(self, graph: Graph) -> str | None:
        """The hash of the uploaded model that the graph came from; None if it came from no upload."""
        if not isinstance(file := graph.open_source, ModelFile):
            return None
        if isinstance(file.place, Path):
            return name if file.place == self._store.model_path(name := file.place.parent.name) else None
        return next((each for each, content in self.uploads.items() if content is file.place), None)

    def _add(self, data: Any) -> str:
        text = json.dumps(data, separators=(",", ":")).encode()
        self.contents[digest := content_hash(text)[:32]] = zlib.compress(text, 1)
        return digest

    def _add_once(self, value: Any, to_data: Callable[[Any], Any]) -> str:
        known = next((each for each, other in self._values.items() if other is value), None)
        self._values[digest := known or self._add(to_data(value))] = value
        return digest

    def _graph_data(self, graph: Graph) -> dict[str, Any]:
        """A graph file, with what that leaves out: the import's warnings, and where the weights are."""
        data: dict[str, Any] = {"file": graph_data(graph), "warnings": graph.import_warnings}
        if isinstance(file := graph.open_source, ModelFile):
            data["sizes"] = {"dims": dict(file.sizes.dims), "shapes": dict(file.sizes.shapes)}
            if upload := self.model_hash(graph):
                data["upload"] = upload
            elif isinstance(file.place, Path):
                data |= {"path": str(file.place), "stamp": _stamp(file.place)}
        return data

    def _read_graph(self, data: dict[str, Any]) -> Graph:
        graph, warnings = read_graph(data["file"], "graph"), tuple(data["warnings"])
        place = self._store.model_path(data["upload"]) if "upload" in data else None
        if "path" in data:
            if data["stamp"] and _stamp(Path(data["path"])) == data["stamp"]:
                place = Path(data["path"])
            else:
                warnings += (f"{data['path']} has changed or is gone, so its weights are no longer used",)
        graph = retyped_like(replace(retyped(graph, None), import_warnings=warnings), graph)
        return graph if place is None else with_model_file(graph, place, Sizes(**data["sizes"]))


def _hashes_in(hashes: Hashes) -> set[str]:
    return {hashes["graph"], hashes["rest"], *hashes["schedules"].values()}


def _stamp(path: Path) -> list[int] | None:
    """A model that was opened by its path may be too large to hash, so its size and time stand for it."""
    with suppress(OSError):
        status = path.stat()
        return [status.st_size, status.st_mtime_ns]
    return None
