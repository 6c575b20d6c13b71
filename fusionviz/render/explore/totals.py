"""The figures at the top of the page, each with what the last edit changed."""

from collections.abc import Callable, Mapping
from typing import Any

from fusionviz.analysis.comparison import Entry, ranked, speed_up
from fusionviz.cost.results import ScheduleCost
from fusionviz.render.compare.ranking import bound_text
from fusionviz.render.units import bytes_text, signed, time_text

Standing = tuple[ScheduleCost, Mapping[str, Entry]]
"""A schedule's cost, and the fusers' schedules on the same graph and hardware."""


def totals(now: Standing, before: Standing | None, latency_label: str = "Latency") -> list[dict[str, Any]]:
    cost, fusers = now
    hardware = cost.hardware
    figures, earlier = _figures(now), _figures(before or now)
    if before and before[0].hardware.clock_hz != hardware.clock_hz:
        earlier["latency"] = figures["latency"]  # Cycles of two clocks do not compare.

    def total(
        key: str, label: str, value: str, change_text: Callable[[float], str], good: int
    ) -> dict[str, Any]:
        """`good` is the sign of a change for the better; 0 if neither is."""
        change = figures[key] - earlier[key]
        shown = signed(change_text(abs(change)), change) if abs(change) > 1e-9 * abs(figures[key]) else ""
        tone = "" if not good else "good" if change * good > 0 else "bad"
        return {"key": key, "label": label, "value": value, "change": shown, "tone": tone}

    gap = figures["gap"]
    gap_text = f"{abs(gap):.1%} {'behind' if gap > 0 else 'ahead'}" if abs(gap) >= 5e-4 else "level"
    peak_label = (
        f"Peak {'in a core' if hardware.cores > 1 else 'fast memory'} of {bytes_text(hardware.core_capacity)}"
    )
    return [
        total(
            "latency",
            latency_label,
            time_text(cost.latency, hardware),
            lambda size: time_text(size, hardware),
            -1,
        ),
        total(
            "speed-up",
            "Speed-up over unfused",
            f"{figures['speed-up']:.2f}×",
            lambda size: f"{size:.{2 if size >= 0.01 else 4}f}×",
            1,
        ),
        total("gap", "", gap_text, lambda size: f"{size * 100:.1f} points", -1) | _best_label(fusers),
        total("kernels", "Kernels", f"{len(cost.kernels):,}", lambda size: f"{size:,.0f}", 0),
        total("moved", "Bytes moved", bytes_text(cost.bytes_moved), bytes_text, -1),
        total("peak", peak_label, bytes_text(cost.peak_fast_bytes), bytes_text, 0)
        | {"alarm": not cost.feasible},
    ]


def _best_label(fusers: Mapping[str, Entry]) -> dict[str, str]:
    if (search := fusers.get("search")) is None or not (bound := bound_text(search)):
        return {"label": f"Against best fuser ({ranked(fusers)[0]})"}
    if search.fusion and search.fusion.optimal:
        return {"label": "Against the optimum", "title": "The search's schedule, which it proved optimal."}
    gap = "" if search.bound_gap is None else f" (bound + {search.bound_gap:.1%})"
    return {"label": f"Against search{gap}", "title": f"The search's schedule. {bound}"}


def _figures(standing: Standing) -> dict[str, float]:
    cost, fusers = standing
    return {
        "latency": cost.latency,
        "speed-up": speed_up(cost, fusers["unfused"].cost),
        "gap": speed_up(fusers[ranked(fusers)[0]].cost, cost) - 1,
        "kernels": len(cost.kernels),
        "moved": cost.bytes_moved,
        "peak": cost.peak_fast_bytes,
    }
