"""Words and figures for a graph that came from a profile."""

import re
from typing import NamedTuple

from fusionviz.analysis.comparison import Entry
from fusionviz.analysis.measured import likely_reason, slowness
from fusionviz.ir.profile import ProfiledStep
from fusionviz.render.graph.titles import ops_title
from fusionviz.render.units import percent_text, seconds_text, time_text


class SlowGroup(NamedTuple):
    """Kernels that ran far more slowly than they could, and differ only in their layer."""

    kernel: int
    """The index of the one which lost most."""
    title: str
    repeats: int
    lost: float
    reason: str


def slow_groups(entry: Entry, most: int) -> list[SlowGroup]:
    """Those that lost the most time in all come first."""
    graph, hardware, kernels = entry.flow.graph, entry.cost.hardware, entry.cost.kernels
    groups: dict[object, dict[int, float]] = {}
    for index, kernel in enumerate(kernels if entry.has_measured_times else ()):
        if slow := slowness(graph, hardware, kernel):
            key = re.sub(r"[\d_]", "", kernel.ops[-1]), kernel.extents
            groups.setdefault(key, {})[index] = slow.lost
    found = []
    for losses in sorted(groups.values(), key=lambda each: -sum(each.values()))[:most]:
        kernel = kernels[index := max(losses, key=losses.__getitem__)]
        title, reason = ops_title(graph, kernel.ops), likely_reason(graph, hardware, kernel)
        found.append(SlowGroup(index, title, len(losses), sum(losses.values()), reason))
    return found


def time_word(entry: Entry) -> str:
    """What the sum of a schedule's expected latencies is called."""
    return "measured" if entry.is_as_run else "expected"


def profile_sentences(entry: Entry) -> list[str]:
    """What was measured and how far the graph can be trusted. There are none for any other graph."""
    if (profile := entry.flow.graph.profile) is None:
        return []
    ran = f"{profile.step or 'The step'} on {profile.device}"
    times = f"{ran} took {seconds_text(profile.span_seconds)}. {_busy_sentence(profile)}"
    if not entry.has_measured_times:
        use = f"Its times stand beside the prices only on {profile.hardware}, in the types that it ran in."
    elif entry.is_as_run:
        use = ""
    else:
        expected = time_text(entry.expected_latency, entry.cost.hardware)
        use = f"With the prices of the edited kernels in place of their times, expect {expected}."
    edges = (
        "The edges are exact, from the execution trace."
        if profile.exact_edges
        else "The edges are inferred from shapes and order, so a few may be wrong."
    )
    return [f"{times} {use}".strip(), edges]


def _busy_sentence(profile: ProfiledStep) -> str:
    share = percent_text(profile.idle_seconds / (profile.span_seconds or 1))
    text = (
        f"Its kernels ran for {seconds_text(profile.seconds)}, "
        f"and the device was idle for {seconds_text(profile.idle_seconds)} ({share})."
    )
    overlap = profile.seconds + profile.idle_seconds - profile.span_seconds
    if overlap > 0.005 * profile.span_seconds:
        text += f" Kernels on different streams overlapped by {seconds_text(overlap)}."
    if 2 * profile.idle_seconds > profile.span_seconds:
        text += " It mostly waited for the host, which the profiler slows down. A CUDA graph would help."
    return text
