"""The nodes and the constants behind the ops of an imported model."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from fusionviz.importers.onnx import writer
from fusionviz.importers.onnx.constants import Constants
from fusionviz.importers.onnx.importer import ImportedModel
from fusionviz.importers.onnx.op_nodes import OpNodes, constant_node
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.ir.source import Array

_MOST_ELEMENTS = 2**28
"""A larger constant is not computed. It is treated as a weight without values."""


def nodes_of_import(
    imported: ImportedModel, graph: Graph, model: onnx.ModelProto, path: Path | None
) -> OpNodes:
    """An op keeps the node that it came from. The ops and weights of a decomposition are written anew.

    `graph` is the imported one, or an earlier release's, in which a call of a function may be an opaque op.
    """
    values = imported.values
    constants = Constants(imported.model, imported.nodes, values, path, _MOST_ELEMENTS)
    value = {name: name for name in graph.tensor} | {op: name for name, op in imported.names.items()}
    functions = imported.model.functions
    for call in imported.calls:
        if (op := graph.op.get(call.name or call.output[0])) and op.label == f"{call.domain}.{call.op_type}":
            constants.maker |= dict.fromkeys(call.output, call)
            value[op.name], functions = call.output[0], model.functions
    types = writer.element_types(graph.tensor.values())
    types |= {name: each.element_type for name, each in values.items()}

    def nodes(op: Op) -> list[onnx.NodeProto]:
        # The writer pads a pool so that ONNX infers the shape that runtimes give, in every opset.
        if op.name in graph.decomposed_ops or (op.attrs.get("ceil_mode") and values.opsets.get("", 1) < 22):
            return writer.nodes_of_op(graph, value, types, values.opsets.get("", 1), op)
        return _own_nodes(imported, constants, value, op)

    def constant(name: str) -> Array | None:
        if name not in values:
            return writer.listed_values(graph.tensor[name], types[name])
        return constants.get(name) if graph.tensor[name].elements <= _MOST_ELEMENTS else None

    return OpNodes(nodes, value, types, values.opsets, constant, functions)


def _own_nodes(
    imported: ImportedModel, constants: Constants, value: Mapping[str, str], op: Op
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
