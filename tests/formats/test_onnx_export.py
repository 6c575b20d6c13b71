import json
from dataclasses import replace

import numpy as np
import onnx
import pytest

import fusionviz
from fusionviz.generate import TEMPLATES, generate
from fusionviz.importers.onnx import runtime
from tests.support.graphs import NODE_LIST, WORKED, worked
from tests.support.models import MINILM_DIMS, RESNET, minilm
from tests.support.onnx_export import assert_same_in_onnx_runtime, exported, outputs_of
from tests.support.random_graphs import random_graph, random_hardware, random_schedule


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_generated_graph_exports(template):
    graph = generate(template, {"dtype": "float32"} if template in ("mlp", "transformer") else {})
    assert_same_in_onnx_runtime(graph, exported(graph, fusionviz.fuse(graph, "xla")), 1e-3)


@pytest.mark.parametrize("batch", range(3))
def test_random_schedules_export_and_load_back(tmp_path, batch):
    graphs = {seed: random_graph(seed) for seed in range(100 * batch, 100 * batch + 100)}
    plain = {seed: g for seed, g in graphs.items() if not g.opaque_ops and g.inputs[0].dtype == "float32"}
    assert len(plain) > 10
    for seed, graph in plain.items():
        schedule = random_schedule(graph, hardware := random_hardware(seed), seed)
        (path := tmp_path / "m.onnx").write_bytes(content := exported(graph, schedule, hardware))
        assert_same_in_onnx_runtime(graph, content, 1e-3)
        project = fusionviz.load_project(path)
        assert (replace(project.graph, source=None), project.schedule) == (graph, schedule), seed


def test_a_recomputed_copy_names_its_original_and_merges_again(tmp_path, run):
    path, schedule = tmp_path / "m.onnx", WORKED / "skip/recompute.schedule.json"
    result = run("export", WORKED / "skip/graph.json", schedule, "--format", "onnx", "-o", path)
    assert (result.status, "are written as inputs" in result.err) == (0, True)
    first, second = onnx.load(path).functions
    notes = [{entry.key: entry.value for entry in node.metadata_props} for node in second.node]
    assert [each["fusionviz.op"] for each in notes if each.get("fusionviz.copy_of") == first.name] == ["a"]
    assert len(json.loads({entry.key: entry.value for entry in first.metadata_props}["fusionviz.tile"])) == 2
    expected = json.loads((WORKED / "skip/recompute.expected.json").read_text())
    assert run("evaluate", path, "--json").json["latency"] == expected["latency"]
    assert (run("info", path, "--json").json["ops"], run("verify", path).status) == (4, 0)


def test_minilm_gives_its_own_outputs_after_export(tmp_path):
    graph = fusionviz.load(minilm(), dims=MINILM_DIMS)
    (path := tmp_path / "m.onnx").write_bytes(exported(graph, schedule := fusionviz.fuse(graph, "xla")))
    ids = np.random.default_rng(0).integers(30_000, size=(1, 128))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids % 2}
    np.testing.assert_allclose(*(outputs_of(str(each), feeds)[0] for each in (path, minilm())), atol=1e-4)
    assert fusionviz.load_project(path).schedule == schedule


def test_what_has_no_arithmetic_is_refused_by_name(tmp_path, run):
    files = NODE_LIST / "long-skip.json", NODE_LIST / "long-skip.actions.json"
    result = run("export", *files, "--format", "onnx", "-o", tmp_path / "m.onnx")
    assert (result.status, "op '0'" in result.err, list(tmp_path.iterdir())) == (2, True, [])


def test_onnx_runtime_folds_each_batch_norm_into_its_convolution():
    graph = fusionviz.load(RESNET)
    kernels = [
        [graph.op[name].kind for name in each.ops] for each in fusionviz.fuse(graph, "onnxruntime").kernels
    ]
    assert kernels[0] == ["conv2d", "batchnorm", "relu"]
    assert all(kinds.index("batchnorm") == 1 for kinds in kernels if "batchnorm" in kinds)


def test_without_onnx_runtime_it_says_what_it_needs_and_the_rest_works(tmp_path, monkeypatch, run):
    (path := tmp_path / "m.onnx").write_bytes(exported(worked("matmul")))
    monkeypatch.setattr(runtime, "find_spec", lambda name: None)
    compared, verified = run("compare", path, "--json"), run("verify", path, "--json")
    assert "pip install onnxruntime" in compared.err and "search" in compared.json["schedules"]
    assert "pip install onnxruntime" in verified.err and verified.json["ok"]
    assert "needs an ONNX model" in run("fuse", WORKED / "matmul/graph.json", "--fuser", "onnxruntime").err


def test_without_the_weights_it_says_so(tmp_path, run):
    weight = onnx.numpy_helper.from_array(np.ones((64, 64), np.float32), "w")
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [8, 64]) for name in "xy")
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("MatMul", ["x", "w"], ["y"])], "g", [x], [y], [weight]
    )
    onnx.save(onnx.helper.make_model(graph), tmp_path / "m.onnx", save_as_external_data=True, location="w")
    (tmp_path / "w").unlink()
    assert "needs the model's weights" in run("fuse", tmp_path / "m.onnx", "--fuser", "onnxruntime").err
