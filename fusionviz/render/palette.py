"""Colours that read on light and dark pages. Red is kept for what does not fit."""

from collections.abc import Iterable, Sequence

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
# The parts of latency must not be taken for kernels, so they are duller than any kernel's colour.
MEMORY = "#4a6791"
COMPUTE = "#e8bf73"
NEUTRAL = "#8a93a0"
OVER_CAPACITY = "#e5484d"


def translucent(colour: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(colour.removeprefix("#"))
    return f"rgba({red},{green},{blue},{opacity})"


def kernel_colours(graph: Graph, groups: Iterable[Sequence[str]]) -> list[str]:
    """By the kernel's last op, so that an edit leaves the other kernels' colours alone; neighbours differ."""
    slots: list[int] = []
    for ops in groups:
        slot = graph.position[ops[-1]] % len(KERNELS)
        while slot in slots[-2:]:
            slot = (slot + 3) % len(KERNELS)
        slots.append(slot)
    return [KERNELS[slot] for slot in slots]
