"""The two templates of language models: one with a setting for each size, and one that takes a config."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fusionviz.generate.builder import Builder
from fusionviz.generate.language.architectures import ARCHITECTURES
from fusionviz.generate.language.blocks import Attention, Experts, FeedForward, LanguageModel, Norm, Rotary
from fusionviz.generate.language.config import Config
from fusionviz.generate.language.decoder import emit_model
from fusionviz.generate.language.quantisation import read_quantisation
from fusionviz.generate.language.step import ModelStep
from fusionviz.generate.language.usual_keys import rotary_parameters
from fusionviz.ir.errors import FormatError, GraphError
from fusionviz.ir.graph import LANGUAGE_MODEL
from fusionviz.ir.settings import Setting
from fusionviz.ir.tensor import canonical_dtype

DIMS = (
    Setting("batch", 1, "Batch"),
    Setting("tokens", 1, "New tokens"),
    Setting("context", 2048, "Cached tokens", least=0),
)
SERVING = (
    Setting("tp", 1, "GPUs that share each layer", most=64),
    Setting("ep", False, "Whole experts on each GPU"),
    Setting(
        "kv_dtype",
        "auto",
        "Type of the cache",
        choices=("auto", "float32", "float16", "bfloat16", "float8", "int8"),
        reader=lambda name: name if name == "auto" else canonical_dtype(str(name)),
    ),
)
_NOT_MODELLED = (
    "add_cross_attention",
    "use_bidirectional_attention",
    "pruned_heads",
    "per_layer_config",
    "compression_config",
    "is_encoder_decoder",
)
"""The keys that change any architecture when they are set."""
_NAME = Setting("name", LANGUAGE_MODEL, "Name")
_SMALL_LLAMA = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 256,
    "num_attention_heads": 8,
    "intermediate_size": 768,
    "vocab_size": 4096,
}
CHECKPOINT_SETTINGS = (
    _NAME,
    Setting("config", json.dumps(_SMALL_LLAMA), "Config, as JSON"),
)
ARCHITECTURE = (
    _NAME,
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
    windowed, experts = settings["windowed"], settings["experts"]
    if not windowed or windowed.strip("01"):
        raise GraphError(f"windowed must be ones and zeros, such as 10, not {windowed!r}")
    norm = Norm(
        settings["norm"], settings["epsilon"], "one plus weight" if settings["offset_gains"] else "weight"
    )
    mixer = Attention(
        *(settings["heads"], settings["key_heads"], settings["head_size"]),
        rotary=None if settings["positions"] else Rotary(settings["head_size"]),
        qkv_bias=settings["qkv_bias"],
        output_bias=settings["output_bias"],
        head_norm=norm if settings["head_norms"] else None,
        scale=settings["score_scale"] or None,
        cap=settings["score_cap"],
    )
    mlp = FeedForward(
        settings["ffn"], settings["activation"], settings["gated"], settings["ffn_bias"] and not experts
    )
    last = Experts(experts, settings["active_experts"], mlp, is_routed_evenly=True) if experts else mlp
    windows = (settings["window"] * int(windowed[at % len(windowed)]) for at in range(settings["layers"]))
    layers = [(replace(mixer, window=window), last) for window in windows]
    rest = (settings[name] for name in ("tied", "post_norms", "positions", "embedding_scale", "logit_cap"))
    emit_model(
        _step(build, settings), LanguageModel(settings["vocabulary"], settings["hidden"], layers, norm, *rest)
    )


def checkpoint(build: Builder, config: str, **settings: Any) -> None:
    """`config` has the keys of a text model's `config.json`."""
    try:
        given = Config({"config": json.loads(config)}).part("config")
    except (ValueError, RecursionError) as error:
        raise FormatError(f"config is not valid JSON: {error}") from None
    step = replace(
        _step(build, settings), quantisation=read_quantisation(given.part("quantization_config").data)
    )
    if step.quantisation.has_narrow_cache and step.cache_dtype is None:
        build.warnings.append(
            f"the cache is priced in {build.dtype}, although the checkpoint has scales for one in float8; "
            "set the cache's type to use them"
        )
    if given.flag("sees_images"):
        build.warnings.append("the model also takes images, but only its language model is opened")
    emit_model(step, model_of(given.data))


def model_of(config: Mapping[str, Any]) -> LanguageModel:
    if (model_type := Config(config).text("model_type")) not in ARCHITECTURES:
        raise FormatError(
            f"the architecture {model_type!r} cannot be built from its config; "
            f"{', '.join(sorted(ARCHITECTURES))} can. Export any other model from PyTorch"
        )
    function, defaults = ARCHITECTURES[model_type]
    given = Config(config, defaults)
    given.refuse(*_NOT_MODELLED, is_causal=True)
    if "partial_rotary_factor" not in defaults and model_type != "minimax_m2":
        given.refuse(partial_rotary_factor=1)
        rotary_parameters(given).refuse(partial_rotary_factor=1)
    return function(given)


def _step(build: Builder, settings: Mapping[str, Any]) -> ModelStep:
    build.name = settings["name"]
    return ModelStep(
        build,
        batch=settings["batch"],
        tokens=settings["tokens"],
        context=settings["context"],
        gpus=settings["tp"],
        has_whole_experts=settings["ep"],
        cache_dtype=None if settings["kv_dtype"] == "auto" else settings["kv_dtype"],
    )
