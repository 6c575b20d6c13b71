"""The ONNX nodes behind each op of a graph, which export and the running of opaque ops both need."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path

import numpy as np
import onnx
from onnx import external_data_helper, helper, numpy_helper

from fusionviz.formats.onnx.importer import ImportedModel
from fusionviz.formats.onnx.subgraphs import bodies
from fusionviz.formats.onnx.values import operands, run_node
from fusionviz.ir.op import Op
from fusionviz.ir.source import Array

_MOST_ELEMENTS = 2**28
"""A larger constant is not computed. It is treated as a weight without values."""


@dataclass(frozen=True)
class OpNodes:
    nodes: Callable[[Op], list[onnx.NodeProto]]
    """Gives an op's nodes, which read nothing but the op's inputs."""
    value: Mapping[str, str]
    """Each tensor's name in ONNX."""
    types: Mapping[str, int]
    """The element type for each ONNX name."""
    opsets: Mapping[str, int]
    constant: Callable[[str], Array | None]
    """A weight's values; None if the file lacks them."""


def stored_array(tensor: onnx.TensorProto, folder: Path | None) -> Array | None:
    """The tensor's values. None if they were left out, or their file is missing or in another folder."""
    try:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            if folder is None:
                return None
            tensor = onnx.TensorProto.FromString(tensor.SerializeToString())
            # ONNX refuses a path that leads outside the folder.
            external_data_helper.load_external_data_for_tensor(tensor, str(folder))
        return numpy_helper.to_array(tensor)
    except (OSError, ValueError, TypeError, KeyError, RuntimeError, onnx.checker.ValidationError):
        return None


def constant_node(name: str, array: Array) -> onnx.NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array))


def nodes_of_import(imported: ImportedModel, folder: Path | None) -> OpNodes:
    constants = _Constants(imported, folder)
    value = {name: name for name in imported.graph.tensor} | {op: name for name, op in imported.names.items()}
    types = {name: each.element_type for name, each in imported.values.items()}
    return OpNodes(
        partial(_own_nodes, imported, constants, value), value, types, imported.values.opsets, constants.get
    )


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
