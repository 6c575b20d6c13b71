"""No command destroys a file, and one that cannot write says so with exit status 2."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import fusionviz
from tests.support.graphs import WORKED

needs_posix = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full and symbolic links")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    shutil.copy(WORKED / "skip/graph.json", "graph.json")
    shutil.copy(WORKED / "skip/spill.schedule.json", "mine.json")
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 20]> g (float[4,4] x) => (y) { y = Add(x, w) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((4, 4), np.float32), "w"))
    onnx.save(model, "model.onnx", save_as_external_data=True, location="model.data", size_threshold=0)
    fusionviz.save(fusionviz.load_project("graph.json"), "project.json")
    Path("device.json").write_text('{"format": "fusionviz.hardware", "base": "h100"}')
    Path("times.csv").write_text("graph,time_us\ngraph.json,5\n")
    os.link("graph.json", "linked.json")


def command(*arguments, **streams):
    return subprocess.run(
        [sys.executable, "-m", "fusionviz", *arguments], stderr=subprocess.PIPE, text=True, **streams
    )


@pytest.mark.parametrize(
    "line",
    [
        "fuse model.onnx --fuser greedy -o model.onnx",
        "fuse model.onnx --fuser greedy -o model.data",
        "fuse graph.json --fuser greedy -o ./linked.json",
        "fuse graph.json --fuser greedy --hardware device.json -o device.json",
        "fuse graph.json --fuser search --start project.json -o project.json",
        "export graph.json mine.json --format md -o mine.json",
        "export graph.json mine.json --format triton -o graph.json",
        "sweep graph.json mine.json --over launch -o mine.json",
        "runtimes graph.json --schedule eager=mine.json --memo mine.json",
        "measure graph.json mine.json --plot mine.json",
        "calibrate --from times.csv --hardware h100 -o times.csv",
        "calibrate --from times.csv --hardware h100 -o graph.json",
        "calibrate --from times.csv --hardware device.json -o device.json",
    ],
)
def test_an_input_is_not_written_over(run, line):
    before = (target := Path(line.split()[-1])).read_bytes()
    result = run(*line.split())
    assert (result.status, "it is an input" in result.err, target.read_bytes()) == (2, True, before)


def test_python_does_not_save_over_the_model():
    with pytest.raises(fusionviz.FusionvizError, match="it is an input"):
        fusionviz.save(fusionviz.load("model.onnx"), "model.onnx")


def test_a_schedule_is_improved_in_place(run):
    assert (
        run("fuse", "graph.json", "--fuser", "search", "--start", "mine.json", "-o", "mine.json").status == 0
    )
    assert run("evaluate", "graph.json", "mine.json", "--json").json["latency"] == 51_152


def test_a_read_only_file_stays(run):
    Path("mine.json").chmod(0o444)
    before, result = Path("mine.json").read_bytes(), run("generate", "chain", "-o", "mine.json")
    assert (result.status, "read-only" in result.err, Path("mine.json").read_bytes()) == (2, True, before)


@needs_posix
def test_standard_output_is_appended_to():
    Path("log").write_text("earlier\n")
    with Path("log").open("a") as log:
        assert command("generate", "chain", "-o", "/dev/stdout", stdout=log).returncode == 0
    first, rest = Path("log").read_text().split("\n", 1)
    assert (first, json.loads(rest)["format"]) == ("earlier", "fusionviz.graph")


@needs_posix
@pytest.mark.parametrize(
    "line", ["evaluate graph.json", "info graph.json --json", "generate chain -o /dev/stdout"]
)
def test_a_full_disk_on_standard_output_is_an_error(line):
    with Path("/dev/full").open("w") as full:
        result = command(*line.split(), stdout=full)
    assert (result.returncode, result.stderr.count("\n"), "No space left" in result.stderr) == (2, 1, True)


@needs_posix
@pytest.mark.parametrize(
    "line",
    [
        "generate chain -o loop",
        "generate chain -o loop/x",
        "evaluate loop",
        "evaluate graph.json --hardware loop",
    ],
)
def test_a_loop_of_symbolic_links_is_an_error(run, line):
    Path("loop").symlink_to("loop")
    result = run(*line.split())
    assert (result.status, "loop" in result.err, Path("loop").is_symlink()) == (2, True, True)
