"""Exported Triton files give the ops' NumPy references, in Triton's interpreter and in plain PyTorch."""

import numpy as np
import onnx
import onnxruntime
import pytest

import fusionviz
from fusionviz import Kernel, Schedule
from fusionviz.cost.dtypes import retyped
from fusionviz.execute.verification import error_between
from fusionviz.generate import generate
from fusionviz.ir.graph import build_graph
from fusionviz.ir.op import OpSpec
from fusionviz.ir.schedule import one_op_per_kernel
from fusionviz.ir.tensor import Tensor
from tests.support.graphs import graph_of
from tests.support.models import MINILM_DIMS, minilm
from tests.support.op_cases import every_case, one_op
from tests.support.random_attention import random_attention
from tests.support.random_graphs import (
    random_gpu,
    random_graph,
    random_hardware,
    random_schedule,
    with_random_splits,
)
from tests.support.triton_files import Exported, erfc, in_float64, torch

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def fused(graph, tile, depth=None, **more):
    return Schedule([Kernel(tuple(graph.op), tile, depth, **more)])


@every_case
def test_every_op_in_ragged_tiles(tmp_path, case):
    graph = one_op(*case)
    file = Exported(tmp_path, graph, fused(graph, (3,) * len(graph.ops[0].result.shape), 3))
    assert max(file.errors()) < 1e-5
    expected = {"prefixsum": "pytorch", "reshape": "nothing"}.get(case[0], "triton")
    if case[2].get("reduction") == "max" and graph.inputs[0].dtype == "float32":
        expected = "pytorch"  # Triton's atomic maximum can lose a NaN.
    assert file.runs_in == [expected] or not all(each.elements for each in graph.inputs)


@pytest.mark.parametrize("seed", range(45))
def test_random_graphs_and_schedules(tmp_path, seed):
    graph, hardware = in_float64(random_graph(seed)), (random_gpu if seed % 3 else random_hardware)(seed)
    schedule = random_schedule(graph, hardware, seed)
    file = Exported(tmp_path, graph, with_random_splits(schedule, seed) if seed % 2 else schedule, hardware)
    assert max(file.errors(erfc)) < 1e-6
    for kernel, runs_in in zip(schedule.kernels, file.runs_in, strict=True):
        assert (runs_in == "pytorch") == any(graph.op[name].kind == "opaque" for name in kernel.ops)


@pytest.mark.parametrize("seed", range(12))
def test_random_attention(tmp_path, seed):
    graph, schedule = random_attention(seed)
    file = Exported(tmp_path, retyped(graph, "float64"), schedule)
    assert (max(file.errors()) < 1e-6, file.runs_in) == (True, ["triton"])


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float16", 3e-3), ("bfloat16", 3e-2)])
@pytest.mark.parametrize(("queries", "split"), [(100, None), (1, 3)], ids=["prefill", "decode"])
def test_attention_with_shared_keys_uses_the_matrix_units(tmp_path, dtype, tolerance, queries, split):
    sizes = {"sequence": 100, "queries": queries, "heads": 4, "key_heads": 2, "head_size": 24}
    graph = generate("attention", sizes | {"causal": queries > 1, "dtype": dtype})
    file = Exported(tmp_path, graph, fused(graph, (1, 2, 32, 24), 32, split=split))
    assert max(file.errors()) < tolerance
    assert (file.text.count("tl.dot("), file.text.count("def attention_kernel")) == (2, 2 if split else 1)


def test_blocks_that_a_causal_mask_removes_are_not_read(tmp_path):
    graph = generate("attention", {"sequence": 64, "heads": 1, "head_size": 16, "causal": True})
    file = Exported(tmp_path, graph, fused(graph, (1, 16, 16), 16))
    tensors = file.tensors()
    tensors["value"][:, 32:] = torch.nan  # Even with a weight of zero, this would spoil a sum.
    (result,) = file.module["run"](**tensors).values()
    assert result[:, :32].isfinite().all() and result[:, 32:].isnan().all()


@pytest.mark.parametrize("batch", [(), (2,)])
def test_a_single_row_times_a_matrix_uses_the_matrix_units(tmp_path, batch):
    graph = graph_of({"x": (*batch, 1, 70), "w": (*batch, 70, 40)}, "y matmul x w", dtype="float16")
    file = Exported(tmp_path, graph, fused(graph, (*batch, 1, 32), 32))
    assert (max(file.errors()) < 3e-3, "tl.dot(" in file.text) == (True, True)


def test_a_sum_of_float16_accumulates_in_float32(tmp_path):
    graph = graph_of({"x": (1, 8192)}, "y reduce x", dtype="float16")
    run = Exported(tmp_path, graph, fused(graph, (1, 1), 1 << 10, split=2)).module["run"]
    assert run(x=torch.ones(1, 8192))["y"].item() == 8192  # In float16, 2,048 + 1 is 2,048.


def test_large_integers_stay_exact(tmp_path):
    tensors = [Tensor("a", (4,), "int64"), Tensor("b", (4,), "int64")]
    graph = build_graph(
        "g", tensors, [], [OpSpec("s", "add", ["a", "b"]), OpSpec("y", "div", ["s", "b"])], ["s", "y"]
    )
    a, b = torch.tensor([2**40 + 1, -7, 2**24 + 1, 9]), torch.tensor([1, 2, 2, -4])
    found = Exported(tmp_path, graph, fused(graph, (4,))).module["run"](a=a, b=b)
    assert found["s"].tolist() == [2**40 + 2, -5, 2**24 + 3, 5]
    assert found["y"].tolist() == [2**40 + 2, -2, 2**23 + 1, -1]


@pytest.mark.parametrize(
    ("inputs", "node"),
    [
        ("", "y = Mish(x)"),
        ("", "y = Selu <alpha = 1.5> (x)"),
        ("", "y = Celu <alpha = 2.0> (x)"),
        ("", "y = ThresholdedRelu <alpha = 0.2> (x)"),
        ("", "y = LRN <size = 3, alpha = 0.5> (x)"),
        ("<int64 k = {1}>", "y = Trilu <upper = 0> (x, k)"),
        ("<int64[1] k = {2}>", "y, places = TopK <axis = 2, largest = 0> (x, k)"),
        ("<int64[8] k = {0, 0, 1, 2, 0, 0, 2, 0}>", 'y = Pad <mode = "reflect"> (x, k)'),
    ],
)
def test_an_opaque_op_calls_pytorch(tmp_path, inputs, node):
    head = '<ir_version: 10, opset_import: ["": 21]>'
    model = onnx.parser.parse_model(
        f"{head} g (float[1,4,5,6] x) => (float[a,b,c,d] y) {inputs} {{ {node} }}"
    )
    onnx.save(model, tmp_path / "model.onnx")
    graph, x = fusionviz.load(tmp_path / "model.onnx"), torch.randn(1, 4, 5, 6)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x.numpy()})
    (found,) = Exported(tmp_path, graph, one_op_per_kernel(graph)).module["run"](x=x).values()
    assert error_between(found.numpy(), expected) < 1e-5


def test_a_layer_of_minilm_under_the_search_gives_onnx_runtimes_outputs(tmp_path, run):
    layer = "/encoder/layer.0/output/LayerNorm/Add_1_output_0"
    names = ["input_ids", "attention_mask", "token_type_ids"]
    onnx.utils.extract_model(
        str(minilm()), str(model := tmp_path / "layer.onnx"), names, [layer], check_model=False
    )
    graph = fusionviz.load(model, dims=MINILM_DIMS | {"sequence_length": 40})
    file = Exported(tmp_path, graph, fusionviz.fuse(graph, "search", hardware="h100", iterations=1))
    fusionviz.save(file.entry.schedule, tmp_path / "schedule.json", graph=graph)
    sizes = "--dim", "batch_size=1", "--dim", "sequence_length=40"
    options = "--hardware", "h100", "--format", "weights", "-o", tmp_path / "weights.npz"
    assert run("export", model, tmp_path / "schedule.json", *sizes, *options).status == 0
    ids = np.random.default_rng(0).integers(30_000, size=(1, 40))
    inputs = dict(zip(names, [ids, (np.arange(40) < 33)[None].astype(np.int64), ids % 2], strict=True))
    (expected,) = onnxruntime.InferenceSession(model).run(None, inputs)
    given = {
        name: torch.from_numpy(each)
        for name, each in (inputs | dict(np.load(tmp_path / "weights.npz"))).items()
    }
    (found,) = file.module["run"](**given).values()
    assert error_between(found.numpy(), expected) < 1e-4
    assert "pytorch" not in file.runs_in and file.runs_in.count("triton") < 12
