"""What can be told of one ONNX node by itself, and how to run it with ONNX's reference implementation."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from fusionviz.importers.onnx.subgraphs import bodies, names_a_file
from fusionviz.ir.tensor import DTYPE_BITS, NARROW_FLOATS

RANDOM_OPS = {
    "RandomNormal",
    "RandomUniform",
    "RandomNormalLike",
    "RandomUniformLike",
    "Bernoulli",
    "Multinomial",
}


def operands(node: onnx.NodeProto) -> list[str]:
    """What a node reads: its inputs, and the outer values that its subgraphs use."""
    names = [name for name in node.input if name]
    for body in bodies(node):
        local = {each.name for each in body.input} | {each.name for each in body.initializer}
        local |= {name for inner in body.node for name in inner.output}
        used = [name for inner in body.node for name in operands(inner)] + [each.name for each in body.output]
        names += [name for name in dict.fromkeys(used) if name not in local and name not in names]
    return names


def plain_attributes(node: onnx.NodeProto) -> dict[str, Any]:
    """Those that are numbers, text or lists of numbers."""
    attrs: dict[str, Any] = {}
    for attribute in node.attribute:
        value = (
            helper.get_attribute_value(attribute) if attribute.type and not attribute.ref_attr_name else None
        )
        items = value if isinstance(value, list) else [value]
        if isinstance(value, bytes):
            attrs[attribute.name] = value.decode(errors="replace")
        elif all(isinstance(item, int | float) for item in items):
            attrs[attribute.name] = value
    return attrs


@cache
def dtype_of(element_type: int) -> str:
    known = element_type in onnx.TensorProto.DataType.values()
    name = onnx.TensorProto.DataType.Name(element_type).lower() if known else ""
    if name in DTYPE_BITS:
        return name
    # A narrow float's name ends with its format, as in "float8e4m3fn". An unknown type counts as float32.
    return "float64" if name == "double" else name[:6] if name[:6] in DTYPE_BITS else "float32"


def float_format(element_type: int) -> str:
    """The format of a float of 8 bits or fewer, such as "e4m3fn". It is empty for any other type."""
    dtype = dtype_of(element_type)
    is_narrow = dtype in NARROW_FLOATS
    return str(onnx.TensorProto.DataType.Name(element_type)).lower().removeprefix(dtype) if is_narrow else ""


def schema_of(node: onnx.NodeProto, opsets: Mapping[str, int]) -> onnx.defs.OpSchema | None:
    """None for an op that ONNX does not know."""
    domain = "" if is_standard(node) else node.domain
    try:
        return onnx.defs.get_schema(node.op_type, opsets.get(domain, 1), domain)
    except onnx.defs.SchemaError:
        return None


def is_standard(node: onnx.NodeProto) -> bool:
    return node.domain in ("", "ai.onnx")


def evaluator_of(node: onnx.NodeProto, opsets: Mapping[str, int]) -> Any:
    """ONNX's own implementation of one node."""
    from onnx.reference import ReferenceEvaluator

    from fusionviz.importers.onnx.max_pool import MaxPool

    if names_a_file([node]):
        raise ValueError("it holds external data")
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    inputs = [helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(operands(node))]
    graph = helper.make_graph([node], "node", inputs, outputs)
    return ReferenceEvaluator(graph, opsets=dict(opsets), new_ops=[MaxPool] if len(outputs) > 1 else None)


def run_node(
    node: onnx.NodeProto, feeds: Mapping[str, NDArray[Any]], opsets: Mapping[str, int]
) -> dict[str, NDArray[Any]]:
    with np.errstate(all="ignore"):
        results = evaluator_of(node, opsets).run(None, dict(feeds))
    pairs = zip(filter(None, node.output), results, strict=False)
    return {name: np.asarray(result) for name, result in pairs if isinstance(result, np.ndarray | np.generic)}
