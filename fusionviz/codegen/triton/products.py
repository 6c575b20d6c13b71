"""A sum of products as a `tl.dot`."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from fusionviz.codegen.triton.arithmetic import apply
from fusionviz.codegen.triton.blocks import (
    Axis,
    BlockValue,
    check_size,
    converted,
    literal,
    permuted,
    reshaped,
    separated,
    shape_of,
    widened,
)
from fusionviz.codegen.triton.scope import Scope
from fusionviz.ir.dtypes import is_float, register_type
from fusionviz.ir.tensor import DTYPE_BITS

_LONGEST_EXACT_DOT = 256
"""A float32 holds the sum of this many products of 8-bit integers, less their zero points."""
SHORTEST_DOT, _SHORTEST_8_BIT_DOT = 16, 32
LONGEST_FLOAT8_SUM = 128
"""Hopper's matrix units add float8 products with few bits, so their sum is widened after this many."""
_ROWS_OF_A_WARPGROUP = 64


class Dot(NamedTuple):
    operands: str
    options: str
    groups: tuple[Sequence[Axis], ...]
    """The axes that its result joins into its batch, if it has one, its rows and its columns."""
    dtype: str
    is_asynchronous: bool
    """Whether it suits the instruction with which a Hopper GPU multiplies straight from shared memory."""

    @property
    def value(self) -> BlockValue:
        return separated(f"tl.dot({self.operands}{self.options})", self.groups, self.dtype)

    def added_to(self, accumulator: str) -> str:
        return f"tl.dot({self.operands}, {accumulator}{self.options})"


def dot(
    scope: Scope, left: BlockValue, right: BlockValue, depth: Axis, dtype: str, precision: str
) -> Dot | None:
    """The sum of products along `depth`, of factors in `dtype`. None if there can be no `tl.dot`."""
    if left.dtype == right.dtype in ("int8", "float8") and depth.block >= _SHORTEST_8_BIT_DOT:
        dtype = left.dtype
    elif not is_float(dtype):
        if DTYPE_BITS[dtype] > 8 or depth.block > _LONGEST_EXACT_DOT:
            return None
        dtype = "float16"
    batch = [axis for axis in left.axes if axis in right.axes and axis != depth]
    rows, columns = (
        [axis for axis in scope.order if axis in a.axes and axis not in b.axes]
        for a, b in ((left, right), (right, left))
    )
    if depth not in left.axes or depth not in right.axes or depth.block < SHORTEST_DOT:
        return None
    is_narrow = DTYPE_BITS[dtype] <= 16 or (dtype, precision) == ("float32", "tf32")
    # A single row is worth padding for the matrix units, since only a dot's loads are pipelined.
    if not (columns and (rows or (is_narrow and prod(shape_of(columns)) >= SHORTEST_DOT))):
        return None
    check_size(axes := (*batch, *rows, *columns))
    scope.accumulators += prod(shape_of(axes)) * (1 if is_narrow else 2)
    scope.dots.append(is_narrow and not batch and prod(shape_of(rows)) >= _ROWS_OF_A_WARPGROUP)
    operands, first = [], 0 if batch else 1
    for operand, groups in ((left, (batch, rows, [depth])), (right, (batch, [depth], columns))):
        if depth.mask and depth not in operand.zeroed:
            wide = widened(operand)
            operand = apply(scope, "where", [scope.mask(depth), wide, literal(0, wide.dtype)], wide.dtype)
        text = reshaped(permuted(operand, [axis for group in groups for axis in group]), groups[first:])
        if dtype == "bfloat16":
            text = widened(operand._replace(text=text)).text if operand.dtype == "float8" else text
            operands.append(f"({text}).to(DOT_BFLOAT16)")
        else:
            operands.append(converted(operand._replace(text=text), dtype).text)
    if dtype == "float8":
        names = [scope.identifiers.new(side) for side in ("left", "right")]
        scope.assign(", ".join(names), f"_float8_factors({', '.join(operands)})")
        operands = names
    longest_sum = depth.block_name if depth.block <= LONGEST_FLOAT8_SUM else LONGEST_FLOAT8_SUM
    options = {
        "float8": f", max_num_imprecise_acc={longest_sum}",
        "float32": f", input_precision={precision!r}",
        "float64": ", out_dtype=tl.float64",
        "int8": ", out_dtype=tl.int32",
    }
    result = (batch, rows, columns)[first:]
    return Dot(", ".join(operands), options.get(dtype, ""), result, register_type(dtype), scope.dots[-1])
