"""Feed-forward blocks: a dense one, and a mixture of experts."""

from math import ceil
from typing import Any

from fusionviz.generate.language.blocks import Experts, FeedForward
from fusionviz.generate.language.linear import Linears, Routed
from fusionviz.generate.language.step import ModelStep
from fusionviz.ir.errors import GraphError
from fusionviz.ir.tensor import Tensor


def feed_forward(step: ModelStep, block: FeedForward, x: str) -> str:
    return _projected_twice(step, Linears(step), block, x, step.share(block.width, "channels"))


def _projected_twice(
    step: ModelStep, linear: Linears, block: FeedForward, x: str, width: int, prefix: str = "", **where: Any
) -> str:
    role, routed = prefix.replace("_", " "), where.pop("routed", None)
    given: dict[str, Any] = where | {"has_bias": block.has_bias}
    up = linear(x, f"{prefix}up_proj", width, f"{role}up", routed=routed, **given)
    gate = (
        linear(x, f"{prefix}gate_proj", width, f"{role}up", routed=routed, **given)
        if block.is_gated
        else None
    )
    step.launch(f"{role}activation")
    if block.limit and gate:
        gate = step.op("clip", gate, name="gate_limited", max=block.limit)
        up = step.with_number(
            "add", step.op("clip", up, name="up_limited", min=-block.limit, max=block.limit), 1, "up_raised"
        )
    kind, _, variant = block.activation.partition("-")
    attrs: dict[str, Any] = {"approximate": variant} if kind == "gelu" and variant else {}
    attrs |= {"alpha": block.slope} if block.slope != 1 else {}
    hidden = step.op(kind, gate or up, name=f"{prefix}act_fn", **attrs)
    hidden = step.op("mul", hidden, hidden, name=f"{prefix}squared") if variant == "squared" else hidden
    hidden = step.op("mul", hidden, up, name=f"{prefix}gated") if gate else hidden
    routed = routed and routed._replace(dispatch=None)
    return linear(
        hidden, f"{prefix}down_proj", step.build.shape(x)[-1], f"{role}down", routed=routed, **given
    )


def experts(step: ModelStep, block: Experts, x: str) -> str:
    """Which experts each token picks is an input. They share the rows evenly, the last with some padding."""
    if block.active > block.count:
        raise GraphError(f"a token cannot use {block.active} of {block.count} experts")
    linear, build, tokens = Linears(step), step.build, step.batch * step.tokens
    held = step.share(block.count, "experts") if step.has_whole_experts else block.count
    width = block.expert.width if step.has_whole_experts else step.share(block.expert.width, "channels")
    routes = tokens * block.active * held / block.count
    reached = max(round(held * (1 - (1 - block.active / block.count) ** tokens)), 1)
    reached = min(ceil(routes), held) if block.is_routed_evenly else reached
    choices, places = (step.batch, step.tokens, block.active), (reached, ceil(routes / reached))
    indices: dict[str, str] = {}

    def gathered(source: str, name: str, by: str, kept_axes: int, *shape: int) -> str:
        rows = step.reshape(source, f"{name}_source", -1, *(build.shape(source)[kept_axes:] or (1,)))
        indices[by] = indices.get(by) or step.given(f"{by}_indices", *shape, dtype="int64")
        return step.op("gather", rows, indices[by], name=name)

    step.launch("router")
    logits = linear.plain(x, "router", block.count, has_bias=block.has_router_bias)
    step.launch("top-k")
    if block.has_choice_bias:
        build.constant(Tensor("router.choice_bias", (block.count,), "float32"))
    if block.scoring == "softmax" and block.is_normalised:
        shares = step.op("softmax", gathered(logits, "chosen", "chosen", 3, *choices), name="shares", axis=2)
    else:
        shares = gathered(step.op(block.scoring, logits, name="scores"), "chosen", "chosen", 3, *choices)
        if block.is_normalised:
            shares = step.op("div", shares, step.op("reduce", shares, name="total", axes=[2]), name="shares")
    shares = step.with_number("mul", shares, block.scale, "scaled_shares") if block.scale != 1 else shares

    rows = (
        linear(x, "fc1_latent_proj", block.latent_size, "narrow", has_bias=block.expert.has_bias)
        if block.latent_size
        else x
    )
    if block.scales_input:
        rows = step.op("mul", step.reshape(rows, "by_choice", *choices[:2], 1, -1), shares, name="weighted")
        rows = step.reshape(rows, "routes", step.batch, step.tokens * block.active, -1)
    routed = Routed(
        held,
        reached,
        routes,
        1 - block.active / block.count,
        lambda source, name: gathered(source, name, "dispatch", 2, *places),
    )
    results = _projected_twice(step, linear, block.expert, rows, width, within="experts.0", routed=routed)
    step.launch("combine")
    results = gathered(results, "collect", "collect", 2, *choices)
    if step.has_whole_experts and step.gpus > 1:
        results = step.op("mul", results, step.given("is_held", *choices, 1), name="held")
    results = results if block.scales_input else step.op("mul", results, shares, name="weighted")
    result = step.op("reduce", results, name="combined", axes=[2], keepdims=False)
    if block.latent_size:
        result = linear(
            result, "fc2_latent_proj", build.shape(x)[-1], "widen", has_bias=block.expert.has_bias
        )
    if block.shared is None:
        return result
    width = step.share(block.shared.width, "channels")
    shared = _projected_twice(step, linear, block.shared, x, width, "shared_", within=block.shared.module)
    if block.gates_shared:
        step.launch("router")
        gate = linear.plain(x, "shared_expert_gate", 1)
        step.launch("add shared")
        shared = step.op("mul", shared, step.op("sigmoid", gate, name="shared_share"), name="shared_weighted")
    step.launch("add shared")
    return step.op("add", result, shared, name="with_shared")
