"""Translates an `AtenProgram` into a graph, node by node."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from fusionviz.importers.aten.emitter import AtenEmitter
from fusionviz.importers.aten.operators import OPERATORS, VIEW_OPERATORS, views
from fusionviz.importers.aten.program import WRAPPERS, AtenNode, AtenProgram, tensors_in
from fusionviz.ir.errors import FormatError, GraphError, located
from fusionviz.ir.graph import Decomposition, Graph
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import Tensor

_WITHOUT_EFFECT = {
    "dtype",
    "layout",
    "device",
    "pin_memory",
    "memory_format",
    "non_blocking",
    "requires_grad",
}
"""Keywords that a result's own shape and type make up for."""


class ImportedProgram(NamedTuple):
    graph: Graph
    outputs: Sequence[str]
    """For each output of the program, its tensor in the graph."""
    constants: Mapping[str, Array]
    origins: Mapping[str, str]
    """For each op, the name of the node that it came from."""


def import_program(program: AtenProgram, name: str, *, keeps_names: bool = False) -> ImportedProgram:
    """With `keeps_names`, ops are named after their nodes, and not after their operators."""
    sources = [*program.inputs, *program.weights]
    emit = AtenEmitter(sources, keeps_names)
    walk = _Walk(emit, {each.name: each.name for each in sources}, {}, [])
    outputs = walk.run(program)
    # A weight that the program writes into is state, such as a KV cache. It comes in, and goes out changed.
    changed = {each.name: walk.value(each) for each in sources if walk.value(each) != each.name}
    inputs = [*program.inputs, *[each for each in program.weights if each.name in changed]]
    weights = [each for each in program.weights if each.name not in changed]
    graph = emit.graph(name, inputs, weights, [*outputs, *changed.values()])
    reasons = [f"{op} {reason}" for op, reason in walk.refusals if op in graph.op]
    graph = replace(
        graph,
        import_warnings=(*program.warnings, *reasons[:5]),
        decompositions=_attentions(graph, program, walk.origins),
    )
    constants = {each: emit.known[each] for each in graph.weight_names & emit.known.keys()}
    return ImportedProgram(graph, outputs, constants, walk.origins)


def _attentions(graph: Graph, program: AtenProgram, origins: Mapping[str, str]) -> tuple[Decomposition, ...]:
    members: dict[str, list[str]] = {node.name: [] for node in program.nodes if "attention" in node.target}
    for op in graph.ops:
        members.get(origins.get(op.name, ""), []).append(op.name)
    return tuple(
        Decomposition((ops[-1],), _outside_inputs(graph, ops), tuple(ops))
        for ops in members.values()
        if len(ops) > 1
    )


def _outside_inputs(graph: Graph, ops: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each for name in ops for each in graph.op[name].inputs if each not in ops))


class _Walk:
    def __init__(
        self,
        emit: AtenEmitter,
        values: dict[str, str],
        origins: dict[str, str],
        refusals: list[tuple[str, str]],
    ) -> None:
        self._emit, self.origins, self.refusals = emit, origins, refusals
        self._values = values
        """For each tensor of the program, the graph's tensor that holds its present value."""
        self._views: dict[str, tuple[AtenNode, str]] = {}
        """For each view, its node, and the value that its base had when the view was last translated."""

    def run(self, program: AtenProgram) -> list[str]:
        for node in program.nodes:
            with located(f"node {node.name!r} ({node.target})"):
                if node.target in WRAPPERS:
                    self._inline(node)
                elif any(node.results):
                    self._translate(node)
        return list(map(self.value, program.outputs))

    def value(self, tensor: Tensor) -> str:
        """A view follows its base, which may have been written since."""
        if tensor.name not in self._values:
            raise FormatError(f"{tensor.name!r} is read before it is computed")
        if tensor.name in self._views:
            node, base = self._views[tensor.name]
            if self.value(node.arguments[0]) != base:
                self._translate(node)
        return self._values[tensor.name]

    def _inline(self, node: AtenNode) -> None:
        body, operands = node.body()
        values = {own.name: self.value(given) for own, given in zip(body.inputs, operands, strict=True)}
        outputs = _Walk(self._emit, values, self.origins, self.refusals).run(body)
        self._values |= {
            each.name: output for each, output in zip(filter(None, node.results), outputs, strict=False)
        }

    def _translate(self, node: AtenNode) -> None:
        is_in_place = node.target.endswith("_") and not node.target.endswith("__")
        target = node.target.removesuffix("_") if is_in_place else node.target
        arguments = self._resolved(node.arguments)
        keywords = {
            key: self._resolved(each) for key, each in node.keywords.items() if key not in _WITHOUT_EFFECT
        }
        emit, operands = (
            self._emit,
            list(map(self.value, tensors_in([node.arguments, [*node.keywords.values()]]))),
        )
        emit.start(node)
        count, reason = len(emit.ops), ""
        try:
            found = self._results(target, arguments, keywords)
        except GraphError as error:
            found, reason = [], f"is opaque, because {error}"
        except (TypeError, ValueError, IndexError):
            found, reason = [], "is opaque, because its arguments have a form that is not modelled"
        for result, name in zip(node.results, [*found, *[None] * len(node.results)], strict=False):
            if result is None:
                continue
            if name is None:
                name = emit("opaque", *operands, original=target, shape=result.shape, dtype=result.dtype)
                self.refusals += [(name, reason)] if reason else []
            if emit.tensor(name).dtype != result.dtype:
                name = emit("cast", name, name="to", dtype=result.dtype)
            self._values[result.name] = name
            if target in VIEW_OPERATORS:
                self._views[result.name] = node, arguments[0]
        self.origins |= dict.fromkeys(islice(reversed(emit.ops), len(emit.ops) - count), node.name)
        if is_in_place and (written := node.results[0]):
            self._write(node.arguments[0], self._values[written.name])
            self._views[written.name] = (
                node._replace(operator="aten.alias", arguments=node.arguments[:1], keywords={}),
                "",
            )

    def _results(
        self, target: str, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Sequence[str | None]:
        if (translation := OPERATORS.get(target)) is None:
            return []
        found = translation(self._emit, *arguments, **keywords)
        names = [found] if isinstance(found, str) else found
        for name, result in zip(names, self._emit.results, strict=False):
            if name and result and self._emit.shape(name) != result.shape:
                raise GraphError(f"its translation does not give the shape {list(result.shape)}")
        return names

    def _write(self, tensor: Tensor, value: str) -> None:
        """Give a tensor a new value. A write into a view changes the view's base."""
        if tensor.name not in self._views:
            self._values[tensor.name] = value
            return
        node, emit = self._views[tensor.name][0], self._emit
        base, *rest = node.arguments
        if node.target in ("slice", "select"):
            scatter = views.slice_scatter if node.target == "slice" else views.select_scatter
            self._write(base, scatter(emit, self.value(base), value, *rest))
        elif OPERATORS[node.target] in (OPERATORS["view"], OPERATORS["alias"]):
            self._write(base, emit.reshape(value, base.shape))
        else:
            raise FormatError(
                f"it writes through a {node.target}; call run_decompositions() on the program first"
            )

    def _resolved(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self.value(value)
        is_list = isinstance(value, list | tuple) and not isinstance(value, AtenProgram)
        return list(map(self._resolved, value)) if is_list else value
