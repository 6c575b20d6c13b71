"""Plain evaluation: one op at a time on whole tensors, by the reference in each op's definition."""

from collections.abc import Sequence

import numpy as np

from fusionviz.ir.op import Op
from fusionviz.ir.source import Array


def evaluate(op: Op, operands: Sequence[Array]) -> Array:
    """The op's result in float64. The op must have a reference, as `limits.check_runnable` makes sure."""
    assert op.definition.reference is not None
    if not op.result.elements:
        return np.zeros(op.result.shape)
    # An embedding table can be large, and picking rows from it needs no precision.
    arrays = operands if op.kind == "gather" else [np.asarray(each, np.float64) for each in operands]
    return np.asarray(op.definition.reference(op, *arrays), np.float64)
