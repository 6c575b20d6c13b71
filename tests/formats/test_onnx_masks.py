"""Masks among a model's constants become bands, however the exporter spelled them."""

import json
from math import inf

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import fusionviz
from fusionviz import FusionvizError
from fusionviz.cost.dtypes import retyped
from fusionviz.execute.inputs import seeded
from fusionviz.generate import generate
from fusionviz.ir.tensor import Band
from tests.support.onnx_export import assert_same_in_onnx_runtime, exported

MODEL = """<ir_version: 10, opset_import: ["": 20]>
g (float[2,{rows},{columns}] x) => (float[2,{rows},{columns}] y)
<int64 zero = {{0}}, int64 one = {{1}}, int64 past = {{{past}}}, int64 columns = {{{columns}}},
 int64 five = {{5}}, int64[1] first = {{0}}, int64[1] last = {{1}}, int64[2] shape = {{{rows}, {columns}}},
 int64[3] wide = {{2, {rows}, {columns}}}, float keep = {{0}}, float least = {{-10000}}>
{{
    positions = Range(past, columns, one)
    queries = Unsqueeze(positions, last)
    keys = Range(zero, columns, one)
    causal = LessOrEqual(keys, queries)
    {mask}
    {use}
    y = Softmax(masked)
}}"""
ADDED, SELECTED = "masked = Add(x, mask)", "masked = Where(mask, x, least)"
SPELLINGS = {
    "additive": ("mask = Where(causal, keep, least)", ADDED, Band(None, 3, 0, -10000)),
    "flags": ("mask = Expand(causal, wide)", SELECTED, Band(None, 3, 1, 0)),
    "filled": ("mask = Greater(keys, queries)", "masked = Where(mask, least, x)", Band(None, 3, 0, 1)),
    "window": (
        "back = Sub(queries, keys) near = Less(back, five) mask = And(near, causal)",
        SELECTED,
        Band(-1, 3, 1, 0),
    ),
    "triangle": (
        "full = ConstantOfShape <value = float[1] {-inf}> (shape) upper = Trilu(full, five) "
        "mask = Unsqueeze(upper, first)",
        ADDED,
        Band(None, 4, 0, -inf),
    ),
    "nothing hidden": ("mask = ConstantOfShape(shape)", ADDED, Band(None, None, 0, -inf)),
    "stripes": ("back = Sub(queries, keys) rest = Mod(back, five) mask = Equal(rest, zero)", SELECTED, None),
    "padding": ("early = Less(keys, five) mask = And(early, causal)", SELECTED, None),
    "slope": ("back = Sub(queries, keys) mask = Cast <to = 1> (back)", ADDED, None),
    "blocks": ("twice = Add(keys, keys) mask = Less(twice, queries)", SELECTED, None),
}


def model_of(mask, use, rows):
    return onnx.parser.parse_model(MODEL.format(mask=mask, use=use, rows=rows, columns=rows + 3, past=3))


def loaded(model, folder):
    onnx.save(model, folder / "model.onnx")
    return fusionviz.load(folder / "model.onnx")


@pytest.mark.parametrize("rows", [6, 40])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_computed_mask_is_a_band_with_the_values_of_the_reference(spelling, rows, tmp_path):
    *text, band = SPELLINGS[spelling]
    graph = loaded(model := model_of(*text, rows), tmp_path)
    assert graph.tensor["mask"].band == band
    if band:
        (expected,) = ReferenceEvaluator(model).run(
            ["mask"], {"x": np.zeros((2, rows, rows + 3), np.float32)}
        )
        assert np.array_equal(seeded(graph, graph.tensor["mask"], 0), expected)
        assert_same_in_onnx_runtime(graph, exported(graph))


@pytest.mark.parametrize("spelling", ["additive", "flags", "window", "triangle"])
def test_a_mask_too_large_to_hold_is_still_recognised(spelling, tmp_path):
    *text, band = SPELLINGS[spelling]
    assert loaded(model_of(*text, 2**18), tmp_path).tensor["mask"].band == band


@pytest.mark.parametrize(("dtype", "use"), [(bool, SELECTED), (np.float32, ADDED)])
def test_a_stored_mask_is_a_band_unless_one_element_differs(dtype, use, tmp_path):
    flags = np.tri(253, 256, 3, bool)
    for band in (Band(None, 3, *((1, 0) if dtype is bool else (0, -inf))), None):
        mask = flags if dtype is bool else np.where(flags, 0, -inf).astype(dtype)
        model = model_of("", use, 253)
        model.graph.initializer.append(numpy_helper.from_array(mask, "mask"))
        assert loaded(model, tmp_path).tensor["mask"].band == band
        flags[100, 50] = False


def test_a_band_survives_the_graph_file_and_other_types(tmp_path):
    graph = retyped(generate("attention", {"sequence": 8, "window": 3}), "float16", "int4")
    fusionviz.save(graph, tmp_path / "graph.json")
    mask = fusionviz.load(tmp_path / "graph.json").tensor["mask"]
    assert (mask.band, mask.dtype, graph.weight_bytes) == (Band(-2, 0), "float16", 1)


@pytest.mark.parametrize(
    ("key", "tensor", "message"),
    [
        ("weights", {"band": {"lower": 1, "upper": 0}}, r"'lower' \(1\) is above"),
        ("weights", {"band": {"uper": 0}}, "uper"),
        ("weights", {"band": {}, "shape": [4]}, "needs rows and columns"),
        ("weights", {"band": {}, "values": [0] * 4}, "not both"),
        ("inputs", {"band": {}}, "only a weight"),
    ],
)
def test_a_bad_band_is_named(key, tensor, message, tmp_path):
    ops = [{"name": "y", "op": "relu", "inputs": ["m"]}]
    data = {"format": "fusionviz.graph", key: [{"name": "m", "shape": [2, 2]} | tensor], "ops": ops}
    (tmp_path / "graph.json").write_text(json.dumps(data))
    with pytest.raises(FusionvizError, match=message):
        fusionviz.load(tmp_path / "graph.json")
