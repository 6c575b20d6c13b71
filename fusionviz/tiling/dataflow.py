"""The flow of tensors between a schedule's kernels: what each one reads, stores and finds resident."""

from collections.abc import Callable, Collection
from functools import partial
from itertools import chain
from typing import NamedTuple

from fusionviz.ir.definition import Family
from fusionviz.ir.errors import ScheduleError, listing, unknown
from fusionviz.ir.graph import Graph
from fusionviz.ir.schedule import Schedule, kernel_label
from fusionviz.ops.scatter import SCATTER
from fusionviz.tiling.updates import UPDATES, check_scatter, is_in_place


class Boundary(NamedTuple):
    """The tensors that a set of ops reads from outside, and its size."""

    reads: tuple[str, ...]
    size: int
    """The ops that count toward the fusion depth. A kernel with none only renames, and is free."""


class Placement(NamedTuple):
    """Where a kernel's tensors are. `stored`, `resident` and `fetched` name storage, never an alias of it."""

    stored: tuple[str, ...] = ()
    resident: tuple[str, ...] = ()
    """Everything that is whole in fast memory while the kernel runs."""
    fetched: tuple[str, ...] = ()
    """The part of `resident` that this kernel must load first."""
    copies: tuple[str, ...] = ()
    """Ops that an earlier kernel has computed too."""
    aliases: tuple[tuple[str, str], ...] = ()
    """The storage behind each tensor that the kernel knows by another name."""
    in_place: tuple[str, ...] = ()
    """The scatters and concats that may write into their first operand instead of copying it."""


class LiveRange(NamedTuple):
    """A tensor is resident in fast memory from kernel `first` through kernel `last`."""

    tensor: str
    first: int
    last: int


def boundary_of(graph: Graph, ops: tuple[str, ...]) -> Boundary:
    """Raises if these ops cannot form a kernel on any hardware."""
    inside = set(ops)
    if not ops:
        raise ScheduleError("it has no ops")
    if len(inside) < len(ops):
        repeated = sorted({name for name in ops if ops.count(name) > 1})
        raise ScheduleError(f"it lists {listing(repeated)} twice")
    reads: dict[str, None] = {}
    size = 0
    for name in ops:
        if (op := graph.op.get(name)) is None:
            raise ScheduleError(unknown("op", name, graph.op))
        if op.access.family is Family.OPAQUE and len(ops) > 1:
            raise ScheduleError(f"{name!r} is opaque, so it must run alone")
        if op.access is SCATTER and not op.declared:
            check_scatter(graph, op, inside)
        size += not op.is_free_reshape
        for source in op.inputs:
            if source not in inside:
                reads[source] = None
    return Boundary(tuple(reads), size)


class Dataflow:
    """Follows every tensor through a schedule. Raises `ScheduleError` if it cannot run."""

    def __init__(
        self, graph: Graph, schedule: Schedule, boundary: Callable[[tuple[str, ...]], Boundary]
    ) -> None:
        self.graph = graph
        self.schedule = schedule
        self.kernels = schedule.kernels
        self.boundaries: list[Boundary] = []
        self.home: dict[str, int] = {}
        """The first kernel that computes each op."""
        self.aliases: dict[str, str] = {}
        self.readers: dict[str, list[int]] = {}
        """By storage, the kernels that read it from outside. Free kernels read nothing."""
        self.live_ranges: dict[str, list[LiveRange]] = {}
        self.warnings: list[str] = []
        self._copies: dict[int, list[str]] = {}
        self._placements: list[Placement] | None = None
        self._alias_reads: list[tuple[int, str]] = []
        try:
            self._follow(boundary)
        except ScheduleError as error:
            raise ScheduleError(f"kernel {kernel_label(len(self.boundaries))}: {error}") from None
        if len(self.home) < len(graph.ops):
            missing = (name for name in graph.op if name not in self.home)
            raise ScheduleError(f"no kernel computes {listing(missing)}")
        self._find_live_ranges()

    def storage(self, tensor: str) -> str:
        """The tensor whose bytes `tensor` names: itself, unless a free kernel made it."""
        return self.aliases.get(tensor, tensor)

    def touches(self, index: int, tensor: str) -> bool:
        """Whether the kernel computes or reads `tensor`, under any name."""
        storage = self.storage(tensor)
        names = (*self.kernels[index].ops, *self.boundaries[index].reads)
        return any(self.storage(name) == storage for name in names)

    def is_read_after(self, index: int, tensor: str) -> bool:
        return self.readers.get(self.storage(tensor), [-1])[-1] > index

    def retention_obstacle(self, index: int, tensor: str) -> str | None:
        """Why the kernel cannot usefully retain `tensor`; None if it can."""
        label = kernel_label(index)
        if not self.boundaries[index].size or not self.touches(index, tensor):
            return f"{label} does not have {tensor!r} at hand"
        return None if self.is_read_after(index, tensor) else f"no kernel after {label} reads {tensor!r}"

    def live_range_at(self, index: int, tensor: str) -> LiveRange | None:
        """Of two ranges that meet at the kernel, this is the later, which the kernel itself retains."""
        ranges = reversed(self.live_ranges.get(self.storage(tensor), ()))
        return next((live for live in ranges if live.first <= index <= live.last), None)

    def placements(self) -> list[Placement]:
        """One for each kernel. The list is shared between callers."""
        if self._placements is None:
            self._placements = self._place()
        return self._placements

    def _place(self) -> list[Placement]:
        count = len(self.kernels)
        resident: list[tuple[str, ...]] = [()] * count
        fetched: list[tuple[str, ...]] = [()] * count
        for tensor, first, last in chain.from_iterable(self.live_ranges.values()):
            for index in range(first, last + 1):
                resident[index] += (tensor,)
            if first in self.readers[tensor]:
                fetched[first] += (tensor,)

        stored: list[tuple[str, ...]] = [()] * count
        outputs = {self.storage(name) for name in self.graph.outputs}
        readers, live_ranges = self.readers, self.live_ranges
        for tensor, home in self.home.items():
            is_loaded = tensor in readers and (
                tensor not in live_ranges
                or any(tensor not in resident[at] or tensor in fetched[at] for at in readers[tensor])
            )
            if is_loaded or tensor in outputs:
                stored[home] += (tensor,)

        copies: list[tuple[str, ...]] = [()] * count
        for index, names in self._copies.items():
            copies[index] = tuple(names)
        renamed: list[tuple[tuple[str, str], ...]] = [()] * count
        for index, name in self._alias_reads:
            renamed[index] += ((name, self.aliases[name]),)
        in_place: list[tuple[str, ...]] = [()] * count
        for op in self.graph.ops:
            if op.kind in UPDATES:
                home = self.home[op.name]
                if is_in_place(
                    self.graph, self.kernels[home], op, partial(self._is_needed, op.name, outputs)
                ):
                    in_place[home] += (op.name,)
        return list(map(Placement, stored, resident, fetched, copies, renamed, in_place))

    def _is_needed(self, update: str, outputs: Collection[str], old: str) -> bool:
        """Whether the state that an update replaces is still read, by its kernel's other ops or later."""
        index, storage = self.home[update], self.storage(old)
        if storage in outputs or storage in self.graph.weight_names or self.is_read_after(index, old):
            return True
        others = (self.graph.op[name] for name in self.kernels[index].ops if name != update)
        reads = [*chain.from_iterable(op.inputs for op in others), *self.graph.op[update].inputs[1:]]
        return storage in map(self.storage, reads)

    def _follow(self, boundary_of_ops: Callable[[tuple[str, ...]], Boundary]) -> None:
        # This runs over the whole schedule on every edit, so it is one loop on local names.
        ops, home, aliases, readers = self.graph.op, self.home, self.aliases, self.readers
        for index, kernel in enumerate(self.kernels):
            reads, size = boundary = boundary_of_ops(kernel.ops)
            for name in reads:
                if name not in home and name in ops:
                    raise ScheduleError(f"it reads {name!r}, which no earlier kernel computes")
                if name in aliases:
                    self._alias_reads.append((index, name))
                    name = aliases[name]
                if size:
                    readers.setdefault(name, []).append(index)
            for name in kernel.ops if size else self.graph.in_order(kernel.ops):
                if home.setdefault(name, index) != index:
                    self._copies.setdefault(index, []).append(name)
                elif not size:
                    aliases[name] = self.storage(ops[name].inputs[0])
            self.boundaries.append(boundary)

    def _find_live_ranges(self) -> None:
        for index, kernel in enumerate(self.kernels):
            for name in kernel.retain:
                storage = self._retained_storage(index, name)
                if storage is not None and self.live_range_at(index, storage) is None:
                    live = LiveRange(storage, index, self.readers[storage][-1])
                    self.live_ranges.setdefault(storage, []).append(live)
            for name in kernel.release:
                self._check_known(index, name)
                if live_ranges := self.live_ranges.get(self.storage(name)):
                    live_ranges[-1] = live_ranges[-1]._replace(last=min(live_ranges[-1].last, index))
                else:
                    self.warnings.append(f"{kernel_label(index)} releases {name!r}, which is not resident")

    def _retained_storage(self, index: int, name: str) -> str | None:
        """The storage that retaining `name` keeps. None, with a warning, if retaining it has no effect."""
        label = kernel_label(index)
        self._check_known(index, name)
        if not self.touches(index, name):
            raise ScheduleError(f"kernel {label}: it retains {name!r}, which it neither computes nor reads")
        if not self.boundaries[index].size:
            self.warnings.append(f"{label} only reshapes, so it does not retain {name!r}")
        elif not self.is_read_after(index, name):
            self.warnings.append(f"{label} retains {name!r}, which no later kernel reads")
        else:
            return self.storage(name)
        return None

    def _check_known(self, index: int, name: str) -> None:
        if name not in self.graph.tensor:
            raise ScheduleError(f"kernel {kernel_label(index)}: {unknown('tensor', name, self.graph.tensor)}")
