"""Decides what a new tab shows: a link, the file that the server was started with, or the last project."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from threading import Lock, Timer

from fusionviz.importers.document import Document
from fusionviz.ir.errors import FusionvizError
from fusionviz.project.project import Project
from fusionviz.project.store import ProjectStore
from fusionviz.tasks.loader import Opening
from fusionviz.workspace import gallery, intake
from fusionviz.workspace.commands import navigation, projects
from fusionviz.workspace.library import Library
from fusionviz.workspace.links import read_link
from fusionviz.workspace.notices import Notice, Offer
from fusionviz.workspace.tab import START, Tab

_GRACE_SECONDS = 600
"""How long a visitor's work that cannot be saved stays in memory after their last tab has closed."""


class Reception:
    """One for each server. `opening` is what the command line asked for, and each visitor gets it once."""

    def __init__(self, store: ProjectStore, opening: Opening) -> None:
        self.store, self._opening = store, opening
        self._lock = Lock()
        self._libraries: dict[str, Library] = {}
        self._served: set[str] = set()

    def open_tab(
        self, owner: str, query: Mapping[str, str], wake: Callable[[], object] = lambda: None
    ) -> Tab:
        """`query` holds the parameters of the page's address."""
        with self._lock:
            library = self._libraries.setdefault(owner, Library(self.store, owner))
            tab = Tab(library, wake)
        with library.lock:
            try:
                self._follow(tab, query)
            except FusionvizError as error:
                tab.show_project(None)
                tab.notice = Notice(str(error), "refused")
        return tab

    def close_tab(self, tab: Tab) -> None:
        """Visitors come and go, and must leave nothing behind. Work that is not saved waits for a while."""
        library = tab.library
        library.save()
        with library.lock:
            tab.close()
            if library.is_local:
                return
            if library.unsaved:
                timer = Timer(_GRACE_SECONDS, self._forget_if_gone, [library])
                timer.daemon = True
                timer.start()
            else:
                self._forget_if_gone(library)

    def close(self) -> None:
        """Save all the work, as the server stops."""
        for library in list(self._libraries.values()):
            library.save()
        self.store.close()

    def _forget_if_gone(self, library: Library) -> None:
        with library.lock, self._lock:
            if not library.tabs and self._libraries.get(library.owner) is library:
                library.close()
                del self._libraries[library.owner]

    def _follow(self, tab: Tab, query: Mapping[str, str]) -> None:
        library, opening = tab.library, self._opening
        if "lesson" in query:
            projects.open_lesson(tab, query["lesson"])
        elif "share" in query:
            project = read_link(query["share"])
            intake.start_project(tab, intake.project_name(project), project)
        elif "project" in query:
            navigation.go_to(tab, query["project"], query.get("view", "explore"), query.get("module"))
            if opening.graph is not None and library.owner not in self._served:
                tab.open_launch_file = partial(self._open_launch_file, tab)
                offer = Offer("Open it", "open-launch-file")
                tab.notice = Notice(
                    f"The server was restarted with {Path(opening.graph).name}.", offers=(offer,)
                )
        elif query.get("view") == START:
            return
        elif opening.graph is not None and library.owner not in self._served:
            self._open_launch_file(tab)
        else:
            if rows := library.rows():
                projects.open_project(tab, rows[0].id)
            else:
                _welcome(tab)
            if opening.names_device and library.owner not in self._served:
                self._served.add(library.owner)
                tab.notice = tab.project.switch_device(opening.device(tab.state.project)) or tab.notice

    def _open_launch_file(self, tab: Tab) -> None:
        self._served.add(tab.library.owner)
        intake.open_graph(tab, Document(self._opening.graph or ""), self._opening, {})


def _welcome(tab: Tab) -> None:
    graph = gallery.example_graph(gallery.WELCOME_EXAMPLE)
    intake.start_project(tab, gallery.WELCOME_EXAMPLE, Project(graph, graph.machine()))
    tab.notice = Notice(
        "Each op is a kernel of its own, so the scores go through slow memory. Try the best next step.",
        offers=(
            Offer("Type a graph", "open-text"),
            Offer("Open a model or a lesson", "view", {"name": START}),
        ),
    )
