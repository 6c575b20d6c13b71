"""Which loads a shared cache serves.

A loop that does not move a region asks for the same data at each of its steps. The cache has as much of that
data as it has room for, of all that the loop reads again in this way.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fusionviz.cost.lanes import Num, least
from fusionviz.cost.regions import Key, Region


class Load(NamedTuple):
    """One way of reading a tensor from outside a kernel, over all its refills."""

    tensor: int
    region: Region
    nbytes: Num
    loop: int


def misses(loads: Sequence[Load], sizes: Mapping[int, int], room: int) -> list[Num]:
    """For each load, the bytes that come from slow memory."""
    passes = [_passes(load) for load in loads]
    spans: dict[Key, Num] = {}
    for _, repeats in passes:
        for key, (_, span) in repeats.items():
            spans[key] = spans.get(key, 0) + span

    unread: dict[int, Num] = dict(sizes)
    missed = []
    for load, (once, repeats) in zip(loads, passes, strict=True):
        times: Num = 1
        for key, (steps, _) in repeats.items():
            times = times * (steps - (steps - 1) * least(room / (spans[key] + 1e-9), 1))
        # Halos and other ways of reading overlap what was read just before.
        first = least(once, unread[load.tensor])
        unread[load.tensor] = unread[load.tensor] - first
        missed.append(first + once * (times - 1))
    return missed


def _passes(load: Load) -> tuple[Num, dict[Key, tuple[Num, Num]]]:
    """The bytes without repeats; and for each loop that repeats, its steps and the bytes in one."""
    moving = {key for span in load.region.spans for key, _ in span.terms}
    once = load.nbytes
    for key, counter in load.region.nest.items():
        once = once if key in moving else once / counter.steps
    span, repeats = once, {}
    for key, counter in load.region.nest.items():
        if key in moving:
            span = span / counter.steps
        else:
            repeats[key] = counter.steps, span
    return once, repeats
