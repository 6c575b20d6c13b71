"""Scalar expressions: the formula that gives one element of an op's result.

Python's operators build expressions, so leaky ReLU is `where(x < 0, 0.01 * x, x)`, and a matmul is
`Reduce("sum", "sum", a * b)`.

Each expression has a `dtype`, which is one of `REGISTER_TYPES`. `call` decides it, by PyTorch's rules, and
wraps each argument of another type in a cast. So whatever reads an expression only follows its types.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import inf, isfinite, isnan
from typing import TYPE_CHECKING, NamedTuple

from fusionviz.ir.dtypes import HALF_FLOATS, REGISTER_TYPES, converted, is_float, register_type
from fusionviz.ir.tensor import DTYPE_BITS, integer_range


def _operator(function: str, *, reflected: bool = False) -> Callable[["Expr", "Scalar"], "Expr"]:
    return lambda self, other: call(function, *((other, self) if reflected else (self, other)))


class Expr:
    """The base of all expression nodes."""

    if TYPE_CHECKING:

        @property
        def dtype(self) -> str: ...

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __and__, __or__, __xor__ = map(_operator, ("and", "or", "xor"))

    def __neg__(self) -> "Expr":
        return call("neg", self)


Scalar = Expr | float
"""A plain number takes the type of the expression beside it. A fraction turns an integer into a float32."""


@dataclass(frozen=True)
class Const(Expr):
    """Make one with `cast`."""

    value: float
    dtype: str


@dataclass(frozen=True)
class Operand(Expr):
    """The element of an operand that the op's index map selects, converted to `dtype`."""

    position: int
    dtype: str
    fill: Scalar = 0
    """Its value in the padding."""

    def padded(self, fill: Scalar) -> "Operand":
        return replace(self, fill=fill)


@dataclass(frozen=True)
class Position(Expr):
    """The current row-major position within the reduction axes."""

    dtype: str
    in_image: bool = False
    """Whether it is instead the position of a window's element within the spatial axes of its image."""


@dataclass(frozen=True)
class Inside(Expr):
    """Whether an operand's indices are in bounds. `margins` widen each axis, before and after."""

    position: int
    margins: tuple[tuple[int, int], ...] = ()
    dtype: str = "bool"


@dataclass(frozen=True)
class Call(Expr):
    """One of `PRIMITIVES`, as `call` makes it, or a conversion to the data type that `function` names.

    A binary function with more arguments folds them from the left.
    """

    function: str
    args: tuple[Expr, ...]
    dtype: str

    @property
    def is_cast(self) -> bool:
        return self.function in DTYPE_BITS

    def mapped(self, change: Callable[[Expr], Expr]) -> Expr:
        """The same call of changed arguments, which keep their types."""
        args = tuple(map(change, self.args))
        return cast(args[0], self.function) if self.is_cast else Call(self.function, args, self.dtype)


@dataclass(frozen=True)
class Let(Expr):
    """A named value that is computed once, however often the formula uses it."""

    name: str
    value: Expr

    @property
    def dtype(self) -> str:
        return self.value.dtype


@dataclass(frozen=True)
class Reduce(Expr):
    """`body`, combined over the op's reduction axes by one of `COMBINERS`.

    If `body` uses another reduction, such as the row's maximum, then that value can still change while the
    axes are taken in slices. `rescale` gives the corrected partial result before each new slice is added.
    """

    name: str
    combiner: str
    body: Expr
    rescale: Expr | None = None
    merge: Expr | None = None
    """What one part of a split contributes, where that is not just the part's result after `rescale`."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "body", cast(self.body, common_type(self.body, least="int32")))

    @property
    def dtype(self) -> str:
        return self.body.dtype

    @property
    def is_count(self) -> bool:
        """Whether it only counts its terms. It then follows from the loops' bounds."""
        return self.combiner == "sum" and self.body == Const(1, self.dtype)


@dataclass(frozen=True)
class Previous(Expr):
    """The named reduction's partial result before the current slice."""

    name: str
    dtype: str
    of_part: bool = False
    """In `Reduce.merge`: the result of the part that is being merged, instead."""


class Primitive(NamedTuple):
    numpy: str
    onnx: str
    """Empty if the ONNX writer spells it out."""
    symbol: str = ""
    """The infix operator, if it has one."""
    least: str = "int32"
    """Its arguments are promoted to at least this type. With "bool", they are all converted to that."""
    gives_bool: bool = False
    is_transcendental: bool = False
    """Whether it takes an exponential, or another function of a GPU's special function units."""


def _of_floats(name: str, onnx: str) -> Primitive:
    return Primitive(name, onnx, least="float32", is_transcendental=name not in ("sqrt", "hypot", "copysign"))


_ROUNDINGS = ("floor", "ceil", "round", "trunc")
_TRIGONOMETRY = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
PRIMITIVES = {
    "add": Primitive("add", "Add", "+"),
    "sub": Primitive("subtract", "Sub", "-"),
    "mul": Primitive("multiply", "Mul", "*"),
    # A GPU may be two units in the last place off in `div`, but it rounds `exact_div` correctly.
    **dict.fromkeys(("div", "exact_div"), Primitive("divide", "Div", "/", "float32")),
    # Of integers. It rounds toward zero. For a divisor of 0, it and `fmod` of integers give 0.
    "quotient": Primitive("", "Div"),
    "fmod": Primitive("fmod", "Mod"),
    "pow": Primitive("power", "Pow"),
    "neg": Primitive("negative", "Neg"),
    "max": Primitive("maximum", "Max"),  # It and `min` give NaN if either argument is NaN.
    "min": Primitive("minimum", "Min"),
    "round": Primitive("rint", "Round"),
    "trunc": Primitive("trunc", ""),
    **{name: Primitive(name, name.title()) for name in ("abs", "sign", "floor", "ceil", "where")},
    "eq": Primitive("equal", "Equal", "==", gives_bool=True),
    "lt": Primitive("less", "Less", "<", gives_bool=True),
    "le": Primitive("less_equal", "LessOrEqual", "<=", gives_bool=True),
    "gt": Primitive("greater", "Greater", ">", gives_bool=True),
    "ge": Primitive("greater_equal", "GreaterOrEqual", ">=", gives_bool=True),
    "isnan": Primitive("isnan", "IsNaN", least="float32", gives_bool=True),
    **{name: Primitive(f"logical_{name}", name.title(), name, "bool") for name in ("and", "or")},
    **{name: Primitive(f"logical_{name}", name.title(), "", "bool") for name in ("xor", "not")},
    **{f"bit{name}": Primitive(f"bitwise_{name}", f"Bitwise{name.title()}") for name in ("and", "or", "xor")},
    # The second argument of a shift must be less than the bits of the type, and not negative.
    **{f"sh{side[0]}": Primitive(f"bitwise_{side}_shift", "") for side in ("left", "right")},
    **{name: _of_floats(name, name.title()) for name in ("sqrt", "exp", "log", "erf", *_TRIGONOMETRY)},
    **{f"a{name}": _of_floats(f"a{name}", f"A{name}") for name in _TRIGONOMETRY},
    **{name: _of_floats(name, "") for name in ("log1p", "expm1", "log2", "log10", "atan2", "hypot")},
    "copysign": _of_floats("copysign", ""),
}
"""The functions that every back end implements. All other arithmetic is written in terms of them.

Arithmetic on integers wraps around.
"""

COMBINERS = {"sum": ("add", 0.0), "prod": ("mul", 1.0), "max": ("max", -inf), "min": ("min", inf)}
"""For each kind of reduction, the primitive that combines two values and its identity."""


def parts(value: Scalar) -> Iterator[Scalar]:
    """The expression and all that it is made of, each before its own parts."""
    yield value
    match value:
        case Call(_, args):
            for each in args:
                yield from parts(each)
        case Let(_, inner) | Reduce(_, _, inner):
            yield from parts(inner)
        case Operand(_, _, fill):
            yield from parts(fill)


def common_type(*values: Scalar, least: str = "bool") -> str:
    return max(least, *map(_own_type, values), key=REGISTER_TYPES.index)


def _own_type(value: Scalar) -> str:
    if isinstance(value, Expr):
        return value.dtype
    if not isfinite(value) or value != int(value) or not -(2**63) <= value < 2**63:
        return "float32"
    return "int32" if -(2**31) <= value < 2**31 else "int64"


def call(function: str, *args: Scalar) -> Expr:
    primitive, conditions = PRIMITIVES[function], int(function == "where")
    dtype = "bool" if primitive.least == "bool" else common_type(*args[conditions:], least=primitive.least)
    typed = tuple([cast(each, "bool" if at < conditions else dtype) for at, each in enumerate(args)])
    if function in _ROUNDINGS and not is_float(dtype):
        return typed[0]
    return Call(function, typed, "bool" if primitive.gives_bool else dtype)


def cast(value: Scalar, dtype: str) -> Expr:
    """The value in any data type of 16 bits or more, or in any integer type. It is held in a register type.

    A float rounds to the nearest. An integer drops the fraction, and keeps the low bits. As in PyTorch, the
    result is not defined for NaN, or for a float that does not fit the register type.
    """
    held, limits = register_type(dtype), integer_range(dtype)
    if not isinstance(value, Expr):
        return Const(converted(value, dtype).item() if dtype in HALF_FLOATS else nearest(value, dtype), held)
    match value:
        case Call(function) if function == dtype:
            return value
        case Call(_, (flag,)) if value.is_cast and flag.dtype == dtype == "bool":
            return flag
        case Const(number) if not limits or limits[0] <= number <= limits[1]:
            return cast(number, dtype)
    if value.dtype == dtype:
        return value
    if dtype == "uint64" and is_float(value.dtype):  # A negative float would have no defined result.
        value = cast(where(value >= 2.0**63, value - 2.0**64, value), "int64")
    if dtype != held:
        value = cast(value, held)
    if limits and DTYPE_BITS[dtype] < 8:  # No back end has such a type.
        return call("bitand", value - limits[0], limits[1] - limits[0]) + limits[0]
    return Call(dtype, (value,), held)


def nearest(number: float, dtype: str) -> float:
    """A constant for a type. One that an integer type cannot hold becomes the nearest that it can."""
    if limits := integer_range(dtype):
        return 0 if isnan(number) else int(min(max(number, limits[0]), limits[1]))
    return int(number != 0) if dtype == "bool" else float(number)


def identity(combiner: str, dtype: str) -> Expr:
    return cast(COMBINERS[combiner][1], dtype)


def where(condition: Scalar, if_true: Scalar, if_false: Scalar) -> Expr:
    return call("where", condition, if_true, if_false)


def clamp(value: Scalar, low: Scalar, high: Scalar) -> Expr:
    return call("min", call("max", value, low), high)
