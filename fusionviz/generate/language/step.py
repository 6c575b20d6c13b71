"""One step of a language model on one GPU, while its graph is built. Blocks emit their ops through it."""

from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any

from fusionviz.generate.builder import Builder
from fusionviz.generate.language.blocks import Norm, Rotary
from fusionviz.generate.language.quantisation import Quantisation
from fusionviz.ir.errors import GraphError
from fusionviz.ir.served import EngineKernel, ServedModel
from fusionviz.ops import composite


@dataclass
class ModelStep:
    build: Builder
    batch: int
    tokens: int
    context: int
    gpus: int = 1
    has_whole_experts: bool = False
    cache_dtype: str | None = None
    quantisation: Quantisation = field(default_factory=Quantisation)

    module: str = ""
    """The present block's path in a checkpoint."""
    block_number: int = 0
    parameters: int = 0
    idle_parameters: float = 0
    """Those of the experts that one token does not use."""
    angles: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The cosines and sines that layers share, by the prefix of their rotary embedding."""
    kept: dict[str, int] = field(default_factory=dict)
    _launches: dict[str, EngineKernel] = field(default_factory=dict)
    _launch: EngineKernel = field(default=EngineKernel(0, "embedding"))

    @cached_property
    def positions(self) -> str:
        return self.build.input("position_ids", 1, self.tokens, dtype="int64")

    def launch(self, role: str, *, of_next_block: bool = False) -> None:
        """The ops from here on belong to this kernel of a serving engine. A role may be taken up again."""
        ops = self.build.ops
        for name in reversed(ops):
            if name in self._launches:
                break
            self._launches[name] = self._launch
        self._launch = EngineKernel(self.block_number + of_next_block, role)

    def served(self) -> ServedModel:
        self.launch("")
        return ServedModel(
            self.parameters, round(self.parameters - self.idle_parameters), self.kept, self._launches
        )

    def op(self, kind: str, *inputs: str, name: str | None = None, **attrs: Any) -> str:
        return self.build.op(kind, *inputs, name=name, **attrs)

    def reshape(self, x: str, name: str, *shape: int) -> str:
        return self.op("reshape", x, name=name, shape=shape)

    def split(self, x: str, **sizes: int) -> list[str]:
        return composite.split(self.build, x, -1, list(sizes.values()), list(sizes))

    def with_number(self, kind: str, x: str, number: float, name: str) -> str:
        return self.op(kind, x, self.build.weight(f"{name}_by", value=number), name=name)

    def parameter(self, name: str, *shape: int) -> str:
        self.parameters += prod(shape)
        return self.build.weight(name, *shape)

    def given(self, name: str, *shape: int, dtype: str | None = None) -> str:
        """An input of the present block."""
        return self.build.input(f"{self.build.scope}/{name}", *shape, dtype=dtype)

    def keep(self, state: str, share: float = 1) -> str:
        """Makes a result part of the cache, of which this share outlasts the step."""
        self.build.further_outputs.append(state)
        self.kept[state] = round(self.build.tensor(state).elements * share)
        return state

    def appended(self, new: str, name: str, cached: int, most: int = 0) -> str:
        """The cache with new tokens, which lie along its last axis but one. It keeps at `most` so many."""
        *heads, tokens, size = self.build.shape(new)
        if self.cache_dtype not in (None, self.build.dtype):
            new = self.op("cast", new, name=f"{name}_narrowed", dtype=self.cache_dtype)
        cache = self.given(f"{name}_cache", *heads, cached, size, dtype=self.cache_dtype)
        kept = min(self.context + tokens, most) if most else cached + tokens
        return self.keep(
            self.op("concat", cache, new, name=f"{name}s", axis=len(heads)), kept / (cached + tokens)
        )

    def norm(self, x: str, name: str, norm: Norm) -> str:
        parts = () if norm.gain == "none" else ("weight", "bias") if norm.kind == "layernorm" else ("weight",)
        weights = [self.parameter(f"{name}.{part}", self.build.shape(x)[-1]) for part in parts]
        if norm.gain == "one plus weight":  # A narrower sum would round most of the weight away.
            one = self.build.weight("one", value=1)
            weights[0] = self.op("add", weights[0], one, name=f"{name}_gain", dtype="float32")
        normed = self.op(norm.kind, x, *weights, name=name, epsilon=norm.epsilon)
        self.build.origins |= {weights[0]: normed} if norm.gain == "one plus weight" else {}
        return normed

    def rotated(self, x: str, rotary: Rotary, name: str) -> str:
        """An interleaved rotation gives the pairs' first elements and then their second, for keys alike."""
        size, rest = self.build.shape(x)[-1], []
        if rotary.size < size:
            x, *rest = self.split(x, **{f"{name}_turning": rotary.size, f"{name}_still": size - rotary.size})
        if rotary.is_interleaved:
            halves = (
                self.op(
                    "slice", x, name=f"{name}_{side}", axes=[-1], starts=[at], ends=[rotary.size], steps=[2]
                )
                for at, side in enumerate(("even", "odd"))
            )
            x = self.op("concat", *halves, name=f"{name}_halves")
        turned = composite.rotary(self.build, x, *self.angles[rotary.prefix], name=name)
        return self.op("concat", turned, *rest, name=f"{name}_whole") if rest else turned

    def share(self, count: int, what: str, *, may_repeat: bool = False) -> int:
        """One GPU's part. If it `may_repeat`, there may be fewer than GPUs, and several GPUs hold each."""
        if count % self.gpus and not (may_repeat and self.gpus % count == 0):
            raise GraphError(f"{self.gpus} GPUs cannot share {count:,} {what} evenly")
        return max(count // self.gpus, 1)

    def all_reduced(self, x: str, name: str = "all_reduce") -> str:
        return self.op("allreduce", x, name=name, gpus=self.gpus) if self.gpus > 1 else x
