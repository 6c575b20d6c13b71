"""When a search must end. The clock only cuts it short and never steers it, so a seed gives one path."""

from collections.abc import Callable
from math import inf
from time import perf_counter


class SpentError(Exception):
    """Raised wherever the search is, once its budget is spent."""


Progress = Callable[[float, float | None], object]
"""Is told the share of the budget that is used, and the best latency that fits. A true answer stops it."""

_POLL_SECONDS = 0.02


class Budget:
    def __init__(
        self, seconds: float = inf, iterations: float = inf, progress: Progress | None = None
    ) -> None:
        self.seconds, self.most_iterations, self._progress = seconds, iterations, progress
        self.iterations = 0
        self.best_latency = inf
        self.reserve = 0.0
        """Seconds of the limit that are kept back for writing the result down."""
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
