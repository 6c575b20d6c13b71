"""Says in a sentence what bounds a priced kernel, or why it does not fit, and what would help."""

from collections.abc import Callable

from fusionviz.cost.gpu.demand import WIDE_BYTES, access_bytes
from fusionviz.cost.kernel_timing import timing_of
from fusionviz.cost.results import KernelCost
from fusionviz.cost.time_parts import TimePart, on_all_cores, unused_share
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.tensor import DTYPE_BITS
from fusionviz.tiling.batch import round_up

_NOTICEABLE = 0.1
"""Waste below this share of a kernel's bytes or flops is not worth any advice."""
_MOST = 0.75


def advice(graph: Graph, kernel: KernelCost, hardware: Hardware) -> str | None:
    """None for a kernel that takes no time. One that does not fit is told only how to fit."""
    if not kernel.fits:
        return _how_to_fit(kernel)
    if (bound := kernel.time.bound) is None:
        return None
    losses = [part for part in _LOSSES if kernel.time_parts.get(part, 0) > _NOTICEABLE * kernel.latency]
    sentences = [
        f"{kernel.time_parts[part] / kernel.latency:.0%} of its time goes to {loss(graph, kernel, part)}"
        for part in losses
        if part is not bound
    ]
    idle = kernel.time_parts.get(TimePart.TOO_FEW_TILES, 0) / kernel.latency
    if idle > _NOTICEABLE and bound is not TimePart.TOO_FEW_TILES:
        sentences.append(f"{idle:.0%} of its time goes to {_idle_cores(kernel, hardware)}.")
    if bound in _LOSSES:
        return " ".join([f"Bound by {loss(graph, kernel, bound)}", *sentences])
    return " ".join([_ADVICE[bound](graph, kernel, hardware), *sentences])


def loss(graph: Graph, kernel: KernelCost, part: TimePart) -> str:
    """Names a loss that a well-written kernel on aligned rows would not have, and then what avoids it."""
    return _LOSSES[part](graph, kernel)


def _misaligned_rows(graph: Graph, kernel: KernelCost) -> str:
    moved = (graph.tensor[name] for name, use in kernel.tensors.items() if use.buffer_bytes or use.stored)
    if (tensor := max(filter(access_bytes, moved), key=lambda each: each.nbytes, default=None)) is None:
        return f"misaligned rows: pad them to a multiple of {WIDE_BYTES} bytes, to allow wide loads."
    padded = round_up(tensor.shape[-1], max(8 * WIDE_BYTES // DTYPE_BITS[tensor.dtype], 1))
    return (
        f"misaligned rows: pad the last axis of {tensor.name} from {tensor.shape[-1]:,} to {padded:,}, "
        "to allow wide loads."
    )


def _stock_kernel(graph: Graph, kernel: KernelCost) -> str:
    ops = [graph.op[name] for name in kernel.ops]
    if any(op.kind == "conv2d" for op in ops):
        return (
            "the stock convolution, which pads its channels, reads pixels again and adds any bias apart: "
            "a kernel of your own would help."
        )
    if sum(op.access.contracts for op in ops) == 1:
        return "the waits of the library's stock matmul: a kernel of your own would start sooner."
    if any(op.access.contracts for op in ops):
        return "PyTorch's stock attention, which is an older kernel: a newer one would help."
    return "PyTorch's stock kernel, which is written for any shape and strides: a fused kernel would help."


_LOSSES: dict[TimePart, Callable[[Graph, KernelCost], str]] = {
    TimePart.MISALIGNED_ROWS: _misaligned_rows,
    TimePart.LAYOUT_CHANGES: lambda graph, kernel: "layout changes: use channels-last, which needs none.",
    TimePart.STOCK_KERNEL: _stock_kernel,
}


def _share_of_weights(graph: Graph, kernel: KernelCost) -> float:
    """Of the bytes that the kernel moves. A view of a weight counts too."""
    uses = kernel.tensors.items()
    loaded = sum(use.loaded_bytes for name, use in uses if _is_made_of_weights(graph, name))
    return loaded / (kernel.bytes_moved or 1)


def _is_made_of_weights(graph: Graph, name: str) -> bool:
    while (op := graph.op.get(name)) and (op.is_free_reshape or op.is_strided_view):
        name = op.inputs[0]
    return name in graph.weight_names


def _how_to_fit(kernel: KernelCost) -> str:
    places = dict(kernel.overflows)
    remedies = {
        "a smaller tile": "registers" in places or "fast memory" in places,
        "a smaller depth": "fast memory" in places,
        "retaining less": "cache" in places or ("fast memory" in places and kernel.retained_fast_bytes),
    }
    return f"To fit, it needs {' or '.join(remedy for remedy, helps in remedies.items() if helps)}."


def _bandwidth(graph: Graph, kernel: KernelCost, hardware: Hardware) -> str:
    loops = [timing_of(hardware).loop(demand) for demand in kernel.demands]
    if any(loop.waiting > loop.memory for loop in loops if loop.total > kernel.latency / 2):
        return (
            "Bound by bandwidth, of which its small loads reach only a part: "
            "a larger tile or depth would keep more bytes in flight."
        )
    if kernel.reread_bytes > _NOTICEABLE * kernel.bytes_moved:
        share = kernel.reread_bytes / kernel.bytes_moved
        return f"Bound by bandwidth, and {share:.0%} of its traffic is read again: a larger tile would help."
    if (weights := _share_of_weights(graph, kernel)) > _MOST:
        return (
            f"Bound by bandwidth, and {weights:.0%} of its traffic is weights, which no fusion saves: "
            "narrower weights would help, and a larger batch would share them."
        )
    if kernel.waits_on_cache and kernel.cached_bytes > kernel.bytes_moved:
        return "Bound by the cache's bandwidth, since its tiles read the same data: a larger tile would help."
    passed_on = (use for name, use in kernel.tensors.items() if name in graph.op and graph.readers[name])
    if sum(use.loaded_bytes + use.stored_bytes for use in passed_on) < _NOTICEABLE * kernel.bytes_moved:
        return (
            "Bound by bandwidth, and it moves little but the graph's inputs and outputs: "
            "a narrower data type would move fewer bytes."
        )
    return "Bound by bandwidth: fusing it with a neighbour, or a narrower data type, would move fewer bytes."


def _matrix_rate(graph: Graph, kernel: KernelCost, hardware: Hardware) -> str:
    if recomputing := _recomputing(kernel):
        return f"Bound by the matrix rate, {recomputing}"
    loops = [timing_of(hardware).loop(on_all_cores(demand)) for demand in kernel.demands]
    at_full_rate = sum(demand.matrix_time for demand in kernel.demands) / hardware.compute_efficiency
    if at_full_rate < (1 - 2 * _NOTICEABLE) * sum(loop.matrix for loop in loops):
        return (
            "Bound by the matrix rate, of which a thin tile reaches only a part: "
            "a larger, squarer tile would help."
        )
    return "Bound by the matrix rate: more fusion gains little, and a faster data type would help."


def _vector_rate(graph: Graph, kernel: KernelCost, hardware: Hardware) -> str:
    if recomputing := _recomputing(kernel):
        return f"Bound by the vector rate, {recomputing}"
    return "Bound by the vector rate: it would take fewer or cheaper ops on each element to speed it up."


def _compute(graph: Graph, kernel: KernelCost, hardware: Hardware) -> str:
    return f"Bound by compute, {_recomputing(kernel) or 'so moving fewer bytes would gain little.'}"


def _recomputing(kernel: KernelCost) -> str:
    again = kernel.recomputed_flops
    if again <= _NOTICEABLE * kernel.flops:
        return ""
    share = again / (again + kernel.flops)
    return f"and {share:.0%} of its work is done again: a larger tile, or storing that result, would help."


def _idle_cores(kernel: KernelCost, hardware: Hardware) -> str:
    slowest = max(kernel.demands, key=lambda demand: timing_of(hardware).loop(demand).total)
    busy = slowest.utilisation * hardware.cores
    return f"too few tiles, which keep {busy:.0f} of the {hardware.cores} cores busy"


def _too_few_tiles(graph: Graph, kernel: KernelCost, hardware: Hardware) -> str:
    remedy = "a larger split" if kernel.split else "a split if it has a long reduction"
    return f"Bound by {_idle_cores(kernel, hardware)}: a smaller tile would help, or {remedy}."


def _strided_access(graph: Graph, kernel: KernelCost, hardware: Hardware) -> str:
    return (
        f"Bound by strided access, since {unused_share(kernel.demands):.0%} of the bytes that move only "
        "fill up sectors: a tile that is longer along the last axis would help."
    )


def _launch(graph: Graph, kernel: KernelCost, hardware: Hardware) -> str:
    replay = "" if hardware.launch == "graph" else ", or replaying it from a graph,"
    remedy = "a larger batch" if _share_of_weights(graph, kernel) > _MOST else "fusing it with a neighbour"
    wait = " and start-up wait" if TimePart.START in kernel.time_parts else ""
    return f"Bound by its launch{wait}, since it has so little to do: {remedy}{replay} would help."


def _links(graph: Graph, kernel: KernelCost, hardware: Hardware) -> str:
    return "Bound by the links between the GPUs: fewer GPUs would help, or a batch that shares their latency."


_ADVICE = {
    TimePart.BANDWIDTH: _bandwidth,
    TimePart.MATRIX_RATE: _matrix_rate,
    TimePart.VECTOR_RATE: _vector_rate,
    TimePart.COMPUTE: _compute,
    TimePart.TOO_FEW_TILES: _too_few_tiles,
    TimePart.STRIDED_ACCESS: _strided_access,
    TimePart.LAUNCH: _launch,
    TimePart.LINKS: _links,
    TimePart.MEASURED: lambda *_: "Its work is not modelled, so it runs alone and keeps its measured time.",
}
