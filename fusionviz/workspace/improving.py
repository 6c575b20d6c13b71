"""A search that starts from the active schedule, in the background."""

import logging
from threading import Thread

from fusionviz.analysis.comparison import Entry, run_fuser
from fusionviz.cost.rules import cost_model
from fusionviz.fusers.fuser import Context
from fusionviz.workspace.fuser_runs import Watch
from fusionviz.workspace.workspace import State


class Improvement:
    def __init__(self, state: State) -> None:
        self.state = state
        """What it started from."""
        self.watch = Watch()
        self.result: Entry | None = None
        self._thread = Thread(target=self._work, name="improve", daemon=True)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def _work(self) -> None:
        project = self.state.project
        model = cost_model(project.graph, project.hardware)
        rivals = [entry.candidate for entry in self.state.fusers.values()]
        context = Context(project.schedule, rivals, self.watch.follow)
        try:
            with model.watched(self.watch):
                self.result = run_fuser(model, "search", project.fuser_options.get("search"), context)
        except Exception:  # The page says that it failed, and goes on.
            logging.getLogger(__name__).exception("the search failed")
