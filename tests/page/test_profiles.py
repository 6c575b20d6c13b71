"""A profile on the page."""

import re

import pytest

from fusionviz.ui.downloads import make_download
from fusionviz.ui.frame import late_parts
from fusionviz.workspace.links import link_text, read_link
from tests.support.tabs import Visitor, server
from tests.support.traces import block

LINEAR, GELU = "Block.0/Linear.0/linear", "Block.0/gelu"


@pytest.fixture
def profiled(visitor):
    return visitor.upload("profile.json", block().content())


def test_the_overview_has_measured_beside_predicted(profiled):
    totals, panel = profiled.text("totals"), profiled.text("panel")
    assert re.match(r"1\.33 ms measured [\d.]+ .s predicted", totals)
    assert "100 µs idle, of 1.43 ms" in totals and "inferred edges" in totals
    assert "measured predicted opaque 760 µs 760 µs 57% elementwise 420 µs" in panel
    assert "gelu × 2 PyTorch does not vectorise it" in panel
    assert "The edges are inferred" in panel
    timeline = late_parts(profiled.tab)["timeline"]
    assert [round(each / 1e3) for each in timeline["latencies"]] == [40, 200, 35, 10, 40, 200, 35, 10, 760]
    assert [round(each / 1e3) for each in timeline["profile"]["idle"]] == [0, 0, 0, 0, 100, 0, 0, 0, 0]


def test_the_inspector_shows_what_a_call_launched_as_text(profiled):
    assert "aten::gelu took 200 µs , against a price of" in profiled.do("select", GELU).text("panel")
    times, good = re.search(
        r"That is ([\d.]+)× the ([\d.]+) µs of a good kernel", profiled.text("panel")
    ).groups()
    assert float(times) * float(good) == pytest.approx(200, rel=0.05)
    profiled.do("select", profiled.project.graph.opaque_ops[0])
    assert "mine::<b>rotate took 760 µs" in profiled.text("panel")
    assert not re.search("<script>|<b>rotate", profiled.parts["region:panel"])


def test_an_edit_starts_from_the_measured_times_and_leaves_what_ran(profiled):
    ran = profiled.project.schedule
    preview = re.search(r'data-preview="(.*?)"', profiled.do("select", LINEAR, GELU).parts["region:panel"])
    entry = profiled.do("group", LINEAR, GELU).tab.state.entry
    assert float(preview[1]) == pytest.approx(entry.cost.kernels[0].latency - 240e3)
    assert entry.expected_latency == pytest.approx(1330e3 + float(preview[1]))
    assert "expected, of 1.33 ms measured" in profiled.text("totals")
    assert (profiled.project.active, profiled.project.schedules["as run"]) == ("my schedule", ran)
    assert list(profiled.do("undo").project.schedules) == ["as run"]


def test_a_step_saves_the_measured_time_less_the_new_price(profiled):
    profiled.finish_jobs()
    step = profiled.tab.project.advice[1].suggestions[0]
    new = [each for each in step.cost.kernels if not each.stock]
    times = {"Linear.0/linear": 40e3, "gelu": 200e3, "Linear.1/linear": 35e3, "add": 10e3}
    gone = sum(times[name.partition("/")[2]] for each in new for name in each.ops)
    assert step.saving == pytest.approx(gone - sum(each.latency for each in new))


def test_it_is_stored_shared_and_exported_whole(profiled, tmp_path):
    profile = profiled.do("group", LINEAR, GELU).project.graph.profile
    again = Visitor(server(tmp_path / "data"), project=profiled.id)
    shared = read_link(link_text(profiled.project))
    exported = make_download(profiled.tab, "project.json").content
    for project in (again.project, shared, again.upload("project.json", exported.encode()).project):
        assert (
            vars(project.graph.profile).items()
            >= {"kernels": profile.kernels, "device": profile.device}.items()
        )
        assert project.schedules == profiled.project.schedules
    assert "expected, of 1.33 ms measured" in again.text("totals")


def test_another_device_has_only_prices(profiled):
    profiled.upload("device.json", b'{"base": "a100"}')
    assert "1.33 ms" not in profiled.text("totals")
    assert "only on h100" in profiled.text("panel")


def test_inferred_edges_give_no_code(profiled):
    assert "edges of this profile are inferred" in profiled.do(
        "choose", GELU, inspector="loops", language="triton"
    ).text("panel")
    sheet = profiled.do("view", name="export").text("sheet")
    assert "Record an execution trace" in sheet and "Triton kernels" not in sheet
