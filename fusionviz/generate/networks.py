"""Layers of real networks."""

from fusionviz.generate.builder import Builder
from fusionviz.ir.errors import GraphError
from fusionviz.ops import composite


def _attend(build: Builder, query: str, key_columns: str, value: str, head_size: int) -> str:
    return composite.attention(
        build.op, query, key_columns, value, build.weight("scale", value=head_size**-0.5)
    )


def attention(build: Builder, sequence: int, heads: int, head_size: int) -> None:
    query, key, value = (build.input(name, heads, sequence, head_size) for name in ("query", "key", "value"))
    _attend(build, query, build.op("transpose", key), value, head_size)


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
    ffn: int,
    activation: str,
    gated: bool,
) -> None:
    if hidden % heads:
        raise GraphError(f"hidden ({hidden}) must be a multiple of heads ({heads})")

    def norm(source: str) -> str:
        return build.op(
            "layernorm", source, build.weight("gain", hidden), build.weight("shift", hidden), name="norm"
        )

    def by_head(source: str, name: str, perm: list[int]) -> str:
        shape = [batch, sequence, heads, hidden // heads]
        split = build.op(
            "reshape", build.linear(source, hidden, hidden, name), name=f"{name}_split", shape=shape
        )
        return build.op("transpose", split, name=f"{name}_heads", perm=perm)

    stream = build.input("x", batch, sequence, hidden)
    for index in range(layers):
        build.scope = f"layer{index}/attention"
        normed = norm(stream)
        query, key = by_head(normed, "query", [0, 2, 1, 3]), by_head(normed, "key", [0, 2, 3, 1])
        context = _attend(build, query, key, by_head(normed, "value", [0, 2, 1, 3]), hidden // heads)
        context = build.op("transpose", context, name="context_rows", perm=[0, 2, 1, 3])
        context = build.op("reshape", context, name="merge", shape=[batch, sequence, hidden])
        stream = build.op("add", build.linear(context, hidden, hidden, "output"), stream, name="residual")
        build.scope = f"layer{index}/mlp"
        stream = build.op(
            "add", _feed_forward(build, norm(stream), hidden, ffn, activation, gated), stream, name="residual"
        )
