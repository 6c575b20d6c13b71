"""The mixers that keep a state of a fixed size in place of a cache: Mamba 2 and the gated delta rule.

A decode step is ordinary ops. A prefill's scan is an opaque op with the work of the usual chunked kernel.
"""

from collections.abc import Sequence

from fusionviz.generate.language.blocks import GatedDelta, Mamba, Norm
from fusionviz.generate.language.linear import Linears
from fusionviz.generate.language.step import ModelStep

_DELTA_CHUNK = 64


def mamba(step: ModelStep, block: Mamba, x: str) -> str:
    linear, rows = Linears(step), (step.batch, step.tokens)
    heads, groups = step.share(block.heads, "heads"), step.share(block.groups, "groups of heads")
    inner, selection = heads * block.head_size, groups * block.state_size
    projected = linear(x, "in_proj", 2 * inner + 2 * selection + heads, "input", has_bias=block.has_bias)
    step.launch("convolution")
    gate, mixed, lengths = step.split(projected, gate=inner, mixed=inner + 2 * selection, lengths=heads)
    mixed = _convolved(step, mixed, block.taps, block.has_convolution_bias)
    step.launch("recurrence")
    values, writes, reads = step.split(mixed, values=inner, writes=selection, reads=selection)
    by_head = step.batch, groups, heads // groups
    lengths, decay = _decay(step, lengths, heads)
    state, skip = (
        step.given("state", *by_head, block.head_size, block.state_size),
        step.parameter("D", *by_head[1:], 1),
    )
    values = step.reshape(values, "by_head", *rows, *by_head[1:], -1)
    if step.tokens == 1:
        decay, lengths = (step.reshape(each, "of_head", *by_head, 1, 1) for each in (decay, lengths))
        writes, reads = (
            step.reshape(each, "of_group", step.batch, groups, 1, 1, -1) for each in (writes, reads)
        )
        added = step.op("mul", step.reshape(values, "column", *by_head, -1, 1), lengths, writes, name="added")
        state = step.keep(
            step.op(
                "add", step.op("mul", state, step.op("exp", decay), name="decayed"), added, name="new_state"
            )
        )
        read = step.op("reduce", step.op("mul", state, reads, name="selected"), name="read", keepdims=False)
        read = step.reshape(read, "read_rows", *step.build.shape(values))
    else:
        chunk = min(block.chunk, step.tokens)
        macs = chunk * (selection + inner) + 2 * inner * block.state_size
        read = _scan(step, "mamba_chunk_scan", (values, writes, reads, lengths, decay), state, macs)
    result = step.op("add", read, step.op("mul", values, skip, name="skipped"), name="scanned")
    step.launch("gated norm")
    gated = step.op("mul", step.reshape(result, "merged", *rows, inner), step.op("silu", gate), name="gated")
    normed = step.norm(
        step.reshape(gated, "by_group", *rows, groups, -1), "norm", Norm(epsilon=block.epsilon, gain="none")
    )
    scaled = step.op(
        "mul",
        step.reshape(normed, "normed", *rows, inner),
        step.parameter("norm.weight", inner),
        name="scaled",
    )
    return linear(scaled, "out_proj", step.build.shape(x)[-1], "output", has_bias=block.has_bias)


def gated_delta(step: ModelStep, block: GatedDelta, x: str) -> str:
    linear, rows = Linears(step), (step.batch, step.tokens)
    key_heads, heads = step.share(block.key_heads, "key heads"), step.share(block.value_heads, "value heads")
    keys, values = key_heads * block.key_size, heads * block.value_size
    if block.is_packed:
        packed = (
            linear(x, "in_proj_qkvz", 2 * keys + 2 * values, "input"),
            linear(x, "in_proj_ba", 2 * heads, "rates"),
        )
        step.launch("convolution")
        *mixed_parts, gate = _unpacked(step, packed[0], key_heads, q=keys, k=keys, v=values, z=values)
        mixed = step.op("concat", *mixed_parts, name="mixed")
        step.launch("recurrence")
        strengths, lengths = _unpacked(step, packed[1], key_heads, b=heads, a=heads)
    else:
        mixed, gate = (
            linear(x, "in_proj_qkv", 2 * keys + values, "input"),
            linear(x, "in_proj_z", values, "input"),
        )
        strengths, lengths = (linear(x, f"in_proj_{letter}", heads, "rates") for letter in "ba")
        step.launch("convolution")
    mixed = _convolved(step, mixed, block.taps, has_bias=False)
    step.launch("recurrence")
    query, key, value = step.split(mixed, query=keys, key=keys, value=values)
    by_head = step.batch, key_heads, heads // key_heads
    strengths, decay = step.op("sigmoid", strengths, name="strengths"), _decay(step, lengths, heads)[1]
    state = step.given("state", *by_head, block.key_size, block.value_size)
    if step.tokens == 1:
        result = _delta_step(step, block, state, query, key, value, strengths, decay)
    else:
        chunk = min(_DELTA_CHUNK, step.tokens)
        macs = heads * (
            chunk * (3 * block.key_size + 2 * block.value_size) + 3 * block.key_size * block.value_size
        )
        result = _scan(step, "chunk_gated_delta_rule", (value, query, key, strengths, decay), state, macs)
    step.launch("gated norm")
    normed = step.norm(step.reshape(result, "by_head", *rows, heads, -1), "norm", Norm(epsilon=block.epsilon))
    gated = step.op("mul", step.reshape(normed, "merged", *rows, values), step.op("silu", gate), name="gated")
    return linear(gated, "out_proj", step.build.shape(x)[-1], "output")


def _delta_step(step: ModelStep, block: GatedDelta, state: str, *operands: str) -> str:
    """The state forgets, and then moves what it recalls for the key toward the value."""
    query, key, value, strengths, decay = operands
    batch, key_heads, group, size, _ = step.build.shape(state)

    def unit(x: str, name: str, length: float) -> str:
        column = step.reshape(x, f"{name}_column", batch, key_heads, 1, size, 1)
        normed = step.op("rmsnorm", column, name=f"{name}_norm", axes=[3], epsilon=1e-6 / size)
        return step.with_number("mul", normed, length * size**-0.5, f"{name}_unit")

    def recalled(memory: str, cue: str, name: str) -> str:
        return step.op("reduce", step.op("mul", memory, cue, name=f"{name}_terms"), name=name, axes=[3])

    query, key = unit(query, "query", size**-0.5), unit(key, "key", 1)
    value, strengths, decay = (
        step.reshape(each, "of_head", batch, key_heads, group, 1, -1) for each in (value, strengths, decay)
    )
    decayed = step.op("mul", state, step.op("exp", decay), name="decayed")
    error = step.op("sub", value, recalled(decayed, key, "recalled"), name="error")
    state = step.keep(
        step.op("add", decayed, step.op("mul", key, error, strengths, name="added"), name="new_state")
    )
    return recalled(state, query, "read")


def _unpacked(step: ModelStep, packed: str, groups: int, **sizes: int) -> list[str]:
    """The parts of a projection in which each group has its share of every part."""
    rows = step.batch, step.tokens
    by_group = step.reshape(packed, "packed", *rows, groups, -1)
    parts = step.split(by_group, **{name: size // groups for name, size in sizes.items()})
    return [step.reshape(part, f"{name}_rows", *rows, -1) for name, part in zip(sizes, parts, strict=True)]


def _convolved(step: ModelStep, x: str, taps: int, has_bias: bool) -> str:
    """A causal convolution of each channel, and then SiLU. The cache has the earlier tokens."""
    channels = step.build.shape(x)[-1]
    earlier = step.given("convolution_state", step.batch, taps - 1, channels)
    tokens = step.op("concat", earlier, x, name="with_earlier", axis=1)
    step.keep(
        step.op("slice", tokens, name="latest", axes=[1], starts=[step.tokens], ends=[step.tokens + taps - 1])
    )
    weights = [step.parameter("conv1d.weight", channels, 1, taps)]
    weights += [step.parameter("conv1d.bias", channels)] if has_bias else []
    by_channel = step.op("transpose", tokens, name="by_channel", perm=[0, 2, 1])
    convolved = step.op("conv2d", by_channel, *weights, name="conv1d", group=channels)
    return step.op("silu", step.op("transpose", convolved, name="by_token", perm=[0, 2, 1]), name="convolved")


def _decay(step: ModelStep, lengths: str, heads: int) -> tuple[str, str]:
    """Each head's step length, and the logarithm of the share of its state that outlasts the step."""
    biased = step.op("add", lengths, step.parameter("dt_bias", heads), name="biased")
    lengths, rates = (
        step.op("softplus", biased, name="step_lengths"),
        step.op("exp", step.parameter("A_log", heads)),
    )
    return lengths, step.op("neg", step.op("mul", lengths, rates, name="forgetting"), name="log_decay")


def _scan(step: ModelStep, kernel: str, operands: Sequence[str], state: str, macs: int) -> str:
    """A result like the first operand. `macs` are those of one token, and include the last state's."""
    step.launch("scan")
    like = step.build.tensor(operands[0])
    result = step.op(
        kernel, *operands, state, name="scan", shape=like.shape, macs=step.batch * step.tokens * macs
    )
    step.launch("last state")
    shape = step.build.shape(state)
    step.keep(
        step.op(
            f"{kernel}_state", state, name="new_state", shape=shape, macs=step.build.tensor(state).elements
        )
    )
    step.launch("gated norm")
    return result
