"""The values of a model's inputs that its import took for granted. A run must use these, not random ones."""

from collections.abc import Iterator

import numpy as np

from fusionviz.importers.onnx.importer import ImportedModel
from fusionviz.importers.onnx.nodes import dtype_of, is_standard, plain_attributes
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import integer_range


def assumed_inputs(imported: ImportedModel) -> dict[str, Array]:
    values = imported.values
    return {
        name: np.broadcast_to(array, values[name].shape)
        for name, array in _assumptions(imported)
        if name in values.inputs and np.shape(array) in ((), values[name].shape)
    }


def _assumptions(imported: ImportedModel) -> Iterator[tuple[str, Array]]:
    values = imported.values
    for node in imported.nodes:
        if node.output[0] not in values or len(node.input) < 2:
            continue
        if is_standard(node) and node.op_type in ("Reshape", "Expand"):
            yield node.input[1], np.array(values[node.output[0]].shape)
        elif is_standard(node) and node.op_type == "Resize" and any(node.input[3:]):
            sizes = np.array(values[node.output[0]].shape)
            yield node.input[3], sizes[plain_attributes(node).get("axes", slice(None))]
        elif node.op_type == "GroupQueryAttention" and all(node.input[5:7] or [""]):
            past = values[node.input[3]].shape[2:3] if node.input[3] else ()
            keys = values.get([*node.output, ""][1])
            is_fixed = bool(sum(past) and keys and keys.shape[2:3] == past)
            total = sum(past) + (0 if is_fixed else sum(values[node.input[0]].shape[1:2]))
            # The cache is taken to be full. Its length is an input, or is counted from a mask of the keys.
            yield from ((name, np.array(1)) for name in _integer_inputs_behind(imported, node.input[5]))
            yield from zip(node.input[5:7], (np.array(total - 1), np.array(total)), strict=False)


def _integer_inputs_behind(imported: ImportedModel, name: str) -> list[str]:
    values, needed = imported.values, {name}
    for node in reversed(imported.nodes):
        if any(each in needed and not values[each].constant for each in node.output):
            needed.update(filter(None, node.input))
    return [
        each
        for each in values.inputs
        if each in needed and integer_range(dtype_of(values[each].element_type))
    ]
