"""Triton expressions, with the axes and the type of the block that each one gives.

An expression's text brackets all its operands. `tidy` removes the brackets that are not needed.
"""

import ast
from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import isfinite, prod
from typing import NamedTuple

from fusionviz.ir.dtypes import register_type
from fusionviz.ir.errors import RunError
from fusionviz.ir.scalar import nearest
from fusionviz.loopir.affine import Affine
from fusionviz.tiling.batch import power_of_two

MOST_ELEMENTS = 2**20
"""Triton refuses a larger block."""
_EMULATED = ("bfloat16", "float8")
"""Triton's interpreter converts these only to and from float32, and does not round as a GPU does."""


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
    block_name: str
    """The constant that holds `block`."""

    @property
    def block(self) -> int:
        return int(power_of_two(self.size))


class BlockValue(NamedTuple):
    text: str
    axes: tuple[Axis, ...] = ()
    dtype: str = "float32"
    """It is the expression's own, unless the block is only moved and so keeps the type of its tensor."""
    literal: float | None = None
    """Its value, if it is a constant. The text is then a plain number."""
    zeroed: frozenset[Axis] = frozenset()
    """The axes along which it is known to be zero where the mask is false."""


def number_text(number: float) -> str:
    return repr(number) if isfinite(number) else f"float('{number}')"


def literal(number: float, dtype: str = "bool") -> BlockValue:
    return BlockValue(number_text(number := nearest(number, dtype)), (), dtype, number)


def triton_type(dtype: str) -> str:
    return {"bool": "tl.int1", "float8": "tl.float8e4nv"}.get(dtype, f"tl.{dtype}")


@lru_cache(maxsize=4096)
def tidy(statement: str) -> str:
    match node := ast.parse(statement).body[0]:
        case ast.Assign([ast.Name(name) as target], ast.BinOp(ast.Name(left), operator, right)) if (
            left == name
        ):
            node = ast.AugAssign(target, operator, right)
    return ast.unparse(node)


def shape_of(axes: Iterable[Axis]) -> list[int]:
    return [axis.block for axis in axes]


def shape_text(axes: Iterable[Axis]) -> str:
    return joined_shape([axis] for axis in axes)


def joined_shape(groups: Iterable[Sequence[Axis]]) -> str:
    """A block's shape, in which each group of axes is joined into one."""
    return f"[{', '.join(' * '.join(axis.block_name for axis in group) or '1' for group in groups)}]"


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
    if dtype in _EMULATED:
        text = f"_{dtype}({converted(value, 'float32').text})"
    elif value.dtype in _EMULATED and dtype != "float32":
        return converted(widened(value), dtype)
    elif value.dtype == "float8":
        text = f"_from_float8({value.text})"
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
        text = f"tl.full({shape_text(axes)}, {value.text}, {triton_type(value.dtype)})"
    elif len(value.axes) < len(axes):
        text = f"tl.broadcast_to({aligned(value, axes)}, {shape_text(axes)})"
    else:
        text = aligned(value, axes)
    return BlockValue(text, tuple(axes), value.dtype, zeroed=value.zeroed)


def reshaped(value: BlockValue, groups: Sequence[Sequence[Axis]]) -> str:
    """The value's elements in their order, as a block with one axis for each group."""
    is_same = shape_of(value.axes) == [prod(shape_of(group)) for group in groups]
    return value.text if is_same else f"tl.reshape({value.text}, {joined_shape(groups)})"


def separated(text: str, groups: Sequence[Sequence[Axis]], dtype: str) -> BlockValue:
    """A block that has one axis for each group, with the groups' own axes again."""
    axes, is_plain = tuple(axis for each in groups for axis in each), all(len(each) == 1 for each in groups)
    return BlockValue(text if is_plain else f"tl.reshape({text}, {shape_text(axes)})", axes, dtype)
