"""Runs the fusers in the background. Each waits for the one before it, but not for long."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from threading import RLock
from time import perf_counter
from typing import Any, NamedTuple

from fusionviz.analysis.comparison import Entry, baseline_of, run_fuser
from fusionviz.cost.protocol import CostModel
from fusionviz.fusers.fuser import Context, Fuser
from fusionviz.fusers.registry import all_fusers
from fusionviz.workspace.jobs import Job

FuserOptions = Mapping[str, Mapping[str, Any]]

_SLOW_SECONDS = 2.0
"""Once a fuser has run for this long, the next one starts beside it."""


class _Run(NamedTuple):
    fuser: str
    options: str
    """As JSON, so that a run can be a dictionary's key."""


class FuserRuns:
    """The fusers' results for one graph on one device. A result is kept for as long as its options stand."""

    def __init__(self, model: CostModel, background_model: CostModel | None = None) -> None:
        self._model, self._background_model = model, background_model or model
        self._lock = RLock()
        self._results: dict[_Run, Entry | str] = {}
        self._rivals: dict[_Run, list[Entry]] = {}
        """For each run, the results that there were when it started."""
        self._untimed: dict[str, Entry] = {}
        self._wanted: list[_Run] = []
        self.has_started = False
        self._running: dict[_Run, Job[Entry]] = {}
        self._awaited: Job[Entry] | None = None
        """The job for which the next fuser is waiting."""
        self._notify: Callable[[], object] = lambda: None

    def start(self, options: FuserOptions, notify: Callable[[], object] = lambda: None) -> None:
        """Run the fusers that have no result for these options, and cancel a run with other options."""
        with self._lock:
            self._wanted, self._notify, self.has_started = self._runs(options), notify, True
            for run in self._running.keys() - self._wanted:
                self._running[run].cancel()
            self._start_next()

    def cancel(self) -> None:
        with self._lock:
            self._wanted, self.has_started = [], True
            for job in self._running.values():
                job.cancel()

    def run_again(self, fuser: str) -> None:
        """Forget what a fuser gave, as when it was stopped or has failed, and run it once more."""
        with self._lock:
            self._results = {run: result for run, result in self._results.items() if run.fuser != fuser}
            self._start_next()

    @property
    def jobs(self) -> list[Job[Entry]]:
        """The runs that are under way."""
        with self._lock:
            return list(self._running.values())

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
        return [_Run(name, json.dumps(dict(options.get(name, {})), sort_keys=True)) for name in self._fusers]

    @cached_property
    def _fusers(self) -> dict[str, Fuser]:
        return all_fusers(self._model.graph)

    def _start_next(self) -> None:
        run = next(filter(self._is_ready, self._wanted), None)
        if run is not None and self._awaited is None:
            work, on_end = partial(self._fuse, run), partial(self._take_result, run)
            job = self._awaited = self._running[run] = Job(f"Running {run.fuser}", work, on_end, self._notify)
            self._rivals[run] = list(self._entries().values())
            job.start()

    def _is_ready(self, run: _Run) -> bool:
        """The search starts from the results of the others, but does not wait for third-party code."""
        if run in self._results or run in self._running:
            return False
        return not self._fusers[run.fuser].searches or all(
            self._fusers[other.fuser].is_foreign for other in self._running
        )

    def _stop_waiting_for(self, job: Job[Entry]) -> None:
        with self._lock:
            if self._awaited is job:
                self._awaited = None
            self._start_next()

    def _fuse(self, run: _Run, job: Job[Entry]) -> Entry:
        model = self._background_model
        rivals = [entry.candidate for entry in self._rivals[run]]
        start = perf_counter()

        def checkpoint() -> None:
            job.checkpoint()
            if self._awaited is job and perf_counter() - start - job.paused_seconds > _SLOW_SECONDS:
                self._stop_waiting_for(job)

        def is_stopped() -> bool:
            checkpoint()  # Third-party code does not use the model.
            return job.is_asked_to_stop()

        with model.watched(checkpoint):
            context = Context(None, rivals, job.report_search, is_stopped=is_stopped)
            entry = run_fuser(model, run.fuser, json.loads(run.options), context)
        seconds = (entry.run_seconds or 0) - job.paused_seconds
        return replace(entry, run_seconds=seconds, was_stopped=job.was_stopped)

    def _take_result(self, run: _Run, job: Job[Entry]) -> None:
        with self._lock:
            if job.result is not None:
                self._results[run] = job.result
                self._drop_beaten_searches()
            elif not job.is_cancelled:
                is_named = str(job.error).startswith("fuser ")
                self._results[run] = str(job.error) if is_named else f"fuser {run.fuser!r}: {job.error}"
            del self._running[run]
            self._stop_waiting_for(job)

    def _entries(self) -> dict[_Run, Entry]:
        return {run: each for run in self._wanted if isinstance(each := self._results.get(run), Entry)}

    def _drop_beaten_searches(self) -> None:
        """The search runs again if a fuser that ended after its start has beaten it."""
        entries = self._entries()
        for run, found in entries.items():
            later = (each for each in entries.values() if all(each is not old for old in self._rivals[run]))
            if self._fusers[run.fuser].searches and any(each.beats(found) for each in later):
                del self._results[run]
