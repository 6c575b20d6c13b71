"""Opens a schedule that was saved when a model's composite nodes, such as Attention, were opaque ops."""

from dataclasses import replace

from fusionviz.edits.arrange import cut_to_depth, valid_order
from fusionviz.ir.graph import Graph, build_graph
from fusionviz.ir.op import OpSpec
from fusionviz.ir.schedule import Kernel, Schedule, TileChoice


def names_only_results(schedule: Schedule, graph: Graph) -> bool:
    """Whether a schedule lacks the inner ops of all decompositions, as an old one does."""
    inner = graph.decomposed_ops.difference(*(each.results for each in graph.decompositions))
    return bool(inner) and all(inner.isdisjoint(kernel.ops) for kernel in schedule.kernels)


def upgraded(schedule: Schedule, graph: Graph, fusion_depth: int) -> Schedule:
    """Give each kernel that held an opaque op the ops that now compute its result.

    Such a kernel gets an automatic tile, since the old one sliced nothing but the result. If one result of a
    node now needs another, as attention needs the appended keys, their kernels are put in that order.
    """
    parts, kernels = _parts_of_results(graph), []
    for kernel in schedule.kernels:
        if len(kernel.ops) == 1 and (ops := parts.get(kernel.ops[0])):
            kernels += cut_to_depth(graph, _expanded(graph, kernel, ops), fusion_depth)
        else:
            kernels.append(kernel)
    is_known = all(name in graph.op for kernel in kernels for name in kernel.ops)
    return Schedule(tuple((is_known and valid_order(graph, kernels)) or kernels))


def opaque_graph(graph: Graph) -> Graph:
    """The graph with an opaque op for each result of a decomposition, in the place where its node was."""
    starts, specs = {each.ops[0]: each for each in graph.decompositions}, []
    for op in graph.listed_ops:
        if op.name not in graph.decomposed_ops:
            specs.append(OpSpec(op.name, op.kind, op.inputs, op.attrs))
        elif node := starts.get(op.name):
            inputs = [name for name in node.inputs if name in graph.tensor]
            specs += [
                OpSpec(name, "opaque", inputs, {"shape": graph.tensor[name].shape}) for name in node.results
            ]
    return build_graph(graph.name, graph.inputs, graph.weights, specs, graph.outputs)


def _parts_of_results(graph: Graph) -> dict[str, set[str]]:
    """For each result of a decomposition, its op and the ops before it that are no result themselves."""
    parts = {}
    for decomposition in graph.decompositions:
        inner = set(decomposition.ops).difference(decomposition.results)
        for result in decomposition.results:
            found = parts[result] = {result}
            for name in reversed(graph.in_order(inner)):
                if not found.isdisjoint(graph.readers[name]):
                    found.add(name)
    return parts


def _expanded(graph: Graph, kernel: Kernel, ops: set[str]) -> Kernel:
    touched = {_storage(graph, each) for name in ops for each in (name, *graph.op[name].inputs)}
    retain = tuple(name for name in kernel.retain if _storage(graph, name) in touched)
    return replace(kernel.with_choice(TileChoice()), ops=graph.in_order(ops), retain=retain)


def _storage(graph: Graph, name: str) -> str:
    while (op := graph.op.get(name)) and op.is_free_reshape:
        name = op.inputs[0]
    return name
