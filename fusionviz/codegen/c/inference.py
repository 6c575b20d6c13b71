"""The C type of each expression, and of each buffer that the graph gives none."""

from collections.abc import Iterable
from math import isinf

from fusionviz.codegen.c.steps import CBlock, CType, Element, ElementLoops, Guarded, RowFold, leaves
from fusionviz.ir.scalar import Call, Expr, Scalar
from fusionviz.loopir.nodes import IndexValue

TESTS = frozenset({"eq", "lt", "le", "gt", "ge", "and", "or", "xor", "not", "isnan"})
_WHOLE = {"add", "sub", "mul", "neg", "abs", "sign", "max", "min", "fmod", "round", "trunc", "floor", "ceil"}
"""The primitives that give whole numbers for whole numbers."""


def real_type(working: CType) -> CType:
    """The type of an op's arithmetic that is not on whole numbers."""
    return working if working.is_real else CType.DOUBLE


def type_of(value: Scalar, working: CType) -> CType | None:
    """The type in which a value is computed, within an op of this `Origin.working` type.

    It is BOOL, INT64 or a real type. A constant that is a whole number has none, and takes its neighbours'.
    """
    real = real_type(working)
    match value:
        case Element(array):
            if array.type in (None, CType.BOOL):
                return array.type
            return max(array.type, real) if array.type and array.type.is_real else CType.INT64
        case IndexValue() | Call("signed" | "unsigned"):
            return CType.INT64
        case RowFold():
            return real
        case Guarded(_, chosen, otherwise) | Call("where", (_, chosen, otherwise)):
            return _common_type((chosen, otherwise), working)
        case Call(function) if function in TESTS:
            return CType.BOOL
        case Call("trunc", (Call("div", args),)):
            return arithmetic_type(args, working)
        case Call(function, args):
            common = arithmetic_type(args, working)
            return common if function in _WHOLE else max(common, real)
    assert not isinstance(value, Expr)
    return None if abs(value) <= 2**63 and value == int(value) else real


def _common_type(values: Iterable[Scalar], working: CType) -> CType | None:
    return max(filter(None, (type_of(each, working) for each in values)), default=None)


def arithmetic_type(values: Iterable[Scalar], working: CType) -> CType:
    return max(_common_type(values, working) or working, CType.INT64)


def infer_types(steps: CBlock) -> None:
    """Give each buffer without a type the narrowest that holds all that is written to it."""
    loops = [each for each in leaves(steps) if isinstance(each, ElementLoops)]
    writes = [write for each in loops for write in each.writes if write.target.array.type is None]
    has_changed = True
    while has_changed:
        has_changed = False
        for write in writes:
            array, needed = write.target.array, _needed_type(write.result, write.origin.working)
            if needed and needed > (array.type or 0):
                array.type, has_changed = needed, True
    for write in writes:
        write.target.array.type = write.target.array.type or write.origin.working


def _needed_type(value: Scalar, working: CType) -> CType | None:
    if isinstance(value, Expr):
        return type_of(value, working)
    if isinf(value):  # Among integers, such a start or padding becomes the least or the greatest of them.
        return working
    return None if value in (0, 1) else type_of(value, working) or CType.INT64
