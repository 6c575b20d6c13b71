"""The single kernels and the small groups of kernels in the wider set of measurements."""

from math import gcd, inf

from fusionviz.cost.rules import cost_model
from fusionviz.fusers.agglomeration import Agglomeration
from fusionviz.ir.presets import preset
from fusionviz.ir.tensor import Band
from fusionviz.ops.attention import Masking, attention_gradients, grouped_attention
from fusionviz.ops.composite import positions, split
from tests.support.wider_backward import backward_pass
from tests.support.wider_graphs import Part, Program, block_scaled, block_weight, quantised, workloads

WORKLOADS = {}
_workload = workloads(WORKLOADS)


@_workload
def matmul(row, m, n, k, batch=1):
    emit, lead = Program(row.id, row.dtype), [batch] if batch > 1 else []
    emit("matmul", emit.input("a", *lead, m, k), emit.input("b", *lead, k, n))
    return emit.as_one_kernel()


@_workload
def conv(row, input, weight, stride, padding, dilation, groups, bias, tf32):
    emit = Program(row.id, row.dtype)
    operands = [emit.input("x", *input), emit.weight("weight", *weight)]
    operands += [emit.weight("bias", weight[0])] if bias else []
    emit("conv2d", *operands, strides=stride, pads=padding, dilations=dilation, group=groups)
    return emit.by_fuser("eager")


def _masking(queries, keys, causal):
    return Masking(band=Band(upper=keys - queries) if causal and queries > 1 else None)


def _heads(emit, batch, heads, kv_heads, queries, keys, head_size, value_size):
    return (
        emit.input("query", batch, heads, queries, head_size),
        emit.input("key", batch, kv_heads, keys, head_size),
        emit.input("value", batch, kv_heads, keys, value_size or head_size),
    )


@_workload
def attention(row, batch, heads, kv_heads, queries, keys, head_size, causal, value_size=None):
    emit = Program(row.id, row.dtype)
    operands = _heads(emit, batch, heads, kv_heads, queries, keys, head_size, value_size)
    if row.kernels == "unfused":
        _plain_attention(emit, *operands, causal)
        return emit.by_fuser("eager")
    grouped_attention(emit, *operands, _masking(queries, keys, causal))
    return emit.as_one_kernel()


def _plain_attention(emit, query, key, value, causal):
    """PyTorch's `_scaled_dot_product_attention_math`, which also returns the weights in the inputs' type."""
    (batch, heads, queries, size), (_, kv_heads, keys, _) = emit.shape(query), emit.shape(key)

    def repeated(x):
        width = emit.shape(x)[-1]
        x = emit.reshaped(x, batch, kv_heads, 1, keys, width)
        x = emit("expand", x, shape=[batch, kv_heads, heads // kv_heads, keys, width])
        return emit.reshaped(x, batch, heads, keys, width)

    query, key, value = (emit("cast", each, dtype="float32") for each in (query, key, value))
    query, key = (emit.with_number("mul", each, size**-0.25) for each in (query, repeated(key)))
    scores = emit("matmul", query, key, transpose_b=True)
    if causal:
        scores = emit("add", scores, emit.stored("mask", "float32", queries, keys))
    is_hidden = emit("reduce", emit.with_number("equal", scores, -inf), mode="min")
    weights = emit("where", is_hidden, emit.weight("zero", value=0), emit("softmax", scores))
    emit("cast", emit("matmul", weights, repeated(value)), dtype=emit.dtype)
    emit("cast", weights, dtype=emit.dtype)


@_workload
def latent_attention(row, batch, heads, queries, keys, latent, rope, causal):
    emit = Program(row.id, row.dtype)
    query = emit.input("query", batch, heads, queries, latent + rope)
    cache = emit.input("cache", batch, 1, keys, latent + rope)
    value = emit("slice", cache, axes=[3], starts=[0], ends=[latent])
    grouped_attention(emit, query, cache, value, _masking(queries, keys, causal))
    return emit.as_one_kernel()


@_workload
def attention_backward(row, batch, heads, kv_heads, queries, keys, head_size, causal, value_size=None):
    """Its schedule is the one that the search starts from, which needs no clock and no random numbers."""
    emit, value_size = Program(row.id, row.dtype), value_size or head_size
    operands = _heads(emit, batch, heads, kv_heads, queries, keys, head_size, value_size)
    result, gradient = (
        emit.input(name, batch, heads, queries, value_size) for name in ("result", "gradient")
    )
    sums = emit.input("logsumexp", batch, heads, queries, 1, dtype="float32")
    attention_gradients(emit, gradient, *operands, result, sums, _masking(queries, keys, causal))
    *_, schedule = Agglomeration(cost_model(graph := emit.graph(), preset(row.gpu))).usual_merges()
    return [Part(graph, schedule)]


@_workload
def quantised_matmul(row, m, n, k, scheme):
    """Tensor cores take narrow operands as they are, so a block's scale leaves its operand narrow."""
    emit = Program(row.id, "float16" if scheme.startswith("int") else "bfloat16")
    narrow, block, scale_dtype = ("float4", 16, "float8") if scheme == "nvfp4" else ("float8", 128, "float32")
    block = gcd(block, k)
    if scheme == "int8":
        x, scales = emit.input("x", m, k, dtype="int8"), emit.input("scale", dtype="float32")
    elif scheme == "fp8_block_ready":
        x = emit.input("x", m, k // block, block, dtype=narrow)
        scales = emit.input("scale", m, k // block, 1, dtype=scale_dtype)
    elif scheme.endswith("_weight"):
        x, scales = emit.input("x", m, k), None
    else:
        with emit.call():
            own_block = None if scheme == "fp8_token" else block
            x, scales = quantised(emit, emit.input("x", m, k), narrow, own_block, scale_dtype)
    with emit.call():
        if scheme.startswith(("fp8_block", "nvfp4")):
            blocks = (1, block) if scheme == "nvfp4" else (128, 128)
            weight = block_weight(emit, (n, k), narrow, narrow, blocks, scale_dtype)
            x = block_scaled(emit, x, scales, narrow, m, k)
            emit("matmul", x, weight, transpose_b=True, dtype=emit.dtype)
        else:
            weight = emit.stored("weight", "float8" if scheme == "fp8_token" else scheme[:4], n, k)
            product = emit("matmul", x, weight, transpose_b=True, dtype="float32")
            columns = emit.stored("scales", "float32" if scales else emit.dtype, n)
            emit("mul", product, columns, *filter(None, [scales]), dtype=emit.dtype)
    return emit.as_called()


@_workload
def experts(row, tokens, hidden, ffn, experts, top_k, active_experts, routing, weights):
    emit, routes = Program(row.id, row.dtype), tokens * top_k
    rows = -(-routes // active_experts)
    if routing == "balanced":
        scores = emit.input("scores", tokens, experts, dtype="float32")
        chosen = emit("opaque", scores, original="topk", shape=[tokens, top_k], dtype="int32")
        shares = emit.input("shares", tokens, top_k, 1, dtype="float32")
        if weights != "int4_group128":
            chosen, shares = emit("cast", chosen, dtype="int32"), emit("cast", shares, dtype="float32")
            emit("cast", scores, dtype="float32")
    else:
        chosen = emit.input("chosen", tokens, top_k, dtype="int32")
        shares = emit.input("shares", tokens, top_k, 1)
    order = emit("opaque", chosen, original="sort", shape=[active_experts, rows], dtype="int32")

    def projected(x, outputs, picked=None):
        depth, scales = emit.shape(x)[-1], None
        shape = active_experts, outputs, depth
        if weights == "fp8_block":
            with emit.call():
                x, scales = quantised(emit, x, "float8", gcd(128, depth))
        with emit.call():
            x, scales = (each and (emit("gather", each, picked) if picked else each) for each in (x, scales))
            if weights == "fp8_block":
                x = block_scaled(emit, x, scales, "float8", active_experts, rows, depth)
                weight = block_weight(emit, shape, "float8", "float8", (128, 128))
            elif weights == "int4_group128":
                weight = block_weight(emit, shape, "int4", emit.dtype, (1, 128), emit.dtype)
            else:
                weight = emit.weight("weight", *shape)
            return emit(
                "matmul", x, weight, transpose_b=True, dtype=emit.dtype, macs=routes * outputs * depth
            )

    both = projected(emit.input("x", tokens, hidden), 2 * ffn, order)
    with emit.call():
        gate, up = split(emit, both, 2, [ffn, ffn], ["gate", "up"])
        activated = emit("mul", emit("silu", gate), up)
    results = emit.reshaped(projected(activated, hidden), -1, hidden)
    with emit.call():
        own = emit("gather", results, emit.input("places", tokens, top_k, dtype="int32"))
        emit("reduce", emit("mul", own, shares, dtype=emit.dtype), axes=[1], keepdims=False)
    return emit.as_called()


@_workload
def gated_mlp(row, rows, hidden, ffn, activation):
    emit = Program(row.id, row.dtype)
    x = emit.input("x", rows, hidden)
    gate, up = (emit("matmul", x, emit.weight("weight", ffn, hidden), transpose_b=True) for _ in range(2))
    with emit.call():
        gated = emit("mul", emit("silu" if activation == "silu" else "gelu", gate), up)
    emit("matmul", gated, emit.weight("weight", hidden, ffn), transpose_b=True)
    return _eager(emit) if row.kernels == "unfused" else emit.as_called()


def _eager(emit):
    """Each op as an operator of its own, whatever the fused version has in one kernel."""
    emit.origins.clear()
    return emit.by_fuser("eager")


@_workload
def kl_divergence(row, rows, classes):
    emit = Program(row.id, row.dtype)
    x, target = emit.input("x", rows, classes), emit.input("target", rows, classes)
    if row.kernels == "unfused":
        with emit.call():
            entropy = emit("mul", target, emit("log", target))
        total = emit("reduce", emit("sub", entropy, emit("mul", target, x)), axes=[0, 1])
        emit.with_number("div", total, rows)
        return emit.by_fuser("eager")
    with emit.call():
        sums = emit("reduce", emit("mul", target, emit("sub", emit("log", target), x)))
    emit.with_number("div", emit("reduce", sums, axes=[0, 1]), rows)
    return emit.as_called()


def picked_loss(emit, logits):
    """The mean cross-entropy, as PyTorch's log-softmax and `nll_loss`."""
    logs = emit.reshaped(emit("logsoftmax", logits), -1)
    places = emit.input("labels", emit.shape(logits)[0], dtype="int64")
    with emit.call():
        return emit("reduce", emit("gather", logs, places), mode="mean")


@_workload
def cross_entropy_step(row, rows, classes):
    """The loss is the last step, so its gradient is 1, and Liger skips the pass that would scale by it."""
    emit = Program(row.id, row.dtype)
    logits = emit.input("logits", rows, classes)
    if row.kernels == "unfused":
        picked_loss(emit, logits)
        return [Part(backward_pass(emit.graph(), [logits]), "eager")]
    labels = emit.input("labels", rows, 1, dtype="int64")
    with emit.call():
        is_label = emit("equal", positions(emit, "classes", (classes,)), labels)
        logs = emit("logsoftmax", logits)
        losses = emit("reduce", emit("mul", logs, is_label))
        emit.with_number("div", emit("sub", emit("exp", logs), is_label), rows)
    emit("reduce", losses, axes=[0, 1], mode="mean")
    return emit.as_called()


@_workload
def relu_squared_backward(row, shape):
    emit = Program(row.id, row.dtype)
    rectified = emit("relu", x := emit.input("x", *shape))
    if row.kernels == "unfused":
        emit.with_number("pow", rectified, 2)
        return [Part(backward_pass(emit.graph(), [x], with_forward=False), "eager")]
    emit("mul", emit.with_number("mul", rectified, 2), emit.input("gradient", *shape))
    return emit.as_one_kernel()


@_workload
def rms_norm_backward(row, shape):
    emit = Program(row.id, row.dtype)
    x, weight = emit.input("x", *shape), emit.stored("weight", "float32", shape[-1])
    if row.kernels == "unfused":
        wide = emit("cast", x, dtype="float32")
        mean = emit("reduce", emit.with_number("pow", wide, 2), mode="mean")
        normed = emit("mul", wide, emit("rsqrt", emit.with_number("add", mean, 1e-6)))
        emit("mul", weight, emit("cast", normed, dtype=row.dtype))
        return [Part(backward_pass(emit.graph(), [x, weight], with_forward=False), "eager")]
    gradient, inverse = emit.input("gradient", *shape), emit.input("inverse", shape[0], 1, dtype="float32")
    with emit.call():
        normed, scaled = emit("mul", x, inverse), emit("mul", gradient, weight)
        along = emit("mul", normed, emit("reduce", emit("mul", normed, scaled), mode="mean"))
        emit("mul", emit("sub", scaled, along), inverse, dtype=row.dtype)
        # Each program adds up the weight's gradient over its own rows, which are about 16.
        by_program = emit.reshaped(emit("mul", gradient, normed), -1, gcd(shape[0], 16), shape[-1])
        partial = emit("reduce", by_program, axes=[1], keepdims=False)
    emit("reduce", partial, axes=[0])
    return emit.as_called()
