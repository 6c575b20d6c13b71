"""Which cost model prices a graph."""

from fusionviz.cost.contest.model import ContestModel
from fusionviz.cost.model import TileModel
from fusionviz.cost.protocol import CostModel
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware


def cost_model(graph: Graph, hardware: Hardware) -> CostModel:
    return (ContestModel if graph.is_contest else TileModel)(graph, hardware)
