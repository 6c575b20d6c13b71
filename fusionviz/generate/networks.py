"""Layers of real networks."""

from math import prod

from fusionviz.generate.builder import Builder
from fusionviz.ir.errors import GraphError
from fusionviz.ir.tensor import Band
from fusionviz.ops import composite


def _attend(
    build: Builder, query: str, key_columns: str, value: str, head_size: int, mask: str | None
) -> str:
    scale = build.weight("scale", value=head_size**-0.5)
    return composite.attention(build.op, query, key_columns, value, scale, mask)


def _mask(build: Builder, queries: int, keys: int, causal: bool, window: int) -> str | None:
    """The queries are the last of the positions. A window is causal, and counts the query's own position."""
    if not causal and not window:
        return None
    if (past := keys - queries) < 0:
        raise GraphError(f"a mask needs at least as many keys as queries ({queries}), not {keys}")
    return build.mask(Band(past - window + 1 if window else None, past), queries, keys)


def _head_axes(heads: int, key_heads: int) -> tuple[list[int], list[int]]:
    """The axes for the heads of the queries and of the keys. Shared keys broadcast over a second axis."""
    if not key_heads:
        return [heads], [heads]
    if heads % key_heads:
        raise GraphError(f"heads ({heads}) must be a multiple of key_heads ({key_heads})")
    return [key_heads, heads // key_heads], [key_heads, 1]


def attention(
    build: Builder,
    sequence: int,
    heads: int,
    head_size: int,
    queries: int,
    key_heads: int,
    causal: bool,
    window: int,
) -> None:
    query_axes, key_axes = _head_axes(heads, key_heads)
    query = build.input("query", *query_axes, queries or sequence, head_size)
    key, value = (build.input(name, *key_axes, sequence, head_size) for name in ("key", "value"))
    mask = _mask(build, queries or sequence, sequence, causal, window)
    _attend(build, query, build.op("transpose", key), value, head_size, mask)


def conv_block(build: Builder, image: int, channels: int, kernel: int, blocks: int, batch: int) -> None:
    def convolve(source: str) -> str:
        weight = build.weight("filters", channels, channels, kernel, kernel)
        pads = [(kernel - 1) // 2] * 2 + [kernel // 2] * 2
        statistics = [build.weight(name, channels) for name in ("scale", "shift", "mean", "variance")]
        return build.op("batchnorm", build.op("conv2d", source, weight, pads=pads), *statistics)

    value = build.input("x", batch, channels, image, image)
    for index in range(blocks):
        build.scope = f"block{index}" if blocks > 1 else ""
        value = build.op("relu", build.op("add", convolve(build.op("relu", convolve(value))), value))


def _feed_forward(build: Builder, source: str, hidden: int, ffn: int, activation: str, gated: bool) -> str:
    width = ffn or 4 * hidden
    value = build.op(
        activation, build.linear(source, hidden, width, "gate" if gated else "up"), name="activation"
    )
    if gated:
        value = build.op("mul", value, build.linear(source, hidden, width, "up"), name="gated")
    return build.linear(value, width, hidden, "down")


def mlp(build: Builder, layers: int, hidden: int, batch: int, ffn: int, activation: str, gated: bool) -> None:
    value = build.input("x", batch, hidden)
    for index in range(layers):
        build.scope = f"layer{index}" if layers > 1 else ""
        value = _feed_forward(build, value, hidden, ffn, activation, gated)


def transformer(
    build: Builder,
    layers: int,
    hidden: int,
    heads: int,
    sequence: int,
    batch: int,
    key_heads: int,
    causal: bool,
    window: int,
    cached: int,
    ffn: int,
    activation: str,
    gated: bool,
) -> None:
    if hidden % heads:
        raise GraphError(f"hidden ({hidden}) must be a multiple of heads ({heads})")
    size, (query_axes, key_axes) = hidden // heads, _head_axes(heads, key_heads)
    last = len(query_axes) + 2
    head_axes = range(2, last)

    def norm(source: str) -> str:
        return build.op(
            "layernorm", source, build.weight("gain", hidden), build.weight("shift", hidden), name="norm"
        )

    def by_head(source: str, name: str, axes: list[int], order: tuple[int, int] = (1, last)) -> str:
        projected = build.linear(source, hidden, prod(axes) * size, name)
        split = build.op("reshape", projected, name=f"{name}_split", shape=[batch, sequence, *axes, size])
        return build.op("transpose", split, name=f"{name}_heads", perm=[0, *head_axes, *order])

    def with_cache(source: str, name: str) -> str:
        cache = build.input(f"{build.scope}/{name}_cache", batch, *key_axes, cached, size)
        appended = build.op("concat", cache, by_head(source, name, key_axes), name=f"{name}s", axis=-2)
        build.further_outputs.append(appended)
        return appended

    stream = build.input("x", batch, sequence, hidden)
    mask = _mask(build, sequence, cached + sequence, causal, window)
    for index in range(layers):
        build.scope = f"layer{index}/attention"
        normed = norm(stream)
        query = by_head(normed, "query", query_axes)
        if cached:
            key = build.op("transpose", with_cache(normed, "key"), name="key_columns")
            value = with_cache(normed, "value")
        else:
            key, value = by_head(normed, "key", key_axes, (last, 1)), by_head(normed, "value", key_axes)
        context = _attend(build, query, key, value, size, mask)
        context = build.op(
            "transpose", context, name="context_rows", perm=[0, last - 1, *range(1, last - 1), last]
        )
        context = build.op("reshape", context, name="merge", shape=[batch, sequence, hidden])
        stream = build.op("add", build.linear(context, hidden, hidden, "output"), stream, name="residual")
        build.scope = f"layer{index}/mlp"
        stream = build.op(
            "add", _feed_forward(build, norm(stream), hidden, ffn, activation, gated), stream, name="residual"
        )
