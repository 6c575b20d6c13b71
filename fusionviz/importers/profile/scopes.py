"""Names the scope of each call, by which the graph is folded."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from fusionviz.importers.profile.events import ModuleCall, TracedCall
from fusionviz.ir.op import BACKWARD

_MOST_LOOSE = 3
"""More calls in a row than this outside any module get a scope of their own."""


def scopes_of(calls: Sequence[TracedCall]) -> list[str]:
    paths, forward, scopes = _module_paths(calls), dict[int, str](), []
    for call in calls:
        own = paths[call.module]
        if step := call.backward_step:
            own = own if call.module else forward.get(step.details.get("Sequence number", -1), "")
            scopes.append(f"{BACKWARD}/{own}".removesuffix("/"))
        else:
            forward |= dict.fromkeys(call.sequence_numbers(), own)
            scopes.append(own)
    roots = [each for each in paths if each and each.parent is None]
    passes = roots if len({each.name for each in roots}) == 1 < len(roots) else []
    is_loose = [bool(roots) and not (call.module or call.backward_step) for call in calls]
    for _, run in filter(lambda each: each[0], groupby(range(len(calls)), is_loose.__getitem__)):
        places = list(run)
        before = scopes[places[0] - 1].partition("/")[0] if places[0] else None
        for at in places:
            if passes:  # Each pass through a model has its own copies and so on, and they fold with it.
                time = calls[at].start
                nearest = min(passes, key=lambda each: min(abs(each.start - time), abs(each.end - time)))
                scopes[at] = f"{paths[nearest]}/{'before' if time < nearest.start else 'after'}"
            elif len(places) > _MOST_LOOSE:
                scopes[at] = "before" if before is None else f"after {before}".strip()
    return scopes


def _module_paths(calls: Sequence[TracedCall]) -> dict[ModuleCall | None, str]:
    """A module goes by its class, with a number if its parent calls several of that class."""
    modules = dict.fromkeys(each for call in calls if call.module for each in call.module.lineage())
    kinds = {each: (each.parent, re.sub(r"_\d+$", "", each.name).replace("/", " ")) for each in modules}
    totals, seen = Counter(kinds.values()), Counter[object]()
    has_one_root = sum(each.parent is None for each in modules) == 1
    paths: dict[ModuleCall | None, str] = {None: ""}
    for module, kind in kinds.items():
        name = f"{kind[1]}.{seen[kind]}" if totals[kind] > 1 else kind[1]
        seen[kind] += 1
        is_root = has_one_root and module.parent is None
        paths[module] = "" if is_root else f"{paths[module.parent]}/{name}".removeprefix("/")
    return paths
