"""The expected figures are those of examples/worked/skip/spill.expected.json."""

import csv
import json

import pytest
from playwright.sync_api import expect

from fusionviz.ir.presets import preset
from tests.support.tabs import SPILL

KERNELS, LAUNCH, BANDWIDTH, BYTES_MOVED = 3, 2000, 16, 2_621_440


def test_a_figure_takes_effect_on_leaving_and_a_bad_one_is_refused_beside_its_field(explorer, tmp_path):
    explorer.click("Hardware")
    launch = explorer.field("Launch (cycles)")
    launch.fill("3000")
    assert json.loads(explorer.download("hardware", tmp_path).read_text())["kernel_launch_cost"] == 3000
    explorer.expect_latency(SPILL + KERNELS * 1000)
    explorer.type("Launch (cycles)", -1)
    refusal = explorer.sheet.get_by_role("alert")
    expect(refusal).to_have_text("Launch must be at least 0.")
    assert 0 < refusal.bounding_box()["y"] - launch.bounding_box()["y"] < 40
    explorer.menu("Device and data type", "generic-gpu")
    expect(explorer.field("Launch (µs)")).to_have_value("1")
    explorer.press("Control+z")
    expect(launch).to_have_value("3,000")


def test_a_device_a_data_type_the_roofline_and_the_choice_of_a_runtime(explorer, tmp_path):
    page = explorer.page
    explorer.menu("Device and data type", "a100")
    moved = explorer.total("moved").inner_text()
    explorer.menu("Device and data type", "float16")
    expect(explorer.total("moved")).not_to_have_text(moved)
    explorer.click("Hardware")
    reached = 312 * preset("a100").compute_efficiency  # The data sheet has 312 TFLOP/s.
    expect(page.get_by_text(f"matrix, float16: {reached:.1f} TFLOP/s")).to_be_visible()
    explorer.expand("Cost by op kind")
    before = explorer.latency
    explorer.type("Launch overhead (µs)", 5)
    explorer.expect_latency(before + 5000)

    explorer.open_tab("Runtimes")
    decision = page.locator(".fv-decision")
    expect(decision).to_contain_text("pays back")
    explorer.type("Inferences", 1)
    expect(decision).to_contain_text("Deploy eager.")
    explorer.choose("Deployment profile", "microcontroller")
    expect(decision).to_contain_text("MB is over the budget of 2 MB")
    explorer.expand("Edit profile")
    explorer.type("Synchronisation (µs)", -3)
    expect(explorer.sheet.get_by_role("alert")).to_contain_text("must be at least 0")
    assert "## Rejected" in explorer.download("memo", tmp_path).read_text(encoding="utf-8")
    explorer.expand("Edit runtimes")
    explorer.field("Name of a copy").fill("mine")
    explorer.click("Add a copy")
    explorer.choose("Its schedule", "yours: spill")
    explorer.field("Footprint (MB)").fill("0.5")
    runtime = json.loads(explorer.download("all runtimes", tmp_path).read_text())["runtimes"]["mine"]
    assert (runtime["schedule"], runtime["footprint_mb"]) == ("spill", 0.5)

    explorer.open_tab("Roofline")
    point = page.locator(".scatterlayer .trace").last.locator(".point").first
    point.hover(force=True)
    page.locator(".hovertext").wait_for()
    point.click(force=True)
    expect(page.locator(".fv-op.selected .fv-kind")).to_have_text(["gelu"])


def test_each_sweep_and_the_front(explorer, tmp_path):
    def sweep(choice, axis, *ends):
        explorer.choose("Sweep over", choice)
        for name, end in zip(("from", "to"), ends, strict=False):
            explorer.sheet.locator(f"[name={name}]").fill(str(end))
        explorer.click("Sweep")
        explorer.settle(background=True)
        expect(explorer.page.locator(".xtitle")).to_contain_text(axis)
        rows = csv.DictReader(explorer.download("sweep", tmp_path).read_text(encoding="utf-8").splitlines())
        return [row for row in rows if row["row"] == "point"]

    def spill(rows):
        return {float(row["value"]): float(row["latency"]) for row in rows if "spill" in row["schedule"]}

    explorer.click("Hardware")
    explorer.open_tab("Sweeps")
    curve = spill(sweep("Bandwidth", "bandwidth", 2, 16))
    assert (min(curve), max(curve)) == (2, 16)
    assert curve == pytest.approx({each: KERNELS * LAUNCH + BYTES_MOVED / each for each in curve})

    curve = spill(sweep("Launch cost", "launch cost"))
    assert (min(curve), max(curve)) == (LAUNCH / 8, LAUNCH * 8)
    assert curve == pytest.approx({each: KERNELS * each + BYTES_MOVED / BANDWIDTH for each in curve})

    curve = spill(sweep("Dimension x:0", "x:0"))
    assert (curve[256], curve[512]) == (SPILL, KERNELS * LAUNCH + 2 * BYTES_MOVED / BANDWIDTH)

    rows = sweep("Front of latency against fast memory", "fast memory needed")
    latencies = [float(row["latency"]) for row in rows]
    assert latencies == sorted(set(latencies), reverse=True) and latencies[-1] == 51_152
    expect(explorer.page.locator(".scatterlayer .point")).to_have_count(len(rows))

    explorer.menu("Device and data type", "generic-gpu")
    curve = spill(sweep("Fast memory", "fast memory (MB)", 2, 8))
    assert (min(curve), max(curve)) == (2e6, 8e6)
