"""In the style of TVM: an op merges with its post-dominator if their kinds allow. No cost model."""

from collections.abc import Iterator
from enum import IntEnum

import rustworkx

from fusionviz.cost.protocol import CostModel
from fusionviz.fusers.fuser import Decision, Fuser, Fusion
from fusionviz.fusers.partition import Group, Partition
from fusionviz.fusers.slow_kernels import without_slow_kernels
from fusionviz.fusers.strides import with_strided_views
from fusionviz.ir.definition import Family
from fusionviz.ir.graph import Graph, digraph
from fusionviz.ir.op import Op


class PatternKind(IntEnum):
    """TVM's op pattern kinds. A higher kind is harder to fuse, and a group has its highest op's kind."""

    ELEMENTWISE = 0
    BROADCAST = 1
    INJECTIVE = 2
    REDUCTION = 3
    ANCHOR = 4
    OPAQUE = 5

    def __str__(self) -> str:
        return {PatternKind.REDUCTION: "a reduction", PatternKind.ANCHOR: "an anchor"}.get(
            self, self.name.lower()
        )


_KINDS = {
    Family.VIEW: PatternKind.INJECTIVE,
    Family.LOOKUP: PatternKind.INJECTIVE,
    Family.REDUCTION: PatternKind.REDUCTION,
    Family.CONTRACTION: PatternKind.ANCHOR,
    Family.WINDOW: PatternKind.ANCHOR,
    Family.OPAQUE: PatternKind.OPAQUE,
}


def fuse(model: CostModel) -> Fusion:
    graph, partition = model.graph, Partition(model)
    dominators = post_dominators(graph)
    kinds = {partition.group_of[op.name]: _kind(graph, op) for op in graph.ops}
    decisions = []
    refused: set[str] = set()
    for first_pass in (True, False):
        for op in graph.ops:
            group, target = partition.group_of[op.name], dominators[op.name]
            kind = kinds[group]
            if target is not None and partition.group_of[target] is group:
                continue
            if first_pass and kind is PatternKind.INJECTIVE:
                continue
            if not first_pass and kind > PatternKind.INJECTIVE and op.name in refused:
                continue
            refused.add(op.name)
            if target is None:
                cause = "is an output" if op.name in graph.output_set else "has paths that never meet again"
                reason = f"{op.name!r} {cause}, so it has no post-dominator"
                decisions.append(Decision(group.ops, (), False, reason))
                continue
            way, obstacle = _way_to(partition, kinds, op.name, target)
            others = [each for each in partition.groups(way) if each is not group]
            if kind is PatternKind.ANCHOR and not first_pass:
                obstacle = obstacle or "an anchor merges only in the first pass"
            obstacle = obstacle or partition.obstacle([group, *others])
            reason = (
                obstacle
                or f"it is {kind}, and nothing on the way to its post-dominator {target!r} is too high"
            )
            decisions.append(Decision(group.ops, partition.joined(others), obstacle is None, reason))
            if obstacle is None:
                kinds[partition.merge([group, *others])] = max(kinds[each] for each in (group, *others))
    fusion = Fusion(partition.schedule(), tuple(decisions))
    return with_strided_views(model, without_slow_kernels(model, fusion))


def post_dominators(graph: Graph) -> dict[str, str | None]:
    """For each op, the nearest op that every path from it to the outputs passes through."""
    # Post-dominators are the dominators of the reversed graph, from one extra node behind all the outputs.
    position, end = graph.position, len(graph.ops)
    edges = [(position[reader], position[name]) for name in graph.op for reader in graph.readers[name]]
    edges += [
        (end, position[name]) for name in graph.op if name in graph.output_set or not graph.readers[name]
    ]
    dominators = rustworkx.immediate_dominators(digraph(end + 1, edges), end)
    names = [*graph.op, None]
    return {name: names[dominators[position[name]]] for name in graph.op}


def _kind(graph: Graph, op: Op) -> PatternKind:
    if op.kind in ("softmax", "logsoftmax"):
        return PatternKind.ANCHOR
    if op.family is not Family.ELEMENTWISE:
        return _KINDS[op.family]
    same = all(graph.tensor[source].shape == op.result.shape for source in op.inputs)
    return PatternKind.ELEMENTWISE if same else PatternKind.BROADCAST


def _way_to(
    partition: Partition, kinds: dict[Group, PatternKind], start: str, target: str
) -> tuple[list[str], str | None]:
    """The ops from `start` to its post-dominator, and the rule that forbids the merge, if one does."""
    graph, own = partition.model.graph, partition.group_of[start]
    kind, way = kinds[own], [target]
    if kind is PatternKind.OPAQUE:
        return way, f"{start!r} is opaque"
    if kind is PatternKind.REDUCTION:
        return way, "a reduction only receives producers"
    for source, reader in _edges(graph, start, target):
        way.append(reader)
        if partition.group_of[reader] is own:
            continue
        met = kinds[partition.group_of[reader]]
        place = (
            f"its post-dominator {reader!r}" if reader == target else f"{reader!r}, on the way to {target!r},"
        )
        if kind is PatternKind.ANCHOR:
            if met > PatternKind.BROADCAST:
                return way, f"an anchor takes only elementwise ops, and the group of {place} is {met}"
            if graph.tensor[source].shape != graph.tensor[reader].shape:
                return way, f"an anchor needs an elementwise way, and {place} broadcasts {source!r}"
        elif reader == target and kind <= PatternKind.BROADCAST:
            if met is PatternKind.OPAQUE:
                return way, f"{place} is opaque"
            if _kind(graph, graph.op[reader]) is PatternKind.ANCHOR:
                return way, f"{place} is an anchor, which takes no producers"
        elif met > PatternKind.INJECTIVE:
            return (
                way,
                f"it is {kind}, so it passes nothing above injective, and the group of {place} is {met}",
            )
    return way, None


def _edges(graph: Graph, start: str, target: str) -> Iterator[tuple[str, str]]:
    pending, seen = [start], {start, target}
    while pending:
        source = pending.pop()
        for reader in graph.readers[source]:
            yield source, reader
            if reader not in seen:
                seen.add(reader)
                pending.append(reader)


FUSER = Fuser(
    fuse, "In the style of TVM: merges an op with its post-dominator by op kinds, without a cost model."
)
