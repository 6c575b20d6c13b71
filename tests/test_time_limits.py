"""Work stays in bounds. The tests count pricings or steer the clock, so the machine's speed plays no part."""

import threading
from itertools import count

import highspy
import pytest

import fusionviz
from fusionviz import Kernel, Schedule
from fusionviz.analysis.comparison import run_fuser
from fusionviz.cost import tiles
from fusionviz.cost.model import TileModel
from fusionviz.fusers import fuser
from fusionviz.fusers.fuser import Context, Fuser, Fusion
from fusionviz.generate import generate
from tests.support.graphs import OWN_FUSERS, WORKED, graph_of

RULE_BASED = [name for name in OWN_FUSERS if name not in ("search", "unfused", "eager")]


def wide_concat(width):
    names = [f"o{at}" for at in range(width)]
    return graph_of({"x": (8, 8)}, *(f"{name} relu x" for name in names), f"y concat {' '.join(names)}")


def test_xla_prices_a_wide_concat_no_more_often_when_it_is_wider(monkeypatch):
    priced, price = [], TileModel._price_tiled

    def counted(model, kernel, *rest):
        priced[-1] += len(kernel.body.tensors) > 10
        return price(model, kernel, *rest)

    monkeypatch.setattr(TileModel, "_price_tiled", counted)
    for width in (40, 120):
        priced.append(0)
        schedule = fusionviz.fuse(wide_concat(width), "xla")
        assert max(len(kernel.ops) for kernel in schedule.kernels) == 32  # The device's fusion depth.
    assert 0 < priced[1] <= priced[0] < 100


@pytest.mark.parametrize("hardware", ["generic-gpu", "h100"])
def test_a_tile_over_sixteen_axes_is_chosen_in_few_passes(monkeypatch, hardware):
    passes, traffic = count(), tiles.Traffic
    monkeypatch.setattr(tiles, "Traffic", lambda *given: next(passes) * 0 or traffic(*given))
    graph = graph_of({"x": (6,) * 16}, "t transpose x", "y add t x")
    assert fusionviz.evaluate(graph, Schedule([Kernel(("t", "y"))]), hardware=hardware).feasible
    assert next(passes) < 1000


@pytest.mark.parametrize("name", RULE_BASED)
@pytest.mark.parametrize("how", ["limit", "stop"])
def test_a_fuser_that_is_cut_short_keeps_the_kernels_that_it_has(monkeypatch, name, how):
    graph, ticks = generate("transformer", {"layers": 6}), count()
    model = TileModel(graph, graph.hardware)
    whole = run_fuser(model, name)
    if how == "limit":
        monkeypatch.setattr(fuser, "perf_counter", lambda: next(ticks))  # A second passes at each look.
    context = Context(time_limit=8) if how == "limit" else Context(is_stopped=lambda: next(ticks) > 8)
    early = run_fuser(model, name, context=context)
    assert len(whole.schedule.kernels) < len(early.schedule.kernels) <= len(graph.ops)
    assert (whole.warnings, "time limit" in early.warnings[0]) == ((), True)


def test_the_baseline_is_never_cut_short():
    graph = generate("transformer")
    model = TileModel(graph, graph.hardware)
    stopped = run_fuser(model, "eager", context=Context(is_stopped=lambda: True))
    assert (stopped.schedule, stopped.warnings) == (run_fuser(model, "eager").schedule, ())


def test_the_command_lines_limit_reaches_every_fuser(monkeypatch, run):
    ticks = count(step=100)
    monkeypatch.setattr(fuser, "perf_counter", lambda: next(ticks))
    result = run("compare", WORKED / "skip/graph.json", "--time-limit", 3, "--json")
    assert {result.json["schedules"][name]["kernel_count"] for name in RULE_BASED} == {4}
    assert "xla: it reached the time limit" in result.err
    assert "time limit" not in run("fuse", WORKED / "skip/graph.json", "--fuser", "xla").err


def test_a_users_fuser_that_never_ends_is_abandoned():
    graph, never = wide_concat(2), threading.Event()
    stuck = Fuser(lambda model: never.wait() and Fusion(Schedule(())), "", is_foreign=True)
    with pytest.raises(fusionviz.FusionvizError, match="no result"):
        stuck.run(TileModel(graph, graph.machine()), context=Context(is_stopped=lambda: True))
    never.set()


def test_the_search_leaves_no_scheduler_of_highs_in_its_thread(monkeypatch):
    solved, solve = [], highspy.Highs.run
    monkeypatch.setattr(highspy.Highs, "run", lambda solver: solved.append(solve(solver)))
    fusionviz.fuse(
        generate("transformer", {"layers": 1}), "search", iterations=3000, progress=lambda *_: bool(solved)
    )
    assert solved and highspy.Highs.getThreadSchedulerNumThreads() == 0
