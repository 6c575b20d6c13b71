"""Finds where two schedules of one graph differ, and how much latency each difference accounts for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import rustworkx

from fusionviz.analysis.comparison import Entry
from fusionviz.cost.results import KernelCost
from fusionviz.ir.graph import Graph, digraph


@dataclass(frozen=True)
class Part:
    """A smallest set of ops that both schedules cover with whole kernels."""

    ops: tuple[str, ...]
    left: tuple[KernelCost, ...]
    right: tuple[KernelCost, ...]

    @property
    def gap(self) -> float:
        """How many more cycles the left schedule spends on these ops than the right one."""
        return sum(kernel.latency for kernel in self.left) - sum(kernel.latency for kernel in self.right)

    @property
    def cause(self) -> str | None:
        """What differs: "grouping", "retention" or "tile". None if nothing does."""
        if {frozenset(kernel.ops) for kernel in self.left} != {
            frozenset(kernel.ops) for kernel in self.right
        }:
            return "grouping"
        if _kept(self.left) != _kept(self.right):
            return "retention"
        tiles = [
            {(frozenset(kernel.ops), kernel.tile, kernel.split) for kernel in side}
            for side in (self.left, self.right)
        ]
        return "tile" if tiles[0] != tiles[1] or self.gap else None


def _kept(kernels: tuple[KernelCost, ...]) -> set[tuple[str, bool, bool]]:
    return {(name, use.resident, use.stored) for kernel in kernels for name, use in kernel.tensors.items()}


def differences(left: Entry, right: Entry) -> list[Part]:
    """The parts that differ, the largest gap first. Each kernel is in one part, so the gaps add up."""
    graph = left.flow.graph
    position = graph.position
    links = [
        (position[kernel.ops[0]], position[name])
        for entry in (left, right)
        for kernel in entry.cost.kernels
        for name in kernel.ops[1:]
    ]
    components = sorted(map(sorted, rustworkx.weakly_connected_components(digraph(len(graph.ops), links))))
    component_of = {place: index for index, places in enumerate(components) for place in places}
    sides: list[tuple[list[KernelCost], list[KernelCost]]] = [([], []) for _ in components]
    for side, entry in enumerate((left, right)):
        for kernel in entry.cost.kernels:
            sides[component_of[position[kernel.ops[0]]]][side].append(kernel)
    parts = [
        Part(tuple(graph.ops[place].name for place in places), tuple(on_left), tuple(on_right))
        for places, (on_left, on_right) in zip(components, sides, strict=True)
    ]
    return sorted((part for part in parts if part.cause), key=lambda part: -abs(part.gap))


def repeated_parts(graph: Graph, parts: Sequence[Part]) -> list[list[Part]]:
    """The parts in groups that differ only in their layer. The group with the largest total gap is first."""
    groups: dict[object, list[Part]] = {}
    for part in sorted(parts, key=lambda part: graph.position[part.ops[0]]):
        ops = tuple(
            (re.sub(r"\d+", "", name), graph.op[name].kind, graph.tensor[name].shape) for name in part.ops
        )
        groups.setdefault((ops, part.cause, len(part.left), len(part.right)), []).append(part)
    return sorted(groups.values(), key=lambda group: -abs(sum(part.gap for part in group)))
