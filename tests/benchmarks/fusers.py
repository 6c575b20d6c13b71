"""Each fuser from a cold start, with the choice of its tiles."""

import gc
from statistics import median

import fusionviz
from fusionviz.generate import generate
from tests.support.graphs import OWN_FUSERS
from tests.support.models import MINILM_DIMS, minilm


def _seconds(graph, name):
    gc.collect()
    return fusionviz.explain(graph, name).statistics["seconds"]


def measure():
    small, large = (generate("transformer", {"layers": layers}) for layers in (11, 110))
    graphs = fusionviz.load(minilm(), dims=MINILM_DIMS), small, large
    for name in (name for name in OWN_FUSERS if name != "search"):
        rounds = [[_seconds(graph, name) for graph in graphs] for _ in range(3)]
        real, few, many = map(median, zip(*rounds, strict=True))
        yield f"`{name}` on MiniLM", 1000 * real, 2000, "ms"
        yield f"`{name}` on {len(large.ops):,} ops", 1000 * many, 10_000, "ms"
        yield f"`{name}` on {len(large.ops):,} ops ÷ on {len(small.ops)}", many / few, 15, "×"
