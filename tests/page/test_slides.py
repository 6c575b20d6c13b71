"""Slides, and the HTML file that plays them and opens again as its project."""

import gzip
import html
import json
import re
from base64 import b64encode
from dataclasses import replace
from random import Random

import pytest

import fusionviz
from fusionviz.ui.downloads import make_download
from fusionviz.workspace.links import link_text, read_link
from tests.support.graphs import ROOT, WORKED, worked
from tests.support.html_files import blocks, with_slides
from tests.support.random_visits import FILES
from tests.support.tabs import RETAIN, SPILL, Visitor, server

HOSTILE = '</script><img src=x onerror="alert(1)"> &amp; <!--'


def add(visitor, caption):
    return visitor.do("add-slide", value={"caption": caption})


def latencies(visitor):
    return [visitor.tab.state.own[name].cost.latency for name, _ in visitor.project.slides]


def captions(visitor):
    return [caption for _, caption in visitor.project.slides]


def test_a_slide_keeps_its_schedule_whatever_is_edited_next(visitor):
    add(add(visitor, "Spilled").do("retain", "a"), "Retained")
    assert latencies(visitor) == [SPILL, RETAIN]
    visitor.do("switch-schedule", name="Retained").do("retain", "a")
    assert visitor.latency == SPILL and latencies(visitor) == [SPILL, RETAIN]
    assert "1. Spilled 169,840 cycles" in visitor.text("slides")
    assert "Put the edit on the slide" in visitor.text("notice")
    assert latencies(visitor.do("replace-slide", name="Retained")) == [SPILL, SPILL]


def test_an_edit_that_started_from_a_slide_can_be_made_in_every_repeat(visitor):
    add(visitor.do("open-example", name="Transformer"), "Unfused").do("switch-schedule", name="Unfused")
    count = len(visitor.project.graph.ops)
    visitor.do("group", "layer0/mlp/down", "layer0/mlp/down_add").send(visitor.control("repeat-edit"))
    assert len(visitor.project.schedule.kernels) == count - 12
    assert len(visitor.project.schedules["Unfused"].kernels) == count


def test_slides_are_changed_moved_deleted_and_brought_back(visitor):
    add(add(add(visitor, "One"), "One"), "Three")
    assert add(visitor, "  ").notice == "A slide needs a caption."
    visitor.do("set-caption", name="One 2", value={"caption": "Two"})
    assert visitor.project.slides[1] == ("Two", "Two")
    assert captions(visitor.do("undo")) == ["One", "One", "Three"]
    assert captions(visitor.do("redo").do("move-slide", name="Three", by=-1)) == ["One", "Three", "Two"]
    visitor.do("rename-schedule", name="One", value={"name": "start"})
    assert visitor.do("set-caption", name="start", value={"caption": "First"}).project.slides[0] == (
        "start",
        "First",
    )
    assert captions(visitor.do("delete-schedule", name="Three")) == ["First", "Two"]
    assert visitor.do("move-slide", name="Three", by=1).notice == "There is no slide “Three”."
    assert captions(visitor.do("undo")) == ["First", "Three", "Two"]


def test_slides_outlast_the_server_and_travel_in_the_link_and_the_file(visitor, tmp_path):
    add(add(visitor, HOSTILE).do("retain", "a"), "Retained")
    assert "<img" not in visitor.parts["region:slides"]
    assert Visitor(server(tmp_path / "data")).project == visitor.project
    assert read_link(link_text(visitor.project)) == visitor.project

    file = make_download(visitor.finish_jobs().tab, "html")
    assert "<img" not in file.content and "<img" not in json.dumps(
        blocks(file.content)["schedule-1"]["regions"]
    )
    other = Visitor(server(tmp_path / "other")).upload(file.file_name, file.content.encode())
    assert other.project == visitor.project and captions(other) == [HOSTILE, "Retained"]
    assert other.names[0] == visitor.names[0]


def test_slides_follow_an_edit_of_the_text(visitor):
    visitor.do("open-text", name="Softmax by hand").do("group", "shifted", "e")
    add(visitor, "Fused").do("type-text", code=visitor.project.graph.text.code + "z = y.relu()\n")
    kernels = [kernel.ops for kernel in visitor.project.schedules["Fused"].kernels]
    assert ("shifted", "e") in kernels and ("z",) in kernels and captions(visitor) == ["Fused"]


@pytest.mark.parametrize(
    ("slides", "cause"),
    [
        ([{"schedule": "mien", "caption": "a"}], r"slides\[0\].*'mien'.*'mine'"),
        ([{"schedule": "mine", "caption": "a"}] * 2, r"slides\[1\].*has a slide already"),
        ([{"schedule": "mine"}], r"slides\[0\].caption: it is missing"),
    ],
)
def test_a_wrong_slide_in_a_file_is_named(tmp_path, slides, cause):
    graph, path = worked("skip"), tmp_path / "project.json"
    fusionviz.save(with_slides(graph, {"mine": fusionviz.fuse(graph)}), path)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"slides": slides}))
    with pytest.raises(fusionviz.FusionvizError, match=cause):
        fusionviz.load_project(path)


@pytest.fixture
def exported(run, tmp_path):
    graph = replace(worked("skip"), source="/home/someone/secret.onnx")
    retained = fusionviz.load_schedule(WORKED / "skip/retain.schedule.json", graph)
    fusionviz.save(with_slides(graph, {"Retained": retained}), tmp_path / "project.json")
    assert run("export", tmp_path / "project.json", "--format", "html", "-o", tmp_path / "a.html").status == 0
    return tmp_path / "a.html"


def test_the_commands_take_the_file_as_a_project_that_names_no_path(run, exported):
    assert run("evaluate", exported, "--json").json["latency"] == RETAIN
    assert run("evaluate", WORKED / "skip/graph.json", exported, "--json").json["latency"] == RETAIN
    assert "secret" not in json.dumps(blocks(exported.read_text(encoding="utf-8")))


def test_a_file_that_was_saved_again_opens_and_a_damaged_one_says_why(run, exported):
    text = exported.read_text(encoding="utf-8")
    start = text.index('id="fusionviz-project">') + len('id="fusionviz-project">')

    def outcome(content, encoding="utf-8"):
        exported.write_bytes(content.encode(encoding))
        return run("evaluate", exported, "--json")

    saved_again = (
        f"<!-- saved from url=(0014)about:internet -->\r\n{text[: start + 9]}\r\n{text[start + 9 :]}"
    )
    assert outcome(saved_again, "utf-8-sig").json["latency"] == RETAIN
    assert "cut short" in outcome(text[: start + 50]).err
    assert "is damaged" in outcome(f"{text[:start]}*{text[start:]}").err
    assert "no project in it" in outcome("<!DOCTYPE html><html><body>A report</body></html>").err
    other = b64encode(gzip.compress(b"[1]")).decode()
    assert "should be an object" in outcome(f"{text[:start]}{other}</script>").err


@pytest.mark.parametrize(
    "name", ["typed.py", "lesson.json", "profile.json", pytest.param("config.json", marks=pytest.mark.slow)]
)
def test_every_control_in_the_file_works_without_a_server(visitor, name):
    content = FILES[name](Random(0))
    visitor.upload(name, content.encode() if isinstance(content, str) else content)
    visitor.do("fuser-option", fuser="search", name="time_limit", value="0")
    add(visitor, "Start").finish_jobs()
    recorded = blocks(make_download(visitor.tab, "html").content)
    markup = json.dumps(recorded).replace('\\"', '"')
    used = {
        re.search('"command":"(.*?)"', html.unescape(each))[1]
        for each in re.findall('data-send="(.*?)"', markup)
    }
    script = (ROOT / "fusionviz/ui/static/recording.js").read_text(encoding="utf-8")
    assert {"show-kernel", "choose"} <= used <= set(re.findall(r'(?m)^    "?([\w-]+)"?: \(', script))
    assert not re.search("data-download|data-upload|<input|<form", markup)
