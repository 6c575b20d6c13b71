"""The C type of each expression, and of each buffer that the graph gives none."""

from collections.abc import Iterable

from fusionviz.codegen.c.steps import CBlock, CType, Element, ElementLoops, Guarded, RowFold, leaves
from fusionviz.ir.scalar import Call, Expr, Scalar
from fusionviz.loopir.nodes import IndexValue

TESTS = frozenset({"eq", "lt", "le", "gt", "ge", "and", "or", "xor", "not", "isnan"})
_WHOLE = {"add", "sub", "mul", "neg", "abs", "sign", "max", "min", "fmod", "round", "trunc", "floor", "ceil"}
"""The primitives that give whole numbers for whole numbers."""


def type_of(value: Scalar, real: CType) -> CType | None:
    """The type in which a value is computed: BOOL, INT64, or a real type at least as wide as `real`.

    A constant that is a whole number has none, and takes that of its neighbours.
    """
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
            return common_type((chosen, otherwise), real)
        case Call(function) if function in TESTS:
            return CType.BOOL
        case Call("trunc", (Call("div", args),)):
            return arithmetic_type(args, real)
        case Call(function, args):
            return (
                arithmetic_type(args, real) if function in _WHOLE else max(arithmetic_type(args, real), real)
            )
    assert not isinstance(value, Expr)
    return None if abs(value) <= 2**63 and value == int(value) else real


def common_type(values: Iterable[Scalar], real: CType) -> CType | None:
    return max(filter(None, (type_of(each, real) for each in values)), default=None)


def arithmetic_type(values: Iterable[Scalar], real: CType) -> CType:
    values = list(values)
    if (common := common_type(values, real)) is None:
        return CType.INT64 if real is CType.DOUBLE or any(isinstance(each, Expr) for each in values) else real
    return max(common, CType.INT64)


def infer_types(steps: CBlock) -> None:
    """Give each buffer without a type the narrowest that holds all that is written to it."""
    loops = [each for each in leaves(steps) if isinstance(each, ElementLoops)]
    writes = [write for each in loops for write in each.writes if write.target.array.type is None]
    has_changed = True
    while has_changed:
        has_changed = False
        for write in writes:
            array = write.target.array
            if isinstance(write.result, Expr):
                needed = type_of(write.result, write.origin.real)
            else:  # An infinite start or padding becomes the least or the greatest integer.
                needed = None if write.result in (0, 1) else CType.INT64
            if needed and needed > (array.type or 0):
                array.type, has_changed = needed, True
    for write in writes:
        write.target.array.type = write.target.array.type or write.origin.real
