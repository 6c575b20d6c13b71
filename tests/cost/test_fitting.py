"""`calibrate --from` finds the constants of a device whose times are worked by hand."""

import json
from dataclasses import replace

import pytest

import fusionviz
from fusionviz.fitting.timings import read_timings
from fusionviz.importers.document import named_hardware
from fusionviz.ir.presets import preset
from tests.support.graphs import graph_of

HEAD = "workload,params,time_us\n"


def add_row(elements, microseconds):
    return f'add,"{{""shape"": [{elements}]}}",{microseconds}\n'


ROW = add_row(1000, 5)


def slow_cpus_table():
    """generic-cpu has 50 GB/s and 100 GFLOP/s. This one reaches 50% and 40%, and launches in 2 µs."""
    adds = [add_row(size, 2 + 12 * size / 25e3) for size in (10, 30, 100, 300, 1000, 10**4, 10**5, 10**6)]
    matmul = 'matmul,"{{""m"": {0}, ""n"": {0}, ""k"": {0}}}",{1}\n'
    return HEAD + "".join(
        [*adds * 3, *[matmul.format(n, 2 + 2 * n**3 / 40e3) for n in (128, 256, 512, 1024)]]
    )


@pytest.fixture
def fit(run, tmp_path):
    def fit(text, *flags, hardware="generic-cpu"):
        (path := tmp_path / "times.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return run("calibrate", "--from", path, "--hardware", hardware, "-o", tmp_path / "mine.json", *flags)

    return fit


def test_the_fit_finds_the_constants_and_its_file_prices_an_unseen_kernel(fit, tmp_path):
    result = fit(slow_cpus_table())
    assert result.status == 0 and "elementwise" in result.out
    device = named_hardware(tmp_path / "mine.json")
    assert (device.memory_efficiency, device.compute_efficiency) == pytest.approx((0.5, 0.4), rel=0.04)
    assert device.kernel_launch_cost == pytest.approx(2000, rel=0.1)
    assert (device.name, device.fit.device, device.fit.overall.count) == ("mine", "mine", 28)
    unseen = graph_of({"x": (50_000,)}, "y relu x", dtype="float32")
    assert fusionviz.evaluate(unseen, hardware=device).seconds == pytest.approx(18e-6, rel=0.04)


def test_on_a_gpu_the_constants_that_no_row_depends_on_stay(fit):
    """The additions reach half of the 3,350 GB/s."""
    rows = [add_row(1 << power, 2 + 12 * (1 << power) / 1675e3) for power in range(24, 30)]
    data, base = fit(HEAD + "".join(rows), "--json", hardware="h100").json, preset("h100")
    assert data["memory_efficiency"] == pytest.approx(0.5, rel=0.03)
    assert all(data[name] == getattr(base, name) for name in ("scalar_access_rate", "half_rate_tile"))


@pytest.mark.parametrize("added", [2, 4, 7])
def test_what_do_bench_adds_stays_out_of_the_device(fit, added):
    """The device is the preset, but with a tenth less bandwidth."""
    base = preset("h100")
    truth = replace(base, memory_efficiency=0.9 * base.memory_efficiency).with_modes("stream")
    table = "timing," + HEAD
    for power in range(10, 28):
        graph = graph_of(dict.fromkeys("xy", (1 << power,)), "z add x y", dtype="float32")
        seconds = fusionviz.evaluate(graph, hardware=truth).seconds
        table += "do_bench," + add_row(1 << power, seconds * 1e6 + added)
    data = fit(table, "--json", hardware="h100").json
    for name in ("stream_launch_cost", "memory_latency", "memory_efficiency"):
        assert data[name] == pytest.approx(getattr(truth, name), rel=0.05), name


def test_a_row_may_name_a_graph_and_how_it_was_timed(tmp_path):
    fusionviz.save(graph_of({"x": (8,)}, "a relu x", "y exp a"), tmp_path / "g.json")
    (path := tmp_path / "t.csv").write_text(
        "gpu,graph,kernels,timing,time_us\nh100,g.json,unfused,host,30\na100,g.json,,,9\nH100,g.json,,,4\n"
    )
    rows = [(len(row.schedule.kernels), row.launch, row.seconds) for row in read_timings(path, "h100")]
    assert rows == [(2, "eager", 30e-6), (1, "graph", 4e-6)]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_table_may_be_saved_by_a_spreadsheet(tmp_path, delimiter):
    lines = [" Workload ", "Params", "TIME_US"], ["add", '"{""shape"": [2, 3]}"', "2.5"], ["", "", ""]
    text = "\r\n".join(delimiter.join(cells) for cells in lines)
    (path := tmp_path / "t.csv").write_bytes(text.encode("utf-8-sig"))
    (row,) = read_timings(path, "h100")
    assert (row.graph.inputs[0].shape, row.seconds) == ((2, 3), 2.5e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "among them time_us"),
        ("workload,time_ms\nadd,1\n", "among them time_us"),
        (HEAD, "it has no rows"),
        (HEAD + ROW + add_row(10, "fast"), "line 3: time_us"),
        (HEAD + add_row(10, -1), "line 2: time_us"),
        (HEAD + add_row(10, "nan"), "line 2: time_us"),
        (HEAD + add_row(10, ""), "time_us"),
        (HEAD + add_row(0, 5), "line 2: params: shape"),
        (HEAD + 'matmul,{"m": 1, "n": 2},5\n', "line 2 has too many cells"),
        (HEAD + "add,[1],5\n", "line 2: params: it must be a JSON object"),
        (HEAD + ROW.replace("add", "matmull"), "unknown workload 'matmull'"),
        ("time_us\n5\n", "either workload or graph"),
        ("dtype,time_us\nfloat16,5\n", "line 2: it needs either a workload or a graph"),
        ("graph,time_us\nabsent.json,5\n", "cannot read it"),
        ("gpu," + HEAD + "a," + ROW + "b," + ROW, "but none of 'generic-cpu'"),
        ("time_us," + HEAD + "1," + ROW, "two columns are called 'time_us'"),
    ],
)
def test_a_bad_table_is_refused_with_its_place_and_cause(fit, tmp_path, text, message):
    result = fit(text)
    assert result.status == 2 and "times.csv" in result.err and message in result.err
    assert not (tmp_path / "mine.json").exists()


def test_the_flags_must_go_together(run, fit, tmp_path):
    output = "-o", tmp_path / "mine.json"
    assert "--from needs --hardware" in run("calibrate", "--from", "t.csv", *output).err
    assert "need --from" in run("calibrate", "--hardware", "h100", *output).err
    assert "has no clock" in fit(HEAD + ROW, hardware="easy").err
    assert fit(HEAD + ROW, "--launch", "stream", hardware="generic-gpu").status == 0
    assert json.loads((tmp_path / "mine.json").read_text())["launch"] == "stream"


@pytest.mark.parametrize(
    ("written", "microseconds"),
    [
        (["55,5", "1.210,25", "1.210", "1,234", "7", "1,5E+03"], [55.5, 1210.25, 1210, 1.234, 7, 1500]),
        (["55.5", "1.210", "1,210.25"], [55.5, 1.21, 1210.25]),
    ],
)
def test_a_table_with_semicolons_may_have_decimal_commas(tmp_path, written, microseconds):
    rows = [f'add;"{{""shape"": [8, 64]}}";{time}' for time in written]
    (path := tmp_path / "times.csv").write_text(
        "\n".join(["sep=;", "Timings of March;;", "workload;params;time_us", *rows])
    )
    assert [row.seconds * 1e6 for row in read_timings(path, "h100")] == pytest.approx(microseconds)
