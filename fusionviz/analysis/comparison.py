"""Schedules side by side."""

from collections.abc import Mapping
from dataclasses import dataclass

from fusionviz.cost.protocol import CostModel
from fusionviz.cost.results import ScheduleCost
from fusionviz.fusers import FUSERS
from fusionviz.ir.schedule import Schedule


@dataclass(frozen=True)
class Entry:
    schedule: Schedule
    cost: ScheduleCost


def run_fusers(model: CostModel) -> dict[str, Entry]:
    return price_all(model, {name: fuser.run(model).schedule for name, fuser in FUSERS.items()})


def price_all(model: CostModel, schedules: Mapping[str, Schedule]) -> dict[str, Entry]:
    return {name: Entry(schedule, model.price(schedule)) for name, schedule in schedules.items()}


def speed_up(cost: ScheduleCost, baseline: ScheduleCost) -> float:
    if not cost.latency:
        return float("inf") if baseline.latency else 1.0
    return baseline.latency / cost.latency


def best_of(entries: Mapping[str, Entry]) -> str:
    """The name of the fastest entry, of those that fit if any does."""
    return min(entries, key=lambda name: (not entries[name].cost.feasible, entries[name].cost.latency))
