"""The fusions that ONNX Runtime really makes, read from the model that its optimiser writes."""

from fusionviz.cost.protocol import CostModel
from fusionviz.fusers.fuser import Decision, Fuser, Fusion
from fusionviz.fusers.partition import Partition
from fusionviz.fusers.strides import with_strided_views
from fusionviz.ir.errors import RunError


def fuse(model: CostModel) -> Fusion:
    if model.graph.open_source is None:
        raise RunError("it needs an ONNX model; `export --format onnx` writes one from a graph")
    partition, decisions = Partition(model), []
    groups = model.graph.open_source().runtime_groups()
    for kind, ops in groups:
        if len(ops) == 1:
            continue
        if reason := partition.obstacle(partition.groups(ops)):
            decisions.append(Decision(ops, (), False, f"ONNX Runtime makes them one {kind}, but {reason}"))
        else:
            partition.merge(partition.groups(ops), kind)
            decisions.append(Decision(ops, (), True, f"ONNX Runtime makes them one {kind}"))
    statistics = {"groups": len(groups), "refused": sum(not decision.taken for decision in decisions)}
    never_tried = "ONNX Runtime leaves them as separate nodes"
    return with_strided_views(model, Fusion(partition.schedule(), tuple(decisions), statistics, never_tried))


FUSER = Fuser(
    fuse,
    "The real ONNX Runtime, with its extended optimisations for a CPU.",
    is_foreign=True,
    applies_to=lambda graph: graph.open_source is not None and graph.open_source.is_onnx,
)
