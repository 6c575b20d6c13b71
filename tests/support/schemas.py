"""The published JSON Schemas, made from the readers' own models: `python -m tests.support.schemas`."""

import json

from fusionviz.formats.deployment_file import DeploymentFile
from fusionviz.formats.gpu_timings_file import TimingsEntry
from fusionviz.formats.graph_file import GraphFile
from fusionviz.formats.hardware_file import HardwareFile
from fusionviz.formats.lesson_file import LessonEntry
from fusionviz.formats.patterns_file import PatternsFile
from fusionviz.formats.performance_file import PerformanceFile
from fusionviz.formats.project_file import ProjectFile
from fusionviz.formats.schedule_file import ScheduleFile
from fusionviz.ir.hardware import DIMENSIONS
from tests.support.graphs import ROOT

FOLDER = ROOT / "docs" / "schemas"
_MODELS = {
    "graph": GraphFile,
    "schedule": ScheduleFile,
    "hardware": HardwareFile,
    "project": ProjectFile,
    "lesson": LessonEntry,
    "patterns": PatternsFile,
    "performance": PerformanceFile,
    "deployment": DeploymentFile,
    "timings": TimingsEntry,
}


def _reference(name):
    return {"$ref": f"{name}.json"}


def _plain(node):
    """Without pydantic's titles, and with the bounds that it leaves under its own names."""
    if not isinstance(node, dict):
        return [_plain(each) for each in node] if isinstance(node, list) else node
    names = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum"}
    return {names.get(k, k): _plain(v) for k, v in node.items() if not (k == "title" and isinstance(v, str))}


def schemas():
    made = {name: _plain(model.model_json_schema()) for name, model in _MODELS.items()}
    graph, project, lesson, hardware = (
        made[name]["properties"] for name in ("graph", "project", "lesson", "hardware")
    )
    machine = {"anyOf": [{"type": "string"}, _reference("hardware")]}
    schedules = {"type": "object", "additionalProperties": _reference("schedule")}
    graph["hardware"] = machine
    lesson |= {"start": _reference("schedule"), "solutions": schedules}
    project |= {
        name: _reference(name) for name in ("graph", "deployment", "performance", "lesson", "timings")
    }
    made["timings"]["properties"]["schedule"] = _reference("schedule")
    project |= {"hardware": machine, "schedules": schedules}
    lesson |= {"format": {"const": "fusionviz.lesson"}} | {
        key: project[key] for key in ("version", "graph", "hardware")
    }

    # A figure may be text with a unit, and a preset that is named as the base supplies any that is missing.
    for figures in (hardware, made["hardware"]["$defs"]["OpCostEntry"]["properties"]):
        for name in figures.keys() & DIMENSIONS.keys():
            place, key = (
                (figures[name], "additionalProperties") if name.endswith("rates") else (figures, name)
            )
            place[key] = {"anyOf": [place[key], {"type": "string"}]}
    hardware["base"] = {"type": "string"}
    made["hardware"]["anyOf"] = [{"required": made["hardware"].pop("required")}, {"required": ["base"]}]
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {name: head | {"title": f"fusionviz.{name}"} | schema for name, schema in made.items()}


if __name__ == "__main__":
    for name, schema in schemas().items():
        (FOLDER / f"{name}.json").write_text(json.dumps(schema, indent=1) + "\n")
