"""Builds a graph from an ONNX model."""

import ast
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import count
from math import isnan
from typing import NamedTuple

import onnx

from fusionviz.formats.onnx.subgraphs import inlined, taken_branch
from fusionviz.formats.onnx.translate import OnnxNode, OpDraft, UnsupportedError, as_opaque, translate
from fusionviz.formats.onnx.values import OnnxValues
from fusionviz.formats.unbound import SizesNeededError
from fusionviz.ir.errors import FormatError, FusionvizError, GraphError, located
from fusionviz.ir.graph import Graph, build_graph
from fusionviz.ir.op import OpSpec, infer_op
from fusionviz.ir.tensor import DTYPE_BITS, Tensor

KEPT_VALUES = 16
"""Constants up to this size carry their values in the graph; larger ones stay in the model file."""
_MOST_GUESSES, _GUESS = 6, "64"


class ImportedModel(NamedTuple):
    graph: Graph
    model: onnx.ModelProto
    nodes: list[onnx.NodeProto]
    """The model's nodes, with local functions inlined and each If with a known condition resolved."""
    values: OnnxValues
    names: dict[str, str]
    """The name of the op that computes each ONNX value."""


def import_model(
    model: onnx.ModelProto, name: str, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]
) -> ImportedModel:
    model = inlined(model)
    try:
        values, visited, nodes = _visit(model, dims, shapes)
    except SizesNeededError as needed:
        raise _with_later_pins(model, dims, shapes, needed) from None
    outputs = [each.name for each in model.graph.output]
    for output in outputs:
        if output not in values:
            raise FormatError(f"no node computes the output {output!r}")
    names = _op_names(values, nodes)
    graph = _assemble(name, values, nodes, names, outputs)
    return ImportedModel(
        replace(graph, import_warnings=tuple(values.warnings)), model, visited, values, names
    )


def _visit(
    model: onnx.ModelProto, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]
) -> tuple[OnnxValues, list[onnx.NodeProto], list[onnx.NodeProto]]:
    """The values, all the nodes, and those that do not fold away."""
    values, kept = OnnxValues(model, dims, shapes), []
    visited: list[onnx.NodeProto] = []
    pending = list(model.graph.node)[::-1]
    while pending:
        node = pending.pop()
        with located(f"node {node.name or len(visited)!r} ({node.op_type})"):
            known = values.get(node.input[0]) if node.op_type == "If" and node.input else None
            if known and known.array is not None and (branch := taken_branch(node, bool(known.array.all()))):
                values.expect(branch)
                pending += reversed(branch)
                continue
            visited.append(node)
            if not values.visit(node):
                kept.append(node)
    return values, visited, kept


def _with_later_pins(
    model: onnx.ModelProto,
    dims: Mapping[str, int],
    shapes: Mapping[str, Sequence[int]],
    first: SizesNeededError,
) -> SizesNeededError:
    """Continues with guessed sizes, so that one error can list all the shapes that need pinning."""
    wanted, latest = dict(first.shapes), first
    for _ in range(_MOST_GUESSES):
        if latest.dims or any("..." in known for known in wanted.values()):
            break
        guesses = {
            name: [int(each) for each in known.replace("?", _GUESS).split(",")]
            for name, known in wanted.items()
        }
        try:
            _visit(model, dims, {**shapes, **guesses})
        except SizesNeededError as needed:
            wanted, latest = wanted | needed.shapes, needed
            continue
        except FusionvizError:  # The guess does not suit the model.
            pass
        break
    return SizesNeededError(first.dims, wanted)


def _assemble(
    name: str, values: OnnxValues, nodes: list[onnx.NodeProto], names: dict[str, str], outputs: list[str]
) -> Graph:
    specs = []
    for proto in nodes:
        node, scope = OnnxNode(proto, values), _scope(proto)
        for position, result in enumerate(proto.output):
            if result in names:
                draft = _draft(node, position, _tensor(values, result))
                inputs = [names.get(source, source) for source in draft.inputs]
                specs.append(OpSpec(names[result], draft.kind, inputs, draft.attrs, scope=scope))
    renamed = set(names.values())
    read = dict.fromkeys(
        [*(source for spec in specs for source in spec.inputs if source not in renamed), *outputs]
    )
    weights = [_tensor(values, source) for source in read if values[source].constant]
    inputs_ = [_tensor(values, source) for source in values.inputs]
    return build_graph(name, inputs_, weights, specs, [names.get(output, output) for output in outputs])


def _draft(node: OnnxNode, position: int, result: Tensor) -> OpDraft:
    """The node's translation if it gives the shape that ONNX infers, else an opaque op."""
    # After a wrong guess upstream, a node's attributes may point outside its operands.
    with suppress(UnsupportedError, GraphError, LookupError, TypeError, ValueError):
        draft = translate(node, position)
        if all(source in node.values for source in draft.inputs):
            operands = [_tensor(node.values, source) for source in draft.inputs]
            inferred = infer_op(OpSpec(result.name, draft.kind, draft.inputs, draft.attrs), operands).result
            if inferred.shape == result.shape:
                typed = draft if inferred.dtype == result.dtype else _typed(draft, result)
                if typed is draft or draft.kind != "reshape":
                    return typed
    return _typed(as_opaque(node, result.name, result.shape), result)


def _typed(draft: OpDraft, result: Tensor) -> OpDraft:
    return draft._replace(attrs=draft.attrs | {"dtype": result.dtype})


def _op_names(values: OnnxValues, nodes: list[onnx.NodeProto]) -> dict[str, str]:
    """The op's name for each ONNX value. It is the node's own name unless that is taken."""
    taken = {*values.inputs, *(name for name, value in values.items() if value.constant)}
    names = {}
    for node in nodes:
        for position, result in enumerate(node.output):
            if result in values:
                own = f"{node.name}:{position}" if position and node.name else node.name
                numbered = (f"{result}_{number}" for number in count(2))
                free = [name for name in (own, result) if name and name not in taken]
                names[result] = free[0] if free else next(name for name in numbered if name not in taken)
                taken.add(names[result])
    return names


def _tensor(values: OnnxValues, name: str) -> Tensor:
    value = values[name]
    small = None
    if value.array is not None and 0 < value.array.size <= KEPT_VALUES and value.array.dtype.kind in "biuf":
        numbers = tuple(number + 0 for number in value.array.ravel().tolist())
        small = None if any(map(isnan, numbers)) else numbers
    with located(f"tensor {name!r}"):
        return Tensor(name, value.shape, _dtype(value.element_type), values=small, source=value.source)


@cache
def _dtype(element_type: int) -> str:
    known = element_type in onnx.TensorProto.DataType.values()
    name = onnx.TensorProto.DataType.Name(element_type).lower() if known else ""
    if name in DTYPE_BITS:
        return name
    # Only the width matters, so a type that has no entry here takes that of a similar type.
    by_prefix = {"float8": "float8", "float4": "float4", "double": "float64", "complex": "float64"}
    by_prefix |= {"int2": "int4", "uint2": "uint4"}
    return next((dtype for prefix, dtype in by_prefix.items() if name.startswith(prefix)), "float32")


def _scope(node: onnx.NodeProto) -> str:
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            with suppress(ValueError, SyntaxError, TypeError, IndexError, RecursionError, MemoryError):
                # The modules from the outermost in, each by its dotted path, then the node itself.
                return str(ast.literal_eval(entry.value)[-2]).replace(".", "/")
    return node.name.rpartition("/")[0].strip("/")
