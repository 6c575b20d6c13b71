"""Ops in which several GPUs exchange data. A graph is one GPU's share, so each passes its operand on."""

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


define(
    *(
        OpDefinition(
            kind,
            Access(Family.ELEMENTWISE, shape, broadcast_operands),
            1,
            lambda op, x: x,
            lambda op, x: np.broadcast_to(x, op.result.shape),
        )
        for kind, shape in zip(COLLECTIVES, (_same_shape, _shape_by_gpu), strict=True)
    )
)
