"""Nodes inside nodes: local functions, and the bodies of If, Loop and Scan."""

from collections.abc import Iterable, Iterator, Mapping

import onnx
from onnx import helper


def bodies(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from (attribute.g, *attribute.graphs) if attribute.HasField("g") else attribute.graphs


def every_node(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for body in bodies(node):
            yield from every_node(body.node)


def names_a_file(nodes: Iterable[onnx.NodeProto]) -> bool:
    """Whether a tensor inside them is external. ONNX's own tools would open it, from the working folder."""
    for node in every_node(nodes):
        tensors = [each for attribute in node.attribute for each in (attribute.t, *attribute.tensors)]
        tensors += [each for body in bodies(node) for each in body.initializer]
        sparse = [attribute.sparse_tensor for attribute in node.attribute]
        sparse += [each for body in bodies(node) for each in body.sparse_initializer]
        tensors += [part for each in sparse for part in (each.values, each.indices)]
        if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in tensors):
            return True
    return False


def taken_branch(node: onnx.NodeProto, condition: bool) -> list[onnx.NodeProto] | None:
    """The nodes that replace an If whose condition is known; None if it is ill-formed."""
    wanted = "then_branch" if condition else "else_branch"
    given = next((each.g for each in node.attribute if each.name == wanted), None)
    if given is None or len(given.output) != len(node.output):
        return None
    body = onnx.GraphProto.FromString(given.SerializeToString())
    nodes = [
        *(helper.make_node("Constant", [], [each.name], value=each) for each in body.initializer),
        *body.node,
    ]
    # Two branches may use the same names.
    names = {name: f"{node.output[0]}/{name}" for each in nodes for name in each.output if name}
    for inner in every_node(nodes):
        inner.input[:], inner.output[:] = _renamed(inner.input, names), _renamed(inner.output, names)
        for result in (result for each in bodies(inner) for result in each.output):
            result.name = names.get(result.name, result.name)
    results = zip(_renamed((each.name for each in body.output), names), node.output, strict=True)
    return [*nodes, *(helper.make_node("Identity", [own], [outer]) for own, outer in results)]


def _renamed(given: Iterable[str], names: Mapping[str, str]) -> list[str]:
    return [names.get(name, name) for name in given]
