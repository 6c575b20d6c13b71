from dataclasses import replace

import pytest

from fusionviz import FusionvizError, Kernel
from tests.support.graphs import UNIT, graph_of, price

RENAMED = graph_of({"x": (4, 4)}, "a relu x", ("r reshape a", {"shape": [16]}), "y relu r")
CHAIN = graph_of({"x": (4, 4)}, "a relu x", "b relu a", "c fft b")


def traffic(cost):
    return [(kernel.bytes_loaded, kernel.bytes_stored) for kernel in cost.kernels]


def test_a_kernel_of_reshapes_is_free_and_its_input_is_stored_for_its_readers():
    cost = price(RENAMED, *(Kernel((name,)) for name in "ary"), hardware=replace(UNIT, kernel_launch_cost=7))
    assert traffic(cost) == [(16, 16), (0, 0), (16, 16)]
    assert [kernel.launch_time for kernel in cost.kernels] == [7, 0, 7]


@pytest.mark.parametrize("name", ["a", "r"])
def test_retaining_either_name_of_a_reshaped_tensor_retains_both(name):
    cost = price(RENAMED, Kernel(("a",), retain=(name,)), Kernel(("r",)), Kernel(("y",)))
    assert traffic(cost) == [(16, 0), (0, 0), (0, 16)]


def test_an_output_under_another_name_is_still_stored():
    graph = graph_of({"x": (4, 4)}, "a relu x", ("r reshape a", {"shape": [16]}))
    assert traffic(price(graph, Kernel(("a",)), Kernel(("r",)))) == [(16, 16), (0, 0)]


def test_reshapes_do_not_count_toward_the_depth():
    assert (
        price(RENAMED, Kernel(("a", "r", "y")), hardware=replace(UNIT, max_fusion_depth=2)).bytes_moved == 32
    )


def test_a_tensor_retained_by_its_reader_is_stored_once_and_loaded_once():
    graph = graph_of({"x": (4, 4)}, "a relu x", "b relu a", "c add a b")
    cost = price(graph, Kernel(("a",)), Kernel(("b",), retain=("a",)), Kernel(("c",)))
    assert traffic(cost) == [(16, 16), (16, 16), (16, 16)]


def test_retaining_what_nothing_reads_does_nothing_and_warns():
    kernels = Kernel(("a", "b"), 2), Kernel(("c",))
    cost = price(CHAIN, replace(kernels[0], retain=("a",)), kernels[1])
    assert cost.kernels == price(CHAIN, *kernels).kernels
    assert cost.warnings == ("K1 retains 'a', which no later kernel reads",)


@pytest.mark.parametrize(
    ("kernels", "message"),
    [
        ([("b",), ("a",), ("c",)], "K1: it reads 'a', which no earlier kernel computes"),
        ([("a",), ("b",)], "no kernel computes 'c'"),
        ([("a",), ("b", "c")], "K2: 'c' is opaque"),
        ([("a", "a")], "lists 'a' twice"),
        ([("a",), ()], "K2: it has no ops"),
        ([("aa",)], "unknown op 'aa'; did you mean 'a'"),
        ([("a", "b"), ("c",)], "holds 2 ops, but the hardware's max_fusion_depth is 1"),
        ([Kernel(("a",), retain=("b",)), ("b",), ("c",)], "retains 'b', which it neither computes nor reads"),
        ([("a",), Kernel(("b",), (1, 2, 3)), ("c",)], r"K2: its tile has 3 extent\(s\)"),
    ],
)
def test_a_schedule_that_cannot_run_is_refused_with_the_place_and_cause(kernels, message):
    kernels = [each if isinstance(each, Kernel) else Kernel(each) for each in kernels]
    with pytest.raises(FusionvizError, match=message):
        price(CHAIN, *kernels, hardware=replace(UNIT, max_fusion_depth=1))


def test_a_tensor_read_under_two_names_is_loaded_once():
    graph = graph_of({"x": (4, 4)}, "a relu x", ("r reshape a", {"shape": [4, 4]}), "y add a r")
    assert traffic(price(graph, *(Kernel((name,), 2) for name in "ary")))[2] == (16, 16)


def test_a_reshape_cannot_shrink_its_input_for_free():
    with pytest.raises(FusionvizError, match="keeps its input's data type"):
        graph_of({"x": (4, 4)}, ("r reshape x", {"shape": [16], "dtype": "int4"}))
