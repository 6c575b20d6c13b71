"""Arrays that are constant along their diagonals, held as views of one value for each diagonal.

An attention mask is computed this way in time and memory that are linear in its side.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fusionviz.ir.source import Array
from fusionviz.ir.tensor import Shape


def from_diagonals(values: Array, shape: Shape) -> Array:
    """`values` go from the bottom left corner to the top right one. Every matrix in `shape` is the same."""
    return np.broadcast_to(sliding_window_view(values, shape[-1])[::-1], shape)


def diagonals_of(array: Array) -> Array | None:
    """The inverse of `from_diagonals`. None if some diagonal of the array is not constant."""
    return _edge(array) if _step_along_diagonals(array) == 0 else None


def elementwise(
    function: Callable[..., Array], operands: Sequence[Array], shape: Shape, *, is_relative: bool
) -> Array | None:
    """Applies a function to one element of each diagonal. None if the result may vary along a diagonal.

    `is_relative` says that the function depends only on the difference of its operands, as a comparison does.
    """
    spread = [np.broadcast_to(each, shape) for each in operands]
    steps = set(map(_step_along_diagonals, spread))
    if steps != {0} and not (is_relative and len(steps) == 1 and None not in steps):
        return None
    return from_diagonals(function(*map(_edge, spread)), shape)


def _edge(array: Array) -> Array:
    matrix = array[(0,) * (array.ndim - 2)]
    return np.concatenate([matrix[:0:-1, 0], matrix[0]])


def _step_along_diagonals(array: Array) -> float | None:
    """What is added from each element to the next one on its diagonal, if that is the same everywhere."""
    is_strided = array.strides[-2] == -array.strides[-1]
    array = array[tuple(slice(None) if stride else slice(1) for stride in array.strides[:-2])]
    matrix = array[(0,) * (array.ndim - 2)]
    if array.size > matrix.size and not (array == matrix).all():
        return None
    if is_strided or 1 in matrix.shape:
        return 0
    matrix = matrix[tuple(slice(None) if stride else slice(2) for stride in matrix.strides)]
    later, earlier = matrix[1:, 1:], matrix[:-1, :-1]
    if np.array_equal(later, earlier):
        return 0
    if matrix.dtype.kind not in "if":
        return None
    with np.errstate(all="ignore"):
        steps = later - earlier
    return float(steps[0, 0]) if np.isfinite(steps[0, 0]) and (steps == steps[0, 0]).all() else None
