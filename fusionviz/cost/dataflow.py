# FORWARD
from fusionviz.tiling.dataflow import Dataflow, Placement
from fusionviz.tiling.dataflow import LiveRange as Stay

__all__ = ["Dataflow", "Placement", "Stay"]
