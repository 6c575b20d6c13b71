"""In the style of XLA's priority fusion: the producer that saves most is copied into all its readers."""

import heapq
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import inf

from fusionviz.cost.protocol import CostModel
from fusionviz.cost.results import KernelCost
from fusionviz.fusers.fuser import Decision, Fuser, Fusion
from fusionviz.fusers.limits import OUT_OF_TIME, is_out_of_time, obstacle
from fusionviz.fusers.strides import with_strided_views
from fusionviz.ir.definition import Family
from fusionviz.ir.errors import ScheduleError
from fusionviz.ir.op import Op
from fusionviz.ir.schedule import Kernel, Schedule, TileChoice
from fusionviz.project.fuser_options import FUSER_OPTIONS

_WIDE = 8


@dataclass(frozen=True)
class _Score:
    saving: float
    reason: str


class _PriorityFusion:
    """The state of one run. A kernel is identified by its root, which is its last op and its only output."""

    def __init__(self, model: CostModel, large_reduction: int) -> None:
        self.model, self.graph, self.large_reduction = model, model.graph, large_reduction
        self.kernels: dict[str, tuple[str, ...]] = {op.name: (op.name,) for op in self.graph.ops}
        self.readers = {name: set(self.graph.readers[name]) for name in self.kernels}
        self.widths = {op.name: len(op.inputs) for op in self.graph.ops}
        """For each kernel, the most operands that one of its ops has."""
        self.choices: dict[str, TileChoice] = {}
        self.scores: dict[str, _Score] = {}
        self.merges: dict[tuple[tuple[str, ...], tuple[str, ...]], float | str] = {}
        """By producer and reader. A producer with many readers is scored again when one of them changes."""
        self.heap: list[tuple[float, int, str]] = []
        self.decisions: list[Decision] = []
        self.postponed: set[str] = set()
        """Producers whose score is only a guess, or is out of date, until their turn comes."""

    def run(self) -> Fusion:
        for root in self.kernels:
            self._rescore(root)
        while self.heap:
            saving, _, root = heapq.heappop(self.heap)
            if root not in self.scores or self.scores[root].saving != -saving:
                continue
            if root in self.postponed:
                self.postponed.remove(root)
                self.scores[root] = self._score(root)
            if self.scores[root].saving > 0:
                self._copy_into_readers(root)
        for root in self.graph.in_order(self.scores):
            self.decisions.append(
                Decision(self.kernels[root], self._reading_ops(root), False, self.scores[root].reason)
            )
        schedule = Schedule(tuple(Kernel(ops) for ops in self.kernels.values()))
        return Fusion(schedule, tuple(self.decisions))

    def _copy_into_readers(self, root: str) -> None:
        producer, readers = self.kernels[root], self.graph.in_order(self.readers[root])
        formed = tuple(self.graph.in_order(producer + self.kernels[reader]) for reader in readers)
        self.decisions.append(
            Decision(producer, self._reading_ops(root), True, self.scores.pop(root).reason, formed)
        )
        self.kernels.update(zip(readers, formed, strict=True))
        self.readers[root] = set()
        self.widths |= {reader: max(self.widths[reader], self.widths[root]) for reader in readers}
        for source in self._sources(producer):
            self.readers[source].update(readers)
            if root not in self.graph.output_set:
                self.readers[source].remove(root)
        if root not in self.graph.output_set:
            del self.kernels[root]
        for neighbour in {*readers, *(source for ops in formed for source in self._sources(ops))}:
            self._rescore(neighbour)

    def _rescore(self, root: str) -> None:
        if not self.readers[root]:
            return
        if any(self.widths[reader] > _WIDE for reader in self.readers[root]):
            # Pricing each of a wide concat's producers again after every merge would take cubic time.
            if root in self.postponed:
                return
            self.postponed.add(root)
            score = _Score(self._time(self.kernels[root]) or inf, "")
        else:
            score = self._score(root)
        self.scores[root] = score
        if score.saving > 0:
            heapq.heappush(self.heap, (-score.saving, self.graph.position[root], root))

    def _score(self, root: str) -> _Score:
        if is_out_of_time():
            return _Score(0, OUT_OF_TIME)
        producer, readers = self.kernels[root], self.graph.in_order(self.readers[root])
        # An output has to be written anyway, so its own kernel stays.
        saving = 0.0 if root in self.graph.output_set else self._time(producer)
        for reader in readers:
            if (pair := (producer, self.kernels[reader])) not in self.merges:
                self.merges[pair] = self._saving_in_reader(*pair)
            if isinstance(outcome := self.merges[pair], str):
                others = f"; one reader that cannot take it, here {reader!r}, disqualifies {root!r}"
                return _Score(0, outcome + others if len(readers) > 1 else outcome)
            saving += outcome
        # Fusing a free reshape saves no time by itself, but leaving it would keep its neighbours apart.
        if all(self.graph.op[name].is_free_reshape for name in producer):
            return _Score(inf, "a reshape is free, so it goes into its readers first")
        if saving <= 1e-9 * self._time(producer):
            effect = f"cost {-saving:,.0f} cycles more" if saving <= -0.5 else "save nothing"
            stays = ", since as an output it keeps its own kernel" if root in self.graph.output_set else ""
            return _Score(0, f"copying {root!r} into all its readers would {effect}{stays}")
        return _Score(
            saving, f"copying {root!r} into all its readers saves {saving:,.0f} cycles, the most of any"
        )

    def _saving_in_reader(self, producer: tuple[str, ...], reader: tuple[str, ...]) -> float | str:
        """How much faster the reader is with the producer in it, or else why it cannot take the producer."""
        fused = self.graph.in_order(producer + reader)
        if rule := self._broken_rule(fused):
            return rule
        with suppress(ScheduleError):
            if (cost := self._cost(fused)).fits:
                return self._time(reader) - cost.latency
        return obstacle(self.model, fused, reader[-1:]) or self._time(reader) - self._time(fused)

    def _broken_rule(self, ops: tuple[str, ...]) -> str | None:
        members = [self.graph.op[name] for name in ops]
        for op in members:
            if op.access.contracts or op.family is Family.OPAQUE:
                return f"{op.name!r} ({op.label}) stays alone, as matmuls, convolutions and opaque ops do"
        if (reduction := self._broadcast_reduction(members)) is not None:
            return (
                f"the result of the reduction {reduction!r} is broadcast, so it would be computed many times"
            )
        large = [op.name for op in members if op.reduced_elements >= self.large_reduction]
        if len(large) > 1:
            return f"{large[0]!r} and {large[1]!r} each reduce {self.large_reduction} or more elements"
        return None

    def _broadcast_reduction(self, members: Sequence[Op]) -> str | None:
        """A reduce whose result, perhaps after further ops, is an operand of a larger result."""
        reduced: dict[str, str] = {}
        for op in members:
            for source in filter(reduced.__contains__, op.inputs):
                if op.result.elements > self.graph.tensor[source].elements and op.kind not in (
                    "concat",
                    "pad",
                ):
                    return reduced[source]
                reduced[op.name] = reduced[source]
            if op.kind == "reduce":
                reduced[op.name] = op.name
        return None

    def _time(self, ops: tuple[str, ...]) -> float:
        return self._cost(ops).latency

    def _cost(self, ops: tuple[str, ...]) -> KernelCost:
        """A wide kernel keeps its first tile, since choosing one takes long."""
        choice = self.choices.get(ops[-1])
        cost = self.model.price_kernel(
            Kernel(ops).with_choice(choice) if choice else Kernel(ops), stored=ops[-1:]
        )
        if self.widths[ops[-1]] > _WIDE and cost.fits:
            self.choices.setdefault(ops[-1], cost.choice._replace(depths=()))
        return cost

    def _sources(self, ops: tuple[str, ...]) -> set[str]:
        read = {source for name in ops for source in self.graph.op[name].inputs}
        return {source for source in read if source in self.graph.op and source not in ops}

    def _reading_ops(self, root: str) -> tuple[str, ...]:
        return self.graph.in_order(name for reader in self.readers[root] for name in self.kernels[reader])


def fuse(model: CostModel, large_reduction: int) -> Fusion:
    return with_strided_views(model, _PriorityFusion(model, large_reduction).run())


FUSER = Fuser(
    fuse,
    "In the style of XLA: copies the producer that saves most into all its readers, while any saves time.",
    FUSER_OPTIONS["xla"],
)
