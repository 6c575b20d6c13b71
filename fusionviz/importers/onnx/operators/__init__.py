"""The translation of each ONNX op into ordinary ops.

A translation takes the emitter, then the node's inputs by position, and its attributes by keyword. An input
that is left out is None. It returns the names of the results, or of the first few. A node with an input or an
attribute that the signature lacks is opaque, and so is one for which the translation raises
`UnsupportedError`. An op whose definition names an ONNX op with the same operands and attributes needs none.
"""

from fusionviz.importers.onnx.operators import (  # noqa: F401
    arithmetic,
    attention,
    images,
    indexing,
    products,
    reductions,
    runtime,
    views,
)
from fusionviz.importers.onnx.operators.table import TRANSLATIONS, translation_of

__all__ = ["TRANSLATIONS", "translation_of"]
