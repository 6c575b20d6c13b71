"""Background work. Every fuser, search, suggestion, check and sweep that the page starts is a `Job`."""

import logging
from collections.abc import Callable
from threading import Event, Lock, Thread
from time import perf_counter
from typing import Generic, TypeVar

from fusionviz.ir.errors import FusionvizError
from fusionviz.workspace.turns import wait_for_turn

T = TypeVar("T")

FAULT = "a fault in fusionviz. The server's log has the details"
"""What the user is told of an error that no input should cause."""
_MACHINE = Lock()
"""Jobs that execute schedules run one at a time: they need much memory, and would spoil the timings."""
_POLL_SECONDS = 0.2


class _CancelledError(Exception):
    pass


class Job(Generic[T]):
    """Runs `work(job)` in a thread, then `on_end(job)`, and calls `notify` once it has ended.

    The work must call `checkpoint`, `report` or `report_search` often. Those are where it is paused for the
    page, and where it ends if the job has been cancelled.
    """

    def __init__(
        self,
        title: str,
        work: Callable[["Job[T]"], T],
        on_end: Callable[["Job[T]"], object],
        notify: Callable[[], object],
        *,
        needs_machine: bool = False,
    ) -> None:
        self.title = title
        self.share = 0.0
        """How much of the work is done, from 0 to 1."""
        self.keeps_best = False
        """Whether it has a result even if it is stopped."""
        self.best_latency: float | None = None
        """For a search, the latency of the best schedule so far that fits."""
        self.is_queued = needs_machine
        self.is_cancelled = False
        self.was_stopped = False
        """Whether it was asked to end early with the best result so far."""
        self.paused_seconds = 0.0
        self.result: T | None = None
        self.error: str | None = None
        self._work, self._on_end, self._notify = work, on_end, notify
        self._machine = _MACHINE if needs_machine else Lock()
        self._ended = Event()

    def start(self) -> "Job[T]":
        Thread(target=self._run, name=self.title, daemon=True).start()
        return self

    @property
    def is_running(self) -> bool:
        """True until `on_end` has returned."""
        return not self._ended.is_set()

    def wait(self) -> None:
        self._ended.wait()

    def cancel(self) -> None:
        """End the job without a result."""
        self.is_cancelled = True

    def stop(self) -> None:
        """End a fuser with the best schedule that it has found, and any other job without a result."""
        if self.keeps_best:
            self.was_stopped = True
        else:
            self.cancel()

    def checkpoint(self) -> None:
        asked = perf_counter()
        wait_for_turn()
        self.paused_seconds += perf_counter() - asked
        if self.is_cancelled:
            raise _CancelledError

    def report(self, share: float) -> None:
        self.share = min(share, 1.0)
        self.checkpoint()

    def report_search(self, share: float, best_latency: float | None) -> bool:
        """Returns whether the search is to end now."""
        self.best_latency = best_latency
        self.report(share)
        return self.is_asked_to_stop()

    def is_asked_to_stop(self) -> bool:
        self.keeps_best = True
        self.checkpoint()
        return self.was_stopped

    def _run(self) -> None:
        try:
            self.result = self._run_in_turn()
        except _CancelledError:
            self.error = "it was stopped"
        except FusionvizError as error:
            self.error = str(error)
        except Exception:  # A fault in a job must not leave the page waiting for ever.
            logging.getLogger(__name__).exception("%s failed", self.title)
            self.error = f"it failed, through {FAULT}"
        try:
            self._on_end(self)
        finally:
            self._ended.set()
            self._notify()

    def _run_in_turn(self) -> T:
        while not self._machine.acquire(timeout=_POLL_SECONDS):
            self.checkpoint()
        try:
            self.is_queued = False
            return self._work(self)
        finally:
            self._machine.release()
