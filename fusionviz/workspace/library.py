"""One visitor's projects: those in the store, and those that are open on this server."""

from collections.abc import Callable
from contextlib import suppress
from threading import RLock
from typing import Protocol

from fusionviz.ir.errors import FusionvizError
from fusionviz.project.project import Project
from fusionviz.project.store import ProjectRow, ProjectStore, Quota, StoreError
from fusionviz.workspace.notices import Notice
from fusionviz.workspace.open_project import OpenProject
from fusionviz.workspace.workspace import unused_name

LOCAL_OWNER = "local"
"""Owns the projects that are made on the machine that runs the server, while it is not shared."""
VISITOR_QUOTA = Quota(projects=50, nbytes=500_000_000)

_CACHED_PROJECTS = 3
"""How many projects stay in memory, with their fusers' results, while no tab shows them."""


class Viewer(Protocol):
    """What a library knows of a tab."""

    opened: OpenProject | None
    notice: Notice | None

    @property
    def wake(self) -> Callable[[], object]: ...

    def show_project(self, opened: OpenProject | None) -> None: ...


class Library:
    """Hold `lock` while reading or changing the library, its projects or its tabs."""

    def __init__(self, store: ProjectStore, owner: str) -> None:
        self.store, self.owner = store, owner
        self.is_local = owner == LOCAL_OWNER
        """Only the local user may open files by their paths, and only visitors have a quota."""
        self.quota = None if self.is_local else VISITOR_QUOTA
        self.lock = RLock()
        self.tabs: list[Viewer] = []
        self.store_error: str | None = None
        """Why the store could not be listed the last time."""
        self._open: list[OpenProject] = []

    def notify(self) -> None:
        """Tell every tab that something it shows may have changed."""
        for tab in tuple(self.tabs):
            tab.wake()

    def announce(self, opened: OpenProject, notice: Notice) -> None:
        for tab in self.tabs:
            if tab.opened is opened:
                tab.notice = notice

    def is_shown(self, opened: OpenProject) -> bool:
        return any(tab.opened is opened for tab in self.tabs)

    def rows(self) -> list[ProjectRow]:
        """All projects, the most recently used first, including those that could not be saved."""
        try:
            stored, self.store_error = self.store.rows(self.owner), None
        except StoreError as error:
            stored, self.store_error = [], str(error)
        unsaved = {each.row.id: each.row for each in reversed(self._open) if not each.is_saved}
        return [*unsaved.values(), *(row for row in stored if row.id not in unsaved)]

    def open(self, project_id: str, *, touch: bool = True) -> OpenProject:
        """With `touch`, the project becomes the one that a plain visit returns to."""
        opened = next((each for each in self._open if each.row.id == project_id), None)
        if opened and not self.is_shown(opened) and opened.is_saved and not self._is_current(opened):
            self._close(opened)
            opened = None
        if (opened := opened or OpenProject.read(self.store, self.owner, project_id)) is None:
            raise FusionvizError(
                "That project is not here. It was deleted, or it belongs to another visitor or data folder. "
                "To send someone a project, copy its link from the Export view."
            )
        self._open = [*(each for each in self._open if each is not opened), opened]
        if touch:
            with suppress(StoreError):  # The next save reports it.
                self.store.touch(project_id)
        return opened

    def create(self, name: str, project: Project, uploads: dict[str, bytes] | None = None) -> OpenProject:
        """A new project, which is in the store once `save` has been called."""
        names = [row.name for row in self.rows()]
        opened = OpenProject.new(self.store, self.owner, unused_name(name, names), project, uploads or {})
        self._open.append(opened)
        return opened

    def twins(self, opened: OpenProject) -> list[ProjectRow]:
        """The other projects that started from the same graph, device and schedules."""
        return [row for row in self.rows() if row.origin == opened.row.origin and row.id != opened.row.id]

    def save(self, opened: OpenProject) -> None:
        if opened in self._open and opened.save(self.store, self.quota):
            text = (
                "Another fusionviz server changed this project, so your work here was saved as "
                f"“{opened.row.name}”. The other version is on the start screen."
            )
            self.announce(opened, Notice(text, "refused"))

    def delete(self, project_id: str) -> None:
        opened = next((each for each in self._open if each.row.id == project_id), None)
        if opened is None or opened.row.revision:
            self.store.delete(self.owner, project_id)
        if opened is not None:
            self._close(opened)
            self.announce(opened, Notice(f"“{opened.row.name}” was deleted."))
            for tab in self.tabs:
                if tab.opened is opened:
                    tab.show_project(None)

    def release(self, keep: int = _CACHED_PROJECTS) -> None:
        """Free the projects that no tab shows, except the latest few and those that could not be saved."""
        idle = [
            each for each in self._open if not self.is_shown(each) and (each.is_saved or not self.is_local)
        ]
        for opened in idle[: max(len(idle) - keep, 0)]:
            self._close(opened)

    def _is_current(self, opened: OpenProject) -> bool:
        """False if another server has changed or deleted the project."""
        revisions = {row.id: row.revision for row in self.rows()}
        return revisions.get(opened.row.id) == opened.row.revision or self.store_error is not None

    def _close(self, opened: OpenProject) -> None:
        opened.cancel_jobs()
        self._open.remove(opened)
