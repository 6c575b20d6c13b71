"""What a language model's price means to whoever serves it: its speed, and whether it fits the device."""

import json
from enum import StrEnum
from functools import lru_cache
from math import inf
from typing import NamedTuple

from fusionviz.cost.dtypes import retyped
from fusionviz.cost.results import ScheduleCost
from fusionviz.generate import generate, regenerated, served_model, template_dims, true_recipe
from fusionviz.ir.errors import FusionvizError
from fusionviz.ir.graph import Graph
from fusionviz.ir.hardware import Hardware

_GPUS_OF_A_NODE = 8


class Phase(StrEnum):
    PREFILL = "prefill"
    DECODE = "decode"


class StepSizes(NamedTuple):
    """A language model's dimensions."""

    batch: int
    tokens: int
    context: int

    @classmethod
    def of(cls, graph: Graph) -> "StepSizes | None":
        """None for any other graph."""
        dims = template_dims(graph)
        return cls(**dims) if dims.keys() == set(cls._fields) else None

    @property
    def phase(self) -> Phase:
        return Phase.DECODE if self.tokens == 1 else Phase.PREFILL

    def other_phase(self) -> "StepSizes":
        """The prefill that fills a decode step's cache, or the decode step that follows a prefill."""
        if self.phase is Phase.DECODE:
            return self._replace(tokens=max(self.context, 2), context=0)
        return self._replace(tokens=1, context=self.context + self.tokens)


class PricedPhase(NamedTuple):
    step: StepSizes
    cost: ScheduleCost

    @property
    def tokens_per_second(self) -> float | None:
        """Over the whole batch. None on a machine without a clock."""
        seconds = self.cost.hardware.seconds(self.cost.latency)
        return self.step.batch * self.step.tokens / seconds if seconds else None


def kept_on_device(graph: Graph) -> set[str]:
    """The inputs and outputs that are a model's state, such as a KV cache, and never travel to the host.

    State is an input that an output appends to or writes into, or what Hugging Face's exporters name so.
    """
    inputs = {tensor.name for tensor in graph.inputs}
    state = {name for name in inputs | graph.output_set if name.startswith(("past_key_values.", "present."))}
    for op in filter(None, map(graph.op.get, graph.outputs)):
        if op.kind in ("concat", "scatter") and op.inputs[0] in inputs and graph.readers[op.name]:
            state |= {op.name, op.inputs[0]}
    return state


def cache_bytes(graph: Graph) -> int:
    """What stays on the device after the step. A layer with a window keeps only the tokens inside it."""
    if served := served_model(graph):
        return sum(
            graph.tensor[name].nbytes * kept // graph.tensor[name].elements
            for name, kept in served.kept.items()
            if kept
        )
    return sum(graph.tensor[name].nbytes for name in kept_on_device(graph) & graph.output_set)


def parameter_counts(graph: Graph) -> tuple[int, int]:
    """All the parameters, and those that one token uses. Scales, masks and constants do not count."""
    if served := served_model(graph):
        return served.parameters, served.active_parameters
    stored = (each for each in graph.weights if each.band is None and each.scalar is None)
    count = sum({each.source or each.name: each.elements for each in stored}.values())
    return count, count


class ModelMemory(NamedTuple):
    weight_bytes: int
    cache_bytes: int
    """With the new tokens."""
    capacity: int | None
    gpus: int = 1
    """The other figures are those of each."""

    @classmethod
    def of(cls, graph: Graph, hardware: Hardware) -> "ModelMemory":
        return cls(graph.weight_bytes, cache_bytes(graph), hardware.slow_mem_capacity, graph.gpus)

    @property
    def fits(self) -> bool | None:
        return None if self.capacity is None else self.weight_bytes + self.cache_bytes <= self.capacity


def fewest_gpus(graph: Graph, hardware: Hardware) -> int | None:
    """The fewest GPUs, more than it has now, that hold a language model. None if one node is too small."""
    if graph.recipe is None or (capacity := hardware.slow_mem_capacity) is None:
        return None
    template, settings, _ = graph.recipe
    types = graph.what_if_dtype, graph.what_if_weight_dtype
    for gpus in range(graph.gpus + 1, _GPUS_OF_A_NODE + 1):
        if _share_bytes(template, json.dumps({**settings, "tp": gpus}), *types) <= capacity:
            return gpus
    return None


@lru_cache(maxsize=64)
def _share_bytes(template: str, settings: str, dtype: str | None, weight_dtype: str | None) -> float:
    """Infinite if the model cannot be divided in that way."""
    try:
        graph = retyped(generate(template, json.loads(settings)), dtype, weight_dtype)
    except FusionvizError:
        return inf
    return graph.weight_bytes + cache_bytes(graph)


def other_phase_graph(graph: Graph) -> Graph | None:
    """The same language model in its other phase. None if the graph is not one, or has been edited."""
    if (step := StepSizes.of(graph)) is None or (recipe := true_recipe(graph)) is None:
        return None
    return regenerated(recipe, **step.other_phase()._asdict())
