"""The user's schedules beside the fusers', as a list of bars."""

from collections.abc import Mapping
from html import escape

from fusionviz.analysis.comparison import Entry, speed_up
from fusionviz.render.units import count_text, time_text


def standing_html(own: Mapping[str, Entry], fusers: Mapping[str, Entry], active: str | None) -> str:
    """Fastest first. The classes are styled by the page."""
    rows = [(name, entry.cost, name == active) for name, entry in own.items()]
    rows += [(name, entry.cost, False) for name, entry in fusers.items()]
    slowest = max(cost.latency for _, cost, _ in rows) or 1
    lines = []
    for name, cost, is_active in sorted(rows, key=lambda row: (not row[1].feasible, row[1].latency)):
        classes = "fv-standing-row" + " active" * is_active + " over" * (not cost.feasible)
        verdict = f"{speed_up(cost, fusers['unfused'].cost):.2f}×" if cost.feasible else "does not fit"
        lines.append(
            f'<div class="{classes}" title="{count_text(len(cost.kernels), "kernel")}">'
            f"<span>{escape(name)}</span>"
            f"<span>{time_text(cost.latency, cost.hardware)} · {verdict}</span>"
            f'<i style="width:{cost.latency / slowest:.1%}"></i></div>'
        )
    return f'<div class="fv-standing">{"".join(lines)}</div>'
