"""Builds a graph op by op, for the templates and for both importers of models."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from fusionviz.ir.graph import check_op_count
from fusionviz.ir.op import Op, OpSpec, infer_op
from fusionviz.ir.tensor import Shape, Tensor


class GraphBuilder:
    """An `Emitter` that infers each op as it is added, and gives it a unique name in the current `scope`."""

    first_number = 2
    """What the second use of a name ends with."""

    def __init__(self) -> None:
        self.scope = ""
        self.ops: dict[str, Op] = {}
        self.constants: dict[str, Tensor] = {}
        self._tensors: dict[str, Tensor] = {}
        self._uses: Counter[str] = Counter()

    def __call__(self, kind: str, *inputs: str | None, name: str | None = None, **attrs: Any) -> str:
        """Add an op, and return its name. Inputs and attributes that are None are left out."""
        check_op_count(len(self.ops) + 1)
        operands = [each for each in inputs if each]
        attrs = {key: value for key, value in attrs.items() if value is not None}
        spec = OpSpec(self.unique(name or kind), kind, operands, attrs, scope=self.scope)
        op = self.ops[spec.name] = infer_op(spec, list(map(self.tensor, operands)))
        self._tensors[op.name] = op.result
        return op.name

    def constant(self, tensor: Tensor) -> str:
        name = self.unique(tensor.name)
        self._tensors[name] = self.constants[name] = replace(tensor, name=name)
        return name

    def tensor(self, name: str) -> Tensor:
        return self._tensors[name]

    def shape(self, name: str) -> Shape:
        return self.tensor(name).shape

    def ancestors(self, names: Iterable[str]) -> set[str]:
        """These tensors, and all that they are computed from."""
        found = set(names)
        for op in reversed(self.ops.values()):
            if op.name in found:
                found.update(op.inputs)
        return found

    def unique(self, name: str) -> str:
        candidate = scoped = f"{self.scope}/{name}" if self.scope else name
        while self.is_taken(candidate):
            candidate = f"{scoped}_{self.first_number + self._uses[scoped]}"
            self._uses[scoped] += 1
        return candidate

    def is_taken(self, name: str) -> bool:
        return name in self._tensors
