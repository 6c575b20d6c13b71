import json
import re

import pytest

import fusionviz
from fusionviz.analysis.roofline import bandwidths, place_kernels, roofs
from fusionviz.generate import generate
from fusionviz.ir.presets import PRESET_NAMES, preset
from fusionviz.render.explore.inspector import verdict, work_text
from fusionviz.render.hardware.roofline_figure import roofline_figure
from fusionviz.render.units import time_text

WITH_CACHE = [name for name in PRESET_NAMES if preset(name).cache_bandwidth]
GRAPH = generate("mlp", {"hidden": 1024, "batch": 2048, "dtype": "float16"})


def test_the_roofline_agrees_with_the_inspector_on_every_device_with_a_cache():
    assert set().union(*map(checked_bounds, WITH_CACHE)) >= {"cache", "slow memory", "matrix rate"}


def checked_bounds(device):
    hardware, said = preset(device), set()
    unfused = fusionviz.evaluate(GRAPH, hardware=hardware)
    for tile in (None, 16, 128):
        kernels = fusionviz.fuse(GRAPH, "unfused" if tile is None else "tvm").kernels
        schedule = fusionviz.Schedule([fusionviz.Kernel(kernel.ops, tile) for kernel in kernels])
        cost = fusionviz.evaluate(GRAPH, schedule, hardware=hardware)
        chart = roofline_figure(place_kernels(cost, unfused), roofs(GRAPH, hardware), hardware)
        lines = {trace.name.partition(":")[0]: trace for trace in chart.data}
        points = lines["kernels"]
        for (index, note), x, y in zip(points.customdata, points.x, points.y, strict=True):
            kernel = cost.kernels[index]
            bound = re.search(r"is bound by (.*?)<", note)[1]
            assert not kernel.fits or re.match(
                f"Bound by (its |the |the cache's )?{bound}", verdict(GRAPH, kernel, hardware)
            )
            if bound == "bandwidth":
                bound = re.search(r"flops a byte of (.*?),", note)[1]
                # The kernel stands under the sloping part of that memory's roof.
                (left, ridge), (bottom, _) = lines[bound].x, lines[bound].y
                # Idle cores leave bandwidth unused, which moves the ridge to the right.
                busy = cost.kernels[index].demands[0].utilisation
                assert x * busy <= ridge and y <= x * bottom / left * (1 + 1e-9)
            said.add(bound)
    return said


@pytest.fixture(scope="module")
def prefill(tmp_path_factory):
    config = {
        "model_type": "llama",
        "num_hidden_layers": 1,
        "num_key_value_heads": 8,
        "torch_dtype": "bfloat16",
    }
    (path := tmp_path_factory.mktemp("llama") / "config.json").write_text(json.dumps(config))
    graph = fusionviz.load(path, dims={"tokens": 2048, "context": 0})
    return graph, fusionviz.fuse(graph, "patterns")


@pytest.mark.parametrize("device", ["a100", "h100", "b200"])
def test_no_kernel_stands_above_its_roofs(prefill, device):
    """The tiles of a cluster fetch an operand together, which the H100 and the B200 count once."""
    (graph, schedule), hardware = prefill, preset(device)
    cost, unfused = (fusionviz.evaluate(graph, each, hardware=hardware) for each in (schedule, None))
    for mark in place_kernels(cost, unfused):
        slope, top = bandwidths(hardware)[mark.memory], max(roofs(graph, hardware).values())
        assert mark.point.speed <= min(mark.point.intensity * slope, top)


def test_the_inspector_explains_the_time_of_a_fused_attention(prefill):
    cost = fusionviz.evaluate(*prefill, hardware="h100")
    (kernel,) = (each for each in cost.kernels if each.ops[-1].endswith("context"))
    products = 2 * 2 * 32 * 2048 * 2048 * 128 * kernel.tensors[kernel.ops[-1]].passes
    at_roof = time_text(products / max(roofs(prefill[0], cost.hardware).values()), cost.hardware)
    assert f"The matrix work takes {at_roof} at the roof" in work_text(kernel, cost.hardware)
    assert "% of its time goes to too few tiles" in verdict(prefill[0], kernel, cost.hardware)
