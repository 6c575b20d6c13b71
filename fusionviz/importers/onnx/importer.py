"""Builds a graph from an ONNX model."""

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from math import isnan
from typing import NamedTuple

import onnx

from fusionviz.importers import masks
from fusionviz.importers.onnx.constants import Constants
from fusionviz.importers.onnx.decompositions import COVER_EVERY_SHAPE, DECOMPOSITIONS
from fusionviz.importers.onnx.functions import inlined
from fusionviz.importers.onnx.handled import check_handled
from fusionviz.importers.onnx.nodes import dtype_of, is_standard, operands
from fusionviz.importers.onnx.parts import NodeParts
from fusionviz.importers.onnx.runtime_ops import RUNTIME_DECOMPOSITIONS
from fusionviz.importers.onnx.subgraphs import taken_branch
from fusionviz.importers.onnx.translate import OnnxNode, OpDraft, UnsupportedError, as_opaque, translate
from fusionviz.importers.onnx.values import OnnxValues
from fusionviz.importers.unbound import SizesNeededError
from fusionviz.ir.errors import FormatError, FusionvizError, GraphError, ShapeMismatchError, listing, located
from fusionviz.ir.graph import Decomposition, Graph, build_graph
from fusionviz.ir.op import OpSpec, infer_op
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import Tensor

KEPT_VALUES = 16
"""Constants up to this size carry their values in the graph; larger ones stay in the model file."""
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


def import_model(
    model: onnx.ModelProto,
    name: str,
    dims: Mapping[str, int],
    shapes: Mapping[str, Sequence[int]],
    *,
    first_release: bool = False,
) -> ImportedModel:
    """With `first_release`, the graph has the ops that files from that release name."""
    model = inlined(model, first_release=first_release)
    try:
        values, visited, nodes = _visit(model, dims, shapes, first_release)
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
            assembly.add(OnnxNode(node, values))
    constants = Constants(model, visited, values, None, masks.MOST_ELEMENTS)
    known: dict[str, Array | None] = {}
    graph = masks.with_bands(
        assembly.graph(name, outputs),
        lambda weight: constants.get(weight, known) if weight in constants else None,
        constants.maker,
    )
    return ImportedModel(
        replace(graph, import_warnings=(*values.warnings, *assembly.warnings())),
        model,
        visited,
        values,
        names,
    )


def _visit(
    model: onnx.ModelProto,
    dims: Mapping[str, int],
    shapes: Mapping[str, Sequence[int]],
    first_release: bool = False,
) -> tuple[OnnxValues, list[onnx.NodeProto], list[onnx.NodeProto]]:
    """The values, all the nodes, and those that do not fold away."""
    values, kept = OnnxValues(model, dims, shapes, first_release), []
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

    def add(self, node: OnnxNode) -> None:
        results = {position: name for position, name in enumerate(node.proto.output) if name in self._names}
        parts, drafts = [], {}
        with self._or_opaque(node, results):
            if not self._values.first_release:
                check_handled(node)
                parts = self._decomposed(node, results)
            for position, result in results.items():
                if all(part.name != result for part in parts):
                    with self._or_opaque(node, {position: result}):
                        drafts[result] = _draft(node, position, _tensor(self._values, result))
        specs = [
            OpSpec(result, *(drafts.get(result) or _opaque(node, _tensor(self._values, result))))
            for result in results.values()
            if all(part.name != result for part in parts)
        ]
        scope = _scope(node.proto)
        self._specs += [replace(spec, scope=scope) for spec in (*specs, *parts)]

    @contextmanager
    def _or_opaque(self, node: OnnxNode, results: Mapping[int, str]) -> Iterator[None]:
        """Gives up a translation that does not suit the node, but raises if its shapes contradict."""
        try:
            yield
        except _MISFITS as error:
            if isinstance(error, FormatError):
                raise
            if isinstance(error, ShapeMismatchError) and self._has_sure_shapes(node):
                shapes = ", ".join(str(list(self._values[name].shape)) for name in node.inputs)
                raise FormatError(f"its operands of shape {shapes} contradict each other: {error}") from None
            if isinstance(error, UnsupportedError) and error.args:
                self._refusals.setdefault((node.kind, str(error)), []).extend(self._renamed(results.values()))

    def _has_sure_shapes(self, node: OnnxNode) -> bool:
        """Before opset 7, operands were aligned by other rules than those of broadcasting."""
        is_guessed = not self._values.guessed_shapes.isdisjoint((*node.inputs, *node.proto.output))
        return not (is_guessed or self._values.first_release or node.opset < 7)

    def warnings(self) -> list[str]:
        return [
            f"the import of {op_type} does not handle {part} ({listing(names, 3)})"
            for (op_type, part), names in self._refusals.items()
            if names
        ]

    def _decomposed(self, node: OnnxNode, results: Mapping[int, str]) -> list[OpSpec]:
        """The ops of a composite node. There are none if it is not one."""
        rule = (DECOMPOSITIONS if is_standard(node.proto) else RUNTIME_DECOMPOSITIONS).get(node.kind)
        if not results or rule is None:
            return []
        parts = NodeParts(self._names[results[min(results)]], self._taken, partial(_tensor, self._values))
        try:
            made = rule(parts, node)
            wanted = {name: source for position, name in results.items() if (source := made[position])}
            specs = parts.specs(wanted)
        except ShapeMismatchError:
            if is_standard(node.proto) and node.kind in COVER_EVERY_SHAPE:
                raise
            return []
        if specs:
            self._constants |= parts.constants
            self._taken.update(parts.constants, (spec.name for spec in specs))
            groups = wanted, operands(node.proto), [spec.name for spec in specs]
            self._decompositions.append(Decomposition(*map(self._renamed, groups)))
        return specs

    def _renamed(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(self._names.get(name, name) for name in names)

    def graph(self, name: str, outputs: Sequence[str]) -> Graph:
        values = self._values
        read = dict.fromkeys([*(source for spec in self._specs for source in spec.inputs), *outputs])
        weights = [
            self._constants.get(source) or _tensor(values, source)
            for source in read
            if source in self._constants or (source in values and values[source].constant)
        ]
        specs = [
            replace(spec, name=self._names.get(spec.name, spec.name), inputs=self._renamed(spec.inputs))
            for spec in self._specs
        ]
        inputs = [_tensor(values, source) for source in values.inputs]
        graph = build_graph(name, inputs, weights, specs, self._renamed(outputs))
        return replace(graph, decompositions=tuple(self._decompositions))


def _draft(node: OnnxNode, position: int, result: Tensor) -> OpDraft:
    """The node's translation. Raises unless it gives the shape that ONNX infers."""
    draft = translate(node, position)
    inferred = infer_op(
        OpSpec(result.name, *draft), [_tensor(node.values, each) for each in draft.inputs]
    ).result
    if inferred.shape != result.shape or (inferred.dtype != result.dtype and draft.kind == "reshape"):
        raise UnsupportedError
    return draft if inferred.dtype == result.dtype else _typed(draft, result)


def _opaque(node: OnnxNode, result: Tensor) -> OpDraft:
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
    # NumPy knows bfloat16 and the other narrow types only as raw bytes, of kind "V".
    if value.array is not None and 0 < value.array.size <= KEPT_VALUES and value.array.dtype.kind in "biufV":
        numbers = tuple(number + 0 for number in value.array.ravel().tolist())
        small = None if any(map(isnan, numbers)) else numbers
    with located(f"tensor {name!r}"):
        return Tensor(name, value.shape, dtype_of(value.element_type), values=small, source=value.source)


def _scope(node: onnx.NodeProto) -> str:
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            with suppress(ValueError, SyntaxError, TypeError, IndexError, RecursionError, MemoryError):
                # The modules from the outermost in, each by its dotted path, then the node itself.
                return str(ast.literal_eval(entry.value)[-2]).replace(".", "/")
    return node.name.rpartition("/")[0].strip("/")
