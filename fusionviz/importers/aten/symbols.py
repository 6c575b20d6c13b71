"""The symbolic sizes of a `.pt2` file. They are written as calls of SymPy, which are parsed and never run."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from fusionviz.importers.model_file import Sizes
from fusionviz.ir.errors import FormatError, unknown
from fusionviz.ir.limits import MAX_ELEMENTS

_SYMBOL = re.compile(r"Symbol\('(\w+)'")
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("Integer", "TruncToInt", "Identity"), int),
    **dict.fromkeys(("Float", "ToFloat"), float),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("Rational", "IntTrueDiv", "FloatTrueDiv"), operator.truediv),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), math.pow),
    **dict.fromkeys(("FloorToInt", "floor"), math.floor),
    **dict.fromkeys(("CeilToInt", "ceiling"), math.ceil),
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "Max": max,
    "Min": min,
    "RoundToInt": round,
    "OpaqueUnaryFn_sqrt": math.sqrt,
}


class Symbols:
    """The values of a program's symbols: those that the user gives, and else those of the example."""

    def __init__(self, inputs: Mapping[str, list[Any]], ranges: Mapping[str, Any], sizes: Sizes) -> None:
        """`inputs` has each input's sizes as the file writes them, and `ranges` its `range_constraints`."""
        self._values: dict[str, int] = {}
        self._places: dict[str, str] = {}
        self.given: dict[str, int] = {}
        for name, extents in inputs.items():
            for axis, symbol in enumerate(map(_bare_symbol, extents)):
                if symbol and symbol not in self._places:
                    self._places[symbol] = f"{symbol} (axis {axis} of {name!r})"
                    self._values[symbol] = extents[axis]["as_expr"]["hint"]["as_int"]
        self._places |= {name: name for name in ranges if name.isidentifier() and name not in self._places}
        # PyTorch does not save the names that dimensions were given, but a batch is the first axis.
        leading = {
            symbol for extents in inputs.values() for symbol in map(_bare_symbol, extents[:1]) if symbol
        }
        for name, size in sizes.dims.items():
            is_batch = name == "batch" and name not in self._places and len(leading) == 1
            self._bind(min(leading) if is_batch else name, size, ranges)
        for name, shape in sizes.shapes.items():
            if name not in inputs:
                raise FormatError(unknown("input", name, inputs))
            for symbol, size in zip(map(_bare_symbol, inputs[name]), shape, strict=False):
                if symbol:
                    self._bind(symbol, size, ranges)

    @property
    def unbound(self) -> list[str]:
        """The symbols that keep the example's values, each with its place."""
        return [self._places[name] for name in self._values if name not in self.given]

    def value(self, expression: str) -> float | None:
        """None if it has no symbol that the user has given, so that the file's own hint holds."""
        if self.given.keys().isdisjoint(_SYMBOL.findall(expression)):
            return None
        try:
            return self._evaluated(ast.parse(expression, mode="eval").body)  # type: ignore[no-any-return]
        except (SyntaxError, KeyError, RecursionError):
            raise FormatError(f"it has a size that cannot be worked out: {expression[:200]}") from None

    def _evaluated(self, expression: ast.expr) -> Any:
        match expression:
            case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
                return self._values[name]
            case ast.Call(ast.Name(function), arguments):
                return _FUNCTIONS[function](*map(self._evaluated, arguments))
        return text if isinstance(text := ast.literal_eval(expression), int) else float(text)

    def _bind(self, name: str, size: int, ranges: Mapping[str, Any]) -> None:
        if not self._places:
            raise FormatError("its shapes are fixed; export it with dynamic_shapes to give it other sizes")
        if name not in self._places:
            known = ", ".join(self._places.values())
            raise FormatError(f"it has no dimension {name!r}, since PyTorch renames them; it has {known}")
        # PyTorch states 2 as the least size of any dynamic dimension, but runs the program with 1 too.
        least, most = (ranges.get(name, {}).get(key) for key in ("min_val", "max_val"))
        least, most = least if least and least > 2 else 1, most or MAX_ELEMENTS
        if not least <= size <= most:
            raise FormatError(
                f"it was exported for {self._places[name]} from {least:,} to {most:,}, not {size:,}"
            )
        if self.given.setdefault(name, size) != size:
            raise FormatError(f"{self._places[name]} cannot be both {self.given[name]} and {size}")
        self._values[name] = size


def _bare_symbol(size: Mapping[str, Any]) -> str | None:
    found = _SYMBOL.match(size["as_expr"]["expr_str"]) if "as_expr" in size else None
    return found[1] if found else None
