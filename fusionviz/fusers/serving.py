"""The kernels that vLLM launches for a language model. Its template says which one each op is part of."""

from collections.abc import Mapping

from fusionviz.cost.protocol import CostModel
from fusionviz.fusers.fuser import Decision, Fuser, Fusion
from fusionviz.fusers.limits import merging_until
from fusionviz.fusers.partition import Partition
from fusionviz.fusers.strides import with_strided_views
from fusionviz.generate import served_model, template_dims
from fusionviz.ir.errors import FusionvizError
from fusionviz.ir.graph import Graph
from fusionviz.ir.served import EngineKernel
from fusionviz.project.fuser_options import FUSER_OPTIONS

_FEW_TOKENS = 256
"""Up to so many, vLLM fuses an all-reduce with the norm after it, on GPUs that have clusters."""


def fuse(
    model: CostModel,
    all_reduce_norm: str,
    norm_quantisation: bool,
    activation_quantisation: bool,
    attention_quantisation: bool,
    norm_rotary: bool,
    rotary_cache: bool,
    latent_norms: bool,
) -> Fusion:
    graph = model.graph
    if (served := served_model(graph)) is None:
        raise FusionvizError("the graph no longer has the ops of its language model")
    dims = template_dims(graph)
    is_usual = model.hardware.cluster_size > 1 and dims["batch"] * dims["tokens"] <= _FEW_TOKENS
    joins = {
        "all-reduce": "norm" if all_reduce_norm == "on" or (all_reduce_norm == "auto" and is_usual) else "",
        "head norms": "rotary" * norm_rotary,
        "rotary": "cache" * rotary_cache,
        "query norm": "latent norm" * latent_norms,
    }
    quantising = {
        "norm": norm_quantisation,
        "activation": activation_quantisation,
        "attention": attention_quantisation,
    }
    partition, decisions = Partition(model), []
    with merging_until(lambda: False):  # The page opens on this schedule, so no time limit may cut it short.
        for launch, ops in _kernels(graph, served.launches, joins, quantising).items():
            if len(groups := partition.groups(ops)) > 1:
                cause, reason = partition.obstacle(groups), f"the engine has one kernel for “{launch.role}”"
                decisions.append(
                    Decision(tuple(ops), (), not cause, f"{reason}, but {cause}" if cause else reason)
                )
                if not cause:
                    partition.merge(groups)
        never_tried = "the engine launches them apart"
        return with_strided_views(
            model, Fusion(partition.schedule(), tuple(decisions), never_tried=never_tried)
        )


def _kernels(
    graph: Graph,
    launches: Mapping[str, EngineKernel],
    joins: Mapping[str, str],
    quantising: Mapping[str, bool],
) -> dict[EngineKernel, list[str]]:
    """The ops of each kernel, after the optional fusions.

    `joins` maps a kernel's role to that of the kernel which absorbs it. `quantising` says, by role, whether a
    kernel also quantises its result.
    """
    moved: dict[EngineKernel, EngineKernel] = {}
    kernels: dict[EngineKernel, list[str]] = {}
    for op in graph.ops:
        if (launch := launches[op.name]) not in moved:
            source, role = launches.get(op.inputs[0], launch), launch.role
            while joins.get(role):
                role = joins[role]
            is_folded = role.startswith("quantise") and quantising.get(source.role.rpartition(" ")[2])
            moved[launch] = moved[source] if is_folded else launch._replace(role=role)
        kernels.setdefault(moved[launch], []).append(op.name)
    return kernels


FUSER = Fuser(
    fuse,
    "The kernels that vLLM launches for a language model.",
    FUSER_OPTIONS["serving"],
    applies_to=lambda graph: graph.is_language_model,
)
