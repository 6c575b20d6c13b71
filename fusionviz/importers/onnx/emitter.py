"""Collects the ops of one ONNX node."""

from collections.abc import Container, Mapping
from math import isfinite
from typing import Any

import onnx

from fusionviz.importers.onnx.values import OnnxValues
from fusionviz.ir.errors import GraphError
from fusionviz.ir.op import OpSpec
from fusionviz.ir.tensor import Tensor
from fusionviz.ops.builder import GraphBuilder


class UnsupportedError(Exception):
    """This use of a known op has no translation. It may name the part at fault."""


class OnnxEmitter(GraphBuilder):
    """Its ops read ONNX values by their ONNX names, and are named `PREFIX/part`."""

    def __init__(self, node: onnx.NodeProto, values: OnnxValues, prefix: str, taken: Container[str]) -> None:
        super().__init__()
        self.node, self.values, self.scope, self._taken = node, values, prefix, taken
        self.opset = values.opsets.get("", 1)

    def __call__(self, kind: str, *inputs: str | None, name: str | None = None, **attrs: Any) -> str:
        return super().__call__(kind, *inputs, name=name, **{key: _storable(attrs[key]) for key in attrs})

    @property
    def result(self) -> Tensor:
        """The node's first result, as ONNX infers it."""
        return self.tensor(self.node.output[0])

    def tensor(self, name: str) -> Tensor:
        if name not in self._tensors:
            self._tensors[name] = self.values.tensor(name)
        return self._tensors[name]

    def is_taken(self, name: str) -> bool:
        return name in self._tensors or name in self._taken

    def numbers(self, operand: str | None, what: str, attribute: list[Any] | None = None) -> list[Any] | None:
        """A list that newer opsets give as a constant operand, and older ones as an attribute."""
        if operand is None:
            return attribute
        if (array := self.values[operand].array) is None:
            raise UnsupportedError(f"a value of {what!r} that is known only when the model runs")
        return list(array.ravel().tolist())

    def specs(self, results: Mapping[str, str]) -> list[OpSpec]:
        """The ops that these results need. `results` maps ONNX values to the tensors that they are.

        The op that gives a value is named after that value. Raises if its shape is not the one ONNX infers.
        An op that gives a value all by itself takes that value's type, and any other is followed by a cast.
        """
        renamed: dict[str, str] = {}
        dtypes: dict[str, dict[str, str]] = {}
        for value, source in results.items():
            wanted, found = self.tensor(value), self.tensor(source)
            if found.shape != wanted.shape:
                raise GraphError(f"its result has shape {list(found.shape)}, not {list(wanted.shape)}")
            op = self.ops.get(source)
            is_whole = op and op.kind != "reshape" and self.ops.keys().isdisjoint(op.inputs)
            if found.dtype != wanted.dtype and is_whole:
                dtypes[source] = {"dtype": wanted.dtype}
            elif found.dtype != wanted.dtype:
                source = self("cast", source, dtype=wanted.dtype)
            elif source not in self.ops or source in renamed:
                source = self("reshape", source, shape=wanted.shape)
            renamed[source] = value
        needed = self.ancestors(renamed)
        # Where there are no ops but the results, they are listed in the node's order.
        ops = [op for op in self.ops.values() if op.name in needed]
        return [
            OpSpec(
                renamed.get(op.name, op.name),
                op.kind,
                [renamed.get(source, source) for source in op.inputs],
                {**op.attrs, **dtypes.get(op.name, {})},
            )
            for op in (ops if len(ops) > len(renamed) else map(self.ops.__getitem__, renamed))
        ]


def _storable(value: Any) -> Any:
    """An op takes an infinity or a NaN as text."""
    if isinstance(value, list):
        return list(map(_storable, value))
    return str(value) if isinstance(value, float) and not isfinite(value) else value
