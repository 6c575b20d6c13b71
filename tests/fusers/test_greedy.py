from dataclasses import replace

import pytest

from fusionviz import Hardware, evaluate, fuse
from tests.support.graphs import graph_of, groups

MACHINE = Hardware(10**6, 1, 100, 2, 1000, 1000)
SQUARE = {"x": (256, 256)}


def test_an_op_joins_only_if_it_reads_the_open_kernel_and_the_depth_allows():
    graph = graph_of(SQUARE, "a relu x", "b relu x", "c add a b", "d relu c")
    assert groups(fuse(graph, "greedy", hardware=MACHINE)) == ["a", "b c", "d"]


def test_chained_matmuls_that_would_recompute_stay_apart():
    graph = graph_of({"x": (1024, 1024), "w": (1024, 1024)}, "a matmul x w", "b matmul a w")
    assert groups(fuse(graph, "greedy", hardware=MACHINE)) == ["a", "b"]


@pytest.mark.parametrize(("capacity", "tile"), [(32_768, 128), (32_767, 64), (8191, 32), (2047, None)])
def test_it_takes_the_largest_usual_tile_that_fits(capacity, tile):
    graph, hardware = graph_of(SQUARE, "a relu x"), replace(MACHINE, fast_mem_capacity=capacity)
    schedule = fuse(graph, "greedy", hardware=hardware)
    assert schedule.kernels[0].tile == tile
    assert evaluate(graph, schedule, hardware=hardware).feasible


def test_it_retains_for_the_next_op_and_misses_the_long_skip():
    graph = graph_of(SQUARE, "a relu x", "b relu a", "c relu b", "d add c a")
    hardware = replace(MACHINE, max_fusion_depth=1)
    cost = evaluate(graph, fuse(graph, "greedy", hardware=hardware), hardware=hardware)
    assert [set(kernel.resident) for kernel in cost.kernels] == [{"a"}, {"a", "b"}, {"b", "c"}, {"c"}]


def test_it_does_not_retain_what_does_not_fit():
    graph = graph_of(SQUARE, "a relu x", "b relu a")
    schedule = fuse(graph, "greedy", hardware=replace(MACHINE, max_fusion_depth=1, fast_mem_capacity=60_000))
    assert [kernel.retain for kernel in schedule.kernels] == [(), ()]


def test_it_does_not_retain_a_cache_that_is_appended_to_in_place():
    graph = graph_of(
        {"cache": (500, 64), "new": (1, 64)}, ("keys concat cache new", {"axis": 0}), "y fft keys"
    )
    cost = evaluate(graph, fuse(graph, "greedy", hardware="h100"), hardware="h100")
    assert cost.kernels[0].bytes_moved == 2 * 64
