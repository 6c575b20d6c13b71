"""An edit is done only when it is stored, and an action acts on what it was offered for."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from threading import Event, Thread

import pytest

from fusionviz.project.store import ProjectStore, Quota, StoreError
from fusionviz.ui.downloads import make_download
from fusionviz.workspace import library
from fusionviz.workspace.commands import run_message
from tests.page.test_projects import model_bytes, weight_of
from tests.support.graphs import WORKED, groups
from tests.support.models import RESNET
from tests.support.tabs import ONE_KERNEL, RETAIN, SKIP, SPILL, Visitor, server

LAYERS = {"size": "64", "blocks": "3", "seed": "0"}


def numbered(*messages):
    return [
        {"command": command, "selection": {"ops": ops}, "tab": "mine", "number": number}
        for number, (command, *ops) in enumerate(map(str.split, messages), 1)
    ]


@pytest.fixture
def two_tabs(tmp_path):
    reception = server(tmp_path, SKIP)
    return Visitor(reception), Visitor(reception)


@pytest.mark.parametrize("stored", range(5))
def test_messages_that_are_sent_again_take_effect_once(visitor, tmp_path, stored):
    """R and L are toggles, so a second time would undo them. The server dies after `stored` messages."""
    messages = numbered("retain a", "lock y", "lock h", "undo")
    for message in messages[:stored]:
        visitor.send(message)
    back = Visitor(server(tmp_path / "data"), project=visitor.id)
    for message in messages:
        back.send(message)
    assert (back.latency, [each.locked for each in back.project.schedule.kernels]) == (RETAIN, [0, 0, 1])
    assert (len(back.tab.workspace.past), len(back.tab.workspace.future)) == (2, 1)


@pytest.mark.parametrize("stored", range(3))
def test_an_edit_that_is_sent_again_keeps_its_mode(visitor, tmp_path, stored):
    visitor.do("open-example", name="Transformer")
    first, second = (op.name for op in visitor.project.graph.ops[2:4])
    messages = numbered("toggle-repeats", f"lock {first}", f"lock {second}")
    for message in messages[:stored]:
        visitor.send(message)
    back = Visitor(server(tmp_path / "data"), project=visitor.id)
    for message in messages:
        back.send(message)
    assert sum(kernel.locked for kernel in back.project.schedule.kernels) == 2 * 12


def test_a_next_step_can_be_taken_on_a_server_that_never_offered_it(visitor, tmp_path):
    step = visitor.finish_jobs().control("take-step")
    assert Visitor(server(tmp_path / "data")).send(step).latency < SPILL


def test_an_edit_is_shown_while_the_disk_is_busy_and_is_called_saved_only_after(visitor, monkeypatch):
    entered, may_write, write = Event(), Event(), ProjectStore.write

    def slow_write(*arguments):
        entered.set()
        assert may_write.wait(60)
        return write(*arguments)

    monkeypatch.setattr(ProjectStore, "write", slow_write)
    tab, (retain, lock) = visitor.tab, numbered("retain a", "lock y")
    run_message(tab, retain)
    (saving := Thread(target=tab.library.save)).start()
    assert entered.wait(60)
    with tab.library.lock:
        run_message(tab, lock)
    may_write.set()
    saving.join()
    assert not tab.project.is_saved  # Only the first edit was in that write.
    assert "saved" in visitor.do("refresh").text("header") and tab.project.is_saved


def test_a_released_store_leaves_its_write_ahead_log_and_syncs_each_commit(tmp_path):
    shutil.copytree(Path(__file__).with_name("damaged-store"), tmp_path / "data")
    assert (tmp_path / "data/projects.sqlite").read_bytes()[18] == 2  # SQLite's mark of a write-ahead log.
    database = Visitor(server(tmp_path / "data")).tab.library.store._connection
    modes = [database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("journal_mode", "synchronous")]
    assert modes == ["delete", 3]


def test_a_store_opens_while_an_older_server_has_its_write_ahead_log_open(tmp_path):
    shutil.copytree(Path(__file__).with_name("damaged-store"), tmp_path / "data")
    with closing(sqlite3.connect(tmp_path / "data/projects.sqlite")) as older:
        older.execute("SELECT * FROM projects").fetchall()
        assert Visitor(server(tmp_path / "data")).do("dtype", name="float16").text("banner") == ""


def test_projects_that_the_release_could_not_open_or_show_open_again(tmp_path):
    """The release stored a lesson on a device that is too shallow for it, and a device with a matmul cost."""
    shutil.copytree(Path(__file__).with_name("damaged-store"), tmp_path / "data")
    back = Visitor(server(tmp_path / "data"), view="start")
    costed, lesson = back.tab.library.rows()
    back.do("open-project", project_id=lesson.id)
    assert (groups(back.project.schedule), back.latency) == (["a1 a2 b1 b2", "c1 c2"], 10_256)
    assert "Launch overhead" in back.do("lesson-schedule", solved=True).text("panel")
    back.do("open-project", project_id=costed.id).do("view", name="hardware")
    assert "matmul Launch overhead 5 cycles" in back.text("sheet")


def test_every_unsaved_project_is_named_and_tried_again(visitor, tmp_path, monkeypatch):
    old, write = visitor.id, ProjectStore.write

    def full_for_the_model(store, row, *arguments):
        if row.model:
            raise StoreError("the disk is full")
        return write(store, row, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(ProjectStore, "write", full_for_the_model)
        new = visitor.upload("model.onnx", model_bytes(2)).do("group", "product", "act").id
        visitor.do("open-project", project_id=old).do("retain", "a")
        assert "Your work on “model” is not being saved: the disk is full" in visitor.text("banner")
    assert visitor.do("refresh").text("banner") == ""
    back = Visitor(server(tmp_path / "data"), project=new)
    assert (groups(back.project.schedule), weight_of(back)) == (["product act"], 2)


def test_a_visitor_whose_work_cannot_be_saved_keeps_it_and_can_start_only_a_few_more(tmp_path, monkeypatch):
    monkeypatch.setattr(library, "VISITOR_QUOTA", Quota(0, 10**9))
    reception = server(tmp_path, SKIP)
    visitor = Visitor(reception, "one").do("retain", "a")
    first = visitor.id
    for name in ("mlp", "norm", "chain"):
        visitor.do("open-example", name=name)
    assert "No project can be started" in visitor.notice
    reception.close_tab(visitor.tab)
    assert Visitor(reception, "one", project=first).latency == RETAIN


def test_a_model_stays_while_another_server_has_its_project_open(visitor, tmp_path):
    visitor.upload("model.onnx", model_bytes(2))
    other = Visitor(server(tmp_path / "data"))
    visitor.do("delete-project", project_id=visitor.id)
    assert "saved as “model (copy)”" in other.do("group", "product", "act").notice
    assert weight_of(Visitor(server(tmp_path / "data"), project=other.id)) == 2


def test_a_notices_undo_takes_back_its_own_change_or_nothing(two_tabs):
    first, second = two_tabs
    first.do("copy-schedule", name="spill").do("delete-schedule", name="spill")
    (offer,) = first.tab.notice.offers
    second.do("retain", "a")
    assert "Undo" not in first.do("refresh").text("notice")
    assert "Nothing was done" in first.do(offer.command, **offer.options).notice
    assert first.latency == RETAIN
    second.do("undo")
    assert "spill" in first.do(offer.command, **offer.options).project.schedules


def test_apply_to_every_repeat_does_not_repeat_the_other_tabs_edit(two_tabs):
    first, second = two_tabs
    second.do("open-project", project_id=first.do("open-example", name="Transformer").id)
    mine, theirs = (op.name for op in first.project.graph.ops[2:4])
    apply = first.do("tile", mine, tile=32).control("repeat-edit")
    before = second.do("tile", theirs, tile=64).project
    assert "Nothing was done" in first.send(apply).notice and first.project is before


def test_discard_spares_a_project_that_another_tab_has_used(two_tabs):
    first, second = two_tabs
    old = first.id
    discard = first.upload(WORKED / "mlp/graph.json").control("discard-project")
    second.do("open-project", project_id=first.id).do("device", name="a100").do(
        "open-project", project_id=old
    )
    assert "was not discarded" in first.send(discard).notice and "mlp" in first.names


def test_resetting_a_fusers_options_keeps_the_users_patterns(visitor):
    visitor.do("add-pattern", "a", "h", value={"name": "mine"})
    visitor.do("fuser-option", fuser="patterns", name="max_group", value="2").do(
        "reset-fuser", fuser="patterns"
    )
    assert visitor.project.fuser_options == {
        "patterns": {"patterns": [{"name": "mine", "ops": ["gelu", "matmul"]}]}
    }


@pytest.mark.parametrize("backup", ["duplicate", "rename"])
def test_an_uploaded_project_never_opens_a_backup(visitor, backup):
    if backup == "duplicate":
        visitor.do("view", name="start").do("duplicate-project", project_id=visitor.id)
    content = make_download(visitor.tab, "project.json").content.encode()
    if backup == "rename":
        visitor.do("rename-project", project_id=visitor.id, value={"name": "backup"})
    kept = next(row.id for row in visitor.tab.library.rows() if row.name != "skip")
    visitor.do("open-example", name="mlp").upload("p.json", content).do("group", "a", "h", "n")
    assert (visitor.latency, visitor.do("open-project", project_id=kept).latency) == (ONE_KERNEL, SPILL)


def test_a_projects_name_travels_with_its_file_and_its_link(visitor, tmp_path):
    visitor.do("rename-project", project_id=visitor.id, value={"name": "Übung <2>"}).do("view", name="export")
    content = make_download(visitor.tab, "project.json").content
    link = visitor.parts["region:sheet"].partition('data-link="?share=')[2].partition('"')[0]
    assert Visitor(server(tmp_path / "one"), view="start").upload("p.json", content.encode()).names == [
        "Übung <2>"
    ]
    assert Visitor(server(tmp_path / "two"), share=link).names == ["Übung <2>"]


def test_a_download_shows_its_warnings(visitor):
    make_download(visitor.upload(Path(RESNET)).tab, "weights")
    assert "239 of the 267 weights are left out" in visitor.do("refresh").text("notice")


def test_saving_goes_on_in_the_background_until_the_disk_has_room(visitor, tmp_path, monkeypatch):
    monkeypatch.setattr(library, "_RETRY_SECONDS", (0.01,))
    errors, write, is_saved = [StoreError("the disk is full"), TypeError()], ProjectStore.write, Event()

    def failing_twice(*arguments):
        if errors:
            raise errors.pop()
        return write(*arguments)

    monkeypatch.setattr(ProjectStore, "write", failing_twice)
    visitor.tab.wake = lambda: visitor.tab.project.is_saved and is_saved.set()
    run_message(visitor.tab, numbered("retain a")[0])
    visitor.tab.library.save_soon()
    assert is_saved.wait(60) and Visitor(server(tmp_path / "data")).latency == RETAIN
