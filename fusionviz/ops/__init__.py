"""One definition for each kind of op, in a file for each family. Importing this package fills `OPS`."""

from fusionviz.ir.definition import OPS, canonical_kind
from fusionviz.ops import collective, contraction, elementwise, math_library, reduction, scatter, view, window

__all__ = [
    "OPS",
    "canonical_kind",
    "collective",
    "contraction",
    "elementwise",
    "math_library",
    "reduction",
    "scatter",
    "view",
    "window",
]
