"""Speed-ups that were measured, by pattern and device."""

from collections.abc import Iterable
from statistics import geometric_mean
from typing import NamedTuple


class SpeedUp(NamedTuple):
    pattern: str
    device: str
    graph: str
    speedup: float
    """The time of the pattern's ops as separate kernels, divided by their time as one kernel."""
    matches: int
    """The number of kernels that were measured. `speedup` is their median."""


def merged(*databases: Iterable[SpeedUp]) -> tuple[SpeedUp, ...]:
    """Merge databases. A later record replaces an earlier one of the same pattern, device and graph."""
    return tuple({record[:3]: record for database in databases for record in database}.values())


def devices(database: Iterable[SpeedUp]) -> list[str]:
    return list(dict.fromkeys(record.device for record in database))


def by_pattern(database: Iterable[SpeedUp], device: str) -> dict[str, float]:
    """Each pattern's speed-up on a device, as the geometric mean over the graphs."""
    found: dict[str, list[float]] = {}
    for record in database:
        if record.device == device:
            found.setdefault(record.pattern, []).append(record.speedup)
    return {pattern: geometric_mean(speed_ups) for pattern, speed_ups in found.items()}
