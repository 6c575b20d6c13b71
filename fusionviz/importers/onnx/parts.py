"""Collects the ops that one ONNX node decomposes into, and names them after the node."""

from collections.abc import Callable, Container, Mapping
from dataclasses import replace
from itertools import chain, count
from typing import Any

from fusionviz.ir.errors import GraphError
from fusionviz.ir.op import OpSpec, infer_op
from fusionviz.ir.tensor import Tensor


class NodeParts:
    """An `Emitter` whose ops read ONNX values by their ONNX names."""

    def __init__(self, prefix: str, taken: Container[str], outer: Callable[[str], Tensor]) -> None:
        self._prefix, self._taken, self._outer = prefix, taken, outer
        self._specs: dict[str, OpSpec] = {}
        self._tensors: dict[str, Tensor] = {}
        self.constants: dict[str, Tensor] = {}

    def __call__(self, kind: str, *inputs: str, name: str | None = None, **attrs: Any) -> str:
        spec = OpSpec(self._fresh(name or kind), kind, inputs, attrs)
        self._tensors[spec.name] = infer_op(spec, list(map(self.tensor, inputs))).result
        self._specs[spec.name] = spec
        return spec.name

    def tensor(self, name: str) -> Tensor:
        return self._tensors.get(name) or self._outer(name)

    def constant(self, tensor: Tensor) -> str:
        name = self._fresh(tensor.name)
        self._tensors[name] = self.constants[name] = replace(tensor, name=name)
        return name

    def _fresh(self, name: str) -> str:
        scoped = f"{self._prefix}/{name}"
        choices = chain([scoped], (f"{scoped}_{number}" for number in count(2)))
        return next(each for each in choices if each not in self._taken and each not in self._tensors)

    def specs(self, results: Mapping[str, str]) -> list[OpSpec]:
        """The ops that these results need. `results` maps ONNX values to the tensors that they are.

        The op that gives a value is named after that value. Raises if its shape is not the one ONNX infers.
        """
        renamed: dict[str, str] = {}
        for value, source in results.items():
            wanted, found = self._outer(value), self.tensor(source)
            if found.shape != wanted.shape:
                raise GraphError(f"its result has shape {list(found.shape)}, not {list(wanted.shape)}")
            if found.dtype != wanted.dtype:
                source = self("cast", source, dtype=wanted.dtype)
            elif source not in self._specs or source in renamed:
                source = self("reshape", source, shape=wanted.shape)
            renamed[source] = value
        needed, specs = set(renamed), []
        for spec in reversed(self._specs.values()):
            if spec.name in needed:
                needed.update(spec.inputs)
                inputs = [renamed.get(source, source) for source in spec.inputs]
                specs.append(replace(spec, name=renamed.get(spec.name, spec.name), inputs=inputs))
        return specs[::-1]
