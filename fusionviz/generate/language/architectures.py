"""Each architecture, as a function from its Hugging Face config to its blocks.

The defaults are those of `transformers`, as far as they differ from Llama's.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from fusionviz.generate.language.blocks import (
    Attention,
    Experts,
    FeedForward,
    GatedDelta,
    Indexer,
    LanguageModel,
    LatentAttention,
    LayerBlock,
    Mamba,
    Norm,
)
from fusionviz.generate.language.config import Config
from fusionviz.generate.language.usual_keys import (
    activation,
    attention,
    by_layer,
    decoder,
    deepseek_experts,
    dense,
    layer_count,
    norm,
    qwen_feed_forwards,
    rotary,
    rotary_parameters,
    routed,
    windowed,
    yarn_gain,
)
from fusionviz.ir.errors import FormatError, unknown

Architecture = Callable[[Config], LanguageModel]
ARCHITECTURES: dict[str, tuple[Architecture, dict[str, Any]]] = {}
"""By `model_type`, the function and the defaults of the keys."""

_SIZES = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"


def architecture(names: str, *sizes: int | None, **defaults: Any) -> Callable[[Architecture], Architecture]:
    """`sizes` are the defaults of the keys in `_SIZES`."""

    def register(function: Architecture) -> Architecture:
        entry = function, dict(zip(_SIZES.split(), sizes, strict=False)) | defaults
        ARCHITECTURES.update(dict.fromkeys(names.split(), entry))
        return function

    return register


@architecture("llama", 32000, 4096, 11008, 32, 32)
def _llama(config: Config) -> LanguageModel:
    return decoder(config, attention(config), dense(config, has_bias=config.flag("mlp_bias")))


@architecture("mistral", 32000, 4096, 14336, 32, 32, 8, sliding_window=4096)
@architecture("phi3", 32064, 3072, 8192, 32, 32, rms_norm_eps=1e-5, partial_rotary_factor=1)
def _mistral(config: Config) -> LanguageModel:
    mixer = attention(config, qkv_bias=False, output_bias=False)
    return decoder(config, windowed(config, mixer, lambda layer: True), dense(config))


@architecture(
    "mixtral", 32000, 4096, 14336, 32, 32, 8, rms_norm_eps=1e-5, num_experts=8, num_experts_per_tok=2
)
def _mixtral(config: Config) -> LanguageModel:
    mixers = windowed(config, attention(config, qkv_bias=False, output_bias=False), lambda layer: True)
    return decoder(config, mixers, routed(config, dense(config), module="block_sparse_moe"))


def _qwen_windows(config: Config, mixer: Attention) -> Sequence[LayerBlock] | LayerBlock:
    first = config.count("max_window_layers", 28, least=0)
    return (
        windowed(config, mixer, lambda layer: layer >= first) if config.flag("use_sliding_window") else mixer
    )


@architecture("qwen2", 151936, 4096, 22016, 32, 32, 32, sliding_window=4096)
@architecture("qwen2_vl qwen2_5_vl", 152064, 8192, 29568, 80, 64, 8, rms_norm_eps=1e-5, max_window_layers=80)
def _qwen2(config: Config) -> LanguageModel:
    return decoder(
        config, _qwen_windows(config, attention(config, qkv_bias=True, output_bias=False)), dense(config)
    )


@architecture("qwen3 qwen3_vl", 151936, 4096, 22016, 32, 32, 32, head_dim=128, sliding_window=4096)
def _qwen3(config: Config) -> LanguageModel:
    return decoder(config, _qwen_windows(config, attention(config, head_norm=norm(config))), dense(config))


@architecture(
    "qwen3_moe",
    151936,
    2048,
    6144,
    24,
    32,
    4,
    moe_intermediate_size=768,
    num_experts=128,
    num_experts_per_tok=8,
    norm_topk_prob=False,
)
@architecture(
    "qwen3_vl_moe",
    151936,
    2048,
    5632,
    24,
    16,
    16,
    moe_intermediate_size=1408,
    num_experts=60,
    num_experts_per_tok=4,
)
def _qwen3_moe(config: Config) -> LanguageModel:
    window = config.count("sliding_window", 4096) if config.flag("use_sliding_window") else 0
    return decoder(
        config, attention(config, head_norm=norm(config), window=window), qwen_feed_forwards(config)
    )


_HYBRID = {
    "head_dim": 256,
    "partial_rotary_factor": 0.25,
    "moe_intermediate_size": 512,
    "shared_expert_intermediate_size": 512,
}


@architecture("qwen3_next", 151936, 2048, 5632, 48, 16, 2, **_HYBRID, num_experts=512, num_experts_per_tok=10)
@architecture("qwen3_5", 248320, 4096, 12288, 32, 16, 4, **_HYBRID)
@architecture("qwen3_5_moe", 248320, 2048, None, 40, 16, 2, **_HYBRID, num_experts=256, num_experts_per_tok=8)
def _qwen3_next(config: Config) -> LanguageModel:
    offset, interval = (
        replace(norm(config), gain="one plus weight"),
        config.count("full_attention_interval", 4),
    )
    delta = GatedDelta(
        config.count("linear_num_key_heads", 16),
        config.count("linear_num_value_heads", 32),
        config.count("linear_key_head_dim", 128),
        config.count("linear_value_head_dim", 128),
        config.count("linear_conv_kernel_dim", 4),
        offset.epsilon,
        is_packed=config.text("model_type") == "qwen3_next",
    )
    if delta.value_heads % delta.key_heads:
        raise FormatError("linear_num_value_heads must be a multiple of linear_num_key_heads")
    config.refuse(hidden_act="silu", attn_output_gate=True)
    kinds: dict[str, LayerBlock] = {
        "linear_attention": delta,
        "full_attention": attention(config, head_norm=offset, has_gate=True),
    }
    mixers = by_layer(config, "layer_types", kinds, lambda layer: (layer + 1) % interval == 0)
    return decoder(config, mixers, qwen_feed_forwards(config), norm=offset)


_GEMMA = {
    "head_dim": 256,
    "hidden_activation": "gelu_pytorch_tanh",
    "tie_word_embeddings": True,
    "sliding_window": 4096,
}


@architecture(
    "gemma2", 256000, 2304, 9216, 26, 8, 4, **_GEMMA, attn_logit_softcapping=50, final_logit_softcapping=30
)
@architecture("gemma3", 262208, 2304, 9216, 26, 8, 4, **_GEMMA)
def _gemma(config: Config) -> LanguageModel:
    offset = replace(norm(config), gain="one plus weight")
    mixer = attention(config, scale=config.count("query_pre_attn_scalar", 256) ** -0.5)
    if config.text("model_type") == "gemma2":
        mixer = replace(mixer, cap=config.number("attn_logit_softcapping", 0))
        mixers = windowed(config, mixer, lambda layer: layer % 2 == 0)
    else:
        period = config.count("sliding_window_pattern", 6)
        local = rotary(config, mixer.head_size, layer_type="sliding_attention")
        mixers = windowed(config, replace(mixer, head_norm=offset), lambda layer: (layer + 1) % period > 0)
        mixers = [replace(each, rotary=local) if each.window else each for each in mixers]
    return decoder(
        config,
        mixers,
        dense(config, activation=activation(config, "hidden_activation")),
        norm=offset,
        has_post_norms=True,
        embedding_scale=config.count("hidden_size") ** 0.5,
        logit_cap=config.number("final_logit_softcapping", 0),
    )


@architecture("gpt2", 50257, tie_word_embeddings=True, activation_function="gelu_new")
def _gpt2(config: Config) -> LanguageModel:
    config.refuse("scale_attn_by_inverse_layer_idx", "reorder_and_upcast_attn")
    hidden, heads = (
        config.count("n_embd", config.count("hidden_size", 768)),
        config.count("n_head", config.count("num_attention_heads", 12)),
    )
    if hidden % heads:
        raise FormatError(f"n_embd ({hidden}) must be a multiple of n_head ({heads})")
    scale = None if config.flag("scale_attn_weights", True) else 1
    layer = (
        Attention(heads, heads, hidden // heads, qkv_bias=True, output_bias=True, scale=scale, module="attn"),
        FeedForward(
            config.count("n_inner", 4 * hidden), activation(config, "activation_function"), False, True
        ),
    )
    return LanguageModel(
        config.count("vocab_size"),
        hidden,
        [layer] * config.count("n_layer", config.count("num_hidden_layers", 12), most=1000),
        Norm("layernorm", config.number("layer_norm_epsilon", 1e-5)),
        config.flag("tie_word_embeddings"),
        positions=config.count("n_positions", config.count("max_position_embeddings", 1024)),
    )


_DEEPSEEK = {
    "moe_intermediate_size": 2048,
    "n_routed_experts": 256,
    "routed_scaling_factor": 2.5,
    "first_k_dense_replace": 3,
    "q_lora_rank": 1536,
}


@architecture("deepseek_v3 kimi_k2", 129280, 7168, 18432, 61, 128, **_DEEPSEEK)
@architecture("deepseek_v32", 129280, 7168, 18432, 61, 128, **_DEEPSEEK, index_n_heads=64)
@architecture(
    "glm_moe_dsa",
    154880,
    6144,
    12288,
    78,
    64,
    **_DEEPSEEK | {"q_lora_rank": 2048},
    index_n_heads=32,
    qk_nope_head_dim=192,
    v_head_dim=256,
    rms_norm_eps=1e-5,
)
def _deepseek(config: Config) -> LanguageModel:
    turned = replace(
        rotary(config, config.count("qk_rope_head_dim", 64)),
        is_interleaved=config.flag("rope_interleave", True),
    )
    plain, scaling = config.count("qk_nope_head_dim", 128), rotary_parameters(config)
    gain = yarn_gain(scaling.number("factor", 1), scaling.number("mscale_all_dim", 0))
    mixer = LatentAttention(
        config.count("num_attention_heads"),
        config.count("q_lora_rank", 0),
        config.count("kv_lora_rank", 512),
        plain,
        config.count("v_head_dim", 128),
        turned,
        gain**2 * (plain + turned.size) ** -0.5,
        config.flag("attention_bias"),
    )
    if "index_n_heads" not in config.data:
        return decoder(config, mixer, deepseek_experts(config))
    sizes = (
        config.count("index_n_heads"),
        config.count("index_head_dim", 128),
        config.count("index_topk", 2048),
    )
    indexer = Indexer(*sizes, is_interleaved=config.text("model_type") == "glm_moe_dsa")
    config.refuse("index_topk_pattern")
    period, offset = config.count("index_topk_freq", 1), config.count("index_skip_topk_offset", 2, least=0)
    kinds = {
        kind: replace(mixer, indexer=replace(indexer, is_own=kind == "full")) for kind in ("shared", "full")
    }
    mixers = by_layer(config, "indexer_types", kinds, lambda layer: max(layer - offset + 1, 0) % period == 0)
    return decoder(config, mixers, deepseek_experts(config))


_GLM = {
    "moe_intermediate_size": 1408,
    "n_routed_experts": 128,
    "first_k_dense_replace": 1,
    "rms_norm_eps": 1e-5,
    "partial_rotary_factor": 0.5,
}


@architecture("glm4_moe", 151552, 4096, 10944, 46, 96, 8, **_GLM)
@architecture("glm4v_moe", 151424, 4096, 10944, 46, 96, 8, **_GLM, attention_bias=True)
def _glm(config: Config) -> LanguageModel:
    mixer = attention(
        config, output_bias=False, head_norm=norm(config) if config.flag("use_qk_norm") else None
    )
    return decoder(config, mixer, deepseek_experts(config))


@architecture(
    "minimax_m2", 200064, 3072, 1536, 62, 48, 8, head_dim=128, num_experts=256, num_experts_per_tok=8
)
def _minimax(config: Config) -> LanguageModel:
    config.refuse(
        "shared_intermediate_size", "sliding_window", scoring_func="sigmoid", qk_norm_type="per_layer"
    )
    size = config.count("head_dim")
    config = Config(config.data, {"partial_rotary_factor": config.count("rotary_dim", size) / size})
    experts = routed(
        config, dense(config), scoring="sigmoid", has_choice_bias=True, module="block_sparse_moe"
    )
    return decoder(config, attention(config, projection_norm=norm(config)), experts)


@architecture(
    "gpt_oss",
    201088,
    2880,
    2880,
    36,
    64,
    8,
    head_dim=64,
    sliding_window=128,
    rms_norm_eps=1e-5,
    attention_bias=True,
    num_experts=128,
    num_experts_per_tok=4,
    rope_scaling={"rope_type": "yarn", "factor": 32},
)
def _gpt_oss(config: Config) -> LanguageModel:
    limit, slope = config.number("swiglu_limit", 7), config.number("swiglu_alpha", 1.702)
    expert = dense(config, activation="silu", has_bias=True, limit=limit, slope=slope)
    mixers = windowed(config, attention(config, has_sinks=True), lambda layer: layer % 2 == 0)
    return decoder(config, mixers, routed(config, expert, has_router_bias=True))


@architecture(
    "llama4",
    202048,
    5120,
    8192,
    48,
    40,
    8,
    head_dim=128,
    rms_norm_eps=1e-5,
    num_experts=16,
    num_experts_per_tok=1,
    attention_chunk_size=8192,
)
def _llama4(config: Config) -> LanguageModel:
    layers, mixer = range(layer_count(config)), attention(config)
    period, step = config.count("no_rope_layer_interval", 4), config.count("interleave_moe_layer_step", 1)
    local = replace(
        mixer,
        rotary=replace(rotary(config, mixer.head_size), is_interleaved=True),
        chunk=config.count("attention_chunk_size", 0),
        head_norm=replace(norm(config), gain="none") if config.flag("use_qk_norm", True) else None,
    )
    growth = config.number("floor_scale", 8192), config.number("attn_scale", 0.1)
    whole = replace(
        mixer, rotary=None, temperature=growth if config.flag("attn_temperature_tuning", True) else None
    )
    turns = config.counts("no_rope_layers") or [(layer + 1) % period for layer in layers]
    if len(turns) < len(layers):
        raise FormatError(f"no_rope_layers has {len(turns)} entries, but there are {len(layers)} layers")
    experts = routed(
        config,
        dense(config),
        scoring="sigmoid",
        is_normalised=False,
        scales_input=True,
        shared=dense(config, module="shared_expert"),
        module="feed_forward",
    )
    wide = dense(config, width=config.count("intermediate_size_mlp", 16384), module="feed_forward")
    sparse = (
        layers[step - 1 :: step] if config.data.get("moe_layers") is None else config.counts("moe_layers")
    )
    mixers = [local if turns[layer] else whole for layer in layers]
    return decoder(config, mixers, [experts if layer in sparse else wide for layer in layers])


@architecture(
    "nemotron_h",
    131072,
    4096,
    21504,
    None,
    32,
    8,
    head_dim=128,
    mlp_hidden_act="relu2",
    moe_intermediate_size=7688,
    n_routed_experts=8,
    num_experts_per_tok=2,
    partial_rotary_factor=1,
)
def _nemotron(config: Config) -> LanguageModel:
    config.refuse(mamba_hidden_act="silu")
    epsilon = config.number("layer_norm_epsilon", 1e-5)
    mlp = FeedForward(
        config.count("intermediate_size"),
        activation(config, "mlp_hidden_act"),
        False,
        config.flag("mlp_bias"),
        module="mixer",
    )
    mamba = Mamba(
        config.count("mamba_num_heads", 128),
        config.count("mamba_head_dim", 64),
        config.count("n_groups", 8),
        config.count("ssm_state_size", 128),
        config.count("conv_kernel", 4),
        config.count("chunk_size", 128),
        epsilon,
        config.flag("use_bias"),
        config.flag("use_conv_bias", True),
    )
    if mamba.heads % mamba.groups:
        raise FormatError("mamba_num_heads must be a multiple of n_groups")
    experts = Experts(
        config.count("n_routed_experts"),
        config.count("num_experts_per_tok"),
        replace(mlp, width=config.count("moe_intermediate_size"), has_bias=False),
        "sigmoid",
        config.flag("norm_topk_prob", True),
        config.number("routed_scaling_factor", 1),
        has_choice_bias=True,
        latent_size=config.count("moe_latent_size", 0),
        shared=replace(
            mlp, width=config.count("moe_shared_expert_intermediate_size", 7688), module="shared_experts"
        ),
        module="mixer",
    )
    mixer = attention(config, rotary=None, qkv_bias=False, output_bias=False, module="mixer")
    names = {
        "M mamba linear_attention": mamba,
        "E moe": experts,
        "* attention full_attention": mixer,
        "- mlp": mlp,
    }
    kinds: dict[str, Any] = {name: block for spellings, block in names.items() for name in spellings.split()}
    pattern = (
        config.texts("layers_block_type")
        or config.texts("layer_types")
        or config.text("hybrid_override_pattern", "ME*-")
    )
    if strange := set(pattern) - kinds.keys():
        raise FormatError(unknown("kind of layer", min(strange), kinds))
    layers = [(kinds[name],) for name in pattern]
    return LanguageModel(
        config.count("vocab_size"),
        config.count("hidden_size"),
        layers,
        Norm(epsilon=epsilon),
        config.flag("tie_word_embeddings"),
    )
