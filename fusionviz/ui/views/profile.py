"""What the panels add for a graph that came from a profile."""

import htpy as h

from fusionviz.analysis.measured import likely_reason, measured_kernel, slowness
from fusionviz.render.explore.profile import profile_sentences, slow_groups
from fusionviz.render.units import seconds_text, time_text, times_text
from fusionviz.ui.elements import button, hint, send
from fusionviz.workspace.tab import Tab

_MOST_SLOW_GROUPS = 3
_MOST_LAUNCHED = 8


def profile_section(tab: Tab) -> h.Node:
    sentences = profile_sentences(tab.state.entry)
    return bool(sentences) and h.section(data_section="profile")[h.h2["The profile"], map(hint, sentences)]


def slow_kernels(tab: Tab) -> h.Node:
    groups = tab.memo("slow-kernels", tab.state, lambda: slow_groups(tab.state.entry, _MOST_SLOW_GROUPS))
    rows = [
        button(
            [
                h.span(".fv-grow")[
                    h.strong[each.title, each.repeats > 1 and f" × {each.repeats:,}"], h.small[each.reason]
                ],
                h.strong(title="The time lost")[time_text(each.lost, tab.state.cost.hardware)],
            ],
            send("show-kernel", index=each.kernel),
            "fv-option",
        )
        for each in groups
    ]
    return bool(rows) and h.section(data_section="slow")[h.h2["Far slower than they could be"], rows]


def measured_time(tab: Tab, index: int) -> h.Node:
    """For the inspector: the kernel's time beside its price, and what the call launched."""
    graph, entry = tab.graph, tab.state.entry
    kernel, hardware = entry.cost.kernels[index], entry.cost.hardware
    if not (entry.has_measured_times and kernel.latency):
        return None
    if (measured := measured_kernel(graph, kernel)) is None:
        return hint("This kernel is not as it ran, so it has only a price.")
    slow = slowness(graph, hardware, kernel)
    price = "" if kernel.time.is_measured else f", against a price of {time_text(kernel.latency, hardware)}"
    rows = (
        h.div(".fv-line.fv-faint", title=name)[h.span(".fv-grow")[name], seconds_text(seconds)]
        for name, seconds in measured.launched[:_MOST_LAUNCHED]
    )
    return h.div(".fv-measured", data_measured=repr(measured.seconds))[
        h.p[
            f"{measured.call} took ",
            h.strong[time_text(entry.expected_latencies[index], hardware)],
            f"{price}.",
            bool(measured.idle_seconds)
            and f" Before it, the device was idle for {seconds_text(measured.idle_seconds)}.",
        ],
        slow
        and h.p(".bad")[
            f"That is {times_text(slow.ratio)} the {time_text(slow.good, hardware)} of a good kernel. ",
            likely_reason(graph, hardware, kernel),
        ],
        rows,
        len(measured.launched) > _MOST_LAUNCHED and hint(f"It launched {len(measured.launched):,} in all."),
    ]
