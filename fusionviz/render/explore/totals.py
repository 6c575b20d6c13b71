"""The figures above the graph, each with what the last edit changed."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fusionviz.analysis.accuracy import ExpectedError, is_tie, was_measured
from fusionviz.analysis.comparison import Entry, baseline_of, ranked, speed_up
from fusionviz.analysis.measured import expected_latencies
from fusionviz.analysis.training import kept_bytes
from fusionviz.cost.results import ScheduleCost
from fusionviz.episode import Episode
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.render.compare.ranking import bound_text, free_text, speed_up_text
from fusionviz.render.explore.profile import profile_sentences
from fusionviz.render.hardware.accuracy import error_sentence, lower_bound_sentence, margin_text, total_text
from fusionviz.render.units import bytes_text, count_text, seconds_text, signed, time_text

_LEVEL = 5e-4
"""Two latencies that differ by less than this share are shown as level."""


class Total(NamedTuple):
    key: str
    value: str
    label: str
    change: str = ""
    tone: str = ""
    """Whether the change is "good" or "bad", if it is either."""
    tooltip: str = ""
    alarm: str = ""


def schedule_totals(
    entry: Entry, before: ScheduleCost | None, fusers: dict[str, Entry], pending: int
) -> list[Total]:
    """`before` is the cost before the last change. `pending` counts the fusers that have yet to finish."""
    cost = entry.cost
    hardware, before = cost.hardware, before or cost
    # Cycles of two clocks do not compare, so the earlier latency is converted to the present clock.
    clocks = hardware.clock_hz, before.hardware.clock_hz
    earlier = before.latency * clocks[0] / clocks[1] if clocks[0] and clocks[1] else before.latency
    if (clocks[0] is None) != (clocks[1] is None):
        earlier = cost.latency
    if not (cost.feasible and before.feasible):
        earlier = cost.latency
    device, lower_bound = _device_text(hardware, entry.expected_error), lower_bound_sentence(entry.flow.graph)
    device += "" if cost.feasible else ", if it did fit"
    where = "peak in a core" if hardware.cores > 1 else "peak fast memory"
    return [
        Total(
            "latency",
            total_text(entry.flow.graph, cost),
            f"a lower bound {device}" if lower_bound else device,
            *_change(cost.latency, earlier, lambda cycles: time_text(cycles, hardware)),
            tooltip=lower_bound or error_sentence(entry.expected_error, hardware),
        ),
        _speed_up_total(entry, fusers),
        gap_total(entry, fusers, pending),
        Total(
            "kernels",
            f"{len(cost.kernels):,}",
            ", ".join(filter(None, ("kernel" if len(cost.kernels) == 1 else "kernels", free_text(cost)))),
            _change(len(cost.kernels), len(before.kernels), "{:,.0f}".format)[0],
            tooltip="A free kernel only reshapes a tensor, and launches nothing.",
        ),
        Total(
            "moved",
            bytes_text(cost.bytes_moved),
            "moved",
            *_change(cost.bytes_moved, before.bytes_moved, bytes_text),
        ),
        Total(
            "peak",
            bytes_text(cost.peak_fast_bytes),
            f"{where}, of {bytes_text(hardware.core_capacity)}",
            alarm="" if cost.feasible else "does not fit",
        ),
    ]


def _speed_up_total(entry: Entry, fusers: dict[str, Entry]) -> Total:
    cost, baseline = entry.cost, fusers[against := baseline_of(entry.flow.graph)].cost
    if not (cost.feasible and baseline.feasible and speed_up(cost, baseline) < 0.995):
        return Total("speed-up", speed_up_text(cost, baseline), f"over {against}")
    ratio = speed_up_text(baseline, cost)
    if against == "eager" and entry.is_unfused:
        return Total("speed-up", f"{ratio} slower", "than eager, with nothing fused yet")
    return Total("speed-up", ratio, f"than {against}", alarm="slower")


def has_same_sizes(graph: Graph, other: Graph) -> bool:
    """Whether two graphs do the same work, so that a change from one to the other is a gain or a loss."""
    first, second = graph.original or graph, other.original or other
    return first is second or (
        first.macs == second.macs
        and [each.shape for each in first.inputs] == [each.shape for each in second.inputs]
    )


def profile_totals(entry: Entry, before: Entry | None, usual: Sequence[Total]) -> list[Total]:
    """For a profile on its own device: the time that was measured, less what edits gain, beside the price."""
    profile, hardware = entry.flow.graph.profile, entry.cost.hardware
    assert profile is not None
    is_comparable = before and before.flow.graph is entry.flow.graph and before.has_measured_times
    earlier = (before if before and is_comparable else entry).expected_latency
    as_run = sum(hardware.measured_cycles(each.seconds) for each in profile.kernels)
    by_key, (times, edges) = {each.key: each for each in usual}, profile_sentences(entry)
    return [
        Total(
            "measured",
            time_text(entry.expected_latency, hardware),
            "measured" if entry.is_as_run else f"expected, of {time_text(as_run, hardware)} measured",
            *_change(entry.expected_latency, earlier, lambda cycles: time_text(cycles, hardware)),
            tooltip=times,
        ),
        by_key["latency"]._replace(label=f"predicted {by_key['latency'].label}", change=""),
        Total(
            "idle",
            seconds_text(profile.idle_seconds),
            f"idle, of {seconds_text(profile.span_seconds)}",
            tooltip=times,
        ),
        by_key["kernels"],
        by_key["peak"],
        Total("edges", "exact" if profile.exact_edges else "inferred", "edges", tooltip=edges),
    ]


def kept_total(entry: Entry, before: Entry | None) -> Total:
    """For a training step, the activations that are kept for the backward pass."""
    now, earlier = (kept_bytes(each.flow, each.cost) for each in (entry, before or entry))
    return Total("kept", bytes_text(now), "kept for backward", *_change(now, earlier, bytes_text))


def _device_text(hardware: Hardware, error: ExpectedError | None) -> str:
    text = "on a custom device" if hardware.name == "custom" else f"on {hardware.title}"
    if was_measured(hardware):
        return f"{margin_text(error)} {text}".strip()
    return f"{text}, never measured" if hardware.clock_hz else text


def gap_total(entry: Entry, fusers: dict[str, Entry], pending: int) -> Total:
    """The gap to the best fuser. It has no figure while any fuser runs, since that one may be the best."""
    if pending:
        return Total("gap", "…", f"waiting for {count_text(pending, 'fuser')}")
    cost, best = entry.cost, fusers[name := ranked(fusers)[0]]
    if not (cost.feasible and best.cost.feasible):
        return Total("gap", "–", "no fuser's schedule fits" if cost.feasible else "no rank until it fits")
    gap = speed_up(best.cost, cost) - 1
    if abs(gap) < _LEVEL:
        value = "level"
    elif is_tie(entry.flow.graph, cost, best.cost):
        value = "a tie"
    elif gap >= 1:
        value = f"{gap + 1:.2f}× slower"
    else:
        value = f"{abs(gap):.1%} {'slower' if gap > 0 else 'faster'}"
    is_optimal = any(each.fusion and each.fusion.optimal for each in fusers.values())
    stopped = ", stopped" if best.was_stopped else ""
    rival = "the optimum" if is_optimal else f"the best fuser ({name}{stopped})"
    tooltip = bound_text(fusers["search"]) if "search" in fusers else ""
    if value == "a tie":
        tooltip = f"They differ by {abs(gap):.1%}, which is less than the model can tell. {tooltip}"
    word = "with" if value in {"level", "a tie"} else "than"
    return Total("gap", value, f"{word} {rival}", tooltip=tooltip.strip())


def step_totals(episode: Episode) -> list[Total]:
    seen, hardware = episode.observation, episode.hardware
    place = "the cache" if hardware.cache_capacity else "fast memory"
    return [
        Total("latency", time_text(seen.latency, hardware), "so far"),
        Total("step", f"{len(episode.actions):,} of {len(episode.order):,}", "ops placed"),
        Total("score", "at the end" if seen.score is None else f"{seen.score:.2f}", "score against greedy"),
        Total("launches", f"{seen.launches:,}", "launches"),
        Total("reloads", f"{seen.reloads:,}", "reloads"),
        Total(
            "held",
            bytes_text(sum(seen.resident.values())),
            f"held in {place}, of {bytes_text(hardware.retention_capacity)}",
        ),
    ]


def change_text(cost: ScheduleCost, before: Entry) -> str:
    """What an edit would do to the latency, or that its result would not fit."""
    if not cost.feasible:
        return "does not fit"
    if not before.cost.feasible:
        return "then it fits"
    latency = sum(expected_latencies(before.flow.graph, cost.hardware, cost.kernels))
    return _change(latency, before.expected_latency, lambda cycles: time_text(cycles, cost.hardware))[0]


def _change(now: float, before: float, wording: Callable[[float], str]) -> tuple[str, str]:
    """The change in a figure for which less is better, and its tone."""
    if abs(change := now - before) <= 1e-9 * abs(now):
        return "", ""
    return signed(wording(abs(change)), change), "good" if change < 0 else "bad"
