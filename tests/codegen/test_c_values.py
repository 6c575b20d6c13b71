"""What the exported C computes, against the ops' NumPy references and ONNX Runtime."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import scipy

import fusionviz
from fusionviz import Kernel, Schedule
from fusionviz.execute.verification import error_between
from fusionviz.generate import generate
from fusionviz.ir.graph import build_graph
from fusionviz.ir.op import OpSpec
from fusionviz.ir.tensor import Tensor
from tests.support.bounds import random_decode
from tests.support.c_files import (
    QUICK,
    assert_c_gives_the_references,
    build,
    call,
    exported_c,
    in_float64,
    needs_compiler,
    one_kernel_each,
    outputs_of,
)
from tests.support.graphs import UNIT, graph_of
from tests.support.models import MINILM_DIMS, minilm
from tests.support.op_cases import CASES, one_op
from tests.support.random_attention import random_attention
from tests.support.random_graphs import (
    random_device,
    random_gpu,
    random_graph,
    random_hardware,
    random_schedule,
    with_random_splits,
)

pytestmark = needs_compiler
STREAMING = replace(UNIT, gpu_rules=True)


def side_by_side(cases):
    """One graph with an op for each case, so that the compiler starts only once."""
    inputs, specs = [], []
    for number, case in enumerate(cases):
        own = [replace(each, name=f"{each.name}_{number}") for each in one_op(*case).inputs]
        inputs += own
        specs.append(OpSpec(f"{case[0]}_{number}", case[0], [each.name for each in own], case[2]))
    return build_graph("cases", inputs, [], specs)


@pytest.mark.parametrize(("tile", "depth", "split", "hardware"), [(3, 3, None, UNIT), (4, 2, 2, STREAMING)])
def test_every_kind_of_op(tmp_path, tile, depth, split, hardware):
    graph = side_by_side(CASES)
    schedule = one_kernel_each(graph, tile, depth, split)
    assert_c_gives_the_references(graph, schedule, hardware, tmp_path, QUICK, tolerance=1e-5)


def test_ops_that_are_wide_enough_for_the_vector_helpers(tmp_path):
    image, rows = (2, 10, 13, 21), (7, 75)
    graph = side_by_side(
        [
            ("matmul", [(37, 300), (300, 45)], {}),
            ("matmul", [(300, 37), (45, 300), (45,)], {"transA": 1, "transB": 1}),
            ("matmul", [(3, 9, 50), (50, 70)], {}),
            ("matmul", [(1, 75), (45, 75)], {"transB": 1}),
            ("conv2d", [image, (12, 10, 3, 3), (12,)], {"pads": 1}),
            ("conv2d", [image, (12, 10, 1, 1)], {}),
            ("conv2d", [image, (12, 5, 3, 2)], {"group": 2, "strides": 2, "pads": 1}),
            *[(kind, [rows], {}) for kind in ("softmax", "logsoftmax", "layernorm")],
            *[("reduce", [rows], {"mode": mode}) for mode in ("min", "l1", "argmax")],
            ("reduce", [(7, 9)], {"mode": "prod"}),
        ]
    )
    for tile, depth in (1000, None), (11, 40):
        schedule = one_kernel_each(graph, tile, depth)
        assert_c_gives_the_references(graph, schedule, UNIT, tmp_path, None if depth else QUICK, 1e-5)


@pytest.mark.parametrize("splits", [False, True])
def test_random_schedules_of_random_graphs(tmp_path, splits):
    seeds = [seed for seed in range(splits, 80, 2) if not random_graph(seed).opaque_ops]
    assert len(seeds) > 25
    for seed in seeds:
        graph, hardware = random_graph(seed), (random_hardware, random_device, random_gpu)[seed % 3](seed)
        schedule = random_schedule(graph, hardware, seed)
        schedule = with_random_splits(schedule, seed) if splits else schedule
        assert_c_gives_the_references(graph, schedule, hardware, tmp_path, QUICK)


def test_masked_attention_with_skipped_blocks(tmp_path):
    for graph, schedule in map(random_attention, range(12)):
        # In float32, adding −1e9 to a whole row leaves nothing of its scores, where the reference keeps them.
        if any(-1e9 in (each.values or each.band) for each in graph.weights):
            graph = in_float64(graph)
        assert_c_gives_the_references(graph, schedule, STREAMING, tmp_path, QUICK)


def test_caches_that_are_updated_in_place(tmp_path):
    for seed in range(8):
        old = random_decode(seed)
        inputs = [each if each.name == "at" else replace(each, dtype="float32") for each in old.inputs]
        specs = [OpSpec(op.name, op.kind, op.inputs, op.attrs) for op in old.ops]
        graph = build_graph("decode", inputs, [replace(old.weights[0], dtype="float32")], specs, old.outputs)
        assert_c_gives_the_references(graph, one_kernel_each(graph, 3, 2), STREAMING, tmp_path, QUICK)


def test_a_scatter_may_be_given_one_array_for_its_old_and_new_state(tmp_path):
    tensors = [Tensor("cache", (4, 2)), Tensor("new", (1, 2)), Tensor("at", (1, 1), "int64")]
    graph = build_graph("g", tensors, [], [OpSpec("y", "scatter", ["cache", "new", "at"], {"axes": [0]})])
    text, cache = exported_c(graph, one_kernel_each(graph, 2), STREAMING).text, np.ones((4, 2), np.float32)
    assert "it may be the array of 'cache'" in text
    call(build(text, tmp_path), text, {"cache": cache, "new": [[5, 6]], "at": [[-2]]}, {"y": cache})
    assert cache.tolist() == [[1, 1], [1, 1], [5, 6], [1, 1]]


def test_integers_and_flags_keep_their_values(tmp_path):
    big = 2**60
    graph = graph_of(
        {"a": (4,), "b": (4,)},
        *("sum add a b", "same equal a b", "chosen where same sum b", "quotient div a b", "rest mod a b"),
        *(("most reduce a", {"mode": "max"}), ("at reduce a", {"mode": "argmax"}), "picked gather a rest"),
        *(("mean reduce b", {"mode": "mean"}), ("all reduce same", {"mode": "min"}), "running prefixsum a"),
        dtype="int64",
        outputs=["same", "chosen", "quotient", "rest", "most", "at", "picked", "mean", "all", "running"],
    )
    values = {"a": [big + 1, big + 3, -7, 9], "b": [big + 1, 2, 2, 0]}
    found = outputs_of(graph, one_kernel_each(graph, 3, 3), values, tmp_path)
    assert {name: each.tolist() for name, each in found.items() if name != "mean"} == {
        "same": [1, 0, 0, 0],
        "chosen": [2 * big + 2, 2, 2, 0],
        "quotient": [1, big // 2 + 1, -3, 0],
        "rest": [0, 1, 1, 0],
        "most": [big + 3],
        "at": [1],
        "picked": [big + 1, big + 3, big + 3, big + 1],
        "all": [0],
        "running": [big + 1, 2 * big + 4, 2 * big - 3, 2 * big + 6],
    }
    assert found["mean"].tolist() == [big // 4 + 1]


def test_the_vectorised_functions_are_accurate_and_keep_infinities_and_nans(tmp_path):
    ordinary = np.geomspace(1e-44, 3e38, 20_000)
    x = np.float32([np.nan, np.inf, -np.inf, 0, *ordinary, *-ordinary, *np.linspace(-90, 90, 20_001)])
    references = {"exp": np.exp, "log": np.log, "tanh": np.tanh, "erf": scipy.special.erf}
    references |= {"log1p": np.log1p, "expm1": np.expm1}
    references["relu"] = lambda x: np.maximum(x, 0)
    rows = np.float32([[1, -np.inf, 3], [-np.inf] * 3, [np.inf, 0, 0], [-2, np.nan, 5], [-2, -1, -3]])
    ops = [f"{kind} {kind} x" for kind in references] + [("most reduce rows", {"mode": "max"})]
    graph = graph_of({"x": x.shape, "rows": (5, 36)}, *ops, dtype="float32")
    found = outputs_of(graph, one_kernel_each(graph, 4096), {"x": x, "rows": np.tile(rows, 12)}, tmp_path)
    for kind, reference in references.items():
        with np.errstate(all="ignore"):
            expected = np.float32(reference(np.float64(x)))
        np.testing.assert_allclose(found[kind], expected, rtol=5e-7, atol=3e-38, err_msg=kind)
    np.testing.assert_array_equal(found["most"][:, 0], [3, -np.inf, np.inf, np.nan, -1])


def test_a_causal_transformer_under_a_gpus_rules(tmp_path):
    graph = generate("transformer", {"layers": 1, "hidden": 48, "heads": 3, "sequence": 40, "causal": True})
    assert_c_gives_the_references(graph, fusionviz.fuse(graph, "greedy"), None, tmp_path, tolerance=1e-5)


def test_minilm_under_the_searchs_schedule_gives_onnx_runtimes_outputs(tmp_path, run):
    graph, dims = fusionviz.load(minilm(), dims=MINILM_DIMS), []
    for name, size in MINILM_DIMS.items():
        dims += "--dim", f"{name}={size}"
    schedule = fusionviz.fuse(graph, "search", hardware="generic-cpu", iterations=150)
    assert len(schedule.kernels) < len(graph.ops) / 3
    fusionviz.save(schedule, tmp_path / "schedule.json", graph=graph)
    for form in "c", "weights":
        arguments = "--format", form, "-o", tmp_path / form, "--hardware", "generic-cpu", *dims
        assert run("export", minilm(), tmp_path / "schedule.json", *arguments).status == 0
    inputs = {
        "input_ids": np.random.default_rng(0).integers(30_522, size=(1, 128)),
        "attention_mask": np.int64([np.arange(128) < 100]),
        "token_type_ids": np.int64([np.arange(128) >= 60]),
    }
    text = (tmp_path / "c").read_text(encoding="utf-8")
    with np.load(tmp_path / "weights") as weights:
        found = call(build(text, tmp_path), text, {**weights, **inputs})
    (expected,) = onnxruntime.InferenceSession(minilm()).run(None, inputs)
    assert error_between(found[graph.outputs[0]], expected) < 1e-5


def test_outputs_that_are_only_other_names_are_copied(tmp_path):
    ops = ("flat reshape x", {"shape": [4]}), "y neg x", ("row reshape y", {"shape": [1, 4]})
    graph = graph_of({"x": (2, 2)}, *ops, outputs=["flat", "row", "y", "x"], dtype="float32")
    found = outputs_of(
        graph, Schedule(Kernel((name,)) for name in graph.op), {"x": [[1, 2], [3, 4]]}, tmp_path
    )
    assert {name: each.tolist() for name, each in found.items()} == {
        "flat": [1, 2, 3, 4],
        "row": [[-1, -2, -3, -4]],
        "y": [[-1, -2], [-3, -4]],
        "x": [[1, 2], [3, 4]],
    }
