"""Whatever a translation does not handle makes its op opaque. ONNX's own schemas say what there is."""

import re
from dataclasses import replace
from pathlib import Path

import onnx
import pytest
from onnxruntime.capi._pybind_state import get_all_operator_schema

import fusionviz
from fusionviz import FusionvizError
from fusionviz.importers.onnx.operators import TRANSLATIONS, translation_of
from fusionviz.importers.onnx.operators.table import HINTS
from fusionviz.ops import OPS, elementwise
from tests.support.graphs import ROOT
from tests.support.onnx_text import assert_agrees_with_onnx_runtime, load_text

NOT_HANDLED = {
    **dict.fromkeys(
        ["Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor"], "axis"
    ),
    **dict.fromkeys(["ArgMax", "ArgMin"], "select_last_index"),
    "BatchNormalization": "training_mode",
    "Pad": "input:axes mode paddings",
    "Resize": "antialias exclude_outside keep_aspect_ratio_policy",
    "Upsample": "height_scale width_scale",
}
NOT_HANDLED_IN_RUNTIME = {
    "GroupQueryAttention": "causal input:head_sink input:k_norm_weight input:k_scale input:q_norm_weight "
    "input:query_seqlens input:v_scale k_quant_type kv_cache_bit_width qk_output "
    "sliding_window_cache v_quant_type",
    "MatMulNBits": "weight_prepacked",
    "MultiHeadAttention": "input:cache_indirection input:past_sequence_length",
    "RotaryEmbedding": "is_packed_batching scale",
}


def beyond(schemas):
    """For each op, the attributes and inputs of all its versions that its translation does not take."""
    found = {}
    for schema in schemas:
        if handled := translation_of(schema.domain, schema.name):
            later = [] if handled.inputs is None else schema.inputs[handled.inputs :]
            parts = {*schema.attributes} - handled.attributes - HINTS | {
                f"input:{each.name}" for each in later
            }
            found.setdefault(schema.name, set()).update(parts)
    return {name: " ".join(sorted(parts)) for name, parts in found.items() if parts}


def test_every_attribute_and_input_of_every_opset_is_handled_or_known_not_to_be():
    """If a new version of ONNX fails this, its additions are opaque. Handle them, or list them here."""
    standard = [each for each in onnx.defs.get_all_schemas_with_history() if not each.domain]
    assert beyond(standard) == NOT_HANDLED
    runtime = [each for each in get_all_operator_schema() if each.domain == "com.microsoft"]
    assert beyond(runtime) == NOT_HANDLED_IN_RUNTIME


def test_each_translation_is_for_an_op_that_exists():
    schemas = [*onnx.defs.get_all_schemas_with_history(), *get_all_operator_schema()]
    assert TRANSLATIONS.keys() <= {(each.domain, each.name) for each in schemas}


def test_the_manual_s_one_entry_for_softsign_reads_it_from_an_onnx_file(tmp_path, monkeypatch):
    text = "g (float[4,8] x) => (y) { t = Softsign(x) y = Neg(t) }"
    monkeypatch.delitem(OPS, "softsign", raising=False)
    assert load_text(tmp_path, text).opaque_ops == ("t",)
    manual = (ROOT / "docs" / "contributing.md").read_text(encoding="utf-8")
    entry = re.search(r"```\w*\n([^`]*softsign[^`]*)```", manual)[1]
    monkeypatch.setitem(OPS, "softsign", eval(entry, vars(elementwise)))
    graph = load_text(tmp_path, text)
    assert [op.kind for op in graph.ops] == ["softsign", "neg"]
    assert_agrees_with_onnx_runtime(graph)


def test_an_attribute_that_is_not_taken_makes_its_op_opaque_unless_it_has_its_default(tmp_path, monkeypatch):
    monkeypatch.setitem(OPS, "elu", replace(OPS["elu"], parameters={}))
    usual, other = (
        load_text(tmp_path, f"g (float[4] x) => (y) {{ y = Elu<alpha = {alpha}>(x) }}")
        for alpha in (1.0, 2.0)
    )
    assert (usual.opaque_ops, other.opaque_ops) == ((), ("y",))
    assert other.warnings[0] == "the import of Elu does not handle its attribute 'alpha' ('y')"


@pytest.mark.parametrize(
    ("opset", "inputs", "node", "cause"),
    [
        (18, "float[4,8] x", "y = com.microsoft.FastGelu<fancy = 1>(x)", "its attribute 'fancy'"),
        (18, "float[4,8] x, float[8] b", "y = com.microsoft.BiasGelu(x, b, x)", "its input 'x'"),
        (18, "float[4,8] x", "y = ArgMax<select_last_index = 1>(x)", "'select_last_index'"),
        (18, "float[4,8] x, float r, bool t", "y = Dropout(x, r, t)", "training mode"),
        (6, "float[4,8] x", "y = Dropout(x)", "training mode"),
        (
            18,
            "float[4,8] x, float[8] s",
            "y, m, v = BatchNormalization<training_mode = 1>(x, s, s, s, s)",
            "'training_mode'",
        ),
        (9, "float[4,8] x, float[8] s", "y, a, b, c, d = BatchNormalization(x, s, s, s, s)", "training mode"),
        (6, "float[1,4,4,4] x, float[4] s", "y = PRelu(x, s)", "a slope for each channel"),
        (18, "uint8[4,4] x, uint8[4] z", "y = MatMulInteger(x, x, z)", "a zero point for each row"),
        (24, "float[4,8] x", "y = Cast<to = 24>(x)", "the float format e8m0"),
        (18, "float[4,8] x", "y = Cast<to = 8>(x)", "the type string"),
        (18, "bool[4] c, complex64[4] x", "y = Where(c, x, x)", "the type complex64"),
    ],
)
def test_a_part_that_is_not_handled_makes_its_op_opaque_and_is_named(tmp_path, opset, inputs, node, cause):
    graph = load_text(tmp_path, f"g ({inputs}) => (y) {{ {node} }}", opset)
    assert graph.opaque_ops == ("y",)
    assert cause in graph.warnings[0]


def test_a_dropout_is_free_only_when_it_drops_nothing(tmp_path):
    graph = fusionviz.load(Path(__file__).with_name("cases") / "dropout-training.onnx")
    assert (graph.opaque_ops, fusionviz.evaluate(graph).bytes_moved >= 2 * 4 * 32) == (("y",), True)
    with pytest.raises(FusionvizError, match="no repeatable implementation"):
        fusionviz.verify(graph)
    for ratio, is_training in ((0.5, 0), (0, 1)):
        constants = f"float r = {{{ratio}}}, bool t = {{{is_training}}}"
        text = f"g (float[4,8] x) => (y) <{constants}> {{ y = Dropout(x, r, t) }}"
        assert load_text(tmp_path, text).op["y"].is_free_reshape


def test_a_batch_norm_in_training_mode_uses_the_batch_s_statistics(tmp_path):
    text = """g (float[4,8] x, float[8] scale, float[8] bias, float[8] mean, float[8] variance) => (y) {
        y, m, v = BatchNormalization<training_mode = 1>(x, scale, bias, mean, variance) }"""
    assert_agrees_with_onnx_runtime(load_text(tmp_path, text))
