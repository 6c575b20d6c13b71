"""A project: everything that a user works on, as one frozen value."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

from fusionviz.ir.errors import ScheduleError
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import AS_RUN, Schedule, one_op_per_kernel
from fusionviz.project.deployment import Deployment
from fusionviz.project.gpu_timings import GpuTimings
from fusionviz.project.lesson import Lesson
from fusionviz.project.performance import SpeedUp

FIRST_SCHEDULE = "my schedule"
"""What a project's first schedule is called if the user has not named it."""


class Slide(NamedTuple):
    """One step of a demonstration: the name of one of the project's schedules, and what to say about it."""

    schedule: str
    caption: str


@dataclass(frozen=True)
class Project:
    """A graph, the hardware that it is priced on, and named schedules."""

    graph: Graph
    hardware: Hardware
    schedules: Mapping[str, Schedule] = field(default_factory=dict, hash=False)
    active: str | None = None
    """The name of the schedule that is being edited. The default is the first."""
    fuser_options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, hash=False)
    """For each fuser, the options that the user set, as JSON values."""
    deployment: Deployment | None = field(default=None, hash=False)
    """The runtimes and the profile. None means the built-in ones."""
    performance: tuple[SpeedUp, ...] = ()
    lesson: Lesson | None = field(default=None, hash=False)
    timings: GpuTimings | None = field(default=None, hash=False)
    name: str | None = field(default=None, compare=False)
    """What its user calls it. Only a project that travels as a file or a link has a name here."""
    slides: tuple[Slide, ...] = ()
    """A slide whose schedule is not in `schedules` is dropped."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "schedules", MappingProxyType(dict(self.schedules)))
        slides = tuple(Slide(*each) for each in self.slides if each[0] in self.schedules)
        object.__setattr__(self, "slides", slides)
        if self.active is None:
            object.__setattr__(self, "active", next(iter(self.schedules), None))
        elif self.active not in self.schedules:
            raise ScheduleError(f"the active schedule {self.active!r} is not among the project's schedules")

    @property
    def captions(self) -> dict[str, str]:
        """The slides' captions in their order, by the names of their schedules."""
        return dict(self.slides)

    def is_edited_as_copy(self, name: str | None) -> bool:
        """Whether the schedule is a slide's or a profile's own."""
        return name in self.captions or (name == AS_RUN and self.graph.profile is not None)

    @property
    def schedule(self) -> Schedule:
        """The active schedule, or one op per kernel if there is none."""
        return one_op_per_kernel(self.graph) if self.active is None else self.schedules[self.active]
