"""The registry of cost models. A graph names the one that prices it in `Graph.rules`."""

from fusionviz.cost.contest.model import ContestModel
from fusionviz.cost.model import TileModel
from fusionviz.cost.protocol import CostModel
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware

_MODELS: dict[str, type[CostModel]] = {model.name: model for model in (TileModel, ContestModel)}


def rules_of(graph: Graph) -> type[CostModel]:
    """The class of the graph's cost model, which answers the questions that need no hardware."""
    return _MODELS[graph.rules]


def cost_model(graph: Graph, hardware: Hardware) -> CostModel:
    return rules_of(graph)(graph, hardware)
