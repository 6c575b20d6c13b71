"""Each op's formula, its reference and ONNX Runtime must agree, and a fault in any of ours must show."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import helper

import fusionviz
from fusionviz import FusionvizError, Kernel, Schedule
from fusionviz.ir.attributes import number
from fusionviz.ir.definition import define
from fusionviz.ir.scalar import PRIMITIVES, Reduce, call
from fusionviz.ops import OPS
from fusionviz.ops.elementwise import POINTWISE, pointwise
from fusionviz.ops.evaluation import evaluate
from fusionviz.ops.reduction import OnlineSoftmax
from tests.support.graphs import UNIT, WORKED, worked
from tests.support.onnx_export import assert_same_in_onnx_runtime, exported, outputs_of
from tests.support.op_cases import CASES, IMAGE, WINDOW, M, every_case, one_op, plain_case


def problems(graph, tile=2, depth=2):
    rank = len(graph.ops[0].result.shape)
    return fusionviz.verify(graph, Schedule([Kernel(("y",), (tile,) * rank, depth)]), hardware=UNIT).problems


def test_the_cases_cover_every_op_that_has_arithmetic():
    assert {case[0] for case in CASES} == OPS.keys() - {"pointwise", "opaque"}


@every_case
def test_the_formula_agrees_with_the_reference_in_one_tile_and_in_many(case):
    graph = one_op(*case)
    assert problems(graph, 100, None) == problems(graph) == []


@every_case
def test_the_reference_agrees_with_onnx_runtime(case):
    assert_same_in_onnx_runtime(graph := one_op(*case), exported(graph))


@pytest.mark.parametrize(
    ("kind", "op_type"),
    [
        (kind, name)
        for kind, each in OPS.items()
        for name in (each.onnx, *each.onnx_imports)
        if each.access is POINTWISE and name not in ("", "Cast", "CastLike", "Where", "Mod", "Swish")
    ],
)
def test_an_elementwise_onnx_node_is_read_as_the_op_that_means_the_same(tmp_path, kind, op_type):
    graph = one_op(*plain_case(kind))
    given, result = (
        [
            helper.make_tensor_value_info(t.name, helper.np_dtype_to_tensor_dtype(np.dtype(t.dtype)), M)
            for t in tensors
        ]
        for tensors in (graph.inputs, [graph.tensor["y"]])
    )
    body = helper.make_graph([helper.make_node(op_type, graph.ops[0].inputs, ["y"])], "g", given, result)
    onnx.save(
        helper.make_model(body, opset_imports=[helper.make_opsetid("", 20)], ir_version=9), tmp_path / "m"
    )
    verified = fusionviz.verify(loaded := fusionviz.load(tmp_path / "m"))
    assert (loaded.ops[0].kind, verified.problems, verified.checks[-1].against) == (kind, [], "ONNX Runtime")


def test_the_sign_of_a_remainder_and_extreme_values_by_hand(monkeypatch):
    x, y = np.array([7.0, -7, 7, -7, 6]), np.array([3.0, 3, -3, -3, -3])
    monkeypatch.setattr("fusionviz.execute.inputs.seeded", lambda graph, t, seed: (x, y)[int(t.name[1])])
    for attrs, expected in (({}, [1, 2, -2, -1, 0]), ({"fmod": 1}, [1, -1, 1, -1, 0])):
        graph = one_op("mod", [(5,), (5,)], attrs)
        assert (evaluate(graph.ops[0], [x, y]).tolist(), problems(graph)) == (expected, [])
    x = np.array(
        [[-np.inf, -np.inf, 3, 900, 900], [1, 2, np.nan, 5, np.nan], [-np.inf] * 5, [1, 2, np.inf, 4, 5]]
    )
    for mode in ("argmax", "argmin", "logsumexp", "max"):
        assert problems(one_op("reduce", [x.shape], {"mode": mode})) == []
    for kind in ("softmax", "sigmoid", "softplus", "relu"):
        assert problems(one_op(kind, [x.shape], {})) == []


def _with(monkeypatch, kind, **changes):
    monkeypatch.setitem(OPS, kind, replace(OPS[kind], **changes))


def _shifted_window(op, shapes, right=OPS["conv2d"].access.index_map):
    (*image, last), *others = (index_map := right(op, shapes)).operands
    return index_map._replace(operands=((*image, last._replace(offset=last.offset - 1)), *others))


FAULTS = {
    "relu as neg": (plain_case("relu"), lambda patch: _with(patch, "relu", formula=lambda op, x: -x)),
    "exp as sin": (plain_case("softmax"), lambda patch: patch.setitem(PRIMITIVES, "exp", PRIMITIVES["sin"])),
    "a norm that does not centre": (
        plain_case("layernorm"),
        lambda patch: _with(patch, "layernorm", formula=OPS["rmsnorm"].formula),
    ),
    "an average that counts its padding": (
        ("avgpool", [IMAGE], WINDOW),
        lambda patch: _with(patch, "avgpool", formula=lambda op, x: Reduce("sum", "sum", x) / op.terms),
    ),
    "a window that is off by one": (
        ("conv2d", [IMAGE, (6, 4, 3, 2)], WINDOW),
        lambda patch: _with(patch, "conv2d", access=replace(OPS["conv2d"].access, index_map=_shifted_window)),
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_deliberate_fault_does_not_verify(monkeypatch, fault):
    case, commit = FAULTS[fault]
    commit(monkeypatch)
    (problem,) = problems(one_op(*case))
    assert "'y' differs from plain evaluation" in problem


def test_online_softmax_without_its_rescaling_does_not_verify(monkeypatch):
    graph = worked("attention")
    schedule = fusionviz.load_schedule(WORKED / "attention/online-softmax.schedule.json", graph)
    monkeypatch.setattr(OnlineSoftmax, "sum", lambda self, name, body: Reduce(name, "sum", body))
    assert "differs from plain evaluation" in fusionviz.verify(graph, schedule).problems[0]


@pytest.mark.parametrize(
    "names", [{"kind": "soft_sign2"}, {"kind": "SoftSign2"}, {"kind": "other", "aliases": ("soft_sign2",)}]
)
def test_a_name_that_no_file_could_refer_to_is_refused(names):
    with pytest.raises(ValueError, match="lower case without underscores: 'softsign2', not"):
        define(replace(OPS["relu"], **names))
    assert names["kind"] not in OPS


def test_one_entry_adds_an_elementwise_op_that_is_priced_verified_and_exported(monkeypatch, tmp_path, run):
    softsign = pointwise(
        "softsign",
        3,
        lambda op, x: x / (op.parameters["knee"] + call("abs", x)),
        lambda op, x: x / (op.parameters["knee"] + np.abs(x)),
        parameters={"knee": number(1.0)},
    )
    monkeypatch.setitem(OPS, "softsign", softsign)

    ops = [
        {"name": "r", "op": "neg", "inputs": ["x"]},
        {"name": "y", "op": "Softsign", "inputs": ["r"], "knee": 2},
    ]
    hardware = {
        "fast_mem_capacity": 99,
        "slow_mem_bandwidth": 99,
        "kernel_launch_cost": 0,
        "max_fusion_depth": 2,
    }
    files = tmp_path / "graph", tmp_path / "schedule"
    files[0].write_text(
        json.dumps({"inputs": [{"name": "x", "shape": [3]}], "ops": ops, "hardware": hardware})
    )
    files[1].write_text(json.dumps({"kernels": [{"ops": ["r", "y"], "tile": [2]}]}))
    assert run("evaluate", *files, "--json").json["latency"] == 3 * (1 + 3)
    assert run("verify", *files, "--json").json["ok"]
    for form in ("md", "onnx"):
        assert run("export", *files, "--format", form, "-o", tmp_path / form).status == 0
    assert "y_tile[d0] = r[d0] / (2 + abs(r[d0]))" in (tmp_path / "md").read_text(encoding="utf-8")
    assert outputs_of(str(tmp_path / "onnx"), {"x": [-2, 0, 6]})[0].tolist() == [0.5, 0, -0.75]


@pytest.mark.parametrize(
    ("kind", "attrs", "meant"),
    [
        ("layernorm", {"epsilon": "1e-1"}, {"epsilon": 0.1}),
        ("leakyrelu", {"alpha": " 2"}, {"alpha": 2}),
        ("clip", {"min": "-inf", "max": "0.5"}, {"max": 0.5}),
        ("mod", {"fmod": "false"}, {}),
        ("gelu", {"approximate": "Tanh"}, {"approximate": "tanh"}),
    ],
)
def test_an_attribute_that_is_written_as_text_means_its_value(kind, attrs, meant):
    graph, plain = (one_op(*plain_case(kind)[:2], each) for each in (attrs, meant))
    operands = list(np.random.default_rng(0).normal(size=(len(graph.inputs), *M)))
    np.testing.assert_array_equal(*(evaluate(each.ops[0], operands) for each in (graph, plain)))
    assert (graph.warnings, problems(graph)) == ((), [])
    assert_same_in_onnx_runtime(graph, exported(graph))


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (("layernorm", [M], {"epsilon": "tiny"}), "'epsilon' must be a number, not 'tiny'"),
        (("elu", [M], {"alpha": [1, 2]}), "'alpha' must be a number"),
        (("elu", [M], {"alpha": 10**400}), "'alpha' must be a number"),
        (("gelu", [M], {"approximate": "fast"}), "must be 'none' or 'tanh', not 'fast'"),
        (("mod", [M, M], {"fmod": "perhaps"}), "must be true or false"),
        (("matmul", [M, (7,), ()], {"zero_points": [2]}), "'zero_points' must be a list of 0"),
    ],
)
def test_an_attribute_of_the_wrong_type_is_reported_on_reading_and_stops_only_a_run(case, cause):
    graph = one_op(*case)
    (warning,) = graph.warnings
    assert warning.startswith("op 'y' can be priced but not run") and cause in warning
    assert fusionviz.evaluate(graph).latency > 0
    for action in (fusionviz.verify, exported):
        with pytest.raises(FusionvizError, match=cause):
            action(graph)
