"""PyTorch's functions, each with its signature and the rule for its result's type and shape.

A function takes an `AtenCall`, and then the text's arguments. One table serves `torch`, `F` and the methods.
"""

from fusionviz.importers.typed.functions import constants, products, views  # noqa: F401
from fusionviz.importers.typed.functions.arithmetic import CASTS
from fusionviz.importers.typed.functions.indexing import indexed
from fusionviz.importers.typed.functions.reductions import Extremes
from fusionviz.importers.typed.functions.table import FUNCTIONS, AtenCall

__all__ = ["CASTS", "FUNCTIONS", "AtenCall", "Extremes", "indexed"]
