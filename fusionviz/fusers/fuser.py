"""What a fuser is, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from fusionviz.cost.protocol import CostModel
from fusionviz.ir.errors import FusionvizError, listing, unknown
from fusionviz.ir.graph import Graph
from fusionviz.ir.schedule import Schedule, kernel_label
from fusionviz.ir.settings import Setting, parse_settings
from fusionviz.search.budget import Progress
from fusionviz.search.run import Candidate


@dataclass(frozen=True)
class Decision:
    """One step of a fuser's work: usually a merge of `left` with `right`, taken or refused."""

    left: tuple[str, ...]
    right: tuple[str, ...]
    taken: bool | None
    """None for a step that decides no merge, such as queueing an op."""
    reason: str
    formed: tuple[tuple[str, ...], ...] = ()
    """The kernels that a taken merge made, if not simply `left` and `right` as one."""
    queue: tuple[str, ...] | None = None
    """For a fuser with a queue, the ops that wait in it."""

    @property
    def kernels(self) -> tuple[tuple[str, ...], ...]:
        return (self.formed or (self.left + self.right,)) if self.taken else ()


class Verdict(NamedTuple):
    fused: bool
    reason: str


@dataclass(frozen=True)
class Fusion:
    """A fuser's schedule, with how it came about."""

    schedule: Schedule
    decisions: tuple[Decision, ...] = ()
    statistics: Mapping[str, Any] = field(default_factory=dict, hash=False)
    never_tried: str = ""
    """Why two ops are apart if no refused merge held both. Without it, the answer is what stopped the
    earlier op's kernel from growing."""
    lower_bound: float | None = None
    """From `search`: a latency, in cycles, that cannot be beaten."""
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
    """What a fuser that searches can be given beyond its options."""

    start: Schedule | None = None
    rivals: Sequence[Candidate] | None = None
    """What the other fusers made. With None, it runs them itself."""
    progress: Progress | None = None


@dataclass(frozen=True)
class Fuser:
    fuse: Callable[..., Fusion]
    """Takes a cost model, a `Context` if it searches, then every option by name."""
    summary: str
    options: tuple[Setting, ...] = ()
    searches: bool = False
    is_foreign: bool = False
    """It runs code that is not ours, which may fail and cannot be interrupted."""
    applies_to: Callable[[Graph], bool] | None = None
    """Without it, to every graph. Where it does not, it is left out of comparisons."""

    def parse(self, options: Mapping[str, Any]) -> dict[str, Any]:
        return parse_settings(self.options, options, "option")

    def run(
        self, model: CostModel, options: Mapping[str, Any] | None = None, context: Context | None = None
    ) -> Fusion:
        given = (model, context or Context()) if self.searches else (model,)
        return self.fuse(*given, **self.parse(options or {}))
