"""The user's schedules beside the fusers': the comparison's rows, and a fuser's statistics."""

from collections.abc import Callable, Mapping
from typing import Any

from fusionviz.analysis.comparison import Entry, baseline_of, speed_up
from fusionviz.cost.results import ScheduleCost
from fusionviz.render.units import bytes_text, percent_text, rounded_text, sentence, time_text


def speed_up_text(cost: ScheduleCost, baseline: ScheduleCost) -> str:
    """A schedule that does not fit cannot run, so it is neither faster nor slower than another."""
    return f"{speed_up(cost, baseline):.2f}×" if cost.feasible and baseline.feasible else "–"


def latency_text(cost: ScheduleCost) -> str:
    return time_text(cost.latency, cost.hardware) if cost.feasible else "does not fit"


def free_text(cost: ScheduleCost) -> str:
    """To stand beside a count of kernels: how many of them launch nothing, if any."""
    count = sum(kernel.is_free for kernel in cost.kernels)
    return f"{count:,} free" if count else ""


def comparison_row(name: str, entries: Mapping[str, Entry]) -> dict[str, str]:
    entry = entries[name]
    cost, seconds = entry.cost, entry.run_seconds
    baseline = baseline_of(entry.flow.graph)
    return {
        "schedule": name,
        "latency": time_text(cost.latency, cost.hardware),
        "speed-up" if baseline == "unfused" else f"speed-up over {baseline}": speed_up_text(
            cost, entries[baseline].cost
        ),
        "kernels": f"{len(cost.kernels):,}",
        "moved": bytes_text(cost.bytes_moved),
        "reloads": f"{entry.reloads:,}",
        "peak fast": bytes_text(cost.peak_fast_bytes),
        "fits": "yes" if cost.feasible else "no",
        "ran in": ""
        if seconds is None
        else f"{seconds * 1000:.0f} ms"
        if seconds < 1
        else f"{seconds:,.1f} s",
    }


def bound_text(entry: Entry) -> str:
    """How far a search's result is from the best possible; nothing for any other schedule."""
    if entry.fusion is None or entry.fusion.lower_bound is None or not entry.cost.feasible:
        return ""
    if entry.fusion.optimal and not entry.bound_gap:
        return "Proved optimal."
    bound = f"No schedule can beat {time_text(entry.fusion.lower_bound, entry.cost.hardware)}"
    if entry.fusion.optimal:
        return f"Proved optimal among schedules with automatic tiles. {bound}, whatever its tiles."
    if entry.bound_gap is None:
        return f"{bound}."
    return f"{bound}, and this is {percent_text(entry.bound_gap, 1)} above that."


def statistics_text(statistics: Mapping[str, Any]) -> str:
    wording: dict[str, Callable[[Any], str]] = {
        "success_rate": percent_text,
        "mean_speedup": _ratio,
        "bytes_saved": bytes_text,
        "iterations": lambda value: f"{value:,}",
        "seconds": lambda value: f"{value:.3f}",
    }
    figures = {name: value for name, value in statistics.items() if isinstance(value, int | float | str)}
    text = ", ".join(
        f"{name.replace('_', ' ')} {wording.get(name, _plain)(value)}" for name, value in figures.items()
    )
    return sentence(text)


def pattern_rows(statistics: Mapping[str, Any]) -> list[dict[str, str]]:
    """The patterns that matched, with expected beside modelled speed-up."""
    return [
        {
            "pattern": name,
            "matches": f"{row['matches']:,}",
            "uses": f"{row['uses']:,}",
            "expected": _ratio(row["expected"]),
            "modelled": _ratio(row["modelled"]),
        }
        for name, row in statistics.get("patterns", {}).items()
        if row["matches"]
    ]


def _plain(value: float | str) -> str:
    return value if isinstance(value, str) else rounded_text(value)


def _ratio(value: float | None) -> str:
    return "–" if value is None else f"{value:.2f}×"
