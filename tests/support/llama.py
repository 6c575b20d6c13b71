"""Llama of any size and depth, in the ops that PyTorch's exporter writes for it."""

from random import Random

from fusionviz.generate.builder import Builder
from fusionviz.ir.tensor import Band

LLAMA_3_8B = {"heads": 32, "key_heads": 8, "head_size": 128, "ffn": 14_336, "vocabulary": 128_256}
_LEAST_BFLOAT16 = -3.3895313892515355e38
_HEADS_FIRST = [0, 2, 1, 3]


def llama(layers, tokens, cached=0, *, heads, key_heads, head_size, ffn, vocabulary):
    """Prefill of `tokens`, or with `cached` a step of decode. The weights are inputs, as in the exports."""
    build, hidden, keys = Builder("llama", Random(0), "bfloat16"), heads * head_size, cached + tokens
    op, group = build.op, heads // key_heads

    def given(name, *shape):
        return build.input(f"{build.scope}/{name}", *shape)

    def linear(x, name, rows, columns):
        return op("matmul", x, op("transpose", given(f"{name}_weight", columns, rows)), name=name)

    def norm(x):
        wide = op("cast", x, dtype="float32")
        mean = op("reduce", op("pow", wide, build.weight("two", value=2)), mode="mean")
        scale = op("reciprocal", op("sqrt", op("add", mean, build.weight("epsilon", value=1e-5))))
        return op("mul", build.weight("gain", hidden), op("cast", op("mul", wide, scale), dtype="bfloat16"))

    def by_head(x, name, count):
        split = op("reshape", linear(x, name, hidden, count * head_size), shape=[1, tokens, count, head_size])
        return op("transpose", split, perm=_HEADS_FIRST)

    def rotated(x):
        straight = op("mul", x, cos)
        halves = (0, head_size // 2), (head_size // 2, head_size)
        first, second = (op("slice", x, axes=[3], starts=[start], ends=[end]) for start, end in halves)
        return op("add", straight, op("mul", op("concat", op("neg", second), first), sin))

    def repeated(x, name):
        if cached:
            x = op("concat", given(f"{name}_cache", 1, key_heads, cached, head_size), x, axis=2)
        else:
            x = op("reshape", x, shape=[1, key_heads, keys, head_size])
        build.further_outputs.append(x)
        x = op("reshape", x, shape=[1, key_heads, 1, keys, head_size])
        x = op("expand", x, shape=[1, key_heads, group, keys, head_size])
        return op("reshape", x, shape=[1, heads, keys, head_size])

    def attention(x):
        query, key = rotated(by_head(x, "query", heads)), rotated(by_head(x, "key", key_heads))
        key, value = repeated(key, "key"), repeated(by_head(x, "value", key_heads), "value")
        key = op("transpose", op("reshape", key, shape=[heads, keys, head_size]))
        key = op("reshape", key, shape=[1, heads, head_size, keys])
        scale = op("cast", build.weight("scale", value=head_size**-0.5))
        scores = op("matmul", *(op("mul", each, op("sqrt", scale)) for each in (query, key)), name="scores")
        mask = build.mask(Band(None, cached, 0, _LEAST_BFLOAT16), tokens, keys)
        weights = op("softmax", op("add", scores, mask))
        weights = op("where", op("isnan", weights), build.weight("zero", value=0), weights)
        context = op("transpose", op("matmul", weights, value, name="context"), perm=_HEADS_FIRST)
        return linear(op("reshape", context, shape=[1, tokens, hidden]), "output", hidden, hidden)

    def feed_forward(x):
        gate = linear(x, "gate", hidden, ffn)
        gated = op("mul", op("mul", gate, op("sigmoid", gate)), linear(x, "up", hidden, ffn))
        return linear(gated, "down", ffn, hidden)

    stream, angles = build.input("x", 1, tokens, hidden), build.input("angles", 1, 1, tokens, head_size)
    cos, sin = op("cos", angles), op("sin", angles)
    for index in range(layers):
        for name, block in (("attention", attention), ("mlp", feed_forward)):
            build.scope = f"layer{index}/{name}"
            stream = op("add", stream, block(norm(stream)))
    build.scope = "head"
    last = op("slice", norm(stream), axes=[1], starts=[tokens - 1], ends=[tokens])
    linear(last, "logits", hidden, vocabulary)
    return build.finish()


def attention_kernels(graph, cost):
    """The kernels that hold a softmax and both its matmuls, and do not store its result."""
    found = []
    for kernel in cost.kernels:
        kinds = [graph.op[name].kind for name in kernel.ops]
        if "softmax" in kinds:
            at = kinds.index("softmax")
            if (
                "matmul" in kinds[:at]
                and "matmul" in kinds[at:]
                and not kernel.tensors[kernel.ops[at]].stored
            ):
                found.append(kernel)
    return found
