"""Which ops PyTorch computes in one launch, and which of those launches are calls of a library."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from fusionviz.fusers.partition import Partition
from fusionviz.fusers.patterns.matcher import matches
from fusionviz.ir.definition import Family
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.ops.reduction import REDUCE
from fusionviz.project.patterns import BUILT_IN, Pattern, PatternStep
from fusionviz.tiling.attention import is_log_sum_exp

Ops = tuple[str, ...]


def _followed_by(pattern: Pattern, *steps: str) -> Pattern:
    more = tuple(map(PatternStep.parse, steps))
    return replace(pattern, spellings=tuple(each + more for each in pattern.spellings))


_BUILT_IN = {each.name: each for each in BUILT_IN}
_SPELLED_OUT = {
    "attention": _BUILT_IN["attention"],
    "layer norm": _followed_by(_BUILT_IN["layer norm"], "mul?", "bias?"),
    "rms norm": _followed_by(_BUILT_IN["rms norm"], "mul?"),
    "gelu": _BUILT_IN["gelu"],
    "linear": _followed_by(Pattern("linear", "", ((),), None), "linear", "bias"),
}
"""The operators of PyTorch that an exporter or a template writes as several ops."""


def is_view(op: Op) -> bool:
    return op.is_strided_view or op.is_free_reshape


def is_attention(graph: Graph, ops: Sequence[str]) -> bool:
    """A backward pass, and a forward pass with dropout, take their weights as an exp and not a softmax."""
    kinds = [graph.op[name].kind for name in ops]
    return kinds.count("matmul") == 2 if "softmax" in kinds else kinds.count("matmul") > 1 and "exp" in kinds


def spelled_out(graph: Graph, pattern: str) -> list[Ops]:
    return matches(graph, _SPELLED_OUT[pattern], len(graph.ops))


class Launches(NamedTuple):
    groups: list[Ops]
    """The ops of each launch that has several."""
    recomputed: set[str]
    """The steps that several launches of one operator need. Each of those computes them."""


def launches(graph: Graph) -> Launches:
    """A graph that did not come from PyTorch is read as PyTorch would state it."""
    found, recomputed = list[Ops](), set[str]()
    for ops in _nodes(graph):
        if any(graph.op[each].access.contracts for each in ops):
            found += _library_call(graph, ops) + _filter_change(graph, ops) + _row_sums(graph, ops)
            continue
        passes, shared = _with_steps(graph, _passes(graph, ops))
        found += [_without_last_reshapes(graph, each) for each in passes]
        recomputed |= shared
    if not graph.from_pytorch:
        found += [ops for pattern in _SPELLED_OUT for ops in spelled_out(graph, pattern)]
    groups, taken = [], set(recomputed)
    for ops in found:
        if len(ops) > 1 and taken.isdisjoint(ops):
            taken.update(ops)
            groups.append(ops)
    return Launches(groups, recomputed)


def library_calls(graph: Graph) -> list[Ops]:
    """The nodes that are one call but several ops, such as an attention or a transposed convolution."""
    return [call for ops in _nodes(graph) for call in _library_call(graph, ops) if len(call) > 1]


def runnable_part(partition: Partition, ops: Ops) -> Ops:
    """A launch without as many of its last views as keep it from being a kernel. Its readers take those."""
    graph = partition.model.graph
    while len(ops) > 2 and is_view(graph.op[ops[-1]]) and partition.obstacle(partition.groups(ops)):
        ops = ops[:-1]
    return ops


def _nodes(graph: Graph) -> Iterator[Ops]:
    """The ops of each node that has several."""
    yield from (graph.in_order(each.ops) for each in graph.decompositions)
    for ops in graph.node_ops.values():
        if len(own := tuple(name for name in ops if name not in graph.decomposed_ops)) > 1:
            apart = _filter_gradient(graph, own)
            yield from filter(None, (tuple(name for name in own if name not in apart), apart))


def _filter_gradient(graph: Graph, ops: Ops) -> Ops:
    """In a convolution's backward pass, the weight's gradient is a call of its own, with its views."""
    found = [name for name in ops if graph.op[name].attrs.get("sliced_window")]
    for name in found:  # The loop appends to the list that it walks.
        near = (*graph.op[name].inputs, *graph.readers[name])
        found += [each for each in near if each in ops and each not in found and is_view(graph.op[each])]
    return graph.in_order(found)


def _library_call(graph: Graph, ops: Ops) -> list[Ops]:
    """The part of a node that a library runs as one kernel. Casts of its operands are launched before it."""
    products = [at for at, name in enumerate(ops) if graph.op[name].access.contracts]
    if is_attention(graph, ops):
        scaled = [name for name in graph.op[ops[products[0]]].inputs for name in _scaling(graph, name, ops)]
        sums = [name for name in ops[products[-1] :] if is_log_sum_exp(graph.op[name])]
        return [graph.in_order([*scaled, *ops[products[0] : products[-1] + 1], *sums])]
    if len(products) != 1:
        return []
    product = graph.op[ops[products[0]]]
    if product.attrs.get("sliced_window"):
        return [ops]
    widened, after = set[str](), {product.name}
    for op in map(graph.op.__getitem__, ops[: products[0]]):
        if op.kind == "dequantize" or (is_view(op) and op.inputs[0] in widened):
            widened.add(op.name)
    for op in map(graph.op.__getitem__, ops[products[0] :]):
        # A matmul applies its scales and its bias itself. cuDNN leaves the bias to another kernel.
        is_epilogue = op.family is Family.ELEMENTWISE and product.kind == "matmul"
        if (is_view(op) or is_epilogue) and after.issuperset(op.inputs[:1]):
            after.add(op.name)
    return [_without_last_reshapes(graph, graph.in_order(widened | after))]


def _row_sums(graph: Graph, ops: Ops) -> list[Ops]:
    """Before its main kernel, attention's backward pass sums the products of its result and its gradient."""
    reduces = [op for op in map(graph.op.__getitem__, ops) if op.access is REDUCE and op.inputs[0] in ops]
    pairs = [(op.inputs[0], op.name) for op in reduces[:1] if graph.op[op.inputs[0]].kind == "mul"]
    return list(pairs) if is_attention(graph, ops) else []


def _filter_change(graph: Graph, ops: Ops) -> list[Ops]:
    """The ops with which a transposed convolution rearranges its filters."""
    names = [graph.op[name].inputs[1] for name in ops if graph.op[name].kind == "conv2d"][:1]
    while names and names[-1] in ops and graph.op[names[-1]].family is Family.VIEW:
        names.append(graph.op[names[-1]].inputs[0])
    return [graph.in_order(names[:-1])]


def _scaling(graph: Graph, name: str, node: Ops) -> list[str]:
    """The ops with which a spelled-out attention scales its queries or keys, if that is what gives `name`."""
    chain = []
    while name in node and is_view(graph.op[name]):
        chain.append(name)
        name = graph.op[name].inputs[0]
    return [*chain, name] if name in node and graph.op[name].kind == "mul" else []


def _passes(graph: Graph, ops: Ops) -> list[Ops]:
    """A node without products is one kernel, apart from its reductions down columns, which many blocks share.

    So a layer norm is one pass, and a batch norm in training is two: its statistics, and then its result.
    """
    numbers: dict[str, int] = {}
    reduces: dict[str, Op] = {}
    for op in map(graph.op.__getitem__, ops):
        sources = [name for name in op.inputs if name in numbers]
        if op.family is Family.OPAQUE or (is_view(op) and not sources):
            continue
        number = max(map(numbers.__getitem__, sources), default=0)
        behind = [reduces[name] for name in sources if name in reduces and numbers[name] == number]
        must_wait = any(_must_wait(graph, op, each) for each in behind)
        numbers[op.name] = number + must_wait
        if op.access is REDUCE or (behind and not must_wait):
            reduces[op.name] = op if op.access is REDUCE else behind[0]
    passes: dict[tuple[int, bool], list[str]] = {}
    for name, number in numbers.items():
        passes.setdefault((number, name in reduces and not _is_by_rows(graph, reduces[name])), []).append(
            name
        )
    return list(map(tuple, passes.values()))


def _must_wait(graph: Graph, op: Op, reduce: Op) -> bool:
    if op.access is REDUCE and op.result.elements < reduce.result.elements:
        return True
    return op.result.elements > reduce.result.elements and not _is_by_rows(graph, reduce)


def _is_by_rows(graph: Graph, reduce: Op) -> bool:
    axes = reduce.attrs.get("axes", ())
    return bool(axes) and 0 < min(axes) == len(graph.tensor[reduce.inputs[0]].shape) - len(axes)


def _with_steps(graph: Graph, passes: list[Ops]) -> tuple[list[Ops], set[str]]:
    """Move each cheap step into the pass that needs it. Those that several need are returned apart."""
    places = {name: {at} for at, ops in enumerate(passes) for name in ops}
    for name in reversed(graph.in_order(places)):
        op, readers = graph.op[name], graph.readers[name]
        is_cheap = op.family in (Family.ELEMENTWISE, Family.VIEW) or op.kind == "gather"
        if is_cheap and readers and all(each in places for each in readers) and name not in graph.output_set:
            places[name] = {at for each in readers for at in places[each]}
    moved = [graph.in_order(name for name in places if places[name] == {at}) for at in range(len(passes))]
    return moved, {name for name in places if len(places[name]) > 1}


def _without_last_reshapes(graph: Graph, ops: Ops) -> Ops:
    """They only rename the result, which needs no place in the kernel."""
    kept = set(ops)
    for name in reversed(ops):
        if graph.op[name].is_free_reshape and kept.isdisjoint(graph.readers[name]):
            kept.remove(name)
    return tuple(name for name in ops if name in kept)
