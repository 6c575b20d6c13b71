"""A Hugging Face `config.json`, read as the settings of the language-model template."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from fusionviz.formats.schema import Number, Whole, check
from fusionviz.generate import generate
from fusionviz.generate.language_model import DIMS
from fusionviz.importers.model_file import Sizes
from fusionviz.ir.errors import FormatError, unknown
from fusionviz.ir.graph import IMPORT_REVISION, LANGUAGE_MODEL, Graph
from fusionviz.ir.settings import parse_settings

HUB_PREFIX = "hf:"

_Count = Annotated[Whole, Field(ge=1)]
_ACTIVATIONS = {
    **{name: name for name in ("silu", "gelu", "relu")},
    "swish": "silu",
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), "gelu-tanh"),
}
_NOT_MODELLED = {
    "quantization_config": "remove it, and give the weights' type with --weight-dtype",
    "auto_map": "the model runs code of its own",
    "add_cross_attention": "only a decoder without an encoder is",
    "scale_attn_by_inverse_layer_idx": "every layer has the same scale here",
    "reorder_and_upcast_attn": "attention stays in the model's type here",
    "use_bidirectional_attention": "attention is causal here",
    "pruned_heads": "every layer has all its heads here",
}
"""The keys that change the graph when they are set, each with a remark."""


class _Config(BaseModel):
    """A missing key has the default of `transformers`. A key that is not named does not change the graph."""

    model_config = ConfigDict(defer_build=True)
    architectures: list[str] | None = None
    dtype: str | None = None
    torch_dtype: str | None = None
    tie_word_embeddings: bool = False

    def settings(self) -> dict[str, Any]:
        return {"dtype": self.dtype or self.torch_dtype or "float32", "tied": self.tie_word_embeddings}


class _Rotation(BaseModel):
    partial_rotary_factor: Literal[1] | None = None


class _RotaryConfig(_Config, _Rotation):
    vocab_size: _Count = 32000
    hidden_size: _Count = 4096
    intermediate_size: _Count = 11008
    num_hidden_layers: _Count = Field(32, le=1000)
    num_attention_heads: _Count = 32
    num_key_value_heads: _Count | None = None
    head_dim: _Count | None = None
    hidden_act: str = "silu"
    rms_norm_eps: Number = 1e-6
    rope_parameters: _Rotation | None = Field(
        None, validation_alias=AliasChoices("rope_parameters", "rope_scaling")
    )

    def settings(self) -> dict[str, Any]:
        return super().settings() | {
            "vocabulary": self.vocab_size,
            "hidden": self.hidden_size,
            "ffn": self.intermediate_size,
            "layers": self.num_hidden_layers,
            "heads": self.num_attention_heads,
            "key_heads": self.num_key_value_heads or self.num_attention_heads,
            "head_size": self.head_dim or self.hidden_size // self.num_attention_heads,
            "activation": _activation(self.hidden_act),
            "epsilon": self.rms_norm_eps,
        }


class _Llama(_RotaryConfig):
    attention_bias: bool = False
    mlp_bias: bool = False

    def settings(self) -> dict[str, Any]:
        return super().settings() | _attention_biases(self.attention_bias) | {"ffn_bias": self.mlp_bias}


class _Mistral(_RotaryConfig):
    intermediate_size: _Count = 14336
    num_key_value_heads: _Count | None = 8
    sliding_window: _Count | None = 4096
    layer_types: list[Literal["full_attention", "sliding_attention"]] | None = None

    def has_window(self, layer: int) -> bool:
        """Where `layer_types` does not say."""
        return True

    def settings(self) -> dict[str, Any]:
        layers, kinds = self.num_hidden_layers, self.layer_types
        if kinds is not None and len(kinds) != layers:
            raise FormatError(f"layer_types has {len(kinds)} entries, but there are {layers} layers")
        flags = (
            [kind == "sliding_attention" for kind in kinds] if kinds else map(self.has_window, range(layers))
        )
        return super().settings() | {
            "window": self.sliding_window or 0,
            "windowed": "".join(str(int(flag)) for flag in flags),
        }


class _Mixtral(_Mistral):
    rms_norm_eps: Number = 1e-5
    sliding_window: _Count | None = None
    num_local_experts: _Count = Field(8, validation_alias=AliasChoices("num_local_experts", "num_experts"))
    num_experts_per_tok: _Count = 2

    def settings(self) -> dict[str, Any]:
        return super().settings() | {
            "experts": self.num_local_experts,
            "active_experts": self.num_experts_per_tok,
        }


class _Qwen2(_Mistral):
    vocab_size: _Count = 151936
    intermediate_size: _Count = 22016
    num_key_value_heads: _Count | None = 32
    use_sliding_window: bool = False
    max_window_layers: Whole = 28

    def has_window(self, layer: int) -> bool:
        return layer >= self.max_window_layers

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"qkv_bias": True} | ({} if self.use_sliding_window else {"window": 0})


class _Qwen3(_Qwen2):
    head_dim: _Count | None = 128
    attention_bias: bool = False

    def settings(self) -> dict[str, Any]:
        return super().settings() | _attention_biases(self.attention_bias) | {"head_norms": True}


class _Gemma2(_Mistral):
    vocab_size: _Count = 256000
    hidden_size: _Count = 2304
    intermediate_size: _Count = 9216
    num_hidden_layers: _Count = Field(26, le=1000)
    num_attention_heads: _Count = 8
    num_key_value_heads: _Count | None = 4
    head_dim: _Count | None = 256
    hidden_act: str = Field("gelu_pytorch_tanh", validation_alias="hidden_activation")
    tie_word_embeddings: bool = True
    attention_bias: bool = False
    query_pre_attn_scalar: Number = Field(256, gt=0)
    attn_logit_softcapping: Number | None = 50
    final_logit_softcapping: Number | None = 30

    def has_window(self, layer: int) -> bool:
        return layer % 2 == 0

    def settings(self) -> dict[str, Any]:
        own = {
            "offset_gains": True,
            "post_norms": True,
            "embedding_scale": self.hidden_size**0.5,
            "score_scale": self.query_pre_attn_scalar**-0.5,
            "score_cap": self.attn_logit_softcapping or 0,
            "logit_cap": self.final_logit_softcapping or 0,
        }
        return super().settings() | _attention_biases(self.attention_bias) | own


class _Gpt2(_Config):
    vocab_size: _Count = 50257
    n_positions: _Count = Field(1024, validation_alias=AliasChoices("n_positions", "max_position_embeddings"))
    n_embd: _Count = Field(768, validation_alias=AliasChoices("n_embd", "hidden_size"))
    n_layer: _Count = Field(12, validation_alias=AliasChoices("n_layer", "num_hidden_layers"))
    n_head: _Count = Field(12, validation_alias=AliasChoices("n_head", "num_attention_heads"))
    n_inner: _Count | None = None
    activation_function: str = "gelu_new"
    layer_norm_epsilon: Number = 1e-5
    scale_attn_weights: bool = True
    tie_word_embeddings: bool = True

    def settings(self) -> dict[str, Any]:
        if self.n_embd % self.n_head:
            raise FormatError(f"n_embd ({self.n_embd}) must be a multiple of n_head ({self.n_head})")
        own = {
            "vocabulary": self.vocab_size,
            "positions": self.n_positions,
            "hidden": self.n_embd,
            "ffn": self.n_inner or 4 * self.n_embd,
            "layers": self.n_layer,
            "heads": self.n_head,
            "key_heads": self.n_head,
            "head_size": self.n_embd // self.n_head,
            "activation": _activation(self.activation_function),
            "gated": False,
            "ffn_bias": True,
            "norm": "layernorm",
            "epsilon": self.layer_norm_epsilon,
            "score_scale": 0 if self.scale_attn_weights else 1,
        }
        return super().settings() | _attention_biases(True) | own


_MODEL_TYPES: dict[str, type[_Config]] = {
    "llama": _Llama,
    "mistral": _Mistral,
    "mixtral": _Mixtral,
    "qwen2": _Qwen2,
    "qwen3": _Qwen3,
    "gemma2": _Gemma2,
    "gpt2": _Gpt2,
}


def read_config(data: Mapping[str, Any], name: str, sizes: Sizes) -> Graph:
    if (model_type := str(data["model_type"])) not in _MODEL_TYPES:
        raise FormatError(
            f"the architecture {model_type!r} cannot be built from its config; "
            f"{', '.join(_MODEL_TYPES)} can. Export any other model from PyTorch"
        )
    for key, remark in _NOT_MODELLED.items():
        if data.get(key):
            raise FormatError(f"{key} changes the graph, and is not modelled: {remark}")
    config = check(_MODEL_TYPES[model_type], {key: data[key] for key in data if key != "version"})
    for head in config.architectures or ():
        if not head.endswith(("ForCausalLM", "LMHeadModel")):
            raise FormatError(f"{head} is not modelled: only a model that predicts the next token is")
    if sizes.shapes:
        raise FormatError("a language model takes the dimensions batch, tokens and context, and no shapes")
    dims = parse_settings(DIMS, sizes.dims, "dimension")
    settings = config.settings() | dims
    graph = generate(LANGUAGE_MODEL, settings | {"name": name or _own_name(data, settings)})
    return replace(graph, import_revision=IMPORT_REVISION)


def _own_name(data: Mapping[str, Any], settings: Mapping[str, Any]) -> str:
    """For a config whose place tells nothing: the repository that it names, or its architecture and size."""
    if repository := PureWindowsPath(str(data.get("_name_or_path") or "")).name:  # It takes either separator.
        return repository
    count = sum(each.elements for each in generate(LANGUAGE_MODEL, settings).weights if not each.band)
    return f"{data['model_type']} " + (f"{count / 1e9:.1f}B" if count >= 1e9 else f"{count / 1e6:.3g}M")


def model_name(path: str) -> str:
    """The repository's name, the file's, or for a `config.json` its folder's, which may be empty."""
    place = Path(path.removeprefix(HUB_PREFIX))
    if path.startswith(HUB_PREFIX):
        return place.name
    cached = [part.rpartition("--")[2] for part in place.parts if part.startswith("models--")]
    return place.stem if place.stem != "config" else cached[-1] if cached else place.parent.name


def fetch_config(address: str) -> Path:
    """Download the config of `hf:OWNER/NAME` into the Hugging Face cache, with the user's token if any."""
    from huggingface_hub import hf_hub_download  # This import is slow.

    try:
        return Path(hf_hub_download(address.removeprefix(HUB_PREFIX), "config.json"))
    except Exception as error:  # The hub's client passes on the errors of its HTTP library.
        cause = " ".join(str(error).split())
        raise FormatError(f"cannot fetch its config.json: {cause}") from None


def _activation(name: str) -> str:
    if name not in _ACTIVATIONS:
        raise FormatError(unknown("activation", name, _ACTIVATIONS))
    return _ACTIVATIONS[name]


def _attention_biases(present: bool) -> dict[str, bool]:
    return {"qkv_bias": present, "output_bias": present}
