"""Replays a fuser's decisions, to show its grouping part of the way through."""

from collections.abc import Sequence

from fusionviz.fusers.fuser import Decision
from fusionviz.ir.graph import Graph


def groups_after(graph: Graph, decisions: Sequence[Decision]) -> list[tuple[str, ...]]:
    """The ops of each kernel after these decisions. A recomputed op appears in several kernels."""
    by_last: dict[str, tuple[str, ...]] = {op.name: (op.name,) for op in graph.ops}
    for decision in decisions:
        formed = [graph.in_order(name for name in ops if name in graph.op) for ops in decision.kernels]
        for ops in decision.replaced:
            by_last.pop(ops[-1], None)
        for ops in () if decision.replaced else formed:
            for name in ops:
                # A producer that is copied into its readers keeps its own kernel if it is an output.
                is_kept_original = bool(decision.formed) and name in graph.output_set
                if name in by_last and not is_kept_original:
                    del by_last[name]
        by_last |= {ops[-1]: ops for ops in formed if ops}
    return [by_last[name] for name in graph.in_order(by_last)]
