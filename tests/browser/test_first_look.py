"""What a user sees on opening a model, at any size of window, and how the charts lead to the graph."""

import re

import pytest
from playwright.sync_api import expect

import fusionviz
from fusionviz.generate import generate
from tests.support import traces
from tests.support.browser import serving
from tests.support.graphs import ROOT
from tests.support.layout import controls_shown, layout_faults, low_contrast
from tests.support.models import MINILM_DIMS, RESNET, minilm


def assert_is_mostly_graph(explorer):
    area = explorer.page.locator(".fv-window").bounding_box()
    assert area["width"] * area["height"] >= 1440 * 900 / 2
    assert len(controls := controls_shown(explorer.page)) <= 15, controls


def test_a_first_visit_invites_a_click_that_pays_off(visit):
    command = ("streamlit", "run", "app.py", "--server.headless=true")
    with serving(command=command, port_flag="--server.port", cwd=ROOT) as address:
        explorer = visit(address)
        expect(explorer.total("latency")).to_contain_text(re.compile(r"µs±\d+% on h100"))
        assert_is_mostly_graph(explorer)
        before = explorer.latency
        explorer.panel.locator("[data-saving]").first.click()
        assert explorer.latency < before / 2


def test_minilm_from_first_look_to_export(visit, tmp_path):
    with serving(minilm()) as address:
        explorer = visit(address, wait_for_fusers=False)
        page, graph = explorer.page, fusionviz.load(minilm(), dims=MINILM_DIMS)
        assert explorer.latency == fusionviz.evaluate(graph).latency
        expect(page.locator("[data-fold]")).to_contain_text(["embeddings", "layer × 6"])
        step = explorer.panel.locator("[data-saving]", has_text="Fuse attention")
        expect(step).to_contain_text("in 6 places")
        assert_is_mostly_graph(explorer)

        page.locator(".fv-share", has_text="intermediate × 6").click()
        expect(page.locator(".fv-breadcrumb")).to_contain_text("layer.0›intermediate")
        ops = [f"/encoder/layer.0/intermediate/dense/{name}" for name in ("MatMul", "Add")]
        explorer.select(*ops)
        explorer.press("g")
        explorer.click("Copy layer.0 to its 5 repeats")
        expect(explorer.total("kernels").locator("strong")).to_have_text("312")
        page.locator(".fv-breadcrumb button").first.click()
        expect(page.locator("[data-fold]")).to_contain_text(["embeddings", "layer × 6"])
        before, saving = explorer.latency, float(step.get_attribute("data-saving"))
        step.click()
        explorer.expect_latency(before - saving)

        explorer.menu("Project", "Change sizes…")
        explorer.field("sequence_length").fill("32")
        explorer.click("Change sizes")
        expect(page.locator("[data-fold]").first).to_contain_text("1×32×384")
        explorer.click("Export")
        smaller = fusionviz.load(minilm(), dims=MINILM_DIMS | {"sequence_length": 32})
        saved = fusionviz.load_schedule(explorer.download("schedule", tmp_path), smaller)
        assert fusionviz.evaluate(smaller, saved).latency == explorer.latency
        explorer.click("Verify this schedule")
        expect(page.locator("[data-verified=true]")).to_contain_text("match ONNX Runtime", timeout=120_000)


def test_resnet_by_path_from_first_look_to_a_fusers_schedule(visit, server):
    explorer = visit(f"{server}/?view=start")
    explorer.field("Or a path on this machine, or hf:OWNER/NAME").fill(str(RESNET))
    explorer.press("Enter")
    expect(explorer.panel.locator("[data-saving]")).to_have_count(3)
    assert_is_mostly_graph(explorer)
    for box in explorer.page.locator("[data-fold]").all():
        expect(box).to_be_in_viewport(ratio=0.9)
    explorer.page.locator('[data-fold="block0"]').click()
    explorer.select("n0", "n1", "n2")
    explorer.press("g")
    assert explorer.kernels()[0] == ["n0", "n1", "n2"]
    explorer.click("Compare")
    explorer.click("Edit a copy of greedy")
    graph = fusionviz.load(RESNET)
    explorer.expect_latency(fusionviz.evaluate(graph, fusionviz.fuse(graph, "greedy")).latency)


def test_find_fold_repeat_and_colour_in_a_big_model(explorer, tmp_path):
    page = explorer.page
    fusionviz.save(generate("transformer", {"layers": 30}), tmp_path / "graph.json")
    explorer.upload(tmp_path / "graph.json")
    page.locator('[data-row="layer0/mlp"]').click()
    expect(page.locator("[data-fold]")).to_contain_text(["layer × 29"])
    explorer.find("layer0/mlp/up")
    explorer.select("layer0/mlp/up", "layer0/mlp/up_add")
    expect(explorer.panel).to_contain_text("Grouping would save")
    explorer.press("g")
    explorer.click("Apply to every repeat")
    expect(explorer.total("kernels").locator("strong")).to_have_text("840")
    explorer.press("Control+z")
    expect(explorer.total("kernels").locator("strong")).to_have_text("870")
    explorer.press("a", "g")
    expect(explorer.notice).to_contain_text("made in 29 repeats")

    explorer.press("/")
    page.keyboard.type("softmax layer17")
    expect(explorer.panel).to_contain_text("1 op found")
    explorer.press("Enter")
    expect(explorer.op("layer17/attention/softmax")).to_be_in_viewport()
    explorer.press("Escape", "x")
    expect(page.locator("[data-fold]")).to_contain_text(["layer × 29"])

    explorer.menu("View", "Kernels")
    expect(page.locator("[data-fold]").first).to_contain_text("matmul + add")
    minimap = page.locator(".fv-minimap")
    minimap.click(position={"x": 22, "y": minimap.bounding_box()["height"] - 3})
    expect(explorer.op("layer29/mlp/residual")).to_be_in_viewport()
    assert page.locator("[data-op]").count() < 100

    explorer.menu("View", "What bounds it")
    explorer.press("k")
    page.locator(".fv-kernel-table tbody tr").first.click()
    expect(explorer.op("layer0/mlp/up")).to_be_in_viewport()
    expect(explorer.op("layer0/mlp/up")).to_contain_text("matrix rate")


def test_colours_follow_latency_and_bytes(explorer):
    for colouring, figures in (
        ("Latency", ["34,768 cycles", "83,920 cycles", "51,152 cycles", "add"]),
        ("Bytes moved", ["524 kB", "1.31 MB", "786 kB", "add"]),
    ):
        explorer.menu("View", colouring)
        expect(explorer.page.locator("[data-op]")).to_contain_text(figures)
        a, h, n, y = (explorer.op(name).get_attribute("color") for name in "ahny")
        assert n == y and len({a, h, n}) == 3


def test_the_timeline_zooms_and_a_click_reveals_the_kernel_or_lists_a_peak(explorer):
    """The three kernels take 20%, 49% and 30% of the time."""
    page, selected = explorer.page, explorer.page.locator(".fv-op.selected .fv-kind")
    tracks = page.locator(".fv-tracks canvas").bounding_box()

    def point(across, down):
        return tracks["x"] + across * tracks["width"], tracks["y"] + down * tracks["height"]

    page.mouse.click(*point(0.75, 0.1))
    expect(selected).to_have_text(["layernorm", "add"])
    page.mouse.move(*point(0.01, 0.1))
    for _ in range(5):
        page.mouse.wheel(0, -100)
    expect(explorer.button("Show all")).to_be_visible()
    page.wait_for_timeout(300)  # The browser may still be delivering the wheel's events.
    page.mouse.click(*point(0.45, 0.4))  # On the same axis, this is now in the first kernel's memory.
    expect(selected).to_have_text(["gelu"])
    expect(explorer.panel.locator('[data-memory="Fast memory"]')).to_be_visible()

    page.locator(".fv-track-titles div", has_text="Slow memory").click()
    slow = explorer.panel.locator('[data-memory^="Slow"]')
    expect(slow).to_contain_text("786 kB")
    assert sorted(slow.locator(".fv-row .fv-grow").all_inner_texts()) == ["a", "h", "y"]


@pytest.mark.parametrize(
    ("size", "scheme"), [((1024, 700), "dark"), ((1440, 900), "light"), ((390, 844), "light")]
)
def test_nothing_is_cut_off_or_covered_and_all_text_can_be_read(visit, skip_link, size, scheme):
    explorer = visit(skip_link, size=size, scheme=scheme)

    def check(place):
        explorer.settle(background=True)
        expect(explorer.page.locator("[data-figure]:not(:has(.main-svg))")).to_have_count(0)
        assert (place, layout_faults(explorer.page), low_contrast(explorer.page)) == (place, [], [])

    for name in "ahny":
        expect(explorer.op(name)).to_be_in_viewport(ratio=1)
    explorer.menu("Device and data type", "h100")
    check("overview")
    explorer.select("h")
    for name in ("Kernel", "Tiles", "Memory", "Code"):
        explorer.open_tab(name)
        check(name)
    for view, tabs in (
        ("Compare", ["Replay", "About the fuser"]),
        ("Hardware", ["Sweeps", "Runtimes"]),
        ("Export", []),
    ):
        explorer.click(view)
        check(view)
        for name in tabs:
            explorer.open_tab(name)
            check(name)
    explorer.menu("Project", "All projects, lessons and examples")
    check("start")
    explorer.click("A skip connection")
    check("lesson")


def test_a_profiles_timeline_has_its_measured_and_idle_time(explorer, tmp_path):
    """Of its 1,430 µs, the second layer's first kernel has those from 385 to 425, after 100 idle ones."""
    explorer.upload(traces.block().write(tmp_path))
    page = explorer.page
    tracks = page.locator(".profiled .fv-tracks canvas").bounding_box()
    page.mouse.move(tracks["x"] + 400 / 1430 * tracks["width"], tracks["y"] + 5)
    tip = re.compile(r"K5 linear40 µs measured, [\d.]+ µs predicted, after 100 µs idle")
    expect(page.locator(".fv-timeline .fv-tip")).to_contain_text(tip)
