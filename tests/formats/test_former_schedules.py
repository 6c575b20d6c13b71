"""Files that the first release wrote for a model whose import has been corrected since. They never change.

Its Dropout and ReduceL1 were free reshapes, and its pool and its function of an older opset were opaque.
"""

import json
from dataclasses import replace
from pathlib import Path

import onnx
import pytest

import fusionviz
from fusionviz import FusionvizError, Kernel
from fusionviz.tasks.sweeps import run_sweep

pytestmark = pytest.mark.filterwarnings("ignore:.*earlier import")
KEPT = Path(__file__).with_name("corrected-version-1")


@pytest.fixture(scope="module")
def graph():
    return fusionviz.load(KEPT / "model.onnx", dims={"n": 2})


def test_unchanged_kernels_keep_their_settings_and_the_others_hold_the_new_ops(graph):
    with pytest.warns(UserWarning, match="new ops are 't__1_0', 'u__1'; its kernels 'K2', 'K6' now have"):
        schedule = fusionviz.load_schedule(KEPT / "schedule.json", graph)
    assert [" ".join(graph.op[name].label for name in kernel.ops) for kernel in schedule.kernels] == [
        *("relu", "exp", "Dropout", "neg", "tanh", "abs", "sqrt"),
        *("matmul", "Selu", "relu", "sin cos", "maxpool", "sigmoid"),
    ]
    kernels = {kernel.ops[-1]: kernel for kernel in schedule.kernels}
    assert kernels["a"] == Kernel(("a",), (1, 1, 5, 5), name="first", locked=True)
    assert (kernels["same"].tile, kernels["b"].tile) == ((1, 1, 1, 5), None)
    assert (kernels["d"].retain, kernels["e"].retain) == (("d",), ("e",))
    assert fusionviz.evaluate(graph, schedule).feasible


def test_it_opens_from_a_project_and_without_its_fingerprint_but_not_if_today_s_import_saved_it(
    graph, tmp_path
):
    expected = fusionviz.load_schedule(KEPT / "schedule.json", graph)
    assert fusionviz.load_schedule(KEPT / "project.json", graph) == expected
    data = json.loads((KEPT / "schedule.json").read_text())
    (path := tmp_path / "schedule.json").write_text(json.dumps({"kernels": data["kernels"]}))
    assert fusionviz.load_schedule(path, graph) == expected
    path.write_text(json.dumps(data | {"import_revision": graph.import_revision}))
    with pytest.raises(FusionvizError, match="another graph"):
        fusionviz.load_schedule(path, graph)


def test_an_action_list_counts_the_ops_as_they_were(graph, tmp_path):
    actions = [{"fuse_with_prev": at in (1, 2, 3, 4)} for at in range(12)]
    (tmp_path / "actions.json").write_text(json.dumps(actions))
    kernels = fusionviz.load_schedule(tmp_path / "actions.json", graph).kernels
    assert [kernel.ops for kernel in kernels[:3]] == [("a", "b"), ("dropped",), ("c", "d")]


def test_a_project_keeps_its_graph_its_price_and_its_model():
    project = fusionviz.load_project(KEPT / "project.json")
    assert project.graph.opaque_ops == ("older", "pooled")
    cost = fusionviz.evaluate(project.graph, project.schedule, hardware=project.hardware)
    assert cost.latency == pytest.approx(8003.0458)  # The first release's price.
    assert project.graph.open_source().flat.value["older"] == "older"


def test_a_project_can_be_swept_over_its_model_s_dimension(graph):
    project = fusionviz.load_project(KEPT / "project.json")
    linked = fusionviz.Project(replace(project.graph, open_source=graph.open_source), project.hardware)
    sweep = run_sweep(linked, "n", project.schedules, lambda share: None, (2, 4), 2)
    assert [point.value for point in sweep.points] == [2, 4]


def test_a_project_is_not_linked_to_a_model_that_has_been_edited(tmp_path):
    (tmp_path / "project.json").write_bytes((KEPT / "project.json").read_bytes())
    model = onnx.load(KEPT / "model.onnx")
    model.graph.node[1].op_type = "Log"
    onnx.save(model, tmp_path / "model.onnx")
    with pytest.raises(FusionvizError, match="no longer matches"):
        fusionviz.load_project(tmp_path / "project.json").graph.open_source()


def test_a_project_is_exported_with_the_function_that_was_opaque_in_it(run, tmp_path):
    assert (
        run("export", *[KEPT / "project.json"] * 2, "--format", "onnx", "-o", tmp_path / "out.onnx").status
        == 0
    )
    functions = onnx.load(tmp_path / "out.onnx").functions
    assert "Older" in {each.name for each in functions} & {
        node.op_type for each in functions for node in each.node
    }
