"""A kernel's time and memory are each one list of parts, and every output gives the same figures."""

import csv
import io
import json
from dataclasses import replace

import pytest

import fusionviz
from fusionviz import Kernel
from fusionviz.analysis.bottleneck import advice
from fusionviz.analysis.comparison import price_entry
from fusionviz.cost.rules import cost_model
from fusionviz.ir.presets import preset
from fusionviz.ir.schedule import Schedule
from fusionviz.render.explore.timeline import limited_memories
from fusionviz.tasks.exports import EXPORTS, Subject
from tests.support.graphs import ROOT, UNIT, graph_of, price

MATMUL = graph_of({"x": (1024, 1024), "w": (1024, 1024)}, "y matmul x w", dtype="float16")


def on_an_h100(tile, depth):
    return price_entry(cost_model(MATMUL, MATMUL.machine("h100")), Schedule([Kernel(("y",), tile, depth)]))


@pytest.mark.parametrize(
    ("overlap", "parts"),
    [
        (1, {"launch": 10, "vector rate": 256}),
        (0.5, {"launch": 10, "bandwidth": 64, "vector rate": 256}),
        (0, {"launch": 10, "bandwidth": 128, "vector rate": 256}),
    ],
)
def test_the_shorter_of_traffic_and_arithmetic_counts_as_far_as_it_is_not_hidden(overlap, parts):
    """64 exponentials take 256 flops and move 128 bytes, at one of each a cycle."""
    hardware = replace(UNIT, kernel_launch_cost=10, overlap=overlap)
    (kernel,) = price(graph_of({"x": (8, 8)}, "y exp x"), Kernel(("y",)), hardware=hardware).kernels
    assert kernel.time_parts == parts


def test_a_tiny_kernel_on_a_gpu_is_its_launch_and_its_wait_for_memory(run):
    a100 = preset("a100")
    for kernel in run("evaluate", ROOT / "examples/lessons/2-launch.json", "--json").json["kernels"]:
        parts = kernel["time_parts"]
        assert (parts["launch"], parts["start-up wait"]) == (a100.kernel_launch_cost, a100.memory_latency)
        assert kernel["bottleneck"] == "launch"
        assert sum(parts.values()) == pytest.approx(kernel["latency"], rel=1e-12)


def test_the_peak_counts_pipeline_copies_and_leaves_the_running_sums_to_the_registers():
    """Two stages of a 128 × 64 and a 64 × 128 block of float16, and 128 × 128 sums of float32."""
    entry, peak = on_an_h100((128, 128), 64), 2 * 2 * 128 * 64 * 2
    fast, registers, _ = limited_memories(entry, 0)
    assert [(name, size) for name, _, size in fast.tensors] == [("x", peak // 2), ("w", peak // 2)]
    assert (registers.tensors, registers.capacity) == ([("y", "running sums", 128 * 128 * 4)], 32_768 * 4)
    (row,) = csv.DictReader(io.StringIO(EXPORTS["csv"](Subject(entry))))
    events = json.loads(EXPORTS["trace"](Subject(entry)))["traceEvents"]
    traced = max(event["args"]["bytes"] for event in events if event["name"] == "fast memory")
    verified = fusionviz.verify(MATMUL, entry.schedule, hardware="h100").kernels[0]
    assert (
        int(row["peak_fast_bytes"])
        == traced
        == verified.peak_fast_bytes
        == entry.cost.peak_fast_bytes
        == peak
    )
    parts = [float(time) for column, time in row.items() if column.endswith("_part")]
    assert sum(parts) == pytest.approx(float(row["latency"]))


def test_a_kernel_that_lacks_registers_is_told_only_to_shrink():
    cost = (entry := on_an_h100((256, 256), 16)).cost
    assert cost.kernels[0].overflows == (("registers", 4 * (256 * 256 - 32_768)),)
    assert advice(entry.flow.graph, cost.kernels[0], cost.hardware) == "To fit, it needs a smaller tile."
