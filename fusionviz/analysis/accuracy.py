"""How far a price may be from a real time, judged by the measurements to which its device was fitted."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from itertools import takewhile
from math import isclose, prod
from typing import NamedTuple

from fusionviz.cost.results import KernelCost, ScheduleCost
from fusionviz.cost.time_parts import TimePart
from fusionviz.ir.definition import Family
from fusionviz.ir.fit import Fit, Residuals
from fusionviz.ir.graph import COLLECTIVES, Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.op import Op, operand_dtype
from fusionviz.ir.tensor import DTYPE_BITS

_MOST_DECODING_QUERIES = 8
_STOCK_PARTS = {TimePart.STOCK_KERNEL, TimePart.LAYOUT_CHANGES}


class KernelKind(StrEnum):
    """The families of kernel. `kernel_kind` refines them by data type and by who wrote the kernel."""

    MATMUL = "matmul"
    MATMUL_CHAIN = "matmul chain"
    PREFILL_ATTENTION = "prefill attention"
    DECODE_ATTENTION = "decode attention"
    CONVOLUTION = "convolution"
    POOLING = "pooling"
    SOFTMAX = "softmax"
    NORM = "norm"
    REDUCTION = "reduction"
    ELEMENTWISE = "elementwise"
    LOOKUP = "gather or scatter"
    COLLECTIVE = "collective"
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
    opaque = (op for op in members if op.family is Family.OPAQUE and op.measured_seconds is None)
    return [op.name for op in opaque if op.flops is None and not op.macs]


def kernel_kind(graph: Graph, kernel: KernelCost) -> str:
    """Such as "norm", "stock elementwise" or "float8 matmul". A type of 16 bits is not named."""
    ops = [graph.op[name] for name in kernel.ops]
    is_stock = bool(kernel.time.remedies and kernel.time_parts.keys() & _STOCK_PARTS)
    words = "stock" * is_stock, _contraction_type(graph, kernel, ops), _family(kernel, ops)
    return " ".join(filter(None, words))


def _family(kernel: KernelCost, ops: list[Op]) -> KernelKind:
    kinds, families = {op.kind for op in ops}, {op.family for op in ops}
    softmax = next((op for op in ops if op.kind in ("softmax", "logsoftmax", "exp")), None)
    if Family.OPAQUE in families:
        return KernelKind.OPAQUE
    if not kinds.isdisjoint(COLLECTIVES):
        return KernelKind.COLLECTIVE
    if "conv2d" in kinds:
        return KernelKind.CONVOLUTION
    if sum(op.access.contracts for op in ops) > 1 and softmax:
        is_decoding = prod(softmax.result.shape[-2:-1]) <= _MOST_DECODING_QUERIES
        return KernelKind.DECODE_ATTENTION if is_decoding else KernelKind.PREFILL_ATTENTION
    if Family.CONTRACTION in families:
        return (
            KernelKind.MATMUL_CHAIN if any(loop.chain > 1 for loop in kernel.demands) else KernelKind.MATMUL
        )
    if Family.WINDOW in families:
        return KernelKind.POOLING
    if Family.REDUCTION not in families:
        return KernelKind.LOOKUP if Family.LOOKUP in families else KernelKind.ELEMENTWISE
    if softmax:
        return KernelKind.SOFTMAX
    scales_rows = any(op.access.normalizes or op.kind in ("sqrt", "rsqrt") for op in ops)
    return KernelKind.NORM if scales_rows else KernelKind.REDUCTION


def _contraction_type(graph: Graph, kernel: KernelCost, ops: list[Op]) -> str:
    if not (contractions := [op for op in ops if op.access.contracts]):
        return ""
    largest, hardware = max(contractions, key=lambda op: op.work), kernel.time.hardware
    dtype = operand_dtype(largest, [graph.tensor[name] for name in largest.inputs])
    if dtype == "float32" and hardware and hardware.tf32 and hardware.tf32_rate:
        return "TF32"
    if DTYPE_BITS[dtype] != 16:
        return dtype
    loaded = (graph.tensor[name] for name, use in kernel.tensors.items() if use.loaded_bytes)
    is_narrow = any(DTYPE_BITS[each.dtype] < 16 and each.dtype != "bool" for each in loaded)
    return "narrow-weight" if is_narrow else ""


def main_kind(graph: Graph, cost: ScheduleCost) -> str:
    """The kind of kernel in which a schedule spends most of its time."""
    times: dict[str, float] = {}
    for kernel in cost.kernels:
        kind = kernel_kind(graph, kernel)
        times[kind] = times.get(kind, 0) + kernel.latency
    return max(times, key=times.__getitem__)


def kernel_error(graph: Graph, kernel: KernelCost, hardware: Hardware) -> ExpectedError | None:
    """None if the hardware's constants were not fitted to any measurement, or the kernel is free.

    A price that is only a lower bound has no error either.
    """
    return (
        None
        if unknown_work(graph, kernel.ops) or kernel.time.is_measured
        else _mean_error(graph, [kernel], hardware)
    )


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
    """The fastest schedule that fits and those that tie with it, fastest first.

    They end at the first that does not tie, since a slower one ties only by having a less certain price.
    """
    names = sorted((name for name in costs if costs[name].feasible), key=lambda name: costs[name].latency)
    return list(takewhile(lambda name: is_tie(graph, costs[names[0]], costs[name]), names))


def _unshared(cost: ScheduleCost, other: ScheduleCost) -> list[KernelCost]:
    shared = {(frozenset(kernel.ops), kernel.latency) for kernel in other.kernels}
    return [kernel for kernel in cost.kernels if (frozenset(kernel.ops), kernel.latency) not in shared]


def _mean_error(graph: Graph, kernels: Iterable[KernelCost], hardware: Hardware) -> ExpectedError | None:
    if (fit := hardware.fit) is None:
        return None
    total = median = high = measured = 0.0
    for kernel in kernels:
        if kernel.time.is_measured:
            total, measured = total + kernel.latency, measured + kernel.latency
            continue
        residuals = fit.kinds.get(kernel_kind(graph, kernel)) if was_measured(hardware) else None
        measured += kernel.latency if residuals else 0
        residuals = residuals or _held_out(fit)
        total += kernel.latency
        median += residuals.median * kernel.latency
        high += residuals.high * kernel.latency
    if not total:
        return None
    return ExpectedError(median / total, high / total, 2 * measured > total)


def _held_out(fit: Fit) -> Residuals:
    """What stands in for a kernel that is unlike any measured one. A small fit has only its worst kind."""
    return fit.unseen or max([fit.overall, *fit.kinds.values()], key=lambda each: each.median)
