"""Infers which results each call read, since a trace gives tensors no identities.

It follows every tensor and view through the step. An operand can be any of them that has its shape, strides
and type and has not been freed, and `guesses` chooses among those.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import product
from math import inf
from typing import Any

from fusionviz.importers.profile.actions import Blank, Launch, TraceAction, ViewCall, allocated
from fusionviz.importers.profile.events import MemoryBlock, ModuleCall, TracedCall
from fusionviz.importers.profile.guesses import Guesses, Held, Possible, Storage, in_order
from fusionviz.importers.profile.layouts import Strided
from fusionviz.importers.profile.values import Contents, LinkedCall, Reading, written
from fusionviz.ir.dtypes import is_float
from fusionviz.ir.tensor import DTYPE_BITS

_MOST_CANDIDATES = 64


def inferred_nodes(actions: Sequence[TraceAction], allocations: Sequence[MemoryBlock]) -> list[LinkedCall]:
    calls = [each.call for each in actions if isinstance(each, Launch)]
    last_calls = {module: call.name for call in calls if call.module for module in call.module.lineage()}
    walk = _Walk(Guesses(last_calls), allocations)
    for action in actions:
        walk.enter(action.call)
        if isinstance(action, Launch):
            walk.launch(action)
        elif isinstance(action, ViewCall):
            walk.view(action)
        else:
            walk.blank(action)
    return walk.nodes


class _Walk:
    def __init__(self, guesses: Guesses, allocations: Sequence[MemoryBlock]) -> None:
        self.nodes: list[LinkedCall] = []
        self._guesses, self._allocations = guesses, allocations
        self._held: dict[int, dict[Held, None]] = defaultdict(dict)
        """By their numbers of elements, with the one that was last made or read at the end."""
        self._blanks: list[Held] = []
        """Those that were allocated since the last launch."""
        self._sliced: Held | None = None
        """What the last call cut a part from, if it did."""
        self._passes: dict[str, ModuleCall] = {}
        """The latest call of each outermost module."""
        self._forward: dict[int, LinkedCall] = {}
        self._weights: dict[tuple[object, ...], Contents] = {}
        self._sources_in: Counter[object] = Counter()

    def enter(self, call: TracedCall) -> None:
        """A further pass through a model keeps nothing of the pass before but its last result."""
        if call.module is None or call.backward_step:
            return
        root = call.module.lineage()[0]
        if (earlier := self._passes.get(root.name, root)) is not root:
            starts = (each.launch.call.start for each in reversed(self.nodes))
            last = next((each for each in starts if each < earlier.end), -inf)
            for alike in self._held.values():
                for each in [each for each in alike if earlier.start < each.born < last]:
                    del alike[each]
        self._passes[root.name] = root

    def blank(self, action: Blank) -> None:
        self._blanks.append(self._hold(Held(Storage(Contents(action.layout), is_blank=True), action.layout)))

    def view(self, action: ViewCall) -> None:
        call, wanted, results = action
        candidates, base = self._candidates(call, wanted, takes_blanks=True), None
        is_part = call.operator in ("slice", "select", "narrow") and results[0].elements < wanted.elements
        if is_part:  # Slices in a row cut up one tensor.
            is_next = self._sliced in candidates and results[0].offset
            base = self._sliced if is_next else self._guesses.rotated(candidates)
        base = (
            base
            or self._guesses.unread(call, wanted, [each for each in candidates if not each.storage.is_blank])
            or next((each for each in candidates if each.storage.is_blank and each.is_unread), None)
            or self._saved(call, 0, wanted)
            or self._guesses.read_again(call, candidates, is_beside_other=False)
        )
        base = self._take(base or self._unknown(call, wanted), call, wanted)
        self._sliced = base if is_part else None
        for each in results:
            offset = each.offset or base.layout.offset
            fits = offset + each.span <= base.storage.value.layout.elements
            self._hold(Held(base.storage, each._replace(offset=offset * fits), is_view=True))

    def launch(self, launch: Launch) -> None:
        launch.arguments = tuple(self._with_types(launch.call, each) for each in launch.arguments)
        node = LinkedCall.of(launch)
        operands = in_order(launch.call, self._operands(node))
        for position, each in operands.items():
            if not (each.storage.is_blank or node.transfer == "copy_to_device"):
                node.add_read(position, Reading(each.storage.value, each.layout))
        node.classify_sources()
        branch = self._guesses.note_node(node, [*operands.values()])
        if node.plan is None:
            self._add_possible_results(node, [*operands.values()])
        elif node.is_in_place:
            self._write(node, operands.get(0) or self._destination(node)).storage.branch = branch
        else:
            for result in node.plan.results:
                self._add_result(node, Strided.of(result.shape, None, result.dtype)).storage.branch = branch
        if not launch.call.backward_step:
            self._forward |= dict.fromkeys(launch.call.sequence_numbers(), node)
        self.nodes.append(node)
        self._blanks, self._sliced = [], None

    def _with_types(self, call: TracedCall, argument: Any) -> Any:
        """The tensors of a list get the type of the likeliest tensor that one of them may be."""
        if not (type(argument) is tuple and argument and isinstance(argument[0], Strided)):
            return argument
        candidates = [each for wanted in argument for each in self._candidates(call, wanted)]
        likeliest = max(candidates, key=lambda each: (each.is_unread, each.born), default=None)
        dtype = (likeliest and likeliest.layout.dtype) or "float32"
        return tuple(each._replace(dtype=dtype) for each in argument)

    def _operands(self, node: LinkedCall) -> dict[int, Held]:
        """The operands first take what is unread, from the last to the first, and weights after those."""
        call, tensors, found = node.launch.call, node.tensors, dict[int, Held]()
        if node.transfer and node.name == "copy" and len(tensors) == 2:  # The other tensor is the host's.
            is_upload = node.transfer == "copy_to_device"
            return {0: self._destination(node)} if is_upload else {1: self._read(call, tensors[1])}
        positions = sorted(
            node.read_positions, key=lambda at: (node.is_parameter(at), at > 0 or not node.is_in_place, -at)
        )
        candidates = {at: self._candidates(call, tensors[at], takes_blanks=not node.plan) for at in positions}

        def take(at: int, chosen: Held) -> None:
            if not (node.is_parameter(at) or call.backward_step):
                chosen = self._guesses.instead(node, chosen, candidates[at])
            found[at] = self._take(chosen, call, tensors[at])

        for at in filter(node.is_parameter, positions):
            candidates[at] = list(filter(_may_be_weight, candidates[at]))
        for needs_fit, at in product((True, False), positions):
            if at not in found:
                offered = [each for each in candidates[at] if each.fits(tensors[at]) or not needs_fit]
                saved = self._saved(call, at, tensors[at], candidates[at]) if at else None
                if chosen := saved or self._guesses.unread(call, tensors[at], offered):
                    take(at, chosen)
        if call.name.startswith("triton_") and positions and max(positions) not in found:
            last = tensors[max(positions)].packed()  # Inductor passes a kernel's result last.
            found[max(positions)] = Held(Storage(Contents(last), is_blank=True), last)
        for at in [at for at in positions if at not in found]:
            others = [each for each in candidates[at] if each not in found.values()] or candidates[at]
            chosen = self._saved(call, at, tensors[at])
            if chosen is None and tensors[at].shape and not node.is_parameter(at):
                chosen = self._guesses.read_again(call, others, is_beside_other=bool(found))
            take(at, chosen or self._unknown(call, tensors[at], is_data=not (at or node.is_parameter(at))))
        return found

    def _read(self, call: TracedCall, wanted: Strided) -> Held:
        candidates = self._candidates(call, wanted)
        chosen = self._guesses.unread(call, wanted, candidates) or next(iter(candidates), None)
        return self._take(chosen or self._unknown(call, wanted), call, wanted)

    def _candidates(self, call: TracedCall, wanted: Strided, *, takes_blanks: bool = False) -> list[Held]:
        """Compiled code makes views without a call, and so may an opaque call. An older trace lacks sizes."""
        hides_views = not call.has_values or any("Compiled" in each.name for each in call.ancestry())

        def may_be_reshaped(each: Held) -> bool:
            is_opaque = each.producer is not None and each.producer.plan is None and not each.is_view
            return (
                (hides_views or (is_opaque and each.is_unread)) and wanted.is_dense and each.layout.is_dense
            )

        return [
            each
            for each in reversed(self._held[wanted.elements])
            if each.storage.freed > call.start and (takes_blanks or not each.storage.is_blank)
            if wanted.dtype == each.layout.dtype or not (wanted.dtype and each.layout.dtype)
            if each.is_unread or not each.storage.value.is_weight
            if each.fits(wanted) or may_be_reshaped(each)
        ]

    def _saved(self, call: TracedCall, at: int, wanted: Strided, candidates: Possible = ()) -> Held | None:
        """In the backward pass, an operand or result of the forward call, unless a candidate is newer."""
        step = call.backward_step
        node = self._forward.get(step.details.get("Sequence number", -1)) if step else None
        if step is None or node is None or not wanted.is_dense:
            return None
        values = [*(each.value for each in node.reads.values()), *node.results]
        if "attention" in call.operator and at:
            # The queries, keys, values and result look alike, but follow the gradient in this order.
            values = (
                [node.reads[at - 1].value] if at <= 3 and at - 1 in node.reads else [*node.results, *values]
            )
        elif any(each.is_unread and (each.is_view or each.born > step.start) for each in candidates):
            return None
        for value in values:
            if value.layout.elements == wanted.elements and value.layout.dtype == wanted.dtype:
                return Held(Storage(value, has_known_strides=True), wanted, is_view=True)
        return None

    def _unknown(self, call: TracedCall, wanted: Strided, *, is_data: bool = True) -> Held:
        """An operand that no known tensor fits is a source, or else the result of an opaque call before it.

        A module that is called again reads the same weights.
        """
        value, last = Contents(wanted.surrounding()), self.nodes[-1] if self.nodes else None
        if is_data and wanted.shape and last and last.may_return_more:
            last.results.append(value := Contents(value.layout, last))
        elif call.module:
            self._sources_in[call.module] += 1
            known = self._weights.setdefault((call.module.name, self._sources_in[call.module], wanted), value)
            value = known if known.is_weight else value
        return Held(Storage(value, has_known_strides=True), wanted, is_view=True)

    def _take(self, chosen: Held, call: TracedCall, wanted: Strided) -> Held:
        storage = chosen.storage
        if not (chosen.is_view or storage.has_known_strides) and chosen.fits(wanted):
            storage.value.layout = chosen.layout = wanted._replace(dtype=wanted.dtype or chosen.layout.dtype)
        storage.has_known_strides, chosen.is_unread = True, False
        if chosen.layout[:3] != wanted[:3]:
            chosen = Held(storage, wanted._replace(offset=chosen.layout.offset), True, False)
        self._guesses.note_read(call, wanted, chosen)
        return self._hold(chosen)

    def _hold(self, candidate: Held) -> Held:
        alike = self._held[candidate.layout.elements]
        alike.pop(candidate, None)
        alike[candidate] = None
        if len(alike) > _MOST_CANDIDATES:  # One that waits for its reader is forgotten last.
            del alike[min(alike, key=lambda each: each.is_unread)]
        return candidate

    def _destination(self, node: LinkedCall) -> Held:
        """What a call such as `copy_` writes without reading: a new tensor, or a new view of an old one."""
        call, wanted = node.launch.call, node.tensors[0]
        candidates = self._candidates(call, wanted, takes_blanks=True)
        new = (each for each in candidates if each.is_unread and (each.storage.is_blank or each.is_view))
        return self._take(next(new, None) or self._unknown(call, wanted, is_data=False), call, wanted)

    def _add_possible_results(self, node: LinkedCall, operands: Possible) -> None:
        """An opaque call fills the tensors that were allocated for it, or else may change any operand."""
        call = node.launch.call
        if node.transfer == "copy_to_host":  # No later kernel reads its result.
            node.results += [Contents(each.layout.packed(), node) for each in operands[-1:]]
            return
        targets = [each for each in operands if each.storage.is_blank] if operands else self._blanks
        made = [layout for each in call.tree() for layout in allocated(each) if layout.elements > 1]
        if node.is_in_place and not targets:
            targets = list(operands if "_foreach" in call.name else operands[:1])
        elif not (targets or made or call.operator or "cache" in call.name):
            targets = [each for each in operands if each.producer and is_float(each.layout.dtype)]
        elif not (targets or made) and operands and operands[0].layout.shape:
            made = [Strided.of(operands[0].layout.shape, None, operands[0].layout.dtype)]
        for each in {each.storage: each for each in targets}.values():
            self._write(node, each)
        for layout in reversed(made):
            self._add_result(node, layout._replace(dtype=layout.dtype or "float32"))
        for each in operands:  # Several of them may be views of the memory that was written.
            each.is_unread = each.producer is node

    def _add_result(self, node: LinkedCall, layout: Strided) -> Held:
        node.results.append(value := Contents(layout, node))
        return self._hold(Held(Storage(value, self._freed(node.launch.call, layout)), layout))

    def _write(self, node: LinkedCall, target: Held) -> Held:
        storage, maker = target.storage, node.launch.call.parent
        if storage.is_blank and maker and target.layout.dtype:
            storage.freed = self._freed(maker, target.layout)
        storage.value, storage.is_blank = written(storage.value, target.layout, node), False
        storage.has_known_strides = target.is_unread = True
        return self._hold(target)

    def _freed(self, call: TracedCall, layout: Strided) -> float:
        """When the last was freed of the blocks that the call allocated and that could hold this result."""
        first, last = (bisect_left(self._allocations, (time,)) for time in (call.start, call.end))
        nbytes = layout.elements * DTYPE_BITS[layout.dtype] // 8
        ends = [each.end for each in self._allocations[first:last] if each.nbytes >= nbytes]
        return max([end for end in ends if end > call.end], default=inf)


def _may_be_weight(candidate: Held) -> bool:
    """A new view of a source may be one, and so may a cast of it."""
    node = candidate.producer
    is_converted = node and node.plan and not any(each.value.producer for each in node.reads.values())
    return candidate.is_unread and bool(node is None or is_converted)
