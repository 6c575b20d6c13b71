"""PyTorch's own kernels. Each is worked by hand on two cores, where only the loss in question takes time."""

from dataclasses import replace

import pytest

from fusionviz import Kernel
from fusionviz.analysis.bottleneck import advice
from fusionviz.ir.presets import preset
from tests.support.graphs import UNIT, graph_of, price

INSTANT = 1e15
FREE = replace(
    UNIT, cores=2, gpu_rules=True, slow_mem_bandwidth=INSTANT, matrix_rate=INSTANT, vector_rate=INSTANT / 2
)
SQUARES = {"x": (64, 64), "z": (64, 64)}
SWAP = {"perm": [1, 0]}


def stock(graph, how=True, **figures):
    tile = (1, *graph.ops[-1].result.shape[1:])
    return price(graph, Kernel(tuple(graph.op), tile, stock=how), hardware=replace(FREE, **figures)).kernels[
        0
    ]


@pytest.mark.parametrize(
    ("tensors", "ops", "accesses"),
    [
        (SQUARES, ["y add x z"], 0),
        ({"x": (64, 64), "z": ()}, ["y mul x z"], 0),
        (SQUARES, [("a transpose x", SWAP), ("b transpose z", SWAP), "y add a b"], 0),
        ({"x": (128, 64)}, [("a slice x", {"starts": [64], "ends": [128]}), "y neg a"], 0),
        ({"x": (64, 64)}, [("y cast x", {"dtype": "int8"})], 0),
        ({"x": (64, 64), "z": (64,)}, ["y mul x z"], 1),
        (SQUARES, [("a transpose x", SWAP), "y add a z"], 1),
        ({"x": (64, 128)}, [("a slice x", {"starts": [0], "ends": [64], "axes": [1]}), "y neg a"], 1),
        ({"x": (64, 64)}, [("y transpose x", SWAP)], 1),
        ({"x": (64, 64)}, [("a transpose x", SWAP), ("y cast a", {"dtype": "float16"})], 1),
        ({"x": (64, 64)}, [("y cast x", {"dtype": "float32"})], 1),
        ({"x": (64, 64)}, ["y softmax x"], 1),
        ({"x": (64, 63)}, ["y softmax x"], 2),
    ],
)
def test_an_elementwise_kernel_is_vectorised_only_if_its_operands_lie_alike(tensors, ops, accesses):
    graph = graph_of(tensors, *ops, dtype="float16")
    assert stock(graph, scalar_access_rate=1).latency == pytest.approx(
        accesses * graph.ops[-1].result.elements, abs=1e-3
    )


@pytest.mark.parametrize(("keys", "slowdown"), [(128, 1), (124, 4 * 128 / 124)])
def test_a_misaligned_matmul_is_an_older_kernel(keys, slowdown):
    graph = graph_of({"x": (2, 128, 64), "w": (2, 64, keys)}, "y matmul x w", dtype="float16")
    kernel = stock(graph, matrix_rates={"float16": 1}, vector_rate=0.5, legacy_matrix_share=0.25)
    assert kernel.latency == pytest.approx(slowdown * 2 * 2 * 128 * 64 * keys)


def test_stock_attention_works_in_whole_blocks_with_two_more_for_each_tile():
    """197 tokens make two tiles of two blocks for each of the two heads."""
    shapes = dict.fromkeys("qkv", (2, 197, 64))
    ops = ("s matmul q k", {"transpose_b": True}), "p softmax s", "o matmul p v"
    figures = {"matrix_rates": {"float16": 1}, "vector_rate": 0.5, "vector_rates": {"float16": INSTANT}}
    kernel = stock(graph_of(shapes, *ops, dtype="float16"), stock_attention_share=0.5, **figures)
    assert kernel.latency == pytest.approx(2 * 2 * (2 + 2) * (4 * 128 * 128 * 64) / 0.5)


@pytest.mark.parametrize(
    ("how", "attrs", "changes_layouts", "adds_bias"),
    [
        (True, {}, 1, 1),
        (True, {"channels_last": True}, 0, 1),
        ("bare", {}, 1, 0),
        ("channels-last", {}, 0, 0),
    ],
)
def test_a_convolutions_bias_and_layout_changes_are_launched_apart(how, attrs, changes_layouts, adds_bias):
    """The image has 4,096 bytes, the weight 9,216, and the result 2,304. Each pass reads and writes one."""
    graph = graph_of({"x": (2, 32, 8, 8), "w": (32, 32, 3, 3), "b": (32,)}, ("y conv2d x w b", attrs))
    parts = stock(graph, how, slow_mem_bandwidth=1, kernel_launch_cost=10).time_parts
    assert parts.get("layout changes", 0) == pytest.approx(changes_layouts * (30 + 2 * (4096 + 9216 + 2304)))
    assert parts.get("stock kernel", 0) == pytest.approx(adds_bias * (10 + 2 * 2304), abs=1e-3)


def test_the_advice_names_what_would_avoid_each_loss_and_the_parts_add_up():
    image = graph_of({"x": (64, 64, 56, 56), "w": (64, 64, 3, 3)}, "y conv2d x w", dtype="float16")
    rows = graph_of({"x": (16, 5185, 5185)}, "y softmax x", dtype="bfloat16")
    for graph, remedy in ((image, "use channels-last"), (rows, "from 5,185 to 5,192")):
        own, library = (
            price(graph, Kernel(("y",), stock=each), hardware="h100").kernels[0] for each in (False, True)
        )
        assert remedy in advice(graph, library, preset("h100")) and own.latency < library.latency
        assert sum(library.time_parts.values()) == pytest.approx(library.latency)
