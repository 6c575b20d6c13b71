"""Prints scalar expressions as C."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import isinf, isnan

import numpy as np

from fusionviz.codegen.c.indices import index_text
from fusionviz.codegen.c.steps import SPELLINGS, CArray, Element, Guarded, RowFold
from fusionviz.ir.dtypes import is_float
from fusionviz.ir.scalar import PRIMITIVES, Call, Const, Expr, nearest
from fusionviz.ir.tensor import integer_range
from fusionviz.loopir.affine import Affine
from fusionviz.loopir.nodes import IndexValue, Within

SUFFIXES = {"int32": "i32", "int64": "i64", "uint64": "u64", "float32": "f32", "float64": "f64"}
"""A helper's name ends with the type that it works on."""
_LOOSEST, _SUM, _PRODUCT, _UNARY = range(4)
_OF_FLOATS = {"add": _SUM, "sub": _SUM, "mul": _PRODUCT, "div": _PRODUCT, "exact_div": _PRODUCT}
_OF_BITS = {"and": "&", "or": "|", "xor": "^", "bitand": "&", "bitor": "|", "bitxor": "^", "shr": ">>"}
"""Unlike && and ||, these need no branch."""
_VECTORISED = ("exp", "log", "tanh", "erf", "log1p", "expm1", "square", "cube")
"""The functions that have a version for floats in support.c."""
_IN_LIBRARY = {"abs": "fabs", "round": "rint"}
_ROUNDINGS = {"float16": "to_f16", "bfloat16": "to_bf16"}


class ExpressionPrinter:
    def __init__(self, name: Callable[[CArray], str]) -> None:
        self._name = name

    def assigned(self, value: Expr, dtype: str) -> str:
        """The value for an array of this type, which holds it exactly."""
        return self.text(value) if value.dtype == dtype else f"({SPELLINGS[dtype]}){self.text(value, _UNARY)}"

    def element(self, element: Element) -> str:
        name = self._name(element.array)
        return name if element.array.is_scalar else f"{name}[{self._offset(element)}]"

    def argument(self, value: Element | Affine) -> str:
        if isinstance(value, Affine):
            return index_text(value)
        return self._name(value.array) if self._offset(value) == "0" else f"&{self.element(value)}"

    def _offset(self, element: Element) -> str:
        parts = [
            f"{'' if stride == 1 else f'{stride}*'}checked_index({self.text(value)}, {extent}, &out_of_range)"
            for value, extent, stride in element.lookups
        ]
        if element.offset != Affine() or not parts:
            parts.append(index_text(element.offset))
        return " + ".join(parts).replace("+ -", "- ")

    def text(self, value: Expr, outer: int = _LOOSEST) -> str:
        """It gets brackets if it binds less tightly than `outer`."""
        match value:
            case Const(number, dtype):
                return literal(number, dtype)
            case Element():
                return self.element(value)
            case IndexValue(index):
                return _bracketed(text := index_text(index), _UNARY if text.isalnum() else _SUM, outer)
            case RowFold(combiner, rows, count):
                function = "row_dot" if len(rows) > 1 else f"row_{combiner}"
                return f"{function}({', '.join(map(self.argument, rows))}, {index_text(count)})"
            case Guarded(conditions, chosen, otherwise):
                cases = f"{self.text(chosen, _SUM)} : {self.text(otherwise)}"
                return _bracketed(f"{conditions_text(conditions)} ? {cases}", _LOOSEST, outer)
        assert isinstance(value, Call)
        text, own = self._cast(value) if value.is_cast else self._call(value)
        return _bracketed(text, own, outer)

    def _cast(self, call: Call) -> tuple[str, int]:
        (value,), dtype = call.args, call.function
        if dtype == "bool":
            return f"{self.text(value, _SUM)} != 0", _LOOSEST
        if dtype in _ROUNDINGS or (is_float(value.dtype) and not is_float(dtype)):
            return f"{_ROUNDINGS.get(dtype) or f'to_{SUFFIXES[dtype]}'}({self.text(value)})", _UNARY
        types = dict.fromkeys(SPELLINGS.get(each, f"{each}_t") for each in (call.dtype, dtype))
        return "".join(f"({each})" for each in types) + self.text(value, _UNARY), _UNARY

    def _call(self, call: Call) -> tuple[str, int]:
        """The text, and how tightly it binds."""
        function, args, dtype = call.function, call.args, call.args[-1].dtype
        symbol = PRIMITIVES[function].symbol
        match call:
            case Call("not", (flag,)):
                return f"!{self.text(flag, _UNARY)}", _UNARY
            case Call("isnan", (number,)):
                return f"isnan({self.text(number)}) != 0", _LOOSEST
            case Call("neg", (number,)) if is_float(dtype):
                text = self.text(number, _UNARY)
                return f"-({text})" if text.startswith("-") else f"-{text}", _UNARY
            case Call("pow", (base, Const(2 | 3 as exponent)), "float32"):
                function, args = "square" if exponent == 2 else "cube", (base,)
        if function in _OF_BITS:
            return f" {_OF_BITS[function]} ".join(self.text(each, _UNARY) for each in args), _LOOSEST
        if call.dtype == "bool":
            return f" {symbol} ".join(self.text(each, _SUM) for each in args), _LOOSEST
        if is_float(dtype) and (level := _OF_FLOATS.get(function)):
            return f" {symbol} ".join(
                self.text(each, level + (at > 0)) for at, each in enumerate(args)
            ), level
        name, texts = _function_name(function, dtype), list(map(self.text, args))
        if function == "where" or len(args) == 1:
            return f"{name}({', '.join(texts)})", _UNARY
        return reduce(lambda left, right: f"{name}({left}, {right})", texts), _UNARY


def _function_name(function: str, dtype: str) -> str:
    is_helper = function in ("max", "min", "sign", "where") or not is_float(dtype)
    if is_helper or (function in _VECTORISED and dtype == "float32"):
        return f"{function}_{SUFFIXES[dtype]}"
    return _IN_LIBRARY.get(function, function) + ("f" if dtype == "float32" else "")


def _bracketed(text: str, own: int, outer: int) -> str:
    return f"({text})" if own < outer else text


def literal(value: float, dtype: str) -> str:
    if not is_float(dtype):
        whole = int(nearest(value, dtype))
        if whole and whole in (integer_range(dtype) or ()):
            return f"{dtype.upper()}_{'MIN' if whole < 0 else 'MAX'}"
        return f"{whole}u" if dtype.startswith("u") else str(whole)
    with np.errstate(over="ignore"):
        number = np.dtype(dtype).type(float(value))
    if isnan(number) or isinf(number):
        return "NAN" if isnan(number) else "INFINITY" if number > 0 else "-INFINITY"
    return str(number) + ("f" if dtype == "float32" else "")


def conditions_text(conditions: Sequence[Within]) -> str:
    texts = []
    for value, start, stop, negated in conditions:
        index = index_text(value)
        text = f"{index} == {start}" if stop == start + 1 else f"{start} <= {index} && {index} < {stop}"
        texts.append(f"!({text})" if negated else text)
    return " && ".join(texts)
