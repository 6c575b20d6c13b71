"""Attention over a cache of keys and values."""

from fusionviz.generate.language.blocks import Attention, Norm
from fusionviz.generate.language.linear import Linears
from fusionviz.generate.language.step import ModelStep
from fusionviz.ir.errors import GraphError
from fusionviz.ir.tensor import Band
from fusionviz.ops.attention import AttentionStages, Masking, grouped_attention


def attention(step: ModelStep, block: Attention, x: str) -> str:
    if block.heads % block.key_heads:
        raise GraphError(f"the {block.heads} heads cannot share {block.key_heads} key heads evenly")
    linear, heads = Linears(step), step.share(block.heads, "heads")
    key_heads = step.share(block.key_heads, "key heads", may_repeat=True)
    # A cache drops the tokens that have left the window, or that lie in an earlier chunk.
    cached = min(step.context, block.window - 1) if block.window else step.context
    cached = step.context % block.chunk if block.chunk else cached
    gates: list[str] = []

    def by_head(letter: str, count: int) -> str:
        size = block.head_size * (1 + (block.has_gate and letter == "q"))
        projected = linear(x, f"{letter}_proj", count * size, "qkv", has_bias=block.qkv_bias)
        step.launch("cache" if letter == "v" else "head norms")
        if block.projection_norm and letter != "v":
            projected = _norm_across_gpus(step, projected, f"{letter}_norm", block.projection_norm)
        split = step.reshape(projected, f"{letter}_split", step.batch, step.tokens, count, size)
        if size > block.head_size:
            split, gate = step.split(split, queries=block.head_size, gate=block.head_size)
            gates.append(gate)
        return step.op("transpose", split, name=f"{letter}_heads", perm=[0, 2, 1, 3])

    def placed(letter: str, count: int) -> str:
        found = by_head(letter, count)
        found = step.norm(found, f"{letter}_norm", block.head_norm) if block.head_norm else found
        step.launch("rotary")
        return step.rotated(found, block.rotary, f"{letter}_rotary") if block.rotary else found

    def appended(new: str, name: str) -> str:
        step.launch("cache")
        return step.appended(new, name, cached, block.window or block.chunk)

    query = placed("q", heads)
    query = _warmed(step, query, *block.temperature) if block.temperature else query
    key = appended(placed("k", key_heads), "key")
    value = appended(by_head("v", key_heads), "value")
    step.launch("attention")
    masking = Masking(band=Band(cached - block.window + 1 if block.window else None, cached))
    if 0 < block.chunk < cached + step.tokens:
        masking = masking._replace(
            mask=step.given("in_one_chunk", step.tokens, cached + step.tokens, dtype="bool")
        )
    stages = grouped_attention(step.build, query, key, value, masking, scale=block.scale, softcap=block.cap)
    merged = merged_heads(step, _beside_sinks(step, stages) if block.has_sinks else stages.context)
    for gate in gates:
        step.launch("output gate")
        opened = step.op(
            "sigmoid", step.reshape(gate, "gate_rows", step.batch, step.tokens, -1), name="opened"
        )
        merged = step.op("mul", merged, opened, name="gated")
    return linear(merged, "o_proj", step.build.shape(x)[-1], "output", has_bias=block.output_bias)


def merged_heads(step: ModelStep, context: str) -> str:
    *head_axes, tokens, size = range(1, len(step.build.shape(context)))
    rows = step.op("transpose", context, name="by_token", perm=[0, tokens, *head_axes, size])
    return step.reshape(rows, "merged", step.batch, step.tokens, -1)


def _beside_sinks(step: ModelStep, stages: AttentionStages) -> str:
    """A sink is one more score in each head's softmax, with no value. So it only scales the result down."""
    sinks = step.parameter("sinks", *step.build.shape(stages.masked)[1:-2], 1, 1)
    total = step.op("reduce", stages.masked, name="log_total", mode="logsumexp")
    share = step.op("sigmoid", step.op("sub", total, sinks, name="over_sinks"), name="share")
    return step.op("mul", stages.context, share, name="beside_sinks")


def _warmed(step: ModelStep, query: str, period: float, growth: float) -> str:
    """Llama 4 scales the queries by 1 + growth × log(1 + ⌊(position + 1) ÷ period⌋)."""
    places = step.op("cast", step.reshape(step.positions, "places", -1, 1), name="counts", dtype="float32")
    periods = step.op(
        "floor", step.with_number("div", step.with_number("add", places, 1, "seen"), period, "periods")
    )
    grown = step.with_number("mul", step.op("log1p", periods), growth, "growth")
    return step.op(
        "mul", query, step.with_number("add", grown, 1, "temperature"), name="warmed", dtype=step.build.dtype
    )


def _norm_across_gpus(step: ModelStep, x: str, name: str, norm: Norm) -> str:
    """An RMS norm of a row of which each GPU has a part."""
    if step.gpus == 1:
        return step.norm(x, name, norm)
    squares = step.op("mul", x, x, name=f"{name}_squares", dtype="float32")
    total = step.all_reduced(step.op("reduce", squares, name=f"{name}_own", mode="mean"), f"{name}_total")
    mean = step.with_number(
        "add", step.with_number("div", total, step.gpus, f"{name}_mean"), norm.epsilon, f"{name}_safe"
    )
    gain = step.parameter(f"{name}.weight", step.build.shape(x)[-1])
    return step.op("mul", x, step.op("rsqrt", mean), gain, name=name, dtype=step.build.dtype)
