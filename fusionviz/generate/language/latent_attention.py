"""Attention whose cache holds a small latent for each token, which gives all heads' keys and values."""

from dataclasses import replace

from fusionviz.generate.language.attention import merged_heads
from fusionviz.generate.language.blocks import Indexer, LatentAttention, Norm, Rotary
from fusionviz.generate.language.linear import Linears
from fusionviz.generate.language.step import ModelStep
from fusionviz.ir.tensor import Band
from fusionviz.ops.attention import Masking, grouped_attention


def latent_attention(step: ModelStep, block: LatentAttention, x: str) -> str:
    """A prefill expands the latents to keys and values. A decode step absorbs those weights instead."""
    linear, heads, rows = Linears(step), step.share(block.heads, "heads"), (step.batch, step.tokens)
    source, size = x, block.plain_size + block.rotary.size
    if block.query_rank:
        compressed = linear(x, "q_a_proj", block.query_rank, "latents", has_bias=block.has_bias)
        step.launch("query norm")
        source = step.norm(compressed, "q_a_layernorm", Norm())
    projected = linear(source, "q_b_proj" if block.query_rank else "q_proj", heads * size, "queries")
    step.launch("rotary")
    by_head = step.op(
        "transpose", step.reshape(projected, "q_split", *rows, heads, size), name="q_heads", perm=[0, 2, 1, 3]
    )
    plain, turning = step.split(by_head, q_plain=block.plain_size, q_turning=block.rotary.size)
    turned = step.rotated(turning, block.rotary, "q_rotary")

    both = linear(x, "kv_a_proj_with_mqa", block.rank + block.rotary.size, "latents", has_bias=block.has_bias)
    step.launch("latent norm")
    one_head = step.reshape(both, "kv_head", step.batch, 1, step.tokens, -1)
    latent, key = step.split(one_head, latent=block.rank, k_turning=block.rotary.size)
    latent = step.norm(latent, "kv_a_layernorm", Norm())
    step.launch("rotary")
    key = step.rotated(key, block.rotary, "k_rotary")
    step.launch("cache")
    cache = step.appended(step.op("concat", latent, key, name="new_latent"), "latent", step.context)

    keys, masking = step.context + step.tokens, Masking(band=Band(None, step.context))
    if indexer := block.indexer:
        if indexer.is_own:
            _score_tokens(step, linear, indexer, block.rotary, x, source)
        step.launch("attention")
        if keys > indexer.tokens and step.tokens == 1:
            picked = step.given("picked_indices", step.batch, 1, indexer.tokens, dtype="int64")
            cache = step.op(
                "gather", step.reshape(cache, "picked_source", step.batch * keys, -1), picked, name="picked"
            )
            masking = Masking()
        elif keys > indexer.tokens:
            masking = masking._replace(
                mask=step.given("is_picked", step.batch, 1, step.tokens, keys, dtype="bool")
            )
    attend = _absorbed if step.tokens == 1 else _expanded
    merged = merged_heads(step, attend(step, linear, block, plain, turned, cache, masking))
    return linear(merged, "o_proj", step.build.shape(x)[-1], "output", has_bias=block.has_bias)


def _expanded(
    step: ModelStep,
    linear: Linears,
    block: LatentAttention,
    plain: str,
    turned: str,
    cache: str,
    masking: Masking,
) -> str:
    heads, keys = step.build.shape(plain)[1], step.build.shape(cache)[2]
    step.launch("expand keys")
    latent, key = step.split(cache, cached_latent=block.rank, cached_key=block.rotary.size)
    if step.build.tensor(cache).dtype != step.build.dtype:
        latent, key = (
            step.op("cast", each, name="widened", dtype=step.build.dtype) for each in (latent, key)
        )
    both = linear(latent, "kv_b_proj", heads * (block.plain_size + block.value_size), "expand keys")
    step.launch("join keys")
    by_head = step.op(
        "transpose",
        step.reshape(both, "kv_split", step.batch, keys, heads, -1),
        name="kv_heads",
        perm=[0, 2, 1, 3],
    )
    own, value = step.split(by_head, k_plain=block.plain_size, value=block.value_size)
    shared = step.op("expand", key, name="k_shared", shape=[step.batch, heads, keys, block.rotary.size])
    key = step.op("concat", own, shared, name="key")
    step.launch("attention")
    query = step.op("concat", plain, turned, name="query")
    return grouped_attention(step.build, query, key, value, masking, scale=block.scale).context


def _absorbed(
    step: ModelStep,
    linear: Linears,
    block: LatentAttention,
    plain: str,
    turned: str,
    cache: str,
    masking: Masking,
) -> str:
    """With one token, the heads are the rows of one attention, and the batch those of each head's matmul."""
    heads, scheme = step.build.shape(plain)[1], linear.scheme("kv_b_proj")
    scheme = scheme and replace(scheme, columns=scheme.columns or block.rank)

    def of_heads(x: str, name: str, rows: int, **attrs: bool) -> str:
        step.launch(name.replace("_", " "))
        stored = linear.stored(f"kv_b_proj.{name}", (heads * rows, block.rank), scheme)
        wide = linear.widened(stored, f"{name}_wide", heads * rows, block.rank)
        weight = step.reshape(wide, f"{name}_by_head", heads, rows, block.rank)
        left = step.op(
            "transpose",
            step.reshape(x, f"{name}_rows", step.batch, heads, -1),
            name=f"{name}_input",
            perm=[1, 0, 2],
        )
        result = step.op(
            "transpose",
            step.op("matmul", left, weight, name=name, **attrs),
            name=f"{name}_result",
            perm=[1, 0, 2],
        )
        return step.reshape(result, f"{name}_heads", step.batch, heads, 1, -1)

    absorbed = of_heads(plain, "absorb_keys", block.plain_size)
    step.launch("attention")
    query = step.op("concat", absorbed, turned, name="query")
    latent = step.op("slice", cache, name="cached_latent", axes=[3], starts=[0], ends=[block.rank])
    context = grouped_attention(step.build, query, cache, latent, masking, scale=block.scale).context
    return of_heads(context, "expand_values", block.value_size, transpose_b=True)


def _score_tokens(
    step: ModelStep, linear: Linears, indexer: Indexer, rotary: Rotary, x: str, source: str
) -> None:
    """The scores are an output, and the tokens that have the best are an input."""
    rows, size, rotary = (
        (step.batch, step.tokens),
        indexer.head_size,
        replace(rotary, is_interleaved=indexer.is_interleaved),
    )
    projected = linear(source, "wq_b", indexer.heads * size, "index queries", within="indexer")
    key = linear(x, "wk", size, "index keys", within="indexer")
    weights = linear.plain(x, "weights_proj", indexer.heads)
    step.launch("index rotary")
    split = step.reshape(projected, "index_split", *rows, indexer.heads, size)
    query = step.rotated(
        step.op("transpose", split, name="index_heads", perm=[0, 2, 1, 3]), rotary, "index_q"
    )
    key = step.reshape(
        step.norm(key, "k_norm", Norm("layernorm")), "index_head", step.batch, 1, step.tokens, size
    )
    keys = step.appended(step.rotated(key, rotary, "index_k"), "index_key", step.context)
    step.launch("index scores")
    alpha = (size * indexer.heads) ** -0.5
    by_token = step.op("transpose", query, name="index_rows", perm=[0, 2, 1, 3])
    scores = step.op(
        "relu", step.op("matmul", by_token, keys, name="index_products", transpose_b=True, alpha=alpha)
    )
    weighted = step.op(
        "mul", scores, step.reshape(weights, "index_weights", *rows, -1, 1), name="index_weighted"
    )
    step.op("reduce", weighted, name="index_scores", axes=[2], keepdims=False)
