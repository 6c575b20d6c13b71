"""A kernel's ops by number, not by name, so that the kernels of repeated layers are one body."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isqrt
from typing import NamedTuple

from fusionviz.cost.needs import taken_ranges, window_reaches
from fusionviz.ir.errors import TileError
from fusionviz.ir.graph import Graph
from fusionviz.ir.op import Op, operand_dtype
from fusionviz.ir.op_table import GATHER, SLICE, Family
from fusionviz.ir.tensor import Shape, Tensor


@dataclass(frozen=True, eq=False)
class Body:
    """Tensor i is the result of op i, in topological order; the tensors from outside follow."""

    ops: tuple[Op, ...]
    tensors: tuple[Tensor, ...]
    operands: tuple[tuple[int, ...], ...]
    listed: tuple[int, ...]
    """The ops in the order that the kernel lists them, which decides the last sink."""

    @cached_property
    def operand_shapes(self) -> list[list[Shape]]:
        return [[self.tensors[index].shape for index in operands] for operands in self.operands]

    @cached_property
    def readers(self) -> list[list[int]]:
        readers: list[list[int]] = [[] for _ in self.tensors]
        for reader, operands in enumerate(self.operands):
            for index in set(operands):
                readers[index].append(reader)
        return readers

    @cached_property
    def dtypes(self) -> list[str]:
        """The type that each op computes in, which for a comparison or an int8 matmul is not its result's."""
        operands = ([self.tensors[index] for index in indices] for indices in self.operands)
        return [operand_dtype(op.kind, tensors) for op, tensors in zip(self.ops, operands, strict=True)]

    @cached_property
    def has_image_window(self) -> bool:
        return any(
            op.family is Family.WINDOW and len(op.attrs.get("kernel_shape", ())) == 2 for op in self.ops
        )


def number_kernel(graph: Graph, ops: Sequence[str], reads: Sequence[str]) -> tuple[tuple[str, ...], Body]:
    """The names of a kernel's tensors by number, and its body."""
    ordered = graph.in_order(ops) if len(ops) > 1 else tuple(ops)
    names = (*ordered, *reads)
    number = {name: index for index, name in enumerate(names)}
    members = tuple([graph.op[name] for name in ordered])
    operands = tuple([tuple([number[source] for source in op.inputs]) for op in members])
    tensors = tuple([graph.tensor[name] for name in names])
    return names, Body(members, tensors, operands, tuple([number[name] for name in ops]))


def signature(body: Body) -> tuple[object, ...]:
    """Equal for two bodies that cost the same."""
    ops = [(op.kind, op.attrs, op.flops) for op in body.ops]
    return *ops, *[(t.shape, t.dtype, t.nbytes) for t in body.tensors], body.operands, body.listed


class Roles(NamedTuple):
    """A placement in a body's numbers."""

    stored: frozenset[int]
    resident: frozenset[int]
    fetched: frozenset[int]
    same_as: tuple[tuple[int, int], ...] = ()
    """Tensors from outside that are an earlier one under another name, in the same shape."""


class Program:
    """A body with its roles: all that decides a kernel's cost but the tile and the hardware."""

    def __init__(self, body: Body, roles: Roles) -> None:
        self.body = body
        self.stored, self.resident, self.fetched = roles[:3]
        self.same_as = dict(roles.same_as)
        sinks = self._find_sinks()
        self.tile_loops: dict[Shape, list[int]] = {}
        """The sinks of each shape, in the order in which the loops run."""
        for index in sinks:
            self.tile_loops.setdefault(body.tensors[index].shape, []).append(index)
        self.last_sink_shape = body.tensors[sinks[-1]].shape
        rank = max(map(len, self.tile_loops))
        padded = [(1,) * (rank - len(shape)) + shape for shape in self.tile_loops]
        self.extents: Shape = tuple(max(1, *column) for column in zip(*padded, strict=True))
        """The largest useful tile: the sinks' shapes, aligned from the last axis."""

    def is_kept(self, index: int) -> bool:
        """Whether an op's result must exist whole when the kernel ends."""
        return index in self.stored or index in self.resident

    def full_tile(self, tile: int | Sequence[int]) -> Shape:
        """One clipped extent for each axis of `extents`, from a tile as a schedule gives it."""
        rank = len(self.extents)
        if isinstance(tile, int):
            image = self.body.has_image_window and rank >= 3
            tile = (tile, isqrt(tile), isqrt(tile)) if image else (tile, tile)[:rank]
        elif len(tile) not in (rank, len(self.last_sink_shape)):
            raise TileError(
                f"its tile has {len(tile)} extent(s), but its result has shape {list(self.last_sink_shape)}"
            )
        return tuple(map(min, (1,) * (rank - len(tile)) + tuple(tile), self.extents))

    def _find_sinks(self) -> list[int]:
        body = self.body
        sinks = set()
        self.covered: set[int] = set()
        """The tensors of which every tiling computes or reads all."""
        self.reads_everything = True
        """False if some tiling could leave part of a tensor unread, and so beat the single whole tile."""
        for index in (*reversed(range(len(body.ops))), *range(len(body.ops), len(body.tensors))):
            readers = body.readers[index]
            if not readers:
                sinks.add(index)
            elif not self._is_covered(index, [reader for reader in readers if reader in self.covered]):
                self.reads_everything = False
                if index >= len(body.ops) or not self.is_kept(index):
                    continue
                sinks.add(index)
            self.covered.add(index)
        return [index for index in body.listed if index in sinks]

    def _is_covered(self, index: int, readers: Sequence[int]) -> bool:
        """Whether these readers, computed whole under any tiling, read all of tensor `index`."""
        shape = self.body.tensors[index].shape
        strips: dict[int, list[range]] = {}
        for reader in readers:
            op = self.body.ops[reader]
            if not op.result.elements:
                continue
            if op.access is not SLICE or op.declared:
                operands = self.body.operands[reader]
                if index in operands[1:] or _reads_all_of_first_operand(op, shape):
                    return True
                continue
            ranges = taken_ranges(op, shape)
            partial = [axis for axis, taken in enumerate(ranges) if len(taken) < shape[axis]]
            if not partial:
                return True
            if len(partial) == 1 and ranges[partial[0]].step == 1:
                strips.setdefault(partial[0], []).append(ranges[partial[0]])
        return any(_reach(ranges) >= shape[axis] for axis, ranges in strips.items())


def _reach(ranges: list[range]) -> int:
    """How far from 0 these ranges reach without a gap."""
    end = 0
    for taken in sorted(ranges, key=lambda taken: taken.start):
        if taken.start <= end:
            end = max(end, taken.stop)
    return end


def _reads_all_of_first_operand(op: Op, shape: Shape) -> bool:
    if op.declared or op.family is not Family.WINDOW:
        return op.declared or op.access is not GATHER
    columns = (shape[2:], op.result.shape[2:], op.attrs["strides"], op.attrs["pads"], window_reaches(op))
    return all(
        (stride <= reach or count == 1) and (count - 1) * stride - pad + reach >= extent
        for extent, count, stride, pad, reach in zip(*columns, strict=False)
    )
