"""Scalar expressions: the formula that gives one element of an op's result.

Every value is a float, and a condition is 0 or 1. Python's operators build expressions, so leaky ReLU is
`where(x < 0, 0.01 * x, x)`, and a matmul is `Reduce("sum", "sum", a * b)`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import inf
from typing import NamedTuple


def _operator(function: str, *, reflected: bool = False) -> Callable[["Expr", "Scalar"], "Call"]:
    return lambda self, other: Call(function, (other, self) if reflected else (self, other))


class Expr:
    """The base of all expression nodes. Plain numbers serve as constants."""

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __and__, __or__ = _operator("and"), _operator("or")

    def __neg__(self) -> "Call":
        return Call("neg", (self,))


Scalar = Expr | float


@dataclass(frozen=True)
class Operand(Expr):
    """The element of an operand that the op's index map selects, or `fill` where that is padding."""

    position: int
    fill: Scalar = 0.0


@dataclass(frozen=True)
class Position(Expr):
    """The current row-major position within the reduction axes, as a number."""


@dataclass(frozen=True)
class Inside(Expr):
    """1 where an operand's indices are in bounds, else 0. `margins` widen each axis, before and after."""

    position: int
    margins: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True)
class Call(Expr):
    """One of `PRIMITIVES`. A binary function with more arguments folds them from the left."""

    function: str
    args: tuple[Scalar, ...]


@dataclass(frozen=True)
class Let(Expr):
    """A named value that is computed once, however often the formula uses it."""

    name: str
    value: Scalar


@dataclass(frozen=True)
class Reduce(Expr):
    """`body`, combined over the op's reduction axes by one of `COMBINERS`.

    If `body` uses another reduction, such as the row's maximum, then that value can still change while the
    axes are taken in slices. `rescale` gives the corrected partial result before each new slice is added.
    """

    name: str
    combiner: str
    body: Scalar
    rescale: Scalar | None = None


@dataclass(frozen=True)
class Previous(Expr):
    """Inside `Reduce.rescale`: the named reduction's partial result before the current slice."""

    name: str


class Primitive(NamedTuple):
    numpy: str
    onnx: str
    symbol: str = ""
    """The infix operator, if it has one."""


WRAPS = ("signed", "unsigned")
PRIMITIVES = {
    "add": Primitive("add", "Add", "+"),
    "sub": Primitive("subtract", "Sub", "-"),
    "mul": Primitive("multiply", "Mul", "*"),
    "div": Primitive("divide", "Div", "/"),
    "eq": Primitive("equal", "Equal", "=="),
    "lt": Primitive("less", "Less", "<"),
    "le": Primitive("less_equal", "LessOrEqual", "<="),
    "gt": Primitive("greater", "Greater", ">"),
    "ge": Primitive("greater_equal", "GreaterOrEqual", ">="),
    "and": Primitive("logical_and", "And", "and"),
    "or": Primitive("logical_or", "Or", "or"),
    "xor": Primitive("logical_xor", "Xor"),
    "not": Primitive("logical_not", "Not"),
    "isnan": Primitive("isnan", "IsNaN"),
    "max": Primitive("maximum", "Max"),
    "min": Primitive("minimum", "Min"),
    "neg": Primitive("negative", "Neg"),
    "pow": Primitive("power", "Pow"),
    "round": Primitive("rint", "Round"),
    "fmod": Primitive("fmod", "Mod"),
    "trunc": Primitive("trunc", "Cast"),
    # `signed(x, bits)` and `unsigned(x, bits)` truncate x, and keep its low bits in two's complement.
    **dict.fromkeys(WRAPS, Primitive("", "Cast")),
    **{name: Primitive(name, name.title()) for name in ("abs", "sign", "floor", "ceil", "sqrt", "where")},
    **{name: Primitive(name, name.title()) for name in ("exp", "log", "sin", "cos", "tanh", "erf")},
}
"""The functions that every back end implements. All other arithmetic is written in terms of them."""

COMBINERS = {"sum": ("add", 0.0), "prod": ("mul", 1.0), "max": ("max", -inf), "min": ("min", inf)}
"""For each kind of reduction, the primitive that combines two values and its identity."""


def parts(value: Scalar) -> Iterator[Scalar]:
    """The expression and all that it is made of, each before its own parts."""
    yield value
    match value:
        case Call(_, args):
            for each in args:
                yield from parts(each)
        case Let(_, inner) | Reduce(_, _, inner) | Operand(_, inner):
            yield from parts(inner)


def call(function: str, *args: Scalar) -> Call:
    return Call(function, args)


def where(condition: Scalar, if_true: Scalar, if_false: Scalar) -> Call:
    return call("where", condition, if_true, if_false)


def clamp(value: Scalar, low: Scalar, high: Scalar) -> Call:
    return call("min", call("max", value, low), high)
