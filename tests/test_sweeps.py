import csv
from itertools import pairwise

import pytest

import fusionviz
from fusionviz import Hardware, Kernel, Project, Schedule
from fusionviz.analysis.comparison import price_entry
from fusionviz.cost.rules import cost_model
from fusionviz.generate import generate
from fusionviz.render.explore.tile_map import tile_grid
from fusionviz.render.hardware.sweep_figure import sweep_figure
from fusionviz.tasks.sweeps import RangeError, default_range, parse_range, run_sweep
from tests.support.graphs import WORKED, graph_of, worked


def swept(project, over, schedules, *ends):
    return run_sweep(project, over, schedules, lambda share: None, ends or (None, None))


def test_curves_cross_where_arithmetic_says():
    # Apart: two launches and 400 bytes. Fused with a tile of 1: one launch, 200 bytes and 200 steps of 3.
    graph = graph_of({"x": (100,)}, "a relu x", "y neg a")
    project = Project(graph, Hardware(10**6, 1, 100, 8, 1e9, 1e9, step_cost=3))
    schedules = {
        "apart": Schedule([Kernel(("a",)), Kernel(("y",))]),
        "fused": Schedule([Kernel(("a", "y"), 1)]),
    }
    (crossing,) = swept(project, "launch", schedules | {"twin": schedules["fused"]}).crossings
    assert crossing == (pytest.approx(200, rel=0.01), pytest.approx(800, rel=0.01), "apart", "fused = twin")


def test_a_sweep_of_the_launch_cost_changes_the_figure_of_the_present_mode(run):
    flags = "--hardware", "a100", "--launch", "stream", "--over", "launch", "--from", "0", "--to", "5 µs"
    points = run("sweep", WORKED / "matmul/graph.json", *flags, "--json").json["points"]
    first, *_, last = (each["latency"] for each in points if each["schedule"] == "unfused")
    assert last - first == pytest.approx(3 * 5000)  # The graph has three ops.


def test_the_command_writes_csv_and_takes_units(run, tmp_path):
    graph, schedule = WORKED / "matmul/graph.json", WORKED / "matmul/tile-128.schedule.json"
    result = run(
        "sweep",
        graph,
        schedule,
        "--over",
        "bandwidth",
        "--from",
        4,
        "--to",
        16,
        "--points",
        3,
        "-o",
        tmp_path / "s",
    )
    rows = [
        row
        for row in csv.DictReader((tmp_path / "s").read_text().splitlines())
        if schedule.name in row["schedule"]
    ]
    assert [float(row["latency"]) for row in rows] == [2000 + 3_938_304 / each for each in (4, 8, 16)]
    assert "248,144 cycles" in result.out
    result = run(
        "sweep", graph, "--hardware", "a100", "--over", "launch", "--from", "0", "--to", "5 µs", "--json"
    )
    assert [result.json["points"][at]["value"] for at in (0, -1)] == [0, 5000]
    for arguments, message in (
        (["bandwith"], "did you mean 'bandwidth'"),
        (["launch", "--to", "x"], "'x' is not"),
    ):
        assert message in run("sweep", graph, "--over", *arguments).err


def test_a_dimension_is_that_of_a_template_or_of_an_input():
    graph = generate("attention")
    schedules = {"unfused": fusionviz.fuse(graph, "unfused")}
    points = swept(Project(graph, graph.hardware), "sequence", schedules, 64, 1024).points
    longer = generate("attention", {"sequence": 1024})
    assert points[-1][1:3] == (1024, fusionviz.evaluate(longer, hardware=graph.hardware).latency)

    graph = graph_of({"x": (8, 4), "z": (8, 4)}, "y add x z")
    project = Project(graph, Hardware(10**6, 1, 0, 8))
    points = swept(project, "x:0", {"s": Schedule([Kernel(("y",))])}).points
    assert [point.latency for point in points] == [3 * 4 * point.value for point in points]


def test_the_front_falls_to_the_least_traffic():
    graph = worked("skip")
    points = swept(Project(graph, graph.hardware), "front", {}).points
    assert len(points) > 2 and points[-1].latency == 51_152
    assert all(a.value < b.value and a.latency > b.latency for a, b in pairwise(points))


def test_the_front_takes_in_the_fusers_that_are_named(run):
    # Any fuser makes one kernel of the chain. Of those that find a point, it is named for the first.
    result = run("sweep", WORKED / "chain/graph.json", "--over", "front", "--fuser", "xla", "--json")
    assert result.json["points"][-1]["schedule"] == "xla"


def test_a_crossing_at_a_step_is_marked_on_its_curve():
    # Whole, x and y take 100 bytes each, so that schedule starts to fit at 200: between two of the points.
    graph = graph_of({"x": (100,)}, "y relu x")
    project = Project(graph, Hardware(10**6, 1, 100, 8, 1e9, 1e9, step_cost=3))
    schedules = {"small": Schedule([Kernel(("y",), 1)]), "whole": Schedule([Kernel(("y",), 100)])}
    result = swept(project, "fast-memory", schedules, 120, 290)
    assert [crossing.value for crossing in result.crossings] == [200]
    _, whole, marks = sweep_figure(result, project.hardware).data
    drawn = [(x, y) for x, y in zip(whole.x, whole.y, strict=True) if y is not None]
    assert drawn[0] == (marks.x[0], marks.y[0])


def test_a_dimension_crosses_at_a_size_that_was_priced():
    # Fused with a tile of 1, an element costs 2 steps of 6; apart, 4 bytes. 8 more pass a launch at 37.5.
    graph = graph_of({"x": (64,)}, "a relu x", "y neg a")
    project = Project(graph, Hardware(10**6, 1, 300, 8, 1e9, 1e9, step_cost=6))
    schedules = {
        "apart": Schedule([Kernel(("a",)), Kernel(("y",))]),
        "fused": Schedule([Kernel(("a", "y"), 1)]),
    }
    (crossing,) = swept(project, "x:0", schedules).crossings
    assert (crossing.value, crossing.above) == (40, "apart")  # Sizes go in eighths of 64.


def test_the_heat_map_has_the_worked_examples_prices():
    graph = worked("matmul")
    model = cost_model(graph, graph.hardware)
    entry = price_entry(model, Schedule([Kernel(("h", "s", "y"), (64, 384))]))
    cells = dict(cell for row in tile_grid(model, entry, 0) for cell in row)
    assert (cells[64, 384].latency, cells[64, 384].fits, cells[512, 384].fits) == (108_592, True, False)


@pytest.mark.parametrize(
    ("device", "over", "expected", "typed", "stored"),
    [
        ("generic-gpu", "fast-memory", (0.75, 48, "MB"), "2.5", 2_500_000),
        ("generic-gpu", "bandwidth", (112.5, 7200, "GB/s"), "1,800", 1800),
        ("generic-gpu", "launch", (0.125, 8, "µs"), "3", 3000),
        ("generic-gpu", "launch", (0.125, 8, "µs"), "500 ns", 500),
        ("medium", "launch", (375, 24_000, "cycles"), "3", 3),
        ("medium", "x:0", (64, 4096, ""), "128", 128),
    ],
)
def test_the_page_s_ranges_are_in_the_units_of_the_chart(device, over, expected, typed, stored):
    graph = worked("matmul")
    project = Project(graph, graph.machine(device))
    assert default_range(project, over) == expected
    assert parse_range(project, over, [typed, " "], in_chart_unit=True) == (pytest.approx(stored), None)
    result = run_sweep(project, over, {"s": project.schedule}, lambda share: None, count=2)
    chart = sweep_figure(result, project.hardware)
    assert tuple(chart.data[0].x) == pytest.approx(expected[:2])
    assert expected[2] in chart.layout.xaxis.title.text


@pytest.mark.parametrize(
    ("over", "texts", "end", "message"),
    [
        (
            "fast-memory",
            ("10 B", ""),
            0,
            "cannot reach 10 B: the fast memory must be at least a byte for each",
        ),
        ("bandwidth", ("0", ""), 0, "cannot reach 0 GB/s: the bandwidth must be above zero"),
        ("launch", ("5", "2"), 1, "not go from 5 µs to 2 µs"),
        (
            "launch",
            ("", "3 GB"),
            1,
            "'3 GB' is not a number of at least 0, with or without a unit such as µs",
        ),
    ],
)
def test_a_bad_end_is_named_in_the_page_s_words(over, texts, end, message):
    graph = worked("matmul")
    project = Project(graph, graph.machine("a100"))
    with pytest.raises(RangeError, match=message) as error:
        swept(project, over, {}, *parse_range(project, over, texts, in_chart_unit=True))
    assert error.value.end == end
