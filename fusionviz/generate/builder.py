"""Collects a template's tensors and ops."""

import random
from typing import Any

from fusionviz.ir.errors import located
from fusionviz.ir.graph import Graph
from fusionviz.ir.served import ServedModel
from fusionviz.ir.tensor import Band, Tensor
from fusionviz.ops.builder import GraphBuilder


class Builder(GraphBuilder):
    def __init__(self, name: str, rng: random.Random, dtype: str) -> None:
        super().__init__()
        self.name, self.rng, self.dtype = name, rng, dtype
        self.warnings: list[str] = []
        self.further_outputs: list[str] = []
        """The results that are outputs although an op reads them."""
        self.origins: dict[str, str] = {}
        self.served: ServedModel | None = None
        self._inputs: list[Tensor] = []

    def input(self, name: str, *shape: int, dtype: str | None = None) -> str:
        self._tensors[name] = Tensor(name, shape, dtype or self.dtype)
        self._inputs.append(self._tensors[name])
        return name

    def weight(self, name: str, *shape: int, value: float | None = None) -> str:
        values = None if value is None else (value,)
        return self.constant(Tensor(name, shape, self.dtype, values=values))

    def mask(self, band: Band, rows: int, columns: int) -> str:
        return self.constant(Tensor("mask", (rows, columns), self.dtype, band=band))

    def op(self, kind: str, *inputs: str, name: str | None = None, **attrs: Any) -> str:
        with located(f"op {name or kind!r}"):
            return self(kind, *inputs, name=name, **attrs)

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
        ops = tuple(self.ops.values())
        read = {source for op in ops for source in op.inputs}
        outputs = tuple(
            dict.fromkeys([*[name for name in self.ops if name not in read], *self.further_outputs])
        )
        sources = tuple(self._inputs), tuple(self.constants.values())
        return Graph(
            self.name,
            *sources,
            ops,
            outputs,
            ops,
            import_warnings=tuple(self.warnings),
            origins=self.origins,
            served=self.served,
        )
