"""The search under the default rules: real models, its time limit, and how many small graphs it proves."""

from itertools import islice
from time import perf_counter

import fusionviz
from fusionviz.formats.contest import read_problem
from fusionviz.generate import TEMPLATES, generate
from tests.support.contest import random_problem
from tests.support.graphs import OWN_FUSERS
from tests.support.models import GPT2_DIMS, MINILM_DIMS, RESNET, gpt2, minilm
from tests.support.random_graphs import random_graph, random_hardware


def _latency(graph, fuser):
    return fusionviz.evaluate(graph, fusionviz.fuse(graph, fuser)).latency


def _unproved(what, cases):
    proved = [
        fusionviz.explain(graph, "search", hardware=hardware).statistics["ended_by"] == "proof"
        for graph, hardware in cases
    ]
    return f"Not proved in 5 s, of {len(proved)} {what}", proved.count(False), 1, ""


def measure():
    models = {
        "MiniLM": fusionviz.load(minilm(), dims=MINILM_DIMS),
        "ResNet-50": fusionviz.load(RESNET),
        "GPT-2": fusionviz.load(gpt2(), dims=GPT2_DIMS),
    }
    for name, graph in models.items():
        rival = min(_latency(graph, fuser) for fuser in OWN_FUSERS if fuser != "search")
        fusion = fusionviz.explain(graph, "search", time_limit=9.5)
        latency = fusionviz.evaluate(graph, fusion.schedule).latency
        yield f"{name}: latency saved over the best other fuser", 100 * (1 - latency / rival), None, "%"
        yield f"{name}: latency above the bound", 100 * (latency / fusion.lower_bound - 1), 10, "%"
        yield f"{name}: time taken", fusion.statistics["seconds"], 10, "s"

    large = generate("transformer", {"layers": 110})
    start = perf_counter()
    fusionviz.fuse(large, "search")
    yield f"Time taken on {len(large.ops):,} ops with a limit of 5 s", perf_counter() - start, 5.5, "s"

    small = [graph for graph in map(generate, TEMPLATES) if len(graph.ops) <= 12]
    machines = "easy", "medium", "hard", "expert", "generic-gpu"
    yield _unproved("templates and machines", [(graph, machine) for graph in small for machine in machines])
    problems = (random_problem(seed, 12, (64, 128, 256, 512), 128) for seed in range(30))
    faster = (each | {"slow_memory_bandwidth": 40 * each["slow_memory_bandwidth"]} for each in problems)
    yield _unproved(
        "random contest problems of 12 ops", [(read_problem(each, "random"), None) for each in faster]
    )
    drawn = ((random_graph(seed, 12), random_hardware(seed)) for seed in range(10_000))
    yield _unproved("random graphs of 12 ops", islice((case for case in drawn if len(case[0].ops) == 12), 30))
