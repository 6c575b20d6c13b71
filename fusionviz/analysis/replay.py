"""A fuser's grouping part way through its decisions."""

from collections.abc import Sequence

from fusionviz.fusers.fuser import Decision
from fusionviz.ir.graph import Graph


def groups_after(graph: Graph, decisions: Sequence[Decision]) -> list[tuple[str, ...]]:
    """The kernels that stand after these decisions, ordered by their last ops. A copied op is in several."""
    by_last: dict[str, tuple[str, ...]] = {op.name: (op.name,) for op in graph.ops}
    for decision in decisions:
        formed = [graph.in_order(name for name in ops if name in graph.op) for ops in decision.kernels]
        for ops in formed:
            for name in ops:
                # A producer that is copied stays if it is an output; one that is merged never does.
                is_kept_original = bool(decision.formed) and name in graph.output_set
                if name in by_last and not is_kept_original:
                    del by_last[name]
        by_last |= {ops[-1]: ops for ops in formed if ops}
    return [by_last[name] for name in graph.in_order(by_last)]
