"""Attention in a training step: the log-sum-exp that it keeps, and the blocks that its gradients skip.

Each expected figure is worked out by hand. An element is 4 bytes.
"""

import random
from dataclasses import replace

import pytest

import fusionviz
from fusionviz import Kernel, Schedule
from fusionviz.cost.rules import cost_model
from fusionviz.fusers.recomputed_scores import recomputed_scores
from fusionviz.generate.builder import Builder
from fusionviz.ir.presets import preset
from fusionviz.ir.tensor import Band
from fusionviz.ops.attention import Masking, attention_gradients, trained_attention
from fusionviz.search.bound import lower_bound
from tests.support.attention import flash_schedule
from tests.support.graphs import UNIT
from tests.support.running import verified

STREAMING = replace(UNIT, gpu_rules=True, max_fusion_depth=32)
FORWARD = ("scores", "masked", "softmax", "context", "logsumexp")


def step(queries, keys, size, band, heads=(1, 1), dtype="float32", mask=None):
    emit = Builder("step", random.Random(0), dtype)
    query, gradient = (emit.input(name, 1, heads[0], queries, size) for name in ("query", "gradient"))
    key, value = (emit.input(name, 1, heads[1], keys, size) for name in ("key", "value"))
    mask = mask and emit(
        "not" if mask == "bool" else "neg", emit.input("mask", 1, heads[0], queries, keys, dtype=mask)
    )
    masking = Masking(mask, band)
    context, sums = trained_attention(emit, query, key, value, masking, scale=None, dropout=0)
    if heads[0] != heads[1]:
        context, sums = (emit("reshape", each, shape=[1, heads[0], queries, -1]) for each in (context, sums))
    emit.scope = "backward"
    attention_gradients(emit, gradient, query, key, value, context, sums, masking)
    return emit.finish()


def kernels(band, depth=4, split=None):
    """By its last op, the price of each kernel for 16 tokens and heads of 2, in tiles of 4 rows."""
    graph = step(16, 16, 2, band)
    schedule = flash_schedule(graph, STREAMING, lambda ops: Kernel(ops, (1, 1, 4, 2), depth, split=split))
    assert verified(graph, schedule, STREAMING).problems == []
    costs = fusionviz.evaluate(graph, schedule, hardware=STREAMING).kernels
    return {cost.ops[-1].removeprefix("backward/"): cost for cost in costs}


@pytest.mark.parametrize("depth", [4, 16])
def test_the_log_sum_exp_costs_the_forward_pass_only_its_own_bytes(depth):
    forward = kernels(None, depth)["logsumexp"]
    assert forward.tensors["scores"].passes == 1
    assert forward.bytes_stored == (16 * 2 + 16) * 4


def test_a_split_forward_pass_finds_the_log_sum_exp_from_its_partial_results():
    forward = kernels(None, split=2)["logsumexp"]
    assert forward.tensors["scores"].passes == 1
    assert forward.bytes_stored == (2 * 16 * (2 + 1 + 1) + 16 * 2 + 16) * 4


@pytest.mark.parametrize(("band", "blocks"), [(None, 16), (Band(), 10), (Band(-4, 0), 7), (Band(-3, 3), 10)])
def test_both_backward_kernels_skip_the_blocks_that_a_mask_hides(band, blocks):
    found = kernels(band)
    for last, streamed in (("query_gradient", "key"), ("key_gradient", "query")):
        assert found[last].tensors["backward/scores"].passes == blocks / 16
        assert found[last].tensors["backward/weight_gradient"].passes == blocks / 16
        assert found[last].tensors[streamed].loaded_bytes == blocks * 4 * 2 * 4


def test_no_block_is_skipped_in_a_loop_that_stores_the_gradient_of_the_scores():
    graph = step(16, 16, 2, Band())
    last = "backward/query_gradient"
    sums = [name for name in graph.op if "delta" in name or "terms" in name]
    rest = tuple(op.name for op in graph.ops if op.is_backward and op.name not in (*sums, last))
    schedule = Schedule(
        [*map(Kernel, (FORWARD, tuple(sums))), Kernel(rest, (1, 1, 4, 2), 4), Kernel((last,))]
    )
    assert verified(graph, schedule, STREAMING).problems == []
    cost = fusionviz.evaluate(graph, schedule, hardware=STREAMING).kernels[2]
    assert cost.tensors["backward/scores"].passes == 1


@pytest.mark.parametrize("size", [2, 16])
def test_the_scores_are_recomputed_beside_a_mask_of_their_own_shape_that_both_passes_read(size):
    graph = step(16, 16, size, None, mask="float32")
    (scores,) = recomputed_scores(graph)
    names = "scores", "biased", "shifted", "weights", "weight_gradient", "score_gradient"
    assert scores.ops == tuple(f"backward/{each}" for each in names)


@pytest.mark.parametrize("seed", range(40))
def test_any_tiles_give_the_right_values_and_bytes_and_stay_above_the_bound(seed):
    rng = random.Random(seed)
    queries, keys, heads = (
        rng.choice([1, 5, 8, 12]),
        rng.choice([7, 8, 12]),
        rng.choice([(2, 2), (4, 2), (2, 1)]),
    )
    band = rng.choice([None, Band(), Band(), Band(-3, 0), Band(-2, 3), Band(None, abs(keys - queries))])
    graph = step(
        queries, keys, rng.choice([2, 4]), band, heads, mask=rng.choice([None, None, "bool", "float32"])
    )
    hardware = rng.choice([STREAMING, preset("h100"), replace(STREAMING, gpu_rules=False)])

    def choose(ops):
        tile = tuple(rng.choice([1, 2, 3, 4, 64]) for _ in graph.tensor[ops[-1]].shape)
        return Kernel(ops, tile, rng.choice([1, 2, 3, 4, 64]), split=rng.choice([None, None, 2, 3]))

    schedule = flash_schedule(graph, hardware, choose)
    assert verified(graph, schedule, hardware).problems == []
    model = cost_model(graph, hardware)
    assert lower_bound(model) <= model.price(schedule).latency


@pytest.mark.slow
@pytest.mark.parametrize("heads", [(32, 32), (32, 8)])
def test_a_causal_step_over_8192_tokens_costs_three_to_five_forward_passes(heads):
    """FlashAttention-2 has seven matmuls in a step, and Triton's tutorial nine, to the forward pass's two."""
    graph = step(8192, 8192, 128, Band(), heads, "bfloat16")
    forward = Kernel(tuple(op.name for op in graph.ops if op.name in FORWARD[:-1]))
    forward_time = cost_model(graph, preset("h100")).price_kernel(forward, stored=["context"]).latency
    found = fusionviz.explain(graph, "search", hardware="h100", iterations=20)
    cost = fusionviz.evaluate(graph, found.schedule, hardware="h100")
    assert cost.feasible and 3 <= cost.latency / forward_time <= 5
    assert 2 * forward_time <= found.lower_bound <= 3.5 * forward_time
    assert sum(kernel.bytes_stored for kernel in cost.kernels) < 8192 * 8192 * 32 * 2 / 8
