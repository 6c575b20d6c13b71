import json
import os
import signal
from dataclasses import replace
from itertools import count
from threading import Event
from time import sleep

import pytest

import fusionviz
from fusionviz import Hardware, Kernel, Schedule
from fusionviz.analysis.comparison import price_entry
from fusionviz.analysis.suggestions import suggest
from fusionviz.cli import progress as progress_module
from fusionviz.cost.rules import cost_model
from fusionviz.fusers import registry
from fusionviz.fusers.fuser import Context
from fusionviz.generate import generate
from fusionviz.search import budget
from fusionviz.workspace.fuser_runs import FuserRuns
from tests.support.contest import contest_graph
from tests.support.graphs import OWN_FUSERS, WORKED, graph_of
from tests.support.random_graphs import random_graph, random_hardware, random_schedule

MIXED = generate("mixed", {"size": 64}, 1)


def latency(graph, schedule, hardware=None):
    cost = fusionviz.evaluate(graph, schedule, hardware=hardware)
    return cost.latency if cost.feasible else float("inf")


@pytest.mark.parametrize("seed", range(25))
def test_it_is_never_worse_than_its_start_or_another_fuser(seed):
    graph, hardware = random_graph(seed, 12), random_hardware(seed)
    start = random_schedule(graph, hardware, seed)
    found = latency(
        graph, fusionviz.fuse(graph, "search", hardware=hardware, start=start, iterations=60), hardware
    )
    others = [fusionviz.fuse(graph, name, hardware=hardware) for name in OWN_FUSERS if name != "search"]
    assert found <= min(latency(graph, schedule, hardware) for schedule in (start, *others))


def test_a_seed_and_iterations_give_one_result_whatever_the_clock_does(monkeypatch):
    first = fusionviz.explain(MIXED, "search", seed=3, iterations=1500)
    monkeypatch.setattr(budget, "perf_counter", count(step=10.0).__next__)
    second = fusionviz.explain(MIXED, "search", seed=3, iterations=1500)
    assert (second.schedule, second.statistics["ended_by"]) == (first.schedule, "iterations")


def test_the_time_limit_ends_it_with_its_best_so_far(monkeypatch):
    clock = count(step=0.001)
    monkeypatch.setattr(budget, "perf_counter", clock.__next__)
    fusion = fusionviz.explain(MIXED, "search", time_limit=2)
    assert fusion.statistics["ended_by"] == "time limit"
    assert 1.8 <= next(clock) < 2.01
    assert fusion.lower_bound <= latency(MIXED, fusion.schedule) < latency(MIXED, fusionviz.fuse(MIXED))


def test_progress_is_reported_and_can_stop_it():
    seen, greedy = [], latency(MIXED, fusionviz.fuse(MIXED))

    def progress(share, best):
        seen.append((share, best))
        return best < greedy

    fusion = fusionviz.explain(MIXED, "search", time_limit=600, progress=progress)
    assert fusion.statistics["ended_by"] == "request"
    assert latency(MIXED, fusion.schedule) <= seen[-1][1] * (1 + 1e-9)
    assert [share for share, _ in seen] == sorted(share for share, _ in seen)


@pytest.mark.skipif(os.name != "posix", reason="sends itself SIGINT")
def test_ctrl_c_prints_the_best_so_far(run, tmp_path, monkeypatch):
    fusionviz.save(MIXED, tmp_path / "graph.json")
    monkeypatch.setattr(progress_module, "_draw", lambda text: text and signal.raise_signal(signal.SIGINT))
    usual = signal.getsignal(signal.SIGINT)
    result = run(
        "fuse", tmp_path / "graph.json", "--fuser", "search", "--time-limit", 600, "--statistics", "--json"
    )
    assert (result.status, result.json["statistics"]["ended_by"], result.json["optimal"]) == (
        0,
        "request",
        False,
    )
    assert signal.getsignal(signal.SIGINT) is usual


def test_locked_kernels_stay_as_they_are(run, tmp_path):
    graph = generate("long-skip")
    first, second, third, *rest = graph.op
    locked = Kernel((second, third), 32, None, (third,), name="mine", locked=True)
    start = Schedule([Kernel((first,)), locked, *(Kernel((name,)) for name in rest)])
    fusionviz.save(graph, tmp_path / "graph.json")
    fusionviz.save(start, tmp_path / "start.json", graph=graph)
    flags = (
        "--start",
        tmp_path / "start.json",
        "--option",
        "iterations=3000",
        "-o",
        tmp_path / "out.json",
        "--json",
    )
    result = run("fuse", tmp_path / "graph.json", "--fuser", "search", *flags)
    assert locked in fusionviz.load_schedule(tmp_path / "out.json", graph).kernels
    assert result.json["latency"] < latency(graph, start) / 2
    assert result.json["lower_bound"] < result.json["latency"]
    assert not result.json["optimal"]


def test_when_nothing_fits_it_names_the_op_and_the_memory_that_would_do(run, tmp_path):
    graph = graph_of({"x": (4, 100)}, "a relu x", "s softmax a", "y relu s")
    hardware = Hardware(60, 1, 10, 8)
    fusionviz.save(replace(graph, hardware=hardware), tmp_path / "graph.json")
    result = run("fuse", tmp_path / "graph.json", "--fuser", "search", "--json")
    assert (result.status, result.json["feasible"], result.json["optimal"]) == (1, False, False)
    # A softmax holds one row of its input and one of its result.
    assert "no schedule fits: op 's' (softmax) cannot fit in 60 bytes" in result.err
    assert "is 200 bytes" in result.err
    for capacity in (199, 200):
        machine = replace(hardware, fast_mem_capacity=capacity)
        schedule = fusionviz.fuse(graph, "search", hardware=machine)
        assert fusionviz.evaluate(graph, schedule, hardware=machine).feasible == (capacity == 200)


def test_it_finds_the_fusion_that_alone_makes_an_op_fit():
    graph = graph_of({"x": (4, 100)}, "s softmax x", "y matmul s v", weights={"v": (100, 4)})
    hardware = Hardware(60, 1, 10, 8)
    assert not fusionviz.evaluate(graph, hardware=hardware).feasible
    assert latency(graph, fusionviz.fuse(graph, "search", hardware=hardware), hardware) < float("inf")


def test_a_gain_in_one_layer_is_carried_to_all():
    few, many = (generate("bottleneck", {"blocks": blocks, "size": 64}) for blocks in (4, 64))
    gains = [
        latency(graph, fusionviz.fuse(graph, "greedy"))
        / latency(graph, fusionviz.fuse(graph, "search", iterations=4000))
        for graph in (few, many)
    ]
    assert gains[1] > 0.9 * gains[0] > 1


def test_a_users_fuser_is_a_rival_even_if_it_calls_the_search_or_never_ends(monkeypatch):
    monkeypatch.setattr(registry, "registered", {})
    best = fusionviz.fuse(MIXED, "search", iterations=3000)
    fusionviz.register_fuser(
        "nested", lambda graph, _: fusionviz.fuse(graph, "search", iterations=1) and best
    )
    assert latency(MIXED, fusionviz.fuse(MIXED, "search", iterations=1)) == latency(MIXED, best)
    runs = FuserRuns(cost_model(MIXED, MIXED.hardware))
    runs.start(options := {"search": {"iterations": 1}})
    while runs.pending(options):
        sleep(0.01)
    assert runs.finished(options)["search"].cost.latency == latency(MIXED, best)

    may_end = Event()
    fusionviz.register_fuser("stuck", lambda graph, _: may_end.wait(60))
    assert fusionviz.explain(MIXED, "search", time_limit=0.5).statistics["ended_by"] == "time limit"
    may_end.set()


def test_the_command_reports_the_bound_and_saves_what_it_priced(run, tmp_path):
    graph = WORKED / "skip" / "graph.json"
    result = run("fuse", graph, "--fuser", "search", "-o", tmp_path / "best.json", "--json")
    expected = json.loads((WORKED / "skip" / "one-kernel.expected.json").read_text())["latency"]
    assert (result.json["optimal"], result.json["gap"]) == (True, 0)
    assert result.json["lower_bound"] == result.json["latency"] == pytest.approx(expected)
    assert run("evaluate", graph, tmp_path / "best.json", "--json").json["latency"] == result.json["latency"]
    assert "Proved optimal." in run("fuse", graph, "--fuser", "search").out
    assert run("fuse", graph, "--fuser", "tvm", "--start", tmp_path / "best.json").status == 2


@pytest.mark.parametrize("seed", range(30))
def test_a_locked_kernel_is_neither_rewritten_nor_copied(seed):
    graph, hardware = random_graph(seed, 8), random_hardware(seed)
    kernels = list(random_schedule(graph, hardware, seed).kernels)
    locked = kernels[len(kernels) // 2] = replace(kernels[len(kernels) // 2], locked=True)
    found = fusionviz.fuse(graph, "search", hardware=hardware, start=Schedule(kernels), iterations=500)
    assert locked in found.kernels
    for op in locked.ops:
        assert sum(op in each.ops for each in found.kernels) <= sum(op in each.ops for each in kernels)


def test_a_branch_that_ends_in_an_unused_reshape_keeps_its_source():
    ops = "a relu x", "b exp a", "c relu b", "d exp c", "e relu a", ("r reshape e", {"shape": [64]})
    graph = graph_of({"x": (8, 8)}, *ops, outputs=["d"])
    for seed in range(5):
        schedule = fusionviz.fuse(
            graph, "search", hardware=Hardware(64, 1, 10, 2), seed=seed, iterations=3000
        )
        assert {op for kernel in schedule.kernels for op in kernel.ops} == set(graph.op)


def test_a_start_that_retains_an_ephemeral_is_searched_from_or_else_named():
    graph = contest_graph([(128, 128)], *(("P", 1, source) for source in (0, 1, 1, 3, 4)))
    first, rest = Kernel(("0", "1"), retain=("0",)), [Kernel(("2",)), Kernel(("3",)), Kernel(("4",))]
    start = Schedule([replace(first, locked=True), *rest])
    alone = registry.find_fuser("search").run(
        cost_model(graph, graph.hardware), {}, Context(start, rivals=[])
    )
    assert "nothing was tried" in alone.warnings[0]
    assert latency(graph, fusionviz.fuse(graph, "search", start=start)) == pytest.approx(3 * 128 * 128 / 10)
    found = fusionviz.fuse(graph, "search", start=Schedule([first, *rest]), iterations=500)
    assert latency(graph, found) == pytest.approx(3 * 128 * 128 / 10)


def test_a_locked_kernel_keeps_the_tile_that_was_chosen_for_it():
    """Retaining "a" across the matmul pays, but would leave room only for a smaller automatic tile."""
    graph = graph_of(
        {"x": (32, 32), "z": (32, 32)}, "a exp x", "h matmul z w", "y add a h", weights={"w": (32, 32)}
    )
    hardware = Hardware(3200, 1, 0, 1, 10**6, 10**6)
    start = Schedule([Kernel(("a",)), Kernel(("h",), locked=True), Kernel(("y",))])

    def tile_of_h(schedule):
        kernels = fusionviz.evaluate(graph, schedule, hardware=hardware).kernels
        return next((each.tile, each.depth) for each in kernels if each.ops == ("h",))

    assert tile_of_h(start.with_kernel(0, Kernel(("a",), retain=("a",)))) != tile_of_h(start)
    assert tile_of_h(
        fusionviz.fuse(graph, "search", hardware=hardware, start=start, iterations=500)
    ) == tile_of_h(start)
    model = cost_model(graph, hardware)
    for step in suggest(model, price_entry(model, start), 60).suggestions:
        assert tile_of_h(step.schedule) == tile_of_h(start)


@pytest.mark.parametrize("seed", range(20))
def test_no_locked_kernel_is_retiled(seed):
    graph, hardware = random_graph(seed, 8), random_hardware(seed)
    start = Schedule(Kernel((name,), locked=at % 3 == 1) for at, name in enumerate(graph.op))
    found = fusionviz.fuse(graph, "search", hardware=hardware, start=start, iterations=300)

    def locked_tiles(schedule):
        pairs = zip(
            schedule.kernels, fusionviz.evaluate(graph, schedule, hardware=hardware).kernels, strict=True
        )
        return {kernel.ops: (cost.tile, cost.depth) for kernel, cost in pairs if kernel.locked}

    assert locked_tiles(found) == locked_tiles(start)


def test_with_a_lock_the_other_fusers_still_schedule_the_rest():
    graph = generate("conv-block", {"blocks": 6, "image": 8, "channels": 8})
    best = fusionviz.fuse(graph, "tvm")
    locked = replace(best.kernels[2], locked=True)
    start = Schedule(
        locked if name == locked.ops[-1] else Kernel((name,))
        for name in graph.op
        if name not in locked.ops[:-1]
    )
    found = fusionviz.fuse(graph, "search", start=start, iterations=1)
    assert locked in found.kernels
    assert latency(graph, found) <= latency(graph, best) < latency(graph, start)
