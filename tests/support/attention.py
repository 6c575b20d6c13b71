"""Schedules of attention.

The timings are those of the attention that Dao et al. (2022, table 18) timed on an A100 40 GB:
16 x 8 heads of 64, in float16.
"""

from dataclasses import replace

import fusionviz
from fusionviz import Kernel, Schedule
from fusionviz.cost.dtypes import retyped
from fusionviz.cost.rules import cost_model
from fusionviz.fusers.view_links import ViewLinks
from fusionviz.generate import generate

MEASURED_MS = {
    128: (0.21, 0.08),
    256: (0.22, 0.09),
    512: (0.43, 0.18),
    1024: (1.27, 0.68),
    2048: (4.32, 2.40),
    4096: (16.47, 8.42),
    8192: (67.77, 33.54),
}
"""By sequence length: PyTorch, and FlashAttention."""


def attention(sequence):
    return retyped(generate("attention", {"sequence": sequence, "heads": 128, "head_size": 64}), "float16")


def unfused_cost(sequence):
    """The measured code cannot have scaled the scores in a kernel of its own. With six passes over them,
    4,096 tokens would take 16.6 ms at the data sheet's bandwidth, which is more than was measured."""
    graph = attention(sequence)
    groups = ("transpose",), ("scores", "scaled"), ("softmax",), ("context",)
    return fusionviz.evaluate(graph, Schedule(list(map(Kernel, groups))), hardware="a100-40gb")


def fused_cost(sequence, tiling=None):
    graph = attention(sequence)
    kernel = replace(tiling or Kernel(()), ops=tuple(graph.op))
    return fusionviz.evaluate(graph, Schedule([kernel]), hardware="a100-40gb")


def flash_schedule(graph, hardware, choose):
    """A step with one kernel forwards, one for dQ, and one for dK and dV. `choose` gives each its tile."""
    links = ViewLinks(cost_model(graph, hardware))
    forward = tuple(name for name in links.sources if not graph.op[name].is_backward)
    pair = ("backward/value_gradient", "backward/key_gradient")
    others = [pair if name in pair else (name,) for name in links.sources if name not in forward]
    return links.schedule(choose(links.with_views(ops)) for ops in dict.fromkeys([forward, *others]))
