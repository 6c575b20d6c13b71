"""Infers which results each call read, since a trace gives tensors no identities.

An operand can be any earlier tensor or view with its shape, strides and type that has not been freed. Nearly
every result is read, and soon, so the latest one that is still unread is the first choice. The other rules
cover what models usually read twice or out of turn: residual streams, queries and keys, and rotary tables.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

from fusionviz.importers.profile.actions import Action, Blank, Launch, View, allocated
from fusionviz.importers.profile.events import Allocation, Call
from fusionviz.importers.profile.layouts import Layout
from fusionviz.importers.profile.values import Node, Read, Value, written
from fusionviz.ir.tensor import DTYPE_BITS

_MOST_CANDIDATES = 64
_PROJECTIONS = ("linear", "addmm", "mm")
_BACKWARD = "autograd::engine::evaluate_function"


class _Branch(NamedTuple):
    """One of several results that were computed from the same value, as queries, keys and values are."""

    siblings: list[Node]
    number: int

    @property
    def is_table(self) -> bool:
        """Whether the siblings are the cosines and sines of a rotary embedding, which every layer reads."""
        return not _projects(self.siblings[0])


@dataclass(eq=False)
class _Storage:
    value: Value
    freed: float = inf
    is_blank: bool = False
    has_known_strides: bool = False
    branch: _Branch | None = None


@dataclass(eq=False)
class _Tensor:
    storage: _Storage
    layout: Layout
    is_view: bool = False
    is_unread: bool = True

    @property
    def producer(self) -> Node | None:
        return self.storage.value.producer

    def fits(self, wanted: Layout) -> bool:
        is_free = not (self.is_view or self.storage.has_known_strides) and wanted.is_dense
        return self.layout.shape == wanted.shape and (is_free or self.layout.strides == wanted.strides)


def inferred_nodes(actions: Sequence[Action], allocations: Sequence[Allocation]) -> list[Node]:
    walk = _Walk(allocations)
    for action in actions:
        if isinstance(action, Launch):
            walk.launch(action)
        elif isinstance(action, View):
            walk.view(action)
        else:
            walk.blank(action)
    return walk.nodes


def backward_call(call: Call) -> Call | None:
    """The step of the backward pass that the call is a part of."""
    return next((each for each in call.ancestry() if each.name.startswith(_BACKWARD)), None)


def sequence_numbers(call: Call) -> set[int]:
    """Autograd gives a step of the backward pass the number of the forward call that it belongs to."""
    related = (each.details for each in (*call.ancestry(), *call.tree()))
    return {each["Sequence number"] for each in related if "Sequence number" in each}


class _Walk:
    def __init__(self, allocations: Sequence[Allocation]) -> None:
        self.nodes: list[Node] = []
        self._allocations = allocations
        self._tensors: dict[int, list[_Tensor]] = defaultdict(list)
        """By their numbers of elements, with the one that was last made or read at the end."""
        self._blanks: list[_Tensor] = []
        """Those that were allocated since the last launch."""
        self._read_by: dict[Node, list[_Tensor]] = {}
        self._forward: dict[int, Node] = {}
        self._siblings: dict[tuple[Value, bool], list[Node]] = defaultdict(list)
        self._last_branch: dict[tuple[str, Layout], _Branch] = {}
        self._weights: dict[tuple[object, ...], Value] = {}
        self._counts: Counter[object] = Counter()
        self._sliced: _Tensor | None = None

    def blank(self, action: Blank) -> None:
        self._blanks.append(self._add(_Tensor(_Storage(Value(action.layout), is_blank=True), action.layout)))

    def view(self, action: View) -> None:
        call, wanted, results = action
        candidates = self._candidates(call, wanted, takes_blanks=True)
        is_part = call.operator in ("slice", "select", "narrow") and results[0].elements < wanted.elements
        base = self._sliced_again(candidates, results[0]) if is_part else None
        base = base or self._unread(call, wanted, candidates) or self._read_again(call, wanted, candidates)
        base = self._take(base or self._unknown(wanted, call), call, wanted)
        self._sliced = base if is_part else None
        for each in results:
            offset = each.offset or base.layout.offset
            if offset + each.span > base.storage.value.layout.elements:
                offset = 0
            self._add(_Tensor(base.storage, each._replace(offset=offset), is_view=True))

    def launch(self, launch: Launch) -> None:
        launch.arguments = tuple(self._with_types(launch.call, each) for each in launch.arguments)
        node, self._sliced = Node.of(launch), None
        found = self._operands(node)
        for position, tensor in found.items():
            if not tensor.storage.is_blank:
                node.add_read(position, Read(tensor.storage.value, tensor.layout))
        node.classify_sources()
        self._read_by[node] = list(found.values())
        if node.plan:
            self._add_results(node, found)
        else:
            self._add_possible_results(node, found)
        if not backward_call(launch.call):
            self._forward |= dict.fromkeys(sequence_numbers(launch.call), node)
        self.nodes.append(node)
        self._blanks = []

    def _with_types(self, call: Call, argument: Any) -> Any:
        """The tensors of a list get the type of the latest tensor that one of them may be."""
        if not (type(argument) is tuple and argument and isinstance(argument[0], Layout)):
            return argument
        candidates = [each for wanted in argument for each in self._candidates(call, wanted)]
        likeliest = max(candidates, key=lambda each: each.is_unread, default=None)
        dtype = likeliest.layout.dtype if likeliest else "float32"
        return tuple(each._replace(dtype=dtype) for each in argument)

    def _operands(self, node: Node) -> dict[int, _Tensor]:
        call, tensors, found = node.launch.call, node.tensors, dict[int, _Tensor]()
        positions = [
            at for at in (node.plan.reads if node.plan else range(len(tensors))) if tensors[at].elements
        ]
        positions.sort(key=lambda at: (node.is_parameter(at), not (node.is_in_place and at == 0), -at))
        candidates = {at: self._candidates(call, tensors[at], takes_blanks=not node.plan) for at in positions}
        for at in positions:
            if node.is_parameter(at):
                candidates[at] = [each for each in candidates[at] if _may_be_weight(each)]
            tensor = self._saved(call, tensors[at], candidates[at]) if at else None
            if tensor := tensor or self._unread(call, tensors[at], candidates[at]):
                found[at] = self._take(self._instead(node, at, tensor, candidates[at]), call, tensors[at])
        if call.name.startswith("triton_") and positions and max(positions) not in found:
            last = tensors[max(positions)].packed()  # Inductor passes a kernel's results last.
            found[max(positions)] = _Tensor(_Storage(Value(last), is_blank=True), last)
        for at in [at for at in positions if at not in found]:
            others = [each for each in candidates[at] if each not in found.values()] or candidates[at]
            is_known = not node.is_parameter(at) and tensors[at].shape
            tensor = self._read_again(call, tensors[at], others, list(found.values())) if is_known else None
            tensor = tensor and self._instead(node, at, tensor, others)
            found[at] = self._take(tensor or self._unknown(tensors[at], call, node, at), call, tensors[at])
        return found

    def _candidates(self, call: Call, wanted: Layout, *, takes_blanks: bool = False) -> list[_Tensor]:
        """The tensors that an operand may be, the latest first."""
        alike = [
            each
            for each in reversed(self._tensors[wanted.elements][-_MOST_CANDIDATES:])
            if each.storage.freed > call.start and (takes_blanks or not each.storage.is_blank)
            if wanted.dtype == each.layout.dtype or not (wanted.dtype and each.layout.dtype)
            if each.is_unread or not each.storage.value.is_weight or each.producer
        ]
        if wanted.is_dense and _hides_views(call):
            return [each for each in alike if each.fits(wanted) or _may_be_reshaped(each, wanted)]
        return [each for each in alike if each.fits(wanted) or _is_unread_guess(each, wanted)]

    def _unread(self, call: Call, wanted: Layout, candidates: Sequence[_Tensor]) -> _Tensor | None:
        """The latest that no call has read, unless it is the turn of one of its siblings."""
        if (last := self._last_branch.get((call.name, wanted))) is not None:
            is_table = last.siblings[0].name in ("cos", "sin")
            turn = (last.number + 1) % len(last.siblings) if is_table else last.number + 1
            for each in candidates:
                if (is_table or each.is_unread) and _is_branch(each, last.siblings, turn):
                    return each
        unread = [each for each in candidates if each.is_unread]
        if not unread:
            return None
        chosen, branch = unread[0], unread[0].storage.branch
        if branch and branch.number + 1 == len(branch.siblings) > 2 - (
            branch.siblings[0].name in ("cos", "sin")
        ):
            for number in reversed(range(branch.number)):
                if not (earlier := [each for each in unread if _is_branch(each, branch.siblings, number)]):
                    break
                chosen = earlier[0]
        return chosen

    def _instead(self, node: Node, position: int, latest: _Tensor, candidates: Sequence[_Tensor]) -> _Tensor:
        """A projection of a projection is unlikely, as is a sine of a cosine. Both read the same value."""
        producer = latest.producer
        while producer and producer.name in ("mul", "div") and len(sources := self._computed(producer)) == 1:
            producer = sources[0].producer
        pair = {node.name, producer.name} if producer else set()
        if producer and (pair == {"cos", "sin"} or (_projects(node) and _projects(producer))):
            storages = [each.storage for each in self._read_by[producer] if not each.storage.value.is_weight]
            if not node.is_parameter(position) and not backward_call(node.launch.call):
                return next((each for each in candidates if each.storage in storages), latest)
        return latest

    def _computed(self, node: Node) -> list[_Tensor]:
        return [each for each in self._read_by[node] if each.layout.shape]

    def _sliced_again(self, candidates: Sequence[_Tensor], part: Layout) -> _Tensor | None:
        """Slices in a row cut up one tensor. A rotary embedding cuts up what it has just multiplied."""
        if self._sliced in candidates and part.offset:
            return self._sliced
        read = self._read_by[self.nodes[-1]] if self.nodes and self.nodes[-1].name == "mul" else []
        if any(each.storage.branch and each.storage.branch.is_table for each in read):
            return next((each for each in read if each in candidates), None)
        return None

    def _read_again(
        self, call: Call, wanted: Layout, candidates: Sequence[_Tensor], beside: Sequence[_Tensor] = ()
    ) -> _Tensor | None:
        """Which of the tensors that were read before is read again, `beside` the other operands."""
        if saved := self._saved(call, wanted, ()):
            return saved
        candidates = [each for each in candidates if not _is_local(each, call)] or candidates
        if not candidates:
            return None
        chosen, name = candidates[0], call.operator.strip("_")
        if name == "add" or "conv" in name:
            return self._stream(call, candidates)
        if (branch := chosen.storage.branch) and branch.siblings[0].name in ("cos", "sin"):
            return next((each for each in candidates if _is_branch(each, branch.siblings, 0)), chosen)
        while beside and (node := chosen.producer) and node.plan and node.plan.is_elementwise:
            sources = self._computed(node)
            earlier = [each for each in candidates if sources and each.storage is sources[0].storage]
            if len(sources) != 1 or not earlier or earlier[0] is chosen or node.module is not call.module:
                break
            chosen = earlier[0]
        return chosen

    def _stream(self, call: Call, candidates: Sequence[_Tensor]) -> _Tensor:
        """The start of a skip connection: the last sum of two branches, or else what the module was given."""
        ordered = sorted(
            candidates, key=lambda each: -(each.producer.launch.call.start if each.producer else 0)
        )
        for each in ordered:
            node = each.producer
            while node and node.is_in_place and node.name != "add" and 0 in node.reads:
                node = node.reads[0].value.producer
            if (
                node
                and node.name == "add"
                and all(read.layout.shape == each.layout.shape for read in node.reads.values())
            ):
                return each
        return ordered[-1] if len(ordered) < 4 else ordered[0]

    def _saved(self, call: Call, wanted: Layout, candidates: Sequence[_Tensor]) -> _Tensor | None:
        """In the backward pass, an operand or result of the forward call, unless a candidate is newer."""
        step = backward_call(call)
        if step is None or (node := self._forward.get(step.details.get("Sequence number", -1))) is None:
            return None
        for each in candidates:
            if each.is_unread and (
                each.is_view or (each.producer and each.producer.launch.call.start > step.start)
            ):
                return None
        for value in (*(each.value for each in node.reads.values()), *node.results):
            if (value.layout.elements, value.layout.dtype) == (
                wanted.elements,
                wanted.dtype,
            ) and wanted.is_dense:
                return _Tensor(_Storage(value, has_known_strides=True), wanted, is_view=True)
        return None

    def _unknown(self, wanted: Layout, call: Call, node: Node | None = None, position: int = 0) -> _Tensor:
        """An operand that no known tensor fits is the result of the last call, if opaque, or a source."""
        whole = wanted.packed() if 0 in wanted.strides and wanted.span < wanted.elements else wanted
        if not whole.is_dense:
            rows = max(zip(whole.strides, whole.shape, strict=True))
            whole = Layout.of([max(rows[0] * rows[1], whole.span)], None, wanted.dtype)
        value = Value(whole)
        if wanted.shape and (node is None or not (node.is_parameter(position) or node.reads or position)):
            for earlier in self.nodes[-1:]:
                if not earlier.plan and all(each.first_read == inf for each in earlier.results):
                    earlier.results.append(value := Value(whole, earlier))
        if node and call.module and value.producer is None:
            self._counts[call.module] += 1
            key = call.module.name, self._counts[call.module], wanted
            if (known := self._weights.setdefault(key, value)).is_weight:
                value = known
        return self._add(_Tensor(_Storage(value, has_known_strides=True), wanted, is_view=True))

    def _take(self, tensor: _Tensor, call: Call, wanted: Layout) -> _Tensor:
        """Mark a tensor as read. Its first reader tells the strides that a result was given."""
        storage = tensor.storage
        if not (tensor.is_view or storage.has_known_strides) and tensor.fits(wanted):
            storage.value.layout = tensor.layout = wanted
        storage.has_known_strides, tensor.is_unread = True, False
        if tensor.layout[:3] != wanted[:3]:
            tensor = _Tensor(storage, wanted._replace(offset=tensor.layout.offset), True, False)
        if storage.branch:
            self._last_branch[call.name, wanted] = storage.branch
        return self._add(tensor)

    def _add(self, tensor: _Tensor) -> _Tensor:
        alike = self._tensors[tensor.layout.elements]
        if tensor in alike[-_MOST_CANDIDATES:]:
            del alike[alike.index(tensor, max(len(alike) - _MOST_CANDIDATES, 0))]
        alike.append(tensor)
        return tensor

    def _add_results(self, node: Node, found: dict[int, _Tensor]) -> None:
        assert node.plan is not None
        call, branch = node.launch.call, self._branch(node, list(found.values()))
        if node.is_in_place:
            wanted = node.tensors[0]
            targets = self._candidates(call, wanted, takes_blanks=True)
            target = found.get(0) or next((each for each in targets if _awaits_write(each)), None)
            self._write(node, self._take(target or self._unknown(wanted, call), call, wanted))
            self._tensors[wanted.elements][-1].storage.branch = branch
            return
        for each in node.plan.results:
            self._add_result(node, Layout.of(each.shape, None, each.dtype)).storage.branch = branch

    def _add_possible_results(self, node: Node, found: dict[int, _Tensor]) -> None:
        """An opaque call fills the tensors that were allocated for it, or else may change any operand."""
        call, operands = node.launch.call, [found[at] for at in sorted(found)]
        targets = [each for each in operands if each.storage.is_blank] if operands else self._blanks
        made = [layout for each in call.tree() for layout in allocated(each) if layout.elements > 1]
        if node.is_in_place and not targets:
            targets = operands if "_foreach" in call.name else operands[:1]
        elif not (targets or made or call.operator):
            targets = [each for each in operands if each.producer]
        elif not (targets or made) and operands:
            made = [Layout.of(operands[0].layout.shape, None, operands[0].layout.dtype)]
        for each in {each.storage: each for each in targets if each.layout.dtype}.values():
            self._write(node, each)
        for layout in reversed(made):
            self._add_result(node, layout._replace(dtype=layout.dtype or "float32"))

    def _add_result(self, node: Node, layout: Layout) -> _Tensor:
        node.results.append(value := Value(layout, node))
        return self._add(_Tensor(_Storage(value, self._freed(node.launch.call, layout)), layout))

    def _write(self, node: Node, target: _Tensor) -> None:
        storage = target.storage
        if storage.is_blank and node.launch.call.parent:
            storage.freed = self._freed(node.launch.call.parent, target.layout)
        if not storage.value.layout.dtype:
            storage.value.layout = storage.value.layout._replace(dtype=target.layout.dtype)
        storage.value, storage.is_blank = written(storage.value, target.layout, node), False
        storage.has_known_strides = target.is_unread = True
        self._add(target)

    def _freed(self, call: Call, layout: Layout) -> float:
        """When the last was freed of the blocks that the call allocated and that could hold this result."""
        first, last = (bisect_left(self._allocations, (time,)) for time in (call.start, call.end))
        nbytes = layout.elements * DTYPE_BITS[layout.dtype] // 8
        ends = [each.end for each in self._allocations[first:last] if each.nbytes >= nbytes]
        return max([end for end in ends if end > call.end], default=inf)

    def _branch(self, node: Node, operands: Sequence[_Tensor]) -> _Branch | None:
        """A projection starts a branch, and a call that only continues one stays on it."""
        data = [each for each in operands if not each.storage.value.is_weight or each.producer]
        if len(data) == 1 and (_projects(node) or node.name in ("cos", "sin")):
            siblings = self._siblings[data[0].storage.value, _projects(node)]
            siblings.append(node)
            return _Branch(siblings, len(siblings) - 1)
        largest = max((each.layout.elements for each in data), default=0)
        branches = [each.storage.branch for each in data if each.layout.elements == largest]
        return branches[0] if branches and all(each == branches[0] for each in branches) else None


def _projects(node: Node) -> bool:
    return node.name in _PROJECTIONS


def _is_branch(tensor: _Tensor, siblings: list[Node], number: int) -> bool:
    branch = tensor.storage.branch
    return branch is not None and branch.siblings is siblings and branch.number == number


def _hides_views(call: Call) -> bool:
    """Compiled code makes views without any call, and an older trace does not record their sizes."""
    return "Concrete Inputs" not in call.details or any("Compiled" in each.name for each in call.ancestry())


def _may_be_reshaped(tensor: _Tensor, wanted: Layout) -> bool:
    return tensor.layout.is_dense and not tensor.storage.value.is_weight


def _is_unread_guess(tensor: _Tensor, wanted: Layout) -> bool:
    """An opaque call may reshape what it allocates before it returns it."""
    node = tensor.producer
    return tensor.is_unread and wanted.is_dense and tensor.layout.is_dense and bool(node and not node.plan)


def _awaits_write(tensor: _Tensor) -> bool:
    return tensor.is_unread and (tensor.storage.is_blank or tensor.is_view)


def _may_be_weight(tensor: _Tensor) -> bool:
    """A view of a weight may be one, and so may a cast of it."""
    node = tensor.producer
    return tensor.is_unread and (node is None or bool(node.plan and not any(_producers(node))))


def _producers(node: Node) -> Iterator[Node | None]:
    return (each.value.producer for each in node.reads.values())


def _is_local(tensor: _Tensor, call: Call) -> bool:
    """Whether it was computed and read inside a module that has ended, and so was hardly returned."""
    node = tensor.producer
    ended = [
        each.end for each in (node.module.lineage() if node and node.module else ()) if each.end < call.start
    ]
    return bool(ended) and tensor.storage.value.first_read < ended[0]
