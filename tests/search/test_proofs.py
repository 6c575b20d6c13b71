"""The exact search and the lower bound, against schedules that were found in other ways."""

from dataclasses import replace
from math import inf

import pytest

import fusionviz
from fusionviz import Hardware
from fusionviz.cost.rules import cost_model
from fusionviz.formats.contest import read_problem
from fusionviz.generate import generate
from fusionviz.search.bound import lower_bound
from fusionviz.search.budget import Budget
from fusionviz.search.exact import Proof
from fusionviz.search.pricer import Pricer
from fusionviz.search.schedules import write_schedule
from fusionviz.search.space import Space
from tests.support.brute_force import least_latency
from tests.support.contest import random_problem
from tests.support.graphs import WORKED, graph_of
from tests.support.random_graphs import random_graph, random_hardware


def proved_alone(graph, hardware):
    """With no schedule to start from, so that the proof itself must find the best."""
    space, budget, latency = Space(model := cost_model(graph, hardware)), Budget(), inf
    proof = Proof(space, Pricer(space, budget), budget)
    while stages := proof.better_than(latency, inf):
        cost = model.price(write_schedule(space, stages))
        assert cost.feasible
        latency = cost.latency
    return latency


def assert_as_good_as_brute_force(graph, hardware, copies):
    least = least_latency(graph, hardware, copies)
    fusion = fusionviz.explain(graph, "search", hardware=hardware, iterations=10**7)
    cost = fusionviz.evaluate(graph, fusion.schedule, hardware=hardware)
    assert fusion.optimal == cost.feasible
    assert (cost.latency if cost.feasible else inf) <= least * (1 + 1e-9)
    assert proved_alone(graph, hardware) <= least * (1 + 1e-9)
    assert lower_bound(cost_model(graph, hardware)) <= fusion.lower_bound * (1 + 1e-9) <= least * (1 + 2e-9)


@pytest.mark.parametrize("seed", range(24))
def test_graphs_of_up_to_four_ops_with_recomputation(seed):
    capacity, depth = (100, 300, 600, 3000, 200)[seed % 5], 1 + seed % 3
    hardware = replace(random_hardware(seed), fast_mem_capacity=capacity, max_fusion_depth=depth)
    assert_as_good_as_brute_force(random_graph(seed, 4), hardware, copies=1)


@pytest.mark.parametrize(("seed", "count"), [(seed, 3 + seed % 2) for seed in range(16)] + [(3, 6), (6, 7)])
def test_contest_problems(seed, count):
    graph = read_problem(random_problem(seed, count), "test")
    assert_as_good_as_brute_force(graph, replace(graph.hardware, max_fusion_depth=3), copies=int(count < 5))


@pytest.mark.parametrize(
    "ops",
    [
        ("a gelu x", "b matmul a w", "c relu b", "d matmul c w", "e softmax d", "f add e a", "g mul f x"),
        ("a relu x", "b matmul a w", "c tanh a", "d add b c", "e layernorm d", "f matmul e w", "g add f d"),
    ],
)
def test_graphs_of_seven_ops_with_skips_in_tight_memory(ops):
    graph = graph_of({"x": (16, 16)}, *ops, weights={"w": (16, 16)})
    assert_as_good_as_brute_force(graph, Hardware(450, 1, 40, 3, 32, 8), copies=0)


@pytest.mark.parametrize("template", ["long-skip", "residual", "diamond", "multi-skip", "bottleneck"])
def test_templates_of_up_to_twelve_ops_are_proved(template):
    graph = generate(template)
    assert len(graph.ops) <= 12
    assert fusionviz.explain(graph, "search", iterations=100_000).optimal


@pytest.mark.parametrize("folder", sorted(WORKED.iterdir()), ids=lambda folder: folder.name)
def test_no_worked_schedule_beats_the_proved_optimum(folder):
    graph = fusionviz.load(folder / "graph.json")
    fusion = fusionviz.explain(graph, "search", iterations=100_000)
    costs = [
        fusionviz.evaluate(graph, fusionviz.load_schedule(path, graph))
        for path in folder.glob("*.schedule.json")
    ]
    assert fusion.optimal
    assert fusion.lower_bound <= min(cost.latency for cost in costs if cost.feasible) * (1 + 1e-9)
