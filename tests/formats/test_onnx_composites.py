"""Einsums, resizes, quantised products and ONNX Runtime's fused nodes, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest

import fusionviz
from fusionviz.execute.verification import error_between, starting_values
from fusionviz.ops.evaluation import evaluate
from tests.support.onnx_export import exported, outputs_of

IMAGE, MS = "float[2,4,5,6] x", "com.microsoft."
HEADS = "float[2,3,32] q, float[2,5,32] k, float[2,5,24] v"
GROUPS = "float[1,3,64] q, float[1,3,32] k, float[1,3,32] v"
STEP = "float[2,1,64] q, float[2,1,32] k, float[2,1,32] v"
PAST, TABLES = "float[2,2,6,16] pk, float[2,2,6,16] pv", "float[9,8] c, float[9,8] s"
GQA = f"{MS}GroupQueryAttention <num_heads = 4, kv_num_heads = 2"
QUANTISED = "float xs = {0.1}, uint8 xz = {1}, float ys = {0.037}, uint8 yz = {9}"


def einsum(equation, *shapes):
    inputs = ", ".join(f"float{list(shape)} x{at}" for at, shape in enumerate(shapes))
    return (
        inputs,
        "",
        f'y = Einsum <equation = "{equation}"> ({", ".join(f"x{at}" for at in range(len(shapes)))})',
    )


def resize(attributes, *, scales=None, sizes=None):
    if scales:
        return IMAGE, f"float[4] by = {{1, 1, {scales}}}", f'y = Resize <{attributes}> (x, "", by)'
    return IMAGE, f"int64[4] to = {{2, 4, {sizes}}}", f'y = Resize <{attributes}> (x, "", "", to)'


def lengths(last, total):
    return f"int32[{len(last)}] last = {{{', '.join(map(str, last))}}}, int32 total = {{{total}}}"


CASES = {
    "scores": einsum("bqhd,bkhd->bhqk", (2, 3, 4, 5), (2, 6, 4, 5)),
    "implicit": einsum("...k,jk", (2, 3, 4), (5, 4)),
    "three operands": einsum("ab,bc,cde->ea", (2, 3), (3, 4), (4, 5, 6)),
    "outer": einsum("bi,bj->jbi", (2, 3), (2, 4)),
    "broadcast": einsum("...ij,...jk->...ik", (2, 1, 3, 4), (1, 5, 4, 2)),
    "one operand": einsum("ijk->ki", (2, 3, 4)),
    "up": (f"{IMAGE}, float[4,3,2,2] w, float[3] b", "", "y = ConvTranspose <strides = [2, 2]> (x, w, b)"),
    "up in groups": (
        f"{IMAGE}, float[4,3,3,4] w",
        "",
        "y = ConvTranspose <strides = [2, 3], group = 2, pads = [1, 0, 2, 1], output_padding = [1, 2]>(x, w)",
    ),
    "up with gaps": (
        f"{IMAGE}, float[4,1,3,2] w",
        "",
        "y = ConvTranspose <dilations = [2, 3], strides = [1, 2]> (x, w)",
    ),
    "up to the same": (
        f"{IMAGE}, float[4,2,3,3] w",
        "",
        'y = ConvTranspose <strides = [2, 2], auto_pad = "SAME_UPPER"> (x, w)',
    ),
    "up in one axis": ("float[1,2,7] x, float[2,2,1] w", "", "y = ConvTranspose <strides = [3]> (x, w)"),
    "doubled": resize('mode = "nearest"', scales="2, 3"),
    "nearest": resize('nearest_mode = "floor", coordinate_transformation_mode = "asymmetric"', sizes="7, 4"),
    "linear": resize('mode = "linear"', scales="1.7, 0.6"),
    "corners": resize('mode = "linear", coordinate_transformation_mode = "align_corners"', sizes="9, 6"),
    "cubic": resize('mode = "cubic", coordinate_transformation_mode = "pytorch_half_pixel"', sizes="8, 13"),
    "group norm": (
        f"{IMAGE}, float[4] g, float[4] b",
        "",
        "y = GroupNormalization <num_groups = 2> (x, g, b)",
    ),
    "elements": ("float[3,4,5] x", "int64[2,2,1] i = {3, -1, 0, 2}", "y = GatherElements <axis = 1> (x, i)"),
    "cells": ("float[3,4,5] x", "int64[2,2] i = {2, -1, 0, 1}", "y = GatherND(x, i)"),
    "cells by batch": (
        "float[2,4,5] x",
        "int64[2,2,1] i = {3, 1, 0, 2}",
        "y = GatherND <batch_dims = 1> (x, i)",
    ),
    "sums": (IMAGE, "int64 axis = {-2}", "y = CumSum <reverse = 1, exclusive = 1> (x, axis)"),
    "rotary": ("float[1,2,3,16] x, " + TABLES, "int64[1,3] p = {4, 0, 8}", "y = RotaryEmbedding(x, c, s, p)"),
    "partly rotary": (
        "float[2,3,16] x, float[2,3,2] c, float[2,3,2] s",
        "",
        "y = RotaryEmbedding <num_heads = 2, interleaved = 1, rotary_embedding_dim = 4> (x, c, s)",
    ),
    "quantised matmul": (
        "uint8[3,40] x, uint8[40,2] w",
        f"{QUANTISED}, float[2] ws = {{0.2, 0.31}}, uint8[2] wz = {{1, 0}}",
        "y = QLinearMatMul(x, xs, xz, w, ws, wz, ys, yz)",
    ),
    "quantised convolution": (
        "uint8[1,4,5,5] x, uint8[2,4,3,3] w",
        f"{QUANTISED}, float[2] ws = {{0.2, 0.31}}, uint8[2] wz = {{1, 1}}, int32[2] b = {{7, 30}}",
        "y = QLinearConv <pads = [1, 1, 1, 1]> (x, xs, xz, w, ws, wz, ys, yz, b)",
    ),
    "skip norm": (
        "float[2,3,8] x, float[2,3,8] r, float[8] g, float[8] b, float[8] c",
        "",
        f'y, "", "", z = {MS}SkipLayerNormalization(x, r, g, b, c)',
    ),
    "simplified skip norm": (
        "float[2,3,8] x, float[3,8] r, float[8] g",
        "",
        f"y = {MS}SkipSimplifiedLayerNormalization <epsilon = 0.1> (x, r, g)",
    ),
    "fast gelu": ("float[2,8] x, float[8] b", "", f"y = {MS}FastGelu(x, b)"),
    "biased gelu": ("float[2,8] x, float[8] b", "", f"y = {MS}BiasGelu(x, b)"),
    "four bits": (
        "float[2,32] x, uint8[3,2,8] bytes, float[6] s",
        "",
        f"y = {MS}MatMulNBits <K = 32, N = 3, bits = 4, block_size = 16> (x, bytes, s)",
    ),
    "four bits with zeros": (
        "float[2,40] x, uint8[3,3,8] bytes, float[3,3] s, float[3] b",
        "uint8[3,2] z = {135, 9, 18, 7, 250, 3}",
        f'y = {MS}MatMulNBits <K = 40, N = 3, bits = 4, block_size = 16> (x, bytes, s, z, "", b)',
    ),
    "heads": (
        f"{HEADS}, float[88] b, float[2,4,3,5] bias",
        "int32[2,5] m = {1, 1, 0, 1, 0, 1, 1, 1, 1, 0}",
        f"y = {MS}MultiHeadAttention <num_heads = 4> (q, k, v, b, m, bias)",
    ),
    "heads with lengths": (
        HEADS,
        "int32[2] m = {2, 4}",
        f'y = {MS}MultiHeadAttention <num_heads = 4> (q, k, v, "", m)',
    ),
    "heads with a past": (
        f"float[2,3,32] q, {PAST}",
        "",
        f'y, a, b = {MS}MultiHeadAttention <num_heads = 2, unidirectional = 1> (q, q, q, "", "", "", pk, pv)',
    ),
    "prefill": (GROUPS, lengths([2], 3), f'y, a, b = {GQA}, softcap = 0.1> (q, k, v, "", "", last, total)'),
    "decode": (
        f"float[2,1,128] q, {PAST}, {TABLES}",
        lengths([6, 6], 7),
        f'y, a, b = {GQA}, do_rotary = 1, local_window_size = 3> (q, "", "", pk, pv, last, total, c, s)',
    ),
    "fixed cache": (
        f"{STEP}, {PAST}, {TABLES}",
        lengths([2, 4], 5),
        f"y, a, b = {GQA}, do_rotary = 1, rotary_interleaved = 1> (q, k, v, pk, pv, last, total, c, s)",
    ),
    "runtime's rotary": (
        f"float[2,3,32] x, {TABLES}",
        "int64[1] p = {5}",
        f"y = {MS}RotaryEmbedding(x, p, c, s)",
    ),
}


def saved(case, folder):
    inputs, constants, node = CASES[case]
    results = [name for name in node.partition(" = ")[0].split(", ") if name != '""']
    declared = [
        f"float[2,2,6,16] {name}" if case == "fixed cache" and name != "y" else name for name in results
    ]
    header = '<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(
        f"{header} g ({inputs}) => ({', '.join(declared)}) <{constants}> {{ {node} }}"
    )
    onnx.save(model, folder / "model.onnx")
    return model, fusionviz.load(folder / "model.onnx")


@pytest.mark.parametrize("case", CASES)
def test_the_ops_and_their_export_give_the_values_of_onnx_runtime(case, tmp_path):
    model, graph = saved(case, tmp_path)
    assert graph.warnings == ()
    values = starting_values(graph, None, 0, [])
    if "bytes" in values:
        values["bytes"] = np.random.default_rng(0).integers(256, size=values["bytes"].shape)
    feeds = {tensor.name: np.asarray(values[tensor.name]).astype(tensor.dtype) for tensor in graph.inputs}
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    with np.errstate(all="ignore"):
        for op in graph.ops:
            values[op.name] = evaluate(op, [values[name] for name in op.inputs])
    # ONNX Runtime clears the part of a fixed cache that is not in use.
    compared = expected[:1] if case == "fixed cache" else expected
    assert max(map(error_between, (values[name] for name in graph.outputs), compared)) < 1e-4
    assert max(map(error_between, outputs_of(exported(graph), feeds), compared)) < 1e-4


@pytest.mark.parametrize("case", ["up in groups", "cubic", "sums", "four bits", "decode"])
def test_a_fused_schedule_verifies(case, tmp_path):
    _, graph = saved(case, tmp_path)
    assert fusionviz.verify(graph, fusionviz.fuse(graph, "tvm")).problems == []


def test_the_simplified_norm_is_an_rms_norm(tmp_path, monkeypatch):
    node = "y = SimplifiedLayerNormalization <epsilon = 0.1> (x, g)"  # ONNX's checker refuses it.
    monkeypatch.setitem(CASES, "simplified", ("float[2,3,8] x, float[8] g", "", node))
    _, graph = saved("simplified", tmp_path)
    result = fusionviz.verify(graph)
    assert (graph.op["y"].kind, result.problems, result.checks[-1].against) == ("rmsnorm", [], "ONNX Runtime")


def test_a_transposed_convolution_counts_only_its_useful_macs(tmp_path):
    assert saved("up in groups", tmp_path)[1].macs == 2 * 4 * 5 * 6 * 3 * 3 * 4


def test_a_cumulative_sum_moves_its_tensor_once_and_adds_each_element_once(tmp_path):
    (kernel,) = fusionviz.evaluate(saved("sums", tmp_path)[1]).kernels
    assert kernel.flops == 2 * 4 * 5 * 6 and kernel.bytes_moved <= 2 * 4 * kernel.flops
