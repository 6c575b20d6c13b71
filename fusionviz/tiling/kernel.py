"""A kernel before it is tiled. Tensors are numbered, so the kernels of repeated layers compare equal."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from math import isqrt
from typing import NamedTuple

from fusionviz.ir.definition import Family
from fusionviz.ir.errors import TileError
from fusionviz.ir.formulas import exponentials
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.index_map import Gathered, Index, IndexMap, window_reach
from fusionviz.ir.op import Op, operand_dtype
from fusionviz.ir.schedule import Depths
from fusionviz.ir.tensor import MASKED, Band, Shape, Tensor
from fusionviz.ops.declared import declared_map
from fusionviz.ops.scatter import SCATTER
from fusionviz.tiling.attention import SoftmaxChain, log_sums, masked_sums, softmax_chains
from fusionviz.tiling.batch import Num
from fusionviz.tiling.dataflow import Placement
from fusionviz.tiling.reductions import Reductions
from fusionviz.tiling.spelled import Spelled, as_one_op, spelled_ops
from fusionviz.tiling.tables import LoadedTable, loaded_table


@dataclass(frozen=True, eq=False)
class KernelBody:
    """Tensor i is the result of op i, in topological order. The tensors from outside come after those."""

    ops: tuple[Op, ...]
    tensors: tuple[Tensor, ...]
    operands: tuple[tuple[int, ...], ...]
    listed: tuple[int, ...]
    """The ops in the order in which the schedule lists them, which decides the order of the tile loops."""

    @property
    def signature(self) -> tuple[object, ...]:
        """Equal for two bodies that cost the same."""
        ops = [(op.kind, op.attrs, op.flops) for op in self.ops]
        return *ops, *map(_as_priced, self.tensors), self.operands, self.listed

    @cached_property
    def accesses(self) -> list[tuple[IndexMap, list[Shape]]]:
        """Each op's index map, with the shapes of its operands."""
        accesses = []
        for op, operands in zip(self.ops, self.operands, strict=True):
            shapes = [self.tensors[index].shape for index in operands]
            accesses.append(((declared_map if op.declared else op.access.index_map)(op, shapes), shapes))
        return accesses

    @cached_property
    def is_declared(self) -> bool:
        return any(op.declared for op in self.ops)

    @cached_property
    def bands(self) -> frozenset[int]:
        return frozenset([index for index, tensor in enumerate(self.tensors) if tensor.band])

    @cached_property
    def masked_sums(self) -> dict[int, Band]:
        return {} if self.is_declared else masked_sums(self)

    @cached_property
    def loaded_tables(self) -> dict[int, LoadedTable]:
        """By the gather that reads it."""
        gathers = (at for at, op in enumerate(self.ops) if op.kind == "gather" and not op.declared)
        return {at: table for at in gathers if (table := loaded_table(self, at))}

    @cached_property
    def scatters(self) -> frozenset[int]:
        """They always write to slow memory."""
        return frozenset([at for at, op in enumerate(self.ops) if op.access is SCATTER and not op.declared])

    def operand_tensors(self, index: int) -> list[Tensor]:
        return [self.tensors[at] for at in self.operands[index]]

    def whole(self, index: int) -> Tensor:
        """The tensor as it lies in memory. For a scatter, `tensors` has only the part that it writes."""
        if index not in self.scatters:
            return self.tensors[index]
        return replace(self.tensors[index], shape=self.tensors[self.operands[index][0]].shape)

    @cached_property
    def readers(self) -> list[list[int]]:
        readers: list[list[int]] = [[] for _ in self.tensors]
        for reader, operands in enumerate(self.operands):
            for index in set(operands):
                readers[index].append(reader)
        return readers

    @cached_property
    def exchanged(self) -> set[int]:
        """What a GPU's threads exchange: a contraction's factors, what they are made of, and transposes."""
        found: set[int] = set()
        for index in reversed(range(len(self.ops))):
            if index in found or self.ops[index].access.contracts:
                found.update(self.operands[index][: None if index in found else 2])
        return found | {index for index, op in enumerate(self.ops) if op.kind == "transpose"}

    @cached_property
    def in_registers(self) -> set[int]:
        """What a GPU's threads compute, or compute with, apart from a contraction's factors and its sums."""
        found: set[int] = set()
        for index, op in reversed(list(enumerate(self.ops))):
            if op.access.contracts:
                found.update(self.operands[index][2:])
            elif op.family is not Family.VIEW or index in found or index not in self.exchanged:
                found.update([index, *self.operands[index]])
        return {at for at in found if at >= len(self.ops) or not self.ops[at].access.contracts}

    @cached_property
    def read_by_rows(self) -> set[int]:
        """The tensors around a matmul or a reduction of rows, which cannot move as flat arrays."""
        found: set[int] = set()
        for index, op in reversed(list(enumerate(self.ops))):
            last_axes = [(len(shape) - 1,) for shape in self.accesses[index][1][:1]]
            reduces_rows = op.family is Family.REDUCTION and op.attrs.get("axes") in last_axes
            if index in found or reduces_rows or op.kind == "matmul":
                found.update(self.operands[index])
        for index, operands in enumerate(self.operands):
            if not found.isdisjoint(operands):
                found.add(index)
        return found

    @cached_property
    def spelled(self) -> tuple[Spelled, ...]:
        return tuple(spelled_ops(self))

    def simplified(self, roles: "Roles") -> "KernelBody":
        """The body as a GPU's kernel is written. Each tensor keeps its number."""
        body = reduce(as_one_op, roles.spelled, self)
        if not roles.reshaped:
            return body
        tensors = list(body.tensors)
        for index in roles.reshaped:
            (source,) = body.operands[index]
            tensors[source] = replace(tensors[source], shape=tensors[index].shape)
        return replace(body, tensors=tuple(tensors))

    @cached_property
    def reshapes_of_loads(self) -> tuple[int, ...]:
        """The reshapes that alone read a tensor from outside, which can then be loaded in their shape."""
        reshapes = (at for at, op in enumerate(self.ops) if op.is_free_reshape and not self.scatters)
        return tuple(
            at
            for at in reshapes
            if (source := self.operands[at][0]) >= len(self.ops) and self.readers[source] == [at]
            if not (self.tensors[source].band or self.is_declared)
        )

    @cached_property
    def exponentials(self) -> list[int]:
        return [exponentials(op, self.operand_tensors(index)) for index, op in enumerate(self.ops)]

    @cached_property
    def dtypes(self) -> list[str]:
        """The type that each op computes in. For a comparison or an int8 matmul it is not the result's."""
        operands = ([self.tensors[index] for index in indices] for indices in self.operands)
        return [operand_dtype(op, tensors) for op, tensors in zip(self.ops, operands, strict=True)]


def _as_priced(tensor: Tensor) -> tuple[object, ...]:
    """Of a constant's values, only those of a mask, a guard or a square can change a price."""
    fill = tensor.scalar
    special = fill if fill is not None and (fill in (0, 2) or fill <= MASKED) else None
    return tensor.shape, tensor.dtype, tensor.nbytes, tensor.band, special


def number_kernel(
    graph: Graph, ops: Sequence[str], reads: Sequence[str]
) -> tuple[tuple[str, ...], KernelBody]:
    """The names of a kernel's tensors in the order of their numbers, and its body."""
    ordered = graph.in_order(ops) if len(ops) > 1 else tuple(ops)
    names = (*ordered, *reads)
    number = {name: index for index, name in enumerate(names)}
    members = tuple([_as_tiled(graph, name, ordered) for name in ordered])
    operands = tuple([tuple([number[source] for source in op.inputs]) for op in members])
    tensors = (*[op.result for op in members], *[graph.tensor[name] for name in reads])
    return names, KernelBody(members, tensors, operands, tuple([number[name] for name in ops]))


def _as_tiled(graph: Graph, name: str, inside: Container[str]) -> Op:
    """An op as its kernel computes it. The result of a scatter is only the part that it writes."""
    op = graph.op[name]
    if op.access is not SCATTER or op.declared or any(reader in inside for reader in graph.readers[name]):
        return op
    return replace(op, result=Tensor(name, graph.tensor[op.inputs[1]].shape, op.result.dtype))


class Roles(NamedTuple):
    """A `Placement` in terms of a body's tensor numbers."""

    stored: frozenset[int] = frozenset()
    resident: frozenset[int] = frozenset()
    fetched: frozenset[int] = frozenset()
    same_as: tuple[tuple[int, int], ...] = ()
    """Pairs of tensors from outside that have the same storage and shape under two names."""
    in_place: frozenset[int] = frozenset()
    """The updates that write only their new part."""
    warm: tuple[tuple[int, float], ...] = ()
    """The tensors from outside that an earlier kernel left in the shared cache, each with its share."""
    spelled: tuple[Spelled, ...] = ()
    """The softmaxes and variances that run as one op, since none of their parts has to be kept."""
    reshaped: tuple[int, ...] = ()
    """The reshapes whose operands are loaded in their shape."""

    @classmethod
    def of(
        cls, names: tuple[str, ...], body: KernelBody, placement: Placement, hardware: Hardware
    ) -> "Roles":
        stored = frozenset(map(names.index, placement.stored)) | body.scatters
        spelled = body.spelled if hardware.gpu_rules and not hardware.op_costs else ()
        if spelled:
            kept = {*placement.stored, *placement.resident}
            spelled = tuple(each for each in spelled if kept.isdisjoint(names[at] for at in each.parts))
        reshaped = body.reshapes_of_loads if hardware.gpu_rules else ()
        if not (placement.resident or placement.aliases or placement.in_place):
            return cls(stored, spelled=spelled, reshaped=reshaped)
        aliases, outside = dict(placement.aliases), range(len(body.ops), len(names))
        storage = [aliases.get(name, name) for name in names]
        resident = frozenset(index for index, name in enumerate(storage) if name in placement.resident)
        # A tensor that is read under two names is still fetched once.
        fetched = frozenset(storage.index(name, outside.start) for name in placement.fetched)
        first: dict[tuple[str, Shape], int] = {}
        pairs = ((at, first.setdefault((storage[at], body.tensors[at].shape), at)) for at in outside)
        in_place = frozenset(
            index
            for index in stored.intersection(map(names.index, placement.in_place))
            if body.operands[index][0] not in resident
            and (index in body.scatters or (hardware.gpu_rules and index not in resident))
        )
        same_as = tuple(pair for pair in pairs if pair[0] != pair[1])
        alone = tuple(at for at in reshaped if storage.count(storage[body.operands[at][0]]) == 1)
        return cls(stored, resident, fetched, same_as, in_place, spelled=spelled, reshaped=alone)


class TileSizes(NamedTuple):
    """A kernel's loops with nothing left automatic. In a batch of candidates, the numbers are arrays."""

    tile: Sequence[Num]
    depth: Num | None = None
    split: Num | None = None
    depths: tuple[tuple[int, Num], ...] = ()
    """Pairs of an op's number and its own depth."""


def numbered_depths(names: Sequence[str], body: KernelBody, depths: Depths) -> tuple[tuple[int, int], ...]:
    """A kernel's `depths` by op number. A depth for an op that has left the kernel is passed over."""
    own = dict(depths)
    return tuple([(at, own[names[at]]) for at in range(len(body.ops)) if names[at] in own]) if own else ()


class PlacedKernel:
    """A body with its roles: everything that decides a kernel's cost, except the tile and the hardware.

    Tile loops run over its sinks. A sink is a result that no op in the kernel reads, or one that must be
    kept although its readers here do not need all of it.
    """

    def __init__(self, body: KernelBody, roles: Roles) -> None:
        self.body = body = body.simplified(roles)
        self.stored, self.resident, self.fetched = roles[:3]
        self.kept = self.stored | self.resident
        """The tensors that must exist whole when the kernel ends."""
        self.same_as, self.in_place = dict(roles.same_as), roles.in_place
        self.appends = self.in_place - body.scatters if self.in_place else self.in_place
        """The concats that store only what they add to a cache. Readers here see them as views."""
        self.warm = dict(roles.warm)
        self.covered: set[int] = set()
        """The tensors of which every tiling computes or reads every element."""
        self.reads_everything = True
        """False if some tiling could leave part of a tensor unread, and so beat a single whole tile."""
        sinks = self._find_sinks()
        self.log_sums = log_sums(self)
        """The log-sum-exps that need no tile loop, since they are computed beside an attention's result."""
        self.tile_loops: dict[Shape, list[int]] = {}
        """The sinks of each shape, in the order in which their loops run."""
        for index in (each for each in sinks if each not in self.log_sums):
            self._last_shape = self.written(index).shape
            self.tile_loops.setdefault(self._last_shape, []).append(index)
        rank = max(map(len, self.tile_loops))
        padded = [(1,) * (rank - len(shape)) + shape for shape in self.tile_loops]
        self.extents: Shape = tuple([max(1, *column) for column in zip(*padded, strict=True)])
        """The largest useful tile: the sinks' shapes, aligned at the last axis."""

    @cached_property
    def reductions(self) -> Reductions:
        return Reductions(self)

    @cached_property
    def softmax_chains(self) -> dict[int, SoftmaxChain]:
        return softmax_chains(self)

    def written(self, index: int) -> Tensor:
        """The part of a result that the kernel writes, which lies at the end of each axis."""
        tensor = self.body.tensors[index]
        if index not in self.appends:
            return tensor
        axis, shape = self.body.ops[index].attrs["axis"], list(tensor.shape)
        shape[axis] -= self.body.tensors[self.body.operands[index][0]].shape[axis]
        return Tensor(tensor.name, tuple(shape), tensor.dtype)

    def full_tile(self, tile: int | Sequence[int]) -> Shape:
        """A schedule's tile as one extent for each axis of `extents`, and no larger than those."""
        rank = len(self.extents)
        if isinstance(tile, int):
            windows = (
                [op for op in self.body.ops if "strides" in op.attrs and op.family is Family.WINDOW]
                if rank >= 3
                else ()
            )
            is_image = windows and any(len(op.attrs.get("kernel_shape", ())) == 2 for op in windows)
            tile = (tile, isqrt(tile), isqrt(tile)) if is_image else (tile, tile)[:rank]
        elif len(tile) not in (rank, len(self._last_shape)):
            raise TileError(
                f"its tile has {len(tile)} extent(s), but its result has shape {list(self._last_shape)}"
            )
        return tuple(map(min, (1,) * (rank - len(tile)) + tuple(tile), self.extents))

    def _find_sinks(self) -> list[int]:
        body, sinks = self.body, set()
        for index in (*reversed(range(len(body.ops))), *range(len(body.ops), len(body.tensors))):
            if not body.readers[index]:
                sinks.add(index)
            elif index in self.appends:
                self.reads_everything = False
                sinks.add(index)
            elif not is_covered(body, index, self.covered, self.appends):
                self.reads_everything = False
                if index >= len(body.ops) or index not in self.kept:
                    continue
                sinks.add(index)
            self.covered.add(index)
        return [index for index in body.listed if index in sinks]


def is_covered(body: KernelBody, index: int, covered: Container[int], appends: Container[int]) -> bool:
    """Whether one `covered` reader reads all of the tensor, or slices along one axis do so together."""
    strips = []
    for reader in body.readers[index]:
        op = body.ops[reader]
        if reader not in covered or not op.result.elements:
            continue
        if op.family not in _PARTIAL_READERS or index in body.operands[reader][1:]:
            return True
        if reader in body.scatters or reader in appends:
            continue
        index_map, shapes = body.accesses[reader]
        indices = index_map.operands[0]
        partial = [
            (axis, each)
            for axis, each in enumerate(indices if isinstance(indices, tuple) else ())
            if not _covers(each, shapes[0][axis], op.result.shape, index_map.reductions)
        ]
        if not partial:
            return True
        axis, cut = partial[0]
        if len(partial) == 1 and isinstance(cut, Index) and cut.stride == 1 and not cut.padded:
            strips.append((cut.offset, cut.offset + op.result.shape[axis], axis))
    reached: dict[int, int] = {}
    for start, stop, axis in sorted(strips):
        if start <= reached.get(axis, 0):
            reached[axis] = max(reached.get(axis, 0), stop)
    return any(stop >= body.tensors[index].shape[axis] for axis, stop in reached.items())


_PARTIAL_READERS = frozenset({Family.WINDOW, Family.VIEW, Family.LOOKUP})
"""Ops of these families may leave part of their first operand unread."""


def _covers(index: object, extent: int, result: Shape, reductions: Shape) -> bool:
    """Whether an index takes every value below `extent`, over the whole result."""
    if not isinstance(index, Index) or index.axis is None:
        return not isinstance(index, Gathered)
    count = result[index.axis]
    if index.reduction is None:
        return count >= extent
    reach = window_reach(reductions[index.reduction], index.dilation)
    has_no_gaps = index.stride <= reach or count == 1
    return has_no_gaps and index.offset <= 0 and (count - 1) * index.stride + index.offset + reach >= extent
