"""Runs graphs and schedules in tests. The opaque ops of a random graph have no model file behind them."""

from dataclasses import replace

import numpy as np

import fusionviz
from fusionviz.execute.verification import error_between, starting_values, verify
from fusionviz.ir.errors import RunError
from fusionviz.ops.evaluation import evaluate


class SortingSource:
    """Every opaque op sorts all of its operand."""

    sample = None

    def weights(self):
        return {}

    def assumed_inputs(self):
        return {}

    def check_runnable(self, op):
        assert op.kind == "opaque"

    def run(self, op, operands):
        return np.sort(operands[0], axis=None).reshape(op.result.shape).astype(float)

    def runtime_outputs(self, values):
        raise RunError("there is no model")


def verified(graph, schedule, hardware):
    graph = replace(graph, open_source=SortingSource)
    return verify(graph, schedule, fusionviz.evaluate(graph, schedule, hardware=hardware))


def plain_values(graph):
    """Every tensor of a graph that remembers its weights and inputs."""
    values = starting_values(graph, graph.open_source(), 0, [])
    with np.errstate(all="ignore"):
        for op in graph.typed.ops:
            values[op.name] = evaluate(op, [values[name] for name in op.inputs])
    return values


def wrong_outputs(graph):
    """The outputs that differ from those of the program that the graph came from."""
    values, expected = plain_values(graph), graph.open_source().sample.outputs
    return [name for name, value in expected.items() if error_between(values[name], value) > 1e-4]
