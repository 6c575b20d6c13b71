import random
from dataclasses import replace
from itertools import pairwise, product
from operator import attrgetter

import numpy as np
import pytest

from fusionviz import Kernel, evaluate
from fusionviz.cost.gpu.candidate_floors import candidate_floors
from fusionviz.cost.gpu.candidates import depth_schemes, gpu_candidates
from fusionviz.cost.kernel_timing import KernelTiming
from fusionviz.cost.model import TileModel
from fusionviz.cost.scores import BUFFERS, FIGURES, price_candidates
from fusionviz.cost.tiles import TileChooser
from fusionviz.cost.traffic import Traffic
from fusionviz.generate import generate
from fusionviz.tiling.dataflow import boundary_of
from fusionviz.tiling.kernel import PlacedKernel, Roles, TileSizes, number_kernel
from fusionviz.tiling.regions import LoopContext
from tests.support.graphs import UNIT, graph_of, worked
from tests.support.random_attention import random_attention
from tests.support.random_graphs import random_device, random_gpu, random_graph, random_hardware


@pytest.mark.parametrize("seed", range(60))
def test_candidates_priced_at_once_cost_what_each_costs_alone(seed):
    graph, hardware = random_graph(seed), (random_device if seed % 2 else random_hardware)(seed)
    hardware = replace(hardware, gpu_rules=seed % 3 == 0)
    kernel = whole_kernel(graph)
    candidates = np.random.default_rng(seed).integers(
        1, [n + 1 for n in (*kernel.extents, 8, 3)], (40, len(kernel.extents) + 2)
    )
    alone = [
        Traffic(kernel, hardware, LoopContext(), TileSizes(tile, depth, split), 100)
        for *tile, depth, split in candidates.tolist()
    ]
    timed = [(each, KernelTiming(each, hardware)) for each in alone]
    expected = [
        (t.latency, t.core_bytes, c.bytes_moved, c.steps, c.tiles, t.footprint, t.compute_time)
        for c, t in timed
    ]
    np.testing.assert_allclose(price_candidates(kernel, hardware, candidates, 100), expected)


def whole_kernel(graph):
    ops = tuple(name for name in graph.op if name not in graph.opaque_ops)
    body = number_kernel(graph, ops, boundary_of(graph, ops).reads)[1]
    return PlacedKernel(body, Roles(frozenset({len(ops) - 1})))


@pytest.mark.parametrize("seed", range(60))
def test_whole_axes_cost_the_same_in_a_batch_and_no_tile_is_below_its_floor(seed):
    """In a batch, a whole axis may get a loop of one step. Alone, it gets none."""
    graph = random_graph(seed, 6) if seed % 3 else random_attention(seed)[0]
    kernel, hardware, rng = whole_kernel(graph), random_gpu(seed), np.random.default_rng(seed)
    drawn = rng.integers(1, [n + 1 for n in (*kernel.extents, 8, 3)], (30, len(kernel.extents) + 2))
    candidates = np.where(rng.random(drawn.shape) < 0.4, [*kernel.extents, 64, 1], drawn)
    alone = [
        KernelTiming(Traffic(kernel, hardware, LoopContext(), TileSizes(tile, depth, split), 100), hardware)
        for *tile, depth, split in candidates.tolist()
    ]
    expected = np.array([attrgetter(*FIGURES)(each) for each in alone], float)
    np.testing.assert_allclose(price_candidates(kernel, hardware, candidates, 100), expected)
    assert all(candidate_floors(kernel, hardware, candidates) <= expected[:, 0] * (1 + 1e-9))


@pytest.mark.parametrize("name", ["attention", "gated", "matmul", "mlp", "norm", "skip"])
@pytest.mark.parametrize("device", ["h100", "a100"])
def test_on_a_gpu_the_automatic_tile_is_the_best_of_all_candidates(name, device):
    graph = worked(name)
    kernel, hardware = whole_kernel(graph), graph.machine(device)
    room, cache = hardware.core_capacity, hardware.cache_capacity
    grid = gpu_candidates(kernel, hardware, TileSizes(()))
    every = np.vstack(
        [price_candidates(kernel, hardware, grid, cache, own=own) for own in depth_schemes(kernel)]
    )
    sizes = TileChooser(hardware).choose(kernel, room, TileSizes(()), cache, lambda: None)
    chosen = KernelTiming(Traffic(kernel, hardware, LoopContext(), sizes, cache), hardware)
    assert chosen.latency == pytest.approx(every[every[:, BUFFERS] <= room, 0].min())


@pytest.mark.parametrize("capacity", [40, 150, 400, 900])
def test_the_automatic_tile_of_a_matmul_is_the_best_of_all_tiles(capacity):
    graph = graph_of({"a": (30, 12), "b": (12, 22)}, "y matmul a b")
    model = TileModel(graph, replace(UNIT, fast_mem_capacity=capacity, matrix_rate=1000))
    every = [
        model.price_kernel(Kernel(("y",), (m, n), k))
        for m, n, k in product(range(1, 31), range(1, 23), (1, 12))
    ]
    chosen = model.price_kernel(Kernel(("y",)))
    assert chosen.fits
    assert chosen.latency == min(cost.latency for cost in every if cost.fits)


@pytest.mark.parametrize("name", ["attention", "gated", "matmul", "mlp", "norm", "skip", "welder"])
def test_the_automatic_tile_is_no_slower_than_any_power_of_two_that_fits(name):
    graph = worked(name)
    model, ops = TileModel(graph, graph.hardware), tuple(graph.op)
    chosen = model.price_kernel(Kernel(ops))
    sizes, leading = (8, 32, 64, 128, 256, 512), (1,) * (len(chosen.tile) - 2)
    others = [model.price_kernel(Kernel(ops, (*leading, m, n), k)) for m, n, k in product(sizes, repeat=3)]
    assert chosen.fits
    assert chosen.latency <= min(cost.latency for cost in others if cost.fits)
    assert model.price_kernel(Kernel(ops, chosen.tile, chosen.depth)) == chosen


def test_a_given_depth_stays_when_the_tile_is_automatic():
    graph = worked("matmul")
    assert TileModel(graph, graph.hardware).price_kernel(Kernel(("h",), depth=48)).depth == 48


def test_when_no_tile_fits_the_smallest_is_priced():
    graph = graph_of({"x": (4, 100)}, "y softmax x")
    (kernel,) = evaluate(graph, hardware=replace(UNIT, fast_mem_capacity=150)).kernels
    assert (kernel.peak_fast_bytes, kernel.excess_bytes) == (200, 50)


def test_repeated_layers_are_priced_once(monkeypatch):
    searches, choose = [], TileChooser.choose
    monkeypatch.setattr(TileChooser, "choose", lambda *given: searches.append(1) or choose(*given))
    evaluate(generate("transformer", {"layers": 1}))
    for_one_layer = len(searches)
    evaluate(generate("transformer", {"layers": 12}))
    assert len(searches) == 2 * for_one_layer > 0


@pytest.mark.parametrize("seed", range(40))
def test_more_memory_or_bandwidth_never_makes_the_automatic_tile_slower(seed):
    """Memory is so tight, and changes so little, that a search around one best tile would often go astray."""
    rng = random.Random(seed)
    m, k, n, p = (rng.randint(20, 1500) for _ in range(4))
    ops = rng.choice([["y matmul a b"], ["h matmul a b", "y layernorm h"], ["h matmul a b", "y matmul h c"]])
    graph = graph_of({"a": (m, k), "b": (k, n), "c": (n, p)}, *ops, dtype="float32")
    device = graph.machine(rng.choice(["hard", "tpu-v5e", "a100", "a100"]))
    device = replace(device, gpu_rules=device.gpu_rules and seed % 2 == 0)
    device = replace(device, fast_mem_capacity=device.cores * rng.randint(30_000, 200_000))
    for figure in ("fast_mem_capacity", "slow_mem_bandwidth"):
        latencies = []
        for factor in (1, 1.03, 1.1, 1.8):
            value = getattr(device, figure) * factor
            hardware = replace(device, **{figure: int(value) if figure == "fast_mem_capacity" else value})
            latencies.append(TileModel(graph, hardware).price_kernel(Kernel(tuple(graph.op))).latency)
        assert all(more <= less * (1 + 1e-9) for less, more in pairwise(latencies))


def test_a_row_that_fits_is_read_once_however_many_axes_the_tile_has():
    graph = graph_of({"x": (1, 8, 4, 4096, 4096)}, "y softmax x", dtype="bfloat16")
    (kernel,) = evaluate(graph, hardware="h100").kernels
    assert not kernel.tensors["y"].has_two_passes
