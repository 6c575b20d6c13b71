"""On examples/worked/skip: gelu a → matmul h → layernorm n → add y, which reads a again."""

import os

import pytest
from playwright.sync_api import expect

import fusionviz
from tests.support.browser import serving
from tests.support.graphs import WORKED
from tests.support.html_files import blocks
from tests.support.tabs import ONE_KERNEL, SPILL


def test_each_fuser_says_why_and_its_options_change_the_answer(explorer):
    explorer.click("Compare")
    expect(explorer.page.get_by_role("row").filter(has_text="spill")).to_contain_text("169,840 cycles")
    explorer.op("n").first.click()
    explorer.op("y").first.click(modifiers=["Shift"])
    verdict = {
        name: explorer.panel.locator(f'[data-fuser="{name}"]') for name in ("tvm", "stream", "patterns")
    }
    expect(verdict["tvm"]).to_contain_text("tvm: apart.")
    expect(verdict["stream"]).to_contain_text("stream: fused")
    expect(verdict["patterns"]).to_contain_text("No pattern matches both")

    explorer.page.get_by_role("cell", name="patterns", exact=True).click()
    explorer.open_tab("About the fuser")
    explorer.field("Name of the pattern").fill("tail")
    explorer.click("Add the selection")
    explorer.open_tab("Differences")
    expect(verdict["patterns"]).to_contain_text("patterns: fused. Tail: modelled")
    explorer.open_tab("About the fuser")
    explorer.page.get_by_label("Least benefit").fill("9")
    explorer.open_tab("Differences")
    expect(verdict["patterns"]).to_contain_text("patterns: apart")
    expect(explorer.page.get_by_role("row").filter(has_text="patterns")).to_contain_text("options changed")


def test_side_by_side_attributes_the_gap_and_adopts(explorer):
    for name in ("one-kernel", "retain"):
        explorer.upload(WORKED / "skip" / f"{name}.schedule.json")
    explorer.click("Compare")
    explorer.choose("Right", "spill")
    expect(explorer.panel).to_contain_text("“retain” takes 65,536 cycles less than “spill”")
    gaps = explorer.panel.locator("[data-gap]").evaluate_all("rows => rows.map(row => +row.dataset.gap)")
    assert gaps == [-32_768, -16_384, -16_384]

    explorer.choose("Right", "one-kernel")
    explorer.panel.locator("[data-gap]").click()
    expect(explorer.page.locator(".fv-op.selected")).to_have_count(8)
    explorer.click("Adopt K1 of one-kernel into retain")
    explorer.expect_latency(ONE_KERNEL)
    expect(explorer.panel).to_contain_text("The two schedules are the same")
    explorer.click("Edit spill")
    explorer.expect_latency(SPILL)


def test_typing_in_a_list_runs_no_shortcut(explorer):
    explorer.click("Compare")
    explorer.field("Right").focus()
    explorer.page.keyboard.type("xla")  # On the graph, X folds.
    expect(explorer.panel).to_contain_text("“xla”")
    explorer.press("?")
    expect(explorer.dialog).to_have_count(0)


def test_the_replay_of_stream_shows_its_queue_and_flushes(explorer):
    explorer.click("Compare")
    explorer.open_tab("Replay")
    explorer.choose("Right", "stream")
    for expected in ("'a' is queued", "'h' is queued", "'h' (matmul) is a sync point"):
        explorer.click("Next")
        expect(explorer.panel.locator(".fv-verdict")).to_contain_text(expected)
    assert explorer.kernels() == [["a"], ["h"], ["n"], ["y"]]
    explorer.page.get_by_role("slider").press("End")
    expect(explorer.op("y")).to_have_attribute("data-kernel", "2")


def test_a_long_search_can_be_stopped_with_its_best(explorer):
    explorer.menu("Project", "All projects, lessons and examples")
    explorer.page.get_by_role("button", name="Generate a graph…").click()
    explorer.field("Layers").fill("1")
    explorer.click("Generate")
    explorer.click("Compare")
    explorer.open_tab("About the fuser")
    explorer.choose("Fuser", "search")
    explorer.type("Time limit (seconds)", 600)
    expect(explorer.total("gap")).to_contain_text("waiting for 1 fuser")
    explorer.click("Stop with the best so far")
    expect(explorer.panel).to_contain_text("ended by request")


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
        expect(explorer.total("gap")).to_contain_text("waiting for 1 fuser")
        explorer.select("matmul", "add")
        explorer.press("g")
        expect(explorer.op("add")).to_have_attribute("data-kernel", "0")
        explorer.click("Export")
        assert fusionviz.load_project(explorer.download("project", tmp_path)).schedule.kernels[0].ops == (
            "matmul",
            "add",
        )

        def ask_for_the_report():
            explorer.button("Download HTML file").click()
            explorer.button("Schedule").click()
            (tmp_path / "go").touch()

        report = explorer.file_from(ask_for_the_report, tmp_path).read_text(encoding="utf-8")
        assert "slow" in blocks(report)["common"]["schedules"]
        explorer.settle(background=True)
        expect(explorer.page.locator(":popover-open")).to_contain_text(
            "Your schedules"
        )  # It has stayed open.
        explorer.press("Escape")
        explorer.click("Compare")
        explorer.click("Edit a copy of slow")
        assert explorer.kernels() == [["matmul", "add", "relu"]]
