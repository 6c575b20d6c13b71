"""The user's schedules beside the fusers': bars, a table, and a fuser's statistics."""

from collections.abc import Mapping
from html import escape
from typing import Any

from fusionviz.analysis.comparison import Entry, ranked, speed_up
from fusionviz.render.units import bytes_text, time_text


def comparison_row(name: str, entries: Mapping[str, Entry]) -> dict[str, str]:
    entry = entries[name]
    cost, seconds = entry.cost, entry.run_seconds
    return {
        "schedule": name,
        "latency": time_text(cost.latency, cost.hardware),
        "speed-up": f"{speed_up(cost, entries['unfused'].cost):.2f}×",
        "kernels": f"{len(cost.kernels):,}",
        "moved": bytes_text(cost.bytes_moved),
        "reloads": f"{entry.reloads:,}",
        "peak fast": bytes_text(cost.peak_fast_bytes),
        "fits": "yes" if cost.feasible else "no",
        "ran in": "" if seconds is None else f"{seconds * 1000:,.0f} ms",
    }


def standing_html(entries: Mapping[str, Entry], active: Entry) -> str:
    """A bar for each schedule, fastest first. The classes are styled by the page."""
    slowest = max(entry.cost.latency for entry in entries.values()) or 1
    lines = []
    for name in ranked(entries):
        cost, row = entries[name].cost, comparison_row(name, entries)
        classes = "fv-standing-row" + " active" * (entries[name] is active) + " over" * (not cost.feasible)
        lines.append(
            f'<div class="{classes}" title="{row["latency"]}, {row["kernels"]} kernels">'
            f'<span>{escape(name)}</span><i style="width:{cost.latency / slowest:.1%}"></i>'
            f"<span>{row['speed-up'] if cost.feasible else 'no fit'}</span></div>"
        )
    return f'<div class="fv-standing">{"".join(lines)}</div>'


def comparison_html(entries: Mapping[str, Entry], active: Entry) -> str:
    rows = [comparison_row(name, entries) for name in ranked(entries)]
    return table_html(rows, [entries[row["schedule"]] is active for row in rows].index(True))


def table_html(rows: list[dict[str, str]], bold: int | None = None) -> str:
    head = "".join(f"<th>{escape(title.capitalize())}</th>" for title in rows[0])
    body = "".join(
        f'<tr class="{"active" * (index == bold)}">{"".join(f"<td>{escape(cell)}</td>" for cell in row.values())}</tr>'
        for index, row in enumerate(rows)
    )
    return f'<div class="fv-table"><table><tr>{head}</tr>{body}</table></div>'


def statistics_text(statistics: Mapping[str, Any]) -> str:
    wording = {
        "success_rate": lambda value: f"{value:.0%}",
        "mean_speedup": _ratio,
        "bytes_saved": bytes_text,
        "seconds": lambda value: f"{value:.3f}",
    }
    figures = {name: value for name, value in statistics.items() if not isinstance(value, Mapping)}
    text = ", ".join(
        f"{name.replace('_', ' ')} {wording.get(name, str)(value)}" for name, value in figures.items()
    )
    return f"Fuser: {text}."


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


def _ratio(value: float | None) -> str:
    return "–" if value is None else f"{value:.2f}×"
