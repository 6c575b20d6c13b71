import csv
import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.support.graphs import NODE_LIST, ROOT, WORKED

MATMUL = WORKED / "matmul" / "graph.json"
FITS, TOO_BIG = (MATMUL.with_name(f"{name}.schedule.json") for name in ("tile-128", "too-big"))
HOSTILE = ['=1+1 <b>"x":0</b> \\N &amp; \x1b[31m[red]', "ü 層"]


def test_info(run):
    expected = {
        "ops": 3,
        "macs": 512 * 256 * 384,
        "parameters": 257 * 384,
        "active_parameters": 257 * 384,
        "weight_bytes": 4 * 257 * 384,
        "cache_bytes": 0,
        "opaque_ops": [],
        "warnings": [],
    }
    assert run("info", MATMUL, "--json").json == expected
    assert "50,331,648" in run("info", MATMUL).out


def test_evaluate_prints_the_documented_keys(run):
    result = run("evaluate", MATMUL, FITS, "--json")
    (kernel,) = json.loads(MATMUL.with_name("tile-128.expected.json").read_text())["kernels"]
    kernel |= {"ops": ["h", "s", "y"], "tile": [128, 128], "depth": 128}
    kernel["time_parts"] = {"launch": 2000, "bandwidth": 246_144}
    assert (result.status, result.json) == (
        0,
        {"latency": 248144, "seconds": None, "feasible": True, "kernels": [kernel]},
    )


def test_a_schedule_that_does_not_fit_is_printed_with_status_1(run):
    result = run("evaluate", MATMUL, TOO_BIG)
    assert result.status == 1
    assert "108,592 cycles" in result.out
    assert "K1 does not fit: 1.44 MB over" in result.out


def test_warnings_go_to_standard_error(run):
    result = run("evaluate", NODE_LIST / "long-skip.json", "--json")
    assert len(result.json["kernels"]) == 6
    assert result.err.startswith("warning: operands that")


def test_hardware_comes_from_a_preset_or_a_file(run, tmp_path):
    figures = {
        "fast_mem_capacity": 1e6,
        "slow_mem_bandwidth": 1,
        "kernel_launch_cost": 0,
        "max_fusion_depth": 3,
    }
    (tmp_path / "slow.json").write_text(json.dumps(figures | {"matrix_rate": 1e6, "clock_hz": 1e6}))
    assert (
        run("evaluate", MATMUL, FITS, "--hardware", tmp_path / "slow.json", "--json").json["seconds"]
        == 3.938304
    )
    assert run("evaluate", MATMUL, FITS, "--hardware", "medium", "--json").json["latency"] == 3000 + 393_830.4


def test_generate_fuse_and_compare_agree(run, tmp_path):
    graph, schedule = tmp_path / "g.json", tmp_path / "mine.json"
    assert (
        run("generate", "mlp", "--set", "layers=2", "--set", "gated=true", "--seed", 4, "-o", graph).status
        == 0
    )
    fused = run("fuse", graph, "--fuser", "greedy", "-o", schedule, "--json").json
    assert run("evaluate", graph, schedule, "--json").json == fused
    rows = run("compare", graph, schedule, "--json").json["schedules"]
    expected = {"latency": fused["latency"], "feasible": True, "kernel_count": len(fused["kernels"])}
    for name in ("mine.json", "greedy"):
        assert {key: rows[name][key] for key in expected} == expected
    assert rows["unfused"]["kernel_count"] == 16


def test_exports_keep_a_users_text_as_text(run, tmp_path):
    first, second = HOSTILE
    ops = [{"name": first, "op": "relu", "inputs": ["x"]}, {"name": second, "op": "exp", "inputs": [first]}]
    graph, schedule, out = tmp_path / "g.json", tmp_path / "s.json", tmp_path / "out"
    graph.write_text(json.dumps({"inputs": [{"name": "x", "shape": [4, 4]}], "ops": ops}))
    schedule.write_text(json.dumps({"kernels": [{"ops": [first], "retain": [first]}, {"ops": [second]}]}))

    def export(form):
        assert run("export", graph, schedule, "--format", form, "-o", out).status == 0
        return out.read_text(encoding="utf-8")

    texts = [
        node.text for node in ElementTree.fromstring(export("svg")).iter("{http://www.w3.org/2000/svg}text")
    ]
    assert first.replace("\x1b", "\\x1b") in texts
    assert second in texts
    assert export("dot").count("subgraph cluster") == 2
    rows = list(csv.DictReader(export("csv").splitlines()))
    assert [(row["ops"], row["bytes_loaded"]) for row in rows] == [(f"'{first}", "64"), (second, "0")]
    assert json.loads(export("json"))["kernels"] == json.loads(schedule.read_text())["kernels"]
    assert "\\x1b[31m[red]" in run("evaluate", graph).out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["info", "nowhere.json"], "nowhere.json: cannot read it: No such file"),
        (["evaluate", ""], "not a valid path"),
        (
            ["fuse", MATMUL, "--fuser", "stream", "--option", "max_fusion_op=2"],
            "did you mean 'max_fusion_ops'",
        ),
        (["compare", MATMUL, "--option", "rounds=2"], "name its fuser"),
        (["why", MATMUL, "h", "hh"], "unknown op 'hh'"),
        (["nowhere.json"], "nowhere.json: cannot read it"),
        (["evalute"], "evaluate"),
        (
            ["evaluate", MATMUL, WORKED / "chain" / "fused.schedule.json"],
            "fused.schedule.json: kernel K1: unknown op 'a'",
        ),
        (["evaluate", MATMUL, "--hardware", "generic-gpo"], "did you mean 'generic-gpu'"),
        (["evaluate", MATMUL, "--dim", "batch"], "write it as NAME=SIZE"),
        (["fuse", MATMUL, "--fuser", "gready"], "did you mean 'greedy'"),
        (["generate", "chain", "-o", "no/such/folder/g.json"], "cannot write it"),
    ],
)
def test_bad_input_gets_status_2_and_a_message(run, arguments, message):
    result = run(*arguments)
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_importing_the_package_imports_no_heavy_library():
    code = "import sys, fusionviz, fusionviz.cli; print({'streamlit', 'plotly', 'onnx'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_both_ways_of_starting_use_the_same_settings():
    settings = ".streamlit/config.toml"
    assert (ROOT / settings).read_text() == (ROOT / "fusionviz/ui/served" / settings).read_text()


def test_fusers_take_options_and_patterns(run, tmp_path):
    def kernels(*arguments):
        return [kernel["ops"] for kernel in run("fuse", MATMUL, "--json", *arguments).json["kernels"]]

    assert kernels("--fuser", "stream") == [["h"], ["s", "y"]]
    assert kernels("--fuser", "stream", "--option", "min_fusion_ops=3") == [["h"], ["s"], ["y"]]
    (tmp_path / "mine.json").write_text('{"patterns": [{"name": "head", "ops": ["MatMul", "add"]}]}')
    own = ("--option", "activation=off", "--patterns", tmp_path / "mine.json")
    assert kernels("--fuser", "patterns", *own) == [["h", "s"], ["y"]]
    statistics = run("fuse", MATMUL, "--fuser", "patterns", "--statistics", "--json").json["statistics"]
    assert (statistics["successes"], statistics["seconds"] > 0) == (1, True)
    rows = run("compare", MATMUL, "--option", "stream.max_fusion_ops=1", "--json").json["schedules"]
    assert list(rows) == [
        "eager",
        "inductor",
        "unfused",
        "greedy",
        "patterns",
        "stream",
        "tvm",
        "xla",
        "search",
    ]
    assert (rows["stream"]["kernel_count"], rows["stream"]["reloads"], rows["tvm"]["reloads"]) == (3, 2, 0)


def test_why_asks_every_fuser(run):
    verdicts = run("why", MATMUL, "h", "s", "--json").json["fusers"]
    assert [name for name, verdict in verdicts.items() if not verdict["fused"]] == [
        "inductor",
        "unfused",
        "stream",
        "xla",
    ]
    assert "sync point" in verdicts["stream"]["reason"]
