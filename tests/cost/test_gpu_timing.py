"""The rules of docs/gpu-cost-model.md, each worked by hand on a GPU of two cores.

Unless a test says otherwise, an element is a byte, and a byte or a flop takes a cycle.
"""

from dataclasses import replace

import pytest

import fusionviz
from fusionviz import Kernel
from fusionviz.cost.rules import cost_model
from fusionviz.ir.graph import build_graph
from fusionviz.ir.op import OpSpec
from fusionviz.ir.tensor import Band, Tensor
from fusionviz.search.bound import lower_bound
from tests.support.graphs import OWN_FUSERS, UNIT, brief, graph_of, price
from tests.support.random_graphs import random_graph, random_schedule

GPU = replace(UNIT, cores=2, gpu_rules=True)
INSTANT = 1e15
NO_MEMORY_TIME = {"slow_mem_bandwidth": INSTANT}
NO_COMPUTE_TIME = {"matrix_rate": INSTANT, "vector_rate": INSTANT}
ONLY_MATRIX_TIME = NO_MEMORY_TIME | {"matrix_rate": 1, "vector_rate": INSTANT}
ONLY_LATENCY = NO_MEMORY_TIME | NO_COMPUTE_TIME | {"memory_latency": 100}

RELU = graph_of({"x": (64, 64)}, "y relu x")
MATMUL = graph_of({"x": (64, 128), "w": (128, 64)}, "y matmul x w")
MATMUL_FLOPS = 2 * 64 * 128 * 64
SOFTMAX = graph_of({"x": (8, 1024)}, "y softmax x")


def only(graph, tile, depth=None, split=None, **figures):
    kernel = Kernel(tuple(graph.op), tile, depth, split=split)
    return price(graph, kernel, hardware=replace(GPU, **figures)).kernels[0]


def about(cycles):
    return pytest.approx(cycles, abs=1e-3)


@pytest.mark.parametrize(
    ("tile", "moved_for_each_byte"), [((32, 64), 1), ((64, 32), 1), ((64, 8), 4), ((64, 1), 32)]
)
def test_a_short_run_pays_for_a_whole_sector(tile, moved_for_each_byte):
    kernel = only(RELU, tile, **NO_COMPUTE_TIME)
    assert kernel.latency == about(2 * 4096 * moved_for_each_byte)
    assert (kernel.bytes_loaded, kernel.bytes_stored) == (4096, 4096)


def test_whole_rows_join_into_one_run():
    narrow = graph_of({"x": (64, 4)}, "y relu x")
    assert only(narrow, (8, 4), **NO_COMPUTE_TIME).latency == about(2 * 256)
    assert only(narrow, (2, 4), **NO_COMPUTE_TIME).latency == about(2 * 256 * 32 / 8)


def test_a_transposed_tile_is_strided_on_one_side():
    graph = graph_of({"x": (64, 64)}, ("y transpose x", {"perm": [1, 0]}))
    assert only(graph, (2, 64)).latency == about(4096 * 32 / 2 + 4096)


def test_without_the_gpu_rules_there_are_no_sectors():
    assert only(RELU, (64, 1), gpu_rules=False, **NO_COMPUTE_TIME).latency == about(2 * 4096)


@pytest.mark.parametrize(("depth", "stages", "copies"), [(32, 1, 1), (32, 3, 3), (64, 3, 2), (128, 3, 1)])
def test_shared_memory_has_a_buffer_for_each_stage_and_no_accumulators(depth, stages, copies):
    assert only(MATMUL, (32, 32), depth, pipeline_stages=stages).shared_bytes == copies * 2 * 32 * depth


def test_the_stages_decide_what_fits():
    room = {"fast_mem_capacity": 2 * 4096}
    assert only(MATMUL, (32, 32), 32, pipeline_stages=2, **room).fits
    assert only(MATMUL, (32, 32), 32, pipeline_stages=3, **room).overflows == (("fast memory", 2048),)


@pytest.mark.parametrize(("core_room", "resident"), [(10**6, 8), (150, 2), (100, 1)])
def test_resident_tiles_wait_for_memory_together(core_room, resident):
    """Each core runs 32 tiles, which take 64 bytes for x and overwrite them."""
    assert only(RELU, (1, 64), fast_mem_capacity=2 * core_room, **ONLY_LATENCY).latency == about(
        100 * 32 / resident
    )


def test_every_tile_of_a_matmul_has_a_prologue():
    """One latency starts the kernel, and each core runs two tiles."""
    kernel = only(MATMUL, (32, 32), memory_latency=100, **ONLY_MATRIX_TIME)
    assert kernel.latency == about(100 + 2 * 100 + MATMUL_FLOPS)


def test_every_step_of_a_matmul_has_a_barrier():
    """Each core runs two tiles of four steps."""
    assert only(MATMUL, (32, 32), 32, barrier_cost=7, **ONLY_MATRIX_TIME).latency == about(
        MATMUL_FLOPS + 8 * 7
    )


@pytest.mark.parametrize(("core_room", "exposed"), [(10**6, 0.5), (10_000, 1)])
def test_a_matmuls_stores_are_hidden_only_by_another_resident_tile(core_room, exposed):
    """Each core has two tiles, of 8,192 bytes. The 4,096 stored bytes pass the cache at one a cycle."""
    cache = {"cache_capacity": 10**6, "cache_bandwidth": 1, "fast_mem_capacity": 2 * core_room}
    assert only(MATMUL, (32, 32), **cache, **ONLY_MATRIX_TIME).latency == about(MATMUL_FLOPS + 4096 * exposed)


@pytest.mark.parametrize(("cluster", "loaded"), [(1, 4 * 8192), (2, 3 * 8192)])
def test_the_tiles_of_a_cluster_share_the_loads_of_one_operand(cluster, loaded):
    """Each operand has 8,192 bytes, and two of the four tiles read each of its halves."""
    assert only(MATMUL, (32, 32), cluster_size=cluster).demands[0].core_bytes == loaded + 4096


@pytest.mark.parametrize(("dtype", "slowdown"), [("int8", 1), ("float8", 4)])
def test_scaled_floats_reach_a_share_of_the_matrix_rate(dtype, slowdown):
    graph = graph_of({"x": (64, 128), "w": (128, 64)}, "y matmul x w", dtype=dtype)
    kernel = only(graph, (32, 32), scaled_matrix_share=0.25, **ONLY_MATRIX_TIME)
    assert kernel.latency == about(MATMUL_FLOPS * slowdown)


@pytest.mark.parametrize(
    ("op", "row", "accesses"),
    [("softmax", 33, 1), ("softmax", 36, 1 / 4), ("softmax", 32, 0), ("relu", 33, 0)],
)
def test_misaligned_rows_move_in_narrow_pieces_unless_the_kernel_can_ignore_rows(op, row, accesses):
    """Rows of 33 bytes allow accesses of one byte, and rows of 36 of four. A thread has four in flight."""
    graph = graph_of({"x": (64, row)}, f"y {op} x")
    kernel = only(graph, (32, row), scalar_access_rate=1, **NO_MEMORY_TIME, **NO_COMPUTE_TIME)
    assert kernel.latency == about(2 * 64 * row * accesses / 4)
    assert kernel.time_parts.get("misaligned rows", 0) == about(kernel.latency)


def test_a_convolution_lays_its_taps_along_k_and_a_depthwise_one_runs_on_the_vector_units():
    units = NO_MEMORY_TIME | {"native_tile": (1, 16), "native_depth": 16, "matrix_rate": 4}
    dense = graph_of({"x": (2, 3, 10, 10), "w": (16, 3, 3, 3)}, "y conv2d x w")
    assert only(dense, (1, 16, 8, 8), **units).latency == about(2 * 2048 * 32 / 4)  # 27 terms take 32.
    depthwise = graph_of({"x": (2, 16, 11, 11), "w": (16, 1, 4, 4)}, ("y conv2d x w", {"group": 16}))
    assert only(depthwise, (1, 16, 8, 8), **units).latency == about(2 * 2048 * 16)


@pytest.mark.parametrize(
    ("tile", "slowdown"), [((16, 16), 2), ((32, 32), 1.5), ((64, 16), 1 + 8 / 64 + 8 / 16)]
)
def test_a_large_square_tile_reaches_more_of_the_matrix_rate(tile, slowdown):
    assert only(MATMUL, tile, half_rate_tile=16, **ONLY_MATRIX_TIME).latency == about(MATMUL_FLOPS * slowdown)


@pytest.mark.parametrize(("efficiency", "slowdown"), [(0.8, 2), (0.25, 4)])
def test_idle_cores_and_the_power_limit_do_not_add_up(efficiency, slowdown):
    """One tile leaves one of the two cores idle."""
    kernel = only(MATMUL, (64, 64), compute_efficiency=efficiency, **ONLY_MATRIX_TIME)
    assert kernel.latency == about(MATMUL_FLOPS * slowdown)


SHARED_KEYS = graph_of({"q": (2, 8, 1, 64), "k": (2, 1, 64, 64)}, "s matmul q k")
REPEATED_KEYS = graph_of(
    {"q": (16, 1, 64), "k": (2, 1, 64, 64)},
    ("e expand k", {"shape": [2, 8, 64, 64]}),
    ("r reshape e", {"shape": [16, 64, 64]}),
    "s matmul q r",
)


@pytest.mark.parametrize(("heads", "padding"), [(1, 16), (4, 4), (8, 2)])
def test_query_heads_that_share_a_key_head_are_padded_together(heads, padding):
    figures, flops = ONLY_MATRIX_TIME | {"native_tile": (16, 16)}, 2 * 16 * 64 * 64
    assert only(SHARED_KEYS, (1, heads, 1, 64), **figures).latency == about(flops * padding)
    assert only(REPEATED_KEYS, (heads, 1, 64), **figures).latency == about(flops * padding)


def test_heads_with_their_own_keys_are_padded_apart():
    graph = graph_of({"q": (16, 1, 64), "k": (16, 64, 64)}, "s matmul q k")
    kernel = only(graph, (8, 1, 64), native_tile=(16, 16), **ONLY_MATRIX_TIME)
    assert kernel.latency == about(2 * 16 * 64 * 64 * 16)


def test_the_last_wave_waits_for_the_longest_tile_under_a_causal_mask():
    """The first tile has one live block, and the second has two. One core has half the matrix rate."""
    inputs = [Tensor(name, (64, 32), "float32") for name in "qkv"]
    mask = Tensor("mask", (64, 64), "float32", band=Band(upper=0))
    specs = [
        OpSpec("s", "matmul", ("q", "k"), {"transpose_b": True}),
        OpSpec("m", "add", ("s", "mask"), {}),
        OpSpec("p", "softmax", ("m",), {}),
        OpSpec("o", "matmul", ("p", "v"), {}),
    ]
    graph, block = build_graph("causal", inputs, [mask], specs, None), 2 * (2 * 32 * 32 * 32)
    assert only(graph, (32, 32), 32, **ONLY_MATRIX_TIME).latency == about(2 * block * 2)


def test_each_tile_of_a_chain_of_matmuls_waits_once_for_each_link():
    graph = graph_of({"x": (64, 32), "v": (32, 32), "w": (32, 32)}, "h matmul x v", "y matmul h w")
    assert only(graph, (32, 32), **ONLY_LATENCY).latency == about(3 * 100)
    assert only(graph, (16, 32), **ONLY_LATENCY).latency == about(3 * 100 + 2 * 100)


@pytest.mark.parametrize(("share", "slowdown"), [(0.5, 1), (0.75, 1.5), (1, 2)])
def test_one_busy_core_of_two_draws_only_part_of_the_bandwidth(share, slowdown):
    assert only(RELU, (64, 64), saturating_share=share, **NO_COMPUTE_TIME).latency == about(8192 * slowdown)


@pytest.mark.parametrize(
    ("overlap", "arithmetic", "total"),
    [(0.5, 1, 1.5), (0, 0.75, 1.75), (2 - 2**0.5, 0.75, 1.25), (1, 0.75, 1)],
)
def test_arithmetic_and_traffic_contend_most_when_they_are_equally_long(overlap, arithmetic, total):
    """Times are in units of the traffic's 8,192 cycles. With an overlap of 2 − √2, they add as squares."""
    assert only(RELU, (32, 64), overlap=overlap, vector_rate=0.5 / arithmetic).latency == about(8192 * total)


@pytest.mark.parametrize(
    ("op", "count"),
    [("softmax", 1), ("logsoftmax", 1), ("gelu", 1), ("softplus", 2), ("log10", 1), ("layernorm", 0)],
)
def test_the_exponentials_of_an_element_follow_from_the_ops_formula(op, count):
    """A log-softmax takes its logarithm once for each row. Softplus is log1p(exp(x))."""
    graph = graph_of({"x": (8, 1024)}, f"y {op} x")
    kernel = only(graph, (4, 1024), exponential_rate=0.25, **NO_MEMORY_TIME, **NO_COMPUTE_TIME)
    assert kernel.latency == about(count * 4 * 8192)


def test_the_final_pass_of_a_split_has_its_own_launch_and_only_the_cores_that_its_tiles_use():
    """Two tiles add 512 elements each. Then one tile adds the two partial sums, at the rate of one core."""
    graph = graph_of({"x": (1024,)}, ("y reduce x", {"axes": [0]}))
    kernel = only(graph, (1,), 256, 2, kernel_launch_cost=10, memory_latency=1, **NO_MEMORY_TIME)
    assert kernel.latency == about((10 + 1 + 1024) + (10 + 1 + 4))


def test_a_final_pass_cuts_a_large_tile_to_fill_the_cores():
    """Each of the two cores takes 2,048 results, and loads their 9 parts two at a time."""
    graph = graph_of({"x": (9, 4096)}, ("y reduce x", {"axes": [0]}))
    final = only(graph, (1, 4096), 1, 9, **ONLY_LATENCY).time.demands[1]
    assert (final.pieces, final.loads, final.utilisation) == (2, 5, 1)


@pytest.mark.parametrize(("cache", "share_read_again"), [(8192, 0), (6144, 0.5), (4096, 1)])
def test_a_second_pass_hits_only_if_the_rows_in_flight_stay_cached(cache, share_read_again):
    """The two cores hold a row each, 2,048 bytes in all, which is a quarter to a half of these caches."""
    kernel = only(SOFTMAX, (1, 256), 256, cache_capacity=cache)
    assert kernel.tensors["y"].has_two_passes
    assert kernel.bytes_loaded == 8192 * (1 + share_read_again)


@pytest.mark.parametrize(("cache", "share_read_again"), [(4 * 8192, 0), (8192, 1)])
def test_the_final_pass_of_a_split_comes_after_the_whole_tensor(cache, share_read_again):
    kernel = only(SOFTMAX, (1, 256), 256, 2, cache_capacity=cache)
    assert kernel.tensors["x"].loaded_bytes == 8192 * (1 + share_read_again)


def unfused(graph, cache):
    kernels = [Kernel((name,), (32, 64)) for name in graph.op]
    return price(graph, *kernels, hardware=replace(GPU, cache_capacity=cache, **NO_COMPUTE_TIME)).kernels


@pytest.mark.parametrize(("cache", "warm"), [(4 * 4096, 4096), (3 * 4096, 2048), (2 * 4096, 0)])
def test_a_kernel_finds_what_the_one_before_wrote_and_the_first_finds_nothing(cache, warm):
    first, second = unfused(graph_of({"x": (64, 64)}, "a relu x", "y neg a"), cache)
    assert (first.warm_bytes, first.latency) == (0, about(2 * 4096))
    assert (second.bytes_loaded, second.warm_bytes, second.latency) == (4096, warm, about(2 * 4096 - warm))


@pytest.mark.parametrize(("cache", "warm"), [(8 * 4096, 4096), (6 * 4096, 0)])
def test_what_passes_in_between_evicts_a_tensor_that_was_read(cache, warm):
    """Between the two reads of x, the input z and the output b pass through the cache."""
    graph = graph_of({"x": (64, 64), "z": (64, 64)}, "a relu x", "b relu z", "c neg x")
    assert [kernel.warm_bytes for kernel in unfused(graph, cache)] == [0, 0, warm]


@pytest.mark.parametrize("seed", range(12))
def test_with_a_warm_cache_no_schedule_beats_the_bound_and_the_search_beats_the_rest(seed):
    constants = {"memory_latency": 5, "half_rate_tile": 2, "scalar_access_rate": 4, "overlap": 0.7}
    hardware = replace(GPU, cache_capacity=4 ** (4 + seed % 5), matrix_rate=64, vector_rate=32, **constants)
    graph = random_graph(seed, 7)
    schedules = {name: fusionviz.fuse(graph, name, hardware=hardware, **brief(name)) for name in OWN_FUSERS}
    costs = {name: fusionviz.evaluate(graph, each, hardware=hardware) for name, each in schedules.items()}
    drawn = fusionviz.evaluate(graph, random_schedule(graph, hardware, seed), hardware=hardware)
    bound = lower_bound(cost_model(graph, hardware))
    assert all(bound <= cost.latency * (1 + 1e-9) for cost in (drawn, *costs.values()))
    assert all(costs["search"].latency <= cost.latency for cost in costs.values() if cost.feasible)
