"""The buttons that float beside the selection. Only those that can act on it are shown."""

import htpy as h

from fusionviz.edits import broken_lock
from fusionviz.render.explore.totals import change_text
from fusionviz.ui.elements import button, key_hint, send
from fusionviz.workspace.tab import Tab

_MEANINGS = {
    "Group": "Fuse the selected ops' kernels into one",
    "Ungroup": "Give each op a kernel of its own",
    "Split off": "Take the selected ops out of their kernel",
    "Retain": "Keep the result in fast memory until it is read",
    "Release": "Send the result through slow memory again",
    "Recompute": "Compute the first selected op again in the kernels that read it",
    "Earlier": "Run the kernel one place earlier",
    "Later": "Run the kernel one place later",
    "Lock": "Improve and the next steps leave a locked kernel as it is",
    "Unlock": "Let Improve and the next steps change the kernel",
}


def actions(tab: Tab) -> h.Node:
    indices, ops, flow = tab.selected_kernels(), tab.selection.ops, tab.state.flow
    if not indices or tab.choices.query:
        return None
    if tab.selection.tensor is not None:
        return _route_actions(tab)
    kernels, is_one = [flow.kernels[index] for index in indices], len(indices) == 1
    outputs = [(at, name) for at in indices for name in flow.kernels[at].ops if flow.is_read_after(at, name)]
    outputs = [(at, name) for at, name in outputs if name in ops] or outputs
    is_retained = all(flow.live_range_at(at, name) for at, name in outputs)
    first = min(ops, key=tab.graph.position.__getitem__)
    has_far_reader = any(flow.home[reader] != flow.home[first] for reader in tab.graph.readers[first])
    is_locked = all(kernel.locked for kernel in kernels)
    offered = {
        ("Group", "group", "G"): not is_one,
        ("Ungroup", "ungroup", "U"): any(len(kernel.ops) > 1 for kernel in kernels),
        ("Split off", "split", "S"): is_one and len(ops) < len(kernels[0].ops),
        ("Release" if is_retained else "Retain", "retain", "R"): bool(outputs),
        ("Recompute", "copy", "C"): has_far_reader and len(ops) <= 2,
        ("Earlier", "earlier", "["): is_one and _may_swap(tab, indices[0] - 1),
        ("Later", "later", "]"): is_one and _may_swap(tab, indices[0]),
        ("Unlock" if is_locked else "Lock", "lock", "L"): True,
    }
    return [
        button(
            [h.span[label], key_hint(key)],
            send(command),
            "fv-primary" if command == "group" else "",
            title=_MEANINGS[label],
        )
        for (label, command, key), applies in offered.items()
        if applies
    ]


def _route_actions(tab: Tab) -> h.Node:
    """The ways for the selected edge's tensor other than the present one, each with what it would change."""
    now, lesson = tab.state.entry, tab.state.bench.lesson
    return [
        button(
            [h.span[way.capitalize()], h.span[change_text(cost, now)]],
            send("choose-route", way=way),
            aria_label=way.capitalize(),
        )
        for way, (schedule, cost, _) in tab.route_choices().items()
        if schedule and cost and schedule != now.schedule and (lesson is None or lesson.allows(schedule))
        if broken_lock(now.schedule, schedule) is None
    ]


def _may_swap(tab: Tab, index: int) -> bool:
    """Whether the kernel after the one at `index` reads none of its results."""
    flow = tab.state.flow
    if not 0 <= index < len(flow.kernels) - 1:
        return False
    return all(flow.home.get(name) != index for name in flow.boundaries[index + 1].reads)
