"""Short titles for sets of ops."""

from collections.abc import Sequence

from fusionviz.ir.definition import Family
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op

_MOST_LABELS = 4
_IMPORTANCE = {Family.CONTRACTION: 0, Family.WINDOW: 0, Family.REDUCTION: 1, Family.VIEW: 3}


def ops_title(graph: Graph, ops: Sequence[str]) -> str:
    """The ops' kinds, as in `matmul + add + relu`. Of many ops, only the main ones are named."""
    if len(ops) == 1:
        return graph.op[ops[0]].label
    if len(ops) <= _MOST_LABELS:
        return " + ".join([graph.op[name].label for name in ops])
    main = sorted(ops, key=lambda name: _IMPORTANCE.get(graph.op[name].family, 2))[: _MOST_LABELS - 1]
    return f"{ops_title(graph, graph.in_order(main))} + {len(ops) - len(main):,} more"


def familiar_name(op: Op) -> str:
    """PyTorch's ONNX exporter numbers its nodes, as in `node_MatMul_63`. Such an op goes by its module."""
    return op.scope if op.scope and op.name.startswith("node_") else op.name
