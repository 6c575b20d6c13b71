from dataclasses import replace

import pytest

import fusionviz
from tests.support.graphs import MEMORY_BOUND, ROOT, fused, groups


@pytest.mark.parametrize(
    ("ops", "expected"),
    [
        pytest.param(["a relu x", "b exp a", "c neg a", "d add b c"], ["a b c d"], id="diamond"),
        pytest.param(["a relu x", "b exp x", "c neg z"], ["a b", "c"], id="two readers"),
        pytest.param(["a relu bias", "b add x a"], ["a", "b"], id="unequal counts"),
        pytest.param(["s softmax x", "r reduce s"], ["s r"], id="equal reductions"),
        pytest.param(["s softmax x", ("r reduce s", {"axes": [0, 1]})], ["s", "r"], id="unequal reductions"),
        pytest.param(["a relu x", "r reduce a", "b exp r"], ["a r b"], id="input and output size"),
        pytest.param(["s softmax x", "a concat s z"], ["s", "a"], id="neither size"),
        pytest.param(["a relu x", "m matmul a w", "b relu m"], ["a", "m", "b"], id="a library call"),
        pytest.param(["m matmul x w", "s softmax m"], ["m", "s"], id="no reduction as epilogue"),
        pytest.param(
            ["m matmul x w", "n matmul x z", "a relu x"], ["a", "m", "n"], id="no sibling of a matmul"
        ),
        pytest.param(["a relu x", "o fft a", "b add a o"], ["a", "o", "b"], id="cycle"),
    ],
)
def test_groups(ops, expected):
    assert groups(fused("inductor", *ops).schedule) == expected


@pytest.mark.parametrize(("last", "expected"), [("b relu m", ["a", "m b"]), ("b softmax m", ["a", "m", "b"])])
def test_with_max_autotune_a_matmul_takes_an_elementwise_epilogue_but_no_prologue(last, expected):
    assert groups(fused("inductor", "a relu x", "m matmul a w", last, max_autotune=True).schedule) == expected


@pytest.mark.parametrize(("nbytes", "expected"), [(9, ["a", "b"]), (10, ["a b"])])
def test_kernels_must_share_ten_bytes(nbytes, expected):
    assert groups(fused("inductor", "a relu x", "b exp a", tensors={"x": (nbytes,)}).schedule) == expected


def test_a_cycle_is_named():
    assert "cycle" in fused("inductor", "a relu x", "o fft a", "b add a o").why("a", "b").reason


def test_more_shared_bytes_win_and_then_closeness():
    pairs = replace(MEMORY_BOUND, max_fusion_depth=2)
    wide = ("a cast x", {"dtype": "float32"})
    assert sorted(groups(fused("inductor", wide, "b relu z", "c add a b", hardware=pairs).schedule)) == [
        "a c",
        "b",
    ]
    assert groups(fused("inductor", "a relu x", "b relu z", "c add a b", hardware=pairs).schedule) == [
        "a",
        "b c",
    ]


@pytest.mark.parametrize(("options", "sizes"), [({}, [64, 6]), ({"max_ops": 30}, [30, 30, 10])])
def test_the_size_limit(options, sizes):
    ops = [f"n{index + 1} relu n{index}" for index in range(70)]
    fusion = fused(
        "inductor",
        *ops,
        tensors={"n0": (16,)},
        hardware=replace(MEMORY_BOUND, max_fusion_depth=99),
        **options,
    )
    assert [len(kernel.ops) for kernel in fusion.schedule.kernels] == sizes


@pytest.mark.parametrize(("rounds", "count"), [(1, 2), (2, 1)])
def test_a_later_round_takes_what_an_earlier_one_made_possible(rounds, count):
    # a and c share most bytes, but have 20 and 80 elements. Once c has joined s, a has s's output size.
    ops = [("a cast z", {"dtype": "float64"}), ("c add a x", {"dtype": "int8"}), "s softmax c"]
    fusion = fused("inductor", *ops, tensors={"x": (20, 4), "z": (20, 1)}, rounds=rounds)
    assert len(fusion.schedule.kernels) == count


def test_a_language_models_attention_is_one_library_call():
    graph = fusionviz.load(
        ROOT / "examples/language-models/gemma-2-9b.json", dims={"tokens": 64, "context": 0}
    )
    (kernel,) = (
        each for each in fusionviz.fuse(graph, "inductor").kernels if "layers.0/self_attn/softmax" in each.ops
    )
    assert {"layers.0/self_attn/scores", "layers.0/self_attn/context"} <= set(kernel.ops)
