"""Graph templates, each with settings and a seed."""

import json
import random
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from fusionviz.generate import blocks, networks
from fusionviz.generate.builder import Builder
from fusionviz.generate.language.template import (
    ARCHITECTURE,
    CHECKPOINT_SETTINGS,
    DIMS,
    SERVING,
    checkpoint,
    language_model,
)
from fusionviz.ir.errors import FusionvizError, GraphError, located, unknown
from fusionviz.ir.graph import CHECKPOINT, IMPORT_REVISION, LANGUAGE_MODEL, Graph, Recipe
from fusionviz.ir.served import ServedModel
from fusionviz.ir.settings import Setting, parse_settings
from fusionviz.ir.tensor import canonical_dtype

_MOST_REPEATS = 100_000


@dataclass(frozen=True)
class Template:
    build: Callable[..., None]
    """Takes a builder, then the settings by name."""
    summary: str
    settings: tuple[Setting, ...]
    hardware: str = "medium"
    dims: tuple[str, ...] = ()
    """The settings that are set like a model's symbolic dimensions, if it has such."""

    @property
    def sizes(self) -> list[str]:
        """The settings that change shapes, but not the ops, as long as they are not 0."""
        return list(self.dims) or [
            each.name for each in self.settings if type(each.default) is int and each.most != _MOST_REPEATS
        ]


def _count(name: str, default: int, label: str) -> Setting:
    return Setting(name, default, label, most=_MOST_REPEATS)


_DTYPE = Setting(
    "dtype",
    "float32",
    "Data type",
    choices=("float32", "float16", "bfloat16", "int8", "int4"),
    reader=canonical_dtype,
)
_SIZE = Setting("size", 256, "Rows and columns")
_BATCH = Setting("batch", 1, "Batch")
_FEED_FORWARD = (
    Setting("ffn", 0, "Feed-forward width (0: four times hidden)", least=0),
    Setting("activation", "gelu", "Activation", choices=("gelu", "relu", "silu", "tanh")),
    Setting("gated", False, "Gated"),
    _DTYPE,
)

_ATTENTION = (
    Setting("key_heads", 0, "Key heads (0: one for each head)", least=0),
    Setting("causal", False, "Causal"),
    Setting("window", 0, "Sliding window (0: none)", least=0),
)

TEMPLATES: dict[str, Template] = {
    "chain": Template(blocks.chain, "Elementwise ops in a row.", (_SIZE, _count("length", 6, "Ops"))),
    "residual": Template(
        blocks.residual, "Blocks that add their input back.", (_SIZE, _count("blocks", 2, "Blocks"))
    ),
    "diamond": Template(
        blocks.diamond,
        "One result feeds branches that meet again.",
        (_SIZE, _count("branches", 2, "Branches")),
    ),
    "attention": Template(
        networks.attention,
        "Scaled dot-product attention.",
        (
            Setting("sequence", 512, "Sequence"),
            Setting("heads", 2, "Heads"),
            Setting("head_size", 64, "Head size"),
            Setting("queries", 0, "Queries (0: the whole sequence; 1: decode)", least=0),
            *_ATTENTION,
            _DTYPE,
        ),
    ),
    "long-skip": Template(
        blocks.long_skip,
        "An early result is read again at the end.",
        (_SIZE, _count("length", 6, "Ops skipped")),
    ),
    "multi-skip": Template(
        blocks.multi_skip, "Nested skips compete for fast memory.", (_SIZE, _count("skips", 3, "Skips"))
    ),
    "bottleneck": Template(
        blocks.bottleneck,
        "Narrow, transform, widen, add.",
        (_SIZE, Setting("ratio", 4, "Narrowing"), _count("blocks", 1, "Blocks")),
    ),
    "conv-block": Template(
        networks.conv_block,
        "Residual blocks of convolution, batch norm and ReLU.",
        (
            Setting("image", 32, "Image side"),
            Setting("channels", 64, "Channels"),
            Setting("kernel", 3, "Window side"),
            _count("blocks", 1, "Blocks"),
            _BATCH,
        ),
    ),
    "mlp": Template(
        networks.mlp,
        "Feed-forward layers.",
        (
            _count("layers", 1, "Layers"),
            Setting("hidden", 256, "Hidden size"),
            Setting("batch", 256, "Rows"),
            *_FEED_FORWARD,
        ),
    ),
    "mixed": Template(
        blocks.mixed, "Random blocks with skip connections.", (_SIZE, _count("blocks", 6, "Blocks"))
    ),
    "transformer": Template(
        networks.transformer,
        "Pre-norm encoder or decoder layers.",
        (
            _count("layers", 2, "Layers"),
            Setting("hidden", 512, "Hidden size"),
            Setting("heads", 8, "Heads"),
            Setting("sequence", 512, "Sequence"),
            _BATCH,
            *_ATTENTION,
            Setting("cached", 0, "Earlier positions in the KV cache", least=0),
            *_FEED_FORWARD,
        ),
        hardware="generic-gpu",
    ),
    LANGUAGE_MODEL: Template(
        language_model,
        "A decoder with a KV cache, from tokens to the last one's logits.",
        (*DIMS, *SERVING, *ARCHITECTURE, _DTYPE),
        hardware="h100",
        dims=tuple(each.name for each in DIMS),
    ),
    CHECKPOINT: Template(
        checkpoint,
        "The language model that a Hugging Face config describes.",
        (*DIMS, *SERVING, *CHECKPOINT_SETTINGS, _DTYPE),
        hardware="h100",
        dims=tuple(each.name for each in DIMS),
    ),
}

_SETTING_ALIASES = {"seq": "sequence", "seq_len": "sequence", "hidden_size": "hidden", "gating": "gated"}


def generate(name: str, settings: Mapping[str, Any] | None = None, seed: int = 0) -> Graph:
    """Build a template. Settings may be text, as on the command line."""
    if (template := TEMPLATES.get(name := name.lower().replace("_", "-"))) is None:
        raise GraphError(unknown("template", name, TEMPLATES))
    given = {_SETTING_ALIASES.get(key, key): value for key, value in (settings or {}).items()}
    with nullcontext() if name == CHECKPOINT else located(name):
        values = parse_settings(template.settings, given, "setting")
        recipe = Recipe(name, dict(values), seed)
        builder = Builder(name, random.Random(seed), str(values.pop("dtype", "float32")))
        template.build(builder, **values)
        graph = builder.finish()
    graph = replace(graph, tensor_bytes=graph.inputs[0].nbytes, recipe=recipe)
    graph = replace(graph, import_revision=IMPORT_REVISION) if name == CHECKPOINT else graph
    return replace(graph, hardware=graph.machine(template.hardware))


def true_recipe(graph: Graph) -> Recipe | None:
    """The graph's recipe, if that gives the graph again. Its hardware may differ."""
    with suppress(FusionvizError):
        if graph.recipe:
            again, loaded = generate(*graph.recipe), graph.original or graph
            return again.recipe if replace(again, hardware=loaded.hardware) == loaded else None
    return None


def template_dims(graph: Graph) -> dict[str, int]:
    """The values of the `dims` of the template that made the graph."""
    if graph.recipe is None or (template := TEMPLATES.get(graph.recipe.template)) is None:
        return {}
    settings = graph.recipe.settings
    return {name: settings[name] for name in template.dims if type(settings.get(name)) is int}


def regenerated(recipe: Recipe, **changes: Any) -> Graph:
    return generate(recipe.template, {**recipe.settings, **changes}, recipe.seed)


def served_model(graph: Graph) -> ServedModel | None:
    """None unless the graph has the ops of a language model's template."""
    if graph.served is None and graph.recipe and graph.is_language_model:
        template, settings, seed = graph.recipe
        with suppress(FusionvizError):
            fingerprint, served = _generated_model(template, json.dumps(dict(settings)), seed)
            return served if fingerprint == graph.fingerprint else None
    return graph.served


@lru_cache(maxsize=8)
def _generated_model(template: str, settings: str, seed: int) -> tuple[str, ServedModel | None]:
    """A graph that was read from a file is built again for these. The page asks each time that it draws."""
    graph = generate(template, json.loads(settings), seed)
    return graph.fingerprint, graph.served
