"""Collects a template's tensors and ops."""

import random
from collections import Counter
from dataclasses import replace
from typing import Any

from fusionviz.ir.graph import Graph, build_graph, check_op_count
from fusionviz.ir.op import OpSpec
from fusionviz.ir.tensor import Band, Tensor


class Builder:
    """Builds a graph op by op. Names are made unique within the current `scope`."""

    def __init__(self, rng: random.Random, dtype: str) -> None:
        self.rng = rng
        self.scope = ""
        self.further_outputs: list[str] = []
        """The results that are outputs although an op reads them."""
        self._dtype = dtype
        self._inputs: list[Tensor] = []
        self._weights: list[Tensor] = []
        self._specs: list[OpSpec] = []
        self._uses: Counter[str] = Counter()

    def input(self, name: str, *shape: int) -> str:
        self._inputs.append(Tensor(name, shape, self._dtype))
        return name

    def weight(self, name: str, *shape: int, value: float | None = None) -> str:
        values = None if value is None else (value,)
        self._weights.append(Tensor(self._unique(name), shape, self._dtype, values=values))
        return self._weights[-1].name

    def mask(self, band: Band, rows: int, columns: int) -> str:
        self._weights.append(Tensor(self._unique("mask"), (rows, columns), self._dtype, band=band))
        return self._weights[-1].name

    def op(self, kind: str, *inputs: str, name: str | None = None, **attrs: Any) -> str:
        check_op_count(len(self._specs) + 1)
        self._specs.append(OpSpec(self._unique(name or kind), kind, inputs, attrs, scope=self.scope))
        return self._specs[-1].name

    def matmul(self, source: str, rows: int, columns: int, name: str = "matmul") -> str:
        """`source` times a new weight."""
        return self.op("matmul", source, self.weight(f"{name}_weight", rows, columns), name=name)

    def linear(self, source: str, rows: int, columns: int, name: str) -> str:
        product = self.matmul(source, rows, columns, name)
        return self.op("add", product, self.weight(f"{name}_bias", columns), name=f"{name}_add")

    def activation(self, source: str) -> str:
        """Apply an activation that the seed picks."""
        return self.op(self.rng.choice(("relu", "gelu", "tanh", "sigmoid")), source)

    def finish(self, name: str) -> Graph:
        graph = build_graph(name, self._inputs, self._weights, self._specs)
        return replace(graph, outputs=(*graph.outputs, *self.further_outputs))

    def _unique(self, name: str) -> str:
        scoped = f"{self.scope}/{name}" if self.scope else name
        self._uses[scoped] += 1
        return scoped if self._uses[scoped] == 1 else f"{scoped}_{self._uses[scoped]}"
