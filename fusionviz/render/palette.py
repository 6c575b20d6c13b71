"""Colours that read on light and dark pages. Red is kept for what does not fit."""

from collections.abc import Iterable, Sequence

from fusionviz.cost.time_parts import TimePart
from fusionviz.ir.graph import Graph

KERNELS = (
    "#4c8bf5",
    "#f0932b",
    "#2eb086",
    "#a66ee0",
    "#d4b106",
    "#1fb5c9",
    "#e36fae",
    "#86b83b",
    "#b5835a",
    "#7a85f0",
)
MEMORY = "#4a6791"
COMPUTE = "#e8bf73"
NEUTRAL = "#8a93a0"
OVER_CAPACITY = "#e5484d"
TIME_PARTS: dict[str, str] = {
    TimePart.LAUNCH: "#a57fd6",
    TimePart.START: "#c9b3e6",
    TimePart.BANDWIDTH: "#4f8be0",
    TimePart.STRIDED_ACCESS: "#45c0d6",
    TimePart.MATRIX_RATE: "#e3a72f",
    TimePart.VECTOR_RATE: "#d9835b",
    TimePart.COMPUTE: "#e3a72f",
    TimePart.TOO_FEW_TILES: "#5fb37c",
    TimePart.MISALIGNED_ROWS: "#d667a8",
    TimePart.LAYOUT_CHANGES: "#8f9bd9",
    TimePart.STOCK_KERNEL: "#a8a06a",
    TimePart.MEASURED: "#7fa8a3",
    TimePart.LINKS: "#3aa99f",
    "free": NEUTRAL,
}
"""By the parts of a kernel's time. A kernel takes the colour of the part that bounds it."""
COSTS = (
    *("#9fb0c6", "#b1b7b1", "#c3bf9c", "#d4c37e", "#e5c860", "#ecbb4e"),
    *("#f3ae3d", "#f49c35", "#f58a2e", "#f27727", "#ef6420"),
)
"""From the cheapest to the costliest."""
_HEAT = ("#8fb8de", "#9cc7c4", "#b5d3a0", "#d9d97c", "#f2cf5b", "#f7b044", "#f58f35", "#ee6c2b")


def heat(share: float) -> str:
    """From cool at 0 to hot at 1. The root spreads the many small values."""
    return _HEAT[min(int(share**0.5 * len(_HEAT)), len(_HEAT) - 1)]


def kernel_colours(graph: Graph, groups: Iterable[Sequence[str]]) -> list[str]:
    """A colour for each kernel, unlike its neighbours'. Its last op decides it, so other edits keep it."""
    slots: list[int] = []
    for ops in groups:
        slot = graph.position[ops[-1]] % len(KERNELS)
        while slot in slots[-2:]:
            slot = (slot + 3) % len(KERNELS)
        slots.append(slot)
    return [KERNELS[slot] for slot in slots]
