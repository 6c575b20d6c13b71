"""A decoder-only language model: one step over some new tokens, with earlier ones in a KV cache.

Modules and weights have the names and layouts that `transformers` gives them in Llama. The sizes change
only shapes, never the ops, so one schedule serves both prefill and decode.
"""

from dataclasses import dataclass
from typing import Any

from fusionviz.generate.builder import Builder
from fusionviz.ir.errors import GraphError
from fusionviz.ir.graph import LANGUAGE_MODEL
from fusionviz.ir.settings import Setting
from fusionviz.ir.tensor import Band
from fusionviz.ops import composite
from fusionviz.ops.attention import Masking, grouped_attention

DIMS = (
    Setting("batch", 1, "Batch"),
    Setting("tokens", 1, "New tokens"),
    Setting("context", 2048, "Cached tokens", least=0),
)
ARCHITECTURE = (
    Setting("name", LANGUAGE_MODEL, "Name"),
    Setting("layers", 2, "Layers", most=1000),
    Setting("hidden", 256, "Hidden size"),
    Setting("heads", 8, "Heads"),
    Setting("key_heads", 2, "Key heads"),
    Setting("head_size", 32, "Head size"),
    Setting("ffn", 768, "Feed-forward width"),
    Setting("vocabulary", 4096, "Vocabulary"),
    Setting("experts", 0, "Experts (0: none)", least=0),
    Setting("active_experts", 2, "Experts for each token"),
    Setting("window", 0, "Sliding window (0: none)", least=0),
    Setting("windowed", "1", "Layers with the window (1) and without (0), repeated"),
    Setting("positions", 0, "Learned positions (0: rotary)", least=0),
    Setting("norm", "rmsnorm", "Norm", choices=("rmsnorm", "layernorm")),
    Setting("epsilon", 1e-5, "Epsilon of the norms", least=0),
    Setting("offset_gains", False, "Norms multiply by one plus their weight"),
    Setting("head_norms", False, "Norms on queries and keys"),
    Setting("post_norms", False, "Norms after attention and feed-forward"),
    Setting("activation", "silu", "Activation", choices=("silu", "gelu", "gelu-tanh", "relu")),
    Setting("gated", True, "Gated"),
    Setting("qkv_bias", False, "Biases on queries, keys and values"),
    Setting("output_bias", False, "Bias on the attention's output"),
    Setting("ffn_bias", False, "Biases in the feed-forward"),
    Setting("tied", False, "Tied embeddings"),
    Setting("embedding_scale", 1.0, "Scale of the embeddings", least=0),
    Setting("score_scale", 0.0, "Scale of the scores (0: by head size)", least=0),
    Setting("score_cap", 0.0, "Soft cap of the scores (0: none)", least=0),
    Setting("logit_cap", 0.0, "Soft cap of the logits (0: none)", least=0),
)


def language_model(build: Builder, **settings: Any) -> None:
    _Decoder(build, **settings).emit()


@dataclass
class _Decoder:
    """The settings above, and the methods that emit each module."""

    build: Builder
    batch: int
    tokens: int
    context: int
    name: str
    layers: int
    hidden: int
    heads: int
    key_heads: int
    head_size: int
    ffn: int
    vocabulary: int
    experts: int
    active_experts: int
    window: int
    windowed: str
    positions: int
    norm: str
    epsilon: float
    offset_gains: bool
    head_norms: bool
    post_norms: bool
    activation: str
    gated: bool
    qkv_bias: bool
    output_bias: bool
    ffn_bias: bool
    tied: bool
    embedding_scale: float
    score_scale: float
    score_cap: float
    logit_cap: float

    def __post_init__(self) -> None:
        if self.heads % self.key_heads:
            raise GraphError(f"the {self.heads} heads cannot share {self.key_heads} key heads evenly")
        if self.head_size % 2 and not self.positions:
            raise GraphError(f"a rotary embedding needs an even head size, not {self.head_size}")
        if 0 < self.experts < self.active_experts:
            raise GraphError(f"a token cannot use {self.active_experts} of {self.experts} experts")
        if not self.windowed or self.windowed.strip("01"):
            raise GraphError(f"windowed must be ones and zeros, such as 10, not {self.windowed!r}")
        if 0 < self.positions < (length := self.context + self.tokens):
            self.build.warnings.append(
                f"the model has learned {self.positions:,} positions, so it could not really run on "
                f"{length:,}; a smaller context would fit"
            )

    def emit(self) -> None:
        build = self.build
        build.name = self.name
        ids = build.input("input_ids", self.batch, self.tokens, dtype="int64")
        places = build.input("position_ids", 1, self.tokens, dtype="int64")
        build.scope = "embed_tokens"
        table = build.weight("weight", self.vocabulary, self.hidden)
        stream = self._embedding(table, ids, places)
        angles = None if self.positions else self._angles(places)
        for index in range(self.layers):
            has_window = self.windowed[index % len(self.windowed)] == "1"
            stream = self._layer(stream, f"layers.{index}", angles, self.window if has_window else 0)
        build.scope = "lm_head"
        last = build.op("slice", stream, name="last_token", axes=[1], starts=[-1], ends=[self.tokens])
        normed = self._norm(last, "norm")
        table = table if self.tied else build.weight("weight", self.vocabulary, self.hidden)
        logits = build.op("matmul", normed, table, name="logits", transpose_b=True)
        if self.logit_cap:
            composite.soft_cap(build, logits, self.logit_cap)

    def _embedding(self, table: str, ids: str, places: str) -> str:
        build = self.build
        embedded = build.op("gather", table, ids, name="embedding")
        if self.embedding_scale != 1:
            embedded = build.op(
                "mul", embedded, build.weight("scale", value=self.embedding_scale), name="scaled"
            )
        if self.positions:
            learned = build.op(
                "gather", build.weight("positions", self.positions, self.hidden), places, name="position"
            )
            embedded = build.op("add", embedded, learned, name="placed")
        return embedded

    def _angles(self, places: str) -> tuple[str, str]:
        """The cosines and sines for all layers. The frequencies are an input, since they are no parameter."""
        build = self.build
        build.scope = "rotary_emb"
        frequencies = build.input("inverse_frequencies", self.head_size // 2, dtype="float32")
        column = build.op("reshape", places, name="positions", shape=[self.tokens, 1])
        half = build.op("mul", column, frequencies, name="half_angles")
        angles = build.op("concat", half, half, name="angles")
        return build.op("cos", angles, dtype=build.dtype), build.op("sin", angles, dtype=build.dtype)

    def _layer(self, stream: str, layer: str, angles: tuple[str, str] | None, window: int) -> str:
        self.build.scope = f"{layer}/self_attn"
        stream = self._residual(stream, self._attention(self._norm(stream, "input_norm"), angles, window))
        self.build.scope = f"{layer}/mlp"
        normed = self._norm(stream, "input_norm")
        return self._residual(stream, self._experts(normed) if self.experts else self._feed_forward(normed))

    def _residual(self, stream: str, update: str) -> str:
        update = self._norm(update, "output_norm") if self.post_norms else update
        return self.build.op("add", stream, update, name="residual")

    def _attention(self, x: str, angles: tuple[str, str] | None, window: int) -> str:
        build = self.build
        # A cache drops the tokens that have left the window.
        cached = min(self.context, window - 1) if window else self.context
        query = self._placed(self._heads(x, "q", self.heads), "q", angles)
        key = self._appended(self._placed(self._heads(x, "k", self.key_heads), "k", angles), "key", cached)
        value = self._appended(self._heads(x, "v", self.key_heads), "value", cached)
        masking = Masking(band=Band(cached - window + 1 if window else None, cached))
        stages = grouped_attention(
            build, query, key, value, masking, scale=self.score_scale or None, softcap=self.score_cap
        )
        *head_axes, tokens, size = range(1, len(build.tensor(stages.context).shape))
        rows = build.op("transpose", stages.context, name="by_token", perm=[0, tokens, *head_axes, size])
        merged = build.op("reshape", rows, name="merged", shape=[self.batch, self.tokens, -1])
        return self._linear(merged, "o_proj", self.hidden, self.output_bias)

    def _heads(self, x: str, letter: str, heads: int) -> str:
        projected = self._linear(x, f"{letter}_proj", heads * self.head_size, self.qkv_bias)
        shape = [self.batch, self.tokens, heads, self.head_size]
        split = self.build.op("reshape", projected, name=f"{letter}_split", shape=shape)
        return self.build.op("transpose", split, name=f"{letter}_heads", perm=[0, 2, 1, 3])

    def _placed(self, heads: str, letter: str, angles: tuple[str, str] | None) -> str:
        heads = self._norm(heads, f"{letter}_norm") if self.head_norms else heads
        return composite.rotary(self.build, heads, *angles, name=f"{letter}_rotary") if angles else heads

    def _appended(self, new: str, name: str, cached: int) -> str:
        build, shape = self.build, (self.batch, self.key_heads, cached, self.head_size)
        cache = build.input(f"{build.scope}/{name}_cache", *shape)
        build.further_outputs.append(build.op("concat", cache, new, name=f"{name}s", axis=2))
        return build.further_outputs[-1]

    def _feed_forward(self, x: str) -> str:
        up = self._linear(x, "up_proj", self.ffn, self.ffn_bias)
        gate = self._linear(x, "gate_proj", self.ffn, self.ffn_bias) if self.gated else None
        return self._linear(self._activated(up, gate), "down_proj", self.hidden, self.ffn_bias)

    def _experts(self, x: str) -> str:
        """The tokens are routed evenly, and the routes are inputs. An expert's last row may be padding."""
        build, tokens = self.build, self.batch * self.tokens
        routes = tokens * self.active_experts
        reached = min(self.experts, routes)

        def gathered(source: str, name: str, row: list[int], *shape: int) -> str:
            rows = build.op("reshape", source, name=f"{name}_source", shape=[-1, *row])
            indices = build.input(f"{build.scope}/{name}_indices", *shape, dtype="int64")
            return build.op("gather", rows, indices, name=name)

        def projected(rows: str, name: str, outputs: int) -> str:
            shape = outputs, build.tensor(rows).shape[-1]
            build.weight(f"{name}.idle", self.experts - reached, *shape)  # These take memory, but no time.
            weight = build.weight(f"{name}.weight", reached, *shape)
            return build.op(
                "matmul", rows, weight, name=name, transpose_b=True, macs=routes * shape[0] * shape[1]
            )

        choices = self.batch, self.tokens, self.active_experts
        chosen = gathered(self._linear(x, "router", self.experts, False), "chosen", [1], *choices)
        shares = build.op("softmax", chosen, name="shares", axis=2)
        rows = gathered(x, "dispatch", [self.hidden], reached, -(-routes // reached))
        up = projected(rows, "up_proj", self.ffn)
        gate = projected(rows, "gate_proj", self.ffn) if self.gated else None
        results = projected(self._activated(up, gate), "down_proj", self.hidden)
        weighted = build.op(
            "mul", gathered(results, "collect", [self.hidden], *choices), shares, name="weighted"
        )
        return build.op("reduce", weighted, name="combined", axes=[2], keepdims=False)

    def _activated(self, up: str, gate: str | None) -> str:
        kind, _, approximation = self.activation.partition("-")
        attrs: dict[str, Any] = {"approximate": approximation} if approximation else {}
        activated = self.build.op(kind, gate or up, name="act_fn", **attrs)
        return self.build.op("mul", activated, up, name="gated") if gate else activated

    def _linear(self, x: str, name: str, outputs: int, has_bias: bool) -> str:
        build = self.build
        weight = build.weight(f"{name}.weight", outputs, build.tensor(x).shape[-1])
        bias = [build.weight(f"{name}.bias", outputs)] if has_bias else []
        return build.op("matmul", x, weight, *bias, name=name, transpose_b=True)

    def _norm(self, x: str, name: str) -> str:
        parts = ("weight", "bias") if self.norm == "layernorm" else ("weight",)
        weights = [self.build.weight(f"{name}.{part}", self.build.tensor(x).shape[-1]) for part in parts]
        if (
            self.offset_gains
        ):  # The sum is float32, since a narrower type would round most of the weight away.
            one = self.build.weight("one", value=1)
            weights[0] = self.build.op("add", weights[0], one, name=f"{name}_gain", dtype="float32")
        normed = self.build.op(self.norm, x, *weights, name=name, epsilon=self.epsilon)
        self.build.origins |= {weights[0]: normed} if self.offset_gains else {}
        return normed
