import os
import subprocess
import sys
from dataclasses import replace
from itertools import combinations
from random import Random

import pytest

import fusionviz
from fusionviz import FusionvizError, Kernel, Schedule
from fusionviz.analysis.replay import groups_after
from fusionviz.formats.contest import read_problem
from fusionviz.formats.graph_file import graph_data, read_graph
from fusionviz.fusers import registry
from fusionviz.generate import generate
from tests.support.contest import random_problem
from tests.support.graphs import OWN_FUSERS, ROOT, assert_runs, brief, worked
from tests.support.random_graphs import random_graph, random_hardware


@pytest.mark.parametrize("seed", range(120))
def test_on_random_graphs_every_schedule_is_valid_fits_replays_and_explains_itself(seed):
    graph, hardware = random_graph(seed, 14), random_hardware(seed)
    if seed % 6 == 0:
        graph = generate("mixed", {"size": 8, "blocks": 3}, seed)
    unfused_fits = fusionviz.evaluate(graph, hardware=hardware).feasible
    for name in OWN_FUSERS:
        fusion = fusionviz.explain(graph, name, hardware=hardware, **brief(name))
        kernels = [kernel.ops for kernel in fusion.schedule.kernels]
        assert_runs(graph, hardware, fusion.schedule)
        assert fusionviz.evaluate(graph, fusion.schedule, hardware=hardware).feasible or not unfused_fits, (
            name
        )
        assert sorted(groups_after(graph, fusion.decisions)) == sorted(kernels), name
        for pair in combinations(graph.op, 2):
            verdict = fusion.why(*pair)
            assert verdict.fused == any(set(pair) <= set(ops) for ops in kernels)
            if pair[0] in graph.op[pair[1]].inputs:
                assert "never tried" not in verdict.reason and "never a pair" not in verdict.reason, (
                    name,
                    pair,
                )


@pytest.mark.parametrize("seed", range(40))
def test_under_the_contests_rules_every_schedule_is_valid_and_fits(seed):
    graph = read_problem(random_problem(seed, 14), "test")
    for name in OWN_FUSERS:
        assert fusionviz.evaluate(graph, fusionviz.fuse(graph, name, **brief(name))).feasible, name


def shuffled(graph, seed):
    """The same graph from a file that lists its ops in another order."""
    data = graph_data(graph)
    Random(seed).shuffle(data["ops"])
    return read_graph(data, "shuffled")


@pytest.mark.parametrize("seed", range(20))
def test_results_do_not_depend_on_the_order_in_the_file(seed):
    graph = random_graph(seed, 12) if seed else generate("transformer", {"layers": 2})
    hardware = replace(
        graph.machine("generic-gpu" if seed else "h100"), max_fusion_depth=8 if seed % 2 else 32
    )
    other = shuffled(graph, seed)
    assert seed or [op.name for op in other.ops] != [op.name for op in graph.ops]
    for name in set(OWN_FUSERS) - {"search"}:
        ours, theirs = (
            {(frozenset(each.ops), frozenset(each.retain)) for each in schedule.kernels}
            for schedule in (fusionviz.fuse(each, name, hardware=hardware) for each in (graph, other))
        )
        assert ours == theirs, name


def test_results_do_not_depend_on_the_process():
    code = """
import fusionviz
from fusionviz.generate import generate
from tests.support.graphs import OWN_FUSERS, brief
from tests.support.random_graphs import random_graph
for graph in [generate("mixed", {"size": 16}, 1), *(random_graph(seed, 14) for seed in range(25))]:
    for name in OWN_FUSERS:
        fusion = fusionviz.explain(graph, name, **brief(name))
        print(fusion.schedule, fusion.decisions)
"""
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", code], cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first == second != b""


@pytest.fixture
def no_own_fusers(monkeypatch):
    monkeypatch.setattr(registry, "registered", {})
    yield
    registry._installed.cache_clear()


def test_a_fuser_added_by_a_call_takes_options_and_joins_the_comparison(no_own_fusers):
    fusionviz.register_fuser(
        "all", lambda graph, _, tile: Schedule([Kernel(tuple(graph.op), tile)]), options={"tile": 128}
    )
    graph = worked("matmul")
    assert fusionviz.compare(graph)["all"].latency == 248_144
    assert fusionviz.compare(graph, options={"all": {"tile": "32"}})["all"].latency == 839_120


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda graph, hardware: 1 / 0, "it raised ZeroDivisionError"),
        (lambda graph, hardware: None, "it returned NoneType"),
        (lambda graph, hardware: Schedule([Kernel(("h",))]), "no kernel computes 's', 'y'"),
    ],
)
def test_a_faulty_fuser_is_named(no_own_fusers, function, message):
    fusionviz.register_fuser("mine", function)
    with pytest.raises(FusionvizError, match=f"fuser 'mine': {message}"):
        fusionviz.fuse(worked("matmul"), "mine")
    with pytest.warns(match=message):
        assert list(fusionviz.compare(worked("matmul"))) == list(OWN_FUSERS)


def test_a_fuser_comes_from_an_entry_point(no_own_fusers, tmp_path, monkeypatch, run):
    (tmp_path / "my_fuser.py").write_text(
        "from fusionviz import Kernel, Schedule\n"
        "def fuse(graph, hardware): return Schedule([Kernel(tuple(graph.op), 32)])\n"
    )
    (folder := tmp_path / "my_fuser-1.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: my_fuser\nVersion: 1\n")
    (folder / "entry_points.txt").write_text("[fusionviz.fusers]\nmine = my_fuser:fuse\n")
    monkeypatch.syspath_prepend(tmp_path)
    registry._installed.cache_clear()
    result = run("fuse", ROOT / "examples/worked/matmul/graph.json", "--fuser", "mine", "--json")
    assert result.json["latency"] == 839_120


def test_options_reach_a_fuser_named_in_another_letter_case():
    costs = fusionviz.compare(worked("matmul"), options={"Stream": {"max_fusion_ops": 1}})
    assert len(costs["stream"].kernels) == 3
