import io
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import fusionviz
from fusionviz import FusionvizError
from fusionviz.importers.onnx.skim import skim
from tests.support.models import GPT2_DIMS, LIGHT, MINILM_DIMS, RESNET, gpt2, minilm


@pytest.fixture
def load(tmp_path):
    def load(text, opset=18, **sizes):
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "my": 1]> {text}')
        onnx.save(model, tmp_path / "model.bin")
        return fusionviz.load(tmp_path / "model.bin", **sizes)

    return load


@pytest.mark.parametrize(
    ("path", "dims", "macs", "opaque"),
    [
        (lambda: RESNET, {}, 4_089_184_256, ()),
        (minilm, MINILM_DIMS, 1_434_451_968, ()),
        (lambda: minilm("model_quantized.onnx"), MINILM_DIMS, 1_434_451_968, ()),
        (gpt2, GPT2_DIMS, 16_114_089_984, ()),
    ],
    ids=["resnet", "minilm", "minilm-int8", "gpt2"],
)
def test_a_real_model_has_its_measured_macs_and_saves_whole(path, dims, macs, opaque, tmp_path):
    graph = fusionviz.load(path(), dims=dims)
    assert (graph.macs, graph.opaque_ops) == (macs, opaque)
    fusionviz.save(graph, tmp_path / "graph.json")
    assert fusionviz.load(tmp_path / "graph.json") == graph


def test_minilm_keeps_its_names_and_scopes_and_loses_its_shape_arithmetic():
    graph = fusionviz.load(minilm(), dims=MINILM_DIMS)
    assert len(graph.ops) == 637 - 319
    assert graph.op["/encoder/layer.0/attention/self/Softmax"].scope == "encoder/layer.0/attention/self"


def test_gpt2_has_module_scopes_and_counts_its_tied_weight_once():
    graph = fusionviz.load(gpt2(), dims=GPT2_DIMS)
    assert graph.op["node_softmax"].scope == "m/transformer/h/0/attn"
    # 124,439,808 parameters, less the position rows beyond 128; the folded mask indices add a little.
    assert graph.weight_bytes == pytest.approx(4 * (124_439_808 - 896 * 768), rel=1e-4)


def test_constant_of_shape_makes_weights_not_ops():
    kinds = Counter(op.kind for op in fusionviz.load(RESNET).ops)
    assert (kinds.total(), kinds["conv2d"], kinds["batchnorm"], kinds["add"]) == (415 - 239, 53, 53, 16)


@pytest.mark.parametrize("path", sorted(LIGHT.glob("*.onnx")), ids=lambda path: path.stem)
def test_every_light_model_loads_and_fuses(path):
    graph = fusionviz.load(path)
    assert {graph.op[name].label for name in graph.opaque_ops} <= {"LRN"}
    assert fusionviz.evaluate(graph, fusionviz.fuse(graph)).feasible


def test_open_dimensions_are_asked_for_and_bound(load):
    text = "g (float[batch, n] x) => (float[batch, n] y) { y = Relu(x) }"
    with pytest.raises(FusionvizError, match=r"model\.bin: .*give --dim n=SIZE$"):
        load(text, dims={"batch": 2})
    with pytest.raises(FusionvizError, match="did you mean 'batch'"):
        load(text, dims={"bacth": 2})
    assert load(text, dims={"batch": 2, "n": 5}).tensor["y"].shape == (2, 5)
    assert load(text, shapes={"x": [3, 4]}).tensor["y"].shape == (3, 4)


def test_a_shape_that_depends_on_data_is_asked_for_and_pinned(load):
    text = "g (float[4, 4] x) => (float[?, ?] y) { found = NonZero(x)  y = Cast<to = 1>(found) }"
    with pytest.raises(FusionvizError, match=r"give --shape found=2,\?"):
        load(text)
    assert load(text, shapes={"found": [2, 7]}).tensor["y"].shape == (2, 7)


def test_an_unknown_op_is_opaque_with_a_warning(load):
    graph = load("g (float[4, 4] x) => (float[4, 4] y) { a = my.Magic<scope = 3>(x)  y = Relu(a) }")
    assert graph.opaque_ops == ("a",)
    assert any("my.Magic is opaque" in warning for warning in graph.warnings)
    assert any("taken as [4, 4]" in warning for warning in graph.warnings)


def test_a_branch_reads_the_outer_values_that_it_uses(load):
    graph = load(
        """g (float[4] x, bool c) => (float[4] y) {
            a = Relu(x)
            y = If(c) <then_branch = t () => (float[4] p) { p = Neg(a) },
                       else_branch = e () => (float[4] q) { q = Exp(a) }> }"""
    )
    assert graph.op["y"].inputs == ("c", "a")


def test_split_is_a_slice_for_each_result(load):
    graph = load("g (float[2, 7] x) => (float[] a, float[] b) { a, b = Split<axis = 1, num_outputs = 2>(x) }")
    assert [(op.kind, op.result.shape) for op in graph.ops] == [("slice", (2, 4)), ("slice", (2, 3))]


@pytest.mark.parametrize(
    ("operands", "node", "macs"),
    [
        ("float[3, 2] a, float[5, 3] b", "Gemm<transA = 1, transB = 1>(a, b)", 2 * 3 * 5),
        ("float[3] a, float[7, 3, 5] b", "MatMul(a, b)", 7 * 3 * 5),
        (
            "float[1, 4, 9, 6] a, float[8, 2, 3, 2] b",
            'Conv<group = 2, auto_pad = "SAME_UPPER", strides = [2, 1]>(a, b)',
            8 * 5 * 6 * 12,
        ),
        ("float[1, 2, 10] a, float[3, 2, 3] b", "Conv<dilations = [2]>(a, b)", 3 * 6 * 6),
    ],
)
def test_contractions_have_their_macs(load, operands, node, macs):
    assert load(f"g ({operands}) => (float[] y) {{ y = {node} }}").macs == macs


def test_an_old_softmax_runs_over_all_axes_from_its_own(load):
    text = "g (float[2, 3, 4] x) => (float[] y) { y = Softmax<axis = 1>(x) }"
    assert [load(text, opset).op["y"].attrs["axes"] for opset in (11, 13)] == [(1, 2), (1,)]


def test_weights_are_stepped_over_and_small_constants_kept():
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 18]> g () => (float[] y) { y = Add(a, b) }'
    )
    arrays = {"a": np.ones((500, 500), np.float32), "b": np.float32([2.5])}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
    large, small = skim(io.BytesIO(model.SerializeToString())).graph.initializer
    assert (list(large.dims), large.raw_data, numpy_helper.to_array(small).tolist()) == (
        [500, 500],
        b"",
        [2.5],
    )


def test_a_truncated_model_is_refused(tmp_path):
    (tmp_path / "cut.onnx").write_bytes(RESNET.read_bytes()[:30_000])
    with pytest.raises(FusionvizError, match=r"cut\.onnx: .*cut short"):
        fusionviz.load(tmp_path / "cut.onnx")


def test_a_name_that_is_not_text_is_refused(tmp_path):
    (tmp_path / "m.onnx").write_bytes(RESNET.read_bytes().replace(b"Softmax", b"Soft\xffax"))
    with pytest.raises(FusionvizError, match="damaged"):
        fusionviz.load(tmp_path / "m.onnx")


def test_a_wrong_guess_about_an_unknown_op_is_no_failure_and_a_pin_mends_it(load):
    text = "g (float[8, 30] x, float[16, 5] w) => (float[] y) { z = my.Magic(x)  y = MatMul(z, w) }"
    assert "the shape of 'z'" in load(text).warnings[0]
    assert load(text, shapes={"z": [8, 16]}).macs == 8 * 16 * 5


def test_sequences_are_opaque(load):
    text = """g (float[4, 2] x) => (float[1, 2] y) <int64 i = {0}> {
        parts = SplitToSequence(x)  y = SequenceAt(parts, i) }"""
    assert load(text).opaque_ops == ("parts", "y")


def test_an_expanded_weight_stays_small(load):
    text = """g (float[100, 2, 2] x) => (float[] y) <float[2] b = {1, 2}, int64[4] s = {50, 100, 2, 2}> {
        wide = Expand(b, s)  y = Add(x, wide) }"""
    assert load(text).weight_bytes == 8


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"shapes": {"x": [2, 5]}}, r"has shape \[\?, 3\], so it cannot be \[2, 5\]"),
        ({"shapes": {"x": [2, 3]}, "dims": {"n": 7}}, r"has shape \[7, 3\]"),
        ({"dims": {"n": 10**20}}, "must be from 1 to"),
    ],
)
def test_impossible_sizes_are_refused(load, sizes, message):
    with pytest.raises(FusionvizError, match=message):
        load("g (float[n, 3] x) => (float[] y) { y = Relu(x) }", **sizes)
