"""Computes the constants of which the import inferred only the shapes."""

from collections.abc import Iterable, Mapping
from math import prod
from pathlib import Path

import numpy as np
import onnx

from fusionviz.importers import diagonals
from fusionviz.importers.onnx.nodes import operands, plain_attributes, run_node
from fusionviz.importers.onnx.op_nodes import stored_array
from fusionviz.importers.onnx.subgraphs import bodies
from fusionviz.importers.onnx.values import OnnxValues
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import Shape

_RESHAPES = {"Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten"}
_RELATIVE = {"Sub", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
_ELEMENTWISE = {*_RELATIVE, "Add", "Mul", "Neg", "Abs", "Min", "Max", "And", "Or", "Xor", "Not", "Where"}
_ELEMENTWISE |= {"Cast", "CastLike"}


class Constants:
    def __init__(
        self,
        model: onnx.ModelProto,
        nodes: Iterable[onnx.NodeProto],
        values: OnnxValues,
        path: Path | None,
        most_elements: int,
    ) -> None:
        """`path` is the model's file. No array of more than `most_elements` is allocated."""
        self._values, self._path, self._most_elements = values, path, most_elements
        self._stored = {tensor.name: tensor for tensor in model.graph.initializer}
        self.maker = {name: node for node in nodes for name in node.output}

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def get(self, name: str, known: dict[str, Array | None] | None = None) -> Array | None:
        """The values, if they can be had. Calls that pass the same `known` share their intermediates."""
        known, pending = {} if known is None else known, [name]
        while pending:
            current = pending[-1]
            if current in known:
                pending.pop()
            elif (array := self._values[current].array) is not None or current not in self.maker:
                is_stored = array is None and current in self._stored
                known[current] = stored_array(self._stored[current], self._path) if is_stored else array
            elif unknown := [each for each in operands(self.maker[current]) if each not in known]:
                pending += unknown
            else:
                known[current] = self._compute(current, known)
        return known[name]

    def _compute(self, name: str, known: Mapping[str, Array | None]) -> Array | None:
        node, shape = self.maker[name], self._values[name].shape
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            return stored_array(node.attribute[0].t, self._path)
        feeds = {each: array for each in operands(node) if (array := known[each]) is not None}
        if len(feeds) < len(set(operands(node))) or any(bodies(node)):
            return None
        try:
            if (view := self._as_view(node, feeds, shape)) is not None:
                return view
            if max(prod(shape), *(each.size for each in feeds.values()), 0) > self._most_elements:
                return None
            return run_node(node, feeds, self._values.opsets).get(name)
        except Exception:  # The reference implementation raises anything.
            return None

    def _as_view(self, node: onnx.NodeProto, feeds: Mapping[str, Array], shape: Shape) -> Array | None:
        """The result as a view of few values, which is how the steps that build a mask can be held."""
        if len(shape) < 2 or not prod(shape) or not feeds or sum(shape[-2:]) > self._most_elements:
            return None
        kind, first = node.op_type, feeds[node.input[0]]

        def run(*arrays: Array) -> Array:
            return run_node(node, dict(zip(feeds, arrays, strict=True)), self._values.opsets)[node.output[0]]

        if kind == "Expand":
            return np.broadcast_to(first, shape)
        if kind == "ConstantOfShape":
            return np.broadcast_to(run(np.ones(1, np.int64)), shape)
        if kind in _RESHAPES and first.squeeze().shape == tuple(extent for extent in shape if extent != 1):
            return first.reshape(shape)
        if kind in ("Slice", "Transpose"):
            return run(*feeds.values())
        if kind == "Trilu" and (values := diagonals.diagonals_of(first)) is not None:
            offsets = np.arange(1 - shape[-2], shape[-1]) - feeds.get([*node.input, ""][1], 0)
            is_kept = offsets >= 0 if plain_attributes(node).get("upper", 1) else offsets <= 0
            return diagonals.from_diagonals(np.where(is_kept, values, np.zeros_like(values)), shape)
        if kind in _ELEMENTWISE:
            return diagonals.elementwise(run, list(feeds.values()), shape, is_relative=kind in _RELATIVE)
        return None
