"""The generated C: a matmul against NumPy's, and predicted against measured on graphs new to calibration."""

from dataclasses import replace
from statistics import median
from time import perf_counter, thread_time
from unittest.mock import patch

import numpy as np
from threadpoolctl import threadpool_limits

import fusionviz
from fusionviz import Kernel, Schedule
from fusionviz.analysis.comparison import price_entry
from fusionviz.cost.rules import cost_model
from fusionviz.execute.calibration import calibrate
from fusionviz.execute.compiled import compiled_schedules
from fusionviz.execute.measurement import agreement, measure
from fusionviz.execute.verification import starting_values
from fusionviz.generate import generate
from tests.support.graphs import UNIT, graph_of
from tests.support.models import MINILM_DIMS, RESNET, minilm

FUSERS = ("unfused", "greedy", "patterns", "stream", "tvm", "xla", "inductor")
RETILED, TILES = ("unfused", "inductor"), (8, 16, 32, 64, 128)


def _graphs():
    yield "chain, 2048²", generate("chain", {"size": 2048})
    yield "long skip, 1024²", generate("long-skip", {"size": 1024})
    yield "MLP, 512 wide", generate("mlp", {"hidden": 512, "batch": 1024})
    yield "attention, 1024", generate("attention", {"sequence": 1024, "heads": 8})
    yield "conv block, 56²", generate("conv-block", {"image": 56})
    yield "transformer, 2 layers", generate("transformer")
    yield "MiniLM-L6", fusionviz.load(minilm(), dims=MINILM_DIMS)
    yield "ResNet-50", fusionviz.load(RESNET)


def _entries(graph, hardware):
    """Each fuser's schedule, and two of them with one tile for all kernels, where that fits."""
    schedules = {fuser: fusionviz.fuse(graph, fuser, hardware=hardware) for fuser in FUSERS}
    for fuser in RETILED:
        for tile in TILES:
            kernels = schedules[fuser].kernels
            schedules[f"{fuser} {tile}"] = Schedule(replace(each, tile=tile, depth=None) for each in kernels)
    model, distinct = cost_model(graph, hardware), {}
    for name, schedule in schedules.items():
        cost = (entry := price_entry(model, schedule)).cost
        if cost.feasible:  # Fusers often agree, and the same schedule twice would flatter the correlation.
            tiled = frozenset((each.ops, each.tile, each.depth, each.resident) for each in cost.kernels)
            distinct.setdefault(tiled, (name, entry))
    return dict(distinct.values())


def _matmul_against_numpy():
    """The share of NumPy's speed that the C reaches. The two take turns, and each one's least time counts."""
    graph = graph_of({"a": (1024, 1024), "b": (1024, 1024)}, "y matmul a b", dtype="float32")
    entry = price_entry(cost_model(graph, UNIT), Schedule([Kernel(("y",), (256, 256), 64)]))
    values = starting_values(graph, None, 0, [])
    (compiled,), out, rounds = compiled_schedules([entry], values), np.empty((1024, 1024), np.float32), []
    with threadpool_limits(1):
        for _ in range(15):
            start = thread_time()
            np.matmul(values["a"], values["b"], out)
            rounds.append((thread_time() - start, *compiled.play()))
    theirs, ours = np.min(rounds, axis=0)
    print(f"The 1024³ matmul takes {ours * 1e3:.1f} ms in C and {theirs * 1e3:.1f} ms in NumPy:", end=" ")
    print(f"{theirs / ours:.0%} of NumPy's speed (target: 50%).\n")
    return theirs / ours


def _row(name, totals):
    """Prints a graph's row. Returns its agreement if it has ten schedules that span a factor of two."""
    timings, fusers = list(totals.values()), [each for fuser, each in totals.items() if fuser in FUSERS]
    correlation, error = agreement(timings)
    among_fusers, times = agreement(fusers).rank_correlation, [each.measured * 1e3 for each in timings]
    spread = median((each.most - each.least) / each.measured for each in timings)
    cells = [
        name,
        len(times),
        f"{min(times):,.0f} to {max(times):,.0f}",
        f"{spread:.0%}",
        f"{correlation:.2f}",
    ]
    cells += f"{error:.0%}", f"{len(fusers)}: {among_fusers:.2f}" if among_fusers is not None else ""
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return (correlation, error) if len(times) >= 10 and max(times) >= 2 * min(times) else None


# The thread's processor time leaves out the waits that other processes on a shared machine cause.
@patch("fusionviz.execute.compiled.perf_counter", thread_time)
def print_table():
    share = _matmul_against_numpy()
    print("| Graph | Schedules | Measured, ms | Spread | Rank correlation | Median error | Fusers alone |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    rows, took = [], 0
    for name, graph in _graphs():
        # A shared machine's speed drifts, so it is calibrated afresh for each graph.
        start = perf_counter()
        hardware = calibrate()
        took = max(took, perf_counter() - start)
        results = measure(graph, _entries(graph, hardware), budget=3600)
        rows.append(_row(name, {fuser: each.total for fuser, each in results.items()}))
    counted = list(filter(None, rows))
    correlation, error = (median(each) for each in zip(*counted, strict=True))
    print(
        f"\nOver {len(counted)} graphs (target: 6), the median rank correlation is {correlation:.2f}", end=" "
    )
    print(f"(target: 0.85) and the median error {error:.0%} (target: 20%).")
    print(f"The slowest calibration of {hardware.name} took {took:.1f} s (target: 30 s).")
    return not (share >= 0.5 and took < 30 and len(counted) >= 6 and correlation >= 0.85 and error <= 0.2)
