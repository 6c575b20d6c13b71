"""What the workloads of the wider set of measurements are built with."""

import random
from contextlib import contextmanager
from dataclasses import replace
from math import gcd
from typing import NamedTuple

from fusionviz.generate.builder import Builder
from fusionviz.ir.graph import Graph
from fusionviz.ir.schedule import Kernel, Schedule
from fusionviz.ir.tensor import NARROW_FLOATS, Tensor
from tests.support.graphs import ROOT

FOLDER = ROOT.parent / "shared" / "measurements" / "wider"
FUSERS = {"unfused": "eager", "compiled": "inductor", "runtime": "inductor"}


class Part(NamedTuple):
    graph: Graph
    schedule: Schedule | str
    count: float = 1


class Program(Builder):
    """A builder in which each op is one of PyTorch's operators, unless it is emitted inside `call`."""

    def __init__(self, name, dtype):
        super().__init__(name, random.Random(0), dtype)
        self.calls = []

    @classmethod
    def continuing(cls, graph, dtype):
        """With the graph's inputs, weights and nodes, but none of its ops yet."""
        program = cls(graph.name, dtype)
        for each in graph.inputs:
            program.input(each.name, *each.shape, dtype=each.dtype)
        for each in graph.weights:
            program.constant(each)
        program.origins |= graph.origins
        return program

    def again(self, op, *inputs, **attrs):
        """An op of another graph, under the same name."""
        return self(op.kind, *(inputs or op.inputs), name=op.name, **{**op.attrs, **attrs})

    def stored(self, name, dtype, *shape):
        return self.constant(Tensor(name, shape, dtype))

    def with_number(self, kind, x, number, **attrs):
        return self(
            kind, x, self.constant(Tensor("number", (), self.tensor(x).dtype, values=(number,))), **attrs
        )

    def reshaped(self, x, *shape):
        return self("reshape", x, shape=shape)

    @contextmanager
    def call(self):
        first = len(self.ops)
        yield
        self.calls.append(ops := tuple(self.ops)[first:])
        self.origins |= dict.fromkeys(ops, ops[-1])

    def graph(self):
        return replace(self.finish(), from_pytorch=True)

    def by_fuser(self, name):
        return [Part(self.graph(), name)]

    def as_one_kernel(self):
        return [Part(self.graph(), Schedule([Kernel(tuple(self.ops))]))]

    def as_called(self):
        """A kernel for each `call`, and for each op outside one."""
        calls = {name: ops for ops in self.calls for name in ops}
        kernels = dict.fromkeys(calls.get(name, (name,)) for name in self.ops)
        return [Part(self.graph(), Schedule(list(map(Kernel, kernels))))]


def quantised(emit, x, dtype, block=None, scale_dtype="float32"):
    """`x` in a narrow float, and its scales: one for each row, or for each `block` of a row."""
    *rows, length = emit.shape(x)
    x = emit.reshaped(x, *rows, length // block, block) if block else x
    largest = emit("reduce", emit("abs", x), mode="max")
    scales = emit.with_number("div", largest, {"float8": 448, "float4": 6}[dtype], dtype=scale_dtype)
    return emit("quantize", x, scales, dtype=dtype), scales


def block_scaled(emit, blocks, scales, dtype, *shape):
    """An operand with a scale for each block, as the matmul that it is emitted with takes it in `dtype`."""
    return emit.reshaped(
        emit("dequantize", blocks, scales, dtype=dtype, scaled=dtype if dtype in NARROW_FLOATS else None),
        *shape,
    )


def block_weight(emit, shape, dtype, taken_as, block, scale_dtype="float32"):
    """A weight of [..., n, k] with a scale for each `block`, which is a number of columns and a depth."""
    *lead, n, k = shape
    columns, depth = gcd(n, block[0]), gcd(k, block[1])
    by_block = (n // columns, columns) if columns > 1 else (n,)
    weight = emit.stored("weight", dtype, *lead, *by_block, k // depth, depth)
    scales = emit.stored("scales", scale_dtype, *lead, n // columns, *[1] * (columns > 1), k // depth, 1)
    return block_scaled(emit, weight, scales, taken_as, *shape)


def workloads(table):
    """A decorator that adds a function to the table, under the function's name."""
    return lambda function: table.setdefault(function.__name__, function)
