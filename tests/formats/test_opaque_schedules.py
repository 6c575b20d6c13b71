"""Files that the first release wrote for a model whose composite nodes were opaque. They never change."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import fusionviz
from fusionviz import FusionvizError, Kernel
from fusionviz.formats.priced_for import PricedFor
from fusionviz.generate import generate
from fusionviz.importers.document import Document
from fusionviz.tasks.sweeps import run_sweep
from tests.support.graphs import UNIT

pytestmark = pytest.mark.filterwarnings("ignore:.*earlier import")
KEPT = Path(__file__).with_name("opaque-version-1")


@pytest.fixture(scope="module")
def graph():
    return fusionviz.load(KEPT / "model.onnx", dims={"n": 3})


def test_a_schedule_keeps_its_kernels_and_their_settings(graph):
    schedule = fusionviz.load_schedule(KEPT / "schedule.json", graph)
    kernels = {kernel.ops[-1]: kernel for kernel in schedule.kernels}
    assert not graph.opaque_ops
    assert list(kernels) == ["q", "mean", "spread", "keys", "values", "y", "active", "written", "loss"]
    assert kernels["active"] == Kernel(("centred", "active"), (1, 1, 3, 8), locked=True)
    assert (kernels["y"].name, kernels["y"].retain, kernels["q"].retain) == ("attention", ("y",), ("q",))
    assert [graph.op[name].kind for name in kernels["y"].ops].count("matmul") == 2
    assert fusionviz.evaluate(graph, schedule, hardware="a100").feasible


def test_its_sizes_still_count_as_the_same(graph):
    saved = Document(KEPT / "schedule.json").priced_for()
    assert saved.sizes_digest == PricedFor.of(graph, None).sizes_digest


def test_it_opens_without_its_fingerprint_and_against_the_saved_graph(graph, tmp_path):
    expected = fusionviz.load_schedule(KEPT / "schedule.json", graph)
    data = json.loads((KEPT / "schedule.json").read_text())
    (tmp_path / "bare.json").write_text(json.dumps({"kernels": data["kernels"]}))
    fusionviz.save(graph, tmp_path / "graph.json")
    assert fusionviz.load_schedule(tmp_path / "bare.json", graph) == expected
    assert (
        fusionviz.load_schedule(KEPT / "schedule.json", fusionviz.load(tmp_path / "graph.json")) == expected
    )
    with pytest.raises(FusionvizError, match="another graph"):
        fusionviz.load_schedule(KEPT / "schedule.json", generate("chain"))


def test_a_project_s_schedule_is_cut_to_the_depth_of_its_hardware(graph):
    schedule = fusionviz.load_schedule(KEPT / "project.json", graph)
    assert fusionviz.evaluate(graph, schedule, hardware="expert").feasible


def test_a_schedule_is_cut_to_the_depth_of_the_hardware_in_use(run):
    arguments = KEPT / "schedule.json", "--dim", "n=3", "--hardware", "expert", "--json"
    result = run("evaluate", KEPT / "model.onnx", *arguments)
    assert len(result.json["kernels"]) > 9, result.err


def test_an_action_list_counts_the_ops_as_they_were(graph, tmp_path):
    (tmp_path / "actions.json").write_text(json.dumps([{"fuse_with_prev": False, "tile": 4}] * 10))
    assert len(fusionviz.load_schedule(tmp_path / "actions.json", graph).kernels) == 10


def test_a_project_keeps_its_graph_and_still_runs_with_its_model():
    project = fusionviz.load_project(KEPT / "project.json")
    assert project.graph.opaque_ops == ("mean", "spread", "y", "keys", "values", "written", "loss")
    report = fusionviz.verify(project.graph, project.schedule, hardware=project.hardware)
    assert (report.ok, report.notes) == (True, ())


def test_a_project_can_be_swept_over_its_model_s_dimension(graph):
    project = fusionviz.load_project(KEPT / "project.json")
    linked = fusionviz.Project(replace(project.graph, open_source=graph.open_source), project.hardware)
    sweep = run_sweep(linked, "n", project.schedules, lambda share: None, (2, 4), 2)
    assert [point.value for point in sweep.points] == [2, 4]


@pytest.mark.parametrize(
    "op",
    [
        {"op": "scatter", "inputs": ["x", "at", "new"], "axis": 0},
        {"op": "Scatter", "inputs": ["x", "new", "at"], "reduction": "add"},
        {"op": "scatter", "inputs": ["at", "new", "x"], "shape": [8, 4], "axes": [0]},
    ],
)
def test_a_hand_written_scatter_from_then_stays_opaque_at_its_price(op, tmp_path):
    shapes = {"x": [8, 4], "new": [2, 4], "at": [2, 4]}
    inputs = [{"name": name, "shape": shape, "dtype": "int8"} for name, shape in shapes.items()]
    (tmp_path / "graph.json").write_text(json.dumps({"inputs": inputs, "ops": [{"name": "y", **op}]}))
    graph = fusionviz.load(tmp_path / "graph.json")
    assert graph.opaque_ops == ("y",)
    assert "give it 'axes'" in " ".join(graph.warnings)
    assert fusionviz.evaluate(graph, hardware=UNIT).bytes_moved == 32 + 8 + 8 + 32
