"""Turns files and options into a project, for the command line and the page alike."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fusionviz.cost.dtypes import with_dtypes
from fusionviz.cost.rules import cost_model
from fusionviz.formats.priced_for import PricedFor
from fusionviz.importers.document import Document, find_hardware
from fusionviz.importers.model_file import Sizes
from fusionviz.ir.errors import located
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import Schedule
from fusionviz.project.project import Project


@dataclass(frozen=True)
class Opening:
    """The files and options that the user asked to open."""

    graph: str | None = None
    """The graph's path. With None, the page returns to the last project."""
    schedule: str | None = None
    hardware: str | None = None
    dims: dict[str, int] = field(default_factory=dict)
    shapes: dict[str, list[int]] = field(default_factory=dict)
    dtype: str | None = None
    weight_dtype: str | None = None
    launch: str | None = None
    tf32: bool | None = None
    serving: dict[str, Any] = field(default_factory=dict)
    """As in `Sizes`."""

    @property
    def names_device(self) -> bool:
        return (self.hardware, self.launch, self.tf32) != (None, None, None)

    def device(self, project: Project) -> Hardware:
        """The device that was asked for, or else the project's, in the modes that were asked for."""
        choice = project.hardware if self.hardware is None else self.hardware
        return find_hardware(choice, project.graph, self.launch, self.tf32)

    def project(
        self, document: Document | None = None, warn: Callable[[str], None] = lambda warning: None
    ) -> Project:
        """Load the project. For an uploaded file, `document` is used instead of the graph's path."""
        project = (document or Document(self.graph or "")).project(
            Sizes(self.dims, self.shapes, self.serving)
        )
        graph = with_dtypes(project.graph, self.dtype, self.weight_dtype)
        project = replace(project, graph=graph, hardware=self.device(project))
        if self.schedule is not None:
            name = schedule_name(self.schedule)
            schedules = {**project.schedules, name: checked_schedule(Document(self.schedule), project, warn)}
            project = replace(project, schedules=schedules, active=name)
        return project


def schedule_name(path: str) -> str:
    return Path(path).stem.removesuffix(".schedule") or "schedule"


def checked_schedule(
    document: Document, project: Project, warn: Callable[[str], None] = lambda warning: None
) -> Schedule:
    """The file's schedule, after checking that it runs on the project's graph and hardware.

    `warn` is told if the schedule was repaired, or was saved for another device, data type or sizes.
    """
    repairs: list[str] = []
    schedule = document.schedule(project.graph, project.hardware, repairs.append)
    with located(document.name):
        cost_model(project.graph, project.hardware).price(schedule)
    saved, now = document.priced_for(), PricedFor.of(project.graph, project.hardware)
    for repair in repairs:
        warn(f"{document.name}: {repair}")
        # Another import has other constants, so only the sizes of the inputs can be compared.
        saved = saved and saved.model_copy(update={"sizes_digest": None})
    if saved is not None and (differences := list(saved.differences(now))):
        warn(f"{document.name} was priced for {'; for '.join(differences)}")
    return schedule


def parse_shape(text: str) -> list[int]:
    """Parse "1,3,224,224" or "1x3x224x224". Raises `ValueError` on other text."""
    plain = text.strip(" []()").replace("x", ",").replace("×", ",")
    return [int(extent) for extent in plain.split(",")] if plain else []
