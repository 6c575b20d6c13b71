"""The scalar language's primitives and reductions, on Triton's blocks."""

from collections.abc import Sequence
from functools import reduce
from math import prod

import numpy as np
import scipy

from fusionviz.codegen.triton.blocks import (
    Axis,
    BlockValue,
    InexpressibleError,
    check_size,
    converted,
    filled,
    literal,
    permuted,
    reshaped,
    shape_of,
    widest,
)
from fusionviz.codegen.triton.scope import Scope
from fusionviz.ir.scalar import COMBINERS, PRIMITIVES, WRAPS

_LOGICAL = {"and": "{} & {}", "or": "{} | {}", "xor": "{} ^ {}", "not": "~{}"}
_COMPARISONS = {name: f"{{}} {PRIMITIVES[name].symbol} {{}}" for name in ("eq", "lt", "le", "gt", "ge")} | {
    "isnan": "{0} != {0}"
}
_OF_ANY_NUMBERS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "fmod": "{} % {}",
    "neg": "-{}",
    "abs": "tl.abs({})",
    "max": "tl.maximum({}, {})",
    "min": "tl.minimum({}, {})",
    "sign": "_sign({})",
}
_OF_FLOATS = {
    "div": "{} / {}",
    "pow": "_pow({}, {})",
    **{name: f"_{name}({{}})" for name in ("round", "trunc", "tanh")},
    **{name: f"tl.{name}({{}})" for name in ("floor", "ceil", "sqrt", "exp", "log", "sin", "cos", "erf")},
}
_ROUNDINGS = ("floor", "ceil", "round", "trunc")
_REDUCTIONS = {"sum": "tl.sum({}, {})", "max": "tl.max({}, {})", "min": "tl.min({}, {})"} | {
    "prod": "tl.reduce({}, {}, _multiply)"
}
_SHORTEST_DOT, _SHORTEST_INT8_DOT = 16, 32
_ROWS_OF_A_WARPGROUP = 64


def apply(scope: Scope, function: str, operands: Sequence[BlockValue]) -> BlockValue:
    if function == "where":
        return _where(scope, *operands)
    if function not in PRIMITIVES:
        raise InexpressibleError("its arithmetic is not known")
    if len(operands) > 2:
        return reduce(lambda left, right: apply(scope, function, (left, right)), operands)
    if function in WRAPS:
        return _low_bits(scope, function, operands[0], int(operands[1].text))
    if all(each.literal is not None for each in operands):
        with np.errstate(all="ignore"):
            ufunc = getattr(scipy.special if function == "erf" else np, PRIMITIVES[function].numpy)
            return literal(float(ufunc(*(np.float64(each.literal) for each in operands))))
    if function == "pow" and (power := _plain_power(scope, *operands)):
        return power
    if function in _ROUNDINGS and "float" not in operands[0].dtype:
        return operands[0]
    if function in _LOGICAL:
        return scope.combine(_LOGICAL[function], [_condition(each) for each in operands], "int1")
    dtype = widest(["float32" if function in _OF_FLOATS else "int32", *(each.dtype for each in operands)])
    typed = [converted(each, dtype) for each in operands]
    if function == "pow":
        typed = [each if each.literal is None else filled(each, (), dtype) for each in typed]
    if function in _COMPARISONS:
        return scope.combine(_COMPARISONS[function], typed, "int1")
    return scope.combine((_OF_ANY_NUMBERS | _OF_FLOATS)[function], typed, dtype)


def _low_bits(scope: Scope, function: str, value: BlockValue, bits: int) -> BlockValue:
    dtype = "int32" if bits < 32 and value.dtype in ("int1", "int32") else "int64"
    whole = converted(value, dtype) if value.literal is None else filled(value, (), dtype)
    if function == "signed" and bits == 32:
        return converted(value if value.dtype == "int32" and value.literal is None else whole, "int32")
    return scope.combine(low_bits_text(function, bits), [whole], dtype)


def low_bits_text(function: str, bits: int) -> str:
    """The text of `signed` or `unsigned` on an integer of more bits, with {} in its place."""
    mask, half = 2**bits - 1, 2 ** (bits - 1)
    if bits == 64:
        return "{}"
    return f"{{}} & {mask}" if function == "unsigned" else f"(({{}} + {half}) & {mask}) - {half}"


def _where(scope: Scope, condition: BlockValue, *choices: BlockValue) -> BlockValue:
    if condition.literal is not None:
        return choices[not condition.literal]
    condition, literals = converted(condition, "int1"), [each.literal for each in choices]
    if literals in ([1, 0], [0, 1]):
        return condition if literals[0] else apply(scope, "not", [condition])
    dtype = widest(each.dtype for each in choices)
    typed = [_condition(each) if dtype == "int1" else converted(each, dtype) for each in choices]
    return scope.combine("tl.where({}, {}, {})", [condition, *typed], dtype)


def _condition(value: BlockValue) -> BlockValue:
    return converted(value, "int1") if value.literal is None else filled(value, (), "int1")


def _plain_power(scope: Scope, base: BlockValue, exponent: BlockValue) -> BlockValue | None:
    if base.literal == 2:
        dtype = widest(["float32", exponent.dtype])
        return scope.combine("tl.exp2({})", [converted(exponent, dtype)], dtype)
    if exponent.literal == 0.5:
        return apply(scope, "sqrt", [base])
    if exponent.literal in (2, 3, 4):
        return apply(scope, "mul", [scope.named("base", base)] * int(exponent.literal))
    return None


def integer_quotient(scope: Scope, left: BlockValue, right: BlockValue) -> BlockValue:
    """Triton's `//` rounds toward zero."""
    dtype = widest(["int32", left.dtype, right.dtype])
    left = converted(left, dtype) if left.literal is None else filled(left, (), dtype)
    return scope.combine("{} // {}", [left, converted(right, dtype)], dtype)


def reduced(
    scope: Scope, combiner: str, terms: BlockValue, over: Sequence[Axis], guards: Sequence[BlockValue]
) -> BlockValue:
    """Combine the terms along these axes. Those that a mask or a guard leaves out do not count."""
    identity = literal(COMBINERS[combiner][1])
    masks = [
        scope.mask(axis) for axis in over if axis.mask and (combiner != "sum" or axis not in terms.zeroed)
    ]
    terms = apply(scope, "where", [scope.all_of([*masks, *guards]), terms, identity])
    axes = [axis for axis in scope.order if axis in terms.axes or axis in over]
    if over:
        terms = filled(terms, axes, widest(["int32", terms.dtype]))
    for axis in reversed(over):
        text = _REDUCTIONS[combiner].format(terms.text, axes.index(axis))
        axes.remove(axis)
        terms = BlockValue(text, tuple(axes), terms.dtype)
    return terms


def dot(
    scope: Scope, left: BlockValue, right: BlockValue, depth: Axis, dtype: str, precision: str
) -> BlockValue | None:
    """The sum of products along `depth` as a `tl.dot` in `dtype`. None if it is too thin for one."""
    if all(each.dtype == "int8" for each in (left, right)) and depth.block >= _SHORTEST_INT8_DOT:
        dtype = "int8"
    batch = [axis for axis in left.axes if axis in right.axes and axis != depth]
    rows, columns = (
        [axis for axis in a.axes if axis not in b.axes] for a, b in ((left, right), (right, left))
    )
    if depth not in left.axes or depth not in right.axes or depth.block < _SHORTEST_DOT:
        return None
    is_narrow = dtype in ("float16", "bfloat16", "int8") or (dtype, precision) == ("float32", "tf32")
    # A single row is worth padding for the matrix units, since only a dot's loads are pipelined.
    if not (columns and (rows or (is_narrow and prod(shape_of(columns)) >= _SHORTEST_DOT))):
        return None
    check_size(axes := (*batch, *rows, *columns))
    scope.largest_block = max(scope.largest_block, prod(shape_of(axes)))
    scope.dots.append(is_narrow and not batch and prod(shape_of(rows)) >= _ROWS_OF_A_WARPGROUP)
    operands = []
    for operand, groups in ((left, (batch, rows, [depth])), (right, (batch, [depth], columns))):
        if depth.mask and depth not in operand.zeroed:
            operand = apply(scope, "where", [scope.mask(depth), operand, literal(0)])
        operand = permuted(operand, [axis for group in groups for axis in group])
        text = reshaped(operand, [prod(shape_of(group)) for group in groups[0 if batch else 1 :]])
        if dtype == "bfloat16":
            operands.append(f"({text}).to(DOT_BFLOAT16)")
        else:
            operands.append(converted(operand._replace(text=text), dtype).text)
    options = {"float32": f", input_precision={precision!r}", "float64": ", out_dtype=tl.float64"}
    text = f"tl.dot({', '.join(operands)}{options.get(dtype, '')})"
    if len(batch) > 1 or len(rows) != 1 or len(columns) != 1:
        text = f"tl.reshape({text}, {shape_of(axes)})"
    return BlockValue(text, axes, widest([dtype]))
