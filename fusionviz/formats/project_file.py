"""The project file: `"format": "fusionviz.project"`."""

from functools import partial
from typing import Any, Literal

from pydantic import Field

from fusionviz.cost.rules import cost_model
from fusionviz.formats.deployment_file import deployment_data, read_deployment
from fusionviz.formats.gpu_timings_file import gpu_timings_data, read_gpu_timings
from fusionviz.formats.graph_file import graph_data, read_graph, without_none
from fusionviz.formats.hardware_file import hardware_data, read_hardware
from fusionviz.formats.lesson_file import lesson_data, read_lesson
from fusionviz.formats.performance_file import performance_data, read_performance
from fusionviz.formats.schedule_file import read_schedule, schedule_data
from fusionviz.formats.schema import VERSION, Name, Record, check
from fusionviz.ir.errors import FormatError, located, unknown
from fusionviz.ir.graph import Graph
from fusionviz.ir.settings import parse_settings
from fusionviz.migrations.former_schedules import note_for, with_notes
from fusionviz.project.fuser_options import FUSER_OPTIONS
from fusionviz.project.project import FIRST_SCHEDULE, Project, Slide

FORMAT = "fusionviz.project"


class SlideEntry(Record):
    schedule: Name
    caption: Name


class ProjectFile(Record):
    format: Literal["fusionviz.project"] = "fusionviz.project"
    version: Literal[1] = 1
    name: Name | None = None
    graph: dict[str, Any]
    hardware: Any = None
    schedules: dict[Name, Any] = Field(default_factory=dict)
    active: Name | None = None
    fuser_options: dict[Name, dict[str, Any]] = Field(default_factory=dict)
    deployment: Any = None
    performance: Any = None
    lesson: Any = None
    timings: Any = None
    slides: list[SlideEntry] = Field(default_factory=list)


def read_project(data: Any, default_name: str, graph: Graph | None = None) -> Project:
    """Read a project. If `graph` is given, it is used instead of the file's graph."""
    file = check(ProjectFile, data)
    with located("graph"):
        graph = graph or read_graph(file.graph, default_name)
    with located("hardware"):
        hardware = (
            graph.machine() if file.hardware is None else read_hardware(file.hardware, graph.tensor_bytes)
        )
    model = cost_model(graph, hardware)
    schedules, notes = {}, list[str]()
    for name, entry in file.schedules.items():
        with located(f"schedule {name!r}"):
            schedules[name] = read_schedule(entry, graph, hardware, partial(note_for, notes, name))
            model.dataflow(schedules[name])
    # The options of a fuser that is not installed are kept unchecked, for a user who has it.
    for name in file.fuser_options.keys() & FUSER_OPTIONS.keys():
        with located(f"fuser_options.{name}"):
            parse_settings(FUSER_OPTIONS[name], file.fuser_options[name], "option")
    with located("deployment"):
        deployment = None if file.deployment is None else read_deployment(file.deployment)
    with located("performance"):
        performance = () if file.performance is None else read_performance(file.performance)
    with located("lesson"):
        lesson = None if file.lesson is None else read_lesson(file.lesson, model, is_begun=bool(schedules))
    with located("timings"):
        timings = None if file.timings is None else read_gpu_timings(file.timings, graph)
    if lesson and not schedules:
        schedules = {FIRST_SCHEDULE: lesson.start}
    graph = with_notes(graph, notes)
    return Project(
        graph,
        hardware,
        schedules,
        file.active,
        file.fuser_options,
        deployment,
        performance,
        lesson,
        timings,
        file.name,
        _read_slides(file),
    )


def _read_slides(file: ProjectFile) -> tuple[Slide, ...]:
    slides: dict[str, Slide] = {}
    for index, entry in enumerate(file.slides):
        with located(f"slides[{index}]"):
            if entry.schedule not in file.schedules:
                raise FormatError(unknown("schedule", entry.schedule, file.schedules))
            if entry.schedule in slides:
                raise FormatError(
                    f"the schedule {entry.schedule!r} has a slide already; give this one a copy"
                )
        slides[entry.schedule] = Slide(entry.schedule, entry.caption)
    return tuple(slides.values())


def slides_data(project: Project) -> dict[str, Any]:
    """The key `slides`, if the project has any."""
    return without_none(slides=[slide._asdict() for slide in project.slides] or None)


def project_data(project: Project, *, with_graph: bool = True) -> dict[str, Any]:
    return without_none(
        format=FORMAT,
        version=VERSION,
        name=project.name,
        graph=graph_data(project.graph) if with_graph else {},
        # The figures are saved, not a preset's name, so that prices stay the same if the preset changes.
        hardware=hardware_data(project.hardware),
        schedules={
            name: schedule_data(schedule, project.graph) for name, schedule in project.schedules.items()
        },
        active=project.active,
        fuser_options={name: dict(options) for name, options in project.fuser_options.items()} or None,
        deployment=project.deployment and deployment_data(project.deployment),
        performance=performance_data(project.performance) if project.performance else None,
        lesson=project.lesson and lesson_data(project.lesson, project.graph),
        timings=project.timings and gpu_timings_data(project.timings, project.graph),
        **slides_data(project),
    )
