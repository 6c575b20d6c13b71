"""How far a price may be from a real time, judged by the measurements to which its device was fitted."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from math import isclose, prod
from typing import NamedTuple

from fusionviz.cost.results import KernelCost, ScheduleCost
from fusionviz.ir.definition import Family
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Fit, Hardware, Residuals
from fusionviz.ir.op import Op, operand_dtype

_MOST_DECODING_QUERIES = 8


class KernelKind(StrEnum):
    """The classes of kernel for which residuals are kept apart."""

    MATMUL = "matmul"
    FLOAT32_MATMUL = "float32 matmul"
    MATMUL_CHAIN = "matmul chain"
    PREFILL_ATTENTION = "prefill attention"
    DECODE_ATTENTION = "decode attention"
    WINDOW = "convolution or pooling"
    SOFTMAX = "softmax"
    NORM = "norm"
    REDUCTION = "reduction"
    ELEMENTWISE = "elementwise"
    LOOKUP = "gather or scatter"
    OPAQUE = "opaque"


class ExpectedError(NamedTuple):
    """Shares of a price."""

    median: float
    """Half the measured kernels were this close."""
    high: float
    """Nine in ten were this close."""
    is_measured: bool
    """False if the figures come from another device or, for most of the time, another kind of kernel."""


def was_measured(hardware: Hardware) -> bool:
    return hardware.fit is not None and hardware.fit.device == hardware.name


def unknown_work(graph: Graph, ops: Iterable[str] | None = None) -> list[str]:
    """The opaque ops, of the graph or among `ops`, that state no work. A price with any is a lower bound."""
    members = map(graph.op.__getitem__, graph.opaque_ops if ops is None else ops)
    return [op.name for op in members if op.family is Family.OPAQUE and op.flops is None and not op.macs]


def kernel_kind(graph: Graph, kernel: KernelCost) -> KernelKind:
    ops = [graph.op[name] for name in kernel.ops]
    kinds, families = {op.kind for op in ops}, {op.family for op in ops}
    if Family.OPAQUE in families:
        return KernelKind.OPAQUE
    if Family.WINDOW in families:
        return KernelKind.WINDOW
    if Family.CONTRACTION in families:
        return _contraction_kind(graph, kernel, ops)
    if not kinds.isdisjoint({"softmax", "logsoftmax"}):
        return KernelKind.SOFTMAX
    if any(op.access.normalizes for op in ops):
        return KernelKind.NORM
    if Family.REDUCTION in families:
        return KernelKind.REDUCTION
    return KernelKind.LOOKUP if Family.LOOKUP in families else KernelKind.ELEMENTWISE


def _contraction_kind(graph: Graph, kernel: KernelCost, ops: list[Op]) -> KernelKind:
    matmuls = [op for op in ops if op.access.contracts]
    softmax = next((op for op in ops if op.kind == "softmax"), None)
    if len(matmuls) > 1 and softmax:
        is_decoding = prod(softmax.result.shape[-2:-1]) <= _MOST_DECODING_QUERIES
        return KernelKind.DECODE_ATTENTION if is_decoding else KernelKind.PREFILL_ATTENTION
    if any(loop.chain > 1 for loop in kernel.demands):
        return KernelKind.MATMUL_CHAIN
    largest = max(matmuls, key=lambda op: op.work)
    dtype = operand_dtype(largest.kind, [graph.tensor[name] for name in largest.inputs])
    return KernelKind.FLOAT32_MATMUL if dtype == "float32" else KernelKind.MATMUL


def main_kind(graph: Graph, cost: ScheduleCost) -> KernelKind:
    """The kind of kernel in which a schedule spends most of its time."""
    times: dict[KernelKind, float] = {}
    for kernel in cost.kernels:
        kind = kernel_kind(graph, kernel)
        times[kind] = times.get(kind, 0) + kernel.latency
    return max(times, key=times.__getitem__)


def kernel_error(graph: Graph, kernel: KernelCost, hardware: Hardware) -> ExpectedError | None:
    """None if the hardware's constants were not fitted to any measurement, or the kernel is free.

    A price that is only a lower bound has no error either.
    """
    return None if unknown_work(graph, kernel.ops) else _mean_error(graph, [kernel], hardware)


def expected_error(graph: Graph, cost: ScheduleCost) -> ExpectedError | None:
    """The kernels' errors, weighted by their times. Like kernels err alike, so errors do not cancel."""
    return None if unknown_work(graph) else _mean_error(graph, cost.kernels, cost.hardware)


def is_tie(graph: Graph, first: ScheduleCost, second: ScheduleCost) -> bool:
    """Whether two schedules differ by less than the expected error of the kernels that they do not share."""
    if not (first.feasible and second.feasible):
        return False
    margins = [0.0]
    for own in (_unshared(first, second), _unshared(second, first)):
        if error := _mean_error(graph, own, first.hardware):
            margins.append(error.median * sum(kernel.latency for kernel in own))
    return isclose(first.latency, second.latency, rel_tol=1e-9, abs_tol=max(margins))


def tied_for_fastest(graph: Graph, costs: Mapping[str, ScheduleCost]) -> list[str]:
    """The fastest schedule that fits and those that tie with it, fastest first."""
    names = sorted((name for name in costs if costs[name].feasible), key=lambda name: costs[name].latency)
    return [name for name in names if is_tie(graph, costs[names[0]], costs[name])]


def _unshared(cost: ScheduleCost, other: ScheduleCost) -> list[KernelCost]:
    shared = {(frozenset(kernel.ops), kernel.latency) for kernel in other.kernels}
    return [kernel for kernel in cost.kernels if (frozenset(kernel.ops), kernel.latency) not in shared]


def _mean_error(graph: Graph, kernels: Iterable[KernelCost], hardware: Hardware) -> ExpectedError | None:
    if (fit := hardware.fit) is None:
        return None
    total = median = high = measured = 0.0
    for kernel in kernels:
        residuals = fit.kinds.get(kernel_kind(graph, kernel))
        measured += kernel.latency if residuals else 0
        residuals = residuals or _worst(fit)
        total += kernel.latency
        median += residuals.median * kernel.latency
        high += residuals.high * kernel.latency
    if not total:
        return None
    return ExpectedError(median / total, high / total, was_measured(hardware) and 2 * measured > total)


def _worst(fit: Fit) -> Residuals:
    """The residuals that stand in for a kind of kernel that was not measured."""
    return max([fit.overall, *fit.kinds.values()], key=lambda each: each.median)
