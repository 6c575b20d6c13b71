"""The vision transformer ViT-B/16 (Dosovitskiy et al., 2021), in the ops that PyTorch's exporter writes."""

from random import Random

from fusionviz.generate.builder import Builder

_HEADS_FIRST = [0, 2, 1, 3]


def vit(batch=1, dtype="float32", *, layers=12, hidden=768, heads=12, image=224, patch=16, classes=1000):
    """The classifier reads only the first token, so the last layer's other tokens are never needed."""
    build, patches, size = Builder("vit", Random(0), dtype), (image // patch) ** 2, hidden // heads
    op, weight, tokens = build.op, build.weight, patches + 1

    def norm(x):
        return op("layernorm", x, weight("gain", hidden), weight("shift", hidden))

    def by_head(x, name):
        split = op("reshape", build.linear(x, hidden, hidden, name), shape=[batch, tokens, heads, size])
        return op("transpose", split, perm=_HEADS_FIRST)

    def attention(x):
        query, key, value = (by_head(x, name) for name in ("query", "key", "value"))
        scaled = [
            op("mul", each, weight("scale", value=size**-0.25)) for each in (query, op("transpose", key))
        ]
        weights = op("softmax", op("matmul", *scaled, name="scores"))
        context = op("transpose", op("matmul", weights, value, name="context"), perm=_HEADS_FIRST)
        return build.linear(op("reshape", context, shape=[batch, tokens, hidden]), hidden, hidden, "output")

    def feed_forward(x):
        return build.linear(op("gelu", build.linear(x, hidden, 4 * hidden, "up")), 4 * hidden, hidden, "down")

    pixels, filters = build.input("x", batch, 3, image, image), weight("filters", hidden, 3, patch, patch)
    stream = op("conv2d", pixels, filters, weight("bias", hidden), strides=[patch, patch])
    stream = op("transpose", op("reshape", stream, shape=[batch, hidden, patches]))
    stream = op("concat", weight("class_token", batch, 1, hidden), stream, axis=1)
    stream = op("add", stream, weight("positions", 1, tokens, hidden))
    for index in range(layers):
        for name, block in (("attention", attention), ("mlp", feed_forward)):
            build.scope = f"layer{index}/{name}"
            stream = op("add", block(norm(stream)), stream)
    build.scope = "head"
    first = op("slice", norm(stream), axes=[1], starts=[0], ends=[1])
    build.linear(op("reshape", first, shape=[batch, hidden]), hidden, classes, "logits")
    return build.finish()
