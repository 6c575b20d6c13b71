"""Runs schedules of random graphs, whose opaque ops have no model file behind them."""

from dataclasses import replace

import numpy as np

import fusionviz
from fusionviz.execute.verification import verify
from fusionviz.ir.errors import RunError


class SortingSource:
    """Every opaque op sorts all of its operand."""

    sample = None

    def weights(self):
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
