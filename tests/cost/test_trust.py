"""What bounds a kernel, and how far a price may be off."""

from dataclasses import replace

import pytest

import fusionviz
from fusionviz import Kernel
from fusionviz.analysis.accuracy import expected_error, is_tie, kernel_error, tied_for_fastest
from fusionviz.analysis.bottleneck import advice
from fusionviz.fusers import registry
from fusionviz.ir.fit import Fit, Residuals
from fusionviz.ir.schedule import one_op_per_kernel
from tests.support.graphs import UNIT, graph_of, price

SUM = ("y reduce x", {"axes": [0]})


@pytest.mark.parametrize(
    ("shapes", "op", "tiling", "limit", "remedy"),
    [
        ({"x": (8192, 8192)}, "y relu x", {}, "bandwidth", "narrower data type"),
        ({"x": (8192, 8192), "w": (8192, 8192)}, "y matmul x w", {}, "matrix rate", "faster data type"),
        ({"x": (8192, 8192)}, ("y relu x", {}), {"tile": (4096, 1)}, "strided access", "94%"),
        ({"x": (1 << 26,)}, SUM, {"tile": (1,), "depth": 4096}, "too few tiles", "1 of the 132 cores"),
        ({"x": (1 << 26,)}, SUM, {}, "bandwidth", "narrower data type"),
        ({"x": (8192, 4096)}, "y softmax x", {}, "bandwidth", "narrower data type"),
        ({"x": (8192, 4096)}, "y layernorm x", {}, "bandwidth", "narrower data type"),
        (
            {"x": (16, 5185, 64), "w": (16, 64, 5185)},
            "y matmul x w",
            {"stock": True},
            "misaligned rows",
            "y from 5,185 to 5,192",
        ),
        ({"x": (8, 64)}, "y relu x", {}, "launch", "fusing"),
    ],
)
def test_what_bounds_a_kernel_on_an_h100(shapes, op, tiling, limit, remedy):
    """A run of one float16 uses 2 of a sector's 32 bytes, so 94% are unused."""
    graph = graph_of(shapes, op, dtype="float16")
    cost = price(graph, Kernel(("y",), **tiling), hardware="h100")
    sentence = advice(graph, cost.kernels[0], cost.hardware)
    assert cost.kernels[0].bound == limit
    assert limit in sentence and remedy in sentence


@pytest.mark.parametrize("columns", [128, 14336])
def test_fusing_is_advised_where_results_pass_through_memory_and_never_where_weights_do(columns):
    shapes, weights = {"x": (1, 4096), "z": (8192, 8192)}, {"w": (4096, columns)}
    graph = graph_of(shapes, "y matmul x w", "a relu z", "b neg a", weights=weights, dtype="float16")
    cost = fusionviz.evaluate(graph, hardware="h100")
    product, first, _ = (advice(graph, kernel, cost.hardware) for kernel in cost.kernels)
    assert "neighbour" not in product and "larger batch" in product and "fusing it with a neighbour" in first


def test_a_type_that_was_not_measured_has_the_error_of_a_kind_that_is_held_out():
    def error(dtype, device):
        graph = graph_of({"x": (4096, 4096), "w": (4096, 4096)}, "y matmul x w", dtype=dtype)
        return expected_error(graph, fusionviz.evaluate(graph, hardware=device))

    seen, unseen, borrowed = (
        error("float16", "a100"),
        error("float8", "a100"),
        error("float16", "jetson-agx-orin"),
    )
    assert (seen.is_measured, unseen.is_measured, borrowed.is_measured) == (True, False, False)
    assert seen.median < unseen.median < borrowed.median


def test_arithmetic_can_bound_a_kernel_and_nothing_bounds_a_free_one():
    graph = graph_of({"x": (8, 8)}, ("r reshape x", {"shape": [64]}), "y exp r")
    free, exponential = fusionviz.evaluate(graph, hardware=UNIT).kernels
    assert (free.bound, advice(graph, free, UNIT)) == ("free", None)
    assert exponential.bound == "vector rate"  # 256 flops, and 128 bytes.


FIT = Fit(
    "mine", Residuals(20, 0.2, 0.5), {"elementwise": Residuals(9, 0.1, 0.3), "norm": Residuals(9, 0.3, 0.6)}
)
MEASURED = replace(UNIT, name="mine", fit=FIT, vector_rate=1e9, clock_hz=1e9)
CHAIN = graph_of({"x": (10, 10), "z": (10, 30)}, "a relu x", "b neg a", "s softmax z")
"""Each kernel takes a cycle for each byte: 200, 200 and 600."""


def chain(*kernels, launch=0):
    hardware = replace(MEASURED, kernel_launch_cost=launch)
    return price(CHAIN, *[Kernel(tuple(ops)) for ops in kernels], hardware=hardware)


def test_a_kernel_has_its_kinds_error_or_else_the_worst_and_a_schedule_their_mean_by_time():
    cost = chain("a", "b", "s")
    assert kernel_error(CHAIN, cost.kernels[0], MEASURED) == pytest.approx((0.1, 0.3, True))
    assert kernel_error(CHAIN, cost.kernels[2], MEASURED) == pytest.approx((0.3, 0.6, False))
    assert expected_error(CHAIN, cost) == pytest.approx((0.4 * 0.1 + 0.6 * 0.3, 0.4 * 0.3 + 0.6 * 0.6, False))
    assert not kernel_error(CHAIN, cost.kernels[0], replace(MEASURED, name="other")).is_measured
    assert kernel_error(CHAIN, cost.kernels[0], UNIT) is None


def test_schedules_tie_by_the_error_of_the_kernels_in_which_they_differ():
    """Fusing a and b saves 200 of their 400 cycles, which is less than the whole schedule's error of 220."""
    assert not is_tie(CHAIN, chain("a", "b", "s"), chain("ab", "s"))
    # Joining b and s saves a launch of 10 cycles, out of 820.
    costs = {ops: chain(*ops.split(), launch=10) for ops in ("a b s", "a bs")}
    assert tied_for_fastest(CHAIN, costs) == ["a bs", "a b s"]


def test_a_ranking_has_no_tie_below_a_schedule_that_is_not_tied():
    """The last kernel has the larger error, so the slowest ties with the fastest, and the second does not."""
    fastest = chain("a", "b", "s")

    def slower(index, cycles):
        kernels = list(fastest.kernels)
        kernels[index] = replace(kernels[index], latency=kernels[index].latency + cycles)
        return replace(fastest, kernels=tuple(kernels))

    costs = {"first": fastest, "second": slower(0, 50), "third": slower(2, 100)}
    assert [is_tie(CHAIN, fastest, each) for each in costs.values()] == [True, False, True]
    assert tied_for_fastest(CHAIN, costs) == ["first"]


def test_the_commands_say_how_far_to_trust_a_price(run, tmp_path):
    fusionviz.save(graph_of({"x": (1 << 24,)}, SUM, dtype="float16"), path := tmp_path / "sum.json")
    text = run("evaluate", path, "--hardware", "a100-40gb").out
    assert "a100-40gb was never measured, and takes the constants of a100." in text
    assert " split " in text and "K1: Bound by " in text
    data = run("evaluate", path, "--hardware", "h100", "--json").json
    assert (data["device_measured"], data["constants_from"]) == (True, "h100")
    assert 0 < data["expected_error"]["median"] < data["expected_error"]["high"]
    assert data["kernels"][0]["split"] > 1 and data["kernels"][0]["bottleneck"] == "bandwidth"
    data = run("evaluate", path, "--hardware", "tpu-v5e", "--json").json
    assert (data["device_measured"], data["constants_from"], "expected_error" in data) == (False, None, False)
    compare = "compare", path, "--hardware", "h100", "--option", "search.iterations=5"
    assert {"unfused", "search"} <= set(run(*compare, "--json").json["fastest"])
    assert "are a tie" in run(*compare).out


def test_launch_and_tf32_always_set_the_devices_modes_and_an_empty_mode_is_refused(monkeypatch):
    monkeypatch.setattr(registry, "registered", {})
    seen = []

    def mine(graph, hardware):
        seen.append((hardware.launch, hardware.tf32))
        return one_op_per_kernel(graph)

    with pytest.raises(fusionviz.FusionvizError, match="option cannot be called 'launch'"):
        fusionviz.register_fuser("mine", mine, options={"launch": "late"})
    fusionviz.register_fuser("mine", mine)
    fusionviz.fuse(CHAIN, "mine", hardware="h100", launch="stream", tf32=True)
    assert seen == [("stream", True)]
    with pytest.raises(fusionviz.FusionvizError, match="unknown launch mode ''"):
        fusionviz.evaluate(CHAIN, launch="")
