"""Exports schedules as Triton files, and runs them in Triton's interpreter."""

import os
import runpy
from dataclasses import replace
from itertools import count

import numpy as np
import scipy

from fusionviz.analysis.comparison import price_entry
from fusionviz.cost.rules import cost_model
from fusionviz.execute.inputs import seeded
from fusionviz.execute.verification import error_between
from fusionviz.ir.graph import build_graph
from fusionviz.ir.op import OpSpec
from fusionviz.ops.evaluation import evaluate
from fusionviz.tasks.exports import EXPORTS, Subject
from tests.support.optional import optional

os.environ.setdefault("TRITON_INTERPRET", "1")
torch = optional("torch")
optional("triton")
_NUMBERS = count()


class Exported:
    def __init__(self, folder, graph, schedule, hardware="h100", **options):
        self.graph, self.warnings = graph, []
        self.entry = price_entry(cost_model(graph, graph.machine(hardware)), schedule)
        self.text = EXPORTS["triton"](Subject(self.entry, self.warnings.append, **options))
        self.path = folder / f"kernels_{next(_NUMBERS)}.py"
        self.path.write_text(self.text, encoding="utf-8")
        self.module = runpy.run_path(str(self.path))

    @property
    def runs_in(self):
        return [kernel.runs_in for kernel in self.module["KERNELS"]]

    def tensors(self):
        graph, wanted = self.graph.typed, self.module["TENSORS"]
        return {
            each.name: torch.tensor(np.array(seeded(graph, each, 0))).to(wanted[each.name].dtype)
            for each in (*graph.inputs, *graph.weights)
        }

    def errors(self, opaque=None):
        """How far the kernels and the plain PyTorch version are from the ops' NumPy references."""
        values = {
            name: (tensor.double() if tensor.is_floating_point() else tensor).numpy()
            for name, tensor in self.tensors().items()
        }
        with np.errstate(all="ignore"):
            for op in self.graph.typed.ops:
                operands = [values[name] for name in op.inputs]
                values[op.name] = opaque(op, operands) if op.kind == "opaque" else evaluate(op, operands)
            results = [self.module[name](**self.tensors()) for name in ("run", "reference")]
        assert all(tuple(each) == self.graph.outputs for each in results)
        return [
            max(error_between(tensor.double().numpy(), values[name]) for name, tensor in each.items())
            for each in results
        ]


def in_float64(graph):
    """A random graph's types are there to vary its bytes. Its opaque ops become erfc, which PyTorch has."""
    inputs, weights = (
        [each if each.dtype == "int64" else replace(each, dtype="float64") for each in tensors]
        for tensors in (graph.inputs, graph.weights)
    )
    specs = [
        OpSpec(op.name, "erfc", op.inputs)
        if op.kind == "opaque"
        else OpSpec(op.name, op.kind, op.inputs, op.attrs)
        for op in graph.ops
    ]
    return build_graph(graph.name, inputs, weights, specs)


def erfc(op, operands):
    return scipy.special.erfc(operands[0])
