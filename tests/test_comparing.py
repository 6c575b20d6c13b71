from threading import Event
from time import sleep

import pytest

import fusionviz
from fusionviz import Kernel, Project, Schedule, edits
from fusionviz.analysis.comparison import price_entry
from fusionviz.analysis.difference import differences
from fusionviz.cost.model import TileModel
from fusionviz.fusers import registry
from fusionviz.workspace.fuser_runs import FuserRuns
from tests.support.graphs import OWN_FUSERS, UNIT, WORKED, assert_runs, graph_of, groups, worked
from tests.support.random_graphs import random_graph, random_hardware, random_schedule


def test_the_gap_is_attributed_largest_first():
    graph = worked("skip")
    model = TileModel(graph, graph.hardware)
    spill, retain, early = (
        price_entry(model, fusionviz.load_schedule(WORKED / "skip" / f"{name}.schedule.json", graph))
        for name in ("spill", "retain", "release-early")
    )
    expected = [
        (("h",), 32_768, "retention"),
        (("a",), 16_384, "retention"),
        (("n", "y"), 16_384, "retention"),
    ]
    assert [(part.ops, part.gap, part.cause) for part in differences(spill, retain)] == expected
    assert [part.ops for part in differences(early, retain)] == [("a",), ("n", "y")]
    assert (spill.reloads, retain.reloads) == (3, 1)


@pytest.mark.parametrize("seed", range(150))
def test_parts_add_up_to_the_gap_and_any_kernel_can_be_adopted(seed):
    graph, hardware = random_graph(seed, 12), random_hardware(seed)
    model = TileModel(graph, hardware)
    left, right = (price_entry(model, random_schedule(graph, hardware, seed + shift)) for shift in (0, 1000))
    gaps = [part.gap for part in differences(left, right)]
    assert sum(gaps) == pytest.approx(left.cost.latency - right.cost.latency)
    assert differences(left, left) == []
    for source in (right.schedule, fusionviz.fuse(graph, "inductor", hardware=hardware)):
        for index, kernel in enumerate(source.kernels):
            adopted = edits.adopt_kernel(model, left.schedule, source, index)
            assert_runs(graph, hardware, adopted)
            own = {name for name in kernel.ops if sum(name in other.ops for other in source.kernels) == 1}
            assert any(own <= set(each.ops) <= set(kernel.ops) for each in adopted.kernels) or not own


def test_adopting_cuts_a_kernel_that_lies_on_both_sides():
    graph = graph_of({"x": (4,)}, "a relu x", "b relu a", "c relu b", "d add a c")
    source = Schedule([Kernel(("a",)), Kernel(("b", "c"), 2), Kernel(("d",))])
    adopted = edits.adopt_kernel(TileModel(graph, UNIT), Schedule([Kernel(tuple("abcd"))]), source, 1)
    assert (groups(adopted), adopted.kernels[1].tile) == (["a", "b c", "d"], 2)


def test_a_slow_fuser_holds_up_no_one_and_a_faulty_one_is_reported(monkeypatch):
    monkeypatch.setattr(registry, "registered", {})
    started, may_end = Event(), Event()
    fusionviz.register_fuser("faulty", lambda graph, hardware: 1 / 0)
    fusionviz.register_fuser(
        "slow", lambda graph, _: started.set() or (may_end.wait(60) and fusionviz.fuse(graph))
    )
    fusionviz.register_fuser("quick", lambda graph, _: fusionviz.fuse(graph))
    graph = worked("skip")
    runs = FuserRuns(TileModel(graph, graph.hardware))
    runs.start({})
    assert started.wait(60)
    while runs.pending({}) != ["slow"]:
        assert runs.jobs
        sleep(0.01)
    assert list(runs.finished({})) == [*OWN_FUSERS, "quick"]
    assert runs.failures({}) == {"faulty": "fuser 'faulty': it raised ZeroDivisionError: division by zero"}
    (job,) = runs.jobs
    may_end.set()
    job.wait()
    assert (runs.pending({}), "slow" in runs.finished({})) == ([], True)


def test_a_project_keeps_the_fusers_options(tmp_path):
    graph = worked("skip")
    options = {
        "stream": {"max_fusion_ops": 3},
        "patterns": {"patterns": [{"name": "p", "ops": ["gelu", "matmul"]}]},
    }
    fusionviz.save(
        project := Project(graph, graph.hardware, fuser_options=options), tmp_path / "project.json"
    )
    assert fusionviz.load_project(tmp_path / "project.json") == project
