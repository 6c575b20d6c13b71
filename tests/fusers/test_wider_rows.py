"""The graphs that stand for the wider set of measurements, against what the set itself says of its rows."""

import csv

import pytest

from tests.support import models, wider
from tests.support.graphs import assert_runs


@pytest.fixture(scope="module")
def cells():
    folder, found = models.wider_measurements(), {}
    for name, key in (*((table, "id") for table in wider.TABLES), ("devices", "gpu")):
        with (folder / f"{name}.csv").open(encoding="utf-8", newline="") as stream:
            found |= {row[key]: row for row in csv.DictReader(stream)}
    return found


def test_a_row_is_left_out_only_for_its_gpus(cells):
    left_out, priced = wider.left_out(), [row.id for row in wider.rows()]
    assert sorted([*left_out, *priced]) == sorted(key for key, row in cells.items() if "time_us" in row)
    assert all(reason.endswith(("GPUs", "has no preset")) for reason in left_out.values())


def _peak_column(row):
    if row.dtype == "float32":
        return "tflops_tf32" if row.tf32 and "conv" in row.family else "tflops_fp32"
    if row.family == "matmul_fp4":
        return "tflops_fp4"
    is_narrow = row.family in ("matmul_fp8", "matmul_int8") or "fp8_block" in row.params.values()
    return "tflops_8" if is_narrow or row.dtype == "float8" else "tflops_16"


def test_each_workload_has_the_work_that_the_set_s_own_roofline_counts(cells):
    """That floor is the longer of the flops and the bytes at their peaks, though it forgives some bytes."""
    samples = {
        (row.workload, row.kernels, row.family, row.params.get("scheme"), row.params.get("weights")): row
        for row in reversed(wider.all_rows())
        if row.params.get("tensor_parallel", 1) == 1 and not row.params.get("model", "").endswith("70b")
    }
    for row in samples.values():
        device, arithmetic, traffic = cells[row.gpu], 0, 0
        for graph, schedule, count in row.parts:
            if not isinstance(schedule, str):
                assert_runs(graph, graph.machine("h100"), schedule)
            is_halved = row.params.get("causal")
            arithmetic += (
                count * graph.macs * (1 if is_halved else 2) / float(device[_peak_column(row)]) / 1e6
            )
            moved = (*graph.inputs, *graph.weights, *map(graph.tensor.get, graph.outputs))
            traffic += count * sum(each.nbytes for each in moved) / float(device["gb_per_s"]) / 1e3
        floor = float(cells[row.id]["roofline_us"])
        assert arithmetic <= 1.1 * floor, row.id
        # PyTorch's plain attention is float32, whatever its inputs are.
        assert floor <= 1.01 * (arithmetic + traffic) or "math backend" in row.implementation, row.id
