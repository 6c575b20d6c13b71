import csv
import json

from playwright.sync_api import expect

import fusionviz
from tests.support.graphs import WORKED
from tests.support.tabs import RETAIN


def test_every_file_and_the_link_open_elsewhere(explorer, visit, tmp_path):
    def text(what):
        return explorer.download(what, tmp_path).read_text(encoding="utf-8")

    explorer.select("a")
    explorer.press("r")
    explorer.click("Export")
    graph = fusionviz.load(WORKED / "skip" / "graph.json")
    retained = fusionviz.load_schedule(WORKED / "skip" / "retain.schedule.json", graph)
    assert fusionviz.load_schedule(explorer.download("schedule", tmp_path), graph) == retained
    assert fusionviz.load_project(explorer.download("ONNX model", tmp_path)).schedule == retained
    rows = csv.DictReader(text("kernel table").splitlines())
    assert [float(row["latency"]) for row in rows] == [18_384, 51_152, 34_768]
    assert "## K3" in text("kernel notes") and "traceEvents" in text("trace") and "K3" in text("loop nests")
    assert text("SVG").count('class="cluster"') == text("DOT").count("subgraph cluster") == 3
    assert "search" in text("comparison") and "void kernel_3(" in text("C file")

    other = visit(explorer.field("Link").input_value())
    assert other.latency == RETAIN and other.page.url != explorer.page.url
    other.upload(project := explorer.download("project", tmp_path))
    other.click("Export")
    first, again = (
        json.loads(each.read_text()) for each in (project, other.download("project", tmp_path / "again"))
    )
    assert again.pop("name").startswith(first.pop("name")) and again == first  # A taken name gets a number.

    reader = visit(explorer.download("HTML file", tmp_path).as_uri())
    assert reader.latency == RETAIN and reader.kernels() == [["a"], ["h"], ["n", "y"]]
    reader.open_tab("Comparison")
    expect(reader.page.locator("tr.active")).to_contain_text("104,304 cycles")


def test_verify_play_and_measure(explorer, tmp_path):
    page = explorer.page
    explorer.click("Export")
    explorer.click("Verify this schedule")
    expect(page.locator("[data-verified=true]")).to_contain_text("match plain evaluation")
    page.get_by_role("row").filter(has_text="K3").click()
    expect(page.locator(".fv-op.selected .fv-kind")).to_have_text(["layernorm", "add"])

    explorer.click("128")
    explorer.open_tab("Tiles")
    explorer.click("Play it tile by tile")
    player = page.locator(".fv-player")
    expect(player.locator('[data-played="y"]')).to_contain_text("[0:128, 0:128]")
    explorer.click("Step")
    expect(player.locator('[data-played="y"]')).to_contain_text("[0:128, 128:256]")
    explorer.click("Play")
    expect(player).to_contain_text("Step 4 of")

    explorer.click("Export")
    expect(page.locator("[data-verified]")).to_have_count(0)
    expect(page.get_by_text("calibrate to compare them")).to_be_visible()
    explorer.click("Measure")
    expect(page.get_by_text("predicted, each kernel (ms)")).to_be_visible()
    expect(page.get_by_text("median error")).to_be_visible()

    record = {"pattern": "attention", "device": "a <b>box</b>", "graph": "", "speedup": 2.5, "matches": 1}
    (tmp_path / "db.json").write_text(json.dumps({"records": [record]}))
    explorer.upload(tmp_path / "db.json")
    explorer.expand("Performance database")
    explorer.click("Let patterns use those of a <b>box</b>")
    assert record in json.loads(explorer.download("database", tmp_path).read_text())["records"]
    project = fusionviz.load_project(explorer.download("project", tmp_path))
    assert project.fuser_options["patterns"] == {"measured": {"attention": 2.5}, "benefit": "measured"}
