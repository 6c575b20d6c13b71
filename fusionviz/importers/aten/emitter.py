"""Collects the ops of a translation. It folds constants, and drops the ops that no output needs."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from fusionviz.importers.aten.program import AtenNode
from fusionviz.importers.masks import MOST_ELEMENTS, with_bands
from fusionviz.ir.definition import Family
from fusionviz.ir.graph import Graph, build_graph, check_op_count
from fusionviz.ir.op import Op, OpSpec, infer_op
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import Shape, Tensor

_KEPT_VALUES = 16
"""A constant with up to this many elements is written into the graph."""


class AtenEmitter:
    """An `Emitter` that also knows the node which is being translated."""

    def __init__(self, sources: Sequence[Tensor], keeps_names: bool) -> None:
        self._keeps_names = keeps_names
        self.scope = self.node_name = ""
        self.results: Sequence[Tensor | None] = ()
        """The shapes and types that PyTorch gives the node's results."""
        self.ops: dict[str, Op] = {}
        self.known: dict[str, Array] = {
            each.name: np.reshape(each.values, each.shape) for each in sources if each.values is not None
        }
        """The values of the tensors that depend on no input or weight."""
        self._tensors = {each.name: each for each in sources}
        self._specs: dict[str, OpSpec] = {}
        self._uses: Counter[str] = Counter()

    def start(self, node: AtenNode) -> None:
        self.scope, self.results = node.scope, node.results
        self.node_name = node.name if self._keeps_names else node.target.strip("_")

    @property
    def result(self) -> Tensor:
        """The first of `results`. A printed graph describes only those that are used."""
        return next(filter(None, self.results))

    def tensor(self, name: str) -> Tensor:
        return self._tensors[name]

    def shape(self, name: str) -> Shape:
        return self._tensors[name].shape

    def axis(self, name: str, dim: int) -> int:
        return dim % max(len(self.shape(name)), 1)

    def __call__(self, kind: str, *inputs: str, name: str | None = None, **attrs: Any) -> str:
        """An op is named after its module and, by default, after its node's operator."""
        check_op_count(len(self.ops) + 1)
        spec = OpSpec(self._unique(self._op_name(name)), kind, inputs, attrs, scope=self.scope)
        op = infer_op(spec, [self._tensors[each] for each in inputs])
        self._tensors[op.name] = op.result
        if (value := self._folded(op)) is None:
            self.ops[op.name], self._specs[op.name] = op, spec
        else:
            self.known[op.name] = value
        return op.name

    def typed(self, kind: str, *operands: str | float, **attrs: Any) -> str:
        """Emit an op whose result has the type of the node's. An operand may be a number."""
        return self(kind, *map(self.operand, operands), dtype=self.result.dtype, **attrs)

    def operand(self, value: str | float) -> str:
        if isinstance(value, str):
            return value
        own = "bool" if isinstance(value, bool) else "int64" if isinstance(value, int) else "float32"
        dtype = self.result.dtype if "float" in self.result.dtype else own
        if (name := f"{float(value)!r} as {dtype}") not in self._tensors:
            self._tensors[name], self.known[name] = Tensor(name, (), dtype), np.array(value, float)
        return name

    def constant(self, tensor: Tensor) -> str:
        name = self._unique(tensor.name)
        self._tensors[name] = replace(tensor, name=name, values=None)
        if tensor.values is not None:
            self.known[name] = np.reshape(tensor.values, tensor.shape)
        return name

    def array(self, values: Array | float) -> str:
        """A constant with the shape and type of the node's result."""
        name = self.constant(Tensor(self.node_name, self.result.shape, self.result.dtype))
        self.known[name] = np.broadcast_to(np.asarray(values, float), self.result.shape)
        return name

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        """Reshapes in a row become one, or none."""
        while (op := self.ops.get(x)) and op.kind == "reshape":
            x = op.inputs[0]
        return x if self.shape(x) == tuple(shape) else self("reshape", x, name="view", shape=list(shape))

    def uniform_value(self, name: str) -> float | None:
        """The value of a constant whose elements are all the same."""
        values = _compact(self.known[name]) if name in self.known else np.empty(0)
        return float(values.flat[0]) if values.size and (values == values.flat[0]).all() else None

    def graph(
        self, name: str, inputs: Sequence[Tensor], weights: Sequence[Tensor], outputs: Sequence[str]
    ) -> Graph:
        needed = self.ancestors(outputs)
        given = {each.name for each in (*inputs, *weights)}
        specs = [spec for spec in self._specs.values() if spec.name in needed]
        constants = []
        for each in [each for each in self._tensors if each in needed - given - self.ops.keys()]:
            tensor = self._tensors[each]
            if each in self.known and tensor.elements <= _KEPT_VALUES:
                tensor = replace(tensor, values=tuple(map(float, self.known[each].flat)))
            elif (value := self.uniform_value(each)) is not None:
                scope = next((spec.scope for spec in specs if each in spec.inputs), "")
                fill = Tensor(self._unique(f"{each} fill"), (), tensor.dtype, values=(value,))
                specs.append(OpSpec(each, "expand", [fill.name], {"shape": tensor.shape}, scope=scope))
                tensor = fill
            constants.append(tensor)
        graph = build_graph(name, inputs, [*weights, *constants], list(_before_readers(specs)), outputs)
        return with_bands(graph, self._typed_values, self.known)

    def ancestors(self, names: Collection[str]) -> set[str]:
        """These tensors, and all that they are computed from."""
        found = set(names)
        for op in reversed(self.ops.values()):
            if op.name in found:
                found.update(op.inputs)
        return found

    def _typed_values(self, name: str) -> Array | None:
        if name not in self.known or self._tensors[name].dtype != "bool":
            return self.known.get(name)
        return np.broadcast_to(_compact(self.known[name]) != 0, self.shape(name))

    def _folded(self, op: Op) -> Array | None:
        reference = op.definition.reference
        if reference is None or not all(each in self.known for each in op.inputs):
            return None
        operands, size = [self.known[each] for each in op.inputs], op.result.elements
        if op.family is Family.ELEMENTWISE and "axis" not in op.attrs:
            operands = list(map(_compact, operands))
            size = prod(np.broadcast_shapes(*(each.shape for each in operands)))
        if size > MOST_ELEMENTS and not op.is_strided_view:
            return None
        with np.errstate(all="ignore"):
            value = reference(op, *[np.asarray(each, float) for each in operands])
        return np.broadcast_to(np.asarray(value, float), op.result.shape)

    def _op_name(self, suggested: str | None) -> str:
        if not self._keeps_names or not suggested:
            return suggested or self.node_name
        return self.node_name if self.node_name.startswith(suggested) else f"{self.node_name}_{suggested}"

    def _unique(self, name: str) -> str:
        scoped = f"{self.scope}/{name}" if self.scope else name
        candidate = scoped
        while candidate in self._tensors:
            self._uses[scoped] += 1
            candidate = f"{scoped}_{self._uses[scoped]}"
        return candidate


def _compact(array: Array) -> Array:
    """The array with extent 1 on the axes over which it is only broadcast."""
    return np.asarray(array[tuple(slice(None) if stride else slice(1) for stride in array.strides)])


def _before_readers(specs: Sequence[OpSpec]) -> Iterator[OpSpec]:
    """The ops in their order, but with each that was added at the end just before its first reader."""
    waiting = {spec.name: spec for spec in specs}
    for spec in specs:
        for name in (*spec.inputs, spec.name):
            if name in waiting:
                yield waiting.pop(name)
