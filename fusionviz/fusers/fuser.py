"""What a fuser is, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass

from fusionviz.cost.protocol import CostModel
from fusionviz.ir.schedule import Schedule


@dataclass(frozen=True)
class Decision:
    """One merge that a fuser tried."""

    left: tuple[str, ...]
    right: tuple[str, ...]
    taken: bool
    reason: str


@dataclass(frozen=True)
class Fusion:
    schedule: Schedule
    decisions: tuple[Decision, ...] = ()


@dataclass(frozen=True)
class Fuser:
    run: Callable[[CostModel], Fusion]
    summary: str
