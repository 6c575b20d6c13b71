import json

from playwright.sync_api import expect


def fill(field, value):
    field.fill(str(value))
    field.press("Enter")


def test_a_device_a_data_type_and_the_choice_of_a_runtime(explorer, tmp_path):
    page, sidebar = explorer.page, explorer.sidebar
    explorer.choose("Hardware preset", "a100")
    expect(explorer.total("latency")).to_contain_text("µs")
    moved = explorer.total("moved").inner_text()
    explorer.choose("Data type", "What if it were float16")
    expect(explorer.total("moved")).not_to_have_text(moved)

    explorer.expand("Cost by op kind")
    before = explorer.latency
    fill(sidebar.get_by_label("Launch overhead (µs)"), 5)
    explorer.expect_latency(before + 5000)
    saved = json.loads(explorer.download("hardware", tmp_path).read_text())
    assert list(saved["op_costs"].values()) == [{"launch_overhead": 5000}]

    explorer.open_tab("Roofline")
    expect(page.get_by_text("matrix, float16: 249.6 TFLOP/s")).to_be_visible()

    explorer.open_tab("Runtimes")
    decision = page.locator(".fv-decision")
    expect(decision).to_contain_text("pays back")
    fill(page.get_by_label("Inferences"), 1)
    expect(decision).to_contain_text("Deploy eager.")
    explorer.choose("Deployment profile", "microcontroller")
    expect(decision).to_contain_text("MB is over the budget of 2 MB")
    page.get_by_role("button", name="Edit profile").click()
    fill(page.get_by_label("Synchronisation (µs)"), -3)
    expect(page.get_by_text("sync_us must be at least 0", exact=False)).to_be_visible()
    page.keyboard.press("Escape")
    assert "## Rejected" in explorer.download("memo", tmp_path).read_text(encoding="utf-8")
