"""A file of each format, as version 1 wrote it. These files never change: later releases must open them."""

import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from referencing import Registry, Resource

import fusionviz
from fusionviz.importers.document import Document
from fusionviz.workspace.links import read_link
from tests.support.graphs import ROOT
from tests.support.schemas import FOLDER, schemas

KEPT = Path(__file__).with_name("version-1")
RETAINED = 104_304
"""The latency of examples/worked/skip/retain, which these files hold."""


def test_a_graph_a_schedule_and_hardware():
    graph = fusionviz.load(KEPT / "graph.json")
    schedule = fusionviz.load_schedule(KEPT / "schedule.json", graph)
    assert fusionviz.evaluate(graph, schedule).latency == RETAINED
    hardware = Document(KEPT / "hardware.json").hardware()
    assert (hardware.cores, hardware.slow_mem_bandwidth, hardware.op_costs["gelu"].flops) == (108, 2039, 12)


@pytest.mark.parametrize("name", ["project.json", "scheduled.onnx", "link.txt"])
def test_a_project(name):
    project = (
        read_link((KEPT / name).read_text().strip())
        if "link" in name
        else fusionviz.load_project(KEPT / name)
    )
    assert fusionviz.evaluate(project.graph, project.schedule, hardware=project.hardware).latency == RETAINED
    assert project.schedule.kernels[2].locked


def test_the_rest_of_a_project_and_its_parts_as_files():
    project = fusionviz.load_project(KEPT / "project.json")
    assert (
        project.performance
        == Document(KEPT / "performance.json").performance()
        == (("gelu", "a cpu", "skip", 1.5, 2),)
    )
    assert project.deployment == Document(KEPT / "deployment.json").deployment()
    assert project.fuser_options["patterns"] == Document(KEPT / "patterns.json").pattern_options({}, "")
    assert list(fusionviz.load_project(KEPT / "lesson.json").lesson.solutions) == [
        "spill",
        "retain",
        "recompute",
    ]


def test_a_project_with_the_times_of_a_gpu():
    project = fusionviz.load_project(KEPT / "timed-project.json")
    assert project.timings.are_for(project.graph)
    assert [each.seconds for each in project.timings.kernels] == [1e-05, 2e-05, 3e-05]


def test_the_published_schemas_are_current():
    assert {path.stem: json.loads(path.read_text()) for path in FOLDER.iterdir()} == schemas()


def test_every_file_suits_its_schema_and_a_misspelt_one_does_not():
    resources = Registry().with_resources(
        (f"{n}.json", Resource.from_contents(s)) for n, s in schemas().items()
    )
    validators = {
        name: Draft202012Validator(schema, registry=resources) for name, schema in schemas().items()
    }
    files = [
        json.loads(path.read_bytes()) for each in (KEPT, ROOT / "examples") for path in each.rglob("*.json")
    ]
    ours = [(data["format"].removeprefix("fusionviz."), data) for data in files if "format" in data]
    ours += [("timings", data["timings"]) for data in files if "timings" in data]
    assert {name for name, _ in ours} == set(validators)
    for name, data in [*ours, ("hardware", {"base": "a100", "kernel_launch_cost": "3 µs"})]:
        validators[name].validate(data)
        assert not validators[name].is_valid(data | {"nmae": 1})
