"""Runs the fusers in the background, so that the page stays usable while a slow one works."""

import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from threading import Lock, Thread
from time import perf_counter
from typing import Any, NamedTuple

from fusionviz.analysis.comparison import Entry, run_fuser
from fusionviz.cost.protocol import CostModel
from fusionviz.cost.rules import cost_model
from fusionviz.fusers.fuser import Context
from fusionviz.fusers.registry import all_fusers
from fusionviz.ir.errors import FusionvizError
from fusionviz.workspace.turns import stand_back

# Quick fusers are waited for, which spares the page a second drawing.
_PATIENCE_SECONDS = 0.4
_QUICK_OPS = 100

Options = Mapping[str, Mapping[str, Any]]


class _Job(NamedTuple):
    name: str
    options: str
    """As JSON, so that a job can be a key."""


class _StoppedError(Exception):
    pass


class Watch:
    """Follows one fuser's run, and is where it can be held up or stopped."""

    def __init__(self) -> None:
        self.is_abandoned = False
        self.is_enough = False
        """A search is to end now, with its best so far."""
        self.waited_seconds = 0.0
        self.search: tuple[float, float | None] | None = None
        """For a search, the share of its budget that is used, and its best latency."""

    def __call__(self) -> None:
        asked = perf_counter()
        stand_back()
        self.waited_seconds += perf_counter() - asked
        if self.is_abandoned:
            raise _StoppedError

    def follow(self, share: float, latency: float | None) -> bool:
        self()
        self.search = share, latency
        return self.is_enough


class Progress(NamedTuple):
    finished: int
    total: int
    fuser: str
    watch: Watch | None


class FuserRuns:
    """The fusers' results for one graph on one machine, kept by their options."""

    def __init__(self, model: CostModel) -> None:
        self._model = model
        self._lock = Lock()
        self._results: dict[_Job, Entry | str] = {}
        self._wanted: list[_Job] = []
        self._running: tuple[_Job, Watch] | None = None
        self._thread: Thread | None = None

    def start(self, options: Options) -> None:
        """Run whichever fusers have no result for these options, and give up any other."""
        jobs = self._jobs(options)
        with self._lock:
            self._want(jobs)
            if self._thread is not None or all(job in self._results for job in jobs):
                return
            thread = self._thread = Thread(target=self._work, name="fusers", daemon=True)
        thread.start()
        thread.join(_PATIENCE_SECONDS if len(self._model.graph.ops) <= _QUICK_OPS else 0)

    def stop(self) -> None:
        with self._lock:
            self._want([])

    def finished(self, options: Options) -> dict[str, Entry]:
        results = {job.name: self._results.get(job) for job in self._jobs(options)}
        entries = {name: result for name, result in results.items() if isinstance(result, Entry)}
        return entries if "unfused" in entries else {"unfused": self._baseline, **entries}

    @cached_property
    def _baseline(self) -> Entry:
        """Every speed-up is over `unfused`, so that cannot wait for its timed run."""
        return replace(run_fuser(self._model, "unfused"), run_seconds=None)

    def count_finished(self) -> int:
        return sum(job in self._results for job in self._wanted)

    def failures(self, options: Options) -> list[str]:
        return [result for result in map(self._results.get, self._jobs(options)) if isinstance(result, str)]

    def progress(self) -> Progress | None:
        """None when nothing is left to do."""
        with self._lock:
            left = [job for job in self._wanted if job not in self._results]
            watch = self._running[1] if self._running else None
            return (
                Progress(len(self._wanted) - len(left), len(self._wanted), left[0].name, watch)
                if left
                else None
            )

    def _want(self, jobs: list[_Job]) -> None:
        self._wanted = jobs
        if self._running and self._running[0] not in jobs:
            self._running[1].is_abandoned = True

    def _forget_searches_worse_than(self, entry: Entry) -> None:
        """The search does not wait for a user's fuser, which may be slow. It runs again if one beats it."""
        for job, result in list(self._results.items()):
            if job.name == "search" and isinstance(result, Entry) and entry.beats(result):
                del self._results[job]

    def _work(self) -> None:
        while True:
            with self._lock:
                job = next((job for job in self._wanted if job not in self._results), None)
                if job is None:
                    self._thread = self._running = None
                    return
                model, watch = cost_model(self._model.graph, self._model.hardware), Watch()
                self._running = job, watch
                results = map(self._results.get, self._wanted)
                rivals = [result.candidate for result in results if isinstance(result, Entry)]
            try:
                with model.watched(watch):
                    entry = run_fuser(
                        model, job.name, json.loads(job.options), Context(None, rivals, watch.follow)
                    )
                self._forget_searches_worse_than(entry)
                self._results[job] = replace(
                    entry, run_seconds=(entry.run_seconds or 0) - watch.waited_seconds
                )
            except _StoppedError:
                continue
            except FusionvizError as error:
                self._results[job] = str(error)
            except Exception as error:  # A fault in one fuser must not leave the page waiting for ever.
                logging.getLogger(__name__).exception("fuser %r failed", job.name)
                self._results[job] = f"fuser {job.name!r} failed: {error!r}"

    def _jobs(self, options: Options) -> list[_Job]:
        names = all_fusers(self._model.graph)
        return [_Job(name, json.dumps(dict(options.get(name, {})), sort_keys=True)) for name in names]
