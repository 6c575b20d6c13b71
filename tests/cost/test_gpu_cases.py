"""Ten graphs, each with the range in which its best schedule must lie on an H100.

The lower end is the least bytes or flops at the data sheet's peak. The upper end is what a competent kernel
reaches, with room to spare.
"""

import json
from pathlib import Path

import pytest

import fusionviz

CASES = Path(__file__).with_name("gpu-cases")
RANGES = json.loads((CASES / "expected.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", RANGES)
def test_the_searchs_schedule_is_in_range(name):
    graph = fusionviz.load(CASES / f"{name}.onnx")
    schedule = fusionviz.fuse(graph, "search", hardware="h100", iterations=30)
    cost = fusionviz.evaluate(graph, schedule, hardware="h100")
    assert cost.feasible and not graph.opaque_ops
    assert RANGES[name]["least_us"] <= 1e6 * cost.seconds <= RANGES[name]["most_us"]
