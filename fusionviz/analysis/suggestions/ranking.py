"""Prices the candidate edits, likeliest first, and turns the best of them into a few distinct steps."""

from bisect import insort
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import inf
from operator import attrgetter
from time import perf_counter
from typing import NamedTuple
from weakref import WeakKeyDictionary

from fusionviz import edits
from fusionviz.analysis.comparison import Entry
from fusionviz.analysis.measured import expected_latencies
from fusionviz.analysis.scopes import Scopes
from fusionviz.analysis.suggestions.candidates import CandidateEdit, Gain, KernelIndices, candidate_edits
from fusionviz.analysis.suggestions.titles import FUSE_ATTENTION, OpNames, module_name
from fusionviz.cost.protocol import CostModel
from fusionviz.cost.results import KernelCost, ScheduleCost
from fusionviz.edits.arrange import replace_kernels
from fusionviz.edits.grouping import merged_kernel
from fusionviz.edits.locks import pin_locked_tiles
from fusionviz.edits.repeats import renamed_kernel
from fusionviz.ir.errors import FusionvizError
from fusionviz.ir.schedule import Kernel, Schedule
from fusionviz.search.pricer import TOLERANCE

_SHOWN = 4
_PRICING_SHARE = 4
"""After partial advice, candidates are priced for at least so many times as long as that advice took."""
_NO_GAIN = Gain(0, 0)
_STEP_GAIN = attrgetter("gain")

_names: WeakKeyDictionary[CostModel, OpNames] = WeakKeyDictionary()
"""Pattern matching takes a while on a large graph, so it is done once for each model."""


@dataclass(frozen=True)
class Suggestion:
    """One step: an edit that is made in one or more places."""

    title: str
    where: str
    """The module that it changes, such as "layer.*/attention". Empty if no one module holds it."""
    repeats: int
    """In how many places the edit is made."""
    ops: tuple[str, ...]
    """The ops of the kernels that it changes, in all those places."""
    schedule: Schedule
    cost: ScheduleCost
    saving: float
    """The cycles by which `schedule` is faster. Negative only if it brings the kernels nearer to fitting."""


@dataclass(frozen=True)
class Advice:
    suggestions: tuple[Suggestion, ...]
    """The best first."""
    tried: int
    """How many distinct edits were priced, of the `possible` ones."""
    possible: int

    @property
    def is_complete(self) -> bool:
        return self.tried == self.possible

    def overlaps(self, place: int) -> bool:
        """Whether a step changes ops that a better one changes too, so that their savings do not add up."""
        own = set(self.suggestions[place].ops)
        return any(not own.isdisjoint(better.ops) for better in self.suggestions[:place])


def refined_advice(
    model: CostModel,
    entry: Entry,
    seconds: float,
    *,
    scopes: Scopes | None = None,
    allows: Callable[[Schedule], bool] | None = None,
) -> Iterator[Advice]:
    """The few steps that improve a schedule most: so far, about every `seconds`, and at last of all edits.

    The clock decides only when partial advice is given, so the last advice is the same on every machine.
    With `scopes`, a step is made in every place where it helps: in each repeated layer, and wherever else
    the same ops occur. A step is left out if `allows` returns False for its schedule.
    """
    if model not in _names:
        _names[model] = OpNames(model.graph)
    ranking = _Ranking(model, entry, candidate_edits(model, entry, _names[model]), scopes, allows)
    due = perf_counter() + seconds
    for candidate in ranking.by_promise:
        if (start := perf_counter()) > due:
            yield ranking.advice()
            due = perf_counter() + max(seconds, _PRICING_SHARE * (perf_counter() - start))
        model.checkpoint()
        ranking.price(candidate)
    yield ranking.advice()


def suggest(
    model: CostModel,
    entry: Entry,
    seconds: float = inf,
    *,
    scopes: Scopes | None = None,
    allows: Callable[[Schedule], bool] | None = None,
) -> Advice:
    """The advice that `refined_advice` has reached after `seconds`. By default it is complete."""
    return next(refined_advice(model, entry, seconds, scopes=scopes, allows=allows))


class _Proposal(NamedTuple):
    """Edits that have one title, in places that do not overlap."""

    parts: list[tuple[CandidateEdit, KernelIndices]]
    kernels: frozenset[int]
    gain: Gain


class _Ranking:
    def __init__(
        self,
        model: CostModel,
        entry: Entry,
        candidates: Sequence[CandidateEdit],
        scopes: Scopes | None,
        allows: Callable[[Schedule], bool] | None,
    ) -> None:
        self._model, self._flow, self._schedule, self._cost = model, entry.flow, entry.schedule, entry.cost
        self._everywhere, self._scopes = scopes is not None, scopes or Scopes(model.graph)
        self._allows = allows
        self._pinned = pin_locked_tiles(entry.schedule, entry.cost)
        self._candidates, self._priced = candidates, set[CandidateEdit]()
        self._replacements: dict[CandidateEdit, list[list[Kernel]]] = {}
        """For an edit that can be repeated, the kernels that replace each kernel of its first place."""
        self.by_promise = sorted(candidates, key=self._total_gain, reverse=True)

    def price(self, candidate: CandidateEdit) -> None:
        """Replace the edit's estimated gain by its gain in its first place."""
        gain = _NO_GAIN
        with suppress(FusionvizError):
            gain = self._price_locally(candidate) or self._price_whole(candidate)
        candidate.gain = gain
        self._priced.add(candidate)

    def advice(self) -> Advice:
        steps = sorted(self._best_steps(), key=lambda each: self._gain_of(each.cost), reverse=True)
        return Advice(tuple(steps), len(self._priced), len(self._candidates))

    def _best_steps(self) -> list[Suggestion]:
        """Each step gives up the places that a better one changes, so that the few differ from each other.

        Only attention is offered whole beside a step that takes one of its matmuls, since people look for it.
        """
        by_title: dict[str, list[CandidateEdit]] = {}
        for candidate in filter(self._priced.__contains__, self._candidates):
            by_title.setdefault(candidate.title, []).append(candidate)
        waiting = sorted((step for step in map(self._step, by_title.values()) if step.parts), key=_STEP_GAIN)
        chosen: list[Suggestion] = []
        taken: set[int] = set()
        while waiting and len(chosen) < _SHOWN:
            step = waiting.pop()
            may_overlap = step.parts[0][0].title == FUSE_ATTENTION and not any(
                "attention" in each.title for each in chosen
            )
            if not (may_overlap or taken.isdisjoint(step.kernels)):
                if (rest := self._step(dict.fromkeys(each for each, _ in step.parts), taken)).parts:
                    insort(waiting, rest, key=_STEP_GAIN)
            elif suggestion := self._applied(step):
                chosen.append(suggestion)
                taken |= step.kernels
        return chosen

    def _total_gain(self, candidate: CandidateEdit) -> Gain:
        count = len(candidate.places) if self._everywhere else 1
        return Gain(candidate.gain.excess_bytes * count, candidate.gain.cycles * count)

    def _step(self, candidates: Iterable[CandidateEdit], taken: Collection[int] = ()) -> _Proposal:
        """The edits that help, the best first, in each place that is free of the `taken` kernels."""
        helpful = sorted((each for each in candidates if each.gain > _NO_GAIN), key=lambda each: each.gain)
        parts: list[tuple[CandidateEdit, KernelIndices]] = []
        kernels = set(taken)
        for candidate in reversed(helpful):
            stands_alone = not self._everywhere or candidate not in self._replacements
            if stands_alone and parts:
                continue
            for place in candidate.places[:1] if stands_alone else candidate.places:
                if kernels.isdisjoint(place):
                    parts.append((candidate, place))
                    kernels.update(place)
            if stands_alone and parts:
                break
        gains = [candidate.gain for candidate, _ in parts]
        total = Gain(sum(gain.excess_bytes for gain in gains), sum(gain.cycles for gain in gains))
        return _Proposal(parts, frozenset(kernels).difference(taken), total)

    def _price_locally(self, candidate: CandidateEdit) -> Gain | None:
        """Price only the kernels that the edit changes, where it is plain which those are."""
        model, place = self._model, candidate.places[0]
        if self._allows is not None or not model.stores_inner_results:
            return None
        costs = [self._cost.kernels[index] for index in place]
        if candidate.is_merge and not any(cost.resident or cost.copies for cost in costs):
            return self._price_merge(candidate)
        if candidate.retained and model.retains_freely:
            return self._price_retention(candidate, candidate.retained)
        return None

    def _price_retention(self, candidate: CandidateEdit, storage: str) -> Gain | None:
        flow, (holder, reader) = self._flow, candidate.places[0]
        stay = slice(holder, flow.readers[storage][-1] + 1)
        kernels, costs = flow.kernels[stay], self._cost.kernels[stay]
        if any(
            kernel.locked or kernel.release or cost.copies
            for kernel, cost in zip(kernels, costs, strict=True)
        ):
            return None
        first, *rest = (each._replace(resident=(*each.resident, storage)) for each in flow.placements()[stay])
        if storage not in flow.home:
            first = first._replace(fetched=(*first.fetched, storage))
        elif storage not in map(flow.storage, flow.graph.outputs):
            first = first._replace(stored=tuple(name for name in first.stored if name != storage))
        retaining = replace(kernels[0], retain=(*kernels[0].retain, storage))
        self._replacements[candidate] = [[retaining], [flow.kernels[reader]]]
        return self._gain(costs, list(map(self._model.price_placed, kernels, (first, *rest))))

    def _price_merge(self, candidate: CandidateEdit) -> Gain:
        place = candidate.places[0]
        merged = merged_kernel(self._model, [self._schedule.kernels[index] for index in place])
        self._replacements[candidate] = [[merged] if index == place[0] else [] for index in place]
        return self._gain([self._cost.kernels[index] for index in place], [self._model.price_kernel(merged)])

    def _price_whole(self, candidate: CandidateEdit) -> Gain:
        schedule = candidate.make()
        gain = self._gain_of(self._checked_cost(schedule))
        old, kept = set(self._schedule.kernels), set(schedule.kernels)
        edited = [self._schedule.kernels[index] for index in candidate.places[0]]
        added = [kernel for kernel in schedule.kernels if kernel not in old]
        ops = {name for kernel in edited for name in kernel.ops}
        if added and old - kept <= set(edited) and all(ops.issuperset(kernel.ops) for kernel in added):
            replacements = [[kernel] if kernel in kept else [] for kernel in edited]
            for kernel in added:
                slot = max(at for at, each in enumerate(edited) if not set(each.ops).isdisjoint(kernel.ops))
                replacements[slot].append(kernel)
            self._replacements[candidate] = replacements
        return gain

    def _applied(self, step: _Proposal) -> Suggestion | None:
        """The step in all its places or, where that fails or gains less, in its best place alone.

        The whole schedule is priced, so that the stated saving is exact.
        """
        best = step.parts[0][0]
        for parts in [step.parts, step.parts[:1]] if step.parts[1:] else [step.parts]:
            with suppress(FusionvizError):
                schedule = self._schedule_with(parts)
                gain = self._gain_of(cost := self._checked_cost(schedule))
                if gain > (best.gain if parts[1:] else _NO_GAIN):
                    return self._suggestion(best.title, [place for _, place in parts], schedule, cost)
        return None

    def _schedule_with(self, parts: Sequence[tuple[CandidateEdit, KernelIndices]]) -> Schedule:
        candidate, place = parts[0]
        if len(parts) == 1 and place == candidate.places[0]:
            return candidate.make()
        replacements = dict(pair for part in parts for pair in self._replacements_at(*part))
        return replace_kernels(self._model, self._schedule, replacements)

    def _replacements_at(
        self, candidate: CandidateEdit, place: KernelIndices
    ) -> Iterator[tuple[int, list[Kernel]]]:
        twin: Mapping[str, str] = dict(zip(self._ops(candidate.places[0]), self._ops(place), strict=True))
        for index, kernels in zip(place, self._replacements[candidate], strict=True):
            yield index, [renamed_kernel(self._model.graph, kernel, twin) for kernel in kernels]

    def _checked_cost(self, schedule: Schedule) -> ScheduleCost:
        if self._allows is not None and not self._allows(schedule):
            raise edits.RefusedError("That edit is not allowed here.")
        cost = self._model.price(schedule)
        edits.check_locks(self._pinned, pin_locked_tiles(schedule, cost), whole=True)
        return cost

    def _suggestion(
        self, title: str, places: Sequence[KernelIndices], schedule: Schedule, cost: ScheduleCost
    ) -> Suggestion:
        ops = [self._ops(place) for place in sorted(places)]
        where = module_name(self._scopes.path, ops)
        changed = tuple(dict.fromkeys(name for each in ops for name in each))
        return Suggestion(
            title,
            where,
            len(places),
            changed,
            schedule,
            cost,
            self._time(self._cost.kernels) - self._time(cost.kernels),
        )

    def _ops(self, place: KernelIndices) -> list[str]:
        return [name for index in place for name in self._schedule.kernels[index].ops]

    def _gain_of(self, cost: ScheduleCost) -> Gain:
        return self._gain(self._cost.kernels, cost.kernels)

    def _gain(self, old: Sequence[KernelCost], new: Sequence[KernelCost]) -> Gain:
        before, after = self._time(old), self._time(new)
        excess = sum(cost.excess_bytes for cost in old) - sum(cost.excess_bytes for cost in new)
        return Gain(excess, before - after if abs(before - after) > before * TOLERANCE else 0)

    def _time(self, kernels: Sequence[KernelCost]) -> float:
        """In a profile, a kernel that is as it ran counts with its measured time."""
        return float(sum(expected_latencies(self._model.graph, self._model.hardware, kernels)))
