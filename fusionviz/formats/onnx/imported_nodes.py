"""The nodes and the constants behind the ops of an imported model."""

from collections.abc import Mapping
from math import prod
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from fusionviz.formats.onnx import writer
from fusionviz.formats.onnx.importer import ImportedModel
from fusionviz.formats.onnx.op_nodes import OpNodes, constant_node, stored_array
from fusionviz.formats.onnx.subgraphs import bodies
from fusionviz.formats.onnx.values import operands, run_node
from fusionviz.ir.op import Op
from fusionviz.ir.source import Array

_MOST_ELEMENTS = 2**28
"""A larger constant is not computed. It is treated as a weight without values."""


def nodes_of_import(imported: ImportedModel, folder: Path | None) -> OpNodes:
    """An op keeps the node that it came from. The ops and weights of a decomposition are written anew."""
    graph, values, constants = imported.graph, imported.values, _Constants(imported, folder)
    value = {name: name for name in graph.tensor} | {op: name for name, op in imported.names.items()}
    types = writer.element_types(graph.tensor.values())
    types |= {name: each.element_type for name, each in values.items()}

    def nodes(op: Op) -> list[onnx.NodeProto]:
        if op.name in graph.decomposed_ops:
            return writer.nodes_of_op(graph, value, types, values.opsets.get("", 1), op)
        return _own_nodes(imported, constants, value, op)

    def constant(name: str) -> Array | None:
        return (
            constants.get(name) if name in values else writer.listed_values(graph.tensor[name], types[name])
        )

    return OpNodes(nodes, value, types, values.opsets, constant)


class _Constants:
    """Computes the constants of which the import inferred only the shapes."""

    def __init__(self, imported: ImportedModel, folder: Path | None) -> None:
        self._values, self._folder = imported.values, folder
        self._stored = {tensor.name: tensor for tensor in imported.model.graph.initializer}
        self.maker = {name: node for node in imported.nodes for name in node.output}

    def get(self, name: str) -> Array | None:
        known: dict[str, Array | None] = {}
        pending = [name]
        while pending:
            current = pending[-1]
            if (array := self._values[current].array) is not None or current not in self.maker:
                is_stored = array is None and current in self._stored
                known[current] = stored_array(self._stored[current], self._folder) if is_stored else array
            elif unknown := [each for each in operands(self.maker[current]) if each not in known]:
                pending += unknown
                continue
            else:
                known[current] = self._compute(current, known)
            pending.pop()
        return known[name]

    def _compute(self, name: str, known: Mapping[str, Array | None]) -> Array | None:
        node = self.maker[name]
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            return stored_array(node.attribute[0].t, self._folder)
        feeds = {each: array for each in operands(node) if (array := known[each]) is not None}
        if (
            len(feeds) < len(set(operands(node)))
            or any(bodies(node))
            or prod(self._values[name].shape) > _MOST_ELEMENTS
        ):
            return None
        try:
            return run_node(node, feeds, self._values.opsets).get(name)
        except Exception:  # The reference implementation raises anything.
            return None


def _own_nodes(
    imported: ImportedModel, constants: _Constants, value: Mapping[str, str], op: Op
) -> list[onnx.NodeProto]:
    """A copy of the op's node, preceded by constants for the operands that became its attributes."""
    result, inputs = value[op.name], [value[name] for name in op.inputs]
    node = onnx.NodeProto.FromString(constants.maker[result].SerializeToString())
    node.output[:] = [
        name if name in ("", result) else f"{result}/unused{at}" for at, name in enumerate(node.output)
    ]
    nodes = []
    for at, name in enumerate(node.input):
        if not name or name in inputs:
            continue
        node.input[at] = f"{result}/operand{at}"
        if imported.values[name].constant and (array := constants.get(name)) is not None:
            nodes.append(constant_node(node.input[at], array))
        elif node.op_type in ("Reshape", "Expand"):  # Its shape was pinned.
            nodes.append(constant_node(node.input[at], np.array(op.result.shape, np.int64)))
        elif node.op_type == "CastLike":
            return [
                helper.make_node("Cast", inputs, [result], node.name, to=imported.values[result].element_type)
            ]
        else:
            shape = constant_node(f"{result}/shape", np.array(op.result.shape, np.int64))
            return [shape, helper.make_node("Reshape", [inputs[0], shape.output[0]], [result], node.name)]
    return [*nodes, node]
