"""The node list: the FusionOps graph model, in which every figure is declared."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from fusionviz.formats.hardware_file import read_hardware
from fusionviz.formats.schema import Number, Record, Whole, check
from fusionviz.ir.errors import GraphError, listing, located, unknown
from fusionviz.ir.graph import Graph, build_graph
from fusionviz.ir.index_map import Layout
from fusionviz.ir.op import OpSpec
from fusionviz.ir.tensor import Shape, Tensor
from fusionviz.ops import OPS, canonical_kind
from fusionviz.ops.declared import declared_map

KINDS = ("matmul", "conv2d", "relu", "gelu", "layernorm", "softmax", "add", "transpose", "reduce")

Bytes = Annotated[Whole, Field(ge=0)]


class NodeEntry(Record):
    id: Whole
    op: str
    shape: list[Annotated[Whole, Field(gt=0)]]
    inputs: list[Whole] = Field(default_factory=list)
    flops: Number | None = None
    output_bytes: Bytes | None = None
    input_bytes: list[Bytes] = Field(default_factory=list)


class NodeListFile(Record):
    name: str | None = None
    nodes: list[NodeEntry]
    hardware: Any = None


def read_node_list(data: Any, default_name: str) -> Graph:
    file = check(NodeListFile, data)
    nodes = {node.id: node for node in file.nodes}
    inputs: list[Tensor] = []
    specs = []
    for node in sorted(file.nodes, key=lambda node: node.id):
        with located(f"node {node.id}"):
            specs.append(_spec(node, nodes, inputs))
    graph = build_graph(file.name or default_name, inputs, [], specs)
    with located("hardware"):
        hardware = None if file.hardware is None else read_hardware(file.hardware)
    return replace(graph, hardware=hardware, import_warnings=_warnings(graph, file.nodes))


def _spec(node: NodeEntry, nodes: dict[int, NodeEntry], inputs: list[Tensor]) -> OpSpec:
    """The node as an op. Graph inputs that its `input_bytes` declare are added to `inputs`."""
    kind = canonical_kind(node.op)
    if kind not in KINDS:
        raise GraphError(unknown("op", node.op, KINDS))
    for source in node.inputs:
        if source not in nodes:
            raise GraphError(f"its input {source} is not the id of a node")
    names = [str(source) for source in node.inputs]
    shapes = [tuple(nodes[source].shape) for source in node.inputs]
    for nbytes in node.input_bytes[len(names) :]:
        shapes.append(_likely_shape(node, kind, shapes, nbytes))
        names.append(f"input {len(names)} of {node.id}")
        inputs.append(Tensor(names[-1], shapes[-1], declared_bytes=nbytes))
    attrs: dict[str, Any] = {"declared_shape": node.shape}
    if node.output_bytes is not None:
        attrs["declared_bytes"] = node.output_bytes
    return OpSpec(str(node.id), kind, names, attrs, node.flops)


def _likely_shape(node: NodeEntry, kind: str, earlier: list[Shape], nbytes: int) -> Shape:
    """A shape that suits the op, for an operand of which only the size is known."""
    shape = tuple(node.shape)
    contracts = OPS[kind].access.contracts
    if kind == "transpose":
        return shape[:-2] + shape[-2:][::-1]
    if shape and not earlier and (contracts or kind == "reduce"):
        result_bytes = node.output_bytes or Tensor("", shape).nbytes
        return (*shape[:-1], max(round(shape[-1] * nbytes / result_bytes), 1))
    if shape and contracts and len(earlier) == 1 and earlier[0]:
        return earlier[0][-1], shape[-1]
    return shape


def _warnings(graph: Graph, nodes: list[NodeEntry]) -> tuple[str, ...]:
    missing, unsuited = [], []
    for op in graph.ops:
        shapes = [graph.tensor[name].shape for name in op.inputs]
        if len(shapes) < OPS[op.kind].inputs[0]:
            missing.append(op.name)
        if Layout.PROPORTIONAL in declared_map(op, shapes).operands:
            unsuited.append(op.name)
    disagreeing = [
        str(node.id)
        for node in nodes
        if any(
            graph.tensor[str(id_)].nbytes != size
            for id_, size in zip(node.inputs, node.input_bytes, strict=False)
        )
    ]
    messages = (
        (missing, "operands that the file does not declare cost nothing"),
        (unsuited, "an operand's shape does not suit its op, so it is read in proportion to the tile"),
        (disagreeing, "input_bytes differs from the producer's output_bytes, which is used"),
    )
    return tuple(f"{message} (node {listing(names)})" for names, message in messages if names)
