"""Small models that are easy to read wrongly, and others of the same kinds."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import fusionviz
from fusionviz import FusionvizError, Kernel, Schedule
from tests.support.onnx_export import assert_same_in_onnx_runtime, exported, outputs_of
from tests.support.onnx_text import assert_agrees_with_onnx_runtime, load_text

CASES = Path(__file__).with_name("cases")


@pytest.mark.parametrize(
    ("name", "macs", "shape"),
    [
        ("conv-transpose-grouped", 4608, (1, 4, 17, 17)),
        ("attention-with-past", 1_048_576, (1, 8, 1, 64)),
        ("packed-qkv", 1_048_576, (1, 1, 512)),
        ("maxpool-ceil-opset-17", 0, (1, 1, 3, 3)),
        ("function-older-opset", 64**3, (64, 64)),
        ("function-default-attribute", 0, (4, 8)),
        ("swish-alpha", 0, (4, 8)),
        ("reduce-l1-no-axes", 0, (4, 8)),
        ("pad-minus-infinity", 0, (4, 10)),
        ("pad-bool", 0, (4, 11)),
        ("cast-wraps", 0, (4, 8)),
    ],
)
def test_a_case_has_its_macs_its_shape_and_the_values_of_onnx_runtime(name, macs, shape):
    graph = fusionviz.load(CASES / f"{name}.onnx")
    assert (graph.macs, graph.tensor["y"].shape, graph.warnings) == (macs, shape, ())
    assert_agrees_with_onnx_runtime(graph)


def test_a_transposed_convolution_tiles_and_fuses():
    graph = fusionviz.load(CASES / "conv-transpose-grouped.onnx")
    verified = fusionviz.verify(graph, Schedule([Kernel(tuple(graph.op), (1, 2, 6, 6))]), hardware="h100")
    assert (verified.ok, verified.cost.kernels[0].tiles > 1) == (True, True)


@pytest.mark.parametrize("name", ["function-older-opset", "maxpool-ceil-opset-17"])
def test_the_export_of_a_case_runs(name):
    assert_same_in_onnx_runtime(graph := fusionviz.load(CASES / f"{name}.onnx"), exported(graph))


@pytest.mark.parametrize("pool", ["AveragePool<count_include_pad = 1,", "AveragePool<", "LpPool<"])
def test_no_pool_keeps_a_window_that_starts_in_the_padding(tmp_path, pool):
    node = f"{pool} ceil_mode = 1, kernel_shape = [2, 2], pads = [1, 1, 1, 1], strides = [2, 2]>(x)"
    graph = load_text(tmp_path, f"g (float[1,1,5,5] x) => (float[?,?,?,?] y) {{ y = {node} }}")
    assert graph.tensor["y"].shape == (1, 1, 3, 3)
    if not graph.opaque_ops:
        assert_agrees_with_onnx_runtime(graph)
        assert_same_in_onnx_runtime(graph, exported(graph))


@pytest.mark.parametrize("mode", ["L1", "L2", "SumSquare", "LogSum", "LogSumExp", "Mean", "Max", "Prod"])
def test_a_reduction_over_no_axes_keeps_its_other_steps(tmp_path, mode):
    graph = load_text(
        tmp_path, f"g (float[4,8] x) => (y) {{ y = Reduce{mode}<noop_with_empty_axes = 1>(x) }}"
    )
    assert not graph.opaque_ops
    assert_agrees_with_onnx_runtime(graph)


def test_a_full_cache_is_what_a_run_is_given_when_a_mask_counts_the_keys(tmp_path):
    text = """g (float[1,1,64] q, float[1,1,40,16] pk, float[1,1,40,16] pv, int32[1,41] mask, int32 total)
        => (y) <int64[1] axes = {1}, int32 one = {1}> {
        count = ReduceSum<keepdims = 0>(mask, axes)  last = Sub(count, one)
        y, k, v = com.microsoft.GroupQueryAttention<kv_num_heads = 1, num_heads = 2>(
            q, "", "", pk, pv, last, total) }"""
    assert_agrees_with_onnx_runtime(load_text(tmp_path, text))


def test_a_shape_that_is_an_input_gets_the_value_that_the_result_has(tmp_path):
    text = "g (float[3,1] x, int64[3] s) => (float[2,3,6] y) { y = Expand(x, s) }"
    assert_agrees_with_onnx_runtime(load_text(tmp_path, text))


def test_onnx_runtime_s_own_casts_join_no_kernels():
    schedule = fusionviz.fuse(fusionviz.load(CASES / "float16-layers.onnx"), "onnxruntime")
    assert [kernel.ops for kernel in schedule.kernels] == [("a",), ("b",), ("c",), ("y",)]


def test_an_op_that_no_output_needs_draws_a_warning(run):
    result = run("evaluate", CASES / "dead-branch.json")
    assert (result.status, "no output depends on 'unused'," in result.err) == (0, True)


def test_an_image_with_other_channels_than_its_weight_is_an_error(run):
    result = run("evaluate", CASES / "channels-last.onnx", "--shape", "image=1,3,32,32")
    assert result.status == 2
    assert all(part in result.err for part in ("'conv'", "[1, 32, 3, 32]", "[8, 3, 3, 3]", "32 channels"))
    assert run("evaluate", CASES / "channels-last.onnx", "--shape", "image=1,32,32,3").status == 0


@pytest.mark.parametrize(
    ("first", "second", "node"),
    [
        ([1, 3, 8, 8], [3, 3, 3, 3], "Conv<group = 3>(a, b)"),
        ([1, 3, 8, 8], [4, 3, 3, 3], "Conv<kernel_shape = [2, 2]>(a, b)"),
        ([1, 3, 2, 2], [4, 3, 3, 3], "Conv(a, b)"),
        ([1, 3, 2, 2], [4, 3, 5, 5], "Conv(a, b)"),
        ([1, 3, 8, 8], [4, 2, 3, 3], "ConvTranspose(a, b)"),
        ([4, 4], [3], "Gemm(a, a, b)"),
        ([4, 5], [6, 7], "Gemm(a, b)"),
        ([4, 8], [7], "LayerNormalization(a, b)"),
        ([2, 4, 8], [3], "BatchNormalization(a, b, b, b, b)"),
        ([2, 4, 8], [3], "InstanceNormalization(a, b, b)"),
        ([4, 8], [7], "PRelu(a, b)"),
        ([4, 8], [7, 2], 'Einsum<equation = "ij,jk->ik">(a, b)'),
        ([1, 2, 4, 8], [1, 2, 4, 6], "Attention(a, b, b)"),
    ],
)
def test_shapes_that_contradict_each_other_are_an_error_unless_one_is_a_guess(tmp_path, first, second, node):
    with pytest.raises(FusionvizError) as error:
        load_text(tmp_path, f"g (float{first} a, float{second} b) => (y) {{ y = {node} }}", 23)
    assert all(
        str(part) in str(error.value) for part in (node.partition("(")[0].partition("<")[0], first, second)
    )
    text = f"g (float{first} x, float{second} b) => (y) {{ a = local.Magic(x)  y = {node} }}"
    assert "the shape of 'a'" in load_text(tmp_path, text, 23).warnings[0]


def test_an_output_that_is_declared_with_another_shape_draws_a_warning(tmp_path):
    (warning,) = load_text(tmp_path, "g (float[4,8] x) => (float[1,8] y) { y = Relu(x) }").warnings
    assert warning == "the output 'y' is declared as [1, 8], but its Relu gives [4, 8]"


def test_a_function_is_converted_to_the_model_s_opset_and_an_inner_call_gets_its_default(tmp_path):
    text = """g (float[2,3,4] x) => (y) { y = local.Outer(x) }
        <domain: "local", opset_import: ["": 17, "local": 1]> Outer (a) => (b) {
            m = ReduceMean<axes = [1]>(a)  b = local.Inner(m) }
        <domain: "local", opset_import: ["": 18]> Inner <order: ints = [1, 0, 2]> (a) => (b) {
            b = Transpose<perm: ints = @order>(a) }"""
    graph = load_text(tmp_path, text)
    assert [(op.kind, op.result.shape) for op in graph.ops] == [
        ("reduce", (2, 1, 4)),
        ("transpose", (1, 2, 4)),
    ]


def test_weights_behind_the_links_of_a_hugging_face_cache_load(tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    (snapshot := tmp_path / "snapshots" / "main").mkdir(parents=True)
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 18]> g (float[4] x) => (float[4] y) { y = Add(x, w) }'
    )
    model.graph.initializer.append(numpy_helper.from_array(np.float32([1, 2, 3, 4]), "w"))
    onnx.save(model, snapshot / "model.onnx", save_as_external_data=True, location="data", size_threshold=0)
    for name, digest in (("model.onnx", "0a1b"), ("data", "2c3d")):
        (snapshot / name).rename(blobs / digest)
        (snapshot / name).symlink_to(Path("../../blobs", digest))
    graph = fusionviz.load(snapshot / "model.onnx")
    assert outputs_of(exported(graph), {"x": np.zeros(4)})[0].tolist() == [1, 2, 3, 4]
    assert_agrees_with_onnx_runtime(graph)


def test_a_verdict_says_when_it_had_no_outside_reference(run):
    alone, checked = CASES / "dead-branch.json", CASES / "swish-alpha.onnx"
    verdicts = [
        next(line for line in run("verify", each).out.splitlines() if "Verified" in line)
        for each in (alone, checked)
    ]
    assert ["no outside reference" in verdict for verdict in verdicts] == [True, False]
    assert [run("verify", each, "--json").json["outside_reference"] for each in (alone, checked)] == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    "op",
    [
        {"op": "conv2d", "inputs": ["x", "x"], "strides": 2**70},
        {"op": "maxpool", "inputs": ["x"], "kernel": 1, "dilations": 2**70},
        {"op": "maxpool", "inputs": ["x"], "kernel": 2, "strides": 2**70, "pads": 2**70},
        {"op": "slice", "inputs": ["x"], "starts": [0], "ends": [4], "steps": [2**70]},
    ],
)
def test_a_step_beyond_64_bits_is_refused_and_one_within_them_runs(tmp_path, run, op):
    text = json.dumps({"inputs": [{"name": "x", "shape": [1, 1, 4, 4]}], "ops": [{"name": "y", **op}]})
    (path := tmp_path / "graph.json").write_text(text)
    result = run("verify", path)
    assert (result.status, "fit in 64 bits" in result.err) == (2, True)
    path.write_text(text.replace(str(2**70), str(2**61)))
    assert run("verify", path).status == (2 if "pads" in op else 0)


def test_strings_are_priced_but_not_run(tmp_path, run):
    graph = load_text(tmp_path, 'g (string[2] x) => (y) <string[2] w = {"a", "b"}> { y = Equal(x, w) }', 19)
    assert (graph.opaque_ops, run("evaluate", tmp_path / "m.onnx").status) == (("y",), 0)
    result = run("verify", tmp_path / "m.onnx")
    assert (result.status, "'x' is a string tensor" in result.err) == (2, True)


@pytest.mark.parametrize("form", ["c", "triton", "onnx", "weights"])
def test_what_cannot_be_computed_is_not_exported_as_a_program(tmp_path, run, form):
    graph = load_text(tmp_path, "g (complex64[2] x) => (y) { y = Concat<axis = 0>(x, x) }")
    fusionviz.save(graph, path := tmp_path / "graph.json")
    fusionviz.save(fusionviz.fuse(graph), tmp_path / "s.json", graph=graph)
    if form == "onnx":  # With the model at hand, its own nodes are exported.
        (tmp_path / "m.onnx").unlink()
    result = run("export", path, tmp_path / "s.json", "--format", form, "-o", tmp_path / "out")
    assert (result.status, "'x' is a complex64 tensor" in result.err) == (2, True)


def test_a_function_that_cannot_be_inlined_is_exported_with_its_call(tmp_path, run):
    text = """g (float[4] x) => (float[4] y) { y = local.Newer(x) }
        <domain: "local", opset_import: ["": 20]> Newer (a) => (b) { b = Gelu(a) }"""
    graph = load_text(tmp_path, text)
    fusionviz.save(fusionviz.fuse(graph), tmp_path / "s.json", graph=graph)
    run("export", tmp_path / "m.onnx", tmp_path / "s.json", "--format", "onnx", "-o", tmp_path / "out.onnx")
    model = onnx.load(tmp_path / "out.onnx")
    assert (graph.opaque_ops, [each.name for each in model.functions]) == (("y",), ["Newer", "K1"])
