"""Translates an `AtenProgram` into a graph, node by node."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from fusionviz.importers.aten.emitter import AtenEmitter
from fusionviz.importers.aten.macs import macs_of
from fusionviz.importers.aten.memory import viewed, written_through
from fusionviz.importers.aten.operators import COMPOSITE_OPERATORS, translated
from fusionviz.importers.aten.program import AtenNode, AtenProgram, flattened, tensors_in
from fusionviz.ir.errors import FormatError, GraphError, located
from fusionviz.ir.graph import IMPORT_REVISION, Decomposition, Graph
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import Tensor


class ImportedProgram(NamedTuple):
    graph: Graph
    outputs: Sequence[str]
    """For each output of the program, its tensor in the graph."""
    constants: Mapping[str, Array]
    node_ops: Mapping[str, Sequence[str]]
    """The ops of each node, by the node's name."""


def import_program(program: AtenProgram, name: str, *, keeps_names: bool = False) -> ImportedProgram:
    """With `keeps_names`, ops are named after their nodes, and not after their operators."""
    program = flattened(program)
    sources = [*program.inputs, *program.weights]
    walk = _Walk(emit := AtenEmitter(sources, keeps_names), sources)
    for node in program.nodes:
        with located(f"node {node.name!r} ({node.target})"):
            walk.add(node)
    outputs = list(map(walk.value, program.outputs))
    # A weight that the program writes into is state, such as a KV cache. It comes in, and goes out changed.
    changed = {each.name: walk.value(each) for each in sources if walk.value(each) != each.name}
    changed = {name: op for name, op in changed.items() if not any(op in ops for ops in walk.possible_writes)}
    inputs = [*program.inputs, *[each for each in program.weights if each.name in changed]]
    weights = [each for each in program.weights if each.name not in changed]
    kept = [*outputs, *changed.values()]
    needed = emit.ancestors(kept)
    kept += [ops[0] for ops in walk.possible_writes if needed.isdisjoint(ops)]
    graph = emit.graph(name, inputs, weights, kept)
    node_ops: dict[str, list[str]] = {node.name: [] for node in program.nodes}
    for op in filter(graph.op.__contains__, emit.ops):
        node_ops[emit.owners[op]].append(op)
    calls = {
        node.name: f"{node.scope}/{node.call or node.target.strip('_') + f'_{at}'}".removeprefix("/")
        for at, node in enumerate(program.nodes)
    }
    origins = {op: calls[node] for node, ops in node_ops.items() for op in ops}
    origins |= {
        op: calls[node]
        for op, node in walk.copies.items()
        if op in origins and node_ops[emit.owners[op]] == [op]
    }
    attentions = [node_ops[node.name] for node in program.nodes if "attention" in node.target]
    reasons = [f"{op} {reason}" for op, reason in walk.reasons.items() if op in graph.op]
    graph = replace(
        graph,
        import_warnings=(*program.warnings, *reasons[:5]),
        decompositions=tuple(_decomposition(graph, ops) for ops in attentions if ops[1:]),
        origins=origins,
        import_revision=IMPORT_REVISION,
        from_pytorch=True,
    )
    constants = {each: emit.known[each] for each in graph.weight_names & emit.known.keys()}
    return ImportedProgram(graph, outputs, constants, node_ops)


def _decomposition(graph: Graph, ops: Sequence[str]) -> Decomposition:
    inputs = dict.fromkeys(each for name in ops for each in graph.op[name].inputs if each not in ops)
    return Decomposition((ops[-1],), tuple(inputs), tuple(ops))


def _opaque_macs(node: AtenNode) -> int:
    """Of several subgraphs, the costliest counts. A map or a scan runs its own once for each row."""
    most = 0
    for body in (each for each in node.arguments if isinstance(each, AtenProgram)):
        with suppress(GraphError):  # It may have no ops.
            most = max(most, import_program(body, node.name).graph.macs)
    position = {"map_impl": 1, "scan": 2}.get(node.target)
    rows = next(tensors_in(node.arguments[position])).shape[0] if position else 1
    return macs_of(node) or rows * most


class _View(NamedTuple):
    node: AtenNode
    base: Tensor
    seen: str
    """The value that the base had when the view got its present value."""


class _Walk:
    """Follows the value of each of the program's tensors, through views and writes."""

    def __init__(self, emit: AtenEmitter, sources: Sequence[Tensor]) -> None:
        self._emit = emit
        self.reasons: dict[str, str] = {}
        """For some opaque ops, the rest of a sentence that says why."""
        self.possible_writes: list[list[str]] = []
        """For each node that has no schema and no result, an op for each operand that it may write."""
        self.copies: dict[str, str] = {}
        """For each view that the program copies, the node that does so. A copy has no op but the view's."""
        self._values = {each.name: each.name for each in sources}
        """For each tensor of the program, the graph's tensor that holds its present value."""
        self._views: dict[str, _View] = {}
        self._same: dict[str, Tensor] = {}
        """For the result of an operator that works in place, the tensor that it is."""

    def add(self, node: AtenNode) -> None:
        written = [] if viewed(node) else node.written()
        if not (written or any(node.results)):
            return
        operands, before = list(map(self.value, node.operands())), list(map(self.value, written))
        further, returned = iter(self._translate(node)[len(node.results) :]), node.returned()
        values = []
        for tensor, old in zip(written, before, strict=True):
            if result := returned.get(tensor.name):
                values.append(self._values[result.name])
            elif value := next(further, None):
                values.append(self._emit.cast(value, tensor.dtype))
            else:
                values.append(self._emit.opaque(node.target, operands, tensor, writes=operands.index(old)))
        for tensor, value in zip(written, values, strict=True):
            # An `out` argument of another shape is resized, and the program then uses only the result.
            if self._emit.shape(value) == tensor.shape:
                self._write(node, tensor, value)
                if result := returned.get(tensor.name):
                    self._same[result.name] = self._same.get(tensor.name, tensor)
        if written and node.schema is None and not returned:
            self.possible_writes.append(values)
            self.reasons |= dict.fromkeys(
                values, "has no schema here, so it is taken to write into its operands"
            )

    def value(self, tensor: Tensor) -> str:
        """A view follows its base, which may have been written since."""
        tensor = self._same.get(tensor.name, tensor)
        if tensor.name not in self._values:
            raise FormatError(f"{tensor.name!r} is read before it is computed")
        if (view := self._views.get(tensor.name)) and self.value(view.base) != view.seen:
            self._translate(view.node)
        return self._values[tensor.name]

    def _translate(self, node: AtenNode) -> Sequence[str | None]:
        """Give the node's results their values. Returns all that its translation gives."""
        emit, operands = self._emit, list(map(self.value, node.operands()))
        emit.start(node, is_composite=node.pure_target in COMPOSITE_OPERATORS)
        found, reason = translated(emit, node, self.value)
        macs = 0 if found else _opaque_macs(node)
        for position, result in enumerate(node.results):
            if result is None:
                continue
            if (name := found[position] if position < len(found) else None) is None:
                name = emit.opaque(node.pure_target, operands, result, macs=macs or None)
                self.reasons |= {name: reason} if reason else {}
                # The other results wait for the op that has the MACs, so that these count whichever is used.
                operands, macs = [*operands, name] if macs else operands, 0
            self._values[result.name] = emit.cast(name, result.dtype)
            if base := viewed(node, position):
                self._views[result.name] = _View(node, base, self.value(base))
            elif node.target in ("contiguous", "clone") and not node.call and name in emit.ops:
                is_view = emit.ops[name].is_strided_view or emit.ops[name].is_free_reshape
                self.copies |= {name: node.name} if is_view else {}
        return found

    def _write(self, node: AtenNode, tensor: Tensor, value: str) -> None:
        """Give a tensor a new value. A write into a view changes the view's base."""
        tensor = self._same.get(tensor.name, tensor)
        if view := self._views.get(tensor.name):
            old = self.value(view.base)
            self._emit.start(node)
            new = written_through(self._emit, view.node, tensor, old, value)
            self._write(node, view.base, new)
            self._views[tensor.name] = view._replace(seen=new)
        self._values[tensor.name] = value
