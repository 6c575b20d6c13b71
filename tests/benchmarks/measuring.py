"""Predicted against measured, on graphs that calibration has not seen."""

from statistics import median
from time import perf_counter

import fusionviz
from fusionviz.analysis.comparison import price_entry
from fusionviz.cost.rules import cost_model
from fusionviz.execute.calibration import calibrate
from fusionviz.execute.measurement import agreement, measure
from fusionviz.generate import generate
from tests.support.models import MINILM_DIMS, RESNET, minilm

FUSERS = ("unfused", "greedy", "patterns", "stream", "tvm", "xla", "inductor")


def _graphs():
    yield "chain, 2048²", generate("chain", {"size": 2048})
    yield "long skip, 1024²", generate("long-skip", {"size": 1024})
    yield "MLP, 512 wide", generate("mlp", {"hidden": 512, "batch": 1024})
    yield "attention, 1024", generate("attention", {"sequence": 1024, "heads": 8})
    yield "conv block, 56²", generate("conv-block", {"image": 56})
    yield "transformer, 2 layers", generate("transformer")
    yield "MiniLM-L6", fusionviz.load(minilm(), dims=MINILM_DIMS)
    yield "ResNet-50", fusionviz.load(RESNET)


def _row(name, timings):
    correlation, error = agreement(timings)
    times = [each.measured * 1e3 for each in timings]
    spread = median((each.most - each.least) / each.measured for each in timings)
    ranked = "" if correlation is None else f"{correlation:.2f}"
    span = f"{min(times):.1f} to {max(times):.1f}"
    print(f"| {name} | {len(times)} | {span} | {spread:.0%} | {ranked} | {error:.0%} |")
    return correlation, error


def print_table():
    print("| Graph | Schedules | Measured, ms | Spread | Rank correlation | Median error |")
    print("|---|--:|--:|--:|--:|--:|")
    timings, took = [], 0
    for name, graph in _graphs():
        # A shared machine's speed drifts, so it is calibrated afresh for each graph.
        start = perf_counter()
        hardware = calibrate()
        took = max(took, perf_counter() - start)
        model, entries = cost_model(graph, hardware), {}
        for fuser in FUSERS:
            entry = price_entry(model, fusionviz.fuse(graph, fuser, hardware=hardware))
            # Fusers often agree, and the same schedule twice would flatter the correlation.
            tiled = frozenset((each.ops, each.tile, each.depth, each.resident) for each in entry.cost.kernels)
            entries.setdefault(tiled, (fuser, entry))
        own = [result.total for result in measure(graph, dict(entries.values()), budget=600).values()]
        _row(name, own)
        timings += own
    correlation, error = _row("All", timings)
    print(f"\nThe slowest calibration of {hardware.name} took {took:.1f} s (target: 30 s).")
    return not (took < 30 and len(timings) >= 30 and correlation >= 0.9 and error <= 0.2)
