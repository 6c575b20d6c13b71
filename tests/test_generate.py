from dataclasses import replace

import numpy as np
import pytest

import fusionviz
from fusionviz import FusionvizError, Kernel, Schedule
from fusionviz.execute.verification import starting_values
from fusionviz.generate import TEMPLATES, generate
from fusionviz.ops.evaluation import evaluate


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_template_is_repeatable_fits_its_hardware_and_saves(name, tmp_path):
    graph = generate(name, seed=3)
    assert graph == generate(name, seed=3)
    assert all(op.flops is None for op in graph.ops)
    assert all(graph.readers[weight.name] for weight in graph.weights)
    assert fusionviz.evaluate(graph).feasible
    fusionviz.save(graph, tmp_path / "graph.json")
    assert fusionviz.load(tmp_path / "graph.json") == graph


def test_the_seed_changes_a_mixed_graph():
    assert len({generate("mixed", seed=seed).fingerprint for seed in range(5)}) == 5


@pytest.mark.parametrize(("gated", "matrices"), [("false", 2), ("true", 3)])
def test_a_transformer_has_the_textbook_macs(gated, matrices):
    layers, hidden, sequence, batch, ffn = 3, 64, 20, 2, 100
    sizes = {"layers": layers, "hidden": hidden, "heads": 4, "sequence": sequence, "batch": batch, "ffn": ffn}
    graph = generate("transformer", sizes | {"gated": gated, "dtype": "fp16", "activation": "silu"})
    per_token = 4 * hidden**2 + 2 * sequence * hidden + matrices * hidden * ffn
    assert graph.macs == layers * batch * sequence * per_token
    assert {tensor.dtype for tensor in graph.tensor.values()} == {"float16"}


def _evaluated(graph):
    values = starting_values(graph, None, 0, [])
    for op in graph.ops:
        values[op.name] = evaluate(op, [values[name] for name in op.inputs])
    return values


def test_each_query_attends_to_its_window_of_the_shared_keys():
    settings = {"sequence": 7, "queries": 3, "heads": 6, "key_heads": 2, "head_size": 4, "window": 2}
    values = _evaluated(generate("attention", settings))
    for head, member, row in np.ndindex(2, 3, 3):
        keys, given = (values[name][head, 0, 3 + row : 5 + row] for name in ("key", "value"))
        weights = np.exp(keys @ values["query"][head, member, row] / 2)
        assert np.allclose(values["context"][head, member, row], weights @ given / weights.sum(), atol=1e-6)


def test_a_decoding_transformer_appends_to_its_cache():
    settings = {
        "layers": 1,
        "hidden": 16,
        "heads": 4,
        "key_heads": 2,
        "sequence": 1,
        "cached": 9,
        "causal": True,
    }
    graph = generate("transformer", settings)
    assert [graph.tensor[name].shape for name in graph.outputs] == [(1, 1, 16), *[(1, 2, 1, 10, 4)] * 2]
    assert graph.macs == 2 * 16 * 16 + 2 * 16 * 8 + 2 * 10 * 16 + 2 * 16 * 64


def test_teaching_machines_scale_with_the_tensors():
    graph = generate("chain", {"size": 512})
    assert graph.machine("hard").fast_mem_capacity == 3 * 512 * 512 * 4


def test_on_long_skip_fusion_tile_and_retention_each_change_latency_by_a_tenth():
    graph = generate("long-skip")
    names = tuple(graph.op)

    def latency(*kernels):
        cost = fusionviz.evaluate(graph, Schedule(kernels), hardware="medium")
        assert cost.feasible
        return cost.latency

    first, *rest = [Kernel(ops, 128) for ops in (names[:1], names[1:4], names[4:])]
    base = latency(first, *rest)
    assert base <= 0.9 * latency(*(Kernel((name,), 128) for name in names))
    assert base <= 0.9 * latency(*(replace(kernel, tile=32) for kernel in (first, *rest)))
    assert latency(
        replace(first, retain=names[:1]), *(replace(k, tile=(64, 256)) for k in rest)
    ) <= 0.9 * latency(first, *(replace(k, tile=(64, 256)) for k in rest))


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("chian", {}, "did you mean 'chain'"),
        ("mlp", {"layer": 2}, "did you mean 'layers'"),
        ("mlp", {"layers": "0"}, "layers must be a whole number from 1"),
        ("transformer", {"heads": 7}, "multiple of heads"),
        ("attention", {"heads": 4, "key_heads": 3}, "multiple of key_heads"),
        ("attention", {"sequence": 4, "queries": 5, "causal": True}, "as many keys as queries"),
    ],
)
def test_bad_settings_are_named(name, settings, message):
    with pytest.raises(FusionvizError, match=message):
        generate(name, settings)
