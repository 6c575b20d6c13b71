"""The single edits that save most."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import combinations, pairwise
from typing import NamedTuple

from fusionviz import edits
from fusionviz.analysis.comparison import Entry
from fusionviz.cost.protocol import CostModel
from fusionviz.cost.results import ScheduleCost
from fusionviz.edits import Passage
from fusionviz.ir.errors import FusionvizError
from fusionviz.ir.schedule import Schedule, kernel_label
from fusionviz.search.budget import Budget, SpentError
from fusionviz.search.pricer import TOLERANCE

_SHOWN = 3
_MOST_KERNELS_FOR_ALL_PAIRS = 20
_VERBS = {Passage.SPILL: "Spill", Passage.RETAIN: "Retain", Passage.RECOMPUTE: "Recompute"}


class _Edit(NamedTuple):
    label: str
    kernels: tuple[int, ...]
    make: Callable[[], Schedule]
    tensor: str = ""


@dataclass(frozen=True)
class Suggestion:
    label: str
    """With `{}` where the tensor's name goes."""
    tensor: str
    ops: tuple[str, ...]
    schedule: Schedule
    cost: ScheduleCost
    saving: float
    """In cycles. Below zero only for an edit that brings the schedule nearer to fitting."""


@dataclass(frozen=True)
class Advice:
    suggestions: tuple[Suggestion, ...]
    tried: int
    possible: int


def suggest(model: CostModel, entry: Entry, seconds: float) -> Advice:
    """Tries the edits on the most wasteful kernels first, and as many as the time allows."""
    now, budget = entry.cost, Budget(seconds)
    waste = [
        kernel.latency - model.kernel_floor(model.graph.in_order(kernel.ops)).compute_time
        for kernel in now.kernels
    ]
    possible = sorted(
        _edits(model, entry),
        key=lambda edit: (
            all(now.kernels[at].fits for at in edit.kernels),
            -sum(waste[at] for at in edit.kernels),
        ),
    )
    found: dict[object, Suggestion] = {}
    tried = 0
    with suppress(SpentError), model.watched(budget.check):
        for label, kernels, make, tensor in possible:
            budget.check()
            with suppress(FusionvizError):
                schedule = make()
                edits.check_locks(entry.schedule, schedule, whole=True)
                cost = model.price(schedule)
                if (_excess(cost), cost.latency) < (_excess(now), now.latency * (1 - TOLERANCE)):
                    ops = tuple(name for at in kernels for name in now.kernels[at].ops)
                    # Recomputing for the only reader is grouping by another name.
                    outcome = frozenset((each.ops, each.tile, each.resident) for each in cost.kernels)
                    found.setdefault(
                        outcome, Suggestion(label, tensor, ops, schedule, cost, now.latency - cost.latency)
                    )
            tried += 1
    best = sorted(found.values(), key=lambda each: (_excess(each.cost), each.cost.latency))
    return Advice(tuple(best[:_SHOWN]), tried, len(possible))


def _excess(cost: ScheduleCost) -> int:
    return sum(kernel.excess_bytes for kernel in cost.kernels)


def _edits(model: CostModel, entry: Entry) -> Iterator[_Edit]:
    flow, schedule = entry.flow, entry.schedule
    for first, second in sorted(_pairs(entry)):
        label = f"Group {kernel_label(first)} and {kernel_label(second)}"
        yield _Edit(label, (first, second), partial(edits.group, model, schedule, (first, second)))
    for index, kernel in enumerate(schedule.kernels):
        label, here = kernel_label(index), (index,)
        for tensor in dict.fromkeys(source for name in kernel.ops for source in model.graph.op[name].inputs):
            now, home = edits.passage(flow, tensor, index), flow.home.get(tensor)
            if home is None and flow.readers.get(flow.storage(tensor), here)[0] == index:
                continue
            for way, verb in _VERBS.items():
                if way is not now and not (
                    way is Passage.RECOMPUTE and (now is Passage.FUSED or home is None)
                ):
                    involved = here if home is None or home == index else (home, index)
                    route = partial(edits.route, model, schedule, tensor, index, way)
                    yield _Edit(f"{verb} {{}} for {label}", involved, route, tensor)
        if len(kernel.ops) > 1:
            yield _Edit(f"Ungroup {label}", here, partial(edits.ungroup, model, schedule, here))
        if kernel.tile is not None:
            yield _Edit(
                f"Give {label} the best tile",
                here,
                partial(edits.set_tile, model, schedule, here, None, None),
            )
        if index and (entry.cost.kernels[index].resident or entry.cost.kernels[index - 1].resident):
            move = partial(edits.move, model, schedule, index, later=False)
            yield _Edit(f"Run {label} earlier", (index - 1, index), move)


def _pairs(entry: Entry) -> set[tuple[int, int]]:
    """In a long schedule: producer and reader, two readers of one tensor, and neighbours."""
    flow, places = entry.flow, range(len(entry.cost.kernels))
    if len(places) <= _MOST_KERNELS_FOR_ALL_PAIRS:
        return set(combinations(places, 2))
    pairs = {
        (flow.home[name], at) for at in places for name in flow.boundaries[at].reads if name in flow.home
    }
    pairs.update(pairwise(places), *map(pairwise, flow.readers.values()))
    return {(first, second) for first, second in pairs if first != second}
