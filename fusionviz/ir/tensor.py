"""Tensors and data types."""

from dataclasses import dataclass
from functools import cached_property
from math import inf, prod
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from fusionviz.ir.errors import GraphError, unknown
from fusionviz.ir.limits import MAX_AXES, MAX_ELEMENTS

Shape = tuple[int, ...]

DTYPE_BITS = {
    "float64": 64,
    "float32": 32,
    "float16": 16,
    "bfloat16": 16,
    "float8": 8,
    "float6": 6,
    "float4": 4,
    "int64": 64,
    "int32": 32,
    "int16": 16,
    "int8": 8,
    "int4": 4,
    "int2": 2,
    "uint64": 64,
    "uint32": 32,
    "uint16": 16,
    "uint8": 8,
    "uint4": 4,
    "uint2": 2,
    "bool": 8,
    "complex64": 64,
    "complex128": 128,
    "string": 64,  # The size of a pointer, since the lengths of the strings are not known.
}
NARROW_FLOATS = {"float8": "e4m3fn", "float6": "e2m3", "float4": "e2m1"}
"""The floats whose rounding is computed, each with its usual format."""
PRICED_ONLY = ("complex64", "complex128", "string")
"""The types whose elements are not real numbers. A graph that has one can be priced, but not run."""
_DTYPE_ALIASES = {
    "double": "float64",
    "fp64": "float64",
    "float": "float32",
    "fp32": "float32",
    "f32": "float32",
    "half": "float16",
    "long": "int64",
    "fp16": "float16",
    "f16": "float16",
    "bf16": "bfloat16",
    "fp8": "float8",
}


def canonical_dtype(name: str) -> str:
    dtype = _DTYPE_ALIASES.get(plain := name.lower().removeprefix("torch."), plain)
    if dtype not in DTYPE_BITS:
        raise GraphError(unknown("data type", name, DTYPE_BITS))
    return dtype


def integer_range(dtype: str) -> tuple[int, int] | None:
    """An integer type's least and greatest value. None for a float or a bool."""
    if "int" not in dtype:
        return None
    count = 1 << DTYPE_BITS[dtype]
    return (0, count - 1) if dtype.startswith("u") else (-count // 2, count // 2 - 1)


MASKED = -1e4
"""A score this far down has no weight in a softmax beside an ordinary one."""


class Band(NamedTuple):
    """The values of a causal or sliding-window mask, which follow from its last two indices.

    An element is `inside` where `lower <= column - row <= upper`, and `outside` elsewhere.
    """

    lower: int | None = None
    """None, here and in `upper`, leaves that side open."""
    upper: int | None = 0
    inside: float = 0.0
    outside: float = -inf

    def transposed(self) -> "Band":
        """The same mask with its rows and columns swapped."""
        lower, upper = (None if each is None else -each for each in (self.upper, self.lower))
        return self._replace(lower=lower, upper=upper)

    def values(self, shape: Shape) -> NDArray[np.float64]:
        """A view of one value for each diagonal, so that a large mask takes little memory."""
        rows, columns = shape[-2:]
        offsets = np.arange(-rows, columns)
        lower, upper = (
            -rows if self.lower is None else self.lower,
            columns if self.upper is None else self.upper,
        )
        diagonals = np.where((lower <= offsets) & (offsets <= upper), float(self.inside), float(self.outside))
        return np.broadcast_to(sliding_window_view(diagonals, columns)[:0:-1], shape)


@dataclass(frozen=True)
class Tensor:
    """An input, a weight, or the result of the op of the same name."""

    name: str
    shape: Shape
    dtype: str = "float32"
    declared_bytes: int | None = None
    """A size that overrides shape × data type."""
    values: tuple[float, ...] | None = None
    """The contents of a small constant, in row-major order."""
    source: str | None = None
    """The stored tensor in the graph's model file that this weight rearranges, if it has another name."""
    band: Band | None = None
    """The contents of a mask."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))
        object.__setattr__(self, "dtype", canonical_dtype(self.dtype))
        if len(self.shape) > MAX_AXES:
            raise GraphError(f"it has {len(self.shape)} axes, more than the limit of {MAX_AXES}")
        if any(extent < 0 for extent in self.shape):
            raise GraphError(f"shape {list(self.shape)} has a negative extent")
        if prod(extent or 1 for extent in self.shape) > MAX_ELEMENTS:
            raise GraphError(f"shape {list(self.shape)} has more than 2^50 elements")
        if self.values is not None and len(self.values) != self.elements:
            raise GraphError(f"{len(self.values)} values do not fill shape {list(self.shape)}")
        if self.band is not None and len(self.shape) < 2:
            raise GraphError(f"a band needs rows and columns, which shape {list(self.shape)} lacks")

    @cached_property
    def elements(self) -> int:
        return prod(self.shape)

    @property
    def scalar(self) -> float | None:
        """The value of a constant that has one element."""
        return self.values[0] if self.values and len(self.values) == 1 else None

    @cached_property
    def nbytes(self) -> int:
        if self.declared_bytes is not None:
            return self.declared_bytes
        return -(-self.elements * DTYPE_BITS[self.dtype] // 8)
