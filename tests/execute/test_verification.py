import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import fusionviz
from fusionviz import FusionvizError, Kernel, Schedule
from fusionviz.execute.verification import error_between, verify
from fusionviz.generate import generate
from fusionviz.ir.scalar import COMBINERS
from tests.support.graphs import NODE_LIST, OWN_FUSERS, UNIT, WORKED, brief, graph_of, worked
from tests.support.models import MINILM_DIMS, RESNET, minilm
from tests.support.random_attention import random_attention
from tests.support.random_graphs import (
    random_device,
    random_graph,
    random_hardware,
    random_schedule,
    with_random_splits,
)
from tests.support.running import verified

COUNTS = ("bytes_loaded", "bytes_stored", "peak_fast_bytes")


@pytest.mark.parametrize(
    "path", sorted(WORKED.glob("*/*.expected.json")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_a_run_counts_what_the_worked_example_says(run, path):
    expected = json.loads(path.read_text())
    schedule = path.with_name(path.name.replace("expected", "schedule"))
    result = run("verify", path.with_name("graph.json"), schedule, "--json")
    assert (result.json["ok"], result.status) == (True, 0 if expected["feasible"] else 1)
    assert result.json["max_error"] < 1e-9
    counted, stated = (
        [[kernel[name] for name in COUNTS] for kernel in each["kernels"]] for each in (result.json, expected)
    )
    assert counted == stated


@pytest.mark.parametrize("machine", [random_hardware, random_device])
@pytest.mark.parametrize("batch", range(5))
def test_random_schedules_of_every_family_give_the_plain_result_at_the_price(machine, batch):
    families = set()
    for seed in range(40 * batch, 40 * batch + 40):
        graph, hardware = random_graph(seed), machine(seed)
        assert verified(graph, random_schedule(graph, hardware, seed), hardware).problems == [], seed
        families |= {op.family for op in graph.ops}
    assert len(families) == 7


@pytest.mark.parametrize("gpu_rules", [False, True])
@pytest.mark.parametrize("machine", [random_hardware, random_device])
def test_random_splits_and_streamed_rows_give_the_plain_result_at_the_price(machine, gpu_rules):
    for seed in range(80):
        graph, hardware = random_graph(seed), replace(machine(seed), gpu_rules=gpu_rules)
        schedule = with_random_splits(random_schedule(graph, hardware, seed), seed)
        assert verified(graph, schedule, hardware).problems == [], seed


def test_random_attention_gives_the_plain_result_at_the_price():
    skipping = 0
    for seed in range(120):
        graph, schedule = random_attention(seed)
        hardware = replace(random_device(seed), max_fusion_depth=30, gpu_rules=True)
        assert verified(graph, schedule, hardware).problems == [], seed
        (kernel,) = fusionviz.evaluate(graph, schedule, hardware=hardware).kernels
        skipping += any(0 < use.passes < 1 for use in kernel.tensors.values())
    assert skipping > 10


@pytest.mark.parametrize("model", ["minilm", "resnet"])
def test_a_real_model_verifies_under_each_fuser_and_against_onnx_runtime(model):
    graph = fusionviz.load(minilm(), dims=MINILM_DIMS) if model == "minilm" else fusionviz.load(RESNET)
    for schedule in {fusionviz.fuse(graph, name, **brief(name)) for name in (*OWN_FUSERS, "onnxruntime")}:
        result = fusionviz.verify(graph, schedule)
        assert result.problems == []
        assert [check.against for check in result.checks] == ["plain evaluation", "ONNX Runtime"]
        assert any("seeded" in note for note in result.notes) == (model == "resnet")


@pytest.mark.parametrize("figure", COUNTS)
def test_a_wrong_price_is_caught(figure):
    graph, schedule = worked("matmul"), Schedule([Kernel(("h", "s", "y"), 128)])
    cost = fusionviz.evaluate(graph, schedule)
    wrong = replace(cost.kernels[0], **{figure: getattr(cost.kernels[0], figure) + 1})
    (problem,) = verify(graph, schedule, replace(cost, kernels=(wrong,))).problems
    assert problem.startswith(f"K1: {figure} is priced at")


def test_a_wrong_result_fails_the_command(monkeypatch, run):
    monkeypatch.setitem(COMBINERS, "sum", ("add", 1.0))
    result = run("verify", WORKED / "matmul/graph.json", WORKED / "matmul/tile-128.schedule.json")
    assert result.status == 1
    assert "'y' differs from plain evaluation" in result.out


def save_model(path, node, opset=17, domain=None):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [4, 6]) for name in "xy")
    opsets = [helper.make_opsetid("", opset), *([helper.make_opsetid(domain, 1)] if domain else [])]
    onnx.save(
        helper.make_model(helper.make_graph([node], "g", [x], [y]), opset_imports=opsets, ir_version=8), path
    )
    return path


def test_onnx_runtime_catches_what_both_of_our_evaluations_get_wrong(tmp_path):
    graph = fusionviz.load(
        save_model(tmp_path / "m.onnx", helper.make_node("LeakyRelu", ["x"], ["y"], alpha=0.5))
    )
    assert fusionviz.verify(graph).ok
    misread = graph_of({"x": (4, 6)}, ("y leakyrelu x", {"alpha": 0.1}), dtype="float32").ops
    (problem,) = fusionviz.verify(replace(graph, ops=misread, listed_ops=misread)).problems
    assert "differs from ONNX Runtime" in problem


def test_an_op_that_cannot_be_run_is_named(tmp_path, run):
    path = save_model(
        tmp_path / "m.onnx", helper.make_node("Mystery", ["x"], ["y"], "odd", domain="me"), domain="me"
    )
    result = run("verify", path)
    assert (result.status, "op 'odd' (me.Mystery) cannot be run" in result.err) == (2, True)
    with pytest.raises(FusionvizError, match=r"op 'y' \(pointwise\) cannot be run"):
        fusionviz.verify(graph_of({"x": (4,)}, "y pointwise x"))
    with pytest.raises(FusionvizError, match="a node list"):
        fusionviz.verify(fusionviz.load(NODE_LIST / "long-skip.json"))


def test_too_much_work_is_refused_before_any_is_done(monkeypatch):
    monkeypatch.setattr(np.random, "default_rng", None)
    with pytest.raises(FusionvizError, match="more than the budget of 120 s"):
        fusionviz.verify(
            graph_of({"x": (4096, 4096)}, "y relu x"), Schedule([Kernel(("y",), 1)]), hardware=UNIT
        )
    with pytest.raises(FusionvizError, match="GB of memory"):
        fusionviz.verify(generate("chain", {"size": 32768}), budget=1e9)


def test_progress_rises_to_one():
    graph, shares = worked("skip"), []
    schedule = fusionviz.fuse(graph, "unfused")
    verify(graph, schedule, fusionviz.evaluate(graph, schedule), progress=shares.append)
    assert (shares == sorted(shares), len(shares) >= 4, shares[-1]) == (True, True, pytest.approx(1))


def test_a_nan_or_a_wrong_shape_is_an_infinite_error():
    ones = np.ones(3)
    assert error_between(ones * 1.5, ones * 2) == 0.25
    assert error_between(np.array([1, np.nan, 1]), ones) == error_between(ones[:2], ones) == np.inf
