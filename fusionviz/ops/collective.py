"""Ops in which several GPUs exchange data. The other GPUs are taken to hold the same values."""

from collections.abc import Sequence

import numpy as np

from fusionviz.ir.attributes import AttributeReader
from fusionviz.ir.definition import Access, Family, Inferred, OpDefinition, define
from fusionviz.ir.graph import COLLECTIVES
from fusionviz.ir.tensor import Shape
from fusionviz.ops.elementwise import broadcast_operands


def _same_shape(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    attrs.integer("gpus", 1, least=1)
    return Inferred(shapes[0])


def _shape_by_gpu(shapes: Sequence[Shape], attrs: AttributeReader) -> Inferred:
    return Inferred((attrs.integer("gpus", 1, least=1), *shapes[0]))


_REDUCE, _GATHER = COLLECTIVES
define(
    OpDefinition(
        _REDUCE,
        Access(Family.ELEMENTWISE, _same_shape, broadcast_operands),
        1,
        lambda op, x: x * op.attrs.get("gpus", 1),
        lambda op, x: np.sum([x] * op.attrs.get("gpus", 1), axis=0),
    ),
    OpDefinition(
        _GATHER,
        Access(Family.ELEMENTWISE, _shape_by_gpu, broadcast_operands),
        1,
        lambda op, x: x,
        lambda op, x: np.stack([x] * op.attrs.get("gpus", 1)),
    ),
)
