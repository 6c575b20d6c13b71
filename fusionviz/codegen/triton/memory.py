"""Moves elements: between a whole tensor and a block, and from one block to another of a different shape."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from fusionviz.codegen.triton.blocks import (
    Axis,
    BlockValue,
    InexpressibleError,
    converted,
    filled,
    reshaped,
    shape_of,
    shape_text,
    tidy,
    widened,
)
from fusionviz.codegen.triton.scope import LANE, Scope
from fusionviz.ir.dtypes import is_float
from fusionviz.ir.tensor import DTYPE_BITS, Shape
from fusionviz.loopir.affine import Affine, IndexCall, row_major, variable
from fusionviz.loopir.nodes import Buffer
from fusionviz.loopir.simplify import divisions, recombined

_ATOMICS = {"sum": ("float32", "int32", "int64"), "max": ("int32", "int64"), "min": ("int32", "int64")}
"""The types for which each can be done. An atomic maximum of floats can lose a NaN."""
_LONGEST_ADDRESS = 50
_DESCRIPTOR_ALIGNMENT, _LONGEST_DESCRIBED, _MOST_DESCRIBED_AXES = 16, 256, 5
"""What Hopper's tensor memory accelerator can copy. The alignment is in bytes."""


class Argument(NamedTuple):
    """What a function gets of a whole tensor: its pointer, one of its strides, or a tensor descriptor."""

    storage: str
    shape: Shape
    has_room: bool
    stride: int | None = None
    """The axis whose stride it is."""
    block: tuple[str, ...] = ()
    """The shape of the descriptor's blocks."""


class Pointer:
    """A whole tensor, as the kernel addresses it. One that `has_room` is a part of a larger one."""

    def __init__(self, scope: Scope, whole: Buffer, dtype: str, *, has_room: bool) -> None:
        self._scope, self._shape, self.dtype, self._has_room = scope, whole.shape, dtype, has_room
        self._stem, self._argument = whole.name, Argument(whole.storage, whole.shape, has_room)
        self._name = scope.identifiers.new(f"{whole.name}_ptr")
        self.arguments = {self._name: self._argument}
        self.strides: dict[str, int] = {}
        """The constants that it needs."""
        self._stride_names: dict[int, str] = {}

    def load(self, indices: Sequence[Affine], conditions: Sequence[BlockValue]) -> BlockValue:
        """The elements are zero where a mask or a condition leaves them out."""
        return _loaded(self._scope, self.address(indices, conditions, ()), self.dtype)

    def described_load(self, indices: Sequence[Affine]) -> BlockValue | None:
        """The same through a tensor descriptor, which gives zeros outside the tensor. None if none can."""
        scope, bits = self._scope, DTYPE_BITS[self.dtype]
        along = {variable(axis.name): axis for axis in scope.order}
        starts = [along[each].start if each in along else each for each in indices]
        axes = tuple(along[each] for each in indices if each in along)
        if self._has_room or len(indices) > _MOST_DESCRIBED_AXES or indices[-1] not in along:
            return None
        aligned = self._shape[-1], axes[-1].block, starts[-1].constant, *dict(starts[-1].terms).values()
        is_aligned = all(each * bits % (8 * _DESCRIPTOR_ALIGNMENT) == 0 for each in aligned)
        if not is_aligned or max(shape_of(axes)) > _LONGEST_DESCRIBED or scope.index_dtype != "int32":
            return None
        name = scope.identifiers.new(f"{self._stem}_descriptor")
        block = tuple(along[each].block_name if each in along else "1" for each in indices)
        self.arguments[name] = self._argument._replace(block=block)
        text = f"{name}.load([{', '.join(scope.index(each).text for each in starts)}])"
        edges = {
            axis: scope.simplified(axis.start.plus(axis.block).apply("min", extent))
            for index, extent in zip(indices, self._shape, strict=True)
            if (axis := along.get(index))
        }
        zeroed = frozenset(axis for axis in axes if axis.stop == edges[axis])
        text = text if len(axes) == len(block) else f"tl.reshape({text}, {shape_text(axes)})"
        return BlockValue(text, axes, self.dtype, zeroed=zeroed)

    def store(
        self,
        indices: Sequence[Affine],
        value: BlockValue,
        conditions: Sequence[BlockValue],
        combiner: str | None = None,
    ) -> None:
        if combiner and self.dtype not in _ATOMICS.get(combiner, ()):
            raise InexpressibleError(f"Triton has no atomic {combiner} of {self.dtype}")
        address, *mask = self.address(indices, conditions, self._scope.order)
        if value.literal is not None:
            value = filled(value, ())
        # Otherwise the store converts it.
        if self.dtype in ("bool", "bfloat16") or "float8" in (self.dtype, value.dtype) or combiner:
            value = converted(value, self.dtype)
        name = f"tl.atomic_{combiner.replace('sum', 'add')}" if combiner else "tl.store"
        call = f"{name}({{}}, {{}}{', mask={}' if mask else ''})"
        self._scope.listing.add(tidy(self._scope.combine(call, [address, value, *mask], "").text))

    def address(
        self, indices: Sequence[Affine], conditions: Sequence[BlockValue], least: Sequence[Axis]
    ) -> list[BlockValue]:
        """The address, with at least these axes, and the mask if there is one."""
        scope, terms = self._scope, self._terms(indices)
        template = " + ".join(["{}", *(f"{{}} * {stride}" if stride else "{}" for _, stride in terms)])
        address = scope.combine(template, [BlockValue(self._name), *(scope.index(x) for x, _ in terms)], "")
        masks = [*(scope.mask(axis) for axis in address.axes if axis.mask), *conditions]
        mask = scope.all_of(masks)
        axes = [axis for axis in scope.order if axis in (*address.axes, *mask.axes, *least)]
        address = filled(address, axes)
        if len(tidy(address.text)) > _LONGEST_ADDRESS:
            address = scope.named(f"{self._stem}_ptrs", address)
        return [address, mask] if masks else [address]

    def _terms(self, indices: Sequence[Affine]) -> list[tuple[Affine, str]]:
        """Each index with its stride. Axes that a reshape has made of one share a term."""
        terms: list[tuple[Affine, int]] = []
        for axis, index in enumerate(indices):
            atoms = [atom for atom, _ in index.terms if isinstance(atom, IndexCall)]
            if (
                terms
                and not self._has_room
                and any(x.function == "%" and x.right.constant == self._shape[axis] for x in atoms)
            ):
                joined = terms[-1][0].times(self._shape[axis]).plus(index)
                if divisions(simpler := recombined(joined, self._scope.bounds)) < divisions(joined):
                    terms[-1] = simpler, axis
                    continue
            terms.append((index, axis))
        return [(index, self._stride(axis)) for index, axis in terms if index != Affine()]

    def _stride(self, axis: int) -> str:
        """Its name, or nothing for a stride of one."""
        if (stride := prod(self._shape[axis + 1 :])) == 1 and not self._has_room:
            return ""
        if axis not in self._stride_names:
            name = self._stride_names[axis] = self._scope.identifiers.new(f"{self._stem}_stride_{axis}")
            if self._has_room:
                self.arguments[name] = self._argument._replace(stride=axis)
            else:
                self.strides[name] = stride
        return self._stride_names[axis]


def load_any(
    scope: Scope, sources: Sequence[tuple[Pointer, Sequence[Affine], Sequence[BlockValue]]]
) -> BlockValue | None:
    """One load for the pieces of a concat or a pad, each with its indices and its conditions.

    It chooses among addresses, so the compiler can copy the block straight to shared memory. None if the
    pieces may differ in type.
    """
    dtypes = {pointer.dtype for pointer, _, _ in sources}
    if sources[1:] and (len(dtypes) > 1 or "float8" in dtypes or not all(each[2] for each in sources)):
        return None
    operands, *others = (pointer.address(indices, own, ()) for pointer, indices, own in sources)
    for address, mask in others:
        chosen = scope.combine("tl.where({}, {}, {})", [mask, address, operands[0]], "")
        operands = [scope.named("pointers", chosen), scope.combine("{} | {}", [operands[1], mask], "bool")]
    return _loaded(scope, operands, dtypes.pop())


def _loaded(scope: Scope, operands: Sequence[BlockValue], dtype: str) -> BlockValue:
    """`operands` are the address, and the mask if there is one."""
    zero = 0.0 if is_float(dtype) else 0
    value = scope.combine(
        f"tl.load({{}}, mask={{}}, other={zero})" if operands[1:] else "tl.load({})", operands, dtype
    )
    return value._replace(zeroed=frozenset(value.axes))


def in_order(scope: Scope, block: BlockValue, places: Sequence[Affine]) -> BlockValue | None:
    """A block's elements at these places, counted from its start. None unless they stay in their order."""
    lanes = {axis.name: axis for axis in scope.order}
    offset = row_major(list(map(scope.by_lane, places)), shape_of(block.axes))
    used = [lanes.get(name.removesuffix(LANE)) for name in dict.fromkeys(offset.variables())]
    axes = [axis for axis in used if axis]
    if len(axes) == len(used) and prod(shape_of(axes)) == prod(shape_of(block.axes)):
        # The offsets are the same in every step. If they count up, the elements are already in order.
        origin = {axis.name + LANE: 0 for axis in axes}
        axes.sort(key=lambda axis: -offset.evaluate(origin | {axis.name + LANE: 1}))
        grid = dict(zip([axis.name + LANE for axis in axes], np.indices(shape_of(axes)), strict=True))
        if np.array_equal(np.ravel(offset.evaluate(grid)), np.arange(prod(shape_of(axes)))):
            is_renamed = shape_of(axes) == shape_of(block.axes)
            pairs = zip(block.axes, axes, strict=False)
            zeroed = {
                new for old, new in pairs if is_renamed and old in block.zeroed and old.stop == new.stop
            }
            return BlockValue(
                reshaped(block, [[axis] for axis in axes]), tuple(axes), block.dtype, zeroed=frozenset(zeroed)
            )
    return None


def gathered(scope: Scope, block: BlockValue, places: Sequence[Affine]) -> BlockValue:
    """`tl.gather` moves elements between threads. Masked elements may lie outside, so offsets wrap around."""
    index, dtype = scope.index(row_major(places, shape_of(block.axes))), widened(block).dtype
    block, elements = converted(block, "int32" if dtype == "bool" else dtype), prod(shape_of(block.axes))
    flat = reshaped(block, [block.axes])
    if not index.axes:
        chosen = f"tl.where(tl.arange(0, {elements}) == ({index.text}), {flat}, 0)"
        return converted(BlockValue(f"tl.sum({chosen}, 0)", (), block.dtype), dtype)
    wrapped = reshaped(index._replace(text=f"({index.text}) & {elements - 1}"), [index.axes])
    picked = f"tl.gather({flat}, {wrapped}, 0)"
    text = f"tl.reshape({picked}, {shape_text(index.axes)})" if index.axes[1:] else picked
    return converted(BlockValue(text, index.axes, block.dtype), dtype)
