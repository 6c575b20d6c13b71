"""Splits, streamed rows, masked attention and updates in place.

Each expected figure is worked out by hand. An element is 4 bytes, and so is a partial result.
"""

import random
from dataclasses import replace
from math import prod

import pytest

import fusionviz
from fusionviz import FusionvizError, Kernel, Schedule
from fusionviz.cost.rules import cost_model
from fusionviz.ir.graph import build_graph
from fusionviz.ir.op import OpSpec
from fusionviz.ir.presets import preset
from fusionviz.ir.tensor import Band, Tensor
from fusionviz.search.bound import lower_bound
from tests.support.graphs import UNIT, graph_of, price
from tests.support.running import verified

STREAMING = replace(UNIT, gpu_rules=True)


def floats(tensors, *ops, **options):
    return graph_of(tensors, *ops, dtype="float32", **options)


def one_kernel(graph, *loops, hardware=STREAMING, **fields):
    """The price of the whole graph as one kernel, which a run of its loop nest has confirmed."""
    kernel = Kernel(tuple(graph.op), *loops, **fields)
    assert verified(graph, Schedule([kernel]), hardware).problems == []
    return price(graph, kernel, hardware=hardware).kernels[0]


def moved(kernel):
    """The elements loaded and stored."""
    return kernel.bytes_loaded / 4, kernel.bytes_stored / 4


@pytest.mark.parametrize("hardware", [UNIT, STREAMING])
def test_a_split_matmul_stores_and_loads_a_partial_result_for_each_share(hardware):
    graph = floats({"a": (4, 48), "b": (48, 6)}, "y matmul a b")
    kernel = one_kernel(graph, (4, 6), 8, split=3, hardware=hardware)
    assert moved(kernel) == (4 * 48 + 48 * 6 + 3 * 24, 3 * 24 + 24)


TABLES = {
    "reshape": [("t reshape x", {"shape": [96, 10]})],
    "two reshapes": [("r reshape x", {"shape": [-1]}), ("t reshape r", {"shape": [96, 10]})],
    "transpose": [("r reshape x", {"shape": [10, 96]}), "t transpose r"],
    "slice": [
        ("r reshape x", {"shape": [32, 30]}),
        ("t slice r", {"axes": [1], "starts": [28], "ends": [8], "steps": [-2]}),
    ],
}


@pytest.mark.parametrize("hardware", [UNIT, STREAMING])
@pytest.mark.parametrize("name", TABLES)
def test_a_gather_loads_only_its_rows_through_views_of_its_table(name, hardware):
    """The other reader takes all 960 elements once, in the tensor's own shape."""
    ops = *TABLES[name], "y gather t rows", ("z reduce x", {"axes": [0, 1, 2], "keepdims": False})
    specs = [
        OpSpec(op.name, op.kind, op.inputs, op.attrs)
        for op in floats({"x": (8, 12, 10), "rows": (6,)}, *ops).ops
    ]
    graph = build_graph(name, [Tensor("x", (8, 12, 10)), Tensor("rows", (6,), "int32")], [], specs)
    assert one_kernel(graph, (2, 5), hardware=hardware).tensors["x"].loaded_bytes == (6 * 10 + 960) * 4


def test_partial_results_are_float32_whatever_the_result_is():
    graph = graph_of({"a": (4, 48), "b": (48, 6)}, "y matmul a b", dtype="float16")
    assert one_kernel(graph, (4, 6), 8, split=3).bytes_stored == 3 * 24 * 4 + 24 * 2


def test_an_epilogue_runs_once_after_the_partial_results_are_combined():
    graph = floats({"a": (4, 48), "b": (48, 6), "c": (4, 6)}, "p matmul a b", "y add p c")
    kernel = one_kernel(graph, (4, 6), 8, split=3)
    assert (kernel.tensors["c"].loaded_bytes, kernel.tensors["y"].passes) == (24 * 4, 1)


def test_a_split_spreads_a_global_sum_over_the_cores():
    graph, device = floats({"x": (4096,)}, ("y reduce x", {"axes": [0]})), replace(UNIT, cores=8)
    whole, split = (one_kernel(graph, 64, 64, split=split, hardware=device) for split in (None, 8))
    assert moved(split) == (4096 + 8, 8 + 1)
    assert split.compute_time < whole.compute_time / 4


def test_a_split_is_ignored_where_nothing_reduces():
    kernel = one_kernel(floats({"x": (8, 8)}, "y relu x"), (4, 4), split=4)
    assert (moved(kernel), kernel.split) == ((64, 64), None)


def test_with_a_split_a_row_reduction_and_a_column_reduction_share_one_read():
    ops = ("rows reduce x", {"axes": [1]}), ("columns reduce x", {"axes": [0]})
    graph = floats({"x": (64, 8)}, *ops)
    assert one_kernel(graph, 8, 8, split=4).tensors["x"].loaded_bytes == 64 * 8 * 4


def test_rows_that_are_longer_than_the_columns_still_share_their_read_with_the_column_sums():
    ops = ("mean reduce x", {"axes": [1]}), "centred sub x mean", ("columns reduce x", {"axes": [0]})
    graph = floats({"x": (128, 160)}, *ops)
    assert one_kernel(graph, (1, 160), 8, split=4).tensors["x"].loaded_bytes == 128 * 160 * 4


def test_a_reduction_steps_along_an_input_that_the_kernel_computes():
    graph = floats({"x": (2, 1000)}, "e exp x", ("y reduce e", {"axes": [1]}))
    assert one_kernel(graph, 1, 10).tensors["x"].buffer_bytes == 10 * 4
    assert one_kernel(graph, 1, 10, hardware=UNIT).tensors["x"].buffer_bytes == 1000 * 4


def test_reductions_of_one_input_step_together():
    ops = [(f"{mode} reduce x", {"axes": [1], "mode": mode}) for mode in ("sum", "max", "min")]
    kernel = one_kernel(floats({"x": (2, 1000)}, *ops), 1, 10)
    assert (moved(kernel), kernel.tensors["x"].buffer_bytes) == ((2000, 3 * 2), 10 * 4)


@pytest.mark.parametrize("kind", ["softmax", "log_softmax", "layernorm", "rmsnorm"])
def test_a_row_that_is_not_held_whole_is_read_twice(kind):
    graph = floats({"x": (3, 1000)}, f"y {kind} x")
    streamed, held = one_kernel(graph, (1, 100), 100), one_kernel(graph, (1, 1000))
    assert (moved(streamed), moved(held)) == ((6000, 3000), (3000, 3000))
    assert streamed.peak_fast_bytes < 1000 * 4 <= held.peak_fast_bytes


@pytest.mark.parametrize("kind", ["softmax", "log_softmax", "layernorm", "rmsnorm", "reduce"])
@pytest.mark.parametrize("shape", [(1, 3_000_000), (64, 262_144), (1_000_000, 3)])
def test_every_row_op_has_a_tile_that_fits_a_gpu(kind, shape):
    assert fusionviz.evaluate(floats({"x": shape}, f"y {kind} x"), hardware="h100").feasible


def attention(queries, keys, band=None, group=1):
    """One key head of size 2, which `group` query heads share."""
    inputs = [Tensor("q", (group, queries, 2)), Tensor("k", (1, keys, 2)), Tensor("v", (1, keys, 2))]
    masks = [Tensor("mask", (queries, keys), band=band)] if band else []
    specs = [
        OpSpec("s", "matmul", ["q", "k"], {"transpose_b": True}),
        *[OpSpec("masked", "add", ["s", "mask"]) for _ in masks],
        OpSpec("p", "softmax", ["masked" if band else "s"]),
        OpSpec("o", "matmul", ["p", "v"]),
    ]
    return build_graph("attention", inputs, masks, specs, ["o"])


@pytest.mark.parametrize(
    ("queries", "band", "blocks"),
    [
        (16, None, 4 * 4),
        (16, Band(), 1 + 2 + 3 + 4),
        (16, Band(lower=-3), 1 + 2 + 2 + 2),
        (8, Band(upper=8), 3 + 4),  # The queries are the last 8 of 16 positions.
        (16, Band(outside=-2), 4 * 4),  # Such a bias removes nothing.
    ],
)
def test_blocks_that_a_mask_removes_are_neither_loaded_nor_computed(queries, band, blocks):
    kernel = one_kernel(attention(queries, 16, band), (1, 4, 2), 4)
    loaded = {name: use.loaded_bytes / 4 for name, use in kernel.tensors.items() if use.loaded_bytes}
    assert loaded == {"q": queries * 2, "k": blocks * 4 * 2, "v": blocks * 4 * 2}
    assert kernel.tensors["s"].passes == pytest.approx(blocks * 4 * 4 / (queries * 16))


def test_query_heads_in_one_tile_read_their_keys_once():
    graph = attention(1, 64, group=4)
    apart, together = (one_kernel(graph, (heads, 1, 2), 8).tensors["k"].loaded_bytes for heads in (1, 4))
    assert (apart, together) == (4 * 128 * 4, 128 * 4)


def test_a_split_of_attention_keeps_a_maximum_and_a_sum_beside_each_partial_row():
    kernel = one_kernel(attention(1, 64), (1, 1, 2), 8, split=4)
    queries, partials = 4 * 2, 4 * (2 + 1 + 1)  # Each tile of the split loads the query.
    assert moved(kernel) == (queries + 2 * 128 + partials, partials + 2)


def test_with_a_depth_of_their_own_the_queries_stay_while_the_keys_stream_past():
    graph = attention(4, 8)
    sliced, held = (one_kernel(graph, (1, 4, 2), 1, depths=own) for own in ({}, {"s": 2}))
    assert (sliced.tensors["q"].loaded_bytes, held.tensors["q"].loaded_bytes) == (8 * 8 * 4, 8 * 4)


def cache_write(*more, outputs=("y",)):
    """One row of 4 is written into a cache of 100 rows, at an int64 index."""
    inputs = [Tensor("cache", (100, 4)), Tensor("new", (1, 4)), Tensor("at", (1, 1), "int64")]
    write = OpSpec("y", "scatter", ["cache", "new", "at"], {"axes": [0]})
    return build_graph("cache", inputs, [], [write, *more], outputs)


def test_a_scatter_moves_only_what_it_writes_unless_a_copy_is_asked_for():
    assert moved(one_kernel(cache_write(), (1, 4))) == (4 + 2, 4)
    assert moved(one_kernel(cache_write(), (1, 4), copy=True)) == (400 + 4 + 2, 400 + 4)


@pytest.mark.parametrize(("order", "stored"), [(("old", "y"), 4), (("y", "old"), 400 + 4)])
def test_a_scatter_copies_if_the_old_state_is_read_after_it(order, stored):
    graph = cache_write(OpSpec("old", "relu", ["cache"]), outputs=["y", "old"])
    kernels = [Kernel((name,)) for name in order]
    assert verified(graph, Schedule(kernels), UNIT).problems == []
    assert price(graph, *kernels).kernels[order.index("y")].bytes_stored == stored * 4


def test_a_kernel_cannot_read_what_it_scatters():
    graph = cache_write(OpSpec("z", "relu", ["y"]), outputs=["z"])
    with pytest.raises(FusionvizError, match="'z' reads the scatter 'y'"):
        price(graph, Kernel(("y", "z")))


def test_appending_to_a_cache_moves_only_the_new_rows_unless_a_copy_is_asked_for():
    graph = floats({"cache": (100, 4), "new": (2, 4)}, ("y concat cache new", {"axis": 0}))
    assert moved(one_kernel(graph, (2, 4))) == (8, 8)
    assert moved(one_kernel(graph, (2, 4), copy=True)) == (408, 408)
    assert moved(one_kernel(graph, (2, 4), hardware=UNIT)) == (408, 408)


@pytest.mark.parametrize(
    ("tensors", "op"),
    [
        ({"a": (300, 5000), "b": (5000, 700)}, "y matmul a b"),
        ({"a": (3, 50_000), "b": (50_000, 70)}, "y matmul a b"),
        ({"x": (777, 100_000)}, "y softmax x"),
        ({"x": (5000, 3000)}, ("y reduce x", {"axes": [0]})),
    ],
)
def test_automatic_tiles_depths_and_splits_on_a_gpu_are_powers_of_two_or_whole_axes(tensors, op):
    """A split sizes the grid and no block, so it may also be the one that just fills the 132 cores."""
    (kernel,) = fusionviz.evaluate(floats(tensors, op), hardware="h100").kernels
    whole = {extent for shape in tensors.values() for extent in shape}
    filling = 132 // prod(
        -(-extent // side) for extent, side in zip(kernel.extents, kernel.tile, strict=True)
    )
    sizes = {*kernel.tile, kernel.depth or 1} - whole | {kernel.split or 1} - {filling}
    assert all(size.bit_count() == 1 for size in sizes)


def test_the_depth_slices_the_window_of_a_filters_gradient():
    """Each of 4 steps takes 2 rows of the 8 × 8 gradient, and so 4 rows of the image, or 3 at an edge."""
    attrs = {"pads": 1, "sliced_window": True}
    graph = floats({"x": (1, 1, 8, 8), "g": (1, 1, 8, 8)}, ("y conv2d x g", attrs))
    assert moved(one_kernel(graph, (1, 1, 3, 3), 16)) == ((3 + 4 + 4 + 3) * 8 + 64, 9)


@pytest.mark.parametrize("seed", range(20))
def test_a_sliced_window_gives_the_right_values_and_bytes_with_any_tile(seed):
    rng = random.Random(seed)
    groups, hardware = rng.choice([1, 2]), rng.choice([UNIT, STREAMING, preset("h100")])
    attrs = {name: [rng.choice([1, 2]) for _ in "yx"] for name in ("strides", "dilations", "pads")}
    attrs |= {"group": groups, "sliced_window": True}
    graph = floats({"x": (2, 3 * groups, 13, 12), "g": (4, 3, 6, 5)}, ("y conv2d x g", attrs))
    tile, depth = tuple(rng.choice([1, 2, 64]) for _ in range(4)), rng.choice([1, 2, 4, 16, 64])
    kernel = one_kernel(graph, tile, depth, split=rng.choice([None, 2, 3]), hardware=hardware)
    assert kernel.latency >= lower_bound(cost_model(graph, hardware))
