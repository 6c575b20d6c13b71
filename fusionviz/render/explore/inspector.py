"""What the panel beside the graph says about a kernel, several kernels, or an edge."""

from collections.abc import Sequence
from typing import Any

from fusionviz import edits
from fusionviz.analysis.comparison import Entry
from fusionviz.analysis.suggestions import Advice
from fusionviz.cost.dataflow import Dataflow
from fusionviz.cost.protocol import CostModel
from fusionviz.cost.results import KernelCost, ScheduleCost, TensorUse
from fusionviz.cost.tiles import SQUARE_TILES
from fusionviz.edits import Passage
from fusionviz.edits.arrange import can_retain
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.op_table import Family
from fusionviz.ir.schedule import ORDERS, Schedule, kernel_label
from fusionviz.render.units import (
    bytes_text,
    count_text,
    excess_text,
    flops_text,
    shape_text,
    short_name,
    signed,
    time_text,
    times_text,
)

_ORDERS = {"rows": "Rows", "snake": "Snake", "columns": "Columns", "column-snake": "Col. snake"}
_WAYS = {
    Passage.SPILL: ("Spill", "Store it in slow memory and load it back."),
    Passage.RETAIN: ("Retain", "Keep it whole in fast memory until it is read."),
    Passage.RECOMPUTE: ("Recompute", "Compute it in the kernel that reads it."),
}


def verdict(kernel: KernelCost, hardware: Hardware) -> str:
    """In a sentence, what bounds the kernel."""
    if kernel.is_free:
        return "Free: a reshape only renames its input, so there is no launch and no traffic."
    compute, memory = time_text(kernel.compute_time, hardware), time_text(kernel.memory_time, hardware)
    traffic, arithmetic = f"moving {bytes_text(kernel.bytes_moved)}", "arithmetic"
    if kernel.cache_time and kernel.cache_time >= kernel.memory_time:
        traffic = f"passing {bytes_text(kernel.bytes_moved + kernel.cached_bytes)} through the cache"
    elif kernel.reread_bytes:
        traffic += f" ({bytes_text(kernel.reread_bytes)} of it re-read)"
    if kernel.recomputed_flops >= 1:
        arithmetic += f" ({flops_text(kernel.recomputed_flops)} of it recomputed)"
    traffic, arithmetic = f"{traffic} takes {memory}", f"{arithmetic} takes {compute}"
    if 0 < kernel.tiles < hardware.cores:
        arithmetic += f" on {kernel.tiles} of {hardware.cores} cores"
    if kernel.bound == "launch":
        launch = time_text(kernel.launch_time, hardware)
        return f"Launch-bound: starting it takes {launch}, while {traffic} and {arithmetic}."
    if kernel.bound == "memory":
        return f"Memory-bound: {traffic}, while {arithmetic}."
    return f"Compute-bound: {arithmetic}, while {traffic}."


def kernel_panel(flow: Dataflow, cost: ScheduleCost, index: int) -> dict[str, Any]:
    graph, hardware = flow.graph, cost.hardware
    kernel, priced = flow.kernels[index], cost.kernels[index]
    tensors = priced.tensors
    passing = [name for name in priced.resident if name not in map(flow.storage, tensors)]
    tensors |= {
        name: TensorUse(graph.tensor[name].nbytes, 0, 0, False, True, 0, 0, False) for name in passing
    }
    rows = [_tensor_row(flow, priced, index, name, use) for name, use in tensors.items()]
    excess = f"Does not fit: {excess_text(priced)}. Shrink the tile or release a tensor."
    waves = f", {count_text(-(-priced.tiles // hardware.cores), 'wave')}" * (hardware.cores > 1)
    held = priced.peak_fast_bytes - priced.buffer_bytes
    meters = [
        _meter(
            "Fast memory" + " of a core" * (hardware.cores > 1),
            held,
            priced.buffer_bytes,
            hardware.core_capacity,
        )
    ]
    if hardware.cache_capacity:
        meters.append(_meter("Retained in the cache", priced.peak_cache_bytes, 0, hardware.cache_capacity))
    return {
        "type": "kernel",
        "kernel": index,
        "title": kernel.name or " + ".join(graph.op[name].label for name in kernel.ops),
        "latency": time_text(priced.latency, hardware),
        "locked": kernel.locked,
        "verdict": verdict(priced, hardware),
        "problem": "" if priced.fits else excess,
        "tiling": None
        if priced.is_free or graph.op[kernel.ops[0]].family is Family.OPAQUE
        else {
            **_tile_choices(flow, [index], hardware),
            "orders": _order_choices(priced),
            "extents": priced.extents,
            "tile": priced.tile,
            "depth": priced.depth,
            "summary": f"{count_text(priced.tiles, 'tile')} of {shape_text(priced.extents)}{waves}",
        },
        "meters": meters,
        # Results first, from the last op back: they are what one retains.
        "tensors": rows[: len(kernel.ops)][::-1] + rows[len(kernel.ops) :],
    }


def _meter(label: str, resident: int, buffers: int, capacity: int) -> dict[str, Any]:
    scale = max(resident + buffers, capacity)
    return {
        "label": label,
        "text": f"{bytes_text(resident + buffers)} of {bytes_text(capacity)}",
        "parts": f"{bytes_text(resident)} resident, {bytes_text(buffers)} buffers",
        "resident": resident / scale,
        "buffers": buffers / scale,
        "capacity": capacity / scale,
    }


def _tensor_row(flow: Dataflow, priced: KernelCost, index: int, name: str, use: TensorUse) -> dict[str, Any]:
    computed = name in priced.ops
    stay = flow.stay_at(index, name)
    facts = []
    if use.loaded_bytes:
        facts.append(f"loaded {times_text(use.loaded_bytes / use.nbytes)}")
    if use.cached_bytes and not computed:
        facts.append(f"{times_text(use.cached_bytes / use.nbytes)} from cache")
    if name in priced.copies:
        facts.append("recomputed")
    if use.passes > 1.005:
        facts.append(f"computed {times_text(use.passes)}")
    facts += ["online"] * use.online + ["stored"] * use.stored + ["resident"] * (stay is not None)
    space = use.buffer_bytes or use.nbytes * use.resident
    is_view = computed and flow.graph.op[name].family is Family.VIEW
    return {
        "name": name,
        "caption": short_name(name, 20),
        "tooltip": f"{name}\n{shape_text(flow.graph.tensor[name].shape)}, {bytes_text(use.nbytes)}",
        "result": computed,
        "facts": ", ".join(facts) or ("view" if is_view else "fused away" if computed else "not read"),
        "space": bytes_text(space) if space else "–",
        "kept": stay is not None and stay.last > index,
        "canKeep": can_retain(flow, index, name) or (stay is not None and flow.is_read_after(index, name)),
    }


def _tile_choices(flow: Dataflow, indices: Sequence[int], hardware: Hardware) -> dict[str, Any]:
    sizes = [size for size in SQUARE_TILES if not flow.graph.is_contest or size <= max(hardware.native_tile)]
    tiles = {flow.kernels[index].tile for index in indices}
    choices = [{"label": str(size), "tile": size, "on": tiles == {size}} for size in sizes]
    return {"choices": [*choices, {"label": "Auto", "tile": None, "on": tiles == {None}}]}


def _order_choices(priced: KernelCost) -> list[dict[str, Any]] | None:
    if priced.order is None:
        return None
    listed = (
        [{"label": "Listed", "order": priced.order, "on": True}] if isinstance(priced.order, tuple) else []
    )
    return [{"label": _ORDERS[name], "order": name, "on": name == priced.order} for name in ORDERS] + listed


def advice_panel(advice: Advice, now: ScheduleCost) -> dict[str, Any]:
    scope = (
        f"all {advice.possible:,}"
        if advice.tried == advice.possible
        else f"the likeliest {advice.tried:,} of {advice.possible:,}"
    )
    note = (
        f"The best of {scope} single edits."
        if advice.suggestions
        else f"Of {scope} single edits, none helps. Improve tries several at once."
    )
    moves = [
        {
            "label": each.label.format(short_name(each.tensor, 16)),
            "ops": each.ops,
            "detail": ", ".join(short_name(name, 14) for name in each.ops[:4]) + ", …" * (len(each.ops) > 4),
            "saving": each.saving,
            "change": signed(time_text(abs(each.saving), now.hardware), -each.saving),
            "tone": "good" if each.saving > 0 else "bad",
            "fit": "" if now.feasible else "then it fits" if each.cost.feasible else "still does not fit",
        }
        for each in advice.suggestions
    ]
    return {"type": "advice", "moves": moves, "note": note, "latency": now.latency}


def group_panel(
    model: CostModel, entry: Entry, indices: Sequence[int], colours: Sequence[str]
) -> dict[str, Any]:
    flow, cost = entry.flow, entry.cost
    kernels, hardware = [cost.kernels[index] for index in indices], cost.hardware
    op_count = sum(len(kernel.ops) for kernel in kernels)
    return {
        "type": "kernels",
        "title": f"{count_text(len(kernels), 'kernel')}, {count_text(op_count, 'op')}",
        "latency": time_text(sum(kernel.latency for kernel in kernels), hardware),
        "tiling": _tile_choices(flow, indices, hardware),
        "preview": _preview(model, entry, indices),
        "kernels": [
            {
                "kernel": index,
                "colour": colours[index],
                "ops": kernel.ops,
                "title": " + ".join(flow.graph.op[name].label for name in kernel.ops),
                "latency": time_text(kernel.latency, hardware),
            }
            for index, kernel in zip(indices, kernels, strict=True)
        ],
    }


def _preview(model: CostModel, entry: Entry, indices: Sequence[int]) -> dict[str, Any]:
    """What grouping these kernels would do to the whole schedule."""
    try:
        cost = model.price(edits.group(model, entry.schedule, indices))
    except edits.RefusedError as refusal:
        return {"text": str(refusal), "tone": "fv-faint"}
    now = entry.cost
    change, moved = cost.latency - now.latency, cost.bytes_moved - now.bytes_moved
    size = f"{time_text(abs(change), now.hardware)} ({abs(change) / (now.latency or 1):.1%})"
    text = (
        f"Grouping would {'cost' if change > 0 else 'save'} {size}"
        if change
        else "Grouping would save no time"
    )
    text += f", and move {bytes_text(abs(moved))} {'more' if moved > 0 else 'less'}." if moved else "."
    overflows = now.feasible and not cost.feasible
    tone = "bad" if overflows or change > 0 else "good"
    return {"text": text + " It would not fit." * overflows, "tone": tone, "change": change}


def edge_panel(model: CostModel, schedule: Schedule, tensor: str, index: int) -> dict[str, Any]:
    """The three ways for `tensor` to reach the kernel at `index`, each with the schedule's new total."""
    flow, latency = model.dataflow(schedule), model.price(schedule).latency
    now, value = edits.passage(flow, tensor, index), model.graph.tensor[tensor]
    options = []
    for way, (label, meaning) in _WAYS.items():
        fused = now is Passage.FUSED and way is Passage.RECOMPUTE
        option: dict[str, Any] = {"way": way, "label": label, "meaning": meaning, "on": way is now or fused}
        if fused:
            option |= {"label": "Fused", "meaning": "It is computed in the kernel that reads it."}
        try:
            cost = model.price(edits.route(model, schedule, tensor, index, way))
        except edits.RefusedError as refusal:
            option |= {"meaning": str(refusal), "refused": True}
        else:
            change = cost.latency - latency
            option |= {
                "cycles": cost.latency,
                "latency": time_text(cost.latency, model.hardware),
                "change": signed(time_text(abs(change), model.hardware), change) if change else "",
                "tone": "good" if change < 0 else "bad",
                "problem": "" if cost.feasible else "does not fit",
            }
        options.append(option)
    return {
        "type": "edge",
        "title": f"{short_name(tensor, 28)} → {kernel_label(index)}",
        "facts": f"{shape_text(value.shape)} {value.dtype}, {bytes_text(value.nbytes)}",
        "options": options,
    }
