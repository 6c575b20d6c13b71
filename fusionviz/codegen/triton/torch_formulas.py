"""The formula of an elementwise op or a reduce, as plain PyTorch."""

from collections.abc import Sequence
from functools import reduce
from math import prod

from fusionviz.codegen.triton.blocks import number_text
from fusionviz.ir.dtypes import is_float, register_type
from fusionviz.ir.formulas import typed_formula
from fusionviz.ir.op import Op
from fusionviz.ir.scalar import (
    PRIMITIVES,
    Call,
    Const,
    Expr,
    Let,
    Operand,
    Position,
    Previous,
    Reduce,
    cast,
)
from fusionviz.ir.tensor import Shape, Tensor

_RENAMED = {"power": "pow", "rint": "round"}
"""PyTorch has the other primitives under their names in NumPy."""
_COMBINED = {"sum": "sum", "prod": "prod", "max": "amax", "min": "amin"}


def in_type(text: str, own: str, wanted: str) -> str:
    return text if own == wanted else f"{text}.to(torch.{wanted})"


def on_axis(x: str, shape: Shape, axis: int | None, rank: int) -> str:
    """A vector that runs along one axis of the result."""
    return (
        f"{x}.view({(-1, *[1] * (rank - 1 - axis))})"
        if axis is not None and len(shape) == 1 < rank - axis
        else x
    )


class TorchFormula:
    """PyTorch cannot compute with a uint64, so an int64 holds its bits."""

    def __init__(self, op: Op, tensors: Sequence[Tensor], xs: Sequence[str], given: Sequence[str]) -> None:
        self._op, self._given, self._formula = op, given, typed_formula(op, tensors)
        self._shapes, rank, self._first = [each.shape for each in tensors], len(op.result.shape), xs[0]
        self._xs = [
            on_axis(x, each.shape, op.attrs.get("axis") if at else None, rank)
            for at, (x, each) in enumerate(zip(xs, tensors, strict=True))
        ]
        if op.kind == "reduce":
            self._xs = [_as_rows(xs[0], tensors[0].shape, op.attrs["axes"])]

    def whole(self) -> tuple[str, str]:
        """The text, and its type."""
        formula, dtype = self._formula, self._formula.dtype.replace("uint", "int")
        if self._op.kind == "reduce":
            return f"{self._text(formula)}.reshape({self._op.result.shape})", dtype
        # One step on floats needs no conversion, since PyTorch's kernel works in float32 too.
        if isinstance(formula, Call) and not formula.is_cast and len(set(self._given)) == 1:
            operands = [each.position for each in formula.args if isinstance(each, Operand)]
            if (
                len(operands) == len(formula.args) <= 2
                and register_type(self._given[0]) == dtype == "float32"
            ):
                return self._call(formula, [self._xs[at] for at in operands]), self._given[0]
        return self._text(formula), dtype

    def _text(self, value: Expr) -> str:
        dtype = value.dtype.replace("uint", "int")
        match value:
            case Operand(position):
                return in_type(self._xs[position], self._given[position], dtype)
            case Let(_, named):
                return self._text(named)
            case Position():
                return f"torch.arange({self._op.terms}, dtype=torch.{dtype}, device={self._first}.device)"
            case Previous():  # The whole row is one slice.
                return self._text(cast(0, value.dtype))
            case Reduce() if value.is_count:
                return self._text(cast(self._op.terms, value.dtype))
            case Reduce(_, combiner, body):
                options = f", dtype=torch.{dtype}" if combiner in ("sum", "prod") else ""
                return f"{self._text(body)}.{_COMBINED[combiner]}(-1, keepdim=True{options})"
            case Call("bool", (Operand(position),)):
                return in_type(self._xs[position], self._given[position], "bool")
            case Call(function, (inner,)) if value.is_cast:
                narrow = function.replace("uint64", "int64")
                return in_type(
                    in_type(self._text(inner), inner.dtype.replace("uint", "int"), narrow), narrow, dtype
                )
            case Call(_, args):
                return self._call(value, list(map(self._text, args)))
        assert isinstance(value, Const)
        number = value.value - 2**64 if dtype == "int64" and value.value >= 2**63 else value.value
        return f"{self._first}.new_full((), {number_text(number)}, dtype=torch.{dtype})"

    def _call(self, call: Call, texts: list[str]) -> str:
        primitive, dtype = PRIMITIVES[call.function], call.args[-1].dtype
        if dtype == "uint64" and call.function in ("lt", "le", "gt", "ge"):
            texts = [f"({each} ^ -2**63)" for each in texts]
        if primitive.symbol and primitive.least != "bool":
            # A plain number takes the type of the tensor beside it.
            for at, each in enumerate(call.args[:2]):
                if isinstance(each, Const) and not isinstance(call.args[1 - at], Const) and dtype != "uint64":
                    texts[at] = f"({number_text(each.value)})"
            return f"({f' {primitive.symbol} '.join(texts)})"
        name = f"torch.{_RENAMED.get(primitive.numpy, primitive.numpy)}"
        if call.function in ("quotient", "fmod") and not is_float(dtype):
            name = f"_integer_{call.function}"
        if call.function == "sign":  # PyTorch's own gives 0 for NaN.
            return f"torch.where({texts[0]}.isnan(), {texts[0]}, {texts[0]}.sign())"
        if call.function == "where" or len(texts) == 1:
            return f"{name}({', '.join(texts)})"
        return reduce(lambda left, right: f"{name}({left}, {right})", texts)


def _as_rows(x: str, shape: Shape, axes: Sequence[int]) -> str:
    """The tensor with these axes joined into a last one."""
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    rows = (*(shape[axis] for axis in kept), prod(shape[axis] for axis in axes))
    return f"{x}.permute({(*kept, *sorted(axes))}).reshape({rows})"
