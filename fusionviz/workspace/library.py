"""One visitor's projects: those in the store, and those that are open on this server."""

import logging
from collections.abc import Callable
from contextlib import suppress
from itertools import chain, repeat
from threading import Event, Lock, RLock, Thread
from typing import Protocol

from fusionviz.ir.errors import FusionvizError
from fusionviz.project.project import Project
from fusionviz.project.store import ProjectRow, ProjectStore, Quota, StoreError
from fusionviz.workspace.jobs import FAULT
from fusionviz.workspace.notices import Notice
from fusionviz.workspace.open_project import OpenProject
from fusionviz.workspace.workspace import unused_name

LOCAL_OWNER = "local"
"""Owns the projects that are made on the machine that runs the server, while it is not shared."""
VISITOR_QUOTA = Quota(projects=50, nbytes=500_000_000)

_CACHED_PROJECTS = 3
"""How many projects stay in memory, with their fusers' results, while no tab shows them."""
_MOST_UNSAVED = 3
"""A visitor with this many projects that cannot be saved can start no more, since they stay in memory."""
_RETRY_SECONDS = 2, 2, 4, 8, 15, 30
"""The pauses between tries. They grow, since each try may write a large model. The last one repeats."""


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
        self._last_opened: str | None = None
        """The project that the store has yet to note as the most recently used."""
        self._writing = Lock()
        """Held while `save` runs. Take it before `lock`, and never while holding `lock`."""
        self._wants_saving = Event()
        self._saver: Thread | None = None

    @property
    def unsaved(self) -> list[OpenProject]:
        return [each for each in self._open if not each.is_saved]

    @property
    def is_saving(self) -> bool:
        """Whether some change has yet to reach the disk, or to fail to."""
        return self._last_opened is not None or any(not each.has_failed_to_save for each in self.unsaved)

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
            self._last_opened = project_id
        return opened

    def create(self, name: str, project: Project, uploads: dict[str, bytes] | None = None) -> OpenProject:
        """A new project, which is in the store after the next `save`."""
        if self.quota and len(failed := [each for each in self.unsaved if each.save_error]) >= _MOST_UNSAVED:
            raise FusionvizError(f"No project can be started, because {failed[-1].save_error}.")
        names = [row.name for row in self.rows()]
        opened = OpenProject.new(self.store, self.owner, unused_name(name, names), project, uploads or {})
        self._open.append(opened)
        return opened

    def twins(self, opened: OpenProject) -> list[ProjectRow]:
        """The other projects that started from the same graph, device and schedules."""
        return [row for row in self.rows() if row.origin == opened.row.origin and row.id != opened.row.id]

    def save(self) -> None:
        """Write every project that has changed, or could not be written before. Do not hold `lock`.

        The lock is free while the disk is busy, so that the tabs can go on. A failure is kept in the
        project's `save_error`, and the work in memory.
        """
        with self._writing:
            with self.lock:
                unsaved, last_opened = self.unsaved, self._last_opened
            for opened in unsaved:
                self._write(opened)
            if last_opened:
                with suppress(StoreError):  # The next edit reports it.
                    self.store.touch(last_opened)
                with self.lock:
                    self._last_opened = None if self._last_opened == last_opened else self._last_opened

    def save_soon(self) -> None:
        """Save in the background, and go on trying until nothing is unsaved. The tabs hear of each try."""
        with self.lock:
            if not self.is_saving:
                return
            self._wants_saving.set()
            if self._saver is None:
                self._saver = Thread(target=self._keep_saving, name="Saving", daemon=True)
                self._saver.start()

    def delete(self, project_id: str) -> None:
        opened = next((each for each in self._open if each.row.id == project_id), None)
        if opened is None or opened.row.revision:
            self.store.delete(self.owner, project_id)
        if opened is not None:
            opened.is_deleted = True
            self._close(opened)
            self.announce(opened, Notice(f"“{opened.row.name}” was deleted."))
            for tab in self.tabs:
                if tab.opened is opened:
                    tab.show_project(None)
        for each in self.unsaved:  # There may be room for them now.
            each.forget_failure()

    def discard(self, project_id: str, viewer: Viewer) -> None:
        """Delete a project that was opened by mistake, unless someone has begun to use it."""
        opened = self.open(project_id, touch=False)
        is_shown_elsewhere = any(tab.opened is opened and tab is not viewer for tab in self.tabs)
        stored = next((row for row in self.rows() if row.id == project_id), opened.row)
        if is_shown_elsewhere or not opened.is_untouched or max(stored.revision, opened.row.revision) > 1:
            raise FusionvizError(f"“{opened.row.name}” has been used since, so it was not discarded.")
        self.delete(project_id)

    def release(self, keep: int = _CACHED_PROJECTS) -> None:
        """Free the projects that no tab shows, except the latest few and those that are not saved."""
        idle = [each for each in self._open if not self.is_shown(each) and each.is_saved]
        for opened in idle[: max(len(idle) - keep, 0)]:
            self._close(opened)

    def close(self) -> None:
        """Free every project, saved or not."""
        for opened in list(self._open):
            self._close(opened)

    def _keep_saving(self) -> None:
        pauses = chain(_RETRY_SECONDS, repeat(_RETRY_SECONDS[-1]))
        while True:
            self._wants_saving.clear()
            self.save()
            self.notify()
            with self.lock:
                if not (self.unsaved or self.is_saving):
                    self._saver = None
                    return
                pause = 0 if self.is_saving else next(pauses)
            self._wants_saving.wait(pause)

    def _write(self, opened: OpenProject) -> None:
        try:
            with self.lock:
                version = opened.version
                draft = opened.draft()
            stored = draft.write(self.store, self.quota, opened.hold)
        except Exception as error:  # A fault in saving one project must not keep the others from the disk.
            if not isinstance(error, StoreError):
                logging.getLogger(__name__).exception("a project could not be saved")
            with self.lock:
                opened.mark_failed(
                    version, str(error) if isinstance(error, StoreError) else f"there is {FAULT}"
                )
            return
        with self.lock:
            opened.mark_saved(draft, stored)
            if opened.is_deleted:  # It was deleted while it was being written.
                opened.hold.release()
                with suppress(StoreError):
                    self.store.delete(self.owner, stored.id)
            elif stored.id != draft.row.id:
                text = (
                    "Another fusionviz server changed or deleted this project, so your work here was "
                    f"saved as “{stored.name}”. The start screen lists every version."
                )
                self.announce(opened, Notice(text, "refused"))

    def _is_current(self, opened: OpenProject) -> bool:
        """False if another server has changed or deleted the project."""
        revisions = {row.id: row.revision for row in self.rows()}
        return revisions.get(opened.row.id) == opened.row.revision or self.store_error is not None

    def _close(self, opened: OpenProject) -> None:
        opened.cancel_jobs()
        opened.hold.release()
        self._open.remove(opened)
