# FORWARD
from fusionviz.ir.definition import OPS as OP_RULES
from fusionviz.ir.definition import Family, canonical_kind
from fusionviz.ops.reduction import REDUCE

__all__ = ["OP_RULES", "REDUCE", "Family", "canonical_kind"]
