"""Branch and bound over every schedule of a small graph, from its last kernel to its first.

Choosing a tile is slow, so a kernel is priced only when everything before it is solved and its lower bound
(its "floor") shows that it could still win.
"""

import heapq
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import combinations, count
from math import inf

from fusionviz.cost.results import KernelCost
from fusionviz.search.bound import least_launches
from fusionviz.search.budget import Budget
from fusionviz.search.pricer import TOLERANCE, Pricer
from fusionviz.search.schedules import PricedStep
from fusionviz.search.space import NOTHING, LiveTensors, PlacedOps, Space, Tensors


class PausedError(Exception):
    """The proof has used up its turn. It resumes where it stopped when it is called again."""


@dataclass(eq=False, slots=True)
class _Edge:
    """A kernel that could run just before a state.

    Until `placed` is set, it stands for all its placements.
    """

    ops: Tensors
    own: Tensors
    placed: PlacedOps | None = None
    earlier: "_State | None" = None
    latency: float = 0.0
    """The kernel's floor until it has been priced, and then its latency."""
    cost: KernelCost | None = None


@dataclass(eq=False, slots=True)
class _State:
    """A point between two kernels: the ops still to be scheduled before it, and the live tensors."""

    remaining: Tensors
    live: LiveTensors
    floor: float
    """A lower bound on the latency of the kernels before this point. It is exact once the state is solved."""
    is_solved: bool = False
    best: _Edge | None = None
    edges: list[tuple[float, int, _Edge]] | None = field(default=None, repr=False)


class Proof:
    """The exhaustive search. It solves one `_Problem` for each choice of which reshapes are free kernels."""

    def __init__(self, space: Space, pricer: Pricer, budget: Budget) -> None:
        self._arguments = space, pricer, budget
        self._choices = _subsets(sorted(space.reshapes))
        self._problem: _Problem | None = None

    def better_than(self, latency: float, pause_at: float) -> list[PricedStep] | None:
        """Find a schedule that fits and beats `latency`. None proves that there is no such schedule."""
        while True:
            if self._problem is None:
                if (free := next(self._choices, None)) is None:
                    return None
                self._problem = _Problem(*self._arguments, free)
            stages = self._problem.solve(latency * (1 - TOLERANCE), pause_at)
            self._problem = None
            if stages:
                return stages


class _Problem:
    def __init__(self, space: Space, pricer: Pricer, budget: Budget, free: Tensors) -> None:
        self._space, self._pricer, self._budget, self._hardware = space, pricer, budget, space.model.hardware
        self._free, self._pause_at, self._serial = free, inf, count()
        storage: dict[int, int] = {}
        for op in sorted(free):
            (source,) = space.sources[op]
            storage[op] = storage.get(source, source)
        self._storage: Mapping[int, int] = storage
        self._ops = frozenset(range(space.count)) - free
        self._readers = [
            frozenset(op for op in self._ops if index in self._stored_as(space.sources[op]))
            for index in range(len(space.names))
        ]
        self._renamed_for = [self._readers[index] - space.readers[index] for index in range(space.count)]
        """For each op, the readers that see it through a free reshape, and so cannot share its kernel."""
        outputs = space.results(self._stored_as(space.outputs))
        self._dead_ends = frozenset(op for op in self._ops - outputs if not self._readers[op])
        self._states: dict[tuple[Tensors, LiveTensors], _State] = {}
        self._least = cache(self._least_for)
        self._root = self._state(self._ops, LiveTensors(outputs, NOTHING))

    def solve(self, limit: float, pause_at: float) -> list[PricedStep] | None:
        self._pause_at = pause_at
        self._tighten(self._root, limit)
        if not self._root.is_solved or self._root.floor >= limit:
            return None
        stages, state = [], self._root
        while state.best and state.best.earlier:
            stages += self._renamings(state.best.own, state.live.resident)
            stages.append(PricedStep(state.best.ops, state.best.cost, state.live.resident))
            state = state.best.earlier
        given = frozenset(range(self._space.count, len(self._space.names)))
        return [*stages, *self._renamings(given, NOTHING)][::-1]

    def _renamings(self, made: Tensors, resident: Tensors) -> list[PricedStep]:
        ops = [op for op in sorted(self._free, reverse=True) if self._storage[op] in made]
        return [PricedStep(frozenset([op]), None, resident) for op in ops]

    def _stored_as(self, tensors: Tensors) -> Tensors:
        return frozenset([self._storage.get(index, index) for index in tensors]) if self._storage else tensors

    def _state(self, remaining: Tensors, live: LiveTensors) -> _State:
        if (state := self._states.get((remaining, live))) is None:
            state = _State(remaining, live, self._floor(remaining, live.stored))
            if not remaining:
                state.is_solved, state.floor = True, inf if live.stored or live.resident else 0.0
            self._states[remaining, live] = state
        return state

    def _floor(self, remaining: Tensors, stored: Tensors) -> float:
        if not remaining:
            return 0.0
        launching, compute, loaded = self._least(remaining)
        return launching + max(
            compute, (loaded + self._space.least_stored_bytes(stored)) / self._hardware.best_bandwidth
        )

    def _least_for(self, remaining: Tensors) -> tuple[float, float, int]:
        space, hardware = self._space, self._hardware
        launches = least_launches((space.graph.ops[op] for op in remaining), hardware.max_fusion_depth)
        # The free reshapes between the ops are included. Otherwise their inputs would seem to be read whole.
        between = [
            op for op in self._free if self._storage[op] in remaining and self._leads_into(op, remaining)
        ]
        compute, reads, chain, _ = space.model.floor(space.named(remaining.union(between)))
        loaded = self._stored_as(space.numbered(reads))
        if hardware.runs_thread_blocks:  # What another op reads too may be warm in the cache.
            loaded = frozenset([index for index in loaded if self._readers[index] <= remaining])
        return space.model.least_overhead(launches, chain), compute, space.bytes_of(loaded)

    def _leads_into(self, op: int, ops: Tensors) -> bool:
        readers = self._space.readers[op]
        return not ops.isdisjoint(readers) or any(
            self._leads_into(each, ops) for each in readers & self._free
        )

    def _tighten(self, state: _State, limit: float) -> None:
        """Work until the state is solved, or its floor is at least `limit`."""
        if state.is_solved or state.floor >= limit:
            return
        if state.edges is None:
            state.edges = sorted(self._edges(state))
        edges, best = state.edges, inf
        while edges and edges[0][0] < min(limit, best):
            self._budget.spend()
            if self._budget.iterations > self._pause_at:
                raise PausedError
            edge = edges[0][2]
            if edge.placed is None or edge.earlier is None:
                placements = list(self._placements(state, edge))
                heapq.heappop(edges)
                for each in placements:
                    heapq.heappush(edges, each)
                continue
            room = min(limit, best)
            self._tighten(edge.earlier, room - edge.latency)
            total = edge.latency + edge.earlier.floor
            if not edge.earlier.is_solved:
                total = max(total, room)  # Rounding must not leave the total just under the limit.
            elif edge.cost is None and total < room and total <= _second(edges):
                edge.cost = self._pricer.price(edge.placed)
                edge.latency = edge.cost.latency if edge.cost and edge.cost.fits else inf
                total = edge.latency + edge.earlier.floor
            if edge.cost and edge.earlier.is_solved and total < best:
                best, state.best = total, edge
            heapq.heapreplace(edges, (total, next(self._serial), edge))
        least = edges[0][0] if edges else inf
        state.is_solved = best <= least
        state.floor = best if state.is_solved else max(state.floor, least)
        if state.is_solved:
            state.edges = []

    def _edges(self, state: _State) -> Iterator[tuple[float, int, _Edge]]:
        space, stored = self._space, state.live.stored
        for ops, own in self._kernels(state):
            self._budget.spend()
            outline = space.outline(ops)
            if outline.can_run and not outline.is_free:
                # The floor assumes that every tensor which could be resident is resident.
                hot = self._retainable(outline.reads, state.remaining - own)
                compute, loads, _, start = self._pricer.least(ops)
                loads = {self._storage.get(index, index): size for index, size in loads.items()}
                moved = sum([loads[index] for index in loads.keys() - hot]) + space.least_stored_bytes(
                    stored & own
                )
                latency = start + max(compute, moved / self._hardware.best_bandwidth)
                earlier = self._floor(
                    state.remaining - own, stored - (own if space.model.stores_inner_results else ops)
                )
                yield (
                    self._hardware.launch_time + latency + earlier,
                    next(self._serial),
                    _Edge(ops, own),
                )

    def _kernels(self, state: _State) -> Iterator[tuple[Tensors, Tensors]]:
        """Each set of ops that could be the last kernel before a state, with the ops in it that no earlier
        kernel needs.
        """
        space, (stored, resident) = self._space, state.live
        order, stores_inner = sorted(state.remaining, reverse=True), space.model.stores_inner_results
        pending = [(0, NOTHING, NOTHING, self._hardware.max_fusion_depth)]
        while pending:
            place, ops, own, room = pending.pop()
            if place == len(order):
                if ops:
                    yield ops, own
                continue
            op = order[place]
            if stores_inner or op not in resident:
                pending.append((place + 1, ops, own, room))
            is_own, is_read = (
                self._readers[op] & state.remaining <= own,
                not ops.isdisjoint(space.readers[op]),
            )
            is_demanded = (
                op in resident or op in self._dead_ends or (op in stored and (is_own or not stores_inner))
            )
            room -= op not in space.reshapes
            if (
                (is_read or is_demanded)
                and room >= 0
                and not (is_own and not ops.isdisjoint(self._renamed_for[op]))
            ):
                pending.append((place + 1, ops | {op}, own | {op} if is_own else own, room))

    def _retainable(self, reads: Tensors, remaining: Tensors) -> Tensors:
        space, capacity = self._space, self._hardware.retention_capacity
        return frozenset(
            index
            for index in self._stored_as(reads)
            if space.sizes[index] <= capacity
            and (
                index < space.count
                or (space.model.retains_freely and not remaining.isdisjoint(self._readers[index]))
            )
        )

    def _placements(self, state: _State, edge: _Edge) -> Iterator[tuple[float, int, _Edge]]:
        space, remaining = self._space, state.remaining - edge.own
        for hot in _subsets(sorted(self._retainable(space.outline(edge.ops).reads, remaining))):
            self._budget.spend()
            stepped = space.step_back(edge.ops, edge.own, hot, state.live, self._storage)
            if stepped and not self._pricer.cannot_fit(stepped[0]):
                placed, before = stepped
                latency = self._pricer.floor(placed)
                if before.resident <= self._retainable(before.resident, remaining):
                    earlier = self._state(remaining, before)
                    yield (
                        latency + earlier.floor,
                        next(self._serial),
                        _Edge(edge.ops, edge.own, placed, earlier, latency),
                    )


def _second(edges: list[tuple[float, int, _Edge]]) -> float:
    return min((each[0] for each in edges[1:3]), default=inf)


def _subsets(items: list[int]) -> Iterator[Tensors]:
    return (frozenset(each) for size in range(len(items) + 1) for each in combinations(items, size))
