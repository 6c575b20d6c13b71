from itertools import combinations

import pytest

import fusionviz
from fusionviz.analysis.timeline import memory_timeline
from fusionviz.cost.model import TileModel
from fusionviz.generate import generate
from fusionviz.render.graph import engine, sections
from fusionviz.render.graph.folding import unfolded
from fusionviz.render.graph.layout import lay_out, links
from tests.support.graphs import WORKED, graph_of, worked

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


def laid_out(graph):
    return lay_out(graph, nodes := unfolded(graph), links(graph, nodes))


@pytest.mark.parametrize("seconds", [60, 0.001], ids=["stitched", "out of time"])
def test_in_a_large_layout_no_boxes_overlap_and_each_edge_joins_its_two(monkeypatch, seconds):
    monkeypatch.setattr(sections, "_SECONDS", seconds)
    drawn = laid_out(generate("transformer", {"layers": 16}))
    boxes = drawn["ops"] + drawn["sources"]
    for one, other in combinations(boxes, 2):
        apart = (
            abs(one[axis] - other[axis]) * 2 >= one[side] + other[side]
            for axis, side in (("x", "width"), ("y", "height"))
        )
        assert any(apart)

    def touches(point, name):
        return any(
            abs(point[0] - box["x"]) < box["width"] / 2 + 10
            and abs(point[1] - box["y"]) < box["height"] / 2 + 10
            for box in boxes
            if box["name"] == name
        )

    assert len(drawn["edges"]) > 500
    for edge in drawn["edges"]:
        assert touches(edge["points"][0], edge["tensor"]) and touches(edge["points"][-1], edge["reader"])
        assert len(edge["points"]) % 3 == 1


def test_the_layout_runs_downward_and_a_mask_becomes_stubs():
    ops = [f"n{index + 1} add n{index} mask" for index in range(80)]
    drawn = laid_out(graph_of({"n0": (2,), "mask": (2,)}, *ops))
    heights = [op["y"] for op in drawn["ops"]]
    assert heights == sorted(set(heights))
    assert sum(source["role"] == "stub" for source in drawn["sources"]) == 79
    assert all(edge["points"] for edge in drawn["edges"])


def test_without_any_graphviz_the_message_says_what_to_install(tmp_path, monkeypatch):
    (tmp_path / "pygraphviz.py").write_text("raise ImportError('libX11.so.6')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(engine.LayoutError, match="apt-get install libx11-6"):
        engine.run_dot(["digraph { a }"], "plain")
