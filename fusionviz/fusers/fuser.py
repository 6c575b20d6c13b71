"""The types that describe a fuser and its result."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import inf
from threading import Thread
from time import perf_counter
from typing import Any, NamedTuple

from fusionviz.cost.protocol import CostModel
from fusionviz.edits.resizing import marked_as_tuned
from fusionviz.fusers.limits import merging_until
from fusionviz.ir.errors import FusionvizError, listing, unknown
from fusionviz.ir.graph import Graph
from fusionviz.ir.schedule import Schedule, kernel_label
from fusionviz.ir.settings import Setting, parse_settings
from fusionviz.search.budget import SearchProgress
from fusionviz.search.run import Candidate

_LEAST_SECONDS = 2.0
"""A shorter limit is meant for the search, and does not cut the other fusers short."""
_CUT_SHORT = "it reached the time limit or was stopped, so it left some merges untried"
_POLL_SECONDS = 0.01


@dataclass(frozen=True)
class Decision:
    """One step of a fuser's work.

    Usually it is a merge of `left` with `right`, which was taken or refused.
    """

    left: tuple[str, ...]
    right: tuple[str, ...]
    taken: bool | None
    """None for a step that decides no merge, such as queueing an op."""
    reason: str
    formed: tuple[tuple[str, ...], ...] = ()
    """The kernels that the merge made, if it did not simply join `left` and `right` into one."""
    queue: tuple[str, ...] | None = None
    """For a fuser with a queue, the ops that wait in it."""
    replaced: tuple[tuple[str, ...], ...] = ()
    """The kernels that `formed` replaces, if the step also took ops out of a kernel."""

    @property
    def kernels(self) -> tuple[tuple[str, ...], ...]:
        return (self.formed or (self.left + self.right,)) if self.taken else ()


class Verdict(NamedTuple):
    fused: bool
    reason: str


@dataclass(frozen=True)
class Fusion:
    """A fuser's schedule, with the decisions that led to it."""

    schedule: Schedule
    decisions: tuple[Decision, ...] = ()
    statistics: Mapping[str, Any] = field(default_factory=dict, hash=False)
    never_tried: str = ""
    """The reason that `why` gives for two ops which no refused merge held.

    If it is empty, `why` says what stopped the earlier op's kernel from growing.
    """
    lower_bound: float | None = None
    """A latency, in cycles, that no schedule can beat. Only the search gives one."""
    optimal: bool = False
    warnings: tuple[str, ...] = ()

    def why(self, first: str, second: str) -> Verdict:
        """Whether two ops share a kernel and, if they do not, which rule stopped that."""
        for name in (first, second):
            if name not in self._kernels_of:
                raise FusionvizError(unknown("op", name, self._kernels_of))
        if first == second:
            raise FusionvizError(f"name two ops, not {first!r} twice")
        first, second = sorted((first, second), key=self._kernels_of.__getitem__)
        pair = {first, second}
        if together := [index for index in self._kernels_of[first] if index in self._kernels_of[second]]:
            reasons = (
                step.reason for step in self.decisions if any(pair.issubset(ops) for ops in step.kernels)
            )
            return Verdict(True, next(reasons, f"both are in {kernel_label(together[0])}"))
        refusals = [step for step in reversed(self.decisions) if step.taken is False]
        for step in refusals:
            if pair.issubset(step.left + step.right):
                return Verdict(False, step.reason)
        last = self.schedule.kernels[self._kernels_of[first][0]].ops[-1]
        for step in () if self.never_tried else refusals:
            if last in step.left:
                place = f"short of {listing(step.right, 2)}" if step.right else f"at {last!r}"
                return Verdict(False, f"the kernel of {first!r} stops {place}: {step.reason}")
        return Verdict(False, self.never_tried or "it never tried to merge them")

    @cached_property
    def _kernels_of(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for index, kernel in enumerate(self.schedule.kernels):
            for name in kernel.ops:
                places.setdefault(name, []).append(index)
        return places


@dataclass(frozen=True)
class Context:
    """What a fuser is given beside its options. The first three are for a fuser that searches."""

    start: Schedule | None = None
    rivals: Sequence[Candidate] | None = None
    """The other fusers' results. If this is None, the search runs those fusers itself."""
    progress: SearchProgress | None = None
    time_limit: float | None = None
    """Seconds for any other fuser. The search has an option for it."""
    is_stopped: Callable[[], bool] | None = None
    """Says whether any other fuser is to end now, with the kernels that it has."""


@dataclass(frozen=True)
class Fuser:
    fuse: Callable[..., Fusion]
    """Takes a cost model, then a `Context` if the fuser searches, and then every option by name."""
    summary: str
    options: tuple[Setting, ...] = ()
    searches: bool = False
    is_foreign: bool = False
    """Whether the fuser runs third-party code, which may fail and cannot be interrupted."""
    applies_to: Callable[[Graph], bool] | None = None
    """Says whether the fuser can run on a graph. None means that it runs on every graph."""

    def parse(self, options: Mapping[str, Any]) -> dict[str, Any]:
        return parse_settings(self.options, options, "option")

    def run(
        self, model: CostModel, options: Mapping[str, Any] | None = None, context: Context | None = None
    ) -> Fusion:
        fusion = self._run(model, self.parse(options or {}), context or Context())
        return replace(fusion, schedule=marked_as_tuned(fusion.schedule))

    def _run(self, model: CostModel, values: Mapping[str, Any], context: Context) -> Fusion:
        if self.searches:
            return self.fuse(model, context, **values)
        seconds = inf if context.time_limit is None else max(context.time_limit, _LEAST_SECONDS)
        deadline, was_cut_short = perf_counter() + seconds, False

        def is_over() -> bool:
            nonlocal was_cut_short
            was_cut_short = (
                was_cut_short
                or perf_counter() > deadline
                or bool(context.is_stopped and context.is_stopped())
            )
            return was_cut_short

        if self.is_foreign and (seconds < inf or context.is_stopped):
            return _run_aside(partial(self.fuse, model, **values), is_over)
        with merging_until(is_over):
            fusion = self.fuse(model, **values)
        return replace(fusion, warnings=(*fusion.warnings, _CUT_SHORT)) if was_cut_short else fusion


def _run_aside(fuse: Callable[[], Fusion], is_over: Callable[[], bool]) -> Fusion:
    """Third-party code cannot be interrupted, so it runs in a thread, which is abandoned when time is up."""
    result: Future[Fusion] = Future()

    def run() -> None:
        try:
            result.set_result(fuse())
        except BaseException as error:
            result.set_exception(error)

    Thread(target=copy_context().run, args=(run,), daemon=True).start()
    while not wait([result], _POLL_SECONDS).done:
        if is_over():
            raise FusionvizError("it had no result when it reached the time limit or was stopped")
    return result.result()
