"""What the search finds on `h100`. It is limited by iterations, so no test depends on the clock."""

from math import inf

import pytest

import fusionviz
from fusionviz.analysis.comparison import price_entry
from fusionviz.analysis.suggestions import suggest
from fusionviz.cost.rules import cost_model
from fusionviz.cost.tiles import TileChooser
from fusionviz.fusers.agglomeration import Agglomeration
from fusionviz.fusers.fuser import Context
from fusionviz.fusers.registry import BUILT_IN
from fusionviz.generate import generate
from fusionviz.ir.schedule import one_op_per_kernel
from tests.support.gpu_cases import SIZES
from tests.support.graphs import OWN_FUSERS, assert_runs, brief
from tests.support.llama import LLAMA_3_8B, attention_kernels, llama
from tests.support.random_graphs import random_gpu, random_graph


def on_h100(graph):
    return cost_model(graph, graph.machine("h100"))


def first_schedule(model):
    return min(map(model.price, Agglomeration(model).usual_merges()), key=lambda cost: cost.latency)


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [(kind, each) for kind, sizes in SIZES.items() for each in sizes[:2]],
    ids=lambda each: getattr(each, "__name__", str(each)),
)
def test_a_case_is_between_the_data_sheet_and_a_competent_kernel(kind, sizes, tmp_path):
    case = kind(*sizes)
    graph, cost = case.searched(tmp_path, iterations=1)
    assert (cost.feasible, graph.opaque_ops) == (True, ())
    assert case.least <= cost.seconds * 1e6 <= case.most


@pytest.mark.parametrize(("tokens", "cached"), [(4096, 0), (1, 8192)], ids=["prefill", "decode"])
def test_attention_as_the_exporter_spells_it_is_one_kernel_in_every_layer(tokens, cached):
    graph = llama(3, tokens, cached, **LLAMA_3_8B)
    cost = first_schedule(on_h100(graph))
    assert cost.feasible
    assert len(attention_kernels(graph, cost)) == 3
    if cached:
        once = sum(tensor.nbytes for tensor in graph.inputs) / 3.35e12
        assert once < cost.seconds < 1.4 * once


def test_more_layers_get_the_same_kernels_and_need_no_more_tiles_chosen(monkeypatch):
    chosen, choose = [], TileChooser.choose

    def counted(chooser, *arguments):
        chosen[-1] += 1
        return choose(chooser, *arguments)

    monkeypatch.setattr(TileChooser, "choose", counted)
    latencies = []
    for layers in (3, 4, 12):
        chosen.append(0)
        settings = {"layers": layers, "hidden": 2048, "heads": 16, "sequence": 4096, "dtype": "float16"}
        latencies.append(first_schedule(on_h100(generate("transformer", settings))).latency)
    assert latencies[2] - latencies[1] == pytest.approx(8 * (latencies[1] - latencies[0]), rel=0.001)
    assert 0 < chosen[2] <= chosen[0]


@pytest.mark.parametrize("seed", range(8))
def test_every_merged_schedule_runs_and_the_search_beats_every_fuser(seed):
    graph, hardware = random_graph(seed, 7), random_gpu(seed)
    model = cost_model(graph, hardware)
    merging = Agglomeration(model)
    for schedule in (*merging.usual_merges(), *merging.further_merges()):
        assert_runs(graph, hardware, schedule)
    fusions = {name: BUILT_IN[name].run(model, brief(name)) for name in OWN_FUSERS}
    ranks = {name: price_entry(model, fusion.schedule).candidate.rank[:2] for name, fusion in fusions.items()}
    assert ranks["search"] == min(ranks.values())


def test_a_result_that_is_handed_over_counts_however_short_the_limit():
    graph = generate("attention", {"sequence": 4096, "dtype": "float16"})
    model = on_h100(graph)
    rival = price_entry(model, fusionviz.fuse(graph, "patterns", hardware="h100"))
    fusion = BUILT_IN["search"].run(model, {"time_limit": 0.001}, Context(rivals=[rival.candidate]))
    assert model.price(fusion.schedule).latency <= rival.cost.latency


@pytest.mark.parametrize("shape", [{"causal": True}, {"queries": 1}], ids=["prefill", "decode"])
def test_the_advice_is_to_fuse_attention_and_never_to_cut_it(shape):
    sizes = {"sequence": 8192, "heads": 32, "key_heads": 8, "head_size": 128, "dtype": "float16"}
    model = on_h100(generate("attention", sizes | shape))
    entry = price_entry(model, one_op_per_kernel(model.graph))
    for _ in range(2):
        if steps := suggest(model, entry, inf).suggestions:
            entry = price_entry(model, steps[0].schedule)
    assert len(attention_kernels(model.graph, entry.cost)) == 1
    assert suggest(model, entry, inf).suggestions == ()
