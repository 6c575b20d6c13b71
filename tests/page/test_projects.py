"""Projects are kept. A new `server` on the same folder is a restart after a kill: nothing is closed first."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import fusionviz
from fusionviz.project.store import Quota, content_hash
from fusionviz.tasks.loader import Opening
from fusionviz.ui.downloads import make_download
from fusionviz.workspace import library
from fusionviz.workspace.editing import Selection
from fusionviz.workspace.links import link_text
from tests.support.graphs import ROOT, WORKED, graph_of, groups
from tests.support.tabs import ONE_KERNEL, RETAIN, SKIP, SPILL, Visitor, server


def model_bytes(weight, rows="batch"):
    """y = relu(x × w), where w is `weight` times the identity."""
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", ["x", "w"], ["h"], "product"),
            helper.make_node("Relu", ["h"], ["y"], "act"),
        ],
        "model",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [rows, 64] if rows else None)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(weight * np.eye(64, dtype=np.float32), "w")],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


def weight_of(visitor):
    (weight,) = visitor.project.graph.open_source().weights().values()
    return float(weight[0, 0])


def test_everything_comes_back_after_a_restart(visitor, tmp_path):
    visitor.do("retain", "a").do("copy-schedule", name="spill").do("group", "a", "h", "n")
    visitor.do("device-figure", path=["kernel_launch_cost"], value="7").do("device", name="a100")
    visitor.do("dtype", name="float16").do("lock", "y").do("undo")
    visitor.do("step-mode", on=True).do("step").do("choose", step_fuses=True).do("step")

    back = Visitor(server(tmp_path / "data"))
    assert back.project == visitor.project and back.project.hardware.name == "a100"
    assert back.project.graph.what_if_dtype == "float16"
    assert [each.kernel_launch_cost for each in back.tab.project.shelf.devices.values()] == [7]
    assert "2 of 4 ops placed" in back.text("totals")
    back.do("step-mode", on=False).do("redo")
    assert back.project.schedule.kernels[0].locked
    for _ in range(4):
        back.do("undo")
    assert back.latency == ONE_KERNEL
    assert back.do("undo").do("undo").latency == RETAIN
    assert (back.do("undo").latency, back.tab.workspace.can_undo) == (SPILL, False)


def test_the_last_fifty_changes_can_be_undone_after_a_restart(visitor, tmp_path):
    for size in range(1, 71):
        visitor.do("tile", "a", tile=size)
    back = Visitor(server(tmp_path / "data"))
    while back.tab.workspace.can_undo:
        back.do("undo")
    assert back.project.schedule.kernels[0].tile == 20
    for _ in range(69):  # The tab that made them still has them all, and can save any of them.
        visitor.do("undo")
    assert Visitor(server(tmp_path / "data"), project=visitor.id).project.schedule.kernels[0].tile == 1


def test_an_upload_keeps_its_own_weights_and_its_sizes(visitor, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").write_bytes(model_bytes(1))
    visitor.upload("model.onnx", content := model_bytes(2)).do("group", "product", "act")
    assert (tmp_path / "data/models" / content_hash(content) / "model.onnx").read_bytes() == content

    back = Visitor(server(tmp_path / "data"))
    assert weight_of(back) == 2
    assert "Sizes of model" in back.do("dialog", name="sizes").text("dialog")
    back.do("sizes", value={"dim:batch": "32"})
    assert (back.project.graph.inputs[0].shape, groups(back.project.schedule)) == ((32, 64), ["product act"])
    assert weight_of(Visitor(server(tmp_path / "data"))) == 2


def test_a_model_is_stored_once_and_goes_with_its_last_project(visitor, tmp_path):
    first = visitor.upload("model.onnx", model_bytes(2)).id
    second = visitor.do("duplicate-project", project_id=first).id
    assert len(list((tmp_path / "data/models").iterdir())) == 1
    visitor.do("delete-project", project_id=first)
    back = Visitor(server(tmp_path / "data"), project=second)
    assert weight_of(back) == 2
    back.tab.library.close()
    visitor.do("delete-project", project_id=second)
    assert (list((tmp_path / "data/models").iterdir()), visitor.tab.view) == ([], "start")


def test_a_model_that_has_changed_on_disk_gives_no_weights(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(model_bytes(1))
    Visitor(server(tmp_path / "data", Opening(str(path))))
    assert weight_of(Visitor(server(tmp_path / "data"))) == 1
    path.write_bytes(model_bytes(3, rows="n"))
    back = Visitor(server(tmp_path / "data"))
    assert back.project.graph.open_source is None and "has changed or is gone" in back.text("panel")


def test_a_file_or_a_link_starts_a_new_project_and_leaves_the_old_one_whole(visitor, tmp_path):
    old, link = visitor.do("retain", "a").id, link_text(visitor.project)
    visitor.upload(WORKED / "mlp/graph.json")
    assert not visitor.tab.workspace.can_undo
    linked = Visitor(server(tmp_path / "data"), share=link).do("group", "a", "h", "n")
    assert (linked.latency, linked.names) == (ONE_KERNEL, ["skip 2", "mlp", "skip"])
    assert visitor.do("open-project", project_id=old).latency == RETAIN


def test_the_same_command_again_offers_the_earlier_work(tmp_path):
    def launch():
        return Visitor(server(tmp_path, SKIP))

    launch()
    edited = launch().do("retain", "a")
    assert edited.names == ["skip"]  # The untouched project was used again.
    third = launch().do("dismiss")
    assert third.latency == SPILL
    assert "Go on with “skip”" in third.text("panel") and edited.id in third.parts["region:panel"]
    third.do("group", "a", "h").tab.select(Selection())
    assert "Go on with" not in third.do("dismiss").text("panel")


def test_only_the_first_tab_gets_the_command_lines_file(tmp_path):
    reception = server(tmp_path, SKIP)
    Visitor(reception).do("retain", "a").tab.close()
    assert Visitor(reception).latency == RETAIN


def test_a_tab_that_outlives_its_server_keeps_its_project_and_is_offered_the_new_file(visitor, tmp_path):
    back = Visitor(server(tmp_path / "data", Opening(str(WORKED / "mlp/graph.json"))), project=visitor.id)
    assert (back.latency, back.notice) == (SPILL, "The server was restarted with graph.json.")
    assert back.do(back.tab.notice.offers[0].command).names == ["mlp", "skip"]


def test_the_restarted_servers_flags_outrank_the_open_projects_device(visitor, tmp_path):
    visitor.do("device", name="h100")
    fusionviz.save(graph_of({"x": (8,)}, "y relu x"), path := tmp_path / "bare.json")
    back = Visitor(server(tmp_path / "data", Opening(str(path), hardware="a100")), project=visitor.id)
    assert "on a100" in back.do("open-launch-file").text("totals")


def test_rename_duplicate_and_delete(visitor, tmp_path):
    first = visitor.do("retain", "a").id
    visitor.do("rename-project", project_id=first, value={"name": " <b>mine</b> "})
    visitor.do("duplicate-project", project_id=first).do("group", "a", "h", "n")
    back = Visitor(server(tmp_path / "data"), view="start")
    assert back.names == ["<b>mine</b> copy", "<b>mine</b>"] and "<b>" not in back.parts["region:sheet"]
    assert back.do("open-project", project_id=first).latency == RETAIN
    assert back.do("delete-project", project_id=first).names == ["<b>mine</b> copy"]
    assert "That project is not here" in Visitor(server(tmp_path / "data"), project=first).notice


def test_a_mistaken_upload_can_be_cancelled(visitor):
    cancel = visitor.upload(WORKED / "mlp/graph.json").tab.notice.offers[-1]
    assert (visitor.do(cancel.command, **cancel.options).latency, visitor.names) == (SPILL, ["skip"])
    assert "Shape of x" in visitor.upload("model.onnx", model_bytes(1, rows=None)).text("dialog")
    assert (visitor.do("dialog").text("dialog"), visitor.latency, visitor.names) == ("", SPILL, ["skip"])


def test_two_tabs_on_one_server_share_each_edit(tmp_path):
    reception = server(tmp_path, SKIP)
    first, second = Visitor(reception), Visitor(reception)
    first.do("retain", "a")
    second.do("lock", "y")
    assert first.latency == RETAIN and first.project.schedule.kernels[-1].locked
    second.do("delete-project", project_id=second.id)
    assert (first.tab.view, first.notice) == ("start", "“skip” was deleted.")


def test_two_servers_on_one_project_keep_both_versions_and_say_so(visitor, tmp_path):
    other = Visitor(server(tmp_path / "data"))
    visitor.do("retain", "a")
    assert "saved as “skip (copy)”" in other.do("group", "a", "h", "n").notice
    latencies = [Visitor(server(tmp_path / "data"), project=each.id).latency for each in (visitor, other)]
    assert latencies == [RETAIN, ONE_KERNEL]


def test_visitors_see_only_their_own_projects(tmp_path):
    reception = server(tmp_path, SKIP)
    first, second = Visitor(reception, "one").do("retain", "a"), Visitor(reception, "two")
    assert (second.latency, len(second.names)) == (SPILL, 1)
    for command in ("open-project", "duplicate-project"):
        assert "not here" in second.do(command, project_id=first.id).notice
    second.do("delete-project", project_id=first.id)
    assert Visitor(server(tmp_path), "one").latency == RETAIN
    assert "opens no files by their paths" in second.do("open-path", value={"path": __file__}).notice
    assert "up to 50 of them in 500 MB" in second.do("view", name="start").text("sheet")


@pytest.mark.parametrize(("quota", "message"), [(Quota(1, 10**9), "(1)"), (Quota(9, 30_000), "(0.03 MB)")])
def test_work_beyond_the_quota_is_not_saved_until_there_is_room(tmp_path, monkeypatch, quota, message):
    monkeypatch.setattr(library, "VISITOR_QUOTA", quota)
    visitor = Visitor(server(tmp_path), "one", view="start")
    first = visitor.upload("model.onnx", model_bytes(1)).id  # Each model has 16 kB.
    assert message in visitor.upload("model.onnx", model_bytes(2)).text("banner")
    assert len(list((tmp_path / "models").iterdir())) == 1
    assert visitor.do("delete-project", project_id=first).text("banner") == ""
    assert weight_of(Visitor(server(tmp_path), "one")) == 2


def test_a_full_disk_gives_a_message_and_the_work_can_be_downloaded_and_saved_later(visitor, tmp_path):
    database = visitor.tab.library.store._connection
    database.execute(f"PRAGMA max_page_count = {database.execute('PRAGMA page_count').fetchone()[0]}")
    visitor.do("generate", template="chain", value={"size": "8", "length": "900", "seed": "0"})
    assert "not being saved" in visitor.text("banner") and "disk is full" in visitor.text("banner")
    assert len(json.loads(make_download(visitor.tab, "project.json").content)["graph"]["ops"]) == 900
    assert visitor.do("dismiss").text("banner") == ""  # The limit went with the connection that failed.
    assert Visitor(server(tmp_path / "data")).project == visitor.project


@pytest.mark.parametrize("damage", ["not a database", "not a folder", "newer"])
def test_a_store_that_cannot_be_used_is_left_alone_and_the_page_works(tmp_path, damage):
    path = tmp_path / "data" / ("" if damage == "not a folder" else "projects.sqlite")
    path.parent.mkdir(exist_ok=True)
    if damage == "newer":
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA user_version = 99")
    else:
        path.write_bytes(b"junk" * 500)
    before, reception = path.read_bytes(), server(tmp_path / "data", SKIP)
    visitor = Visitor(reception).do("retain", "a")
    cause = {"not a database": "is damaged", "not a folder": "cannot be written", "newer": "newer fusionviz"}
    assert cause[damage] in visitor.text("banner") and "Download project" in visitor.text("banner")
    (tmp_path / "saved").write_text(make_download(visitor.tab, "project.json").content)
    assert (fusionviz.load_project(tmp_path / "saved"), path.read_bytes()) == (visitor.project, before)
    reception.close_tab(visitor.tab)
    assert Visitor(reception, project=visitor.id).latency == RETAIN  # A reload loses nothing either.


@pytest.mark.parametrize(
    "change", ["UPDATE parts SET content = x'00'", "UPDATE projects SET manifest = '[1'"]
)
def test_one_damaged_project_is_named_and_can_be_deleted(visitor, tmp_path, change):
    with closing(sqlite3.connect(tmp_path / "data/projects.sqlite")) as database, database:
        database.execute(change)
    back = Visitor(server(tmp_path / "data"))
    assert back.tab.view == "start" and "“skip” is damaged" in back.notice
    assert back.do("delete-project", project_id=visitor.id).names == []


def test_a_store_of_version_1_opens(tmp_path):
    shutil.copytree(ROOT / "tests/formats/store-version-1", tmp_path / "data")
    back = Visitor(server(tmp_path / "data"))
    assert (back.names, back.latency, back.do("undo").latency) == (["skip", "model"], RETAIN, SPILL)
    assert len(back.tab.project.steps.actions) == len(back.tab.project.shelf.devices) == 1
    assert weight_of(back.do("open-project", project_id=back.tab.library.rows()[1].id)) == 2


def test_modes_follow_to_the_next_preset_and_are_saved_with_the_weights_type(visitor, tmp_path):
    visitor.do("device", name="a100").do("device-mode", launch="eager").do("device-mode", tf32=True)
    visitor.do("weight-dtype", name="int4").do("dtype", name="float16").do("device", name="h100")
    back = Visitor(server(tmp_path / "data"))
    assert "h100 (eager launches, TF32) · float16 · int4 weights" in back.text("header")
    assert back.latency == pytest.approx(3 * 8000)  # Three small kernels each wait 8 µs for the host.
    assert "on tpu-v5e, never measured" in back.do("device", name="tpu-v5e").text("totals")


def test_a_project_keeps_its_figures_and_is_offered_the_corrected_preset(visitor):
    old = json.dumps({"base": "h100", "name": "h100", "matrix_rate": "494.7 TFLOP/s"})
    assert "differ from today's preset" in visitor.upload("old.json", old.encode()).text("panel")
    assert "differ from" not in visitor.do("device", name="h100").text("panel")
