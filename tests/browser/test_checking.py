import json

from playwright.sync_api import expect

import fusionviz


def test_verify_play_measure_and_export(explorer, tmp_path):
    page = explorer.page
    explorer.open_tab("Verify")
    explorer.button("Verify this schedule").click()
    expect(page.locator("[data-verified=true]")).to_contain_text("match plain evaluation")
    explorer.select("a", "h")
    explorer.press("g")
    expect(page.locator("[data-verified]")).to_have_count(0)

    explorer.open_tab("Tiles")
    explorer.select("y")
    explorer.panel.get_by_role("button", name="128", exact=True).click()
    player = page.locator(".fv-player")
    expect(player.locator('[data-played="y"]')).to_contain_text("[0:128, 0:128]")
    explorer.settle()
    explorer.button("Step").click()
    expect(player.locator('[data-played="y"]')).to_contain_text("[0:128, 128:256]")
    explorer.button("Play").click()
    expect(player).to_contain_text("Step 4 of")
    explorer.open_tab("Measure")

    expect(page.get_by_text("calibrate to compare them")).to_be_visible()
    explorer.settle()
    explorer.button("Measure").click()
    expect(page.get_by_text("predicted, each kernel (ms)")).to_be_visible()
    expect(page.get_by_text("median error")).to_be_visible()

    record = {"pattern": "attention", "device": "a <b>box</b>", "graph": "", "speedup": 2.5, "matches": 1}
    (tmp_path / "db.json").write_text(json.dumps({"records": [record]}))
    explorer.upload(tmp_path / "db.json")
    expect(explorer.notice).to_contain_text("performance database")
    page.get_by_role("button", name="Database").click()
    page.get_by_text("Let patterns use those of a <b>box</b>").click()
    assert record in json.loads(explorer.download("database", tmp_path).read_text())["records"]
    explorer.press("Escape")
    project = fusionviz.load_project(explorer.download("project", tmp_path))
    assert project.fuser_options["patterns"] == {"measured": {"attention": 2.5}, "benefit": "measured"}
    explorer.expand("Share or export")
    assert fusionviz.load_project(explorer.download("ONNX model", tmp_path)).schedule == project.schedule
