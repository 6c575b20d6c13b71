import json
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

import fusionviz
from fusionviz.analysis.comparison import price_entry
from fusionviz.cost.rules import cost_model
from fusionviz.execute.reference import evaluate
from fusionviz.execute.verifying import error_between, starting_values
from fusionviz.formats.onnx import runtime
from fusionviz.generate import TEMPLATES, generate
from fusionviz.ir.op_table import OP_RULES, Family
from fusionviz.tasks.exports import EXPORTS, Subject
from tests.support.graphs import NODE_LIST, WORKED, graph_of, worked
from tests.support.models import MINILM_DIMS, RESNET, minilm
from tests.support.random_graphs import random_graph, random_hardware, random_schedule


def exported(graph, schedule=None, hardware=None):
    model = cost_model(graph, graph.machine(hardware))
    content = EXPORTS["onnx"](Subject(price_entry(model, schedule or fusionviz.fuse(graph, "unfused"))))
    onnx.checker.check_model(content, full_check=True)
    return content


def outputs_of(model, values):
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    types = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(int64)": np.int64}
    types |= {"tensor(bool)": bool, "tensor(int32)": np.int32}
    feeds = {
        each.name: np.asarray(values[each.name]).astype(types[each.type]) for each in session.get_inputs()
    }
    return session.run(None, feeds)


def assert_same_in_onnx_runtime(graph, content, tolerance=1e-4):
    values = starting_values(graph, None, 0, [])
    found = outputs_of(content, values)
    for op in graph.ops:
        values[op.name] = evaluate(op, [values[name] for name in op.inputs])
    assert max(map(error_between, found, (values[name] for name in graph.outputs))) < tolerance


@pytest.mark.parametrize(
    "kind",
    [
        kind
        for kind, rule in OP_RULES.items()
        if rule.access.family in (Family.ELEMENTWISE, Family.REDUCTION) and kind != "pointwise"
    ],
)
def test_each_op_means_in_onnx_runtime_what_it_means_here(kind):
    operands = ["x", "z", "u"][: OP_RULES[kind].least_inputs]
    dtype = "bool" if kind in ("and", "or", "xor", "not") else "float32"
    graph = graph_of(dict.fromkeys(operands, (5, 7)), f"y {kind} {' '.join(operands)}", dtype=dtype)
    assert_same_in_onnx_runtime(graph, exported(graph))
    assert fusionviz.verify(graph).ok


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
