"""Runs the whole language model of which a graph is one GPU's share.

A collective takes every GPU to hold the same values. The whole model thus has the share's, repeated.
"""

import re
from collections.abc import Mapping

import numpy as np

from fusionviz.cost.dtypes import retyped_like
from fusionviz.generate import regenerated, true_recipe
from fusionviz.ir.errors import RunError
from fusionviz.ir.graph import Graph
from fusionviz.ir.source import Array
from fusionviz.ir.tensor import Shape
from fusionviz.ops.evaluation import evaluate

_ADDED_BY_EACH_GPU = re.compile(r"(o|down)_proj\.bias")
_IS_HELD = "embed_tokens/is_held"


def as_one_of_equals(graph: Graph, values: Mapping[str, Array]) -> dict[str, Array]:
    """The values, with each GPU giving an equal part of a token's embedding."""
    if _IS_HELD not in values:
        return dict(values)
    return {**values, _IS_HELD: np.full(graph.tensor[_IS_HELD].shape, 1 / graph.gpus)}


def both_logits(
    graph: Graph, values: Mapping[str, Array], outputs: Mapping[str, Array]
) -> tuple[Array, Array]:
    """The logits that the GPUs gathered, and those of the whole model. `values` are the share's."""
    if (recipe := true_recipe(graph)) is None:
        raise RunError("the graph is not that of a config")
    if recipe.settings["ep"] or any(each.name.endswith("/state") for each in graph.inputs):
        raise RunError("whole experts and recurrent layers are not shared by repeating values")
    whole = retyped_like(regenerated(recipe, tp=1), graph).typed
    found: dict[str, Array] = {}
    for tensor in (*whole.inputs, *whole.weights):
        share = values[tensor.name] * (graph.gpus if _ADDED_BY_EACH_GPU.search(tensor.name) else 1)
        found[tensor.name] = _repeated(share, tensor.shape)
    if np.max(found["input_ids"]) >= whole.tensor["embed_tokens/weight"].shape[0]:
        raise RunError("its vocabulary is smaller than the padding")
    for op in whole.ops:
        found[op.name] = evaluate(op, [found[name] for name in op.inputs])
    logits = found[graph.op["lm_head/all_gather"].inputs[0]]
    return np.concatenate(outputs["lm_head/all_gather"], -1)[..., : logits.shape[-1]], logits


def _repeated(share: Array, shape: Shape) -> Array:
    if share.ndim != len(shape):  # A share with one query head for each key head has no axis for them.
        return np.resize(share, shape)
    for axis, size in enumerate(shape):
        share = share if size == share.shape[axis] else np.take(share, range(size), axis, mode="wrap")
    return share
