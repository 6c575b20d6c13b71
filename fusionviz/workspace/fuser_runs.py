"""Runs the fusers one after another in the background, so that the page stays usable while they work."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from threading import RLock
from typing import Any, NamedTuple

from fusionviz.analysis.comparison import Entry, baseline_of, run_fuser
from fusionviz.cost.protocol import CostModel
from fusionviz.cost.rules import cost_model
from fusionviz.fusers.fuser import Context
from fusionviz.fusers.registry import all_fusers
from fusionviz.workspace.jobs import Job

FuserOptions = Mapping[str, Mapping[str, Any]]


class _Run(NamedTuple):
    fuser: str
    options: str
    """As JSON, so that a run can be a dictionary's key."""


class FuserRuns:
    """The fusers' results for one graph on one device. A result is kept for as long as its options stand."""

    def __init__(self, model: CostModel) -> None:
        self._model = model
        self._lock = RLock()
        self._results: dict[_Run, Entry | str] = {}
        self._untimed: dict[str, Entry] = {}
        self._wanted: list[_Run] = []
        self.has_started = False
        self._current: tuple[_Run, Job[Entry]] | None = None
        self._notify: Callable[[], object] = lambda: None

    def start(self, options: FuserOptions, notify: Callable[[], object] = lambda: None) -> None:
        """Run the fusers that have no result for these options, and cancel a run with other options."""
        with self._lock:
            self._wanted, self._notify, self.has_started = self._runs(options), notify, True
            if self._current and self._current[0] not in self._wanted:
                self._current[1].cancel()
            self._start_next()

    def cancel(self) -> None:
        with self._lock:
            self._wanted, self.has_started = [], True
            if self._current:
                self._current[1].cancel()

    def run_again(self, fuser: str) -> None:
        """Forget what a fuser gave, as when it was stopped or has failed, and run it once more."""
        with self._lock:
            self._results = {run: result for run, result in self._results.items() if run.fuser != fuser}
            self._start_next()

    @property
    def job(self) -> Job[Entry] | None:
        """The run that is under way."""
        current = self._current
        return current[1] if current else None

    def is_given_up(self, options: FuserOptions) -> bool:
        """Whether the runs with these options were cancelled, or replaced by runs with other options."""
        return self.has_started and self._wanted != self._runs(options)

    def finished(self, options: FuserOptions) -> dict[str, Entry]:
        results = {run.fuser: self._results.get(run) for run in self._runs(options)}
        entries = {name: result for name, result in results.items() if isinstance(result, Entry)}
        needed = dict.fromkeys((baseline_of(self._model.graph), "unfused"))
        return {name: self._at_once(name) for name in needed if name not in entries} | entries

    def pending(self, options: FuserOptions) -> list[str]:
        return [run.fuser for run in self._runs(options) if run not in self._results]

    def failures(self, options: FuserOptions) -> dict[str, str]:
        results = {run.fuser: self._results.get(run) for run in self._runs(options)}
        return {name: result for name, result in results.items() if isinstance(result, str)}

    @property
    def unfused(self) -> Entry:
        return self._at_once("unfused")

    def _at_once(self, fuser: str) -> Entry:
        """The page shows speed-ups and each op's own time from the start, before any timed run has ended."""
        if fuser not in self._untimed:
            self._untimed[fuser] = replace(run_fuser(self._model, fuser), run_seconds=None)
        return self._untimed[fuser]

    def _runs(self, options: FuserOptions) -> list[_Run]:
        return [_Run(name, json.dumps(dict(options.get(name, {})), sort_keys=True)) for name in self._names]

    @cached_property
    def _names(self) -> list[str]:
        return list(all_fusers(self._model.graph))

    def _start_next(self) -> None:
        run = next((run for run in self._wanted if run not in self._results), None)
        if run is not None and self._current is None:
            job = Job(
                f"Running {run.fuser}",
                partial(self._fuse, run),
                partial(self._take_result, run),
                self._notify,
            )
            self._current = run, job
            job.start()

    def _fuse(self, run: _Run, job: Job[Entry]) -> Entry:
        # A fresh model, so that the running time does not benefit from what others have priced.
        model = cost_model(self._model.graph, self._model.hardware)
        results = map(self._results.get, self._wanted)
        rivals = [result.candidate for result in results if isinstance(result, Entry)]
        with model.watched(job.checkpoint):
            context = Context(None, rivals, job.report_search, is_stopped=job.is_asked_to_stop)
            entry = run_fuser(model, run.fuser, json.loads(run.options), context)
        seconds = (entry.run_seconds or 0) - job.paused_seconds
        return replace(entry, run_seconds=seconds, was_stopped=job.was_stopped)

    def _take_result(self, run: _Run, job: Job[Entry]) -> None:
        with self._lock:
            if job.result is not None:
                self._drop_searches_beaten_by(job.result)
                self._results[run] = job.result
            elif not job.is_cancelled:
                is_named = str(job.error).startswith("fuser ")
                self._results[run] = str(job.error) if is_named else f"fuser {run.fuser!r}: {job.error}"
            self._current = None
            self._start_next()

    def _drop_searches_beaten_by(self, entry: Entry) -> None:
        """The search does not wait for a user's fuser, which may be slow. It runs again if one beats it."""
        for run, result in list(self._results.items()):
            if run.fuser == "search" and isinstance(result, Entry) and entry.beats(result):
                del self._results[run]
