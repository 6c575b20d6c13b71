from dataclasses import replace

import pytest

from tests.support.graphs import MEMORY_BOUND, fused, groups


@pytest.mark.parametrize(
    ("ops", "expected"),
    [
        pytest.param(["a relu x", "b exp a", "c neg a"], ["a b", "a c"], id="copied into every reader"),
        pytest.param(["a relu x", "b exp a", "c neg a", "d add b c"], ["a b c d"], id="diamond"),
        pytest.param(["a relu x", "m matmul a w", "b relu m"], ["a", "m", "b"], id="matmuls stay alone"),
        pytest.param(["a relu x", "b exp a", "m matmul a w"], ["a", "b", "m"], id="one reader disqualifies"),
        pytest.param(["a relu x", "s softmax a", "b exp s"], ["a s b"], id="one reduction"),
        pytest.param(["r reduce x", "a exp r", "b sub x a"], ["r a", "b"], id="a reduction is not broadcast"),
        pytest.param(["s softmax x", "t softmax s"], ["s", "t"], id="two reductions"),
        pytest.param(
            ["a relu x", ("r reshape a", {"shape": [-1]}), "b exp r"], ["a r b"], id="through a reshape"
        ),
    ],
)
def test_groups(ops, expected):
    assert groups(fused("xla", *ops).schedule) == expected


@pytest.mark.parametrize(
    ("row", "options", "count"), [(15, {}, 1), (16, {}, 2), (16, {"large_reduction": 17}, 1)]
)
def test_reductions_are_large_from_sixteen_elements(row, options, count):
    fusion = fused("xla", "s softmax x", "t softmax s", tensors={"x": (4, row)}, **options)
    assert len(fusion.schedule.kernels) == count


def test_a_producer_that_is_dear_to_copy_stays():
    ops = ["a gelu x", *(f"{name} neg a" for name in "bcd")]
    fusion = fused("xla", *ops, hardware=replace(MEMORY_BOUND, vector_rate=1))
    assert groups(fusion.schedule) == ["a", "b", "c", "d"]
    # Fused: 3 × (100 + 9,216 flops). Apart: 100 + 8,192 flops, and 3 × (100 + 2,048 bytes).
    assert fusion.why("a", "b").reason == "copying 'a' into all its readers would cost 13,212 cycles more"


def test_the_highest_priority_goes_first():
    ops = ["small relu bias", "large relu x", "c add large small"]
    assert groups(fused("xla", *ops, hardware=replace(MEMORY_BOUND, max_fusion_depth=2)).schedule) == [
        "small",
        "large c",
    ]


def test_an_output_keeps_its_own_kernel():
    ops = [("a expand bias", {"shape": [32, 32]}), "b relu a"]
    assert groups(fused("xla", *ops, outputs=["a", "b"]).schedule) == ["a", "a b"]


def test_it_names_the_reader_that_disqualifies():
    reason = fused("xla", "a relu x", "b exp a", "m matmul a w").why("a", "b").reason
    assert "one reader that cannot take it, here 'm'" in reason
