"""Prints scalar expressions as C."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import isinf, isnan

import numpy as np

from fusionviz.codegen.c.indices import index_text
from fusionviz.codegen.c.inference import TESTS, arithmetic_type, real_type, type_of
from fusionviz.codegen.c.steps import CArray, CType, Element, Guarded, RowFold
from fusionviz.ir.scalar import PRIMITIVES, Call, Expr, Scalar
from fusionviz.ir.tensor import integer_range
from fusionviz.loopir.affine import Affine
from fusionviz.loopir.nodes import IndexValue, Within

SUFFIXES = {CType.INT64: "i64", CType.FLOAT: "f32", CType.DOUBLE: "f64"}
"""A helper's name ends with the type that it works on."""
_LOOSEST, _SUM, _PRODUCT, _UNARY = range(4)
_OPERATORS = {"add": _SUM, "sub": _SUM, "mul": _PRODUCT, "div": _PRODUCT}
_VECTORISED = ("exp", "log", "tanh", "erf")
"""The functions of the C library that have a version for floats in support.c."""
_IN_LIBRARY = {"abs": "fabs", "round": "rint"}


class ExpressionPrinter:
    def __init__(self, name: Callable[[CArray], str], working: CType) -> None:
        self._name, self._working = name, working

    def text(self, value: Scalar, wanted: CType, outer: int = _LOOSEST) -> str:
        """The value, converted to a type. It gets brackets if it binds less tightly than `outer`."""
        if not isinstance(value, Expr):
            return literal(value, wanted)
        found = type_of(value, self._working) or (wanted if wanted.is_real else CType.INT64)
        if isinstance(value, Element) and value.array.type:
            found = value.array.type
        if found is wanted:
            return self._plain(value, found, outer)
        if wanted is CType.BOOL:
            return _bracketed(f"{self._plain(value, found, _SUM)} != 0", _LOOSEST, outer)
        if found.is_real and not wanted.is_real:  # A plain cast is undefined for NaN and for large values.
            cast = "" if wanted is CType.INT64 else f"({wanted.spelling})"
            return f"{cast}to_i64({self._plain(value, found)})"
        return f"({wanted.spelling}){self._plain(value, found, _UNARY)}"

    def element(self, element: Element) -> str:
        name = self._name(element.array)
        return name if element.array.is_scalar else f"{name}[{self._offset(element)}]"

    def argument(self, value: Element | Affine) -> str:
        if isinstance(value, Affine):
            return index_text(value)
        return self._name(value.array) if self._offset(value) == "0" else f"&{self.element(value)}"

    def _offset(self, element: Element) -> str:
        parts = [
            f"{'' if stride == 1 else f'{stride}*'}wrap_index({self.text(value, CType.INT64)}, {extent})"
            for value, extent, stride in element.lookups
        ]
        if element.offset != Affine() or not parts:
            parts.append(index_text(element.offset))
        return " + ".join(parts).replace("+ -", "- ")

    def _plain(self, value: Scalar, own: CType, outer: int = _LOOSEST) -> str:
        match value:
            case Element():
                return self.element(value)
            case IndexValue(index):
                return _bracketed(text := index_text(index), _UNARY if text.isalnum() else _SUM, outer)
            case RowFold(combiner, rows, count):
                function = "row_dot" if len(rows) > 1 else f"row_{combiner}"
                return f"{function}({', '.join(map(self.argument, rows))}, {index_text(count)})"
            case Guarded(conditions, chosen, otherwise):
                cases = f"{self.text(chosen, own, _SUM)} : {self.text(otherwise, own)}"
                return _bracketed(f"{conditions_text(conditions)} ? {cases}", _LOOSEST, outer)
            case Call(function, args) if function in TESTS:
                return _bracketed(self._test(function, args), _LOOSEST, outer)
        assert isinstance(value, Call)
        return self._call(value, own, outer)

    def _test(self, function: str, args: Sequence[Scalar]) -> str:
        if function in ("and", "or", "xor"):  # Unlike && and ||, these need no branch.
            symbol = {"and": " & ", "or": " | ", "xor": " ^ "}[function]
            return symbol.join(self.text(each, CType.BOOL, _UNARY) for each in args)
        if function == "not":
            return f"!{self.text(args[0], CType.BOOL, _UNARY)}"
        common = arithmetic_type(args, self._working)
        if function == "isnan":
            return f"isnan({self.text(args[0], max(common, real_type(self._working)))}) != 0"
        return f" {PRIMITIVES[function].symbol} ".join(self.text(each, common, _SUM) for each in args)

    def _call(self, call: Call, own: CType, outer: int) -> str:
        function, args = call.function, call.args
        match call:
            case Call("where", (condition, *cases)):
                common = max(own, CType.INT64)
                texts = [self.text(condition, CType.BOOL), *(self.text(each, common) for each in cases)]
                return f"where_{SUFFIXES[common]}({', '.join(texts)})"
            case Call("trunc", (Call("div", pair),)) if not own.is_real:
                function, args = "quotient", pair
            case Call("round" | "trunc" | "floor" | "ceil", (whole,)) if not own.is_real:
                return self.text(whole, own, outer)
            case Call("neg", (operand,)):
                text = self.text(operand, own, _UNARY)
                return f"-({text})" if text.startswith("-") else f"-{text}"
            case Call("pow", (base, 2 | 3 as exponent)):
                function, args = "square" if exponent == 2 else "cube", (base,)
        if level := _OPERATORS.get(function):
            texts = [self.text(each, own, level + (at > 0)) for at, each in enumerate(args)]
            return _bracketed(f" {PRIMITIVES[function].symbol} ".join(texts), level, outer)
        name, texts = _function_name(function, own), [self.text(each, own) for each in args]
        return (
            reduce(lambda left, right: f"{name}({left}, {right})", texts)
            if args[1:]
            else f"{name}({texts[0]})"
        )


def _function_name(function: str, own: CType) -> str:
    is_helper = function in ("max", "min", "sign", "square", "cube") or not own.is_real
    if is_helper or (function in _VECTORISED and own is CType.FLOAT):
        return f"{function}_{SUFFIXES[own]}"
    return _IN_LIBRARY.get(function, function) + ("f" if own is CType.FLOAT else "")


def _bracketed(text: str, own: int, outer: int) -> str:
    return f"({text})" if own < outer else text


def literal(value: float, wanted: CType) -> str:
    """A constant. One that an integer type cannot hold becomes the nearest that it can."""
    if wanted is CType.BOOL:
        return str(int(value != 0))
    if limits := integer_range(wanted.dtype):
        whole = 0 if isnan(value) else int(min(max(value, limits[0]), limits[1]))
        if whole and whole in limits:
            return f"{wanted.name}_{'MIN' if whole < 0 else 'MAX'}"
        return f"{whole}u" if whole >= 2**63 else str(whole)
    with np.errstate(over="ignore"):
        number = np.dtype(wanted.dtype).type(float(value))
    if isnan(number) or isinf(number):
        return "NAN" if isnan(number) else "INFINITY" if number > 0 else "-INFINITY"
    return str(number) + ("f" if wanted is CType.FLOAT else "")


def conditions_text(conditions: Sequence[Within]) -> str:
    texts = []
    for value, start, stop, negated in conditions:
        index = index_text(value)
        text = f"{index} == {start}" if stop == start + 1 else f"{start} <= {index} && {index} < {stop}"
        texts.append(f"!({text})" if negated else text)
    return " && ".join(texts)
