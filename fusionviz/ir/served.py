"""What a language model's template knows about its graph, beyond the ops."""

from collections.abc import Mapping
from typing import NamedTuple


class EngineKernel(NamedTuple):
    """One kernel of a serving engine."""

    block: int
    """The blocks of all layers count from 1."""
    role: str
    """Such as "qkv", "rotary" or "attention"."""


class ServedModel(NamedTuple):
    parameters: int
    active_parameters: int
    """Without those of the experts that one token does not use."""
    kept: Mapping[str, int]
    """For each output that is part of the cache, how many of its elements outlast the step."""
    launches: Mapping[str, EngineKernel]
    """By op."""
