"""A lesson: a task on a project's graph, with what solves it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from fusionviz.ir.schedule import Schedule

FIGURES = ("start", "solution", "target", "speedup", "start_bytes", "solution_bytes", "fast_memory", "launch")
"""What a lesson's text may name in braces."""


class Slider(NamedTuple):
    label: str
    figure: str
    """Its place in a hardware file, as in `op_costs.gelu.flops`."""
    values: tuple[float, ...]

    @property
    def path(self) -> tuple[str, ...]:
        return tuple(self.figure.split("."))


@dataclass(frozen=True)
class Lesson:
    title: str
    text: str
    hint: str
    start: Schedule
    solutions: Mapping[str, Schedule]
    within: float
    """The target is this share above the fastest solution that fits."""
    sliders: tuple[Slider, ...] = ()
    locked: bool = False

    def allows(self, schedule: Schedule) -> bool:
        """With its boundaries locked, only the groupings of the start and the solutions."""
        given, *known = (
            [set(k.ops) for k in each.kernels] for each in (schedule, self.start, *self.solutions.values())
        )
        return not self.locked or given in known
