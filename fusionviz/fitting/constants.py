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
    """The range that hardware allows. A base that lies outside it widens it."""
    is_of_cores: bool = False
    """Whether it is the same for all devices that have the same cores."""


_LAUNCH = Constant("kernel_launch_cost", 1)
_EVERYWHERE = (
    _LAUNCH,
    Constant("stream_launch_cost", 1),
    Constant("compute_efficiency", 0.1, 1e-4, 1),
    Constant("memory_efficiency", 0.1, 1e-4, 0.95),
    Constant("overlap", 0.5, 0.01, 1, is_of_cores=True),
)
_ON_A_GPU = (
    Constant("memory_latency", 0.15),
    Constant("saturating_share", 0.3, most=1),
    Constant("link_latency", 0.15),
    Constant("link_efficiency", 0.3, 0.1, 1),
    Constant("half_rate_tile", 0.15, most=128, is_of_cores=True),
    Constant("scalar_access_rate", 0.3, is_of_cores=True),
    Constant("legacy_matrix_share", 0.15, 0.05, 1, is_of_cores=True),
    Constant("stock_attention_share", 0.15, 0.05, 1, is_of_cores=True),
    Constant("scaled_matrix_share", 0.15, 0.25, 1, is_of_cores=True),
)
_ELSEWHERE = (Constant("cache_bandwidth", 0.3),)
"""A GPU keeps the bandwidth of its data sheet, since a higher one would only hide other errors."""
GPU_CONSTANTS = (*_EVERYWHERE, *_ON_A_GPU)
FITTED_FIELDS = tuple(each.field for each in (*GPU_CONSTANTS, *_ELSEWHERE))


def constants_of(hardware: Hardware) -> list[Constant]:
    """Those that apply to the hardware. One that is absent or zero there is switched off, and stays so."""
    constants = GPU_CONSTANTS if hardware.runs_thread_blocks else (*_EVERYWHERE, *_ELSEWHERE)
    return [each for each in constants if getattr(hardware, each.field)]


def with_constants(hardware: Hardware, constants: Iterable[Constant], values: Iterable[float]) -> Hardware:
    changes = {each.field: float(value) for each, value in zip(constants, values, strict=True)}
    in_graph = changes.get(_LAUNCH.field, hardware.kernel_launch_cost)
    if "stream_launch_cost" in changes:  # A graph exists to make launches cheaper, so it is never dearer.
        changes["stream_launch_cost"] = max(changes["stream_launch_cost"], in_graph)
    return replace(hardware, **changes)  # type: ignore[arg-type]
