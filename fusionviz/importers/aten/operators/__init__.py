"""The translation of each ATen operator into ordinary ops.

A translation takes the emitter and then the operator's own arguments, with each tensor as its name in the
graph. It returns the names of the results, or of the first few. It raises `GraphError` for a case that it
does not cover, and so does an argument that it does not take. The node then becomes an opaque op.
"""

from fusionviz.importers.aten.operators import arithmetic, indexing, layers, reductions, views  # noqa: F401
from fusionviz.importers.aten.operators.table import OPERATORS, VIEW_OPERATORS

__all__ = ["OPERATORS", "VIEW_OPERATORS"]
