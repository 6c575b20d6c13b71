"""Collects the ops of a translation. It folds constants, and drops the ops that no output needs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from fusionviz.importers import diagonals
from fusionviz.importers.aten.program import AtenNode, TorchName
from fusionviz.importers.masks import MOST_ELEMENTS, with_bands
from fusionviz.ir.definition import Family
from fusionviz.ir.dtypes import HALF_FLOATS, converted, is_float, register_type
from fusionviz.ir.errors import GraphError
from fusionviz.ir.graph import Graph, build_graph
from fusionviz.ir.op import Op, OpSpec
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import Tensor
from fusionviz.ops.builder import GraphBuilder
from fusionviz.ops.evaluation import evaluate

_RELATIVE = ("sub", "equal", "less", "lessorequal", "greater", "greaterorequal")
"""The ops whose result depends only on the difference of their operands."""


class AtenEmitter(GraphBuilder):
    """A builder that also knows the node which is being translated."""

    first_number = 1
    kept_values = 16
    """A constant with up to this many elements is written into the graph."""

    def __init__(self, sources: Sequence[Tensor], keeps_names: bool) -> None:
        super().__init__()
        self._keeps_names = self._is_prefixed = keeps_names
        self.target = self.node_name = self._owner = ""
        self.float_format = ""
        """The format of the 8-bit float that the node asks for, such as "e5m2"."""
        self.is_channels_last = False
        """Whether the strides of the node's result or first operand put the channels innermost."""
        self.results: Sequence[Tensor | None] = ()
        """The shapes and types that PyTorch gives the node's results."""
        self.owners: dict[str, str] = {}
        """For each op, the name of the node that it came from."""
        self.known: dict[str, Array] = {}
        """The values of the tensors that depend on no input or weight."""
        for each in sources:
            self._tensors[each.name] = each
            if each.values is not None:
                self._know(each.name, np.reshape(each.values, each.shape))

    def start(self, node: AtenNode, *, is_composite: bool = False) -> None:
        self.scope, self.results, self._owner = node.scope, node.results, node.name
        self.node_name = node.name if self._keeps_names else node.target.strip("_")
        named = (
            each.name for each in (*node.arguments, *node.keywords.values()) if isinstance(each, TorchName)
        )
        self.float_format = next((name.partition("_")[2] for name in named if name.startswith("float8_")), "")
        self.is_channels_last = any(len(each) > 2 and each[1] == 1 < each[-1] for each in node.strides)
        self.target, self._is_prefixed = node.pure_target, self._keeps_names or is_composite

    @property
    def result(self) -> Tensor:
        """The first of `results`. A printed graph describes only those that are used."""
        if (result := next(filter(None, self.results), None)) is None:
            raise GraphError("it has no result")
        return result

    def axis(self, name: str, dim: int) -> int:
        return dim % max(len(self.shape(name)), 1)

    def __call__(self, kind: str, *inputs: str | None, name: str | None = None, **attrs: Any) -> str:
        """An op is named after its module and, by default, after its node's operator."""
        attrs |= {"channels_last": True} if kind == "conv2d" and self.is_channels_last else {}
        name = super().__call__(kind, *inputs, name=self._op_name(name), **attrs)
        self.owners[name] = self._owner
        if (value := self._folded(self.ops[name])) is not None:
            del self.ops[name]
            self._know(name, value)
        return name

    def opaque(self, operator: str, operands: Sequence[str], result: Tensor, **attrs: Any) -> str:
        return self("opaque", *operands, original=operator, shape=result.shape, dtype=result.dtype, **attrs)

    def cast(self, x: str, dtype: str) -> str:
        return x if self.tensor(x).dtype == dtype else self("cast", x, name="to", dtype=dtype)

    def typed(self, kind: str, *operands: str | float, **attrs: Any) -> str:
        """Emit an op whose result has the type of the node's. An operand may be a number."""
        return self(kind, *map(self.operand, operands), dtype=self.result.dtype, **attrs)

    def operand(self, value: str | float, dtype: str | None = None) -> str:
        """A number becomes a constant, by default of the result's type, if that is a float that holds it."""
        if isinstance(value, str):
            return value
        if dtype is None and is_float(own := self.result.dtype):
            is_exact = own in HALF_FLOATS and converted(value, own).item() == value
            dtype = own if is_exact else register_type(own)
        elif dtype is None:
            dtype = "bool" if isinstance(value, bool) else "int64" if isinstance(value, int) else "float32"
        if (name := f"{value if float(value) != value else float(value)!r} as {dtype}") not in self._tensors:
            self._tensors[name] = Tensor(name, (), dtype)
            self._know(name, value)
        return name

    def constant(self, tensor: Tensor) -> str:
        name = super().constant(replace(tensor, values=None))
        if tensor.values is not None:
            self._know(name, np.reshape(tensor.values, tensor.shape))
        return name

    def array(self, values: Array | float) -> str:
        """A constant with the shape and type of the node's result."""
        name = self.constant(Tensor(self.node_name, self.result.shape, self.result.dtype))
        self._know(name, values)
        return name

    def table(self, name: str, values: Array, dtype: str = "int64") -> str:
        """A constant with these values."""
        name = self.constant(Tensor(name, values.shape, dtype))
        self._know(name, values)
        return name

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        """Reshapes in a row become one, or none."""
        while (op := self.ops.get(x)) and op.kind == "reshape":
            x = op.inputs[0]
        return x if self.shape(x) == tuple(shape) else self("reshape", x, name="view", shape=list(shape))

    def uniform_value(self, name: str) -> float | None:
        """The value of a constant whose elements are all the same."""
        values = _distinct(self.known[name]) if name in self.known else np.empty(0)
        return values.flat[0].item() * 1 if values.size and (values == values.flat[0]).all() else None

    def graph(
        self, name: str, inputs: Sequence[Tensor], weights: Sequence[Tensor], outputs: Sequence[str]
    ) -> Graph:
        needed = self.ancestors(outputs)
        given = {each.name for each in (*inputs, *weights)}
        specs = [
            OpSpec(op.name, op.kind, op.inputs, op.attrs, scope=op.scope)
            for op in self.ops.values()
            if op.name in needed
        ]
        constants = []
        for each in [*filter((needed - given - self.ops.keys()).__contains__, self._tensors)]:
            tensor = self._tensors[each]
            if each in self.known and tensor.elements <= self.kept_values:
                tensor = replace(tensor, values=tuple(each * 1 for each in self.known[each].ravel().tolist()))
            elif (value := self.uniform_value(each)) is not None:
                scope = next((spec.scope for spec in specs if each in spec.inputs), "")
                fill = Tensor(self.unique(f"{each} fill"), (), tensor.dtype, values=(value,))
                specs.append(OpSpec(each, "expand", [fill.name], {"shape": tensor.shape}, scope=scope))
                tensor = fill
            constants.append(tensor)
        graph = build_graph(name, inputs, [*weights, *constants], list(_before_readers(specs)), outputs)
        return with_bands(graph, self.known.get, self.known)

    def _know(self, name: str, values: Array | float) -> None:
        """Integers are held exactly, and floats in 64 bits. Half floats are rounded first."""
        dtype, array = self.tensor(name).dtype, _distinct(given := np.asarray(values))
        if dtype in HALF_FLOATS or not is_float(dtype):
            array = converted(array, dtype)
        array = array.astype(float) if is_float(dtype) else array
        spread = diagonals.from_diagonals if array.ndim < given.ndim else np.broadcast_to
        self.known[name] = spread(array, self.shape(name))

    def _folded(self, op: Op) -> Array | None:
        reference = op.definition.reference
        if reference is None or not all(each in self.known for each in op.inputs):
            return None
        operands = [self.known[each] for each in op.inputs]
        if op.is_strided_view:
            return np.asarray(reference(op, *operands))
        if op.result.elements > MOST_ELEMENTS and (mask := _as_long_mask(op, operands)) is not None:
            return mask
        if any(_compact(each).size > MOST_ELEMENTS for each in operands):
            return None
        # A mask is small only while it stays broadcast, so it is widened here and not by `evaluate`.
        compact = [
            each.astype(np.int64) if each.dtype.kind in "bi" else each for each in map(_compact, operands)
        ]
        if op.family is Family.ELEMENTWISE and "axis" not in op.attrs:
            operands, size = compact, prod(np.broadcast_shapes(*(each.shape for each in compact)))
        else:
            operands, size = list(map(np.broadcast_to, compact, map(np.shape, operands))), op.result.elements
        return evaluate(op, operands) if size <= MOST_ELEMENTS else None

    def _op_name(self, suggested: str | None) -> str:
        if not self._is_prefixed or not suggested:
            return suggested or self.node_name
        return self.node_name if self.node_name.startswith(suggested) else f"{self.node_name}_{suggested}"


def _compact(array: Array) -> Array:
    """The array with extent 1 on the axes over which it is only broadcast."""
    return np.asarray(array[tuple(slice(None) if stride else slice(1) for stride in array.strides)])


def _distinct(array: Array) -> Array:
    """As `_compact`, but a view that repeats a value along each diagonal gives just those values."""
    compact = _compact(array)
    is_matrix = compact.ndim > 1 and compact.size == prod(compact.shape[-2:]) and min(compact.shape[-2:]) > 1
    is_repeated = is_matrix and compact.strides[-2] == -compact.strides[-1]
    found = diagonals.diagonals_of(compact) if is_repeated else None
    return compact if found is None else found


def _as_long_mask(op: Op, operands: Sequence[Array]) -> Array | None:
    """A step towards the mask of a long sequence, as a view of one value for each diagonal."""
    shape = op.result.shape
    if op.kind == "reshape" and operands[0].squeeze().shape == tuple(each for each in shape if each != 1):
        return operands[0].reshape(shape)
    if op.family is not Family.ELEMENTWISE or "axis" in op.attrs or len(shape) < 2:
        return None
    if min(np.broadcast_shapes((1, 1), *(_compact(each).shape for each in operands))[-2:]) == 1:
        return None  # It is broadcast, and so is small anyway.
    return diagonals.elementwise(
        lambda *edges: evaluate(op, edges), operands, shape, is_relative=op.kind in _RELATIVE
    )


def _before_readers(specs: Sequence[OpSpec]) -> Iterator[OpSpec]:
    """The ops in their order, but with each that was added at the end just before its first reader."""
    waiting = {spec.name: spec for spec in specs}
    for spec in specs:
        for name in (*spec.inputs, spec.name):
            if name in waiting:
                yield waiting.pop(name)
