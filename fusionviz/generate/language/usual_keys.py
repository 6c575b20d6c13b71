"""Reads the blocks that many architectures describe with the same keys."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import log
from typing import Any, TypeVar

from fusionviz.generate.language.blocks import (
    Attention,
    Experts,
    FeedForward,
    LanguageModel,
    LayerBlock,
    Norm,
    Rotary,
)
from fusionviz.generate.language.config import Config
from fusionviz.ir.errors import FormatError, unknown

_Block = TypeVar("_Block")
_ACTIVATIONS = {
    **{name: name for name in ("silu", "gelu", "relu")},
    "swish": "silu",
    "relu2": "relu-squared",
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), "gelu-tanh"),
}


def layer_count(config: Config) -> int:
    return config.count("num_hidden_layers", most=1000)


def norm(config: Config) -> Norm:
    return Norm(epsilon=config.number("rms_norm_eps", 1e-6))


def activation(config: Config, key: str = "hidden_act") -> str:
    if (name := config.text(key, "silu")) not in _ACTIVATIONS:
        raise FormatError(unknown("activation", name, _ACTIVATIONS))
    return _ACTIVATIONS[name]


def decoder(
    config: Config,
    mixers: LayerBlock | Sequence[LayerBlock],
    feed_forwards: LayerBlock | Sequence[LayerBlock],
    **more: Any,
) -> LanguageModel:
    """A single block stands for the same one in every layer."""
    columns = (
        each if isinstance(each, Sequence) else [each] * layer_count(config)
        for each in (mixers, feed_forwards)
    )
    sizes = config.count("vocab_size"), config.count("hidden_size")
    model = LanguageModel(
        *sizes, list(zip(*columns, strict=True)), norm(config), config.flag("tie_word_embeddings")
    )
    return replace(model, **more)


def by_layer(
    config: Config, key: str, kinds: Mapping[str, _Block], is_second: Callable[[int], bool]
) -> list[_Block]:
    """The block of each layer, as the list under `key` names it. Without it, `is_second` picks."""
    count = layer_count(config)
    names = config.texts(key) or [list(kinds)[is_second(layer)] for layer in range(count)]
    if len(names) != count:
        raise FormatError(f"{key} has {len(names)} entries, but there are {count} layers")
    if strange := set(names) - kinds.keys():
        raise FormatError(f"{key}: {unknown('kind of layer', min(strange), kinds)}")
    return [kinds[name] for name in names]


def rotary_parameters(config: Config, layer_type: str = "full_attention") -> Config:
    given = config.part("rope_parameters" if config.data.get("rope_parameters") else "rope_scaling")
    return given.part(layer_type) if layer_type in given.data or layer_type != "full_attention" else given


def yarn_gain(stretch: float, weight: float) -> float:
    return 1 + 0.1 * weight * log(max(stretch, 1))


def rotary(config: Config, head_size: int, layer_type: str = "full_attention") -> Rotary:
    given = rotary_parameters(config, layer_type)
    kind, longest = (
        given.text("rope_type", given.text("type", "default")),
        config.count("max_position_embeddings", 1),
    )
    key = "original_max_position_embeddings"
    trained = config.count(key, given.count(key, longest))
    stretch, factor = given.number("factor", longest / trained), 1.0
    if kind == "yarn":
        weights = given.number("mscale", 0), given.number("mscale_all_dim", 0)
        factor = (
            yarn_gain(stretch, weights[0]) / yarn_gain(stretch, weights[1])
            if all(weights)
            else yarn_gain(stretch, 1)
        )
    elif kind in ("longrope", "su") and stretch > 1 and trained > 1:
        factor = (1 + log(stretch) / log(trained)) ** 0.5
    share = given.number("partial_rotary_factor", config.number("partial_rotary_factor", 1))
    if not 0 < share <= 1:
        raise FormatError(f"partial_rotary_factor: should be above 0 and at most 1, not {share}")
    prefix = "" if layer_type == "full_attention" else "local_"
    return Rotary(int(head_size * share), False, given.number("attention_factor", factor), prefix)


def attention(config: Config, **more: Any) -> Attention:
    heads, has_bias = config.count("num_attention_heads"), config.flag("attention_bias")
    size = config.count("head_dim", config.count("hidden_size") // heads)
    key_heads = config.count("num_key_value_heads", heads)
    return replace(
        Attention(heads, key_heads, size, rotary(config, size), qkv_bias=has_bias, output_bias=has_bias),
        **more,
    )


def windowed(config: Config, mixer: Attention, has_window: Callable[[int], bool]) -> list[Attention]:
    """`has_window` decides where `layer_types` does not."""
    kinds = {
        "full_attention": mixer,
        "sliding_attention": replace(mixer, window=config.count("sliding_window", 0)),
    }
    return by_layer(config, "layer_types", kinds, has_window)


def dense(config: Config, width: int | None = None, **more: Any) -> FeedForward:
    own: dict[str, Any] = {"activation": more.get("activation") or activation(config)} | more
    return FeedForward(width or config.count("intermediate_size"), **own)


def routed(config: Config, expert: FeedForward, **more: Any) -> Experts:
    count = config.count(
        "num_local_experts", config.count("num_experts", config.count("n_routed_experts", 1))
    )
    return Experts(count, config.count("num_experts_per_tok", 8), expert, **more)


def qwen_feed_forwards(config: Config) -> list[LayerBlock]:
    layers = range(layer_count(config))
    if not (config.count("num_experts", 0, least=0) or config.count("num_local_experts", 0, least=0)):
        return [dense(config) for _ in layers]
    width = config.count("shared_expert_intermediate_size", 0, least=0)
    experts = routed(
        config,
        dense(config, config.count("moe_intermediate_size")),
        is_normalised=config.flag("norm_topk_prob", True),
        shared=dense(config, width, module="shared_expert") if width else None,
        gates_shared=True,
    )
    step, plain = config.count("decoder_sparse_step", 1), config.counts("mlp_only_layers")
    return [dense(config) if layer in plain or (layer + 1) % step else experts for layer in layers]


def deepseek_experts(config: Config) -> list[LayerBlock]:
    config.refuse("mlp_bias", moe_layer_freq=1, scoring_func="sigmoid")
    width, shared = config.count("moe_intermediate_size"), config.count("n_shared_experts", 1, least=0)
    experts = routed(
        config,
        dense(config, width),
        scoring="sigmoid",
        is_normalised=config.flag("norm_topk_prob", True),
        scale=config.number("routed_scaling_factor", 1),
        has_choice_bias=True,
        shared=dense(config, shared * width, module="shared_experts") if shared else None,
    )
    first = config.count("first_k_dense_replace", least=0)
    kinds: dict[str, LayerBlock] = {"dense": dense(config), "sparse": experts}
    return by_layer(config, "mlp_layer_types", kinds, lambda layer: layer >= first)
