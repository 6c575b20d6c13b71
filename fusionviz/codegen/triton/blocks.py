"""Triton expressions, with the axes and the type of the block that each one gives.

An expression's text brackets all its operands. `tidy` removes the brackets that are not needed.
"""

import ast
from collections.abc import Iterable, Sequence
from math import isfinite, prod
from typing import NamedTuple

from fusionviz.ir.dtypes import register_type
from fusionviz.ir.errors import RunError
from fusionviz.ir.scalar import nearest
from fusionviz.loopir.affine import Affine

MOST_ELEMENTS = 2**20
"""Triton refuses a larger block."""


class InexpressibleError(RunError):
    """Triton cannot express a kernel. The message says why."""


class Axis(NamedTuple):
    """An axis of a block. `name` is also the variable that holds its indices, from `start` on."""

    name: str
    start: Affine
    stop: Affine
    size: int
    mask: str
    """The variable that says which of its indices are valid, or "" if all of them always are."""

    @property
    def block(self) -> int:
        return block_extent(self.size)


class BlockValue(NamedTuple):
    text: str
    axes: tuple[Axis, ...] = ()
    dtype: str = "float32"
    """It is the expression's own, unless the block is only moved and so keeps the type of its tensor."""
    literal: float | None = None
    """Its value, if it is a constant. The text is then a plain number."""
    zeroed: frozenset[Axis] = frozenset()
    """The axes along which it is known to be zero where the mask is false."""


def block_extent(size: int) -> int:
    """Triton's blocks have extents that are powers of two."""
    return 1 << (size - 1).bit_length()


def number_text(number: float) -> str:
    return repr(number) if isfinite(number) else f"float('{number}')"


def literal(number: float, dtype: str = "bool") -> BlockValue:
    return BlockValue(number_text(number := nearest(number, dtype)), (), dtype, number)


def triton_type(dtype: str) -> str:
    return "tl.int1" if dtype == "bool" else f"tl.{dtype}"


def tidy(statement: str) -> str:
    match node := ast.parse(statement).body[0]:
        case ast.Assign([ast.Name(name) as target], ast.BinOp(ast.Name(left), operator, right)) if (
            left == name
        ):
            node = ast.AugAssign(target, operator, right)
    return ast.unparse(node)


def shape_of(axes: Iterable[Axis]) -> list[int]:
    return [axis.block for axis in axes]


def check_size(axes: Sequence[Axis]) -> None:
    if (elements := prod(shape_of(axes))) > MOST_ELEMENTS:
        raise InexpressibleError(
            f"its tile needs a block of {elements:,} elements, and Triton allows {MOST_ELEMENTS:,}"
        )


def converted(value: BlockValue, dtype: str) -> BlockValue:
    """The block in one of Triton's types."""
    if value.dtype == dtype:
        return value
    if value.literal is not None:
        return converted(filled(value, ()), dtype)
    text = f"({value.text}) != 0" if dtype == "bool" else f"({value.text}).to(tl.{dtype})"
    if dtype == "bfloat16":
        text = f"_bfloat16({converted(value, 'float32').text})"
    elif value.dtype == "bfloat16" and dtype != "float32":  # Triton's interpreter knows only this conversion.
        return converted(widened(value), dtype)
    return value._replace(text=text, dtype=dtype)


def widened(value: BlockValue) -> BlockValue:
    return converted(value, register_type(value.dtype))


def permuted(value: BlockValue, order: Sequence[Axis]) -> BlockValue:
    """The value with its axes in this order, which may have others too."""
    axes = tuple(axis for axis in order if axis in value.axes)
    if axes == value.axes:
        return value
    if len(axes) == 2:
        return value._replace(text=f"tl.trans({value.text})", axes=axes)
    return value._replace(text=f"tl.permute({value.text}, {tuple(map(value.axes.index, axes))})", axes=axes)


def aligned(value: BlockValue, axes: Sequence[Axis]) -> str:
    """The value's text in brackets, such that it broadcasts to a block with these axes."""
    text = f"({permuted(value, axes).text})"
    if axes and not value.axes and value.dtype == "bool" and value.literal is None:
        return f"(True & {text})"  # Triton's interpreter would broadcast a bare comparison as an integer.
    if len(value.axes) in (0, len(axes)):
        return text
    return f"{text}[{', '.join(':' if axis in value.axes else 'None' for axis in axes)}]"


def filled(value: BlockValue, axes: Sequence[Axis]) -> BlockValue:
    """The value as a block that has all these axes."""
    check_size(axes)
    if value.literal is not None:
        text = f"tl.full({shape_of(axes)}, {value.text}, {triton_type(value.dtype)})"
    elif len(value.axes) < len(axes):
        text = f"tl.broadcast_to({aligned(value, axes)}, {shape_of(axes)})"
    else:
        text = aligned(value, axes)
    return BlockValue(text, tuple(axes), value.dtype, zeroed=value.zeroed)


def reshaped(value: BlockValue, shape: Sequence[int]) -> str:
    return value.text if shape_of(value.axes) == list(shape) else f"tl.reshape({value.text}, {list(shape)})"
