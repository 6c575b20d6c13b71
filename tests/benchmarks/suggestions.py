"""The best next steps: how long the first look takes, and how far following the top step gets."""

from time import perf_counter

import fusionviz
from fusionviz.analysis.comparison import price_entry, run_fuser
from fusionviz.analysis.scopes import Scopes
from fusionviz.analysis.suggestions import suggest
from fusionviz.cost.rules import cost_model
from fusionviz.generate import generate
from fusionviz.ir.schedule import one_op_per_kernel
from tests.support.models import GPT2_DIMS, MINILM_DIMS, RESNET, gpt2, minilm

STEPS = 10


def _follow(graph, device, steps):
    """The seconds that the first look takes, and the schedule after taking the top step `steps` times."""
    model, scopes = cost_model(graph, graph.machine(device)), Scopes(graph)
    entry, times = price_entry(model, one_op_per_kernel(graph)), []
    for _ in range(steps):
        start = perf_counter()
        offered = suggest(model, entry, 1, scopes=scopes).suggestions
        times.append(perf_counter() - start)
        entry = price_entry(model, offered[0].schedule) if offered else entry
    return times[0], model, entry


def measure():
    models = {
        "MiniLM": fusionviz.load(minilm(), dims=MINILM_DIMS),
        "ResNet-50": fusionviz.load(RESNET),
        "GPT-2": fusionviz.load(gpt2(), dims=GPT2_DIMS),
    }
    for name, graph in models.items():
        for device in ("generic-gpu", "h100"):
            seconds, model, entry = _follow(graph, device, STEPS)
            rival = min(run_fuser(model, fuser).cost.latency for fuser in ("tvm", "inductor"))
            yield f"{name} on {device}: first look", seconds, 1.5, "s"
            share = 100 * entry.cost.latency / rival
            yield f"{name} on {device}: latency after {STEPS} steps, against tvm or inductor", share, 110, "%"
    large = generate("transformer", {"layers": 345})
    yield f"First look at {len(large.ops):,} ops on a100", _follow(large, "a100", 1)[0], 5, "s"
