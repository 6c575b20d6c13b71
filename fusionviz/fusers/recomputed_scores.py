"""Finds the ops with which attention's backward pass works out its weights again from their log-sum-exp."""

from collections.abc import Iterator
from typing import NamedTuple

from fusionviz.fusers.calls import Ops
from fusionviz.ir.definition import Family
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op
from fusionviz.tiling.attention import is_log_sum_exp

_LARGEST_HEAD = 512
"""A product with more terms than this costs more to compute again than to store."""


class RecomputedScores(NamedTuple):
    ops: Ops
    """The products that give the scores, and the elementwise ops on them. None of them is worth storing."""
    readers: Ops


def recomputed_scores(graph: Graph) -> Iterator[RecomputedScores]:
    """The scores around each exponential that several kernels sum up, by rows and by columns."""
    seen: set[str] = set()
    for op in graph.ops:
        if op.kind == "exp" and op.name not in seen and len(op.result.shape) > 1:
            seen.update(ops := _of_one_shape(graph, op))
            readers = graph.in_order({each for name in ops for each in graph.readers[name]} - set(ops))
            if (
                len(readers) > 1
                and any(graph.op[name].kind == "matmul" for name in ops)
                and all(_sums_blocks(graph.op[name]) for name in readers)
                and graph.output_set.isdisjoint(ops)
            ):
                yield RecomputedScores(graph.in_order(ops), readers)


def _of_one_shape(graph: Graph, start: Op) -> list[str]:
    """The elementwise ops of this op's shape that are connected to it, and the products that they read."""
    found = [start.name]
    for name in found:  # The loop appends to the list that it walks.
        op = graph.op[name]
        sources = () if op.kind == "matmul" else op.inputs
        for other in (graph.op[each] for each in (*sources, *graph.readers[name]) if each in graph.op):
            is_product = other.kind == "matmul" and other.name in sources and other.terms <= _LARGEST_HEAD
            is_part = is_product or other.family is Family.ELEMENTWISE
            if is_part and other.result.shape == start.result.shape and other.name not in found:
                found.append(other.name)
    return found


def _sums_blocks(op: Op) -> bool:
    """Whether it needs no other sum to end first. A softmax that is spelled out has reduces that do."""
    if op.kind == "reduce" and not op.declared:
        return is_log_sum_exp(op) or max(op.attrs["axes"], default=0) < len(op.result.shape) - 1
    return op.kind == "matmul"
