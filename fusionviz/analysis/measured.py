"""Sets a profile's measured times beside a schedule's prices.

A kernel's *expected* latency is its measured time while it is as it ran, and its price once it is edited.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fusionviz.analysis.bottleneck import loss
from fusionviz.cost.results import KernelCost
from fusionviz.cost.time_parts import TimePart
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.presets import PRESET_NAMES, preset
from fusionviz.ir.profile import MeasuredKernel

_FAR_SLOWER = 1.75
_LEAST_LOSS = 2e-6
"""A kernel that loses fewer seconds than this is not pointed out, however small its price."""
_AVOIDABLE = (TimePart.MISALIGNED_ROWS, TimePart.LAYOUT_CHANGES, TimePart.STOCK_KERNEL)
_TELLING_NAMES = {
    "nchwToNhwc|nhwcToNchw|batched_transpose": "The library changes the layout around it: use channels-last.",
    "align[12](?![0-9])|unaligned": "Its rows are no multiple of 16 bytes, so a slow kernel ran: pad them.",
    "^(unrolled_)?elementwise_kernel": "PyTorch does not vectorise it, since its operands broadcast or "
    "differ in strides or type: a fused kernel would.",
    "^CatArray": "PyTorch's concatenation moves few bytes in each thread: fuse it with its producers.",
    "flash|fmha|attn": "PyTorch's attention kernel is not the best for this GPU: a newer one would help.",
    "^Memcpy": "It is a copy by the driver, which starts more slowly than a kernel.",
}
"""What the names of a GPU's kernels say about why they are slow."""


def measured_kernel(graph: Graph, kernel: KernelCost) -> MeasuredKernel | None:
    """The profile's record of the kernel, if that is as it ran. A custom op always is."""
    if graph.profile is None or graph.original is not None:
        return None
    is_as_run = (kernel.stock and not kernel.resident) or kernel.time.is_measured
    return graph.profile.by_ops.get(frozenset(kernel.ops)) if is_as_run else None


def has_measured_times(graph: Graph, hardware: Hardware) -> bool:
    """Whether the graph is a profile's, in its own types and on its own device.

    That device may have been calibrated. A GPU without a preset may be any device of the user's own.
    """
    if (profile := graph.profile) is None or graph.original is not None or not hardware.clock_hz:
        return False
    if hardware.name in PRESET_NAMES or profile.hardware not in PRESET_NAMES:
        return hardware.name == profile.hardware
    own, figures = preset(profile.hardware), ("cores", "slow_mem_bandwidth", "matrix_rate")
    is_alike = all(getattr(own, each) == getattr(hardware, each) for each in figures)
    return is_alike or profile.hardware.startswith("generic")


def expected_latencies(graph: Graph, hardware: Hardware, kernels: Iterable[KernelCost]) -> list[float]:
    """Without measured times, they are the prices."""
    if not has_measured_times(graph, hardware):
        return [kernel.latency for kernel in kernels]
    return [
        hardware.measured_cycles(measured.seconds)
        if (measured := measured_kernel(graph, kernel))
        else kernel.latency
        for kernel in kernels
    ]


class SlowKernel(NamedTuple):
    """A kernel that ran far more slowly than a well-written one would."""

    ratio: float
    """Its measured time ÷ its price without the losses that can be avoided."""
    lost: float
    """The difference of the two, in cycles."""
    good: float
    """The price without those losses."""


def slowness(graph: Graph, hardware: Hardware, kernel: KernelCost) -> SlowKernel | None:
    if not (kernel.latency and (measured := measured_kernel(graph, kernel))):
        return None
    time = hardware.measured_cycles(measured.seconds)
    least = kernel.latency - sum(kernel.time_parts.get(part, 0) for part in _AVOIDABLE)
    is_slow = time > _FAR_SLOWER * least and (hardware.seconds(time - least) or 0) > _LEAST_LOSS
    return SlowKernel(time / least, time - least, least) if is_slow else None


def likely_reason(graph: Graph, hardware: Hardware, kernel: KernelCost) -> str:
    """Why a kernel is slow: a loss that explains much of its time, or what its GPU kernels' names say."""
    measured, slow = measured_kernel(graph, kernel), slowness(graph, hardware, kernel)
    assert measured and slow
    part = max(_AVOIDABLE, key=lambda each: kernel.time_parts.get(each, 0))
    is_explained = kernel.time_parts.get(part, 0) > slow.lost / 4
    told = _told_by_names(measured.launched, measured.seconds)
    if is_explained and not (part is TimePart.STOCK_KERNEL and told):
        return f"It loses time to {loss(graph, kernel, part)}"
    if told:
        return told
    if (count := sum(not name.startswith("Memset") for name, _ in measured.launched)) > 1:
        return f"The library runs it as {count} kernels, where one would do."
    return "No cause shows. The library's kernel may not suit this shape, or the price may be too low."


def _told_by_names(launched: Sequence[tuple[str, float]], seconds: float) -> str | None:
    for pattern, reason in _TELLING_NAMES.items():
        if sum(time for name, time in launched if re.search(pattern, name)) > seconds / 4:
            return reason
    return None
