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

# A byte a cycle, a flop a cycle and no launch: times can be read as counts.
UNIT = Hardware(10**9, 1, 0, 64)


def graph_of(tensors, *ops, weights=None, outputs=None, dtype="int8"):
    """Each op is "name kind input ...", or that and a dict of attributes. By default an element is a byte."""
    specs = []
    for op in ops:
        text, attrs = (op, {}) if isinstance(op, str) else op
        name, kind, *inputs = text.split()
        specs.append(OpSpec(name, kind, inputs, attrs))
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
