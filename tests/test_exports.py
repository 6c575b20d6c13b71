"""Every export says what it was priced for, in plain units, and with nothing left out."""

import csv
import html
import io
import json
from dataclasses import replace

import onnx
import pytest

import fusionviz
from fusionviz import Hardware, Kernel, Project, Schedule
from fusionviz.analysis.comparison import chosen_entries
from fusionviz.cli.export_commands import ExportFormat
from fusionviz.generate import generate
from fusionviz.render.export.csv_tables import comparison_csv, runtimes_csv
from fusionviz.render.hardware.runtimes import memo
from fusionviz.render.units import percent_text
from fusionviz.tasks.deployment import assess_project, deployment_of, with_profile
from fusionviz.tasks.measurement import time_schedules
from tests.support.graphs import WORKED, graph_of, worked
from tests.support.models import MINILM_DIMS, minilm

GRAPH, SCHEDULE = WORKED / "matmul/graph.json", WORKED / "matmul/tile-128.schedule.json"
CONDITIONS = "--hardware", "generic-cpu", "--dtype", "float16"
COLUMNS = {"device": "generic-cpu", "dtype": "float16", "sizes": "x=512×256"}


def table(text):
    lines = list(csv.reader(io.StringIO(text)))
    assert len({len(line) for line in lines}) == 1
    return [dict(zip(lines[0], line, strict=True)) for line in lines[1:]]


@pytest.mark.parametrize("form", [each.value for each in ExportFormat])
def test_each_format_names_the_device_the_data_type_and_the_sizes(run, tmp_path, form):
    run("export", GRAPH, SCHEDULE, "--format", form, "-o", tmp_path / "out", *CONDITIONS)
    text = (
        onnx.load(tmp_path / "out").doc_string
        if form == "onnx"
        else (tmp_path / "out").read_text("utf-8", "replace")
    )
    if form == "csv":
        assert all(row.items() >= COLUMNS.items() for row in table(text))
    elif form == "json":
        assert json.loads(text)["priced_for"].items() >= COLUMNS.items()
    else:
        assert "Priced for generic-cpu, float16, sizes x=512×256." in html.unescape(text)


def test_the_kernel_table_keeps_its_columns_and_adds_units(run, tmp_path):
    run("export", GRAPH, SCHEDULE, "--format", "csv", "-o", tmp_path / "out", *CONDITIONS)
    (row,) = table((tmp_path / "out").read_text())
    assert " ".join(row).startswith(
        "kernel name ops tile depth latency launch_time compute_time memory_time bound bytes_loaded "
        "bytes_stored reread_bytes recomputed_flops peak_fast_bytes fits retain "
    )
    assert row["time_unit"] == "cycles"
    assert float(row["seconds"]) == pytest.approx(float(row["latency"]) / float(row["clock_hz"]))


def test_the_other_tables_and_the_memo_name_their_conditions():
    graph = fusionviz.load(GRAPH, dtype="float16")
    project = Project(graph, graph.machine("generic-cpu"))
    project = replace(project, deployment=with_profile(deployment_of(project), min_support=0.995))
    entries, verdicts = chosen_entries(project, ["unfused", "tvm"]), assess_project(project)
    timings = time_schedules(project, entries, lambda share: None, rounds=1)
    for text in comparison_csv(entries), runtimes_csv(verdicts, graph, project.hardware), timings.to_csv():
        assert len(table(text)) > 1 and all(row.items() >= COLUMNS.items() for row in table(text))
    assert table(timings.to_csv())[0]["measured_dtype"] == "float32"
    text = memo(verdicts, graph, project.hardware)
    assert "generic-cpu, float16, sizes x=512×256" in text and "with 99.5% of the ops" in text


@pytest.mark.parametrize(
    ("share", "decimals", "text"),
    [
        (0.995, 0, "99.5%"),
        (0.99996, 1, "99.996%"),
        (0.0004, 0, "0.04%"),
        (1, 0, "100%"),
        (0, 1, "0.0%"),
        (0.42, 0, "42%"),
    ],
)
def test_a_share_is_never_rounded_to_all_or_nothing(share, decimals, text):
    assert percent_text(share, decimals) == text


def test_a_schedule_that_is_opened_under_other_conditions_warns(run, tmp_path):
    saved, edited = tmp_path / "saved.json", tmp_path / "edited.json"
    run("fuse", GRAPH, "--fuser", "tvm", "-o", saved, *CONDITIONS)
    assert run("evaluate", GRAPH, saved, *CONDITIONS).err == ""
    assert run("evaluate", GRAPH, SCHEDULE, *CONDITIONS).err == ""
    warning = f"warning: {saved} was priced for generic-cpu, not generic-gpu; for float16, not float32\n"
    assert run("evaluate", GRAPH, saved, "--hardware", "generic-gpu").err == warning
    assert run("compare", GRAPH, saved, "--hardware", "generic-gpu", "--time-limit", 0).err == warning
    edited.write_text('{"base": "generic-cpu", "name": "generic-cpu", "kernel_launch_cost": 7}')
    assert "with other figures" in run("evaluate", GRAPH, saved, "--hardware", edited, "--dtype", "fp16").err


@pytest.mark.parametrize(
    ("setting", "warning"), [("batch", "sizes x=256×256, not x=64×256"), ("ffn", "other tensor sizes")]
)
def test_a_schedule_that_is_opened_at_other_sizes_warns(run, tmp_path, setting, warning):
    graph = generate("mlp")
    fusionviz.save(fusionviz.fuse(graph, "tvm"), tmp_path / "saved.json", graph=graph)
    fusionviz.save(generate("mlp", {setting: 64}), tmp_path / "graph.json")
    assert run("evaluate", tmp_path / "graph.json", tmp_path / "saved.json").err.endswith(f"for {warning}\n")


def test_an_onnx_model_s_sizes_go_by_its_dimensions(tmp_path):
    graph = fusionviz.load(minilm(), dims=MINILM_DIMS)
    fusionviz.save(Schedule([Kernel((name,)) for name in graph.op]), tmp_path / "saved.json", graph=graph)
    recorded = json.loads((tmp_path / "saved.json").read_text())["priced_for"]
    assert (recorded["dtype"], recorded["sizes"]) == ("float32", "batch_size=1 sequence_length=128")
    assert "device" not in recorded


def test_a_sweep_s_table_has_all_its_crossings(run, tmp_path):
    # With k kernels of tile k, launches cost more as k grows and steps cost less, so every pair crosses.
    graph = graph_of({"x": (2520,)}, "a0 relu x", *(f"a{n} relu a{n - 1}" for n in range(1, 7)))
    names = list(graph.op)
    schedules = {
        f"s{k}": Schedule([*(Kernel((name,), k) for name in names[: k - 1]), Kernel(names[k - 1 :], k)])
        for k in range(1, 8)
    }
    project = Project(graph, Hardware(10**6, 1e9, 100, 8, 1e9, 1e9, step_cost=1), schedules)
    fusionviz.save(project, tmp_path / "project.json")
    flags = "--over", "launch", "--from", 10, "--to", 20_000, "--fuser", "unfused", "-o", tmp_path / "out"
    run("sweep", tmp_path / "project.json", *flags)
    rows = table((tmp_path / "out").read_text())
    assert " ".join(rows[0]).startswith("over schedule value latency feasible seconds ")
    assert (rows[0]["value_unit"], rows[0]["dtype"], rows[0]["sizes"]) == ("cycles", "int8", "x=2520")
    found = {(row["above"], row["below"]): float(row["value"]) for row in rows if row["row"] == "crossing"}
    for few in range(1, 8):
        for many in range(few + 1, 8):
            assert found[f"s{few}", f"s{many}"] == pytest.approx(7 * 2520 / (few * many), rel=0.01)


def test_measuring_under_another_data_type_says_that_it_ran_float32(run, tmp_path):
    note = "the schedules ran in float32, but the predictions are for int8"
    fusionviz.save(fusionviz.load(WORKED / "chain/graph.json", dtype="int8"), tmp_path / "int8.json")
    result = run("measure", tmp_path / "int8.json", "--rounds", 1, "--plot", tmp_path / "plot", "--json")
    assert note in result.err and note in result.json["notes"]
    assert note[1:] in (tmp_path / "plot").read_text()
    graph = worked("chain")
    assert note not in time_schedules(Project(graph, graph.hardware), {}, lambda share: None, rounds=1).notes
