"""A lesson, either inside a project or as a file with its graph: `"format": "fusionviz.lesson"`."""

import re
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from fusionviz.cost.protocol import CostModel
from fusionviz.cost.rules import cost_model
from fusionviz.formats.hardware_file import changed
from fusionviz.formats.schedule_file import read_schedule, schedule_data
from fusionviz.formats.schema import Name, Number, Record, check
from fusionviz.ir.errors import FormatError, located, unknown
from fusionviz.ir.graph import Graph
from fusionviz.ir.schedule import Schedule, one_op_per_kernel
from fusionviz.project.lesson import FIGURES, Lesson, Slider

FORMAT = "fusionviz.lesson"
PLACEHOLDER = re.compile(r"\{(\w+)\}")


class SliderEntry(Record):
    label: Name
    figure: Name
    values: Annotated[list[Number], Field(min_length=2, max_length=100)]


class LessonEntry(Record):
    title: Name
    text: str
    hint: str = ""
    within: Annotated[Number, Field(ge=0, le=1000)] = 0.05
    locked: bool = False
    sliders: list[SliderEntry] = Field(default_factory=list)
    start: Any = None
    solutions: Annotated[dict[Name, Any], Field(min_length=1)]


def read_lesson(data: Any, model: CostModel, *, is_begun: bool) -> Lesson:
    """A new lesson must suit its device. One that `is_begun` need not, since the student may pick another."""
    entry, graph = check(LessonEntry, data), model.graph
    if is_begun:
        model = cost_model(graph, replace(model.hardware, max_fusion_depth=len(graph.ops)))

    def schedule(place: str, given: Any) -> Schedule:
        with located(place):
            return model.dataflow(read_schedule(given, graph)).schedule

    for name in PLACEHOLDER.findall(f"{entry.text} {entry.hint}"):
        if name not in FIGURES:
            raise FormatError(unknown("figure in braces", name, FIGURES))
    sliders = tuple(Slider(each.label, each.figure, tuple(each.values)) for each in entry.sliders)
    for index, slider in enumerate(() if is_begun else sliders):
        with located(f"sliders[{index}]"):
            for value in slider.values:
                changed(model.hardware, slider.path, value)
    return Lesson(
        entry.title,
        entry.text,
        entry.hint,
        one_op_per_kernel(graph) if entry.start is None else schedule("start", entry.start),
        {name: schedule(f"solution {name!r}", given) for name, given in entry.solutions.items()},
        entry.within,
        sliders,
        entry.locked,
    )


def lesson_data(lesson: Lesson, graph: Graph) -> dict[str, Any]:
    return {name: getattr(lesson, name) for name in ("title", "text", "hint", "within", "locked")} | {
        "sliders": [slider._asdict() for slider in lesson.sliders],
        "start": schedule_data(lesson.start, graph),
        "solutions": {name: schedule_data(each, graph) for name, each in lesson.solutions.items()},
    }


def as_project_data(data: dict[str, Any]) -> dict[str, Any]:
    """Turn a lesson file's data, which has the lesson's keys at the top level, into a project's data."""
    own = {key: data[key] for key in ("version", "graph", "hardware") if key in data}
    return own | {"lesson": {key: value for key, value in data.items() if key not in (*own, "format")}}
