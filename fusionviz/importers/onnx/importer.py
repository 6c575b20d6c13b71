"""Builds a graph from an ONNX model."""

import ast
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import onnx

from fusionviz.importers import masks
from fusionviz.importers.onnx.constants import Constants
from fusionviz.importers.onnx.emitter import OnnxEmitter, UnsupportedError
from fusionviz.importers.onnx.functions import inlined
from fusionviz.importers.onnx.nodes import dtype_of, is_standard, operands, plain_attributes
from fusionviz.importers.onnx.opaque import macs_of
from fusionviz.importers.onnx.operators import translation_of
from fusionviz.importers.onnx.sizes import Pins
from fusionviz.importers.onnx.subgraphs import taken_branch
from fusionviz.importers.onnx.values import OnnxValues
from fusionviz.importers.unbound import SizesNeededError
from fusionviz.ir.definition import Family
from fusionviz.ir.errors import FormatError, FusionvizError, GraphError, ShapeMismatchError, listing, located
from fusionviz.ir.graph import IMPORT_REVISION, Decomposition, Graph, build_graph
from fusionviz.ir.op import OpSpec
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import PRICED_ONLY, Tensor

_MOST_GUESSES, _GUESS = 6, "64"
_MISFITS = (UnsupportedError, GraphError, LookupError, TypeError, ValueError, ArithmeticError)
"""What a translation may raise. After a wrong guess upstream, attributes may point outside the operands."""


class ImportedModel(NamedTuple):
    graph: Graph
    model: onnx.ModelProto
    nodes: list[onnx.NodeProto]
    """The model's nodes, with local functions inlined and each If with a known condition resolved."""
    values: OnnxValues
    names: dict[str, str]
    """The name of the op that computes each ONNX value."""
    calls: list[onnx.NodeProto]
    """The calls of local functions of another opset, as they were before they were inlined."""


def import_model(model: onnx.ModelProto, name: str, dims: Mapping[str, int], shapes: Pins) -> ImportedModel:
    model, calls = inlined(model)
    try:
        values, visited, nodes = _visit(model, dims, shapes)
    except SizesNeededError as needed:
        raise _with_later_pins(model, dims, shapes, needed) from None
    outputs = [each.name for each in model.graph.output]
    for output in outputs:
        if output not in values:
            raise FormatError(f"no node computes the output {output!r}")
    names = _op_names(values, nodes)
    assembly = _Assembly(values, names)
    for node in nodes:
        with located(f"node {node.name or node.output[0]!r} ({node.op_type})"):
            assembly.add(node)
    constants = Constants(model, visited, values, None, masks.MOST_ELEMENTS)
    known: dict[str, Array | None] = {}
    graph = masks.with_bands(
        assembly.graph(name, outputs),
        lambda weight: constants.get(weight, known) if weight in constants else None,
        constants.maker,
    )
    warnings, origins = (*values.warnings, *assembly.warnings()), _callers(calls, constants.maker, names)
    graph = replace(graph, import_warnings=warnings, origins=origins, import_revision=IMPORT_REVISION)
    return ImportedModel(graph, model, visited, values, names, calls)


def _callers(
    calls: Sequence[onnx.NodeProto], maker: Mapping[str, onnx.NodeProto], names: Mapping[str, str]
) -> dict[str, str]:
    """For each op that was inlined for one of these calls, the name of the call."""
    found: dict[str, str] = {}
    for call in calls:
        pending = list(call.output)
        while pending:
            if (value := pending.pop()) in names and names[value] not in found and value not in call.input:
                found[names[value]] = call.name or call.output[0]
                pending += operands(maker[value])
    return found


def _visit(
    model: onnx.ModelProto, dims: Mapping[str, int], shapes: Pins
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
    model: onnx.ModelProto, dims: Mapping[str, int], shapes: Pins, first: SizesNeededError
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


class _Assembly:
    """Collects the ops of a model's nodes. Until `graph`, the ops and their inputs have ONNX's names."""

    def __init__(self, values: OnnxValues, names: Mapping[str, str]) -> None:
        self._values, self._names = values, names
        self._refusals: dict[tuple[str, str], list[str]] = {}
        """The ops that are opaque because of one part of their node, by the node's type and that part."""
        self._taken = {*values, *names.values()}
        self._specs: list[OpSpec] = []
        self._constants: dict[str, Tensor] = {}
        self._decompositions: list[Decomposition] = []

    def add(self, node: onnx.NodeProto) -> None:
        if not (results := [name for name in node.output if name in self._names]):
            return
        prefix, domain = self._names[results[0]], "" if is_standard(node) else node.domain
        emit = OnnxEmitter(node, self._values, prefix, self._taken)
        translated, specs = self._translated(emit, domain)
        # A node is not composite if each of its ops is a result, and reads what the node reads.
        if len(specs) > len(translated) or any(
            node.input[0] not in spec.inputs or emit.constants.keys() & spec.inputs for spec in specs
        ):
            self._constants |= emit.constants
            self._taken.update(emit.constants, (spec.name for spec in specs))
            groups = translated, operands(node), [spec.name for spec in specs]
            self._decompositions.append(Decomposition(*map(self._renamed, groups)))
        emit = OnnxEmitter(node, self._values, prefix, self._taken)
        opaque = emit.specs({name: _opaque(emit, domain, name) for name in results if name not in translated})
        self._specs += [replace(spec, scope=_scope(node)) for spec in (*specs, *opaque)]

    def _translated(self, emit: OnnxEmitter, domain: str) -> tuple[list[str], list[OpSpec]]:
        """The results that have a translation, and their ops. Raises if the node's shapes contradict."""
        node, values = emit.node, self._values
        if (translation := translation_of(domain, node.op_type)) is None:
            return [], []
        try:
            pairs = zip(node.output, translation(emit), strict=False)
            results = {name: source for name, source in pairs if source and name in self._names}
            if any(op.family not in (Family.VIEW, Family.LOOKUP) for op in emit.ops.values()):
                for name in filter(values.__contains__, (*node.input, *node.output)):
                    if (dtype := dtype_of(values[name].element_type)) in PRICED_ONLY:
                        raise UnsupportedError(f"the type {dtype}")
            return list(results), emit.specs(results)
        except _MISFITS as error:
            if isinstance(error, FormatError):
                raise
            # Before opset 7, operands were aligned by other rules than those of broadcasting.
            is_sure = values.guessed_shapes.isdisjoint((*node.input, *node.output)) and emit.opset >= 7
            if isinstance(error, ShapeMismatchError) and translation.covers_every_shape and is_sure:
                shapes = ", ".join(str(list(values[name].shape)) for name in node.input if name)
                raise FormatError(f"its operands of shape {shapes} contradict each other: {error}") from None
            if isinstance(error, UnsupportedError) and error.args:
                refused = self._renamed(filter(self._names.__contains__, node.output))
                self._refusals.setdefault((node.op_type, str(error)), []).extend(refused)
            return [], []

    def warnings(self) -> list[str]:
        return [
            f"the import of {op_type} does not handle {part} ({listing(names, 3)})"
            for (op_type, part), names in self._refusals.items()
        ]

    def _renamed(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(self._names.get(name, name) for name in names)

    def graph(self, name: str, outputs: Sequence[str]) -> Graph:
        values = self._values
        read = dict.fromkeys([*(source for spec in self._specs for source in spec.inputs), *outputs])
        weights = [
            self._constants.get(source) or values.tensor(source)
            for source in read
            if source in self._constants or (source in values and values[source].constant)
        ]
        specs = [
            replace(spec, name=self._names.get(spec.name, spec.name), inputs=self._renamed(spec.inputs))
            for spec in self._specs
        ]
        inputs = [values.tensor(source) for source in values.inputs]
        graph = build_graph(name, inputs, weights, specs, self._renamed(outputs))
        return replace(graph, decompositions=tuple(self._decompositions))


def _opaque(emit: OnnxEmitter, domain: str, value: str) -> str:
    """An opaque op for one of a node's results. The node's MACs are charged to its first result."""
    node, result, given = emit.node, emit.tensor(value), plain_attributes(emit.node)
    # The prefix keeps an ONNX attribute, such as "scope", from being read as one of ours.
    attrs = {f"onnx.{name}": each for name, each in given.items()}
    if value == next(filter(emit.values.__contains__, node.output)):
        attrs["macs"] = (
            macs_of(domain, node.op_type, emit.values.shapes_read_by(node), given, result.shape) or None
        )
    original = f"{domain}.{node.op_type}" if domain else node.op_type
    return emit("opaque", *operands(node), original=original, shape=result.shape, dtype=result.dtype, **attrs)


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


def _scope(node: onnx.NodeProto) -> str:
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            with suppress(ValueError, SyntaxError, TypeError, IndexError, RecursionError, MemoryError):
                # The modules from the outermost in, each by its dotted path, then the node itself.
                return str(ast.literal_eval(entry.value)[-2]).replace(".", "/")
    return node.name.rpartition("/")[0].strip("/")
