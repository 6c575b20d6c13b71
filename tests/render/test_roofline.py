import re

import fusionviz
from fusionviz.analysis.roofline import place_kernels, roofs
from fusionviz.generate import generate
from fusionviz.ir.presets import PRESET_NAMES, preset
from fusionviz.render.explore.inspector import verdict
from fusionviz.render.hardware.roofline_figure import roofline_figure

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
