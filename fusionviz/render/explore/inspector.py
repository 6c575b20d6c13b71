"""What the inspector says about a kernel and its tensors."""

from typing import NamedTuple

from fusionviz.analysis.bottleneck import advice
from fusionviz.analysis.comparison import Entry
from fusionviz.cost.results import KernelCost, TensorUse
from fusionviz.cost.time_parts import TimePart
from fusionviz.edits.arrange import can_retain
from fusionviz.ir.definition import Family
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.render.units import (
    bytes_text,
    count_text,
    flops_text,
    percent_text,
    shape_text,
    time_text,
    times_text,
)


class TensorRow(NamedTuple):
    name: str
    is_result: bool
    traffic: str
    space: str
    is_retained: bool
    """Whether it stays in fast memory after this kernel."""
    can_retain: bool


def verdict(graph: Graph, kernel: KernelCost, hardware: Hardware) -> str:
    """In a sentence, what bounds the kernel and what would help."""
    if kernel.is_free:
        return "Free: a reshape only renames its input, so there is no launch and no traffic."
    return advice(graph, kernel, hardware) or "It takes no time."


def time_parts_text(kernel: KernelCost, hardware: Hardware) -> str:
    parts = ", ".join(f"{part} {time_text(time, hardware)}" for part, time in kernel.time_parts.items())
    return f"Its time is made up of: {parts}. {work_text(kernel, hardware)}"


def work_text(kernel: KernelCost, hardware: Hardware) -> str:
    """What the kernel moves and computes, which the parts of its time follow from."""
    traffic, arithmetic = bytes_text(kernel.bytes_moved), flops_text(kernel.computed_flops)
    if kernel.reread_bytes:
        traffic += f" ({bytes_text(kernel.reread_bytes)} of it re-read)"
    if kernel.waits_on_cache and (from_cache := kernel.cached_bytes - kernel.multicast_bytes):
        traffic += f", takes {bytes_text(from_cache)} more from the cache,"
    if kernel.recomputed_flops >= 1:
        arithmetic += f" ({flops_text(kernel.recomputed_flops)} of it recomputed)"
    return f"It moves {traffic} and does {arithmetic}.{_overlap_text(kernel, hardware)}"


def _overlap_text(kernel: KernelCost, hardware: Hardware) -> str:
    """Why a part of the time can be shorter than its work would take alone."""
    if not (kernel.compute_time and kernel.memory_time) or kernel.time.is_measured:
        return ""
    memory, compute = (time_text(each, hardware) for each in (kernel.memory_time, kernel.compute_time))
    text = (
        f" Alone, the traffic would take {memory} and the arithmetic {compute}."
        " They overlap, so the shorter counts only as far as the longer does not hide it."
    )
    at_roof = sum(loop.matrix_time for loop in kernel.demands) / hardware.compute_efficiency
    counted = kernel.time_parts.get(TimePart.MATRIX_RATE, 0)
    if kernel.compute_time > kernel.memory_time and counted < 0.99 * at_roof:
        time = time_text(at_roof, hardware)
        text += f" The matrix work takes {time} at the roof, and partly overlaps the rest."
    return text


def tiling_text(kernel: KernelCost, hardware: Hardware) -> str:
    tile, extents = shape_text(kernel.tile), shape_text(kernel.extents)
    if kernel.split:
        return f"Tiles of {tile} cover {extents}. For each, {kernel.split} tiles share the reduction."
    text = f"{count_text(kernel.tiles, 'tile')} of {tile} cover {extents}"
    if hardware.cores > 1:
        text += f", in {count_text(-(-kernel.tiles // hardware.cores), 'wave')}"
    return f"{text.replace('cover', 'covers') if kernel.tiles == 1 else text}."


def tensor_rows(entry: Entry, index: int) -> list[TensorRow]:
    """The kernel's results from the last op back, then what it reads, then what only stays resident."""
    flow, kernel = entry.flow, entry.cost.kernels[index]
    uses = kernel.tensors
    for name in set(kernel.resident) - set(map(flow.storage, uses)):
        uses[name] = TensorUse(flow.graph.tensor[name].nbytes, 0, 0, False, True, 0, 0, False)
    rows = [_tensor_row(entry, index, name, use) for name, use in uses.items()]
    return rows[: len(kernel.ops)][::-1] + rows[len(kernel.ops) :]


def _tensor_row(entry: Entry, index: int, name: str, use: TensorUse) -> TensorRow:
    flow, kernel = entry.flow, entry.cost.kernels[index]
    is_result, stay, size = name in kernel.ops, flow.live_range_at(index, name), use.nbytes or 1
    facts = {
        f"loaded {times_text(use.loaded_bytes / size)}": use.loaded_bytes and not use.partial_bytes,
        f"{bytes_text(use.partial_bytes)} of partial results": use.partial_bytes,
        f"{times_text(use.cached_bytes / size)} from cache": use.cached_bytes and not is_result,
        "recomputed": name in kernel.copies,
        "two passes": use.has_two_passes,
        f"computed {times_text(use.passes)}": use.passes > 1.005 + use.has_two_passes,
        f"{percent_text(1 - use.passes)} skipped": 0 < use.passes < 0.995,
        "online": use.online,
        "stored in place" if use.in_place else "stored": use.stored,
        "resident": stay is not None,
    }
    otherwise = "from indices" if flow.graph.tensor[name].band else "not read"
    if is_result:
        otherwise = "view" if flow.graph.op[name].family is Family.VIEW else "fused away"
    space = use.fast_bytes or (use.nbytes if use.resident else 0)
    return TensorRow(
        name,
        is_result,
        ", ".join(fact for fact, applies in facts.items() if applies) or otherwise,
        bytes_text(space) if space else "–",
        is_retained=stay is not None and stay.last > index,
        can_retain=can_retain(flow, index, name) or (stay is not None and flow.is_read_after(index, name)),
    )
