"""Cores, the shared cache, rates and costs by op: figures worked by hand, then what GPU engineers know."""

from dataclasses import replace

import pytest

import fusionviz
from fusionviz import FusionvizError, Hardware, Kernel
from fusionviz.analysis.roofline import place_kernels
from fusionviz.cost.rules import cost_model
from fusionviz.ir.hardware import OpCost
from fusionviz.ir.presets import PRESET_NAMES, preset
from fusionviz.search.bound import lower_bound
from tests.support.attention import MEASURED_MS, fused_cost, unfused_cost
from tests.support.graphs import OWN_FUSERS, UNIT, brief, graph_of, price
from tests.support.random_graphs import random_device, random_graph, random_schedule, with_random_splits

MATMUL = graph_of({"x": (8, 4)}, "y matmul x w", weights={"w": (4, 8)})
CHAIN = graph_of({"x": (8, 8)}, "a relu x", "y exp a")


def only(graph, tile, **figures):
    return price(graph, Kernel(tuple(graph.op), tile), hardware=replace(UNIT, **figures)).kernels[0]


@pytest.mark.parametrize(("rows", "tile_rows", "waves"), [(8, 2, 1), (8, 8, 1), (10, 2, 2), (9, 4, 1)])
def test_a_wave_lasts_as_long_as_a_full_tile_on_one_core(rows, tile_rows, waves):
    kernel = only(graph_of({"x": (rows, 8)}, "y relu x"), (tile_rows, 8), cores=4, vector_rate=4)
    assert kernel.compute_time == pytest.approx(waves * tile_rows * 8)


def test_a_thin_tile_slows_a_contraction():
    costs = {"matmul": OpCost(half_rate_rows=2, half_rate_columns=1, half_rate_depth=3)}
    cost = price(MATMUL, Kernel(("y",), (2, 4), 2), hardware=replace(UNIT, op_costs=costs))
    assert cost.kernels[0].compute_time == pytest.approx(2 * 8 * 8 * 4 * (1 + 2 / 2 + 1 / 4 + 3 / 2))


@pytest.mark.parametrize(("tile", "factor"), [((8, 2), 1 + 4 / 2), ((2, 8), 1 + 4 / 16), ((8, 8), 1)])
def test_short_runs_slow_loads_and_stores_but_move_no_more_bytes(tile, factor):
    kernel = only(CHAIN, tile, half_rate_run=4)
    assert (kernel.bytes_moved, kernel.memory_time) == (128, pytest.approx(128 * factor))


def test_no_schedule_beats_the_bound_where_thin_tiles_are_slow():
    thin = OpCost(half_rate_rows=3, half_rate_columns=5, half_rate_depth=2)
    for seed in range(100):
        hardware = replace(random_device(seed), op_costs={"matmul": thin, "conv2d": thin}, half_rate_run=8)
        model = cost_model(graph := random_graph(seed), hardware)
        schedule = with_random_splits(random_schedule(graph, hardware, seed), seed)
        assert lower_bound(model) <= model.price(schedule).latency * (1 + 1e-9), seed
        for kernel in schedule.kernels:
            assert model.least_latency(kernel.ops) <= model.price_kernel(kernel).latency * (1 + 1e-9), seed


def test_a_tile_has_only_its_cores_share_of_fast_memory():
    # Its buffers are 2 x 4 of x, all of w and 2 x 8 of y: 56 bytes.
    assert only(MATMUL, (2, 8), cores=4, fast_mem_capacity=4 * 56).fits
    assert only(MATMUL, (2, 8), cores=4, fast_mem_capacity=4 * 50).overflows == (("fast memory", 6),)


@pytest.mark.parametrize(
    ("figures", "loaded", "cached"),
    [
        ({}, 32 + 32, 0),
        ({"cores": 2}, 32 + 4 * 32, 0),
        ({"cores": 2, "cache_capacity": 1000}, 32 + 32, 3 * 32),
        ({"cores": 2, "cache_capacity": 16}, 32 + 32 + 3 * 16, 3 * 16),
    ],
)
def test_each_of_four_tiles_reads_the_weight_and_the_cache_serves_what_it_holds(figures, loaded, cached):
    kernel = only(MATMUL, (2, 8), **figures)
    assert (kernel.bytes_loaded, kernel.cached_bytes, kernel.bytes_stored) == (loaded, cached, 64)


def test_all_that_enters_or_leaves_the_cores_takes_the_caches_time():
    kernel = only(MATMUL, (2, 8), cores=2, cache_capacity=1000, cache_bandwidth=0.5, matrix_rate=100)
    assert kernel.latency == (32 + 4 * 32 + 64) / 0.5


def test_the_cache_holds_retained_tensors():
    kernels = Kernel(("a",), (2, 8), retain=("a",)), Kernel(("y",), (2, 8))
    first, second = price(CHAIN, *kernels, hardware=replace(UNIT, cores=2, cache_capacity=64)).kernels
    assert (first.bytes_stored, second.bytes_loaded) == (0, 0)
    assert (second.peak_cache_bytes, second.peak_fast_bytes) == (64, 16 + 16)
    tight = price(CHAIN, *kernels, hardware=replace(UNIT, cores=2, cache_capacity=60))
    assert tight.kernels[0].overflows == (("cache", 4),)
    assert price(CHAIN, *kernels, hardware=replace(UNIT, cores=2)).kernels[1].peak_fast_bytes == 64 / 2 + 16


def test_rates_by_type_and_the_share_of_peak():
    figures = {"matrix_rates": {"int8": 8, "fp16": 4}, "compute_efficiency": 0.5, "memory_efficiency": 0.25}
    kernel = only(MATMUL, (8, 8), **figures)
    assert (kernel.compute_time, kernel.memory_time) == (2 * 8 * 4 * 8 / (8 * 0.5), 128 / 0.25)


def test_running_sums_get_half_the_registers_and_a_warp_is_the_least_work():
    assert only(MATMUL, (2, 8), cores=2, registers=32).fits
    assert only(MATMUL, (4, 8), cores=2, registers=32).overflows == (("registers", 4 * 16),)
    kernel = only(graph_of({"x": (8, 8)}, "y relu x"), (1, 8), cores=2, warp_size=32)
    assert kernel.compute_time == 8 * 32


def test_the_cost_table_by_op_kind():
    costs = {"Relu": OpCost(3, 0.5, 7, 0.25), "exp": OpCost(launch_overhead=5)}
    kernel = only(CHAIN, (8, 8), op_costs=costs, kernel_launch_cost=100)
    assert kernel.compute_time == 64 * 3 / 0.25 + 64 * 4
    assert (kernel.memory_time, kernel.launch_time) == (64 / 0.5 + 64, 107)


@pytest.mark.parametrize(
    "field",
    ["cores", "cache_capacity", "compute_efficiency", "memory_efficiency", "warp_size", "registers"],
)
@pytest.mark.parametrize("value", [0, -1])
def test_a_zero_or_negative_figure_is_refused_by_name(field, value):
    with pytest.raises(FusionvizError, match=field):
        replace(UNIT, **{field: value})


@pytest.mark.parametrize("seed", range(15))
def test_on_any_device_no_schedule_beats_the_bound_and_the_search_beats_the_rest(seed):
    graph, hardware = random_graph(seed, 8), random_device(seed)
    costs = {
        name: fusionviz.evaluate(
            graph, fusionviz.fuse(graph, name, hardware=hardware, **brief(name)), hardware=hardware
        )
        for name in OWN_FUSERS
    }
    drawn = fusionviz.evaluate(graph, random_schedule(graph, hardware, seed), hardware=hardware)
    bound = lower_bound(cost_model(graph, hardware))
    assert all(bound <= cost.latency * (1 + 1e-9) for cost in (drawn, *costs.values()))
    assert all(costs["search"].latency <= cost.latency for cost in costs.values() if cost.feasible)


def test_a_fused_kernel_moves_right_on_the_roofline():
    hardware = Hardware(10**6, 1, 0, 8, vector_rate=100)
    fused, unfused = (
        price(CHAIN, Kernel(("a", "y")), hardware=hardware),
        fusionviz.evaluate(CHAIN, hardware=hardware),
    )
    (placed,) = place_kernels(fused, unfused)
    assert (placed.point, placed.unfused) == ((5 * 64 / 128,) * 2, (5 * 64 / 256,) * 2)


@pytest.mark.parametrize(
    ("name", "fp16_tflops", "gb_s", "cores", "core_kib", "cache_mb"),
    [
        ("a100", 312, 2039, 108, 164, 40),
        ("a100-40gb", 312, 1555, 108, 164, 40),
        ("h100", 989.4, 3350, 132, 228, 50),
        ("rtx-4090", 165.2, 1008, 128, 100, 72 * 1.024**2),
        ("jetson-agx-orin", 42.5, 204.8, 16, 164, 4),
        ("tpu-v5e", 197, 820, 1, 128 * 1024, 0),
    ],
)
def test_presets_have_their_data_sheets_figures(name, fp16_tflops, gb_s, cores, core_kib, cache_mb):
    """A thread block may use all but 1 KiB of its core's shared memory."""
    device = preset(name)
    rates = device.matrix_rates["float16"] / 1e12, device.slow_mem_bandwidth / 1e9
    assert [rate * device.clock_hz for rate in rates] == pytest.approx([fp16_tflops, gb_s])
    sizes = device.cores, device.core_capacity / 1024, (device.cache_capacity or 0) / 1e6
    assert sizes == pytest.approx((cores, core_kib - (cores > 1), cache_mb))


@pytest.mark.parametrize("name", PRESET_NAMES)
def test_a_matmul_fits_on_every_preset(name):
    graph = graph_of({"x": (512, 512), "w": (512, 512)}, "y matmul x w")
    assert fusionviz.evaluate(graph, hardware=name).feasible


def on_a100(rows):
    graph = graph_of({"x": (rows, 4096), "w": (4096, 4096)}, "y matmul x w", dtype="float16")
    return fusionviz.evaluate(graph, hardware="a100").kernels[0]


def test_on_an_a100_a_large_matmul_is_compute_bound_and_one_row_memory_bound():
    large = on_a100(4096)
    assert (large.bound, on_a100(1).bound) == ("matrix rate", "bandwidth")
    assert all(64 <= side <= 256 for side in large.tile)


def test_fused_attentions_footprint_does_not_grow_with_the_sequence():
    costs = [fused_cost(sequence, Kernel((), (1, 128, 64), 64)) for sequence in (512, 2048, 8192)]
    assert len({cost.peak_fast_bytes for cost in costs}) == 1
    assert costs[0].feasible
    assert fused_cost(8192).feasible


@pytest.mark.parametrize("sequence", [1024, 2048, 4096, 8192])
def test_unfused_attention_is_within_30_percent_of_pytorchs_measured_time(sequence):
    cost = unfused_cost(sequence)
    assert 1000 * cost.seconds == pytest.approx(MEASURED_MS[sequence][0], rel=0.3)
