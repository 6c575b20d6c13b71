"""The expected latencies are those of examples/worked/skip."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.contest import problem_of, write_json

SPILL, RETAIN, RELEASE_EARLY, RECOMPUTE, ONE_KERNEL = 169_840, 104_304, 137_072, 102_304, 51_152


def test_retain_release_undo_and_redo(explorer):
    assert explorer.latency == SPILL
    explorer.select("a")
    explorer.press("r")
    explorer.expect_latency(RETAIN)
    expect(explorer.total("latency")).to_contain_text("104,304 cycles−65,536 cycles")
    expect(explorer.page.locator('[data-passage="retain"]')).to_have_count(2)
    explorer.select("h")
    expect(explorer.panel).to_contain_text("It moves 786 kB (262 kB of it re-read)")
    expect(explorer.panel.locator("[data-part=bandwidth]")).to_contain_text("49,152 cycles")
    explorer.field("Retain a").click()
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
    explorer.click("Set")
    expect(explorer.total("peak")).to_contain_text("590 kB")
    assert explorer.latency == ONE_KERNEL
    explorer.click("256")
    expect(explorer.panel).to_contain_text("Does not fit: 524 kB over")  # Six whole tensors in room for four.
    expect(explorer.op("y")).to_contain_text("does not fit")
    explorer.select("h")
    explorer.click("Split off")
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
    explorer.page.get_by_role("toolbar").get_by_role("button", name="Recompute").click()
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
    box = explorer.op("a").locator(".fv-body")
    mouse, start = explorer.page.mouse, box.bounding_box()
    end = explorer.op("h").bounding_box()
    explorer.page.keyboard.down("Shift")
    mouse.move(start["x"] - 150, start["y"] + 2)
    mouse.down()
    mouse.move(end["x"] + 40, end["y"] + 5, steps=3)
    mouse.up()
    explorer.page.keyboard.up("Shift")
    explorer.press("g")
    assert explorer.kernels() == [["a", "h"], ["n", "y"]]

    start = box.bounding_box()
    mouse.move(start["x"] - 150, start["y"])
    mouse.down()
    mouse.move(start["x"] - 90, start["y"] + 40, steps=3)
    mouse.up()
    moved = box.bounding_box()
    assert (round(moved["x"] - start["x"]), round(moved["y"] - start["y"])) == (60, 40)
    explorer.menu("View", "Zoom in")
    assert box.bounding_box()["width"] > 1.25 * start["width"]
    explorer.press("f")
    assert abs(box.bounding_box()["x"] - start["x"]) < 5


def test_the_keyboard_alone(explorer):
    explorer.press("?")
    expect(explorer.page.get_by_role("dialog", name="Keys")).to_contain_text("Find ops by name")
    explorer.press("Escape", "End", "e", "e")
    expect(explorer.panel).to_contain_text("a → K3")
    explorer.press("p")
    expect(explorer.panel.locator('[data-way="spill"]')).to_be_focused()
    explorer.press("Tab", "Enter")
    explorer.expect_latency(RETAIN)
    explorer.press("Escape", "Home", "Alt+ArrowDown", "Space", "g")
    assert explorer.kernels() == [["a", "h"], ["n", "y"]]
    explorer.press(".")
    expect(explorer.page.locator(".fv-op.selected")).to_contain_text(["layernorm", "add"])
    explorer.press("Home", "Enter", "u")
    assert explorer.kernels() == [["a"], ["h"], ["n", "y"]]


def test_a_kernel_is_one_shape_and_its_actions_stand_beside_the_selection(explorer):
    explorer.select("a", "h")
    actions = explorer.page.get_by_role("toolbar")
    place, op = actions.bounding_box(), explorer.op("h").bounding_box()
    gap = max(place["x"] - op["x"] - op["width"], op["x"] - place["x"] - place["width"])
    assert 0 < gap < 150 and place["y"] < op["y"] < place["y"] + place["height"] + 40
    expect(actions).not_to_contain_text("Split")
    explorer.click("Group")
    expect(explorer.page.locator("[data-hull]")).to_have_count(2)
    hull = explorer.page.locator('[data-hull="0"] .fv-fill path').first
    for name, is_inside in (("a", True), ("h", True), ("n", False)):
        centre = explorer.op(name).locator(".fv-body").bounding_box()
        point = [centre["x"] + centre["width"] / 2, centre["y"] + centre["height"] / 2]
        covers = """(path, [x, y]) =>
            path.isPointInFill(new DOMPoint(x, y).matrixTransform(path.getScreenCTM().inverse()))"""
        assert hull.evaluate(covers, point) == is_inside


def test_a_tile_that_is_typed_without_enter_is_in_the_next_download(explorer, tmp_path):
    explorer.select("a")
    explorer.panel.locator("[name=axis0]").fill("0")
    explorer.press("Enter")
    expect(explorer.panel.get_by_role("alert")).to_contain_text("must be a whole number of at least 1")
    explorer.panel.locator("[name=axis0]").fill("7")
    explorer.button("Export").click()
    assert json.loads(explorer.download("schedule", tmp_path).read_text())["kernels"][0]["tile"][0] == 7


def test_next_steps_locks_and_improve(explorer):
    expect(explorer.total("gap")).to_contain_text("3.32× slowerthan the optimum")
    steps = explorer.panel.locator("[data-saving]")
    savings = steps.evaluate_all("steps => steps.map(step => +step.dataset.saving)")
    assert savings == sorted(savings, reverse=True)
    steps.first.click()
    explorer.expect_latency(SPILL - savings[0])
    explorer.click("Undo")

    explorer.select("y")
    explorer.press("l")
    expect(explorer.op("y")).to_contain_text("locked")
    explorer.select("h", "y")
    explorer.press("g")
    expect(explorer.notice).to_contain_text("K3 is locked")
    explorer.press("i")
    expect(explorer.notice).to_contain_text("Improved")
    assert explorer.kernels() == [["a", "h"], ["n", "y"]]
    explorer.select("y")
    explorer.press("l", "i")
    explorer.expect_latency(ONE_KERNEL)
    expect(explorer.notice).to_contain_text("Proved optimal.")


def test_step_mode_from_first_op_to_score_and_through_a_reload(explorer, tmp_path):
    def step(placed, *choices):
        for choice in (*choices, "Take this step"):
            explorer.click(choice)
        expect(explorer.total("step")).to_contain_text(f"{placed} of 4")

    explorer.menu("Schedule", "Build one in step mode")
    step(1, "Retain a")
    expect(explorer.total("latency")).to_contain_text("18,384 cycles")
    expect(explorer.panel).to_contain_text("262 kB, in fast memory2 uses left")
    step(2, "The open kernel", "256")
    step(2, "The open kernel", "256")
    expect(explorer.notice).to_contain_text("Refused: kernel K1 would be 262,144 bytes over")
    explorer.page.reload()
    expect(explorer.total("step")).to_contain_text("2 of 4")
    explorer.press("Control+z")
    for placed in (2, 3, 4):
        step(placed)
    expect(explorer.total("score")).to_contain_text("0.")
    actions = json.loads(explorer.download("actions", tmp_path).read_text())
    assert [action["retain"] for action in actions] == [[0], [0], [0], []]


def test_a_contest_problem_is_edited_under_its_own_rules(explorer, tmp_path):
    problem = problem_of(
        [(256, 128), (128, 256)], ("M", 500, 0, 1), ("P", 100, 2), ("P", 100, 2, 3), capacity=120_000
    )
    explorer.upload(write_json(tmp_path, "problem", problem))
    expect(explorer.panel).to_contain_text("Priced by the rules of the MLSys 2026 contest")
    explorer.select("0", "1")
    explorer.press("g")
    expect(explorer.notice).to_contain_text("'0', which is ephemeral in K1")
    explorer.select("1", "2")
    explorer.press("g")
    explorer.select("0")
    explorer.press("r")
    explorer.click("128")
    # By rows it loads six slices of 128 × 128, and as a snake five; then the result is written.
    explorer.expect_latency(6 * 1638.4 + 6553.6)
    explorer.click("Snake")
    explorer.expect_latency(5 * 1638.4 + 6553.6)
    explorer.click("Export")
    solution = json.loads(explorer.download("solution", tmp_path).read_text())
    assert (solution["tensors_to_retain"], solution["traversal_orders"][0]) == ([[2], []], [0, 1, 3, 2])
    assert solution["subgraph_latencies"] == pytest.approx([8192, 6553.6])
