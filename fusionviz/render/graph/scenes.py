"""What the canvas shows in place of the editor: two schedules, a replay, or a schedule in the making."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fusionviz.analysis.comparison import Entry
from fusionviz.analysis.difference import Part, differences
from fusionviz.analysis.replay import groups_after
from fusionviz.edits import kernels_of
from fusionviz.episode import Episode
from fusionviz.fusers.fuser import Decision
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import kernel_label
from fusionviz.render.graph.marks import Marks
from fusionviz.render.units import bytes_text, count_text, short_name, signed, time_text

_MOST_ROWS = 60


def pair_scene(sides: Sequence[tuple[str, Entry]], active: Entry, selected: Sequence[str]) -> dict[str, Any]:
    """Ops on which the two agree are faded, and each part that differs bears its share of the gap."""
    (left_name, left), (right_name, right) = sides
    graph, hardware, parts = left.flow.graph, left.cost.hardware, differences(left, right)
    differing = {name for part in parts for name in part.ops}
    faded = graph.op.keys() - differing
    notes = {part.ops[-1]: _gap_text(part.gap, hardware) for part in parts if part.gap}
    panes = [
        {
            "title": f"{name}: {time_text(entry.cost.latency, hardware)}",
            "marks": Marks.of(entry, faded=faded, notes=notes if entry is left else {}),
        }
        for name, entry in sides
    ]
    rows = [_part_row(part, hardware) for part in parts[:_MOST_ROWS]]
    if rest := parts[_MOST_ROWS:]:
        gap = sum(part.gap for part in rest)
        rows.append({"label": count_text(len(rest), "smaller part"), "figure": _gap_text(gap, hardware)})
    buttons = [
        {
            "label": f"Adopt {kernel_label(index)} of {name}",
            "command": "adopt",
            "options": {"source": name, "kernel": index},
        }
        for name, entry in sides
        if entry is not active and selected
        for index in kernels_of(entry.schedule, selected)[:3]
    ]
    hint = "The parts below add up to that. Click one to find it, or click an op to adopt its kernel."
    panel = {
        "type": "list",
        "title": f"{left_name} against {right_name}",
        "figure": _gap_text(left.cost.latency - right.cost.latency, hardware),
        "lines": [hint if parts else "The two schedules are the same."],
        "buttons": buttons,
        "rows": rows,
    }
    return {"panes": panes, "panel": panel}


def _gap_text(cycles: float, hardware: Hardware) -> str:
    return signed(time_text(abs(cycles), hardware), cycles) if cycles else "level"


def _part_row(part: Part, hardware: Hardware) -> dict[str, Any]:
    counts = f"{count_text(len(part.left), 'kernel')} against {len(part.right)}"
    return {
        "label": short_name(part.ops[0]) + (f" and {len(part.ops) - 1} more" if len(part.ops) > 1 else ""),
        "detail": counts if part.cause == "grouping" else f"another {part.cause}",
        "figure": _gap_text(part.gap, hardware),
        "cycles": part.gap,
        "tone": "bad" if part.gap > 0 else "good",
        "ops": part.ops,
    }


def replay_scene(name: str, entry: Entry, decisions: Sequence[Decision], played: int) -> dict[str, Any]:
    graph = entry.flow.graph
    marks = Marks.of(entry) if played == len(decisions) else Marks(groups_after(graph, decisions[:played]))
    panel: dict[str, Any] = {"type": "list", "title": name, "figure": f"{played:,} of {len(decisions):,}"}
    if not played:
        lines = [
            "Every op starts in a kernel of its own. Move the slider."
            if decisions
            else "It made no decisions."
        ]
        return {"panes": [{"marks": marks}], "panel": panel | {"lines": lines}}

    step = decisions[played - 1]
    ops = [op for op in step.left + step.right if op in graph.op]
    outcome = {True: "Fused: ", False: "Not fused: ", None: ""}[step.taken]
    lines = [f"{outcome}{step.reason}."]
    listed = ops
    if step.queue is not None:
        lines.append(f"In the queue: {count_text(len(step.queue), 'op')}.")
        listed = list(step.queue)
        seen = {op for earlier in decisions[:played] if earlier.taken is None for op in earlier.left}
        marks = replace(marks, faded=graph.op.keys() - seen, notes=dict.fromkeys(step.queue, "queued"))
    rows = [{"label": short_name(op, 34), "figure": graph.op[op].label, "ops": [op]} for op in listed]
    return {"panes": [{"marks": marks}], "panel": panel | {"lines": lines, "rows": rows}, "marked": ops}


def step_scene(episode: Episode, whole: Entry, dropped: int) -> dict[str, Any]:
    """`whole` is the episode's schedule, priced. `dropped` steps did not carry over to this hardware."""
    graph, seen, hardware = episode.graph, episode.observation, whole.cost.hardware
    to_come = episode.order[len(episode.actions) :]
    marks = Marks.of(whole, faded=set(to_come[1:]), notes=dict.fromkeys(to_come[:1], "next"))
    held = f"{bytes_text(sum(seen.resident.values()))} of {bytes_text(hardware.retention_capacity)}"
    figures = {
        "latency": ("Latency so far", time_text(seen.latency, hardware)),
        "score": ("Score against greedy", "at the end" if seen.score is None else f"{seen.score:.2f}"),
        "held": (f"Held in {'the cache' if hardware.cache_capacity else 'fast memory'}", held),
        "launches": ("Launches", f"{seen.launches:,}"),
        "reloads": ("Reloads", f"{seen.reloads:,}"),
        "step": ("Ops placed", f"{len(episode.actions):,} of {len(episode.order):,}"),
    }
    rows = [
        {
            "label": short_name(name, 30),
            "detail": f"{bytes_text(graph.tensor[name].nbytes)}, {_whereabouts(name, episode)}",
            "figure": f"{count_text(uses, 'use')} left",
            "tone": "good" if name in seen.resident else "",
        }
        for name, uses in sorted(seen.remaining_uses.items(), key=lambda item: item[0] not in seen.resident)
    ]
    if seen.next_op is None:
        title, line = "Done", "The score is greedy's latency ÷ yours, so above 1 is a win."
    else:
        title, line = f"Next: {short_name(seen.next_op, 30)}", "Tensors that are still needed:"
    lines = [] if seen.cost.feasible else ["A kernel does not fit in fast memory, so this scores 0."]
    if dropped:
        lines.append(
            f"The last {count_text(dropped, 'step')} could not be taken here. Undo brings them back."
        )
    return {
        "panes": [{"marks": marks}],
        "panel": {"type": "list", "title": title, "figure": "", "lines": [*lines, line], "rows": rows},
        "totals": [{"key": key, "label": label, "value": value} for key, (label, value) in figures.items()],
        "marked": to_come[:1],
    }


def _whereabouts(name: str, episode: Episode) -> str:
    if name in episode.observation.resident:
        return "in fast memory"
    return "from the open kernel" if name in episode.observation.open_kernel else "in slow memory"


def verdicts(fusers: Mapping[str, Entry], first: str, second: str) -> list[dict[str, Any]]:
    """What each fuser did with two ops, and why."""
    fusions = {name: entry.fusion for name, entry in fusers.items() if entry.fusion}
    return [{"fuser": name, **fusion.why(first, second)._asdict()} for name, fusion in fusions.items()]
