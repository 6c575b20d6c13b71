"""A Hugging Face `config.json`, and the `hf_quant_config.json` beside it, as a language model's graph."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

from fusionviz.generate import generate, regenerated, true_recipe
from fusionviz.generate.language.config import Config
from fusionviz.generate.language.template import DIMS, SERVING
from fusionviz.importers.model_file import Sizes
from fusionviz.ir.errors import FormatError
from fusionviz.ir.graph import CHECKPOINT, Graph
from fusionviz.ir.settings import parse_settings

HUB_PREFIX = "hf:"
QUANTISATION_FILE = "hf_quant_config.json"

_HEADS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_SHIP_THEIR_CODE = ("deepseek", "kimi", "phi3", "nemotron_h", "minimax_m2", "glm")
"""These checkpoints name code of their own, which builds the same model as `transformers` does."""


def read_config(data: Mapping[str, Any], name: str, sizes: Sizes, quantisation: Any = None) -> Graph:
    """`quantisation` is the content of the file beside the config, if there is one."""
    if sizes.shapes:
        raise FormatError("a language model takes the dimensions batch, tokens and context, and no shapes")
    config = _text_model(Config(data))
    if quantisation is not None:
        beside = Config({QUANTISATION_FILE: quantisation}).part(QUANTISATION_FILE)
        own = beside.part("quantization") if "quantization" in beside.data else beside
        config["quantization_config"] = own.data | {"quant_method": "modelopt"}
    # Quantised checkpoints that name no type have their other tensors in 16 bits.
    usual = "bfloat16" if config.get("quantization_config") else "float32"
    dtype = config.get("dtype") or config.get("torch_dtype") or usual
    settings = {"config": json.dumps(config), "dtype": dtype, "name": name or _repository(data)}
    graph = generate(
        CHECKPOINT, settings | parse_settings(DIMS, sizes.dims, "dimension") | dict(sizes.serving)
    )
    if graph.name:
        return graph
    assert graph.recipe and graph.served
    count = graph.served.parameters
    size = f"{count / 1e9:.1f}B" if count >= 1e9 else f"{count / 1e6:.3g}M"
    return regenerated(graph.recipe, name=f"{config['model_type']} {size}")


def with_quantisation(graph: Graph, quantisation: Any) -> Graph:
    """The model as it would have opened if the file of its quantisation had been beside its config."""
    if (recipe := true_recipe(graph)) is None or recipe.template != CHECKPOINT:
        raise FormatError(
            "it only says how a model is quantised. Open the model's config.json, and then this"
        )
    dims, serving = ({each.name: recipe.settings[each.name] for each in group} for group in (DIMS, SERVING))
    config = json.loads(recipe.settings["config"])
    return read_config(config, graph.name, Sizes(dims, {}, serving), quantisation)


def _text_model(config: Config) -> dict[str, Any]:
    """The keys of the language model alone, with its quantisation."""
    for head in config.texts("architectures"):
        if not head.endswith(_HEADS):
            raise FormatError(f"{head} is not modelled: only a model that predicts the next token is")
    inner, own = (
        config.part("text_config"),
        {key: value for key, value in config.data.items() if value is not None},
    )
    shared = (
        "model_type",
        "dtype",
        "torch_dtype",
        "tie_word_embeddings",
        "quantization_config",
        "compression_config",
    )
    found = dict(config.data)
    if inner.data:
        outer = {key: own[key] for key in shared if key in own}
        found = outer | {
            key: value for key, value in inner.data.items() if value is not None or key not in outer
        }
        found |= {key: outer[key] for key in outer.keys() & {"tie_word_embeddings"}}
    model_type = Config(found).text("model_type").removesuffix("_text")
    if not model_type.startswith(_SHIP_THEIR_CODE):
        config.refuse("auto_map")
    if mlx := config.part("quantization").data:
        found["quantization_config"] = mlx | {"quant_method": "mlx"}
    unread = ("vision_config", "audio_config", "auto_map", "architectures", "quantization", "_name_or_path")
    found = {key: value for key, value in found.items() if key not in unread} | {"model_type": model_type}
    return found | ({"sees_images": True} if inner.data or "vision_config" in own else {})


def _repository(data: Mapping[str, Any]) -> str:
    return PureWindowsPath(str(data.get("_name_or_path") or "")).name  # It takes either separator.


def model_name(path: str) -> str:
    """The repository's name, the file's, or for a `config.json` its folder's, which may be empty."""
    place = Path(path.removeprefix(HUB_PREFIX))
    if path.startswith(HUB_PREFIX):
        return place.name
    cached = [part.rpartition("--")[2] for part in place.parts if part.startswith("models--")]
    return place.stem if place.stem != "config" else cached[-1] if cached else place.parent.name


def fetch_config(address: str) -> Path:
    """Download the config of `hf:OWNER/NAME` into the Hugging Face cache, with the user's token if any.

    The file of its quantisation comes to lie beside it, if the repository has one.
    """
    from huggingface_hub import hf_hub_download  # This import is slow.
    from huggingface_hub.errors import EntryNotFoundError

    try:
        path = Path(hf_hub_download(address.removeprefix(HUB_PREFIX), "config.json"))
        with suppress(EntryNotFoundError):
            hf_hub_download(address.removeprefix(HUB_PREFIX), QUANTISATION_FILE)
    except Exception as error:  # The hub's client passes on the errors of its HTTP library.
        cause = " ".join(str(error).split())
        raise FormatError(f"cannot fetch its config.json: {cause}") from None
    return path
