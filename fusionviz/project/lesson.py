"""A lesson: a task on a project's graph, with its solutions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from fusionviz.ir.schedule import Schedule

FIGURES = (
    "start",
    "solution",
    "target",
    "speedup",
    "start_bytes",
    "solution_bytes",
    "fast_memory",
    "launch",
    "cores",
)
"""The figures that a lesson's text may name in braces."""


class Slider(NamedTuple):
    label: str
    figure: str
    """The hardware figure that the slider changes, as a path such as `op_costs.gelu.flops`."""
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
    """The target latency is this share above that of the fastest solution that fits."""
    sliders: tuple[Slider, ...] = ()
    locked: bool = False
