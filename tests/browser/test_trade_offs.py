"""The expected figures are those of examples/worked/skip/spill.expected.json."""

import csv

import pytest
from playwright.sync_api import expect

KERNELS, LAUNCH, BANDWIDTH, BYTES_MOVED = 3, 2000, 16, 2_621_440


def test_each_sweep_and_the_front(explorer, tmp_path):
    def sweep(choice, axis, *ends):
        explorer.choose("Sweep over", choice)
        for label, end in zip(("From", "To"), ends, strict=False):
            explorer.settle()
            explorer.page.get_by_label(label, exact=True).fill(str(end))
            explorer.press("Enter")
        explorer.settle()
        explorer.button("Sweep").click()
        expect(explorer.page.locator(".xtitle")).to_contain_text(axis)
        return list(csv.DictReader(explorer.download("sweep", tmp_path).read_text().splitlines()))

    def spill(rows):
        return {float(row["value"]): float(row["latency"]) for row in rows if "spill" in row["schedule"]}

    explorer.open_tab("Sweeps")
    curve = spill(sweep("Bandwidth", "bandwidth", 2, 16))
    assert (min(curve), max(curve)) == (2, 16)
    assert curve == pytest.approx({each: KERNELS * LAUNCH + BYTES_MOVED / each for each in curve})

    curve = spill(sweep("Launch cost", "launch cost"))
    assert (min(curve), max(curve)) == (LAUNCH / 8, LAUNCH * 8)
    assert curve == pytest.approx({each: KERNELS * each + BYTES_MOVED / BANDWIDTH for each in curve})

    curve = spill(sweep("Dimension x:0", "x:0"))
    assert (curve[256], curve[512]) == (169_840, KERNELS * LAUNCH + 2 * BYTES_MOVED / BANDWIDTH)

    rows = sweep("Front of latency against fast memory", "fast memory needed")
    latencies = [float(row["latency"]) for row in rows]
    assert latencies == sorted(set(latencies), reverse=True) and latencies[-1] == 51_152
    expect(explorer.page.locator(".scatterlayer .point")).to_have_count(len(rows))


def test_colours_follow_latency_and_bytes(explorer):
    legend = explorer.page.locator(".fv-legend")
    for colouring, figures in (
        ("latency", ["34,768 cycles", "83,920 cycles", "51,152 cycles", "51,152 cycles"]),
        ("bytes", ["524 kB", "1.31 MB", "786 kB", "786 kB"]),
    ):
        explorer.page.get_by_label("Colour by").select_option(colouring)
        expect(explorer.page.locator("[data-op]")).to_contain_text(figures)
        a, h, n, y = (explorer.op(name).evaluate("op => getComputedStyle(op).color") for name in "ahny")
        assert n == y and len({a, h, n}) == 3
        expect(legend.get_by_text(figures[1]).locator("i")).to_have_css("border-top-color", h)
