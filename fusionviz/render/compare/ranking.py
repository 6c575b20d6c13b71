"""The user's schedules beside the fusers': bars, a table, and a fuser's statistics."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape
from typing import Any

from fusionviz.analysis.comparison import Entry, ranked, speed_up
from fusionviz.fusers.fuser import Decision
from fusionviz.render.units import bytes_text, sentence, short_name, time_text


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


def bound_text(entry: Entry) -> str:
    """How far a search's result is from the best possible; nothing for any other schedule."""
    if entry.fusion is None or entry.fusion.lower_bound is None or not entry.cost.feasible:
        return ""
    if entry.fusion.optimal:
        return "Proved optimal."
    bound = f"No schedule can beat {time_text(entry.fusion.lower_bound, entry.cost.hardware)}"
    return (
        f"{bound}." if entry.bound_gap is None else f"{bound}, and this is {entry.bound_gap:.1%} above that."
    )


def standing_html(entries: Mapping[str, Entry], active: Entry) -> str:
    """A bar for each schedule, fastest first. The classes are styled by the page."""
    lines = []
    for name in ranked(entries):
        row, fits = comparison_row(name, entries), entries[name].cost.feasible
        lines.append(
            f'<div class="fv-standing-row {_classes(entries[name], active)}" title="{row["latency"]}">'
            f"<span>{escape(name)}</span><span>{_bar(entries, name)}</span>"
            f"<span>{row['speed-up'] if fits else 'no fit'}</span>"
            f"{_continue_button(entries, name, active)}</div>"
        )
    return f'<div class="fv-standing">{"".join(lines)}</div>'


def comparison_html(entries: Mapping[str, Entry], active: Entry) -> str:
    """The whole comparison as a table, with the bars beside it."""
    rows = []
    for name in ranked(entries):
        schedule, *figures = comparison_row(name, entries).values()
        rows.append(
            f'<tr class="{_classes(entries[name], active)}">{_cells([schedule])}'
            f'<td class="fv-chart">{_bar(entries, name)}</td>{_cells(figures)}'
            f"<td>{_continue_button(entries, name, active)}</td></tr>"
        )
    first, *titles = comparison_row("unfused", entries)
    return _table([first, "", *titles, ""], rows)


def table_html(rows: Sequence[Mapping[str, str]], bold: int | None = None) -> str:
    lines = [
        f'<tr class="{"active" * (at == bold)}">{_cells(row.values())}</tr>' for at, row in enumerate(rows)
    ]
    return _table(rows[0], lines)


def _table(titles: Iterable[str], rows: Iterable[str]) -> str:
    head = "".join(f"<th>{escape(title[:1].upper() + title[1:])}</th>" for title in titles)
    return f'<div class="fv-table"><table><tr>{head}</tr>{"".join(rows)}</table></div>'


def _cells(texts: Iterable[str]) -> str:
    return "".join(f"<td>{escape(text)}</td>" for text in texts)


def _classes(entry: Entry, active: Entry) -> str:
    return "active" * (entry is active) + " over" * (not entry.cost.feasible)


def _bar(entries: Mapping[str, Entry], name: str) -> str:
    slowest = max(entry.cost.latency for entry in entries.values()) or 1
    return f'<i class="fv-bar" style="width:{entries[name].cost.latency / slowest:.1%}"></i>'


def _continue_button(entries: Mapping[str, Entry], name: str, active: Entry) -> str:
    if entries[name] is active:
        return ""
    send = escape(json.dumps({"command": "continue", "options": {"source": name}}))
    return f'<button data-send="{send}" aria-label="Continue from {escape(name)}">Continue</button>'


def decision_rows(decisions: Sequence[Decision], places: Iterable[int]) -> list[dict[str, str]]:
    def some(ops: Sequence[str]) -> str:
        return ", ".join(short_name(name, 14) for name in ops[-2:]) + f" and {len(ops) - 2} more" * (
            len(ops) > 2
        )

    return [
        {
            "step": f"{place + 1:,}",
            "ops": " + ".join(some(ops) for ops in (decisions[place].left, decisions[place].right) if ops),
            "fused": {True: "yes", False: "no", None: ""}[decisions[place].taken],
            "why": decisions[place].reason,
        }
        for place in places
    ]


def statistics_text(statistics: Mapping[str, Any]) -> str:
    wording: dict[str, Callable[[Any], str]] = {
        "success_rate": lambda value: f"{value:.0%}",
        "mean_speedup": _ratio,
        "bytes_saved": bytes_text,
        "iterations": lambda value: f"{value:,}",
        "seconds": lambda value: f"{value:.3f}",
    }
    figures = {name: value for name, value in statistics.items() if isinstance(value, int | float | str)}
    text = ", ".join(
        f"{name.replace('_', ' ')} {wording.get(name, str)(value)}" for name, value in figures.items()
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


def _ratio(value: float | None) -> str:
    return "–" if value is None else f"{value:.2f}×"
