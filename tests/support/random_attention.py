"""Seeded random attention, in the many ways in which people and exporters spell it out."""

import random
from math import inf

from fusionviz.ir.graph import build_graph
from fusionviz.ir.op import OpSpec
from fusionviz.ir.schedule import Kernel, Schedule
from fusionviz.ir.tensor import Band, Tensor


def random_attention(seed):
    """A graph, and a schedule with all of it in one kernel."""
    rng = random.Random(seed)
    heads, group, size = rng.choice([1, 2]), rng.choice([1, 2, 3]), rng.choice([2, 4])
    queries, keys = rng.choice([1, 5, 8, 12]), rng.choice([7, 8, 12])
    inputs = [Tensor("q", (heads, group, queries, size))]
    inputs += [Tensor(name, (heads, 1, keys, size)) for name in "kv"]
    weights, specs = [], []

    def emit(kind, *operands, **attrs):
        specs.append(OpSpec(f"{kind}{len(specs)}", kind, operands, attrs))
        return specs[-1].name

    def constant(value):
        weights.append(Tensor(f"c{len(weights)}", (), values=(value,)))
        return weights[-1].name

    def mask(inside, outside, dtype):
        lower, upper = rng.choice([None, None, -3, 0, 2]), rng.choice([None, 0, 0, keys - queries, -2])
        weights.append(Tensor("mask", (queries, keys), dtype, band=Band(lower, upper, inside, outside)))
        return "mask"

    def sometimes(x, kind, *others, **attrs):
        return emit(kind, x, *others, **attrs) if rng.random() < 0.3 else x

    keys_in = sometimes("k", "expand", shape=[heads, group, keys, size])
    scores = emit("matmul", sometimes("q", "relu"), keys_in, transpose_b=True)
    fill = rng.choice([-inf, -inf, -1e9, -2])
    match rng.randrange(4):
        case 0:
            scores = emit("add", scores, mask(0, fill, "float32"))
        case 1:
            scores = emit("where", mask(1, 0, "bool"), scores, constant(fill))
        case 2:
            scores = emit("where", emit("not", mask(1, 0, "bool")), constant(fill), scores)
        case 3:
            scores = emit("add", emit("where", mask(1, 0, "bool"), constant(0), constant(fill)), scores)
    weighted = sometimes(emit("softmax", sometimes(scores, "cast", dtype="float64")), "cast", dtype="float32")
    if rng.random() < 0.5:
        weighted = emit("where", emit("isnan", weighted), constant(rng.choice([0, 0, 0, 1])), weighted)
    result, rank = sometimes(emit("matmul", weighted, "v"), "transpose", perm=[2, 0, 1, 3]), 4
    if rng.random() < 0.2:
        _, rank = emit("reshape", result, shape=[-1, size]), 2
    graph = build_graph(f"attention-{seed}", inputs, weights, specs, [specs[-1].name])
    tile = tuple(rng.choice([1, 2, 3, 4, 64]) for _ in range(rank))
    kernel = Kernel(tuple(graph.op), tile, rng.choice([1, 2, 3, 4]), split=rng.choice([None, None, 2, 3]))
    return graph, Schedule([kernel])
