"""The page in a notebook's cell. The kernel and the page's server meet in the store of projects."""

import atexit
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from fusionviz.fusers import registry
from fusionviz.importers.model_file import ModelFile
from fusionviz.ir.errors import FusionvizError
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import Schedule
from fusionviz.launch import BackgroundServer
from fusionviz.project.project import Project
from fusionviz.project.store import ProjectRow, ProjectStore, StoreError, content_hash, data_dir
from fusionviz.render.notebook import display_page
from fusionviz.tasks.loader import Opening
from fusionviz.workspace.arrival import Reception
from fusionviz.workspace.intake import project_name
from fusionviz.workspace.library import LOCAL_OWNER, Library

_servers: dict[tuple[Path, int | None], BackgroundServer] = {}
"""By the data folder and the port that was asked for."""


@dataclass(frozen=True)
class Exploration:
    """A project that a cell shows. Each attribute is read anew, so it follows the edits in the page."""

    address: str
    _folder: Path = field(repr=False)
    _project_id: str = field(repr=False)

    @property
    def project(self) -> Project:
        with _library(self._folder) as library:
            opened = library.open(self._project_id, touch=False)
            return replace(opened.state.project, name=opened.row.name)

    @property
    def schedule(self) -> Schedule:
        return self.project.schedule

    @property
    def graph(self) -> Graph:
        return self.project.graph

    @property
    def hardware(self) -> Hardware:
        return self.project.hardware


def explore_in_cell(subject: Project | Opening, port: int | None) -> Exploration:
    """A project is added to the store. With an `Opening`, the page returns to the last project."""
    folder = data_dir()
    server = _server(folder, port)
    project_id = _add(folder, subject) if isinstance(subject, Project) else _last_project(folder, subject)
    display_page(address := f"http://127.0.0.1:{server.port}/?project={project_id}")
    return Exploration(address, folder, project_id)


def _server(folder: Path, port: int | None) -> BackgroundServer:
    """After a new fuser is registered, a new server takes the old one's port, and earlier cells reconnect."""
    known = _servers.get((folder, port))
    if known and known.is_running and known.fusers == registry.registered:
        return known
    if known:
        known.stop()
        del _servers[folder, port]
    server = _servers[folder, port] = BackgroundServer(known.port if known else port)
    return server


def _add(folder: Path, project: Project) -> str:
    file = project.graph.open_source
    place = file.place if isinstance(file, ModelFile) else None
    uploads = {content_hash(place): place} if isinstance(place, bytes) else {}
    with _library(folder) as library:
        opened = library.create(project_name(project), project, uploads)
        library.save()
        if opened.save_error:
            raise FusionvizError(f"the page cannot be opened, because {opened.save_error}")
        atexit.register(_delete_if_unchanged, folder, opened.row)
        return opened.row.id


def _last_project(folder: Path, opening: Opening) -> str:
    with closing(Reception(ProjectStore(folder), opening)) as reception:
        tab = reception.open_tab(LOCAL_OWNER, {})
        if tab.opened is None and tab.notice:
            raise FusionvizError(tab.notice.text)
        return tab.project.row.id


def _delete_if_unchanged(folder: Path, row: ProjectRow) -> None:
    """Running a cell again and again must not fill the list of projects."""
    with suppress(StoreError), _library(folder) as library:
        if any((each.id, each.revision) == (row.id, row.revision) for each in library.rows()):
            library.delete(row.id)


@contextmanager
def _library(folder: Path) -> Iterator[Library]:
    with closing(ProjectStore(folder)) as store, closing(Library(store, LOCAL_OWNER)) as library:
        yield library
