"""Files that the second release wrote for models whose import has changed since. They never change.

Each project has that release's graph, the schedule that is also in the schedule file, and the schedule that
the action list gave.
"""

import json
import re
from functools import cache
from pathlib import Path

import pytest

import fusionviz
from fusionviz import FusionvizError
from fusionviz.generate import generate, true_recipe
from fusionviz.workspace.links import read_link
from tests.support.onnx_text import load_text

pytestmark = pytest.mark.filterwarnings("ignore:.*earlier import")
KEPT = Path(__file__).with_name("version-2")
NAMES = ["mixed", "recurrent", "products", "mutating-op", "tied", "addmm-from-2.6", "gemma2", "masked"]


@cache
def today(name):
    others = {"gemma2": KEPT / "gemma2.config.json", "masked": KEPT / "masked.onnx"}
    return fusionviz.load(others.get(name, KEPT.with_name("pt2") / f"{name}.pt2"))


def grouping(graph, schedule):
    """The sets of nodes that share a kernel."""
    return {frozenset(graph.node_of[name] for name in kernel.ops) for kernel in schedule.kernels}


@pytest.mark.parametrize("name", NAMES)
def test_a_schedule_and_an_action_list_give_what_the_project_s_schedules_give(name, tmp_path):
    graph, project = today(name), fusionviz.load_project(KEPT / f"{name}.project.json")
    for kind, stored in {"schedule": "greedy", "actions": "actions"}.items():
        fusionviz.save(project.schedules[stored], tmp_path / "again.json", graph=project.graph)
        schedule = fusionviz.load_schedule(KEPT / f"{name}.{kind}.json", graph)
        assert grouping(graph, schedule) == grouping(
            graph, fusionviz.load_schedule(tmp_path / "again.json", graph)
        )
        assert fusionviz.evaluate(graph, schedule, hardware="h100").feasible
        assert fusionviz.evaluate(project.graph, project.schedules[stored], hardware="h100").feasible


def nodes(graph, schedule):
    """Each kernel as the operators that its ops came from."""
    kernels = (dict.fromkeys(graph.node_of[name] for name in kernel.ops) for kernel in schedule.kernels)
    return [" ".join(node.rpartition("_")[0] for node in kernel) for kernel in kernels]


def test_each_kernel_holds_the_operators_that_it_held():
    graph = today("mixed")
    assert nodes(graph, fusionviz.load_schedule(KEPT / "mixed.schedule.json", graph)) == [
        *(
            "abs log1p matmul add tanh",
            "tile",
            "movedim",
            "mul relu transpose",
            "tensordot",
            "std",
            "add sigmoid",
        ),
        *(
            "glu",
            "mul reshape exp",
            "pixel_shuffle",
            "sin sub",
            "adaptive_avg_pool2d",
            "cos mul",
            "l1_loss",
            "add",
        ),
    ]


def test_a_kernel_is_cut_around_an_operator_that_was_left_out_and_the_user_is_told(run):
    model = KEPT.with_name("pt2") / "mutating-op.pt2"
    result = run("evaluate", model, KEPT / "mutating-op.schedule.json", "--hardware", "h100", "--json")
    assert [kernel["ops"] for kernel in result.json["kernels"]] == [["add"], ["scale"], ["relu"]]
    assert "new ops are 'scale'" in result.err
    # The H100's constants have been fitted again, but the sizes and the type are the same.
    assert re.findall("was priced for (.*)", result.err) == ["h100 with other figures"]


def test_each_of_gemma_s_gains_joins_its_norm():
    graph = today("gemma2")
    kernels = fusionviz.load_schedule(KEPT / "gemma2.schedule.json", graph).kernels
    homes = {name: at for at, kernel in enumerate(kernels) for name in kernel.ops}
    norms = [op for op in graph.ops if op.kind == "rmsnorm"]
    assert len(norms) == 5 and all(homes[op.inputs[1]] == homes[op.name] for op in norms)


def test_a_project_still_runs_with_an_onnx_model_whose_attention_had_other_ops():
    project = fusionviz.load_project(KEPT / "masked.project.json")
    report = fusionviz.verify(project.graph, project.schedule, hardware=project.hardware)
    assert (report.problems, report.checks[-1].against) == ([], "ONNX Runtime")


def test_a_kernel_that_has_only_lost_inner_ops_keeps_its_tile():
    first = fusionviz.load_schedule(KEPT / "masked.schedule.json", today("masked")).kernels[0]
    assert first.ops == ("q", "a/scores", "a/selected", "a/softmax", "a", "b")
    assert (first.tile, first.retain) == ((1, 1, 1, 8), ("b",))


@pytest.mark.parametrize("name", ["gemma2", "mixtral"])
def test_a_link_to_a_language_model_opens_as_it_was_and_can_be_resized(name):
    linked, saved = (
        read_link((KEPT / f"{name}.link.txt").read_text().strip()),
        fusionviz.load_project(KEPT / f"{name}.project.json"),
    )
    assert (linked.graph.ops, linked.schedules) == (saved.graph.ops, saved.schedules)
    assert true_recipe(saved.graph) is not None


def test_a_schedule_for_mixtral_suits_it_with_random_routing():
    saved = fusionviz.load_project(path := KEPT / "mixtral.project.json")
    graph = fusionviz.load(KEPT / "mixtral.config.json", dims={"batch": 3, "context": 9})
    assert fusionviz.load_schedule(path, graph) == saved.schedule
    assert fusionviz.evaluate(graph, saved.schedule).feasible


@pytest.mark.parametrize(("name", "other"), [(a, b) for a in NAMES for b in NAMES if a != b])
def test_a_schedule_for_another_model_is_refused(name, other):
    with pytest.raises(FusionvizError, match="another graph"):
        fusionviz.load_schedule(KEPT / f"{name}.schedule.json", today(other))


def as_an_earlier_release_saved_it(graph, path):
    fusionviz.save(fusionviz.fuse(graph, "unfused"), path, graph=graph)
    data = json.loads(path.read_text())
    path.write_text(json.dumps({key: data[key] for key in data if key != "import_revision"}))
    return path


@pytest.mark.parametrize(("saved", "opened"), [(12, 13), (13, 12)])
def test_a_model_with_one_layer_more_or_less_is_another_model(saved, opened, tmp_path):
    def gemma(layers):
        config = json.loads((KEPT / "gemma2.config.json").read_text()) | {"num_hidden_layers": layers}
        (tmp_path / "config.json").write_text(json.dumps(config))
        return fusionviz.load(tmp_path / "config.json")

    path = as_an_earlier_release_saved_it(gemma(saved), tmp_path / "schedule.json")
    with pytest.raises(FusionvizError, match="another graph"):
        fusionviz.load_schedule(path, gemma(opened))


@pytest.mark.parametrize(
    "other",
    ["a = Exp(x) b = Neg(a) c = Abs(b) y = Sin(c)", "b = Neg(x) a = MatMul(b, b) y = Sin(a)", "y = Sin(x)"],
)
def test_an_onnx_model_with_other_nodes_or_edges_is_another_model(other, tmp_path):
    def model(nodes):
        return load_text(tmp_path, f"g (float[4,4] x) => (y) {{ {nodes} }}")

    first = model("a = MatMul(x, x) b = Neg(a) y = Sin(b)")
    data = {"fingerprint": first.fingerprint, "kernels": [{"ops": [name]} for name in first.op]}
    (tmp_path / "schedule.json").write_text(json.dumps(data))
    with pytest.raises(FusionvizError, match="another graph"):
        fusionviz.load_schedule(tmp_path / "schedule.json", model(other))


def test_a_graph_that_was_not_imported_takes_no_repair(tmp_path):
    path = as_an_earlier_release_saved_it(generate("chain", {"length": 40}), tmp_path / "schedule.json")
    with pytest.raises(FusionvizError, match="another graph"):
        fusionviz.load_schedule(path, generate("chain", {"length": 41}))
