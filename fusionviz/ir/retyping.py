# FORWARD
from fusionviz.cost.dtypes import WHAT_IF_DTYPES, retyped

__all__ = ["WHAT_IF_DTYPES", "retyped"]
