"""Short ways to write and price small graphs."""

from pathlib import Path

import fusionviz
from fusionviz.ir.graph import build_graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.op import OpSpec
from fusionviz.ir.schedule import Schedule
from fusionviz.ir.tensor import Tensor

ROOT = Path(__file__).parents[2]
WORKED = ROOT / "examples" / "worked"
NODE_LIST = ROOT / "examples" / "node-list"

OWN_FUSERS = ("eager", "inductor", "unfused", "greedy", "patterns", "stream", "tvm", "xla", "search")
"""Those that need no ONNX model."""

# A byte a cycle, a flop a cycle and no launch: times can be read as counts.
UNIT = Hardware(10**9, 1, 0, 64)


def graph_of(tensors, *ops, weights=None, outputs=None, dtype="int8"):
    """Each op is "name kind input ...", or that and a dict of attributes. By default an element is a byte."""
    specs = []
    for op in ops:
        text, attrs = (op, {}) if isinstance(op, str) else op
        name, kind, *inputs = text.split()
        own = {key: value for key, value in attrs.items() if key != "scope"}
        specs.append(OpSpec(name, kind, inputs, own, scope=attrs.get("scope", "")))
    given, stored = (
        [Tensor(name, shape, dtype) for name, shape in each.items()] for each in (tensors, weights or {})
    )
    return build_graph("test", given, stored, specs, outputs)


def price(graph, *kernels, hardware=UNIT):
    return fusionviz.evaluate(graph, Schedule(kernels), hardware=hardware)


def groups(schedule):
    return [" ".join(kernel.ops) for kernel in schedule.kernels]


def worked(name):
    return fusionviz.load(WORKED / name / "graph.json")


# Traffic and launches cost much and arithmetic little, so that most merges pay.
MEMORY_BOUND = Hardware(10**6, 1, 100, 32, 1000, 1000)
SQUARES = {"x": (32, 32), "z": (32, 32)}
WEIGHTS = {"w": (32, 32), "bias": (32,)}


def fused(fuser, *ops, outputs=None, tensors=SQUARES, hardware=MEMORY_BOUND, **options):
    """A fuser's result on a small graph, with inputs x and z and weights w and bias."""
    graph = graph_of(tensors, *ops, weights=WEIGHTS, outputs=outputs)
    return fusionviz.explain(graph, fuser, hardware=hardware, **options)


def brief(fuser):
    """Options with which a fuser ends soon, and always in the same way."""
    return {"iterations": 150} if fuser == "search" else {}


def assert_runs(graph, hardware, schedule):
    """The definition of a valid schedule, checked without the code under test."""
    available = {tensor.name for tensor in (*graph.inputs, *graph.weights)}
    for kernel in schedule.kernels:
        kinds = [graph.op[name].kind for name in kernel.ops]
        assert 0 < len(kinds) == len(set(kernel.ops))
        assert len(kinds) - kinds.count("reshape") <= hardware.max_fusion_depth
        assert "opaque" not in kinds or len(kinds) == 1
        available |= set(kernel.ops)
        assert all(source in available for name in kernel.ops for source in graph.op[name].inputs)
    assert available >= set(graph.op)
