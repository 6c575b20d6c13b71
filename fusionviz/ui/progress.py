"""Progress while fusers, a search or a job run in the background, and the redraw when they end."""

import time
from typing import Any

import streamlit as st

from fusionviz.render.units import sentence, time_text
from fusionviz.ui.widgets import as_text
from fusionviz.workspace.fuser_runs import Watch
from fusionviz.workspace.jobs import Job
from fusionviz.workspace.session import Session

_POLL_SECONDS = 0.5
_BATCH_SECONDS = 3


def show_progress(session: Session, finished: int) -> None:
    """`finished` counts the fusers' results that this run of the page has shown."""
    runs, improvement, drawn_at = session.workspace.state.bench.runs, session.improvement, time.monotonic()
    job = session.checks.running
    is_behind = bool(runs.progress() or runs.count_finished() != finished or improvement or job)

    # It is there even when idle, since a last tick of its timer may still be on the way.
    @st.fragment(run_every=_POLL_SECONDS if is_behind else None)
    def watch() -> None:
        if not is_behind:
            return
        if job is not None:
            if not job.is_running:
                st.rerun()
            st.progress(job.share, "Waiting for another visitor's run" if job.is_waiting else job.doing)
            st.button("Stop", on_click=job.stop, width="stretch")
            return
        if improvement is not None:
            if not improvement.is_running:
                st.rerun()
            _show_search(session, "Improving", improvement.watch)
            return
        progress = runs.progress()
        # Redrawing the page takes time from the fusers, so results come in batches, or when one is slow.
        waited = time.monotonic() - drawn_at > _BATCH_SECONDS
        if progress is None or (waited and progress.finished > finished):
            st.rerun()
        if progress.watch and progress.watch.search:
            _show_search(session, "Searching", progress.watch)
        else:
            text = f"Running {progress.fuser} ({progress.finished} of {progress.total} fusers done)"
            st.progress(progress.finished / progress.total, as_text(text))

    watch()


def _show_search(session: Session, doing: str, watch: Watch) -> None:
    share, latency = watch.search or (0.0, None)
    best = "nothing fits yet" if latency is None else time_text(latency, session.workspace.project.hardware)
    st.progress(share, f"{doing}: {best}")
    st.button("Stop with the best so far", on_click=setattr, args=(watch, "is_enough", True), width="stretch")


def show_error(job: Job[Any] | None) -> None:
    if job is not None and job.error:
        st.warning(as_text(sentence(job.error)))
