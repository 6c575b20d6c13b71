from dataclasses import replace

import pytest

import fusionviz
from fusionviz import Kernel, Schedule
from fusionviz.analysis.comparison import price_entry
from fusionviz.analysis.scopes import Scopes
from fusionviz.analysis.suggestions import refined_advice, suggest
from fusionviz.analysis.suggestions.candidates import candidate_edits
from fusionviz.analysis.suggestions.ranking import _Ranking
from fusionviz.analysis.suggestions.titles import OpNames
from fusionviz.cost.rules import cost_model
from fusionviz.generate import generate
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.schedule import one_op_per_kernel
from fusionviz.workspace.gallery import EXAMPLES
from tests.support.graphs import WORKED, assert_runs, graph_of
from tests.support.models import MINILM_DIMS, minilm
from tests.support.random_graphs import random_gpu, random_graph, random_hardware, random_schedule

# The tensors that pass have 400, 100 and 20 bytes, and nothing is large enough to matter but traffic.
FUNNEL = graph_of(
    {"x": (20, 20)},
    "a relu x",
    "b matmul a u",
    "c matmul b v",
    "d relu c",
    weights={"u": (20, 5), "v": (5, 1)},
)
HARDWARE = Hardware(10_000, 1, 7, 8, 10**6, 10**6)


def advice_for(*kernels, hardware=HARDWARE, **options):
    model = cost_model(FUNNEL, hardware)
    return suggest(model, price_entry(model, Schedule(kernels)), **options)


def unfused(graph, hardware=None):
    model = cost_model(graph, graph.machine(hardware))
    return model, price_entry(model, one_op_per_kernel(graph))


def test_steps_that_share_no_kernel_with_their_savings():
    advice = advice_for(*(Kernel((name,)) for name in "abcd"))
    # A merge saves a store, a load and a launch. Merging the matmuls would save 207, but overlaps this step.
    first, second = advice.suggestions
    assert (first.title, first.ops, first.saving) == ("Fuse ReLU into the next matmul", ("a", "b"), 807)
    assert (second.title, second.ops, second.saving) == ("Fuse ReLU into its matmul", ("c", "d"), 47)
    assert advice.tried == advice.possible


def test_a_kernel_that_is_too_large_is_cut_in_two_and_keeps_its_epilogues():
    small = Hardware(60, 1, 7, 8, 10**6, 10**6)
    best = advice_for(Kernel(tuple("abcd")), hardware=small).suggestions[0]
    assert best.title == "Split the matmul's kernel before a later matmul"
    assert [kernel.ops for kernel in best.schedule.kernels] == [("a", "b"), ("c", "d")]


def test_a_step_that_is_not_allowed_gives_way_to_the_next_best():
    advice = advice_for(*(Kernel((name,)) for name in "abcd"), allows=lambda each: len(each.kernels) == 4)
    # Retaining saves a store and a load, but no launch.
    assert [(each.title, each.saving) for each in advice.suggestions] == [
        ("Retain the ReLU's result for the matmul", 800),
        ("Retain the matmul's result for the ReLU", 40),
    ]


def test_the_first_look_at_minilm_names_what_an_engineer_would_fuse():
    graph = fusionviz.load(minilm(), dims=MINILM_DIMS)
    model, entry = unfused(graph, "generic-gpu")
    steps = {each.title: each for each in suggest(model, entry, scopes=Scopes(graph)).suggestions}
    gelu, attention = steps["Fuse bias and GELU into their matmul"], steps["Fuse attention"]
    assert (gelu.where, gelu.repeats) == ("layer.*/intermediate", 6)
    assert (attention.where, attention.repeats) == ("attention/self", 6)
    changed = [name for each in steps.values() for name in each.ops]
    assert len(steps) == 4 and len(changed) == len(set(changed))


@pytest.mark.parametrize("everywhere", [False, True])
@pytest.mark.parametrize("seed", range(25))
def test_the_stated_saving_is_the_gain_of_applying_the_step(seed, everywhere):
    graph = random_graph(seed) if seed % 3 else generate("residual", {"blocks": 3, "size": 32 + seed})
    hardware = random_hardware(seed) if seed % 3 else graph.hardware
    model, start = cost_model(graph, hardware), random_schedule(graph, hardware, seed)
    before = fusionviz.evaluate(graph, start, hardware=hardware)
    scopes = Scopes(graph) if everywhere else None
    for step in suggest(model, price_entry(model, start), scopes=scopes).suggestions:
        assert_runs(graph, hardware, step.schedule)
        after = fusionviz.evaluate(graph, step.schedule, hardware=hardware)
        assert step.saving == before.latency - after.latency
        assert step.saving > 0 or not before.feasible
        assert everywhere or step.repeats == 1


@pytest.mark.parametrize("seed", range(40))
def test_a_retention_that_is_priced_alone_gains_what_it_gains_in_the_whole_schedule(seed):
    graph, hardware = random_graph(seed, 10), (random_gpu if seed % 2 else random_hardware)(seed)
    model = cost_model(graph, hardware)
    entry = price_entry(
        model, random_schedule(graph, hardware, seed) if seed % 3 else one_op_per_kernel(graph)
    )
    candidates = candidate_edits(model, entry, OpNames(graph))
    ranking = _Ranking(model, entry, candidates, None, None)
    for candidate in (each for each in candidates if each.retained):
        ranking.price(candidate)
        saving = entry.cost.latency - model.price(candidate.make()).latency
        assert candidate.gain.cycles == pytest.approx(saving, abs=1e-6 * entry.cost.latency)


def test_repeated_layers_add_no_candidates_and_multiply_the_saving():
    def first_step(layers):
        graph = generate("mlp", {"layers": layers})
        advice = suggest(*unfused(graph), scopes=Scopes(graph))
        return advice.possible, advice.suggestions[0]

    (few_candidates, few), (many_candidates, many) = first_step(6), first_step(60)
    assert few_candidates == many_candidates
    assert (many.repeats, many.saving) == (10 * few.repeats, pytest.approx(10 * few.saving))


def test_following_the_top_step_gets_near_the_best_rule_based_fuser():
    graph = generate("transformer", {"layers": 3, "sequence": 32, "hidden": 64, "heads": 2})
    hardware = replace(graph.hardware, max_fusion_depth=8)
    (model, entry), scopes = unfused(graph, hardware), Scopes(graph)
    while steps := suggest(model, entry, scopes=scopes).suggestions:
        entry = price_entry(model, steps[0].schedule)
    rivals = [
        fusionviz.fuse(graph, name, hardware=hardware) for name in ("patterns", "tvm", "xla", "inductor")
    ]
    assert entry.cost.latency <= min(model.price(each).latency for each in rivals)
    assert entry.cost.latency <= 15_405  # This is what `greedy` gives if it walks the ops as they are listed.


def test_partial_advice_says_so_and_ends_as_the_advice_without_a_clock():
    graph = generate("transformer", {"layers": 2, "sequence": 32, "hidden": 64, "heads": 2})
    *partial, last = refined_advice(*unfused(graph), 0, scopes=Scopes(graph))
    assert partial and not any(each.is_complete for each in partial)
    assert [each.tried for each in partial] == sorted({each.tried for each in partial})
    complete = suggest(*unfused(graph), scopes=Scopes(graph))
    assert last.is_complete and last.suggestions
    assert [(each.title, each.saving, each.schedule) for each in last.suggestions] == [
        (each.title, each.saving, each.schedule) for each in complete.suggestions
    ]


def test_the_steps_of_llama_have_an_engineers_titles():
    graph = fusionviz.load(EXAMPLES / "language-models/llama-3-8b.json")
    model, entry = unfused(graph)
    advice = suggest(model, entry, scopes=Scopes(graph))
    titles = [each.title for each in advice.suggestions]
    assert all(each.repeats % 32 == 0 for each in advice.suggestions)
    assert [advice.overlaps(at) for at in range(4)] == [title == "Fuse attention" for title in titles]
    assert titles[0].startswith("Fuse rotary embedding") and "Fuse attention" in titles[:3]
    for candidate in candidate_edits(model, entry, OpNames(graph)):
        ops = [name for index in candidate.places[0] for name in entry.schedule.kernels[index].ops]
        assert "residual" not in candidate.title or any(name.endswith("/residual") for name in ops)


def test_the_command_lists_the_steps_and_saves_the_best(run, tmp_path):
    graph, spill = WORKED / "skip/graph.json", WORKED / "skip/spill.schedule.json"
    found = run("suggest", graph, spill, "--json", "-o", tmp_path / "best.json").json
    savings = [step["saving"] for step in found["steps"]]
    assert found["complete"] and savings == sorted(savings, reverse=True)
    # The worked example's schedule takes 169,840 cycles.
    assert run("evaluate", graph, tmp_path / "best.json", "--json").json["latency"] == 169_840 - savings[0]
    assert found["steps"][0]["ops"] and found["steps"][0]["title"] in run("suggest", graph, spill).out
    assert "a better step may be missing" in run("suggest", graph, "--time-limit", "1e-9").out
    assert not run("suggest", graph, "--time-limit", "1e-9", "--json").json["complete"]


def test_a_watcher_stops_the_work():
    def stop():
        raise InterruptedError

    model, entry = unfused(FUNNEL)
    with model.watched(stop), pytest.raises(InterruptedError):
        suggest(model, entry)


def test_a_locked_kernel_is_left_alone():
    advice = advice_for(Kernel(("a",), locked=True), *(Kernel((name,)) for name in "bcd"))
    assert advice.suggestions
    assert all(Kernel(("a",), locked=True) in each.schedule.kernels for each in advice.suggestions)


def test_an_edit_that_makes_it_fit_comes_first_and_the_best_schedule_gets_none():
    assert advice_for(Kernel(tuple("abcd"))).suggestions == ()
    tight = Hardware(300, 1, 7, 8, 10**6, 10**6)
    advice = advice_for(Kernel(("a",), 20), Kernel(tuple("bcd")), hardware=tight)
    assert advice.suggestions[0].cost.feasible
