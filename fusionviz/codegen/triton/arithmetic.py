"""The scalar language's primitives and reductions, on Triton's blocks."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from fusionviz.codegen.triton.blocks import (
    Axis,
    BlockValue,
    InexpressibleError,
    converted,
    filled,
    literal,
)
from fusionviz.codegen.triton.scope import Scope
from fusionviz.ir.dtypes import is_float
from fusionviz.ir.scalar import COMBINERS, PRIMITIVES
from fusionviz.ir.tensor import DTYPE_BITS
from fusionviz.loopir import evaluator

_OPERATORS = {
    **{name: f"{{}} {each.symbol} {{}}" for name, each in PRIMITIVES.items() if each.symbol},
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
    "not": "~{}",
    "neg": "-{}",
    "isnan": "{0} != {0}",
    "bitand": "{} & {}",
    "bitor": "{} | {}",
    "bitxor": "{} ^ {}",
    "shl": "{} << {}",
    "shr": "{} >> {}",
}
_FUNCTIONS = {
    **{
        name: f"tl.{name}({{}})"
        for name in ("abs", "floor", "ceil", "sqrt", "exp", "log", "sin", "cos", "erf")
    },
    **{name: f"tl.{name}imum({{}}, {{}})" for name in ("max", "min")},
    "sign": "_sign({})",
    "round": "libdevice.rint({})",
    "where": "tl.where({}, {}, {})",
}
"""Any other primitive is the function of its name in CUDA's math library."""
_OF_INTEGERS = {name: f"_{name}({{}}, {{}})" for name in ("quotient", "fmod", "pow")}
_OF_FLOATS = {name: f"tl.{name}imum({{}}, {{}}, tl.PropagateNan.ALL)" for name in ("max", "min")}
_OF_FLOAT32 = _OF_FLOATS | {"exact_div": "tl.div_rn({}, {})", "sqrt": "tl.sqrt_rn({})"}
_REDUCTIONS = {name: f"tl.{name}({{}}, {{}})" for name in ("sum", "max", "min")}
_REDUCTIONS["prod"] = "tl.reduce({}, {}, _multiply)"


def apply(scope: Scope, function: str, operands: Sequence[BlockValue], dtype: str) -> BlockValue:
    """A primitive or a cast. The operands have the types of its arguments, and `dtype` is its own."""
    if function not in PRIMITIVES and function not in DTYPE_BITS:
        raise InexpressibleError("its arithmetic is not known")
    if all(each.literal is not None for each in operands):
        with np.errstate(all="ignore"):
            numbers = [np.asarray(each.literal, each.dtype) for each in operands]
            return literal(evaluator.apply(function, numbers).item(), dtype)
    if function in DTYPE_BITS:
        return converted(converted(operands[0], function), dtype)
    if function == "where" and operands[0].literal is not None:
        return operands[1 if operands[0].literal else 2]
    if function != "where" and len(operands) > 2:
        return reduce(lambda left, right: apply(scope, function, (left, right), dtype), operands)
    if function == "pow" and operands[1].literal in (2, 3, 4):
        return apply(scope, "mul", [scope.named("base", operands[0])] * int(operands[1].literal), dtype)
    own = {"float32": _OF_FLOAT32, "float64": _OF_FLOATS}.get(operands[-1].dtype, _OF_INTEGERS)
    template = own.get(function) or _OPERATORS.get(function) or _FUNCTIONS.get(function)
    template = template or f"libdevice.{function}({', '.join(['{}'] * len(operands))})"
    # A plain number takes the type of the block beside it, but in a function it would have 32 bits.
    is_beside_block = operands[-1].literal is None or operands[-2].literal is None
    is_plain = template in _OPERATORS.values() or template.startswith(("tl.where", "tl.m"))
    typed = [
        each
        if each.literal is None or (is_plain and is_beside_block and _is_ordinary(each))
        else filled(each, ())
        for each in operands
    ]
    return scope.combine(template, typed, dtype)


def _is_ordinary(constant: BlockValue) -> bool:
    """Whether Triton keeps the constant's value and does not widen its neighbour, whichever type it picks."""
    assert constant.literal is not None
    if constant.dtype == "float32":
        return not (0 < abs(constant.literal) < 2**-126 or 3.4e38 < abs(constant.literal) < np.inf)
    return constant.dtype != "bool" and abs(constant.literal) < 2**24 and constant.literal % 0.5 == 0


def reduced(
    scope: Scope, combiner: str, terms: BlockValue, over: Sequence[Axis], guards: Sequence[BlockValue]
) -> BlockValue:
    """Combine the terms along these axes. Those that a mask or a guard leaves out do not count."""
    identity, dtype = literal(COMBINERS[combiner][1], terms.dtype), terms.dtype
    masks = [
        scope.mask(axis) for axis in over if axis.mask and (combiner != "sum" or axis not in terms.zeroed)
    ]
    terms = apply(scope, "where", [scope.all_of([*masks, *guards]), terms, identity], dtype)
    axes = [axis for axis in scope.order if axis in terms.axes or axis in over]
    if over:
        terms = filled(terms, axes)
    for axis in reversed(over):
        skips_nan = combiner in ("max", "min") and is_float(dtype)
        text = (f"_{combiner}({{}}, {{}})" if skips_nan else _REDUCTIONS[combiner]).format(
            terms.text, axes.index(axis)
        )
        axes.remove(axis)
        terms = BlockValue(text, tuple(axes), terms.dtype)
    return terms
