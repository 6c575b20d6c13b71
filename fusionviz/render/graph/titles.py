"""Short titles for sets of ops."""

from collections import Counter
from collections.abc import Sequence

from fusionviz.analysis.composites import composites
from fusionviz.ir.definition import Family
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op

_MOST_LABELS = 4
_IMPORTANCE = {Family.CONTRACTION: 0, Family.WINDOW: 0, Family.REDUCTION: 1}


def ops_title(graph: Graph, ops: Sequence[str]) -> str:
    """What the ops do, as in `matmul + add + relu` or `matmul + rotary embedding`.

    Of many ops, views are left out, like ops are counted, and only the main ones are named.
    The ops of one call in a profile go by that call.
    """
    ran = graph.profile.by_ops.get(frozenset(ops)) if graph.profile else None
    if ran and ran.call.startswith("aten::") and graph.op[ops[0]].family is not Family.OPAQUE:
        return ran.call.removeprefix("aten::").strip("_").removeprefix("scaled_dot_product_")
    if len(ops) == 1:
        return graph.op[ops[0]].label
    inside, composite_of = set(ops), composites(graph).of_op
    whole = composite_of.get(ops[0])
    if whole and whole.name != "attention" and inside < set(whole.ops):
        return f"part of {whole.name}"
    parts: list[tuple[str, int]] = []
    for name in ops:
        op, composite = graph.op[name], composite_of.get(name)
        if composite and inside.issuperset(composite.ops):
            parts += [(composite.name, 0)] if name == composite.ops[-1] else []
        elif len(ops) <= _MOST_LABELS or op.family is not Family.VIEW:
            parts.append((op.label, _IMPORTANCE.get(op.family, 2)))
    if 0 < len(parts) <= _MOST_LABELS and len(ops) <= _MOST_LABELS:
        return " + ".join(label for label, _ in parts)
    counts = Counter(parts or [(graph.op[name].label, 2) for name in ops])
    main = sorted(counts, key=lambda part: part[1])[: _MOST_LABELS - (len(counts) > _MOST_LABELS)]
    labels = [
        part[0] if count == 1 else f"{part[0]} × {count}" for part, count in counts.items() if part in main
    ]
    rest = sum(count for part, count in counts.items() if part not in main)
    return " + ".join([*labels, f"{rest:,} more"] if rest else labels)


def familiar_name(op: Op) -> str:
    """PyTorch's ONNX exporter numbers its nodes, as in `node_MatMul_63`. Such an op goes by its module."""
    return op.scope if op.scope and op.name.startswith("node_") else op.name
