import io
import json
import zipfile
from pathlib import Path

import pytest

import fusionviz
from fusionviz import FusionvizError, Kernel, Schedule
from tests.support.graphs import WORKED, graph_of, worked

TEXT = (WORKED / "matmul" / "graph.json").read_text()


def load_bytes(folder, data):
    (folder / "my graph.txt").write_bytes(data)
    return fusionviz.load(folder / "my graph.txt")


def zipped(name):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), b"")
    return stream.getvalue()


def changed(**keys):
    return json.dumps(json.loads(TEXT) | keys).encode()


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
        ("// note\n" + TEXT.replace('"y"]', '"y", /* last */]')).encode(),
        TEXT.replace("256", "256.0").replace("1048576", "1.048576e6").encode(),
        TEXT.replace('"op": "matmul"', '"op": "MatMul"').replace("float32", "FP32").encode(),
    ],
)
def test_a_file_as_people_write_it_gives_the_clean_graph(tmp_path, data):
    assert data != TEXT.encode()
    assert load_bytes(tmp_path, data) == worked("matmul")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "the file is empty"),
        (TEXT[:200].encode(), r"line \d+, column \d+: the file ends too early"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"GIF89a", "neither JSON nor an ONNX model"),
        (b"PK\x03\x04", "a zip file that cannot be read"),
        (zipped("archive/data.pkl"), "torch.onnx.export"),
        (b'{"kernels": []}', "it is a schedule, not a graph"),
        (b'{"ops": [], "ops": []}', "'ops' appears twice"),
        (b"[" * 100_000, "nested too deeply"),
        (changed(tensor_bytes=10**400), "too many digits"),
        (changed(version=2), "format version 2"),
        (changed(output=["y"]), "unknown key 'output'; did you mean 'outputs'"),
        (changed(outputs=["z"]), "outputs: unknown tensor 'z'"),
        (
            changed(inputs=[{"name": "x", "shape": [1.5]}]),
            r"inputs\[0\].shape\[0\]: should be a valid integer",
        ),
        (changed(inputs=[{"name": "x"}]), r"inputs\[0\].shape: it is missing"),
        (changed(hardware="medum"), "hardware: .*did you mean 'medium'"),
        (
            TEXT.replace('"slow_mem_bandwidth": 16', '"slow_mem_bandwidth": NaN').encode(),
            "slow_mem_bandwidth: .*finite",
        ),
    ],
)
def test_a_bad_file_is_refused_with_its_name_the_place_and_the_cause(tmp_path, data, message):
    with pytest.raises(FusionvizError, match=f"my graph.txt: .*{message}"):
        load_bytes(tmp_path, data)


def test_an_unknown_op_is_opaque_and_its_nearest_name_is_offered(tmp_path):
    graph = load_bytes(tmp_path, TEXT.replace('"relu"', '"rleu"').encode())
    assert graph.opaque_ops == ("y",)
    assert "did you mean 'relu'" in graph.warnings[0]


def test_a_saved_schedule_suits_other_sizes_but_not_another_graph(tmp_path):
    path, schedule = tmp_path / "schedule.json", Schedule((Kernel(("h", "s", "y"), name="all"),))
    fusionviz.save(schedule, path, graph=worked("matmul"))
    assert "tile" not in path.read_text()
    assert fusionviz.load_schedule(path, load_bytes(tmp_path, TEXT.replace("512", "64").encode())) == schedule
    with pytest.raises(FusionvizError, match="saved for another graph"):
        fusionviz.load_schedule(path, worked("mlp"))


def test_a_failed_write_leaves_the_old_file_whole(tmp_path, monkeypatch):
    path = tmp_path / "graph.json"
    path.write_text("old")

    def fill_the_disk(self, data):
        self.write_text(data[:10].decode())
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(FusionvizError, match="No space left"):
        fusionviz.save(worked("matmul"), path)
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("graph.json", "old")]


def test_a_split_own_depths_and_a_copy_survive_saving(tmp_path):
    graph = graph_of(
        {"cache": (8, 4), "x": (1, 4)},
        "k matmul x w",
        ("y concat cache k", {"axis": 0}),
        weights={"w": (4, 4)},
    )
    schedule = Schedule([Kernel(("k", "y"), (1, 4), 2, split=2, depths={"k": 1}, copy=True)])
    fusionviz.save(schedule, tmp_path / "schedule.json", graph=graph)
    assert fusionviz.load_schedule(tmp_path / "schedule.json", graph) == schedule
