"""Each expected figure is worked out by hand, in the comment beside it."""

from dataclasses import replace

import pytest

from fusionviz import FusionvizError, Kernel
from tests.support.graphs import UNIT, graph_of, price


def one_kernel(graph, tile, depth=None, hardware=UNIT):
    return price(graph, Kernel(tuple(graph.op), tile, depth), hardware=hardware).kernels[0]


def test_a_halo_is_loaded_again_for_each_tile_and_padding_never():
    graph = graph_of({"x": (1, 1, 8, 8), "w": (1, 1, 3, 3)}, ("y conv2d x w", {"pads": 1}))
    assert one_kernel(graph, (1, 1, 4, 4)).tensors["x"].loaded_bytes == 4 * 5 * 5
    assert one_kernel(graph, (1, 1, 2, 8)).tensors["x"].loaded_bytes == (3 + 4 + 4 + 3) * 8


def test_a_fused_producer_recomputes_the_halo():
    graph = graph_of(
        {"x": (1, 1, 8), "w": (1, 1, 3)}, ("a conv x w", {"pads": 1}), ("b conv a w", {"pads": 1})
    )
    kernel = one_kernel(graph, (1, 1, 4))
    assert kernel.tensors["x"].loaded_bytes == 6 + 6
    assert kernel.recomputed_flops == 2 * 6  # Two elements of a, at 3 multiply-adds each.


def test_one_number_means_channels_and_a_square_of_pixels_under_a_window():
    graph = graph_of({"x": (2, 200, 30, 30), "w": (200, 200, 1, 1)}, "y conv2d x w")
    kernel = one_kernel(graph, 128)
    assert (kernel.tile, kernel.depth) == ((1, 128, 11, 11), 128)


def test_a_depthwise_convolution_reads_only_its_own_channels():
    graph = graph_of({"x": (1, 8, 4, 4), "w": (8, 1, 1, 1)}, ("y conv2d x w", {"group": 8}))
    use = one_kernel(graph, (1, 2, 4, 4)).tensors["x"]
    assert (use.loaded_bytes, use.buffer_bytes) == (128, 32)


@pytest.mark.parametrize(("columns", "held"), [(2, 2), (4, 4), (8, 8), (3, 12), (6, 12)])
def test_a_region_that_is_no_box_across_a_reshape_takes_its_axes_whole(columns, held):
    graph = graph_of({"x": (5, 3, 4)}, ("r reshape x", {"shape": [5, 12]}), "y relu r")
    assert one_kernel(graph, (1, columns)).tensors["x"].buffer_bytes == held


def test_heads_pass_through_reshape_and_transpose_between_matmuls():
    graph = graph_of(
        {"x": (8, 6), "w": (6, 12), "k": (3, 4, 8)},
        "q matmul x w",
        ("split reshape q", {"shape": [8, 3, 4]}),
        ("heads transpose split", {"perm": [1, 0, 2]}),
        "s matmul heads k",
    )
    kernel = one_kernel(graph, (1, 4, 8))
    loaded = {name: kernel.tensors[name].loaded_bytes for name in "xwk"}
    assert loaded == {"x": 3 * 48, "w": 72, "k": 96}  # Only x is needed again for each head.
    assert kernel.recomputed_flops == 0


def test_a_concat_asks_nothing_of_an_operand_outside_the_tile():
    graph = graph_of({"a": (4, 3), "b": (4, 5)}, "c concat a b", "y relu c")
    assert one_kernel(graph, (4, 2)).bytes_loaded == 32


def test_a_gather_loads_a_row_for_each_index():
    graph = graph_of({"table": (1000, 16), "ids": (10,)}, "y gather table ids")
    assert one_kernel(graph, (4, 8)).bytes_loaded == 10 * 16 + 10


def test_an_opaque_op_moves_each_tensor_once_and_takes_no_buffer():
    kernel = one_kernel(graph_of({"x": (10, 10)}, ("y fft x x", {"shape": [7]})), 1)
    assert (kernel.bytes_loaded, kernel.bytes_stored, kernel.peak_fast_bytes) == (100, 7, 0)


def test_int4_moves_half_a_byte_an_element():
    kernel = one_kernel(graph_of({"x": (8, 8)}, "y relu x", dtype="int4"), 4)
    assert (kernel.bytes_loaded, kernel.bytes_stored, kernel.peak_fast_bytes) == (32, 32, 16)


def test_a_stored_result_that_its_reader_does_not_cover_gets_its_own_loop():
    half = {"axis": 0, "start": 0, "end": 4}
    graph = graph_of({"x": (8, 2)}, "a relu x", ("b slice a", half), outputs=["a", "b"])
    assert one_kernel(graph, (2, 2)).tensors["a"].passes == 1.5


def test_slices_that_together_cover_a_stored_result_need_no_further_loop():
    halves = [
        (f"{name} slice a", {"axis": 0, "start": at, "end": at + 4}) for name, at in (("b", 0), ("c", 4))
    ]
    graph = graph_of({"x": (8, 2)}, "a relu x", *halves, outputs=["a", "b", "c"])
    assert one_kernel(graph, (2, 2)).tensors["a"].passes == 1


def test_each_tile_loop_takes_its_own_maximum():
    graph = graph_of({"x": (10,), "z": (100,)}, "a gelu x", "b relu z")
    assert one_kernel(graph, 4).latency == 80 + 200  # The first is bound by compute, the second by memory.


def test_native_sizes_round_a_contraction_up():
    graph = graph_of({"a": (5, 10), "b": (10, 3)}, "y matmul a b")
    hardware = replace(UNIT, native_tile=(4, 4), native_depth=4, step_cost=100)
    assert one_kernel(graph, (5, 3), 6, hardware).compute_time == 2 * 8 * 4 * (8 + 4) + 2 * 100


def test_a_softmax_that_is_stored_is_not_online():
    ops = ("p softmax s", "o matmul p v")
    for outputs, held in ((["o"], 4), (["o", "p"], 16)):
        graph = graph_of({"s": (2, 16), "v": (16, 2)}, *ops, outputs=outputs)
        assert one_kernel(graph, (1, 2), 4).tensors["s"].buffer_bytes == held


def test_a_trillion_tiles_are_counted_exactly_without_being_visited():
    n = 10**6
    kernel = one_kernel(graph_of({"a": (n, n), "b": (n, n)}, "y matmul a b"), 1)
    assert (kernel.tiles, kernel.bytes_loaded) == (n**2, 2 * n**3)


def test_a_kernel_whose_ways_of_reading_double_without_end_is_refused():
    ops = [op for i in range(12) for op in (f"m{i} matmul x{i} w", f"x{i + 1} add m{i} x{i}")]
    graph = graph_of({"x0": (8, 8), "w": (8, 8)}, *ops)
    with pytest.raises(FusionvizError, match="more than 256 ways"):
        one_kernel(graph, (2, 2), 2)
    assert one_kernel(graph, None).fits
