"""Launch modes, TF32 and narrow types. Expected times are worked from the makers' peak figures."""

import json
from dataclasses import replace

import pytest

import fusionviz
from fusionviz import FusionvizError, Kernel, Schedule
from fusionviz.cost.dtypes import retyped
from fusionviz.cost.rules import cost_model
from fusionviz.formats.hardware_file import read_hardware
from fusionviz.ir.presets import preset
from fusionviz.search.bound import lower_bound
from tests.support.graphs import UNIT, graph_of

CHAIN = graph_of({"x": (8, 8)}, "a relu x", "y neg a")
SIDE = 8192


def matmul(rows, dtype="float32", weight_dtype=None):
    graph = graph_of({"x": (rows, SIDE)}, "y matmul x w", weights={"w": (SIDE, SIDE)}, dtype="float32")
    return retyped(graph, dtype, weight_dtype)


def teraflops(device, dtype, **modes):
    """The peak rate that a large matmul's compute time implies, on the device's cores pooled into one."""
    hardware = replace(preset(device), cores=1, compute_efficiency=1)
    (kernel,) = fusionviz.evaluate(matmul(SIDE, dtype), hardware=hardware, **modes).kernels
    return 2 * SIDE**3 / hardware.seconds(kernel.compute_time) / 1e12


@pytest.mark.parametrize(
    ("device", "dtype", "tf32", "peak"),
    [
        ("h100", "float32", False, 66.9),
        ("h100", "float32", True, 494.7),
        ("h100", "bfloat16", True, 989.4),
        ("h100", "float8", False, 1978.9),
        ("a100", "float32", False, 19.5),
        ("a100", "float8", False, 312),
        ("rtx-4090", "int8", False, 660.6),
        ("h200", "float16", False, 989.4),
        ("b200", "float8", False, 4500),
        ("l40s", "float32", True, 183),
        ("mi300x", "float16", False, 1307.4),
        ("generic-gpu", "float32", True, 10),
    ],
)
def test_a_matmul_runs_at_the_rate_of_its_type(device, dtype, tf32, peak):
    assert teraflops(device, dtype, tf32=tf32) == pytest.approx(peak, rel=0.02)


def test_narrow_weights_save_bytes_and_keep_the_rate_of_the_activations():
    wide, narrow = (
        fusionviz.evaluate(
            matmul(16, "float16", weights), Schedule((Kernel(("y",), (16, 64), 64),)), hardware="h100"
        ).kernels[0]
        for weights in (None, "int4")
    )
    assert wide.bytes_loaded - narrow.bytes_loaded == SIDE * SIDE * (2 - 0.5)
    assert narrow.compute_time == wide.compute_time


@pytest.mark.parametrize(
    ("launch", "host", "latency"),
    [("graph", 500, 10), ("stream", 500, 30), ("eager", 100, 30), ("eager", 500, 372)],
)
def test_each_launch_mode_by_hand(launch, host, latency):
    """Each kernel moves 128 bytes at a byte a cycle. The rest of its time is its launch, or the host's."""
    hardware = replace(UNIT, kernel_launch_cost=10, stream_launch_cost=30, eager_launch_cost=host)
    cost = fusionviz.evaluate(CHAIN, hardware=hardware, launch=launch)
    assert [(each.launch_time, each.latency) for each in cost.kernels] == [(latency, latency + 128)] * 2
    best = fusionviz.explain(CHAIN, "search", hardware=hardware, launch=launch)
    assert fusionviz.evaluate(CHAIN, best.schedule, hardware=cost.hardware).latency == latency + 128
    assert lower_bound(cost_model(CHAIN, cost.hardware)) == latency + 128


def test_a_mode_that_the_device_has_no_figure_for_is_refused():
    with pytest.raises(FusionvizError, match="eager launches need eager_launch_cost, which tpu-v5e lacks"):
        fusionviz.evaluate(CHAIN, hardware="tpu-v5e", launch="eager")
    with pytest.raises(FusionvizError, match="unknown launch mode 'egaer'"):
        read_hardware({"base": "h100", "launch": "egaer"})


def test_the_flags_reach_the_price_and_the_saved_schedule(run, tmp_path):
    fusionviz.save(CHAIN, graph := tmp_path / "graph.json")
    flags = "--hardware", "h100", "--launch", "eager", "--tf32", "--weight-dtype", "int4"
    assert "Total on h100 (eager launches, TF32): 16 µs" in run("evaluate", graph, *flags).out
    run("fuse", graph, "--fuser", "greedy", *flags, "-o", saved := tmp_path / "schedule.json")
    priced_for = json.loads(saved.read_text())["priced_for"]
    assert priced_for["device"] == "h100 (eager launches, TF32)" and priced_for["dtype"].endswith(
        "int4 weights"
    )
