"""When a search must end. The clock only cuts it short and never steers it, so a seed gives one path."""

from collections.abc import Callable
from math import inf
from time import perf_counter


class SpentError(Exception):
    """Raised wherever the search is, once its budget is spent."""


class Budget:
    def __init__(
        self, seconds: float = inf, iterations: float = inf, should_stop: Callable[[], bool] = lambda: False
    ) -> None:
        self.seconds, self.most_iterations, self._should_stop = seconds, iterations, should_stop
        self.iterations = 0
        self.ended_by: str | None = None
        self._start = perf_counter()

    @property
    def elapsed(self) -> float:
        return perf_counter() - self._start

    @property
    def share_used(self) -> float:
        return min(max(self.elapsed / (self.seconds or 1e-9), self.iterations / self.most_iterations), 1.0)

    def spend(self, iterations: int = 1) -> None:
        self.iterations += iterations
        if self.iterations > self.most_iterations:
            self._end("iterations")
        self.check()

    def check(self) -> None:
        if self.elapsed >= self.seconds:
            self._end("time limit")
        if self._should_stop():
            self._end("stopped")

    def _end(self, cause: str) -> None:
        self.ended_by = self.ended_by or cause
        raise SpentError
