"""Moves elements: between a whole tensor and a block, and from one block to another of a different shape."""

from collections.abc import Sequence
from math import prod

import numpy as np

from fusionviz.codegen.triton.blocks import (
    Axis,
    BlockValue,
    InexpressibleError,
    converted,
    filled,
    reshaped,
    shape_of,
    tidy,
    widened,
)
from fusionviz.codegen.triton.scope import Scope
from fusionviz.ir.tensor import Shape
from fusionviz.loopir.affine import Affine, row_major, variable
from fusionviz.loopir.simplify import simplified

_ATOMICS = {"sum": ("float32", "int32", "int64"), "max": ("int32", "int64"), "min": ("int32", "int64")}
"""The types for which each can be done. An atomic maximum of floats can lose a NaN."""


class Pointer:
    """A whole tensor, as the kernel addresses it."""

    def __init__(self, scope: Scope, name: str, shape: Shape, dtype: str) -> None:
        self._scope, self._name, self._shape, self._dtype = scope, name, shape, dtype

    def load(self, indices: Sequence[Affine], conditions: Sequence[BlockValue]) -> BlockValue:
        """The elements are zero where a mask or a condition leaves them out."""
        operands = self._address(indices, conditions, ())
        template = "tl.load({}, mask={}, other=0)" if operands[1:] else "tl.load({})"
        value = self._scope.combine(template, operands, self._dtype)
        return value._replace(zeroed=frozenset(value.axes))

    def store(
        self,
        indices: Sequence[Affine],
        value: BlockValue,
        conditions: Sequence[BlockValue],
        combiner: str | None = None,
    ) -> None:
        if combiner and self._dtype not in _ATOMICS.get(combiner, ()):
            raise InexpressibleError(f"Triton has no atomic {combiner} of {self._dtype}")
        address, *mask = self._address(indices, conditions, self._scope.order)
        if value.literal is not None:
            value = filled(value, ())
        if self._dtype in ("bool", "bfloat16") or combiner:  # Otherwise the store converts it.
            value = converted(value, self._dtype)
        name = f"tl.atomic_{combiner.replace('sum', 'add')}" if combiner else "tl.store"
        call = f"{name}({{}}, {{}}{', mask={}' if mask else ''})"
        self._scope.listing.add(tidy(self._scope.combine(call, [address, value, *mask], "").text))

    def _address(
        self, indices: Sequence[Affine], conditions: Sequence[BlockValue], least: Sequence[Axis]
    ) -> list[BlockValue]:
        """The address, with at least these axes, and the mask if there is one."""
        scope, offset = self._scope, row_major(indices, self._shape)
        pointer = BlockValue(self._name)
        address = (
            pointer if offset == Affine() else scope.combine("{} + {}", [pointer, scope.index(offset)], "")
        )
        masks = [*(scope.mask(axis) for axis in address.axes if axis.mask), *conditions]
        mask = scope.all_of(masks)
        axes = [axis for axis in scope.order if axis in (*address.axes, *mask.axes, *least)]
        address = filled(address, axes)
        return [address, mask] if masks else [address]


def rearranged(scope: Scope, block: BlockValue, places: Sequence[Affine]) -> BlockValue:
    """A block's elements at these places along its axes, which are counted from the block's start."""
    lanes = {axis.name: axis for axis in scope.order}
    bounds = scope.bounds | {f"{name} lane": (0, axis.size - 1) for name, axis in lanes.items()}
    by_lane = {name: axis.start.plus(variable(f"{name} lane")) for name, axis in lanes.items()}
    offset = row_major([simplified(each, bounds, by_lane) for each in places], shape_of(block.axes))
    used = [lanes.get(name.removesuffix(" lane")) for name in dict.fromkeys(offset.variables())]
    axes = [axis for axis in used if axis]
    if len(axes) == len(used) and prod(shape_of(axes)) == prod(shape_of(block.axes)):
        # The offsets are the same in every step. If they count up, the elements are already in order.
        origin = {f"{axis.name} lane": 0 for axis in axes}
        axes.sort(key=lambda axis: -offset.evaluate(origin | {f"{axis.name} lane": 1}))
        grid = dict(zip([f"{axis.name} lane" for axis in axes], np.indices(shape_of(axes)), strict=True))
        if np.array_equal(np.ravel(offset.evaluate(grid)), np.arange(prod(shape_of(axes)))):
            is_renamed = shape_of(axes) == shape_of(block.axes)
            pairs = zip(block.axes, axes, strict=False)
            zeroed = {
                new for old, new in pairs if is_renamed and old in block.zeroed and old.stop == new.stop
            }
            return BlockValue(
                reshaped(block, shape_of(axes)), tuple(axes), block.dtype, zeroed=frozenset(zeroed)
            )
    return _gathered(scope, block, row_major(places, shape_of(block.axes)))


def _gathered(scope: Scope, block: BlockValue, offset: Affine) -> BlockValue:
    """`tl.gather` moves elements between threads. Masked elements may lie outside, so offsets wrap around."""
    elements, index = prod(shape_of(block.axes)), scope.index(offset)
    dtype = widened(block).dtype
    block = converted(block, "int32" if dtype == "bool" else dtype)
    if not index.axes:
        chosen = f"tl.where(tl.arange(0, {elements}) == ({index.text}), {reshaped(block, [elements])}, 0)"
        return converted(BlockValue(f"tl.sum({chosen}, 0)", (), block.dtype), dtype)
    count = prod(shape_of(index.axes))
    wrapped = reshaped(index._replace(text=f"({index.text}) & {elements - 1}"), [count])
    picked = f"tl.gather({reshaped(block, [elements])}, {wrapped}, 0)"
    text = f"tl.reshape({picked}, {shape_of(index.axes)})" if index.axes[1:] else picked
    return converted(BlockValue(text, index.axes, block.dtype), dtype)
