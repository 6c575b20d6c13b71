"""Collects a template's tensors and ops."""

import random
from collections import Counter
from dataclasses import replace
from typing import Any

from fusionviz.ir.graph import Graph, build_graph, check_op_count
from fusionviz.ir.op import OpSpec, infer_op
from fusionviz.ir.tensor import Band, Tensor


class Builder:
    """Builds a graph op by op. Names are made unique within the current `scope`. It is an `Emitter`."""

    def __init__(self, name: str, rng: random.Random, dtype: str) -> None:
        self.name, self.rng, self.dtype = name, rng, dtype
        self.warnings: list[str] = []
        self.scope = ""
        self.further_outputs: list[str] = []
        """The results that are outputs although an op reads them."""
        self._inputs: list[Tensor] = []
        self._weights: list[Tensor] = []
        self._specs: list[OpSpec] = []
        self._tensors: dict[str, Tensor] = {}
        self._inferred = 0
        self._uses: Counter[str] = Counter()

    def input(self, name: str, *shape: int, dtype: str | None = None) -> str:
        self._tensors[name] = Tensor(name, shape, dtype or self.dtype)
        self._inputs.append(self._tensors[name])
        return name

    def weight(self, name: str, *shape: int, value: float | None = None) -> str:
        values = None if value is None else (value,)
        return self.constant(Tensor(name, shape, self.dtype, values=values))

    def mask(self, band: Band, rows: int, columns: int) -> str:
        return self.constant(Tensor("mask", (rows, columns), self.dtype, band=band))

    def constant(self, tensor: Tensor) -> str:
        name = self._unique(tensor.name)
        self._tensors[name] = replace(tensor, name=name)
        self._weights.append(self._tensors[name])
        return name

    def tensor(self, name: str) -> Tensor:
        """Results are inferred only when one is asked for, since most templates need none."""
        for spec in self._specs[self._inferred :]:
            self._tensors[spec.name] = infer_op(spec, [self._tensors[each] for each in spec.inputs]).result
        self._inferred = len(self._specs)
        return self._tensors[name]

    def op(self, kind: str, *inputs: str, name: str | None = None, **attrs: Any) -> str:
        check_op_count(len(self._specs) + 1)
        self._specs.append(OpSpec(self._unique(name or kind), kind, inputs, attrs, scope=self.scope))
        return self._specs[-1].name

    __call__ = op

    def matmul(self, source: str, rows: int, columns: int, name: str = "matmul") -> str:
        """`source` times a new weight."""
        return self.op("matmul", source, self.weight(f"{name}_weight", rows, columns), name=name)

    def linear(self, source: str, rows: int, columns: int, name: str) -> str:
        product = self.matmul(source, rows, columns, name)
        return self.op("add", product, self.weight(f"{name}_bias", columns), name=f"{name}_add")

    def activation(self, source: str) -> str:
        """Apply an activation that the seed picks."""
        return self.op(self.rng.choice(("relu", "gelu", "tanh", "sigmoid")), source)

    def finish(self) -> Graph:
        graph = build_graph(self.name, self._inputs, self._weights, self._specs)
        return replace(
            graph, outputs=(*graph.outputs, *self.further_outputs), import_warnings=tuple(self.warnings)
        )

    def _unique(self, name: str) -> str:
        scoped = f"{self.scope}/{name}" if self.scope else name
        self._uses[scoped] += 1
        return scoped if self._uses[scoped] == 1 else f"{scoped}_{self._uses[scoped]}"
