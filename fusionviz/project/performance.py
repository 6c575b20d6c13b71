"""Speed-ups that were measured, by pattern and device."""

from collections.abc import Iterable
from statistics import geometric_mean
from typing import NamedTuple


class SpeedUp(NamedTuple):
    pattern: str
    device: str
    graph: str
    speedup: float
    """The time of the pattern's ops apart ÷ their time as one kernel."""
    matches: int
    """How many kernels it is the median of."""


def merged(*databases: Iterable[SpeedUp]) -> tuple[SpeedUp, ...]:
    """A later record of the same pattern, device and graph replaces an earlier one."""
    return tuple({record[:3]: record for database in databases for record in database}.values())


def devices(database: Iterable[SpeedUp]) -> list[str]:
    return list(dict.fromkeys(record.device for record in database))


def by_pattern(database: Iterable[SpeedUp], device: str) -> dict[str, float]:
    """The geometric mean over the graphs."""
    found: dict[str, list[float]] = {}
    for record in database:
        if record.device == device:
            found.setdefault(record.pattern, []).append(record.speedup)
    return {pattern: geometric_mean(speed_ups) for pattern, speed_ups in found.items()}
