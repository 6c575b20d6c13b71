"""A price follows the arithmetic, however it is spelled."""

import pytest

import fusionviz
from fusionviz import Kernel, Schedule
from fusionviz.ir.graph import build_graph
from fusionviz.ir.op import OpSpec
from fusionviz.ir.tensor import Band, Tensor
from tests.support.graphs import graph_of, price

MEAN, MAX = {"mode": "mean"}, {"mode": "max"}
LAYER_NORM = ("m reduce x", MEAN), "c sub x m", "q mul c c", ("v reduce q", MEAN), "r rsqrt v", "y mul c r"
RMS_NORM = "q mul x x", ("v reduce q", MEAN), "r rsqrt v", "y mul x r"
SOFTMAX = ("m reduce x", MAX), "d sub x m", "e exp d", "t reduce e", "y div e t"
SOFTMAX_WITH_VIEWS = (
    ("n reduce x", MAX | {"keepdims": False}),
    ("m reshape n", {"shape": [2, -1, 1]}),
    *SOFTMAX[1:-1],
    "i reciprocal t",
    "y mul i e",
)


def as_one_kernel(graph):
    return price(graph, Kernel(tuple(graph.op)), hardware="h100")


@pytest.mark.parametrize("shape", [(1, 4096), (128, 768), (8192, 4096), (32, 131072)])
@pytest.mark.parametrize(
    ("kind", "ops"), [("layernorm", LAYER_NORM), ("rmsnorm", RMS_NORM), ("softmax", SOFTMAX)]
)
def test_a_norm_costs_the_same_as_one_op_or_spelled_out(shape, kind, ops):
    one, spelled = (graph_of({"x": shape}, *each, dtype="float16") for each in ([f"y {kind} x"], ops))
    assert as_one_kernel(spelled).latency == pytest.approx(as_one_kernel(one).latency, rel=0.05)


def attention(tokens, softmax, outputs=("o",)):
    ops = [(each, {}) if isinstance(each, str) else each for each in softmax]
    ops = [("s matmul q k", {"transpose_b": True}), ("x add s mask", {}), *ops, ("o matmul y w", {})]
    specs = [OpSpec(*text.split()[:2], text.split()[2:], attrs) for text, attrs in ops]
    inputs = [Tensor(name, (2, tokens, 64), "float16") for name in "qkw"]
    return build_graph(
        "attention", inputs, [Tensor("mask", (tokens, tokens), "float16", band=Band())], specs, outputs
    )


@pytest.mark.parametrize("ops", [SOFTMAX, SOFTMAX_WITH_VIEWS])
def test_attention_costs_the_same_with_its_softmax_spelled_out(ops):
    one, spelled = (as_one_kernel(attention(16384, each)) for each in (["y softmax x"], ops))
    assert spelled.feasible and spelled.latency == pytest.approx(one.latency, rel=0.05)


@pytest.mark.parametrize(
    ("graph", "is_online"),
    [
        (attention(48, SOFTMAX), True),
        (attention(48, SOFTMAX_WITH_VIEWS), True),
        (attention(48, SOFTMAX, ("o", "t")), False),
        (attention(48, [("m reduce x", MAX | {"axes": [1]}), *SOFTMAX[1:]]), False),
        (attention(48, [*SOFTMAX[:-1], "y div t e"]), False),
    ],
)
def test_only_a_true_softmax_whose_parts_stay_inside_runs_online_and_the_values_are_right(graph, is_online):
    schedule = Schedule([Kernel(tuple(graph.op), (1, 16, 64), 16)])
    verified = fusionviz.verify(graph, schedule, hardware="h100")
    assert verified.ok and verified.cost.kernels[0].tensors["y"].online == is_online


@pytest.mark.parametrize(("depth", "split"), [(None, None), (16, None), (16, 3)])
def test_a_spelled_variance_gives_the_right_values_in_steps_and_shares(depth, split):
    graph = graph_of({"x": (4, 100)}, *LAYER_NORM, dtype="float32")
    schedule = Schedule([Kernel(tuple(graph.op), (2, 32), depth, split=split)])
    assert fusionviz.verify(graph, schedule, hardware="h100").ok


def test_a_reshape_of_a_loaded_tensor_costs_nothing_in_its_readers_kernel():
    weights, reshape = {"w": (1024, 256)}, ("r reshape x", {"shape": [19410, 1024]})
    plain = graph_of({"x": (19410, 1024)}, "y matmul x w", weights=weights, dtype="float16")
    reshaped = graph_of({"x": (1024, 19410)}, reshape, "y matmul r w", weights=weights, dtype="float16")
    assert as_one_kernel(reshaped).latency == pytest.approx(as_one_kernel(plain).latency)
