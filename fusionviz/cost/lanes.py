# FORWARD
from fusionviz.tiling.batch import ceil_div

__all__ = ["ceil_div"]
