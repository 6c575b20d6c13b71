"""The best next steps: how long the complete list takes, and how far following the top step gets."""

from time import process_time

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
    """The seconds that the first list takes, and the schedule after taking the top step `steps` times."""
    model, scopes = cost_model(graph, graph.machine(device)), Scopes(graph)
    entry, times = price_entry(model, one_op_per_kernel(graph)), []
    for _ in range(steps):
        start = process_time()
        offered = suggest(model, entry, scopes=scopes).suggestions
        times.append(process_time() - start)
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
            yield f"{name} on {device}: complete list", seconds, 1.5, "s"
            share = 100 * entry.cost.latency / rival
            yield f"{name} on {device}: latency after {STEPS} steps, against tvm or inductor", share, 110, "%"
    large = generate("transformer", {"layers": 345})
    yield f"Complete list for {len(large.ops):,} ops on a100", _follow(large, "a100", 1)[0], 5, "s"
