"""Checks of a function's arguments, and the rules of types that several functions share."""

from collections.abc import Sequence
from typing import Any

from fusionviz.importers.aten.program import TorchName, dtype_named
from fusionviz.importers.typed.tracer import Traced, items_in
from fusionviz.ir.dtypes import is_float, promoted
from fusionviz.ir.errors import GraphError
from fusionviz.ir.tensor import Tensor


def common_type(*operands: Any) -> str:
    """A number changes the tensors' type only to a higher category, such as float."""
    tensors = [each for each in operands if isinstance(each, Traced)]
    if not tensors or not all(isinstance(each, Traced | int | float | None) for each in operands):
        raise TypeError("it takes a tensor, and otherwise only tensors and numbers")
    dtype = promoted([Tensor("", (2,) if each.shape else (), each.dtype) for each in tensors])
    if float in map(type, operands):
        return fractional(dtype)
    return "int64" if dtype == "bool" and int in map(type, operands) else dtype


def fractional(dtype: str) -> str:
    return dtype if is_float(dtype) else "float32"


def check_one_type(*operands: Any) -> None:
    if len(types := sorted({each.dtype for each in items_in(operands) if isinstance(each, Traced)})) > 1:
        raise GraphError(f"its operands are {' and '.join(types)}; convert one with .to(torch.{types[0]})")


def integers(given: Sequence[Any]) -> list[int]:
    """Sizes or axes, which may be given one by one or as a tuple."""
    values = list(given[0] if len(given) == 1 and isinstance(given[0], list | tuple) else given)
    if any(type(each) is not int for each in values):
        raise TypeError("sizes and axes must be integers")
    return values


def checked_axis(rank: int, dim: int) -> int:
    if type(dim) is not int or not -max(rank, 1) <= dim < max(rank, 1):
        raise GraphError(f"dim {dim} is out of range for {rank} axes")
    return dim % max(rank, 1)


def checked_axes(x: Traced, dim: Any) -> list[int] | None:
    return None if dim is None else [checked_axis(len(x.shape), each) for each in integers([dim])]


def type_name(dtype: TorchName | None, default: str) -> str:
    return default if dtype is None else dtype_named(dtype.name)


def checked_choice(given: Any, *allowed: str | None) -> Any:
    if given not in allowed:
        raise GraphError(f"{given!r} is none of {', '.join(map(repr, allowed))}")
    return given
