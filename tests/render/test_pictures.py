import pytest

import fusionviz
from fusionviz.analysis.timeline import memory_timeline
from fusionviz.cost.model import TileModel
from fusionviz.render import engine
from fusionviz.render.figures import latency_figure
from fusionviz.render.layout import lay_out
from tests.support.graphs import UNIT, WORKED, graph_of, worked

T = 262_144


def priced(name, schedule_name):
    graph = worked(name)
    schedule = fusionviz.load_schedule(WORKED / name / f"{schedule_name}.schedule.json", graph)
    model = TileModel(graph, graph.hardware)
    return model.dataflow(schedule), model.price(schedule)


@pytest.mark.parametrize(
    ("schedule", "resident", "slow"),
    [("retain", [{"a": T}] * 3, [T, T, 2 * T]), ("spill", [{}] * 3, [2 * T, 2 * T, 3 * T])],
)
def test_the_timeline_follows_both_memories(schedule, resident, slow):
    flow, cost = priced("skip", schedule)
    moments = memory_timeline(flow, cost)
    assert [moment.resident for moment in moments] == resident
    assert [moment.slow_bytes for moment in moments] == slow
    assert moments[-1].start + moments[-1].duration == cost.latency


def test_a_latency_bar_reaches_the_kernels_latency():
    figure = latency_figure(priced("chain", "retained")[1], ["#000000"] * 3)
    tops = [0, 0, 0]
    for trace in figure.to_dict()["data"][:-1]:
        for index, base, height in zip(trace["x"], trace["base"], trace["y"], strict=True):
            tops[int(index)] = max(tops[int(index)], base + height)
    assert tops == [18384, 10192, 18384]


def test_a_long_schedule_gets_few_bars_and_keeps_its_slowest_kernel():
    ops = [f"n{index + 1} {'gelu' if index == 777 else 'relu'} n{index}" for index in range(1000)]
    cost = fusionviz.evaluate(graph_of({"n0": (10,)}, *ops), hardware=UNIT)
    launch, _, compute, *_ = latency_figure(cost, ["#000000"] * 1000).to_dict()["data"]
    assert len(launch["x"]) == 334
    assert (list(compute["y"]), compute["customdata"][0][0]) == ([80], 777)


def test_the_layout_runs_downward_and_a_mask_becomes_stubs():
    ops = [f"n{index + 1} add n{index} mask" for index in range(80)]
    drawn = lay_out(graph_of({"n0": (2,), "mask": (2,)}, *ops))
    heights = [op["y"] for op in drawn["ops"]]
    assert heights == sorted(set(heights))
    assert sum(source["role"] == "stub" for source in drawn["sources"]) == 79
    assert all(edge["points"] for edge in drawn["edges"])


def test_without_any_graphviz_the_message_says_what_to_install(tmp_path, monkeypatch):
    (tmp_path / "pygraphviz.py").write_text("raise ImportError('libX11.so.6')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(engine.LayoutError, match="apt-get install libx11-6"):
        engine.run_dot("digraph { a }", "plain")
