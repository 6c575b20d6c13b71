"""On examples/worked/skip: gelu a → matmul h → layernorm n → add y, which reads a again."""

import json
import os

import pytest
from playwright.sync_api import expect

from tests.support.browser import serving
from tests.support.graphs import WORKED


def test_each_fuser_says_why_and_its_options_change_the_answer(explorer):
    explorer.select("n", "y")
    verdict = {
        name: explorer.panel.locator(f'[data-fuser="{name}"]') for name in ("tvm", "stream", "patterns")
    }
    expect(verdict["tvm"]).to_have_text("tvm: apart. A reduction only receives producers.")
    expect(verdict["stream"]).to_contain_text("stream: fused")
    expect(verdict["patterns"]).to_contain_text("No pattern matches both")

    explorer.open_tab("Fusers")
    expect(explorer.page.get_by_role("row").filter(has_text="spill")).to_contain_text("169,840 cycles")
    explorer.page.get_by_role("button", name="Your patterns").click()
    explorer.page.get_by_label("Name of the pattern").fill("tail")
    explorer.button("Add the selection").click()
    expect(verdict["patterns"]).to_contain_text("patterns: fused. Tail: modelled")
    explorer.page.get_by_role("button", name="Options").click()
    explorer.page.get_by_label("Least benefit").fill("9")
    explorer.press("Enter")
    expect(verdict["patterns"]).to_contain_text("under min_benefit (9)")


def test_side_by_side_attributes_the_gap_and_adopts(explorer):
    explorer.upload(WORKED / "skip" / "one-kernel.schedule.json")
    explorer.expect_latency(51_152)
    explorer.upload(WORKED / "skip" / "retain.schedule.json")
    explorer.expect_latency(104_304)
    explorer.open_tab("Side by side")
    explorer.choose("Right", "spill")
    expect(explorer.page.locator(".fv-pane-title")).to_have_text(
        ["retain: 104,304 cycles", "spill: 169,840 cycles"]
    )
    gaps = explorer.panel.locator("[data-gap]").evaluate_all("rows => rows.map(row => +row.dataset.gap)")
    assert gaps == [-32_768, -16_384, -16_384]

    explorer.choose("Right", "one-kernel")
    expect(explorer.panel).to_contain_text("3 kernels against 1")
    explorer.op("h").last.click()
    explorer.button("Adopt K1 of one-kernel").click()
    explorer.expect_latency(51_152)
    expect(explorer.panel).to_contain_text("The two schedules are the same")
    explorer.choose("Right", "spill")
    expect(explorer.panel).to_contain_text("against spill")
    explorer.button("Adopt all of it").last.click()
    explorer.expect_latency(169_840)


def test_the_replay_of_stream_shows_its_queue_and_flushes(explorer):
    explorer.open_tab("Replay")
    explorer.choose("Fuser to replay", "stream")
    expect(explorer.panel).to_contain_text("stream0 of")
    for expected in ("'a' is queued", "In the queue: 2 ops", "flush: 'h' (matmul) is a sync point"):
        explorer.settle()
        explorer.button("Next").click()
        expect(explorer.panel).to_contain_text(expected)
    assert explorer.kernels() == [["a"], ["h"], ["n"], ["y"]]
    explorer.page.get_by_role("slider").press("End")
    expect(explorer.op("y")).to_have_attribute("data-kernel", "2")


def test_step_mode_from_first_op_to_score(explorer, tmp_path):
    def step(placed):
        explorer.settle()
        explorer.button("Take this step").click()
        expect(explorer.total("step")).to_contain_text(f"{placed} of 4")
        explorer.settle()

    explorer.open_tab("Step mode")
    explorer.choose("In fast memory afterwards", "a")
    explorer.press("Escape")
    step(1)
    expect(explorer.total("latency")).to_contain_text("18,384 cycles")
    expect(explorer.panel).to_contain_text("262 kB, in fast memory2 uses left")
    explorer.page.get_by_text("The open kernel", exact=True).click()
    explorer.page.get_by_role("radio", name="256").click()
    step(2)
    explorer.page.get_by_text("The open kernel", exact=True).click()
    explorer.page.get_by_role("radio", name="256").click()
    step(2)
    expect(explorer.notice).to_contain_text("Refused: kernel K1 would be 262,144 bytes over")
    explorer.button("Step back").click()
    expect(explorer.total("step")).to_contain_text("1 of 4")
    for placed in (2, 3, 4):
        step(placed)
    expect(explorer.panel).to_contain_text("Done")
    expect(explorer.total("score")).to_contain_text("0.")
    actions = json.loads(explorer.download("actions", tmp_path).read_text())
    assert [action["retain"] for action in actions] == [[0], [0], [0], []]


_SCRIPT = """
import pathlib, sys, time
import fusionviz
from fusionviz import lazy

go = pathlib.Path(sys.argv[1])

def slow(graph, hardware):
    while not go.exists():
        time.sleep(0.05)
    return fusionviz.fuse(graph, "tvm")

fusionviz.register_fuser("slow", slow)
recorder = lazy.Recorder()
y = lazy.relu(recorder.input("x", (64, 64)) @ recorder.weight("w", (64, 64)) + 1)
fusionviz.explore(recorder.graph(y), port=int(sys.argv[-1]), browser=False)
"""


@pytest.mark.skipif(os.name != "posix", reason="ends the script, and its server with it, by SIGTERM")
def test_a_script_opens_its_graph_and_the_page_works_while_its_fuser_runs(visit, tmp_path):
    (tmp_path / "script.py").write_text(_SCRIPT)
    with serving(tmp_path / "go", command=("script",), cwd=tmp_path) as address:
        explorer = visit(address, wait_for_fusers=False)
        expect(explorer.sidebar).to_contain_text("Running slow (8 of 9 fusers done)")
        explorer.select("matmul", "add")
        explorer.press("g")
        expect(explorer.op("add")).to_have_attribute("data-kernel", "0")
        (tmp_path / "go").touch()
        explorer.button("Continue from slow").click()
        assert explorer.kernels() == [["matmul", "add", "relu"]]


@pytest.mark.skipif(os.name != "posix", reason="ends the script, and its server with it, by SIGTERM")
def test_the_sidebar_stays_put_and_its_list_open_when_a_fuser_ends(visit, tmp_path):
    (tmp_path / "script.py").write_text(_SCRIPT)
    with serving(tmp_path / "go", command=("script",), cwd=tmp_path) as address:
        explorer = visit(address, size=(1280, 720), wait_for_fusers=False)
        expect(explorer.sidebar).to_contain_text("Running slow")
        box = explorer.open_list("Schedule being edited")
        place = box.bounding_box()
        (tmp_path / "go").touch()
        expect(explorer.page.locator(".fv-standing")).to_contain_text("slow")
        explorer.settle()
        assert (box.bounding_box(), box.get_attribute("aria-expanded")) == (place, "true")
