"""Pricing a schedule of about 1,000 ops, each in a kernel of its own: the most kernels that it can have."""

from dataclasses import replace
from statistics import median
from time import perf_counter

from fusionviz import Kernel, Schedule
from fusionviz.cost.model import TileModel
from fusionviz.generate import generate
from fusionviz.ir.presets import preset
from tests.support.graphs import graph_of


def milliseconds(action, *arguments):
    start = perf_counter()
    action(*arguments)
    return 1000 * (perf_counter() - start)


def _all_different(device):
    weights = {f"w{index}": (200 + index, 201 + index) for index in range(1000)}
    graph = graph_of(
        {"n0": (256, 200)}, *(f"n{i + 1} matmul n{i} w{i}" for i in range(1000)), weights=weights
    )
    schedule = Schedule(tuple(Kernel((name,), 128) for name in graph.op))
    return median(milliseconds(TileModel(graph, preset(device)).price, schedule) for _ in range(5))


def measure():
    fresh, edited, automatic = [], [], []
    for run in range(9):
        graph = generate("transformer", {"layers": 35})
        schedule = Schedule(tuple(Kernel((name,), 128) for name in graph.op))
        model = TileModel(graph, graph.hardware)
        fresh.append(milliseconds(model.price, schedule))
        index = 29 * run + 1
        retiled = schedule.with_kernel(
            index, replace(schedule.kernels[index], tile=64, retain=schedule.kernels[index].ops)
        )
        edited.append(milliseconds(model.price, retiled))
        untiled = Schedule(tuple(Kernel((name,)) for name in graph.op))
        automatic.append(milliseconds(TileModel(graph, graph.hardware).price, untiled))
    yield f"Price a transformer of {len(graph.ops):,} ops with given tiles", median(fresh), 100, "ms"
    yield "The same after one edit", median(edited), 10, "ms"
    for device in ("generic-gpu", "h100"):
        yield f"Price 1,000 matmuls, no two alike, on {device}", _all_different(device), 100, "ms"
    yield "Price the transformer with automatic tiles", median(automatic), None, "ms"
