"""The translation of each ATen operator into ordinary ops.

A translation takes the emitter and then the operator's own arguments, with each tensor as its name in the
graph. It returns the names of the results, or of the first few. It raises `GraphError` for a case that it
does not cover, and so does an argument that it does not take. The node then becomes an opaque op.

A translation is pure. The importer takes care of views and writes, as the operator's schema describes them.
"""

from fusionviz.importers.aten.operators import (  # noqa: F401
    arithmetic,
    attention,
    constants,
    gradients,
    images,
    indexing,
    losses,
    products,
    recurrences,
    reductions,
    views,
)
from fusionviz.importers.aten.operators.table import COMPOSITE_OPERATORS, OPERATORS, translated

__all__ = ["COMPOSITE_OPERATORS", "OPERATORS", "translated"]
