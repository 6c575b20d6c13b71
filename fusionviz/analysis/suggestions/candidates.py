"""Lists the edits that are worth pricing. An edit that is the same in several places is listed once."""

import heapq
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations, pairwise
from typing import NamedTuple

from fusionviz import edits
from fusionviz.analysis.comparison import Entry
from fusionviz.analysis.suggestions.titles import FUSE_ATTENTION, OpNames
from fusionviz.cost.protocol import CostModel
from fusionviz.edits import EdgeRoute
from fusionviz.ir.definition import Family
from fusionviz.ir.schedule import Schedule

KernelIndices = tuple[int, ...]
"""The indices of the kernels that an edit changes, in rising order."""

_MOST_KERNELS_FOR_ALL_PAIRS = 20
_MOST_CUTS = 4
_CHAIN_REACH = 128
"""A chain holds no kernel that is further than this from its first one in the schedule."""
_ELEMENTWISE = frozenset({Family.ELEMENTWISE, Family.VIEW})
_ROW_WISE = _ELEMENTWISE | {Family.REDUCTION}


class Gain(NamedTuple):
    """What an edit improves. Gains compare as tuples, so fitting in memory comes before speed."""

    excess_bytes: float
    cycles: float


@dataclass(eq=False)
class CandidateEdit:
    """One edit, and all the places where the same kernels allow it."""

    title: str
    places: list[KernelIndices]
    make: Callable[[], Schedule]
    """Makes the edit in the first place."""
    is_merge: bool
    gain: Gain
    """In one place. It is an estimate until the edit has been priced."""
    retained: str | None = None
    """The storage that the first kernel of its first place would retain, if nothing retains it yet."""


def candidate_edits(model: CostModel, entry: Entry, names: OpNames) -> list[CandidateEdit]:
    finder = _Finder(model, entry, names)
    return [*finder.merges(), *finder.routes(), *finder.kernel_edits()]


class _Finder:
    def __init__(self, model: CostModel, entry: Entry, names: OpNames) -> None:
        self._model, self._graph, self._names = model, model.graph, names
        self._flow, self._kernels, self._costs = entry.flow, entry.schedule.kernels, entry.cost.kernels
        home = self._flow.home
        self._producers = [
            {home[name] for name in boundary.reads if name in home} for boundary in self._flow.boundaries
        ]
        self._consumers: list[set[int]] = [set() for _ in self._kernels]
        for index, producers in enumerate(self._producers):
            for producer in producers:
                self._consumers[producer].add(index)
        self._families = [{self._graph.op[name].family for name in kernel.ops} for kernel in self._kernels]
        numbers: dict[Hashable, int] = {}
        self._classes = [
            numbers.setdefault(self._signature(index), len(numbers)) for index in range(len(self._kernels))
        ]
        """For each kernel, a number that it shares with the kernels that have the same ops and price."""

    def merges(self) -> Iterator[CandidateEdit]:
        model, boundaries = self._model, self._flow.boundaries
        places = dict.fromkeys(tuple(sorted(set(place))) for place in self._merge_places())
        for alike in self._by_class((place, 0) for place in places if len(place) > 1):
            place = alike[0][0]
            sizes = [boundaries[index].size for index in place]
            if (
                sum(map(bool, sizes)) > 1
                and sum(sizes) <= model.hardware.max_fusion_depth
                and not any(Family.OPAQUE in self._families[at] or self._kernels[at].locked for at in place)
                and (acyclic := [each for each, _ in alike if self._is_convex(each)])
            ):
                place = acyclic[0]
                title = self._names.merge_title([self._kernels[at].ops for at in place])
                make = partial(edits.group, model, self._flow.schedule, place)
                yield CandidateEdit(title, acyclic, make, True, Gain(0, self._merge_estimate(place, title)))

    def routes(self) -> Iterator[CandidateEdit]:
        """Spilling, retaining or recomputing one tensor for one kernel that reads it."""
        for alike in self._by_class(self._edges()):
            place, operand = alike[0]
            index, tensor = place[-1], self._operands(place[-1])[operand]
            now, storage = edits.edge_route(self._flow, tensor, index), self._flow.storage(tensor)
            result, reader = self._names.of_edge(storage, tensor, self._kernels[index].ops)
            titles = {
                EdgeRoute.SPILL: f"Spill {result} before {reader}",
                EdgeRoute.RETAIN: f"Retain {result} for {reader}",
            }
            # Recomputing a result for its only reader is a merge, which is listed already.
            if now is not EdgeRoute.FUSED and tensor in self._graph.op and self._graph.readers[tensor][1:]:
                titles[EdgeRoute.RECOMPUTE] = f"Recompute {result} in {reader}"
            for way in [way for way in titles if way is not now]:
                saves_traffic = now is EdgeRoute.SPILL
                cycles = sum(self._stall(at, tensor) for at in place) / 2 if saves_traffic else 0
                make = partial(edits.route, self._model, self._flow.schedule, tensor, index, way)
                edit = self._edit(titles[way], [each for each, _ in alike], make, cycles)
                if saves_traffic and way is EdgeRoute.RETAIN and storage not in self._flow.live_ranges:
                    edit.retained = storage
                yield edit

    def kernel_edits(self) -> Iterator[CandidateEdit]:
        """Ungrouping or cutting a kernel, choosing its tile anew, or running it before its neighbour."""
        model, schedule, costs = self._model, self._flow.schedule, self._costs
        for alike in self._by_class(((index,), 0) for index in range(len(costs))):
            places = [place for place, _ in alike]
            kernel, cost = self._kernels[places[0][0]], costs[places[0][0]]
            name, busy = self._names.of_kernel(kernel.ops), cost.latency - cost.launch_time
            if len(kernel.ops) > 1:
                make = partial(edits.ungroup, model, schedule, places[0])
                redone = cost.recomputed_flops / ((cost.flops + cost.recomputed_flops) or 1)
                yield self._edit(f"Split the {name}'s kernel into its ops", places, make, busy * redone / 2)
                yield from self._cuts(places, busy / 2)
            if kernel.tile is not None or kernel.split or kernel.depths:
                make = partial(edits.set_tile, model, schedule, places[0], None, None)
                yield self._edit(f"Give the {name} its best tile", places, make, busy / 4)
        for first, second in pairwise(range(len(costs))):
            if (costs[first].resident or costs[second].resident) and first not in self._producers[second]:
                title = f"Run the {self._names.of_kernel(costs[second].ops)} earlier"
                yield self._edit(
                    title, [(first, second)], partial(edits.move, model, schedule, first, True), 0
                )

    def _cuts(self, places: list[KernelIndices], cycles: float) -> Iterator[CandidateEdit]:
        """Cutting a kernel in two before a matmul or a reduction, since those restrict a shared tile."""
        graph, index = self._graph, places[0][0]
        ops = graph.in_order(self._kernels[index].ops)
        heavy = [name for name in ops if graph.op[name].family not in _ELEMENTWISE]
        for name in heavy[1 : 1 + _MOST_CUTS]:
            kernel, op = self._names.of_kernel(ops), self._names.of_op(name)
            make = partial(edits.split, self._model, self._flow.schedule, index, ops[ops.index(name) :])
            title = f"Split the {kernel}'s kernel before {'a later' if op == kernel else 'its'} {op}"
            yield self._edit(title, places, make, cycles / len(heavy))

    def _edit(
        self, title: str, places: list[KernelIndices], make: Callable[[], Schedule], cycles: float
    ) -> CandidateEdit:
        excess = sum(self._costs[index].excess_bytes for index in places[0])
        return CandidateEdit(title, places, make, False, Gain(excess, cycles))

    def _merge_places(self) -> Iterator[Iterable[int]]:
        flow, indices = self._flow, range(len(self._kernels))
        for ops in self._names.composites:
            yield [flow.home[name] for name in ops]
        for families in (_ELEMENTWISE, _ROW_WISE):
            yield from self._chains(families, forward=True)
        yield from self._chains(_ELEMENTWISE, forward=False)
        for index in indices:
            for name in flow.boundaries[index].reads:
                # The free reshapes between a producer and its consumer must join them.
                path = [index]
                while name in flow.aliases:
                    path.append(flow.home[name])
                    name = self._graph.op[name].inputs[0]
                if name in flow.home:
                    yield [*path, flow.home[name]]
        for readers in flow.readers.values():
            yield from pairwise(readers)
        yield from (
            combinations(indices, 2) if len(indices) <= _MOST_KERNELS_FOR_ALL_PAIRS else pairwise(indices)
        )

    def _chains(self, families: frozenset[Family], *, forward: bool) -> Iterator[set[int]]:
        """Each kernel with its whole epilogue, or prologue, of kernels that hold only these `families`."""
        absorbed: set[int] = set()
        indices = range(len(self._kernels))
        for start in indices if forward else reversed(indices):
            if start not in absorbed and self._flow.boundaries[start].size:
                chain = self._chain(start, families, forward)
                absorbed |= chain
                yield chain

    def _chain(self, start: int, families: frozenset[Family], forward: bool) -> set[int]:
        ahead, behind = (self._consumers, self._producers) if forward else (self._producers, self._consumers)
        chain, size = {start}, self._flow.boundaries[start].size
        # A kernel that depends on one that was left out cannot join, since that would make a cycle.
        left_out: set[int] = set()
        adjacent = set(ahead[start])
        pending = sorted((abs(index - start), index) for index in adjacent)
        while adjacent and pending[0][0] <= _CHAIN_REACH:
            _, index = heapq.heappop(pending)
            if index in chain or index in left_out:
                continue
            grown = size + self._flow.boundaries[index].size
            if (
                self._families[index] <= families
                and not self._kernels[index].locked
                and grown <= self._model.hardware.max_fusion_depth
                and left_out.isdisjoint(behind[index])
                # A table that all layers read, such as the rotary angles, is no part of one layer's prologue.
                and (forward or len(behind[index] - chain) <= 1)
            ):
                chain.add(index)
                size = grown
                adjacent |= ahead[index]
            else:
                left_out.add(index)
            adjacent.discard(index)
            for other in ahead[index]:
                heapq.heappush(pending, (abs(other - start), other))
        # A free reshape at the far end saves nothing, and would only complicate the kernel's tiles.
        for index in sorted(chain, reverse=forward):
            if not self._flow.boundaries[index].size and chain.isdisjoint(ahead[index]):
                chain.remove(index)
        return chain

    def _is_convex(self, place: KernelIndices) -> bool:
        """Whether no path leaves these kernels and comes back to them."""
        pending = [other for index in place for other in self._consumers[index] if other not in place]
        seen = set(pending)
        while pending:
            if (index := pending.pop()) in place:
                return False
            if index < place[-1]:
                pending += self._consumers[index] - seen
                seen |= self._consumers[index]
        return True

    def _edges(self) -> Iterator[tuple[KernelIndices, int]]:
        """For each edge that has a choice of route, the kernels at its ends and its operand number."""
        flow = self._flow
        for index in range(len(self._kernels)):
            for operand, tensor in enumerate(self._operands(index) if flow.boundaries[index].size else ()):
                storage = flow.storage(tensor)
                if storage in flow.home:
                    yield tuple(sorted({flow.home[storage], index})), operand
                elif (first := flow.readers.get(storage, [index])[0]) < index:
                    yield (first, index), operand

    def _operands(self, index: int) -> list[str]:
        op = self._graph.op
        return list(dict.fromkeys(source for name in self._kernels[index].ops for source in op[name].inputs))

    def _by_class(
        self, found: Iterable[tuple[KernelIndices, int]]
    ) -> Iterable[list[tuple[KernelIndices, int]]]:
        """Groups the places that have the same tag and the same kernels, linked in the same way."""
        classes: dict[Hashable, list[tuple[KernelIndices, int]]] = {}
        for place, tag in found:
            self._model.checkpoint()
            ops = [name for index in place for name in self._kernels[index].ops]
            key = tag, self._links(ops), *[self._classes[index] for index in place]
            classes.setdefault(key, []).append((place, tag))
        return classes.values()

    def _signature(self, index: int) -> Hashable:
        graph, kernel, cost = self._graph, self._kernels[index], self._costs[index]
        ops = [
            (op.kind, op.attrs, op.flops, *[graph.tensor[name].shape for name in op.inputs])
            for op in map(graph.op.__getitem__, kernel.ops)
        ]
        uses = [(self._names.of_op(name), len(graph.readers[name])) for name in kernel.ops]
        depths = tuple((kernel.ops.index(name), depth) for name, depth in kernel.depths)
        choices = kernel.choice._replace(depths=()), depths, kernel.copy
        return *ops, *uses, choices, kernel.locked, cost.latency, cost.bytes_moved

    def _links(self, ops: Sequence[str]) -> Hashable:
        """The ops' operands, with each tensor numbered in the order in which it first appears."""
        numbers = {name: number for number, name in enumerate(dict.fromkeys(ops))}
        op = self._graph.op
        return tuple([numbers.setdefault(source, len(numbers)) for name in ops for source in op[name].inputs])

    def _merge_estimate(self, place: KernelIndices, title: str) -> float:
        """The launches that a merge saves, and the time that its kernels wait for each other's results."""
        flow, costs = self._flow, [self._costs[index] for index in place]
        cycles = sum(cost.launch_time for cost in costs) - max(cost.launch_time for cost in costs)
        passed = {
            flow.storage(name)
            for index in place
            for name in flow.boundaries[index].reads
            if flow.home.get(flow.storage(name)) in place
        }
        cycles += sum(self._stall(index, *passed) for index in place)
        # A reduction or a second matmul behind a matmul restricts its tile, which often costs the gain.
        heavy = [index for index in place if not self._families[index] <= _ELEMENTWISE]
        is_risky = heavy[1:] and any(not self._families[index] <= _ROW_WISE for index in heavy)
        return cycles / 4 if is_risky and title != FUSE_ATTENTION else cycles

    def _stall(self, index: int, *tensors: str) -> float:
        """Roughly the cycles that a kernel would save if it did not have to move these tensors."""
        cost, storage = self._costs[index], self._flow.storage
        moved = {
            name: use.loaded_bytes + use.cached_bytes + use.stored_bytes for name, use in cost.tensors.items()
        }
        avoided = set(map(storage, tensors))
        share = sum(size for name, size in moved.items() if storage(name) in avoided) / (
            sum(moved.values()) or 1
        )
        return min(share * cost.memory_time, max(cost.memory_time - cost.compute_time, 0))
