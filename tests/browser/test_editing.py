"""The expected latencies are those of examples/worked/skip."""

from playwright.sync_api import expect

SPILL, RETAIN, RELEASE_EARLY, RECOMPUTE, ONE_KERNEL = 169_840, 104_304, 137_072, 102_304, 51_152


def test_retain_release_undo_and_redo(explorer):
    assert explorer.latency == SPILL
    explorer.select("a")
    explorer.press("r")
    explorer.expect_latency(RETAIN)
    expect(explorer.total("latency")).to_contain_text("104,304 cycles−65,536 cycles")
    expect(explorer.page.locator('[data-passage="retain"]')).to_have_count(2)
    explorer.select("h")
    expect(explorer.panel).to_contain_text(
        "Memory-bound: moving 786 kB (262 kB of it re-read) takes 49,152 cycles"
    )
    explorer.panel.get_by_label("Retain a").click()
    explorer.expect_latency(RELEASE_EARLY)
    explorer.press("Control+z", "Control+z")
    explorer.expect_latency(SPILL)
    explorer.press("Control+Shift+z")
    explorer.expect_latency(RETAIN)


def test_group_tile_split_and_ungroup(explorer):
    explorer.select("a", "h", "n")
    explorer.press("g")
    assert explorer.kernels() == [["a", "h", "n", "y"]]
    explorer.panel.locator("[name=axis0]").fill("64")
    explorer.panel.locator("[name=axis1]").fill("256")
    explorer.button("Set").click()
    expect(explorer.total("peak")).to_contain_text("590 kB")
    assert explorer.latency == ONE_KERNEL
    explorer.button("256").click()
    expect(explorer.panel).to_contain_text("Does not fit: 524 kB over")  # Six whole tensors in room for four.
    expect(explorer.op("y")).to_contain_text("does not fit")
    explorer.select("h")
    explorer.button("Split").click()
    assert explorer.kernels() == [["a"], ["h"], ["n", "y"]]
    explorer.select("y")
    explorer.press("u")
    assert explorer.kernels() == [["a"], ["h"], ["n"], ["y"]]


def test_a_cycle_is_refused_with_its_path_and_an_offer(explorer):
    explorer.select("a", "y")
    explorer.press("g")
    expect(explorer.notice).to_contain_text("a → h → n")
    assert explorer.latency == SPILL
    explorer.button("Include the 1 op between").click()
    assert explorer.kernels() == [["a", "h", "n", "y"]]


def test_an_edge_prices_its_three_ways(explorer):
    explorer.click_edge("a", "y")
    ways = {way: explorer.panel.locator(f'[data-way="{way}"]') for way in ("spill", "retain", "recompute")}
    expect(ways["spill"]).to_contain_text("169,840 cycles")
    expect(ways["retain"]).to_contain_text("104,304 cycles")
    ways["recompute"].click()
    expect(explorer.op("a")).to_contain_text("also in K3")
    explorer.select("a", "h")
    explorer.press("c")
    explorer.panel.locator("[name=axis0]").wait_for()
    explorer.settle()
    explorer.panel.locator("[name=axis0]").fill("64")
    explorer.panel.locator("[name=axis1]").fill("256")
    explorer.panel.locator("[name=depth]").fill("")
    explorer.press("Enter")
    explorer.expect_latency(RECOMPUTE)


def test_twenty_quick_edits_all_arrive(explorer):
    explorer.select("a")
    for _ in range(21):
        explorer.page.keyboard.press("r", delay=15)
    assert explorer.latency == RETAIN
    explorer.press(*["Control+z"] * 20)
    assert explorer.latency == RETAIN
    explorer.press("Control+z")
    assert explorer.latency == SPILL
    expect(explorer.button("Undo")).to_be_disabled()


def test_box_select_pan_zoom_and_fit(explorer):
    badge = explorer.op("a").locator(".fv-badge")
    mouse, start = explorer.page.mouse, badge.bounding_box()
    end = explorer.op("h").bounding_box()
    explorer.page.keyboard.down("Shift")
    mouse.move(start["x"] - 150, start["y"] + 2)
    mouse.down()
    mouse.move(end["x"] + 40, end["y"] + 5, steps=3)
    mouse.up()
    explorer.page.keyboard.up("Shift")
    explorer.press("g")
    assert explorer.kernels() == [["a", "h"], ["n", "y"]]

    mouse.move(start["x"] - 150, start["y"])
    mouse.down()
    mouse.move(start["x"] - 90, start["y"] + 40, steps=3)
    mouse.up()
    moved = badge.bounding_box()
    assert (round(moved["x"] - start["x"]), round(moved["y"] - start["y"])) == (60, 40)
    explorer.button("+").click()
    assert badge.bounding_box()["width"] > 1.25 * start["width"]
    explorer.press("f")
    assert abs(badge.bounding_box()["x"] - start["x"]) < 5


def test_a_bar_selects_its_kernel_in_the_graph(explorer):
    bar = (
        explorer.page.locator(".st-key-overview-latency .barlayer .trace")
        .nth(1)
        .locator(".point")
        .nth(2)
        .bounding_box()
    )
    explorer.page.mouse.move(bar["x"] + 8, bar["y"] + 8)
    explorer.page.locator(".hovertext").wait_for()
    explorer.page.mouse.click(bar["x"] + 8, bar["y"] + 8)
    expect(explorer.page.locator(".fv-op.selected .fv-kind")).to_have_text(["layernorm", "add"])
    explorer.select("a")
    explorer.press("r")
    explorer.expect_latency(RETAIN)
    expect(explorer.page.locator(".fv-op.selected .fv-kind")).to_have_text(
        ["gelu"]
    )  # Redrawing picks nothing.
