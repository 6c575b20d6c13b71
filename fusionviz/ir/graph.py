"""The computation graph."""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import rustworkx

from fusionviz.ir.definition import Family
from fusionviz.ir.errors import GraphError, RunError, listing, located, unknown
from fusionviz.ir.formulas import with_value_types
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.limits import MAX_INDEX, MAX_OPS
from fusionviz.ir.op import Op, OpSpec, infer_op
from fusionviz.ir.presets import DEFAULT_PRESET, preset
from fusionviz.ir.profile import ProfiledStep
from fusionviz.ir.served import ServedModel
from fusionviz.ir.source import SourceOpener
from fusionviz.ir.tensor import PRICED_ONLY, Tensor

DEFAULT_RULES, CONTEST_RULES = "default", "contest"
LANGUAGE_MODEL = "language-model"
CHECKPOINT = "checkpoint"
"""The templates of language models. The second takes a Hugging Face config."""
COLLECTIVES = ("allreduce", "allgather")
IMPORT_REVISION = 3
"""Raise it in a release that gives a model other ops than before, so that stored schedules are repaired."""
_MOST_PARAMETER_WARNINGS = 5


class Recipe(NamedTuple):
    """The arguments with which a graph was generated."""

    template: str
    settings: Mapping[str, Any]
    seed: int


class NamedSizes(NamedTuple):
    """The sizes that a user has named, such as the batch."""

    values: Mapping[str, int]
    graph_at: "Callable[[Mapping[str, int]], Graph]"
    """Builds the graph again, with some of them changed."""
    are_symbolic: bool = False
    """Whether they are a model's symbolic dimensions, which cannot change the shapes of its parameters."""


class Decomposition(NamedTuple):
    """The ops that one composite node of a model became."""

    results: tuple[str, ...]
    inputs: tuple[str, ...]
    """What the node reads."""
    ops: tuple[str, ...]
    """All of its ops, with the results among them."""


@dataclass(frozen=True)
class TypedText:
    """The PyTorch text that a graph was parsed from."""

    code: str
    lines: Mapping[str, Sequence[int]] = field(compare=False)
    """For each tensor, the lines of the calls that led to it and then its own, counted from 1."""


@dataclass(frozen=True)
class Graph:
    """An acyclic graph of ops. Make one with `build_graph`, which checks it."""

    name: str
    inputs: tuple[Tensor, ...]
    weights: tuple[Tensor, ...]
    listed_ops: tuple[Op, ...]
    """The ops in the file's order, which is the order that an action list refers to."""
    outputs: tuple[str, ...]
    ops: tuple[Op, ...] = field(compare=False, repr=False)
    """The ops in the topological order that is nearest to the listed one."""
    hardware: Hardware | None = None
    tensor_bytes: int | None = None
    """The size of a generated graph's typical tensor, to which the teaching machines are scaled."""
    source: str | None = None
    """The model file that holds the weights' values."""
    import_warnings: tuple[str, ...] = field(default=(), compare=False)
    rules: str = DEFAULT_RULES
    """The name of the cost model that prices it."""
    tensor_ids: tuple[int, ...] = ()
    """The numbers by which a contest solution knows the inputs, the weights, then the listed ops' results."""
    what_if_dtype: str | None = None
    """The type that its floating-point tensors have been switched to."""
    original: "Graph | None" = field(default=None, compare=False, repr=False)
    """The graph as it was before that switch."""
    open_source: SourceOpener | None = field(default=None, compare=False, repr=False)
    """Opens the model file, where that is allowed. `source` itself is untrusted, and is never opened."""
    recipe: Recipe | None = field(default=None, compare=False)
    """How it was generated. A file may have been edited since, so it may no longer give this graph."""
    what_if_weight_dtype: str | None = None
    """The type that its weights alone have been switched to."""
    decompositions: tuple[Decomposition, ...] = field(default=(), compare=False, repr=False)
    origins: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """The node of the model that an op came from, where no decomposition says it."""
    served: ServedModel | None = field(default=None, compare=False, repr=False)
    """No file holds it, so ask `generate.served_model` for it."""
    import_revision: int = field(default=0, compare=False)
    """`IMPORT_REVISION` at the time when it was imported from a model. It is 0 for any other graph."""
    dims: Mapping[str, int] = field(default_factory=dict, compare=False)
    """The sizes that its ONNX model's symbolic dimensions were given, or that its text assigns."""
    archive_sizes: NamedSizes | None = field(default=None, compare=False, repr=False)
    """The dynamic dimensions that were given for its `.pt2` file."""
    text: TypedText | None = field(default=None, repr=False)
    from_pytorch: bool = field(default=False, compare=False)
    """Whether its nodes are the operators that a PyTorch program called."""
    profile: ProfiledStep | None = field(default=None, compare=False, repr=False)
    """The kernels that ran and their times, if it came from a profiler's trace."""

    @cached_property
    def op(self) -> Mapping[str, Op]:
        return {op.name: op for op in self.ops}

    @cached_property
    def position(self) -> Mapping[str, int]:
        """Each op's place in topological order."""
        return {op.name: index for index, op in enumerate(self.ops)}

    @cached_property
    def tensor(self) -> Mapping[str, Tensor]:
        return {each.name: each for each in (*self.inputs, *self.weights, *(op.result for op in self.ops))}

    @cached_property
    def typed(self) -> "Graph":
        """The graph with the types that its values have when it is run or exported."""
        return with_value_types(self)

    @cached_property
    def readers(self) -> Mapping[str, tuple[str, ...]]:
        """The ops that read each tensor, in topological order."""
        readers: dict[str, list[str]] = {name: [] for name in self.tensor}
        for op in self.ops:
            for name in dict.fromkeys(op.inputs):
                readers[name].append(op.name)
        return {name: tuple(names) for name, names in readers.items()}

    @cached_property
    def weight_names(self) -> frozenset[str]:
        return frozenset(weight.name for weight in self.weights)

    @cached_property
    def output_set(self) -> frozenset[str]:
        return frozenset(self.outputs)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of op names, kinds and edges, so that a schedule survives new sizes and data types."""
        structure = sorted((op.name, op.kind, op.inputs) for op in self.ops)
        return hashlib.sha256(json.dumps(structure).encode()).hexdigest()[:16]

    @cached_property
    def decomposed_ops(self) -> frozenset[str]:
        return frozenset(name for each in self.decompositions for name in each.ops)

    @cached_property
    def node_of(self) -> Mapping[str, str]:
        """For each op, the node of the model that it came from. An op without one stands for itself."""
        parts = {name: each.results[0] for each in self.decompositions for name in each.ops}
        return {name: self.origins.get(name) or parts.get(name, name) for name in self.op}

    @cached_property
    def node_ops(self) -> Mapping[str, Sequence[str]]:
        """The ops of each node, in topological order."""
        found: dict[str, list[str]] = {}
        for name, node in self.node_of.items():
            found.setdefault(node, []).append(name)
        return found

    @property
    def runs_in_pytorch(self) -> bool:
        """Whether it came from PyTorch, or from a config that `transformers` would run."""
        return self.from_pytorch or self.is_language_model

    @property
    def macs(self) -> int:
        """Multiply-accumulates of the matmuls and convolutions, without bias adds."""
        return sum(op.macs for op in self.ops)

    @property
    def weight_bytes(self) -> int:
        """A tied weight, which the graph reads in two layouts, counts once. A band is not stored."""
        stored = (weight for weight in self.weights if weight.band is None)
        return sum({weight.source or weight.name: weight.nbytes for weight in stored}.values())

    @property
    def opaque_ops(self) -> tuple[str, ...]:
        return tuple(op.name for op in self.ops if op.family is Family.OPAQUE)

    @property
    def unused_ops(self) -> tuple[str, ...]:
        """The ops on which no output depends."""
        needed = set(self.outputs)
        for op in reversed(self.ops):
            if op.name in needed:
                needed.update(op.inputs)
        return tuple(op.name for op in self.ops if op.name not in needed)

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        by_kind: dict[str, list[str]] = {}
        for name in self.opaque_ops:
            if self.op[name].measured_seconds is None:
                by_kind.setdefault(self.op[name].label, []).append(name)
        warnings = list(self.import_warnings)
        for kind, names in by_kind.items():
            body = "; the ops in its body are not counted" if kind in ("If", "Loop", "Scan") else ""
            warnings.append(
                f"{kind} is opaque ({listing(names, 3)}): "
                f"it runs alone in its kernel and moves each tensor once{body}"
            )
        if unused := self.unused_ops:
            warnings.append(f"no output depends on {listing(unused, 3)}, but the price includes every op")
        errors = filter(None, (op.parameter_error for op in self.ops))
        return (*warnings, *islice(errors, _MOST_PARAMETER_WARNINGS))

    @cached_property
    def gpus(self) -> int:
        """How many GPUs its collectives join. The graph is the share of one."""
        return max(
            (op.attrs["gpus"] for op in self.ops if op.kind in COLLECTIVES and "gpus" in op.attrs), default=1
        )

    @property
    def is_language_model(self) -> bool:
        return self.recipe is not None and self.recipe.template in (LANGUAGE_MODEL, CHECKPOINT)

    def check_exportable(self) -> None:
        self.check_computable()
        if self.gpus > 1:
            raise RunError(
                f"it is one GPU's share of {self.gpus}, and exported code cannot exchange data between GPUs; "
                "open the model for one GPU to export it"
            )

    def check_computable(self) -> None:
        """Raises for what can only be priced: strings, complex numbers, and steps beyond 64 bits."""
        for op in (op for op in self.ops if op.family is not Family.OPAQUE):
            for name in ("strides", "dilations", "steps"):
                if any(abs(step) > MAX_INDEX for step in op.attrs.get(name, ())):
                    cause = f"its {name!r} of {list(op.attrs[name])} do not fit in 64 bits"
                    raise RunError(f"op {op.name!r} can be priced but not run: {cause}")
        for tensor in self.tensor.values():
            if tensor.dtype in PRICED_ONLY:
                cause = f"{tensor.name!r} is a {tensor.dtype} tensor, and only real numbers can be computed"
                raise RunError(f"it can be priced but not run: {cause}")

    def in_order(self, names: Iterable[str]) -> tuple[str, ...]:
        """These ops in topological order, each once."""
        return tuple(sorted(set(names), key=self.position.__getitem__))

    def machine(self, choice: Hardware | str | None = None) -> Hardware:
        """Hardware to price on: `choice` (a value or a preset's name), else the graph's, else the default."""
        if isinstance(choice, Hardware):
            return choice
        if choice is None and self.hardware is not None:
            return self.hardware
        return preset(choice or DEFAULT_PRESET, self.tensor_bytes)


def subgraph(graph: Graph, names: Collection[str]) -> Graph:
    """Some of the ops as a graph. What they read is its input, and what others read of them its output."""
    ops = tuple(op for op in graph.ops if op.name in names)
    reads = {name for op in ops for name in op.inputs if name not in names}
    tensors = (graph if graph.original else graph.typed).tensor
    inputs = tuple(each for name, each in tensors.items() if name in reads and name not in graph.weight_names)
    outputs = [
        op.name
        for op in ops
        if op.name in graph.output_set or any(x not in names for x in graph.readers[op.name])
    ]
    return Graph(
        graph.name,
        inputs,
        tuple(each for each in graph.weights if each.name in reads),
        ops,
        tuple(outputs or [op.name for op in ops[-1:]]),
        ops,
        what_if_dtype=graph.what_if_dtype,
        what_if_weight_dtype=graph.what_if_weight_dtype,
        original=graph.original and subgraph(graph.original, names),
    )


def build_graph(
    name: str,
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor],
    specs: Sequence[OpSpec],
    outputs: Sequence[str] | None = None,
) -> Graph:
    """Order the ops, infer their results and check the whole. Outputs default to the unread results."""
    if not specs:
        raise GraphError("the graph has no ops")
    check_op_count(len(specs))
    names: set[str] = set()
    for each in [tensor.name for tensor in (*inputs, *weights)] + [spec.name for spec in specs]:
        if each in names:
            raise GraphError(f"the name {each!r} is used twice")
        names.add(each)

    tensors = {tensor.name: tensor for tensor in (*inputs, *weights)}
    ops: dict[str, Op] = {}
    for spec in _topological(specs, names):
        with located(f"op {spec.name!r}"):
            ops[spec.name] = infer_op(spec, [tensors[source] for source in spec.inputs])
        tensors[spec.name] = ops[spec.name].result

    if outputs is None:
        read = {source for spec in specs for source in spec.inputs}
        outputs = [spec.name for spec in specs if spec.name not in read]
    for output in outputs:
        if output not in names:
            raise GraphError(f"outputs: {unknown('tensor', output, ops)}")
    listed = tuple(ops[spec.name] for spec in specs)
    return Graph(
        name, tuple(inputs), tuple(weights), listed, tuple(dict.fromkeys(outputs)), tuple(ops.values())
    )


def check_op_count(count: int) -> None:
    if count > MAX_OPS:
        raise GraphError(f"it has more than {MAX_OPS:,} ops, which is the limit")


def _topological(specs: Sequence[OpSpec], names: set[str]) -> list[OpSpec]:
    index = {spec.name: position for position, spec in enumerate(specs)}
    edges = []
    for position, spec in enumerate(specs):
        for source in spec.inputs:
            if source not in names:
                raise GraphError(f"op {spec.name!r}: {unknown('input', source, sorted(names))}")
            if source in index:
                edges.append((index[source], position))
    dag = digraph(len(specs), edges)
    order = stable_order(dag)
    if len(order) < len(specs):
        groups = rustworkx.strongly_connected_components(dag)
        start = min(min(each) for each in groups if len(each) > 1 or dag.has_edge(each[0], each[0]))
        cycle = [specs[source].name for source, _ in rustworkx.digraph_find_cycle(dag, start)]
        shown = cycle if len(cycle) <= 20 else [*cycle[:10], f"({len(cycle) - 15:,} more)", *cycle[-5:]]
        raise GraphError(f"the ops form a cycle: {' → '.join([*shown, *cycle[:1]])}")
    return [specs[position] for position in order]


def digraph(nodes: int, edges: Iterable[tuple[int, int]]) -> "rustworkx.PyDiGraph[int, None]":
    """A directed graph on the nodes 0 to `nodes` − 1."""
    dag: rustworkx.PyDiGraph[int, None] = rustworkx.PyDiGraph()
    dag.add_nodes_from(range(nodes))
    dag.add_edges_from_no_data(list(edges))
    return dag


def stable_order(dag: "rustworkx.PyDiGraph[int, None]") -> list[int]:
    """Topological order that takes the lowest ready node first. Nodes on or behind a cycle are left out."""
    return list(rustworkx.lexicographical_topological_sort(dag, key=lambda node: f"{node:012}"))
