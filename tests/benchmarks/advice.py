"""How soon the advice on Llama 3 8B is complete, and how quickly and how well a tile is chosen.

If FUSIONVIZ_RELEASE names a checkout of an earlier release with a .venv, that is timed in the same run.
"""

import json
import os
import random
import resource
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from statistics import median
from time import perf_counter
from urllib.request import urlopen

import fusionviz
from fusionviz import Kernel, Schedule
from tests.support.browser import Explorer, open_browser, serving
from tests.support.graphs import ROOT, graph_of

LLAMA = "examples/language-models/llama-3-8b.json"
FIRST_TILES = Path(__file__).with_name("tight-tiles.json")
"""For each `tight_case`, the tile and depth that the first release's method chose."""

_STEPS = f"""
import time, fusionviz
from fusionviz.analysis.comparison import run_fuser
from fusionviz.analysis.scopes import Scopes
from fusionviz.analysis.suggestions import suggest
from fusionviz.cost.rules import cost_model
graph = fusionviz.load({LLAMA!r})
model, scopes = cost_model(graph, graph.machine()), Scopes(graph)
entry, start = run_fuser(model, "unfused"), time.process_time()
suggest(model, entry, float("inf"), scopes=scopes)
print(time.process_time() - start)
"""

_MATMUL = """
import statistics, time
from fusionviz import Kernel
from fusionviz.cost.rules import cost_model
from tests.support.graphs import graph_of
shapes = [(4096, 4096, 4096), (2048, 4096, 14336), (1, 4096, 4096), (128, 384, 1536), (512, 768, 768)]
times = []
for m, k, n in shapes * 9:
    graph = graph_of({"a": (m, k), "b": (k, n)}, "y matmul a b", dtype="bfloat16")
    model, start = cost_model(graph, graph.machine("h100")), time.process_time()
    model.price_kernel(Kernel(("y",)))
    times.append(time.process_time() - start)
print(1000 * statistics.median(times))
"""


def _printed(python, folder, script):
    return float(subprocess.run([python, "-c", script], cwd=folder, capture_output=True, check=True).stdout)


def _fusing_seconds(python, folder):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    for fuser in ("greedy", "xla"):
        line = [python, "-m", "fusionviz", "fuse", LLAMA, "--fuser", fuser, "--json"]
        subprocess.run(line, cwd=folder, capture_output=True, check=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def _comparison_seconds(python, folder):
    """By the clock, since the search has a time limit."""
    with open_browser() as browser, serving(LLAMA, program=(python, "-m"), cwd=folder) as address:
        urlopen(f"{address}/_stcore/health").close()
        start = perf_counter()
        explorer = Explorer(browser, address, wait_for_fusers=False)
        explorer.page.wait_for_selector("[data-working=false]", timeout=300_000)
        return perf_counter() - start


def tight_case(seed):
    """A matmul with what usually follows it, on a teaching machine with 6 to 260 kB of fast memory."""
    rng = random.Random(seed)
    m, k, n, p = (rng.randint(20, 1500) for _ in range(4))
    ops = rng.choice(
        [
            ["y matmul a b"],
            ["h matmul a b", "y layernorm h"],
            ["h matmul a b", "y matmul h c"],
            ["h matmul a b", "s softmax h", "y matmul s c"],
            ["h matmul a b", "y gelu h"],
        ]
    )
    graph = graph_of({"a": (m, k), "b": (k, n), "c": (n, p)}, *ops, dtype="float32")
    machine = graph.machine(rng.choice(["easy", "medium", "hard", "expert"]))
    return graph, replace(machine, fast_mem_capacity=int(2 ** rng.uniform(12.5, 18)), max_fusion_depth=8)


def _share_of_slower_tiles():
    slower = []
    for seed, (*tile, depth) in enumerate(json.loads(FIRST_TILES.read_text())):
        graph, hardware = tight_case(seed)
        first, now = (
            fusionviz.evaluate(graph, Schedule([Kernel(tuple(graph.op), *choice)]), hardware=hardware)
            for choice in ((tuple(tile), depth), ())
        )
        if first.feasible:
            slower.append(not now.feasible or now.latency > 1.01 * first.latency)
    return 100 * sum(slower) / len(slower)


def measure():
    trees = [(sys.executable, ROOT)]
    if release := os.environ.get("FUSIONVIZ_RELEASE"):
        trees.append((f"{release}/.venv/bin/python", release))
    measures = [
        ("`greedy` and `xla` on Llama 3 8B, with start-up", _fusing_seconds, 3, None, "s"),
        ("All of its next steps priced", lambda *tree: _printed(*tree, _STEPS), 3, 1, "s"),
        ("From opening it in the page to a complete comparison", _comparison_seconds, 1, 10, "s"),
        ("An automatic tile for one matmul on `h100`", lambda *tree: _printed(*tree, _MATMUL), 3, 2, "ms"),
    ]
    for what, timed, rounds, target, unit in measures:
        now, *then = map(median, zip(*[[timed(*tree) for tree in trees] for _ in range(rounds)], strict=True))
        yield what, now, target, unit
        for earlier in then:
            yield "The same in the earlier release", earlier, None, unit
            if target is None:
                yield "Today's time as a share of that", 100 * now / earlier, 16.7, "%"
    yield "Tight-memory tiles over 1% slower than the first release's", _share_of_slower_tiles(), 1, "%"
