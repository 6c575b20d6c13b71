"""The search on `h100` with a limit of ten seconds: its attention, its layers, its seeds and its bound."""

from pathlib import Path
from tempfile import TemporaryDirectory

import fusionviz
from tests.support.bounds import GRAPHS, floors_and_prices
from tests.support.gpu_cases import SIZES
from tests.support.graphs import OWN_FUSERS
from tests.support.llama import LLAMA_3_8B, attention_kernels, llama
from tests.support.models import MINILM_DIMS, RESNET, minilm
from tests.support.vit import vit

_PHASES = {"prefill": (4096, 0), "decode": (1, 8192)}
_FUZZED = 500


def _searched(graph, seed=0):
    fusion = fusionviz.explain(graph, "search", hardware="h100", time_limit=10, seed=seed)
    return fusionviz.evaluate(graph, fusion.schedule, hardware="h100"), fusion.lower_bound


def _best_rival(graph):
    schedules = (fusionviz.fuse(graph, name, hardware="h100") for name in OWN_FUSERS if name != "search")
    return min(fusionviz.evaluate(graph, schedule, hardware="h100").latency for schedule in schedules)


def _model_rows(name, graph):
    runs = [_searched(graph, seed) for seed in range(3)]
    latencies, bound = [cost.latency for cost, _ in runs], runs[0][1]
    yield f"{name}: latency", runs[0][0].seconds * 1e6, None, "µs"
    yield (
        f"{name}: slowest of three seeds above the fastest",
        100 * (max(latencies) / min(latencies) - 1),
        3,
        "%",
    )
    yield (
        f"{name}: slowest seed above the best other fuser",
        100 * (max(latencies) / _best_rival(graph) - 1),
        0.01,
        "%",
    )
    yield f"{name}: latency above the bound", 100 * (latencies[0] / bound - 1), 25, "%"
    return runs[0][0]


def _llama_rows(phase):
    graphs = {layers: llama(layers, *_PHASES[phase], **LLAMA_3_8B) for layers in (1, 2, 32)}
    costs = {1: _searched(graphs[1])[0]}
    for layers in (2, 32):
        costs[layers] = yield from _model_rows(f"Llama {phase}, {layers} layers", graphs[layers])
    apart = sum(layers - len(attention_kernels(graphs[layers], cost)) for layers, cost in costs.items())
    yield f"Llama {phase}: layers whose attention is not one kernel", apart, 1, ""
    extended = costs[2].latency + 30 * (costs[2].latency - costs[1].latency)
    yield (
        f"Llama {phase}: 32 layers above what 1 and 2 predict",
        100 * (costs[32].latency / extended - 1),
        3,
        "%",
    )


def _cases_out_of_range():
    cases, missed = [kind(*each) for kind, sizes in SIZES.items() for each in sizes], 0
    with TemporaryDirectory() as folder:
        for case in cases:
            _, cost = case.searched(Path(folder), time_limit=5)
            missed += not (cost.feasible and case.least <= cost.seconds * 1e6 <= case.most)
    return f"Out of range, of {len(cases)} small cases", missed, 1, ""


def _floors_beaten():
    pairs = [
        pair
        for make in GRAPHS.values()
        for seed in range(_FUZZED)
        for pair in floors_and_prices(make(seed), seed)
    ]
    beaten = sum(floor > price * (1 + 1e-9) for floor, price in pairs)
    return f"Below their bound, of {len(pairs):,} random schedules and kernels", beaten, 1, ""


def measure():
    yield from _model_rows("MiniLM", fusionviz.load(minilm(), dims=MINILM_DIMS))
    yield from _model_rows("ResNet-50", fusionviz.load(RESNET))
    yield from _model_rows("ViT-B/16", vit())
    for phase in _PHASES:
        yield from _llama_rows(phase)
    yield _cases_out_of_range()
    yield _floors_beaten()
