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
    """The scores around each exponential that several kernels sum up, or that a backward pass does."""
    scores, seen = _scores(graph), set[str]()
    for op in graph.ops:
        if op.kind == "exp" and op.name in scores and op.name not in seen:
            ops = [op.name]
            for name in ops:  # The loop appends to the list that it walks.
                near = (*graph.op[name].inputs, *graph.readers[name])
                ops += [
                    each
                    for each in dict.fromkeys(near)
                    if each not in ops and _are_joined(graph, scores, name, each)
                ]
            seen.update(ops)
            readers = graph.in_order({each for name in ops for each in graph.readers[name]} - set(ops))
            are_sums = all(_sums_blocks(graph.op[name]) for name in readers)
            if are_sums and (readers[1:] or op.is_backward) and graph.output_set.isdisjoint(ops):
                yield RecomputedScores(graph.in_order(ops), readers)


def _scores(graph: Graph) -> set[str]:
    """The short products, and the elementwise ops that pass their elements on one to one."""
    found: set[str] = set()
    for op in graph.ops:
        passed = (name in found and graph.tensor[name].shape == op.result.shape for name in op.inputs)
        if (op.kind == "matmul" and op.terms <= _LARGEST_HEAD) or (
            op.family is Family.ELEMENTWISE and any(passed)
        ):
            found.add(op.name)
    return found


def _are_joined(graph: Graph, scores: set[str], first: str, second: str) -> bool:
    """Whether one of two neighbours takes the other's scores element by element."""
    source, reader = (first, second) if second in graph.readers[first] else (second, first)
    is_alike = second in scores and graph.tensor[source].shape == graph.tensor[reader].shape
    return is_alike and graph.op[reader].family is Family.ELEMENTWISE


def _sums_blocks(op: Op) -> bool:
    """Whether it needs no other sum to end first. A softmax that is spelled out has reduces that do."""
    if op.kind == "reduce" and not op.declared:
        return is_log_sum_exp(op) or max(op.attrs["axes"], default=0) < len(op.result.shape) - 1
    return op.kind == "matmul"
