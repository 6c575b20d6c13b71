"""The search's first schedules on a GPU, made by merging kernels wherever that is faster.

Choosing a large kernel's tile takes tens of milliseconds, so a search cannot choose many. The first passes
therefore price a merge with the tiles of its parts, and the later ones choose tiles where most can be saved.
They use no random numbers, and the layers of a model meet the same kernels, so every seed and every layer
gets the same start.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from math import inf

from fusionviz.cost.protocol import CostModel
from fusionviz.fusers.calls import Ops
from fusionviz.fusers.estimates import Estimates
from fusionviz.fusers.greedy import retain_for_next_op
from fusionviz.fusers.merges import MergeKinds, Merges
from fusionviz.fusers.partition import Group, Partition
from fusionviz.fusers.view_links import ViewLinks
from fusionviz.ir.schedule import Schedule
from fusionviz.search.pricer import TOLERANCE

_NEGLIGIBLE = 0.001
"""No tile is chosen where at most this share of the schedule's latency could be saved."""
_LARGE = 0.02


class Agglomeration:
    """Its methods give a schedule after each step, so that a search which is stopped early has one."""

    def __init__(self, model: CostModel) -> None:
        self._model, self._links = model, ViewLinks(model)
        self._partition = Partition(model, self._links.sources)
        self._kinds, self._estimates = MergeKinds(self._partition, self._links), Estimates(model, self._links)

    def usual_merges(self) -> Iterator[Schedule]:
        """Make the merges that a compiler would, in the order in which they usually pay."""
        kinds = self._kinds
        self._sweep(kinds.pointwise_chains, lambda ops, _: self._estimates.floor(ops) < inf)
        self._sweep(kinds.attentions, self._pays_with_own_tile)
        while self._sweep(kinds.plain_epilogues, self._pays):
            pass
        yield self._schedule()
        while self._sweep(kinds.light, self._pays):
            pass
        # These come before the small gains, which could get in their way.
        while merges := self._most_promising(_LARGE):
            yield self._schedule()
            self._sweep(merges.__iter__, self._pays_with_best_tiles)
        yield from self._settled()
        yield self._with_retention()

    def further_merges(self) -> Iterator[Schedule]:
        """Choose a tile for each merge that could still save something, the most promising first."""
        while merges := self._most_promising(_NEGLIGIBLE):
            if self._sweep(merges.__iter__, self._pays_with_best_tiles):
                yield self._with_retention()
                yield from self._settled()
        yield self._with_retention()

    def _settled(self) -> Iterator[Schedule]:
        """Make the merges that pay with the tiles of their parts, and choose tiles for what results."""
        kinds, is_changed = self._kinds, True
        while is_changed:
            yield self._schedule()
            self._choose_tiles()
            yield self._schedule()
            passes = kinds.epilogues, kinds.prologues, kinds.attentions, kinds.siblings
            is_changed = sum(self._sweep(merges, self._pays) for merges in passes) > 0

    def _sweep(self, merges: Callable[[], Merges], pays: Callable[[Ops, Sequence[Ops]], bool]) -> int:
        """Returns the number of merges made."""
        count, partition = 0, self._partition
        for groups in merges():
            self._model.checkpoint()
            if self._can_merge(groups) and pays(partition.joined(groups), [group.ops for group in groups]):
                partition.merge(groups)
                count += 1
        return count

    def _can_merge(self, groups: list[Group]) -> bool:
        are_current = all(self._partition.group_of[group.ops[0]] is group for group in groups)
        return len(groups) > 1 and are_current and not self._partition.makes_cycle(groups)

    def _pays(self, ops: Ops, parts: Sequence[Ops]) -> bool:
        limit = self._limit(parts)
        return self._estimates.floor(ops) < limit and self._estimates.inherited(ops, parts) < limit

    def _pays_with_own_tile(self, ops: Ops, parts: Sequence[Ops]) -> bool:
        limit = self._limit(parts)
        return self._pays(ops, parts) or (
            self._estimates.floor(ops) < limit and self._estimates.chosen(ops) < limit
        )

    def _pays_with_best_tiles(self, ops: Ops, parts: Sequence[Ops]) -> bool:
        return self._estimates.chosen(ops) < self._limit(parts)

    def _limit(self, parts: Sequence[Ops]) -> float:
        return sum(map(self._estimates.latency, parts)) * (1 - TOLERANCE)

    def _choose_tiles(self) -> None:
        estimates, least = self._estimates, _NEGLIGIBLE * self._latency()
        alike: dict[Hashable, list[Ops]] = {}
        for group in self._partition.groups():
            if not (estimates.is_chosen(group.ops) or estimates.is_as_fast_as_alone(group.ops)):
                alike.setdefault(self._form(group.ops), []).append(group.ops)
        for repeats in alike.values():
            if sum(estimates.latency(ops) - estimates.floor(ops) for ops in repeats) > least:
                for ops in repeats:
                    estimates.chosen(ops)

    def _most_promising(self, least_share: float) -> list[list[Group]]:
        """The repeats of the untried merge whose floors promise most for the effort of choosing its tile."""
        estimates, least = self._estimates, least_share * self._latency()
        alike: dict[Hashable, dict[Ops, list[Group]]] = {}
        savings: dict[Hashable, float] = {}
        for groups in (*self._kinds.attentions(), *self._kinds.chains(), *self._kinds.siblings()):
            self._model.checkpoint()
            if len(groups) < 2 or estimates.is_chosen(ops := self._partition.joined(groups)):
                continue
            saving = sum(estimates.floor(group.ops) for group in groups) - estimates.floor(ops)
            if (
                saving > 0
                and self._can_merge(groups)
                and ops not in alike.setdefault(form := self._form(ops), {})
            ):
                alike[form][ops] = groups
                savings[form] = savings.get(form, 0) + saving
        worth = {
            form: saving / self._effort(next(iter(alike[form])))
            for form, saving in savings.items()
            if saving > least
        }
        return list(alike[max(worth, key=worth.__getitem__)].values()) if worth else []

    def _effort(self, ops: Ops) -> float:
        """Roughly how long choosing a tile takes. Each further reduction doubles the cases to price."""
        members = [self._model.graph.op[name] for name in self._links.with_views(ops)]
        return len(members) * 2.0 ** sum(op.access.contracts for op in members)

    def _form(self, ops: Ops) -> Hashable:
        """Equal for the same group in two layers."""
        graph = self._model.graph
        return tuple([(op.kind, op.result.shape, op.terms) for op in map(graph.op.__getitem__, ops)])

    def _latency(self) -> float:
        latencies = (self._estimates.latency(group.ops) for group in self._partition.groups())
        return sum(latency for latency in latencies if latency < inf)

    def _with_retention(self) -> Schedule:
        return retain_for_next_op(self._model, list(self._schedule().kernels))

    def _schedule(self) -> Schedule:
        return self._links.schedule(self._estimates.kernel(group.ops) for group in self._partition.groups())
