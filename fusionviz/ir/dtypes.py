"""What a data type means for arithmetic: promotion, the types of registers, and conversion."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from fusionviz.ir.tensor import DTYPE_BITS, NARROW_FLOATS, Tensor, integer_range

REGISTER_TYPES = ("bool", "int32", "int64", "uint64", "float32", "float64")
"""The types in which arithmetic is done. Values of two of them are combined in the later one."""
HALF_FLOATS = ("float16", "bfloat16")


def is_float(dtype: str) -> bool:
    return "float" in dtype


def register_type(dtype: str) -> str:
    """The narrowest of `REGISTER_TYPES` that holds every value of a type."""
    if dtype in REGISTER_TYPES:
        return dtype
    return "int64" if dtype == "uint32" else "int32" if integer_range(dtype) else "float32"


def promoted(operands: Sequence[Tensor]) -> str:
    """PyTorch's common type. A single number widens a tensor only to a higher category, such as float."""
    ranks = [(is_float(each.dtype), each.dtype != "bool", each.elements > 1) for each in operands]
    deciding = {each.dtype for each, rank in zip(operands, ranks, strict=True) if rank == max(ranks)}
    return reduce(_holding_both, sorted(deciding)) if deciding else "float32"


def _holding_both(first: str, second: str) -> str:
    narrow, wide = sorted((first, second), key=DTYPE_BITS.__getitem__)
    if {first, second} == set(HALF_FLOATS):
        return "float32"
    if first.startswith("int") and second.startswith("uint") and DTYPE_BITS[first] <= DTYPE_BITS[second]:
        return f"int{min(2 * DTYPE_BITS[second], 64)}"
    return wide if DTYPE_BITS[narrow] < DTYPE_BITS[wide] else second


def converted(values: Any, dtype: str) -> NDArray[Any]:
    """The values after a cast to `dtype`, as an array of its register type.

    A float of 8 bits or fewer is not rounded here, since that takes a format, which only an op has.
    """
    array, held = np.asarray(values), register_type(dtype)
    with np.errstate(all="ignore"):
        if dtype == "uint64" and array.dtype.kind not in "biu":
            array = np.where(array >= 2.0**63, array - 2.0**64, array).astype(np.int64)
        array = array.astype(held, copy=False)
        if dtype == held or dtype in NARROW_FLOATS:
            return array
        return array.astype(getattr(ml_dtypes, dtype, dtype)).astype(held)


def exact_matmul(left: NDArray[Any], right: NDArray[Any]) -> Any:
    """`left @ right`. NumPy is slow at integers, so those are multiplied as floats wherever that is exact."""
    if left.dtype.kind == right.dtype.kind == "i":
        a, b = left.astype(np.float64), right.astype(np.float64)
        if np.abs(a).max(initial=0) * np.abs(b).max(initial=0) * a.shape[-1] < 2**53:
            return (a @ b).astype(np.int64).astype(np.result_type(left, right))
    return left @ right
