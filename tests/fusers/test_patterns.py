from dataclasses import replace

import pytest

import fusionviz
from fusionviz import FusionvizError
from tests.support.graphs import MEMORY_BOUND, fused, groups
from tests.support.models import GPT2_DIMS, MINILM_DIMS, RESNET, gpt2, minilm

MEAN = {"mode": "mean"}
LAYER_NORM = [
    ("m reduce x", MEAN),
    "s sub x m",
    "p pow s bias",
    ("v reduce p", MEAN),
    "e add v bias",
    "q sqrt e",
    "d div s q",
]
RMS_NORM = ["p mul x x", ("v reduce p", MEAN), "e add v bias", "q rsqrt e", "d mul x q"]
CUBED_GELU = [
    "a mul x x",
    "b mul a x",
    "c mul b bias",
    "d add c x",
    "e mul d bias",
    "t tanh e",
    "f add t bias",
    "g mul f x",
]
ATTENTION = ["s matmul x z", "c mul s bias", "a add c x", "p softmax a", "o matmul p z"]
LINEAR = ["m matmul x w", "a add m bias", "r relu a"]


def uses(fusion):
    return {name: row["uses"] for name, row in fusion.statistics["patterns"].items() if row["uses"]}


@pytest.mark.parametrize(
    ("ops", "expected", "pattern"),
    [
        (
            ["a add x z", "b mul a z", "c sub b x", "d div c z", "r relu d"],
            ["a b c d", "r"],
            "elementwise chain",
        ),
        (["m matmul x w", "r relu m"], ["m r"], "linear-relu"),
        (["m matmul x w", "a add m bias", "g gelu a"], ["m a g"], "linear-gelu"),
        (["m matmul x z", "a add m x", "r relu a"], ["m a r"], "matmul-add-relu"),
        (["m matmul x w", "o fft m", "e exp m", "r relu m"], ["m r", "o", "e"], "linear-relu"),
        (["m matmul x w", "t transpose m", "r relu t"], ["m t r"], "linear-relu"),
        (["t transpose w", "m matmul x t", "r relu m"], ["t m r"], "linear-relu"),
        (CUBED_GELU, ["a b c d e t f g"], "gelu"),
        (LAYER_NORM, ["m s p v e q d"], "layer norm"),
        (RMS_NORM, ["p v e q d"], "rms norm"),
        (["h mul x bias", "d div x bias", "e erf d", "a add e bias", "g mul h a"], ["h d e a g"], "gelu"),
        (ATTENTION, ["s c a p o"], "attention"),
        (["s matmul x z", "p softmax s", "o matmul p z"], ["s p o"], "attention"),
    ],
)
def test_each_pattern(ops, expected, pattern):
    fusion = fused("patterns", *ops)
    assert (groups(fusion.schedule), uses(fusion)) == (expected, {pattern: 1})


def test_convolution_batchnorm_relu():
    tensors = {"x": (1, 4, 8, 8), "z": (4, 4, 1, 1)}
    (kernel,) = fused(
        "patterns", "c conv2d x z", "n batchnorm c", "r relu n", tensors=tensors
    ).schedule.kernels
    assert kernel.name == "Fused[Conv2D+BatchNorm+ReLU]"


def test_a_matmul_by_an_activation_is_no_linear():
    assert fused("patterns", "m matmul x z", "r relu m").why("m", "r") == (
        False,
        "no pattern matches both within max_group (10) ops",
    )


def test_of_overlapping_matches_the_higher_benefit_wins():
    ops = ["m matmul x z", "a add m x", "r relu a", "b mul a z"]
    by_expectation = fused("patterns", *ops, benefit="expected")
    assert groups(by_expectation.schedule) == ["m", "a b", "r"]
    assert (
        "overlaps a better match, elementwise chain (1.50× against its 1.40×)"
        in by_expectation.why("m", "r").reason
    )
    assert groups(fused("patterns", *ops).schedule) == ["m a r", "b"]
    measured = {"matmul-add-relu": 1.2, "elementwise chain": 3}
    assert groups(fused("patterns", *ops, benefit="measured", measured=measured).schedule) == [
        "m",
        "a b",
        "r",
    ]


def test_a_match_that_would_make_a_cycle_is_refused():
    fusion = fused("patterns", "a add x z", "r relu a", "b mul a r")
    assert groups(fusion.schedule) == ["a", "r", "b"]
    assert "cycle" in fusion.why("a", "b").reason


def test_two_matches_that_would_make_a_cycle_together_are_not_both_taken():
    ops = ["a add x z", "b add z z", "r relu a", "s relu b", "c mul a s", "d mul b r"]
    assert sum(len(kernel.ops) == 2 for kernel in fused("patterns", *ops).schedule.kernels) == 1


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"attention": False}, "the attention family is off"),
        ({"device": "cpu"}, "a CPU does not support the attention family"),
        ({"hardware": replace(MEMORY_BOUND, kind="cpu")}, "a CPU does not support"),
        ({"min_benefit": 50}, "under min_benefit (50)"),
        ({"max_group": 4}, "more than max_group (4)"),
        ({"memory_threshold": 4}, "memory_threshold (4 bytes)"),
        ({"hardware": replace(MEMORY_BOUND, max_fusion_depth=4)}, "max_fusion_depth is 4"),
    ],
)
def test_each_option_can_stop_a_match(options, reason):
    verdict = fused("patterns", *ATTENTION, **options).why("s", "o")
    assert not verdict.fused
    assert reason in verdict.reason


def test_statistics():
    fusion = fused("patterns", *LINEAR)
    # Apart: three launches and 7 × 1,024 + 32 bytes. Fused: one launch, and 4 × 1,024 bytes fewer.
    speed_up = (300 + 7200) / (100 + 3104)
    expected = {"attempts": 2, "successes": 1, "success_rate": 0.5, "ops_fused": 3, "bytes_saved": 4096}
    assert {key: fusion.statistics[key] for key in expected} == expected
    assert fusion.statistics["mean_speedup"] == pytest.approx(speed_up)
    row = {"matches": 1, "uses": 1, "expected": 1.4, "modelled": pytest.approx(speed_up)}
    assert fusion.statistics["patterns"]["matmul-add-relu"] == row
    assert fusion.schedule.kernels[0].name == "Fused[MatMul+Add+ReLU]"


def test_a_users_pattern_with_choices_options_and_repeats():
    mine = [{"name": "mine", "ops": ["softmax", "neg?", "relu|exp+"]}]
    fusion = fused("patterns", "s softmax x", "a exp s", "b relu a", "c abs b", patterns=mine)
    assert (groups(fusion.schedule), uses(fusion)) == (["s a b", "c"], {"mine": 1})


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"name": "p", "ops": ["rleu"]}, "did you mean 'relu'"),
        ({"name": "attention", "ops": ["relu"]}, "a name that no other pattern has"),
        ({"name": "p", "ops": ["relu"], "speedup": -1}, "above zero"),
        ({"name": "p", "op": ["relu"]}, "did you mean 'ops'"),
    ],
)
def test_a_bad_pattern_is_refused(entry, message):
    with pytest.raises(FusionvizError, match=rf"patterns\[0\]: .*{message}"):
        fused("patterns", *LINEAR, patterns=[entry])


@pytest.mark.parametrize(
    ("path", "dims", "expected"),
    [
        (lambda: RESNET, {}, {"conv-batchnorm-relu": 33}),
        (minilm, MINILM_DIMS, {"layer norm": 13, "attention": 6, "gelu": 6, "rms norm": 0}),
        (gpt2, GPT2_DIMS, {"attention": 12, "gelu": 12}),
    ],
    ids=["resnet", "minilm", "gpt2"],
)
def test_matches_in_real_models(path, dims, expected):
    found = fusionviz.explain(
        fusionviz.load(path(), dims=dims), "patterns", hardware="generic-gpu"
    ).statistics
    assert {name: found["patterns"][name]["matches"] for name in expected} == expected
