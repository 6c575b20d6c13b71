"""Chooses among the tensors that an operand may be.

Nearly every result is read, and soon, so the latest tensor that is still unread is the first choice. The
other rules cover what models read twice or out of turn: residuals, queries and keys, and rotary tables.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from math import inf
from typing import NamedTuple

from fusionviz.importers.profile.events import ModuleCall, TracedCall
from fusionviz.importers.profile.layouts import Strided
from fusionviz.importers.profile.values import Contents, LinkedCall

_PROJECTIONS, _TABLES = ("linear", "addmm", "mm"), ("cos", "sin")


class Sibling(NamedTuple):
    """One of several results that were computed from the same value, as queries, keys and values are."""

    siblings: list[LinkedCall]
    number: int

    @property
    def is_table(self) -> bool:
        """Whether the siblings are the cosines and sines of a rotary embedding, which every layer reads."""
        return self.siblings[0].name in _TABLES


@dataclass(eq=False)
class Storage:
    value: Contents
    freed: float = inf
    is_blank: bool = False
    has_known_strides: bool = False
    """Those of a result are not recorded, so its first reader tells them."""
    branch: Sibling | None = None


@dataclass(eq=False)
class Held:
    """A tensor or a view that the program may still hold."""

    storage: Storage
    layout: Strided
    is_view: bool = False
    is_unread: bool = True

    @property
    def producer(self) -> LinkedCall | None:
        return self.storage.value.producer

    @property
    def born(self) -> float:
        return self.producer.launch.call.start if self.producer else -inf

    def fits(self, wanted: Strided) -> bool:
        takes_any = not (self.is_view or self.storage.has_known_strides) and wanted.is_dense
        return self.layout.shape == wanted.shape and (takes_any or self.layout.strides == wanted.strides)

    def is_on(self, siblings: list[LinkedCall], number: int) -> bool:
        branch = self.storage.branch
        return branch is not None and branch.siblings is siblings and branch.number == number


Possible = Sequence[Held]
"""The one that was made or read last comes first."""


class Guesses:
    def __init__(self, last_calls: dict[ModuleCall, str]) -> None:
        """`last_calls` has the name of the last launch in each module."""
        self._last_calls = last_calls
        self._data: dict[LinkedCall, list[Held]] = {}
        """What each node read, without weights and numbers."""
        self._before: dict[LinkedCall, LinkedCall | None] = {}
        """For a node that read one tensor, its producer. The memory may have been written again since."""
        self._readers: Counter[Contents] = Counter()
        self._latest: LinkedCall | None = None
        self._siblings: dict[tuple[Contents, bool], list[LinkedCall]] = defaultdict(list)
        self._turns: dict[tuple[str, Strided], Sibling] = {}
        """For a call and an operand, the branch that such a call read last."""

    def note_read(self, call: TracedCall, wanted: Strided, chosen: Held) -> None:
        if chosen.storage.branch:
            self._turns[call.name, wanted] = chosen.storage.branch

    def note_node(self, node: LinkedCall, operands: Possible) -> Sibling | None:
        """The branch of its results. A projection starts one, and other calls stay on their operands'."""
        data = [each for each in operands if not each.storage.value.is_weight and each.layout.shape]
        self._data[node], self._latest = data, node
        self._before[node] = data[0].producer if len(data) == 1 else None
        self._readers.update(each.storage.value for each in data)
        if len(data) == 1 and node.name in (*_PROJECTIONS, *_TABLES):
            siblings = self._siblings[data[0].storage.value, node.name in _TABLES]
            siblings.append(node)
            return Sibling(siblings, len(siblings) - 1)
        largest = max((each.layout.elements for each in data), default=0)
        first, *others = [each.storage.branch for each in data if each.layout.elements == largest] or [None]
        return first if all(each == first for each in others) else None

    def unread(self, call: TracedCall, wanted: Strided, candidates: Possible) -> Held | None:
        """The latest that no call has read, unless it is the turn of one of its siblings."""
        if last := self._turns.get((call.name, wanted)):
            turn = (last.number + 1) % len(last.siblings) if last.is_table else last.number + 1
            for each in candidates:
                if (last.is_table or each.is_unread) and each.is_on(last.siblings, turn):
                    return each
        unread = [each for each in candidates if each.is_unread]
        chosen = next(iter(unread), None)
        branch = chosen.storage.branch if chosen else None
        if (
            branch
            and call.operator == "copy_"
            and len(branch.siblings) > 2
            and (ready := _heads(branch, unread))
        ):
            return ready[0]  # Queries, keys and values are made contiguous in that order.
        if branch and branch.number + 1 == len(branch.siblings) and (branch.is_table or branch.number > 1):
            # All the siblings have been computed, and are now taken in order. Keys are the ones transposed.
            last_axis = {-1, len(wanted.shape) - 1}
            first = int(call.operator == "transpose" and not last_axis.isdisjoint(call.arguments()[1:]))
            for number in reversed(range(first, branch.number)):
                if earlier := [each for each in unread if each.is_on(branch.siblings, number)]:
                    chosen = earlier[0]
                elif call.operator not in ("matmul", "bmm"):
                    break
        return chosen

    def instead(self, node: LinkedCall, chosen: Held, candidates: Possible) -> Held:
        """Nobody projects a projection, takes the sine of a cosine, or scales a value before cubing it.

        Such a call reads what the call before it read.
        """
        last = producer = chosen.producer
        while producer and producer.name in ("mul", "div") and len(self._data[producer]) == 1:
            producer = self._before[producer]
        if producer and any({node.name, producer.name} <= {*names} for names in (_PROJECTIONS, _TABLES)):
            last = producer
        elif last is None or last is producer or node.launch.arguments[1:] != (3,):
            return chosen
        storages = [each.storage for each in self._data[last]]
        return next((each for each in candidates if each.storage in storages), chosen)

    def rotated(self, candidates: Possible) -> Held | None:
        """A rotary embedding slices the tensor that it has just multiplied by the cosines."""
        read = self._data[self._latest] if self._latest and self._latest.name == "mul" else []
        if any(each.storage.branch and each.storage.branch.is_table for each in read):
            return next((each for each in read if each in candidates), None)
        return None

    def read_again(self, call: TracedCall, candidates: Possible, *, is_beside_other: bool) -> Held | None:
        """Which of the tensors that were read before is read again."""
        candidates = [each for each in candidates if not _is_local(each, call)] or candidates
        if not candidates:
            return None
        chosen, name = candidates[0], call.operator.strip("_")
        if name == "add" or "conv" in name:
            return self._forked(candidates) or self._skipped(
                call, sorted(candidates, key=lambda each: -each.born)
            )
        if (branch := chosen.storage.branch) and branch.is_table:
            return next((each for each in candidates if each.is_on(branch.siblings, 0)), chosen)
        # In x * f(x), the operand is the start of the elementwise calls that lead to the other one.
        while is_beside_other and (node := chosen.producer) and node.plan and node.plan.is_elementwise:
            storages = [each.storage for each in self._data[node]]
            earlier = [each for each in candidates if [each.storage] == storages and each.born < chosen.born]
            if not earlier or node.module is not call.module or node.name == "copy":
                break
            chosen = earlier[0]
        return chosen

    def _forked(self, candidates: Possible) -> Held | None:
        """The x of x + f(x), where f is elementwise and x has another reader, as in a spelled-out GELU."""
        node = self._latest
        while node and node.plan and node.plan.is_elementwise and len(data := self._data[node]) == 1:
            if self._readers[data[0].storage.value] > 1 and data[0] in candidates:
                return data[0]
            node = self._before[node]
        return None

    def _skipped(self, call: TracedCall, newest_first: Possible) -> Held:
        """The start of a skip connection: the last sum of two branches, or else what the module was given.

        In a module that ends with a norm, the sums are normalised before they go on.
        """
        module = call.module
        if module and call.operator.startswith("add") and "layer_norm" in self._last_calls[module]:
            normed = (each for each in newest_first if each.producer and "norm" in each.producer.name)
            return next(normed, newest_first[-1])
        while module and not any(each.storage.value.first_read > module.start for each in newest_first):
            module = module.parent
        for each in newest_first:
            is_given = module and each.born < module.start < each.storage.value.first_read
            if self._is_sum(each.producer) or (is_given and call.operator.startswith("add")):
                return each
            if module and module.parent and each.born < module.parent.start and "conv" in call.operator:
                return each
        return newest_first[-1] if module is None and len(newest_first) < 4 else newest_first[0]

    def _is_sum(self, node: LinkedCall | None) -> bool:
        """Whether it adds two tensors, or is the ReLU after such a sum."""
        if node and node.name == "relu":
            node = self._before[node]
        return node is not None and node.name == "add" and len(self._data[node]) == 2


def in_order(call: TracedCall, found: dict[int, Held]) -> dict[int, Held]:
    """The operands by position, where siblings that look alike stand in the order in which they were made.

    The parts of one projection go to an attention in their order in memory.
    """
    alike: dict[object, list[int]] = defaultdict(list)
    ranks: dict[int, tuple[int, int]] = {}
    for at, each in sorted(found.items()):
        branch = each.storage.branch
        alike[(branch.siblings[0], each.layout[:3]) if branch else at].append(at)
        ranks[at] = branch.number if branch else 0, each.layout.offset * ("attention" in call.name)
    moves = (zip(places, sorted(places, key=ranks.__getitem__), strict=True) for places in alike.values())
    return {to: found[at] for to, at in sorted(chain(*moves))}


def _heads(branch: Sibling, unread: Possible) -> Possible:
    """The latest unread tensor on each of the siblings' branches, or nothing if one of them has none."""
    numbers = range(len(branch.siblings))
    heads = [next((each for each in unread if each.is_on(branch.siblings, at)), None) for at in numbers]
    return [each for each in heads if each] if all(heads) else []


def _is_local(candidate: Held, call: TracedCall) -> bool:
    """Whether it was computed and read inside a module that has ended, and so was hardly returned."""
    module = candidate.producer.module if candidate.producer else None
    ends = [each.end for each in (module.lineage() if module else ()) if each.end < call.start]
    return bool(ends) and candidate.storage.value.first_read < ends[0]
