import json

import numpy as np
import pytest

import fusionviz
from fusionviz import FusionvizError, Kernel, Project, Schedule
from fusionviz.execute.calibration import device_name
from fusionviz.execute.measurement import Measured, Timing, agreement, pattern_speed_ups
from fusionviz.execute.probes import cache_sizes
from fusionviz.formats.hardware_file import read_hardware
from fusionviz.project.patterns import BUILT_IN
from fusionviz.project.performance import SpeedUp, by_pattern, merged
from fusionviz.tasks.measurement import measuring_warnings
from tests.support.c_files import needs_compiler
from tests.support.graphs import WORKED, worked


def test_agreement_by_hand():
    timings = [Timing(predicted, measured, 0, 0) for predicted, measured in ((1, 1), (2, 4), (3, 2), (10, 8))]
    assert agreement(timings) == pytest.approx((1 - 6 * 2 / (4 * 15), (0.25 + 0.5) / 2))
    assert agreement(timings[:2]).rank_correlation is None


def test_caches_are_found_at_the_steps_in_speed():
    speeds = {2**power: 40 if power <= 20 else 20 if power <= 24 else 10 for power in range(16, 29)}
    assert cache_sizes(speeds) == (2**20, 2**24)
    assert cache_sizes(dict.fromkeys(speeds, 10)) == (2**22, None)


def test_a_patterns_speed_up_is_its_ops_apart_over_its_kernel():
    graph = worked("matmul")

    def timed(schedule, *seconds):
        times = tuple(Timing(1, each, each, each) for each in seconds)
        return Measured(fusionviz.evaluate(graph, schedule), times[0], times)

    results = {"unfused": timed(None, 3, 2, 1), "mine": timed(Schedule([Kernel(("h", "s", "y"))]), 4)}
    found = {each.pattern: each.speedup for each in pattern_speed_ups(graph, results, BUILT_IN, "d")}
    assert found == {"linear-relu": 1.5, "matmul-add-relu": 1.5}


def test_records_merge_by_pattern_device_and_graph_and_stay_in_a_project(tmp_path):
    old = [SpeedUp("p", "a", "g", 9, 1), SpeedUp("p", "a", "h", 8, 1), SpeedUp("p", "b", "g", 5, 1)]
    database = merged(old, [SpeedUp("p", "a", "g", 2, 1)])
    assert by_pattern(database, "a") == {"p": pytest.approx(4)}
    graph = worked("matmul")
    fusionviz.save(project := Project(graph, graph.hardware, performance=database), tmp_path / "p")
    assert fusionviz.load_project(tmp_path / "p") == project


def test_patterns_goes_by_the_database(tmp_path, run):
    def database(speed_up, *devices):
        names = ("linear-relu", "matmul-add-relu", "someone else's")
        records = [
            {"pattern": name, "device": each, "speedup": speed_up} for name in names for each in devices
        ]
        (path := tmp_path / "db.json").write_text(json.dumps({"records": records}))
        return path

    graph = WORKED / "matmul/graph.json"
    for speed_up, kernels in ((0.9, 3), (1.2, 1)):
        result = run("fuse", graph, "--fuser", "patterns", "--patterns", database(speed_up, "x"), "--json")
        assert len(result.json["kernels"]) == kernels
    with pytest.raises(FusionvizError, match="no records of the hardware 'a100', only of 'x', 'y'"):
        fusionviz.fuse(worked("matmul"), "patterns", hardware="a100", patterns=database(2, "x", "y"))
    with pytest.raises(FusionvizError, match=r"records\[0\].speedup"):
        fusionviz.fuse(worked("matmul"), "patterns", patterns=database(0, "x"))


@needs_compiler
def test_calibrate_then_measure(tmp_path, run, monkeypatch):
    monkeypatch.setattr("fusionviz.execute.probes._ROUNDS", 3)
    label = "C compiled by"
    machine, database, plot = (tmp_path / name for name in ("machine.json", "db.json", "plot.html"))
    calibrated = run("calibrate", "-o", machine)
    assert calibrated.status == 0 and label in calibrated.out
    figures = json.loads(machine.read_text())
    assert 0.1 < figures["slow_mem_bandwidth"] < 1000
    # In C an addition that is fused with others is almost free, so an exponential is the fairer yardstick.
    flops = figures["op_costs"]["exp"]["flops"]
    assert figures["matrix_rate"] > figures["vector_rate"] / flops

    graph, fused = WORKED / "matmul/graph.json", WORKED / "matmul/tile-128.schedule.json"
    result = run(
        "measure",
        graph,
        fused,
        "--hardware",
        machine,
        "--database",
        database,
        "--plot",
        plot,
        "--json",
    )
    assert (result.err, list(result.json["schedules"])) == ("", ["unfused", fused.name])
    for timing in result.json["schedules"].values():
        assert 0 < timing["least"] <= timing["measured"] <= timing["most"]
        assert np.isclose(sum(each["predicted"] for each in timing["kernels"]), timing["predicted"])
    records = json.loads(database.read_text())["records"]
    assert ("linear-relu", device_name()) in [(each["pattern"], each["device"]) for each in records]
    assert "predicted, each kernel" in plot.read_text(encoding="utf-8")
    uncalibrated = run("measure", graph, "--rounds", 1)
    assert "calibrate to compare" in uncalibrated.err and f"on one thread with {label}" in uncalibrated.out
    with_numpy = figures | {"source": "Measured by `fusionviz calibrate`: NumPy 2.4.6 on one thread."}
    assert "calibrate to compare" in measuring_warnings(read_hardware(with_numpy))[0]
