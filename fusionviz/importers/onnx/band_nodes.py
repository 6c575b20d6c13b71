"""Writes a band as ONNX nodes that compute it from indices, so that a file need not store it."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from fusionviz.ir.tensor import Band, Shape

LEAST_OPSET = 9
"""The first with Where, and with comparisons of integers."""


def band_nodes(name: str, shape: Shape, band: Band, element_type: int) -> list[onnx.NodeProto]:
    nodes: list[onnx.NodeProto] = []

    def node(kind: str, *inputs: str, **attrs: Any) -> str:
        nodes.append(helper.make_node(kind, inputs, [f"{name}/part:{len(nodes)}"], **attrs))
        return str(nodes[-1].output[0])

    def constant(value: Any, dtype: type = np.int64) -> str:
        return node("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    # Runtimes have no Where for flags or for narrow floats, so the values are cast afterwards.
    wide = np.float64 if element_type == TensorProto.DOUBLE else np.float32
    rows, columns = np.arange(shape[-2])[:, None], constant(np.arange(shape[-1]))
    values = constant(band.inside, wide)
    for beyond, bound in (("Less", band.lower), ("Greater", band.upper)):
        if bound is not None:
            is_outside = node(beyond, columns, constant(rows + bound))
            values = node("Where", is_outside, constant(band.outside, wide), values)
    whole = node("Expand", values, constant(shape))
    return [*nodes, helper.make_node("Cast", [whole], [name], to=element_type)]
