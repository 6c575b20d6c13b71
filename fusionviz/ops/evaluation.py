"""Plain evaluation: one op at a time on whole tensors, by the reference in each op's definition."""

from collections.abc import Sequence

import numpy as np

from fusionviz.ir.dtypes import converted, is_float
from fusionviz.ir.errors import located
from fusionviz.ir.op import Op
from fusionviz.ir.source import Array


def evaluate(op: Op, operands: Sequence[Array], precision: str = "float64") -> Array:
    """The op's result. Integers are exact, and floats are computed and left in `precision`.

    The op must be one of `Graph.typed`, and have a reference, as `limits.check_runnable` makes sure.
    """
    dtype = op.result.dtype
    return converted(reference_result(op, operands, precision), precision if is_float(dtype) else dtype)


def reference_result(op: Op, operands: Sequence[Array], precision: str = "float64") -> Array:
    """As `evaluate`, before the conversion to the result's type."""
    assert op.definition.reference is not None
    dtype, arrays = op.result.dtype, list(map(np.asarray, operands))
    deciding = arrays[: op.access.typed_operands]
    is_real = is_float(dtype) or any(each.dtype.kind not in "biu" for each in deciding)
    whole = "uint64" if "uint64" in (dtype, *(each.dtype.name for each in deciding)) else "int64"
    if op.kind != "gather":  # An embedding table can be large, and picking rows from it needs no precision.
        own = [whole if each.dtype.kind in "biu" else precision for each in arrays[len(deciding) :]]
        types = [precision if is_real else whole] * len(deciding) + own
        arrays = [each.astype(wanted, copy=False) for each, wanted in zip(arrays, types, strict=True)]
    with located(f"op {op.name!r}"), np.errstate(all="ignore"):
        result = op.definition.reference(op, *arrays) if op.result.elements else np.zeros(op.result.shape)
    return np.asarray(result)
