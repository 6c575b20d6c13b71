"""Matches the op names in a stored schedule to the ops of today's import of the same model.

Most names are the same. But ops of one module are numbered, as in `add` and `add_1`, so a translation that
has gained or lost an op shifts the later numbers. A name is then matched only if its kernel runs after the
op's operands and before its readers: the op's own name if that does, and else the first that does.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Mapping
from math import inf

from fusionviz.ir.definition import Family
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op

_MOST_STRANGERS = 0.1
"""The share of a graph's ops that may differ from the stored names without an explanation."""
_EXPORTER_OPERATORS = {
    "batch_norm": "_native_batch_norm_legit_no_training",
    "adaptive_avg_pool2d": "mean",
    **dict.fromkeys(("conv_transpose1d", "conv_transpose2d", "conv_transpose3d"), "convolution"),
}
"""The ATen operators that PyTorch's ONNX exporter replaces before it names its nodes `node_OPERATOR`."""
_FORMER_NAMES = {
    "attention": dict.fromkeys(("scores", "context", "weighted"), "bmm") | {"attention": "softmax"},
    "attention_backward": {f"{each}_gradient": "bmm" for each in ("value", "weight", "key", "query")},
    "convolution_backward": dict.fromkeys(("phases", "filter_gradient"), "convolution_backward"),
}
"""By their node, the former names of ops in a training step.

Attention was traced as PyTorch's plain operators, and each gradient of a convolution was opaque.
"""
_VIEWS = ("view", "expand", "transpose", "to")
_BY_CERTAINTY: tuple[Callable[[Op], bool], ...] = (
    lambda op: op.macs > 0,
    lambda op: op.family is not Family.VIEW,
    lambda op: True,
)
"""Products are matched first and views last, since views are the ops that come and go most."""


def stem(name: str) -> str:
    return re.sub(r"(?<!_)(_+\d+)+$", "", name)


def operator_of(name: str) -> str:
    """The name without its module and its number."""
    return stem(name).rpartition("/")[2]


def stored_names(first_kernel: Mapping[str, int], graph: Graph) -> dict[str, str] | None:
    """For the ops that the schedule knows, the name that it has for each. None if it is for another model.

    `first_kernel` gives for each stored name the index of the first kernel that has it.
    """
    then, now = _by_stem(first_kernel), _by_stem(graph.op)
    names = {name: name for key, group in now.items() if group == then.get(key) for name in group}
    unused = {key: group for key, group in then.items() if group != now.get(key)}
    # By default the second release took a module through ONNX, whose import folds what needs no input.
    folded = (
        _independent_of_inputs(graph) if all(name.startswith("node_") for name in first_kernel) else set()
    )
    for is_due in _BY_CERTAINTY:
        due = {op.name for op in graph.ops if is_due(op)} - folded - names.keys()
        _match(graph, first_kernel, names, unused, due)
    gone = [name for group in unused.values() for name in group]
    return names if _is_same_model(graph, first_kernel, names, gone, folded) else None


def _independent_of_inputs(graph: Graph) -> set[str]:
    found = set(graph.weight_names)
    for op in graph.ops:
        if found.issuperset(op.inputs):
            found.add(op.name)
    return found


def _by_stem(names: Iterable[str]) -> dict[str, list[str]]:
    """Each group is in the order of its numbers."""
    groups = defaultdict(list)
    for name in sorted(names, key=lambda name: (len(name), name)):
        groups[stem(name)].append(name)
    return groups


def _match(
    graph: Graph,
    first_kernel: Mapping[str, int],
    names: dict[str, str],
    unused: Mapping[str, list[str]],
    due: Container[str],
) -> None:
    """Move names from `unused` to `names`."""
    latest: dict[str, float] = {}
    for op in reversed(graph.ops):
        by_readers = min((latest[reader] for reader in graph.readers[op.name]), default=inf)
        latest[op.name] = first_kernel[names[op.name]] if op.name in names else by_readers
    earliest: dict[str, int] = {}
    for op in graph.ops:
        earliest[op.name] = max((earliest.get(source, 0) for source in op.inputs), default=0)
        for group in _candidates(graph, op, names, unused) if op.name in due else ():
            possible = [name for name in group if earliest[op.name] <= first_kernel[name] <= latest[op.name]]
            if possible:
                names[op.name] = op.name if op.name in possible else possible[0]
                group.remove(names[op.name])
                break
        if op.name in names:
            earliest[op.name] = first_kernel[names[op.name]]


def _candidates(
    graph: Graph, op: Op, names: Mapping[str, str], unused: Mapping[str, list[str]]
) -> list[list[str]]:
    """An op may have had its own name, or its node's: as an opaque op, or after an export to ONNX."""
    keys, node = [stem(op.name)], graph.node_of[op.name]
    if not graph.profile and (former := _FORMER_NAMES.get(operator_of(node), {}).get(operator_of(op.name))):
        keys = [f"{op.scope}/{former}".removeprefix("/")]
    elif names.keys().isdisjoint(siblings := graph.node_ops[node]) and (op.macs or op.name == siblings[-1]):
        operator = operator_of(node)
        keys += [stem(node), f"node_{_EXPORTER_OPERATORS.get(operator, operator)}"]
    return [unused[key] for key in keys if key in unused]


def _is_same_model(
    graph: Graph,
    first_kernel: Mapping[str, int],
    names: Mapping[str, str],
    gone: list[str],
    folded: Container[str],
) -> bool:
    """No import has ever changed which products a model has, so these must agree. Little else may differ."""
    known = {graph.node_of[name] for name in names}
    strangers = [op for op in graph.ops if graph.node_of[op.name] not in known and op.name not in folded]
    # A node with several products, such as an LSTM, may have been an opaque op for each of its results.
    counts = Counter(graph.node_of[op.name] for op in graph.ops if op.access.contracts)
    products = {
        operator_of(stored)
        for name, stored in names.items()
        if graph.op[name].access.contracts and counts[graph.node_of[name]] == 1
    }
    if any(op.macs for op in strangers) or not products.isdisjoint(map(operator_of, gone)):
        return False
    # An op that is gone was part of a composite node, or else of an ATen operator in some module.
    parents = {*graph.node_ops, *(["", *(op.scope for op in graph.ops)] if graph.origins else ())}
    lost = [name for name in gone if name.rpartition("/")[0] not in parents]
    if lost and not graph.origins:  # Its ops have the names of the model's own nodes, which cannot go.
        return False
    too_early = [
        name
        for name, stored in names.items()
        for source in graph.op[name].inputs
        if source in names and graph.node_of[source] != graph.node_of[name]
        if first_kernel[names[source]] > first_kernel[stored]
    ]
    computing = [op for op in strangers if op.family not in (Family.VIEW, Family.OPAQUE)]
    is_close = len(computing) + len(lost) + len(too_early) <= _MOST_STRANGERS * len(graph.ops)
    return is_close and sum(operator_of(name) not in _VIEWS for name in gone) <= 2 * len(names) > 0
