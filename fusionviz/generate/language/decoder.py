"""The graph of one step of a language model: from new tokens and a cache to the last token's logits.

Modules and weights have the names and layouts that `transformers` gives them in Llama.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fusionviz.generate.language import blocks
from fusionviz.generate.language.attention import attention
from fusionviz.generate.language.blocks import LanguageModel, Rotary
from fusionviz.generate.language.feed_forward import experts, feed_forward
from fusionviz.generate.language.latent_attention import latent_attention
from fusionviz.generate.language.linear import Linears, Quantised
from fusionviz.generate.language.quantisation import Scheme
from fusionviz.generate.language.recurrent import gated_delta, mamba
from fusionviz.generate.language.step import ModelStep
from fusionviz.ir.errors import GraphError
from fusionviz.ops import composite

_BLOCKS: dict[type, tuple[str, Callable[[ModelStep, Any, str], str]]] = {
    blocks.Attention: ("self_attn", attention),
    blocks.LatentAttention: ("self_attn", latent_attention),
    blocks.Mamba: ("mamba", mamba),
    blocks.GatedDelta: ("linear_attn", gated_delta),
    blocks.FeedForward: ("mlp", feed_forward),
    blocks.Experts: ("mlp", experts),
}
"""For each kind of block, its module in the graph and what emits its ops."""
_VOCABULARY_MULTIPLE = 64


def emit_model(step: ModelStep, model: LanguageModel) -> None:
    build, linear, length = step.build, Linears(step), step.context + step.tokens
    if 0 < model.positions < length:
        build.warnings.append(
            f"the model has learned {model.positions:,} positions, so it could not really run on "
            f"{length:,}; a smaller context would fit"
        )
    ids, places = build.input("input_ids", step.batch, step.tokens, dtype="int64"), step.positions
    rows = model.vocabulary
    if step.gpus > 1:
        rows = -(-(rows + -rows % _VOCABULARY_MULTIPLE) // step.gpus)
    build.scope, shape = "embed_tokens", (rows, model.hidden)
    table = linear.stored("weight", shape, _table_scheme(step, "embed_tokens", model))
    stream = _embedding(step, linear, model, table, ids)
    build.scope = "rotary_emb"
    step.launch("angles")
    for rotary in (getattr(block, "rotary", None) for layer in model.layers for block in layer):
        if rotary and rotary.prefix not in step.angles:
            step.angles[rotary.prefix] = _angles(step, rotary, places)
    for index, layer in enumerate(model.layers):
        for block in layer:
            scope, emit = _BLOCKS[type(block)]
            build.scope, step.module = f"layers.{index}/{scope}", f"layers.{index}.{block.module}"
            step.block_number += 1
            step.launch("norm")
            update = emit(step, block, step.norm(stream, "input_norm", model.norm))
            step.launch("all-reduce", of_next_block=True)
            update = step.all_reduced(update)
            step.launch("norm", of_next_block=True)
            update = step.norm(update, "output_norm", model.norm) if model.has_post_norms else update
            stream = step.op("add", stream, update, name="residual")
    build.scope, step.block_number = "lm_head", step.block_number + 1
    last = step.op("slice", stream, name="last_token", axes=[1], starts=[-1], ends=[step.tokens])
    normed = step.norm(last, "norm", model.norm)
    step.launch("logits")
    table = table if model.is_tied else linear.stored("weight", shape, _table_scheme(step, "lm_head", model))
    logits = step.op(
        "matmul", normed, linear.widened(table, "table", *shape), name="logits", transpose_b=True
    )
    logits = composite.soft_cap(build, logits, model.logit_cap) if model.logit_cap else logits
    if step.gpus > 1:
        step.launch("all-gather")
        step.op("allgather", logits, name="all_gather", gpus=step.gpus)
    build.served = step.served()


def _table_scheme(step: ModelStep, module: str, model: LanguageModel) -> Scheme | None:
    scheme = step.quantisation.scheme(module)
    return scheme and replace(scheme, rows=1, columns=scheme.columns or model.hidden)


def _embedding(step: ModelStep, linear: Linears, model: LanguageModel, table: Quantised, ids: str) -> str:
    """With several GPUs, the ids count from this GPU's first row, and a flag says whether it has the row."""
    names = "embedding", "embedding_scales", "embedding_zeros"
    values, *rest = (
        each and step.op("gather", each, ids, name=name) for each, name in zip(table, names, strict=True)
    )
    embedded = linear.widened(Quantised(str(values), *rest), "widened", None, model.hidden)
    if step.gpus > 1:
        embedded = step.op("mul", embedded, step.given("is_held", step.batch, step.tokens, 1), name="held")
        step.launch("all-reduce")
        embedded = step.all_reduced(embedded)
    if model.embedding_scale != 1:
        embedded = step.op(
            "mul", embedded, step.build.weight("scale", value=model.embedding_scale), name="scaled"
        )
    if model.positions:
        learned = step.op(
            "gather",
            step.parameter("positions", model.positions, model.hidden),
            step.positions,
            name="position",
        )
        embedded = step.op("add", embedded, learned, name="placed")
    return embedded


def _angles(step: ModelStep, rotary: Rotary, places: str) -> tuple[str, str]:
    """The cosines and sines. The frequencies are an input, since they are no parameter."""
    if rotary.size % 2 or not rotary.size:
        raise GraphError(f"a rotary embedding needs an even head size, not {rotary.size}")
    build, prefix = step.build, rotary.prefix
    frequencies = build.input(f"{prefix}inverse_frequencies", rotary.size // 2, dtype="float32")
    column = step.reshape(places, f"{prefix}positions", step.tokens, 1)
    half = step.op("mul", column, frequencies, name=f"{prefix}half_angles")
    angles = step.op("concat", half, half, name=f"{prefix}angles")
    cos, sin = (step.op(kind, angles, name=prefix + kind, dtype=build.dtype) for kind in ("cos", "sin"))
    if rotary.factor == 1:
        return cos, sin
    scaled = [step.with_number("mul", each, rotary.factor, f"{prefix}scaled") for each in (cos, sin)]
    build.origins |= dict(zip(scaled, (cos, sin), strict=True))
    return scaled[0], scaled[1]
