"""A search's limits. The clock can end a search but never steers it, so one seed always takes one path."""

from collections.abc import Callable
from math import inf
from time import perf_counter


class SpentError(Exception):
    """Raised from anywhere in a search to unwind it when its budget is spent."""


SearchProgress = Callable[[float, float | None], object]
"""Called with the share of the budget used and the best latency that fits.

Returning True stops the search.
"""

_POLL_SECONDS = 0.02


class Budget:
    def __init__(
        self, seconds: float = inf, iterations: float = inf, progress: SearchProgress | None = None
    ) -> None:
        self.seconds, self.most_iterations, self._progress = seconds, iterations, progress
        self.iterations = 0
        self.best_latency = inf
        self.reserve = 0.0
        """The seconds of the limit that are kept back for building and pricing the result."""
        self.ended_by: str | None = None
        self._start, self._next_poll = perf_counter(), 0.0

    @property
    def elapsed(self) -> float:
        return perf_counter() - self._start

    @property
    def seconds_left(self) -> float:
        return max(self.seconds - self.reserve - self.elapsed, 0.0)

    @property
    def share_used(self) -> float:
        return min(max(self.elapsed / (self.seconds or 1e-9), self.iterations / self.most_iterations), 1.0)

    def spend(self, iterations: int = 1) -> None:
        self.iterations += iterations
        if self.iterations > self.most_iterations:
            self._end("iterations")
        self.check()

    def check(self) -> None:
        if (elapsed := self.elapsed) >= self.seconds - self.reserve:
            self._end("time limit")
        if self._progress and elapsed >= self._next_poll:
            self._next_poll = elapsed + _POLL_SECONDS
            if self._progress(self.share_used, self.best_latency if self.best_latency < inf else None):
                self._end("request")

    def _end(self, cause: str) -> None:
        self.ended_by = self.ended_by or cause
        raise SpentError
