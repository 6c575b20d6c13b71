"""Composite ONNX nodes become ordinary ops, which give the values of ONNX's reference and export again."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import fusionviz
from fusionviz.execute.verification import error_between, starting_values
from fusionviz.ir.tensor import Band
from fusionviz.ops.evaluation import evaluate
from tests.support.onnx_export import exported, outputs_of

QKV = "float[2,4,3,8] q, float[2,2,5,8] k, float[2,2,5,6] v"
PAST = f"{QKV}, float[2,2,4,8] pk, float[2,2,4,6] pv"
LOSS = "float[6,5] x, int64[6] labels"
IMAGE_LOSS = "float[2,5,3,4] x, int64[2,3,4] labels, float[5] w"
CACHE = "float[2,3,7,4] cache, float[2,3,2,4] new"
CASES = {
    "plain": (23, "float[2,2,3,8] q, float[2,2,5,8] k, float[2,2,5,6] v", "y = Attention(q, k, v)"),
    "shared heads": (23, QKV, "y = Attention <scale = 0.7> (q, k, v)"),
    "one key head": (23, "float[2,4,3,8] q, float[2,1,5,8] k, float[2,1,5,6] v", "y = Attention(q, k, v)"),
    "causal": (23, QKV, "y = Attention <is_causal = 1> (q, k, v)"),
    "softcap": (23, QKV, "y = Attention <softcap = 0.05, is_causal = 1> (q, k, v)"),
    "softmax type": (23, QKV, "y = Attention <softmax_precision = 11> (q, k, v)"),
    "packed heads": (
        23,
        "float[2,3,32] q, float[2,5,16] k, float[2,5,12] v",
        "y = Attention <q_num_heads = 4, kv_num_heads = 2> (q, k, v)",
    ),
    "past": (23, PAST, 'y, a, b = Attention <is_causal = 1> (q, k, v, "", pk, pv)'),
    "flags": (23, f"{QKV}, bool[3,5] m", "y = Attention <is_causal = 1> (q, k, v, m)"),
    "bias by head": (23, f"{QKV}, float[2,4,3,5] m", "y = Attention(q, k, v, m)"),
    "bias of rank 3": (23, f"{QKV}, float[4,3,5] m", "y = Attention(q, k, v, m)"),
    "flags by batch": (23, f"{QKV}, bool[2,1,1,5] m", "y = Attention(q, k, v, m)"),
    "short bias": (24, f"{QKV}, float[3,4] m", "y = Attention(q, k, v, m)"),
    "window": (25, PAST, 'y, a, b = Attention <is_causal = 1, left_window_size = 2> (q, k, v, "", pk, pv)'),
    "two-sided window": (25, QKV, "y = Attention <left_window_size = 0, right_window_size = 1> (q, k, v)"),
    "key counts": (24, f"{QKV}, int64[2] n", 'y = Attention <is_causal = 1> (q, k, v, "", "", "", n)'),
    "counted window": (
        25,
        f"{QKV}, int64[2] n",
        'y = Attention <left_window_size = 1> (q, k, v, "", "", "", n)',
    ),
    **{
        f"stage {mode}": (
            23,
            PAST,
            f"y, a, b, c = Attention <qk_matmul_output_mode = {mode}, is_causal = 1, softcap = {mode}.0>"
            '(q, k, v, "", pk, pv)',
        )
        for mode in range(4)
    },
    "mean loss": (12, LOSS, "y = SoftmaxCrossEntropyLoss(x, labels)"),
    "ignored label": (13, LOSS, "y = SoftmaxCrossEntropyLoss <ignore_index = -100> (x, labels)"),
    "log probabilities": (17, IMAGE_LOSS, "y, a = SoftmaxCrossEntropyLoss(x, labels, w)"),
    "likelihood": (22, IMAGE_LOSS, "y = NegativeLogLikelihoodLoss(x, labels, w)"),
    **{
        f"weighted {reduction}": (
            23,
            IMAGE_LOSS,
            f'y = SoftmaxCrossEntropyLoss <reduction = "{reduction}", ignore_index = 2> (x, labels, w)',
        )
        for reduction in ("none", "sum", "mean")
    },
    "cache": (24, f"{CACHE}, int64[2] at", "y = TensorScatter(cache, new, at)"),
    "cache from the start": (24, CACHE, "y = TensorScatter <axis = 2> (cache, new)"),
    "ring": (24, f"{CACHE}, int64[2] ring", 'y = TensorScatter <mode = "circular"> (cache, new, ring)'),
    "rows": (11, "float[9,4] x, int64[2,3,1] i, float[2,3,4] u", "y = ScatterND(x, i, u)"),
    "cells": (
        18,
        "float[3,4,2] x, int64[9,2] i, float[9,2] u",
        'y = ScatterND <reduction = "add"> (x, i, u)',
    ),
    "one cell": (13, "float[3,4] x, int64[2] i, float u", "y = ScatterND(x, i, u)"),
    "elements": (13, "float[4,6] x, int32[3,5] i, float[3,5] u", "y = ScatterElements <axis = -1> (x, i, u)"),
    **{
        f"elements {reduction}": (
            18,
            "float[3,4] x, int64[7,4] i, float[7,4] u",
            f'y = ScatterElements <reduction = "{reduction}"> (x, i, u)',
        )
        for reduction in ("add", "mul", "max", "min")
    },
    "statistics": (17, "float[2,3,4] x, float[3,4] g", "y, a, b = LayerNormalization <axis = 1> (x, g)"),
}
CHOSEN = {"n": [2, 5], "ring": [6, 12]}
"""The values of the inputs that have these names. A count of 2 leaves the first of three queries no key."""


def saved(folder, opset, inputs, node):
    results = node.partition(" = ")[0]
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}]> g ({inputs}) => ({results}) {{ {node} }}'
    )
    onnx.save(model, folder / "model.onnx")
    return model, fusionviz.load(folder / "model.onnx")


@pytest.mark.parametrize("case", CASES)
def test_the_ops_and_their_export_give_the_values_of_the_reference(case, tmp_path):
    model, graph = saved(tmp_path, *CASES[case])
    assert not graph.opaque_ops
    values = starting_values(graph, None, 0, [])
    values |= {name: np.array(chosen) for name, chosen in CHOSEN.items() if name in values}
    if case == "ignored label":
        values["labels"][1:3] = -100
    feeds = {tensor.name: np.asarray(values[tensor.name]).astype(tensor.dtype) for tensor in graph.inputs}
    expected = ReferenceEvaluator(model).run(None, feeds)
    with np.errstate(all="ignore"):
        for op in graph.ops:
            values[op.name] = evaluate(op, [values[name] for name in op.inputs])
    assert max(map(error_between, (values[name] for name in graph.outputs), expected)) < 1e-5
    assert max(map(error_between, outputs_of(exported(graph), feeds), expected)) < 1e-5


@pytest.mark.parametrize("case", ["causal", "past", "flags", "weighted mean", "statistics"])
def test_a_fused_schedule_agrees_with_onnx_runtime(case, tmp_path):
    _, graph = saved(tmp_path, *CASES[case])
    report = fusionviz.verify(graph, fusionviz.fuse(graph, "greedy"))
    assert (report.ok, report.notes, report.checks[-1].against) == (True, (), "ONNX Runtime")


def test_shared_heads_broadcast_and_the_causal_mask_counts_the_past(tmp_path):
    _, graph = saved(tmp_path, *CASES["past"])
    scores = graph.op["y/scores"]
    assert [graph.tensor[name].shape for name in scores.inputs] == [(2, 2, 2, 3, 8), (2, 2, 1, 9, 8)]
    assert [(each.shape, each.band) for each in graph.weights] == [((3, 9), Band(None, 4))]
    assert (graph.macs, graph.weight_bytes) == (2 * 4 * 3 * 9 * (8 + 6), 0)


def test_heads_that_do_not_divide_are_an_error(tmp_path):
    with pytest.raises(fusionviz.FusionvizError, match=r"\(Attention\).*\[1, 3, 2, 4\], \[1, 2, 2, 4\]"):
        saved(tmp_path, 23, "float[1,3,2,4] q, float[1,2,2,4] k", "y = Attention(q, k, k)")
