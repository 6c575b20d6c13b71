"""The state of a job that a view has started: running, failed, out of date, or done."""

from collections.abc import Callable
from typing import Any

import htpy as h

from fusionviz.render.units import sentence
from fusionviz.ui.elements import cached, hint
from fusionviz.ui.views.stage import progress
from fusionviz.workspace.open_project import Run
from fusionviz.workspace.tab import Tab


def job_outcome(
    tab: Tab, kind: str, is_current: Callable[[Run], bool], show_result: Callable[[Run, Any], h.Node]
) -> h.Node:
    """A result that no longer matches the project is not shown, so that it cannot pass for a current one."""
    if (run := tab.project.runs.get(kind)) is None:
        return None
    if run.job.is_running:
        return progress(tab, kind, run.job)
    if not is_current(run):
        return hint(
            "The schedule, the graph or the device has changed since the last run, so its result is gone."
        )
    if run.job.error:
        return h.p(".fv-problem", role="alert")[sentence(run.job.error)]
    return cached(tab, kind, run.job, lambda: show_result(run, run.job.result))
