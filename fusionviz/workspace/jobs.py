"""Long work that a visitor starts, in the background: verifying, measuring, calibrating, sweeping."""

import logging
from collections.abc import Callable
from threading import Lock, Thread
from typing import Generic, TypeVar

from fusionviz.ir.errors import FusionvizError
from fusionviz.ir.progress import Progress
from fusionviz.workspace.turns import stand_back
from fusionviz.workspace.workspace import State

T = TypeVar("T")

_MACHINE = Lock()
"""One job runs at a time, for all visitors: they need much memory, and would spoil each other's times."""
_POLL_SECONDS = 0.2


class _StoppedError(Exception):
    pass


class Job(Generic[T]):
    def __init__(self, doing: str, state: State, work: Callable[[Progress], T], *, runs: bool = True) -> None:
        """One that `runs` schedules needs the machine to itself."""
        self._machine = _MACHINE if runs else Lock()
        self.doing, self.state, self._work = doing, state, work
        self.share = 0.0
        self.is_waiting = True
        self.is_stopped = False
        self.result: T | None = None
        self.error: str | None = None
        self._thread = Thread(target=self._run, name=doing, daemon=True)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def stop(self) -> None:
        self.is_stopped = True

    def _report(self, share: float) -> None:
        self.share = min(share, 1.0)
        stand_back()
        if self.is_stopped:
            raise _StoppedError

    def _run(self) -> None:
        try:
            while not self._machine.acquire(timeout=_POLL_SECONDS):
                self._report(0)
            try:
                self.is_waiting = False
                self.result = self._work(self._report)
            finally:
                self._machine.release()
        except _StoppedError:
            self.error = "it was stopped"
        except FusionvizError as error:
            self.error = str(error)
        except Exception as error:  # The page says that it failed, and goes on.
            logging.getLogger(__name__).exception("%s failed", self.doing)
            self.error = f"it failed: {error!r}"
