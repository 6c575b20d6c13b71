"""The constants that calibration fits. Everything else about a device comes from its data sheet."""

from collections.abc import Iterable
from dataclasses import replace
from math import inf
from typing import NamedTuple

from fusionviz.ir.hardware import Hardware


class Constant(NamedTuple):
    field: str
    """Of `Hardware`."""
    stiffness: float
    """How strongly it is held to the base's value. At 1, a change weighs as much as one row's error."""
    least: float = 0
    most: float = inf


_LAUNCH = Constant("kernel_launch_cost", 1)
_EVERYWHERE = (
    _LAUNCH,
    Constant("stream_launch_cost", 1),
    Constant("compute_efficiency", 0.1, 1e-4, 1),
    Constant("memory_efficiency", 0.1, 1e-4, 1),
    Constant("cache_bandwidth", 0.3),
    Constant("overlap", 0.5, 0.01, 1),
)
_ON_A_GPU = (
    Constant("memory_latency", 0.15),
    Constant("saturating_share", 0.3, most=1),
    Constant("half_rate_tile", 0.15),
    Constant("batched_rows", 0.15, most=128),  # No library's tiles are taller.
    Constant("exposed_stores", 0.15, most=1),
    Constant("chain_latency", 0.15),
    Constant("row_cost", 0.15),
)
FITTED_FIELDS = tuple(each.field for each in (*_EVERYWHERE, *_ON_A_GPU))


def constants_of(hardware: Hardware) -> list[Constant]:
    """Those that apply to the hardware. One that is absent or zero there is switched off, and stays so."""
    constants = (*_EVERYWHERE, *_ON_A_GPU) if hardware.runs_thread_blocks else _EVERYWHERE
    return [each for each in constants if getattr(hardware, each.field)]


def with_constants(hardware: Hardware, constants: Iterable[Constant], values: Iterable[float]) -> Hardware:
    changes = {each.field: float(value) for each, value in zip(constants, values, strict=True)}
    in_graph = changes.get(_LAUNCH.field, hardware.kernel_launch_cost)
    if "stream_launch_cost" in changes:  # A graph exists to make launches cheaper, so it is never dearer.
        changes["stream_launch_cost"] = max(changes["stream_launch_cost"], in_graph)
    if "chain_latency" in changes:
        # The part of a handover that overlap does not hide costs no more than the launch that it saves.
        # Without this limit, whatever a benchmark does around attention would be charged to fusion.
        exposed = (
            1 - changes.get("overlap", hardware.overlap) / 2
        )  # The slope of `overlapped` at equal times.
        changes["chain_latency"] = min(changes["chain_latency"], in_graph / exposed)
    return replace(hardware, **changes)  # type: ignore[arg-type]
