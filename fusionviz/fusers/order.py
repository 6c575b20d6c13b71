"""An order of the ops that follows from a graph's edges, however its file lists them."""

from collections.abc import Sequence

from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op


def evaluation_order(graph: Graph) -> Sequence[Op]:
    """The order in which a program would compute the results: each operand just before its first reader.

    Of the branches from a fork, the longest comes last, as attention's scores follow its values. An operand
    with no fork behind it, such as a weight that is transposed, comes after those.
    """
    if graph.runs_in_pytorch:  # Its order is that of a real program.
        return graph.ops
    depths = dict.fromkeys(graph.tensor, 0)
    forked = {tensor.name for tensor in graph.inputs if graph.readers[tensor.name][1:]}
    for op in graph.ops:
        depths[op.name] = 1 + max(map(depths.__getitem__, op.inputs), default=0)
        if graph.readers[op.name][1:] or not forked.isdisjoint(op.inputs):
            forked.add(op.name)

    def turn(name: str) -> tuple[bool, int]:
        return (False, depths[name]) if name in forked else (True, -depths[name])

    ends = (name for name in graph.op if not graph.readers[name])
    pending = sorted(ends, key=lambda name: (depths[name], name), reverse=True)
    done: dict[str, Op] = {}
    while pending:
        op = graph.op[pending[-1]]
        if missing := [name for name in op.inputs if name in graph.op and name not in done]:
            pending += sorted(missing, key=turn)[::-1]
        else:
            done[pending.pop()] = op
    return list(done.values())
