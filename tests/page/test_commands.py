"""Each action lands on the thing that it names, and no stale or partial result passes for a current one."""

import json
import re
from threading import Event

import pytest

import fusionviz
from fusionviz import FusionvizError
from fusionviz.fusers import registry
from fusionviz.ir.presets import preset
from fusionviz.render.hardware.fields import device_figures, op_figures, with_typed_figure
from fusionviz.ui.downloads import make_download
from fusionviz.workspace import gallery, improvement
from fusionviz.workspace.background import follow_state
from tests.support.c_files import needs_compiler
from tests.support.graphs import NODE_LIST, WORKED, groups
from tests.support.html_files import blocks
from tests.support.models import RESNET
from tests.support.tabs import ONE_KERNEL, RETAIN, SKIP, SPILL, Visitor, server


@pytest.fixture
def held_search(monkeypatch):
    """Improve waits until this event is set."""
    may_end, run_fuser = Event(), improvement.run_fuser
    monkeypatch.setattr(improvement, "run_fuser", lambda *given: may_end.wait(60) and run_fuser(*given))
    yield may_end
    may_end.set()


def test_improve_writes_to_the_schedule_that_it_started_from(visitor, held_search):
    visitor.do("improve").do("copy-schedule", name="spill")
    held_search.set()
    latencies = {name: entry.cost.latency for name, entry in visitor.finish_jobs().tab.state.own.items()}
    assert (latencies, visitor.project.active) == ({"spill": ONE_KERNEL, "spill copy": SPILL}, "spill copy")


def test_improve_does_not_overwrite_an_edit_or_another_project(visitor, held_search):
    first = visitor.do("improve").do("retain", "a").id
    visitor.do("open-example", name="chain").do("improve").do("open-project", project_id=first)
    held_search.set()
    assert visitor.finish_jobs().latency == RETAIN


def test_improve_is_cancelled_when_its_schedule_changes(visitor, held_search):
    job = visitor.do("improve").tab.project.runs["improve"].job
    with visitor.do("retain", "a").tab.library.lock:
        follow_state(visitor.tab.library, visitor.tab.project)
    assert job.is_cancelled and "Improve was stopped" in visitor.notice


def test_delete_removes_the_named_schedule(visitor):
    visitor.do("copy-schedule", name="spill").do("retain", "a").do("delete-schedule", name="spill")
    assert (list(visitor.project.schedules), visitor.latency) == (["spill copy"], RETAIN)


def test_side_by_side_adopts_only_into_a_schedule_that_is_shown(visitor):
    visitor.upload(WORKED / "skip/one-kernel.schedule.json").upload(WORKED / "skip/retain.schedule.json")
    visitor.finish_jobs().do("view", name="compare", left="spill", right="one-kernel").do("select", "h")
    assert "Adopt K1 of one-kernel into spill" in visitor.text("panel") and "into retain" not in visitor.text(
        "panel"
    )
    visitor.do("adopt", source="one-kernel", kernel=0, into="spill")
    assert (visitor.tab.state.own["spill"].cost.latency, visitor.latency) == (ONE_KERNEL, RETAIN)
    assert "Adopt" not in visitor.do("choose", left="tvm", right="search").text("panel")


def test_undo_in_step_mode_takes_a_step_back_and_nothing_else(visitor):
    before = visitor.do("retain", "a").project
    visitor.do("step-mode", on=True).do("step").do("step").do("undo")
    assert "1 of 4" in visitor.text("totals")
    assert visitor.do("undo").do("undo").notice == "There is no step to take back."
    assert "2 of 4" in visitor.do("redo").do("redo").text("totals") and visitor.project is before


def test_steps_that_a_device_does_not_allow_come_back_with_the_old_one(visitor):
    visitor.do("step-mode", on=True).upload(
        "a.json", b'[{}, {"fuse_with_prev": true}, {"fuse_with_prev": true}]'
    )
    visitor.do("device-figure", path=["max_fusion_depth"], value="2")
    assert "2 of 4" in visitor.text("totals") and "The last 1 step cannot" in visitor.text("panel")
    assert "3 of 4" in visitor.do("device-figure", path=["max_fusion_depth"], value="8").text("totals")


def test_a_model_opens_on_the_device_and_data_type_in_use_but_without_the_fusers_options(visitor):
    visitor.do("device", name="a100").do("dtype", name="float16")
    visitor.do("fuser-option", fuser="stream", name="max_fusion_ops", value="2").finish_jobs()
    assert "stream options changed" in visitor.do("view", name="compare").text("ranking")
    project = visitor.upload(RESNET).project
    assert (project.hardware.name, project.graph.what_if_dtype, project.fuser_options) == (
        "a100",
        "float16",
        {},
    )
    assert visitor.upload(NODE_LIST / "long-skip.json").project.hardware.clock_hz is None  # It names its own.


@pytest.mark.parametrize("name", gallery.EXAMPLE_MODELS)
def test_each_example_model_opens(visitor, name):
    assert visitor.do("open-example", name=name).names == [name, "skip"]


def test_an_edited_device_and_profile_stay_when_a_preset_is_picked(visitor):
    for launch in ("5", "9"):
        visitor.do("device", name="h100").do("device-figure", path=["kernel_launch_cost"], value=launch)
    visitor.do("device", name="a100").do("open-example", name="Attention")
    for name, cycles in (("h100 (edited)", 5000), ("h100 (edited) 2", 9000)):
        assert visitor.do("device", name=name).project.hardware.kernel_launch_cost == cycles
    visitor.do("profile-figure", name="sync_us", value="123").do("profile", value="microcontroller")
    assert visitor.do("profile", value="custom").project.deployment.profile.sync_us == 123


def test_the_generate_form_shows_the_open_graphs_settings_and_new_sizes_keep_the_schedule(visitor):
    visitor.do("generate", template="chain", value={"size": "96", "length": "3", "seed": "5"})
    first, second, _ = visitor.project.graph.op
    visitor.do("group", first, second).do("dialog", name="generate")
    assert re.findall(r'<input value="(\d+)"', visitor.parts["region:dialog"]) == ["96", "3", "5"]
    visitor.do("generate", template="chain", value={"size": "32", "length": "3", "seed": "5"})
    assert (visitor.project.graph.inputs[0].shape, len(visitor.project.schedule.kernels)) == ((32, 32), 2)
    visitor.do(
        "generate", field="generate-chain", template="chain", value={"size": "x", "length": "3", "seed": "5"}
    )
    assert visitor.tab.problem[1].message.startswith("Rows and columns must be a whole number")


@pytest.mark.parametrize("device", ["generic-gpu", "h100", "ethos-u65"])
def test_another_clock_changes_no_figure_that_the_form_shows(device):
    def shown(hardware):
        figures = [*device_figures(hardware), *op_figures(hardware, "gelu")]
        return {each.path: each.value for each in figures if each.path != ("clock_hz",)}

    typed = with_typed_figure(preset(device), ("slow_mem_bandwidth",), "2 TB/s")
    typed = with_typed_figure(typed, ("op_costs", "gelu", "launch_overhead"), "3")
    faster = with_typed_figure(typed, ("clock_hz",), "1.7")
    assert shown(faster) == pytest.approx(shown(typed)) and shown(faster)["slow_mem_bandwidth",] == 2000
    assert faster.clock_hz == 1.7e9


@pytest.mark.parametrize("text", ["-1", "abc", "1e40", "3 parsecs", "nan"])
def test_no_refusal_of_a_figure_uses_an_internal_name(text):
    hardware = preset("h100")
    for figure in (*device_figures(hardware), *op_figures(hardware, "gelu")):
        with pytest.raises(FusionvizError) as refusal:
            with_typed_figure(hardware, figure.path, text)
        assert "_" not in str(refusal.value), figure.path


def test_the_gap_to_the_fusers_has_no_figure_until_all_have_finished(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "registered", {})
    may_end = Event()
    fusionviz.register_fuser("slow", lambda graph, _: may_end.wait(60) and fusionviz.fuse(graph, "tvm"))
    visitor = Visitor(server(tmp_path, SKIP))
    assert "… waiting for 10 fusers" in visitor.text("totals")
    may_end.set()
    assert f"{SPILL / ONE_KERNEL:.2f}× slower than the optimum" in visitor.finish_jobs().text("totals")
    assert "slow" in blocks(make_download(visitor.tab, "html").content)["common"]["schedules"]


@pytest.mark.parametrize(
    ("view", "command", "options", "result"),
    [
        ("export", "verify", {}, "Verified"),
        ("export", "measure", {}, "median error"),
        ("hardware", "sweep", {"over": "launch", "value": {"from": "", "to": ""}}, "Download sweep"),
    ],
)
def test_a_result_goes_away_when_the_schedule_changes(visitor, view, command, options, result):
    visitor.do("view", name=view, hardware="sweeps").do(command, **options).finish_jobs()
    assert result in visitor.text("sheet")
    visitor.do("view", name="explore").do("retain", "a").do("view", name=view)
    assert result not in visitor.text("sheet") and "has changed since the last run" in visitor.text("sheet")


@needs_compiler
def test_measuring_times_c(visitor):
    visitor.do("view", name="export", timed=[]).do("measure").finish_jobs()
    assert "Timed on one thread with C compiled by" in visitor.text("sheet")


@needs_compiler
def test_measuring_under_another_data_type_says_what_ran(visitor):
    visitor.do("dtype", name="int8").do("view", name="export", timed=["spill"]).do("measure").finish_jobs()
    assert "ran in float32" in visitor.text("sheet")


def test_a_schedule_that_was_priced_for_another_device_says_so(visitor):
    saved = make_download(visitor.do("device", name="h100").tab, "json").content
    assert "priced for h100" in visitor.do("device", name="a100").upload("s.json", saved.encode()).notice


def test_a_step_gains_what_it_states_and_a_second_click_does_nothing(visitor):
    visitor.do("open-example", name="Transformer").do("toggle-repeats")
    visitor.do("fuser-option", fuser="search", name="time_limit", value="0").finish_jobs()
    before, stated = (
        visitor.latency,
        float(re.search(r'data-saving="(.*?)"', visitor.parts["region:panel"])[1]),
    )
    step = visitor.control("take-step")
    for _ in range(2):
        assert before - visitor.send(step).latency == pytest.approx(stated)


def test_a_patterns_file_adds_to_those_made_in_the_page_and_removal_takes_the_figure_too(visitor):
    visitor.do("add-pattern", "n", "y", value={"name": "tail"})
    file = {"patterns": [{"name": "gate", "ops": ["gelu", "matmul"]}], "measured": {"gate": 2}}
    visitor.upload("patterns.json", json.dumps(file).encode())
    tail = {"name": "tail", "ops": ["layernorm", "add"]}
    assert visitor.project.fuser_options == {
        "patterns": {"patterns": [tail, *file["patterns"]], "measured": {"gate": 2}}
    }
    assert visitor.do("remove-pattern", name="gate").project.fuser_options == {
        "patterns": {"patterns": [tail]}
    }


def test_the_graph_cannot_be_edited_where_the_edit_would_not_be_seen(visitor):
    assert "in the Explore view" in visitor.do("view", name="compare").do("group", "a", "h").notice
    assert groups(visitor.project.schedule) == ["a", "h", "n y"]
