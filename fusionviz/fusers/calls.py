"""Which ops PyTorch computes in one launch, and which of those launches are calls of a library."""

from collections.abc import Iterator, Sequence

from fusionviz.fusers.patterns.matcher import matches
from fusionviz.ir.definition import Family
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.ops.reduction import REDUCE
from fusionviz.project.patterns import BUILT_IN, Pattern, PatternStep

Ops = tuple[str, ...]

_LINEAR = Pattern("linear", "", ((PatternStep(("linear",)), PatternStep(("bias",))),), None)
_PATTERNS = {each.name: each for each in (*BUILT_IN, _LINEAR)}
_SPELLED_OUT = ("attention", "layer norm", "rms norm", "gelu", "linear")
"""The operators of PyTorch that an exporter or a template writes as several ops."""


def is_view(op: Op) -> bool:
    return op.is_strided_view or op.is_free_reshape


def is_attention(graph: Graph, ops: Sequence[str]) -> bool:
    kinds = [graph.op[name].kind for name in ops]
    return kinds.count("matmul") == 2 and "softmax" in kinds


def spelled_out(graph: Graph, pattern: str) -> list[Ops]:
    return matches(graph, _PATTERNS[pattern], len(graph.ops))


def launches(graph: Graph) -> Iterator[Ops]:
    """The ops of each launch that has several. A graph from elsewhere is read as PyTorch would state it."""
    found: list[Ops] = []
    for ops in _nodes(graph):
        has_library = any(graph.op[each].access.contracts for each in ops)
        found += _library_call(graph, ops) if has_library else _passes(graph, ops)
    if not graph.from_pytorch:
        found += [ops for pattern in _SPELLED_OUT for ops in spelled_out(graph, pattern)]
    taken: set[str] = set()
    for ops in found:
        if len(ops) > 1 and taken.isdisjoint(ops):
            taken.update(ops)
            yield ops


def library_calls(graph: Graph) -> list[Ops]:
    """The nodes that are one call but several ops, such as an attention or a transposed convolution."""
    return [call for ops in _nodes(graph) for call in _library_call(graph, ops) if len(call) > 1]


def _nodes(graph: Graph) -> Iterator[Ops]:
    """The ops of each node that has several."""
    yield from (graph.in_order(each.ops) for each in graph.decompositions)
    for ops in graph.node_ops.values():
        if len(own := tuple(name for name in ops if name not in graph.decomposed_ops)) > 1:
            yield own


def _library_call(graph: Graph, ops: Ops) -> list[Ops]:
    """The part of a node that a library runs as one kernel. Casts of its operands are launched before it."""
    products = [at for at, name in enumerate(ops) if graph.op[name].access.contracts]
    if is_attention(graph, ops):
        return [ops[products[0] : products[-1] + 1]]
    if len(products) != 1:
        return []
    product = graph.op[ops[products[0]]]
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


def _passes(graph: Graph, ops: Ops) -> list[Ops]:
    """A node without products is one kernel, unless it must wait for a reduction that many blocks share.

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
    return [
        _without_last_reshapes(graph, tuple(name for name in numbers if numbers[name] == number))
        for number in sorted(set(numbers.values()))
    ]


def _must_wait(graph: Graph, op: Op, reduce: Op) -> bool:
    if op.access is REDUCE and op.result.elements < reduce.result.elements:
        return True
    axes, rank = reduce.attrs.get("axes", ()), len(graph.tensor[reduce.inputs[0]].shape)
    is_by_rows = 0 < len(axes) < rank and min(axes) == rank - len(axes)
    return op.result.elements > reduce.result.elements and not is_by_rows


def _without_last_reshapes(graph: Graph, ops: Ops) -> Ops:
    """They only rename the result, which needs no place in the kernel."""
    kept = set(ops)
    for name in reversed(ops):
        if graph.op[name].is_free_reshape and kept.isdisjoint(graph.readers[name]):
            kept.remove(name)
    return tuple(name for name in ops if name in kept)
