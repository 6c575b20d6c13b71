"""Where a schedule's time goes: by module, and by kind of kernel."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fusionviz.analysis.comparison import Entry
from fusionviz.analysis.modules import Module
from fusionviz.cost.results import ScheduleCost
from fusionviz.ir.definition import Family
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op

KERNEL_KINDS = (
    "data movement",
    "elementwise",
    "reduction and norm",
    "pooling",
    "softmax",
    "matmul",
    "convolution",
    "opaque",
    "attention",
)
"""A kernel is of the last of these kinds that any of its ops is. Attention is a softmax with two matmuls."""
_SOFTMAX, _MATMUL, _ATTENTION = map(KERNEL_KINDS.index, ("softmax", "matmul", "attention"))
_BY_FAMILY = {
    Family.VIEW: "data movement",
    Family.LOOKUP: "data movement",
    Family.ELEMENTWISE: "elementwise",
    Family.REDUCTION: "reduction and norm",
    Family.WINDOW: "pooling",
    Family.CONTRACTION: "matmul",
    Family.OPAQUE: "opaque",
}
_MOST_MODULES = 7


class KindTotal(NamedTuple):
    kind: str
    latency: float
    kernels: int
    costliest: int
    """The index of the slowest kernel of this kind."""
    price: float


class OpFacts:
    """What the breakdown needs to know of each op, in topological order. No edit changes it."""

    def __init__(self, graph: Graph, unfused: ScheduleCost) -> None:
        self.names = [op.name for op in graph.ops]
        self.kinds = np.array([KERNEL_KINDS.index(_kind(op)) for op in graph.ops])
        alone = {kernel.ops[0]: kernel.latency for kernel in unfused.kernels}
        # The small constant shares a kernel out even if its ops take no time alone.
        self.weights = np.array([alone[name] for name in self.names]) + 1e-12


class Breakdown:
    """A kernel that spans modules is shared among its ops in proportion to their unfused latencies."""

    def __init__(self, entry: Entry, facts: OpFacts) -> None:
        self._entry, self._facts = entry, facts
        self.kernel_of: NDArray[np.intp] = np.array([entry.flow.home[name] for name in facts.names], np.intp)
        """For each op, the first kernel that computes it."""
        self.latencies = np.array(entry.expected_latencies, float)
        """In a profile, those of the kernels that are as they ran are measured."""
        self.prices = np.array([kernel.latency for kernel in entry.cost.kernels], float)

    @cached_property
    def op_latencies(self) -> NDArray[np.float64]:
        return self.shared_among_ops(self.latencies)

    @cached_property
    def op_prices(self) -> NDArray[np.float64]:
        return self.shared_among_ops(self.prices)

    def shared_among_ops(self, by_kernel: NDArray[np.float64]) -> NDArray[np.float64]:
        """Turn an amount for each kernel into an amount for each op, with the same sum."""
        weights, kernel_of = self._facts.weights, self.kernel_of
        totals = np.bincount(kernel_of, weights, len(by_kernel))
        by_op: NDArray[np.float64] = by_kernel[kernel_of] * (weights / totals[kernel_of])
        for index in np.flatnonzero(totals == 0):  # Such a kernel only recomputes.
            last = self._entry.cost.kernels[index].ops[-1]
            by_op[self._entry.flow.graph.position[last]] += by_kernel[index]
        return by_op

    def latency_of(self, module: Module) -> float:
        return float(self.op_latencies[module.positions].sum())

    def price_of(self, module: Module) -> float:
        return float(self.op_prices[module.positions].sum())

    def change_if_copied(self, layer: Sequence[str], repeats: Sequence[Sequence[str]]) -> float:
        """An estimate of how the total changes if the repeats get the layer's kernels.

        An op of a repeat takes the time of the layer's op, unless its kernel is locked or alike already.
        """
        flow, times = self._entry.flow, self.op_latencies
        looks = [(len(each.ops), len(each.retain), each.choice[:4], each.stock) for each in flow.kernels]
        position, home = flow.graph.position, flow.home
        return float(
            sum(
                times[position[own]] - times[position[twin]]
                for repeat in repeats
                for own, twin in zip(layer, repeat, strict=True)
                if looks[home[own]] != looks[home[twin]] and not flow.kernels[home[twin]].locked
            )
        )

    def by_kind(self) -> list[KindTotal]:
        """The costliest kind first. Kernels that take no time are left out."""
        op_kinds, kinds = self._facts.kinds, np.zeros(len(self.latencies), int)
        np.maximum.at(kinds, self.kernel_of, op_kinds)
        softmaxes, matmuls = (
            np.bincount(self.kernel_of[op_kinds == kind], minlength=len(kinds))
            for kind in (_SOFTMAX, _MATMUL)
        )
        kinds[(softmaxes > 0) & (matmuls > 1)] = _ATTENTION
        totals = []
        for number, kind in enumerate(KERNEL_KINDS):
            if len(members := np.flatnonzero((kinds == number) & (self.latencies > 0))):
                own = self.latencies[members]
                totals.append(
                    KindTotal(
                        kind,
                        float(own.sum()),
                        len(own),
                        int(members[own.argmax()]),
                        float(self.prices[members].sum()),
                    )
                )
        return sorted(totals, key=lambda total: -total.latency)


def main_modules(top_level: Sequence[Module], facts: OpFacts) -> list[Module]:
    """The modules that a breakdown lists. One that takes most of the time is replaced by its children.

    The choice follows the unfused latencies, so that the rows stay the same from one edit to the next.
    """
    modules = list(top_level)
    while modules:
        largest = max(modules, key=lambda module: facts.weights[module.positions].sum())
        is_dominant = facts.weights[largest.positions].sum() > facts.weights.sum() / 2
        if not (is_dominant and largest.children) or (largest.is_inside_repeat and len(modules) > 2):
            break
        at = modules.index(largest)
        modules[at : at + 1] = largest.children
    return sorted(modules, key=lambda module: -facts.weights[module.positions].sum())[:_MOST_MODULES]


def _kind(op: Op) -> str:
    if op.macs and op.family is not Family.OPAQUE:
        return "convolution" if "conv" in op.kind else "matmul"
    return "softmax" if "softmax" in op.kind else _BY_FAMILY[op.family]
