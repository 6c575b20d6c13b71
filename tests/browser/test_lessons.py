"""Each lesson is solved by following its own hint, and what its card claims is compared with the page."""

import pytest
from playwright.sync_api import expect


class Pupil:
    def __init__(self, explorer):
        self.explorer, self.card = explorer, explorer.page.locator(".fv-lesson")
        expect(self.card).to_be_in_viewport(ratio=1)
        explorer.click("Hint")
        self.words = self.card.inner_text()
        assert "Target met" not in self.words

    def figure(self, key):
        self.explorer.settle()
        return self.explorer.total(key).locator("strong").inner_text()

    def box_all(self):
        page, window = self.explorer.page, self.explorer.page.locator(".fv-window").bounding_box()
        page.keyboard.down("Shift")
        page.mouse.move(window["x"] + 2, window["y"] + 2)
        page.mouse.down()
        page.mouse.move(window["x"] + window["width"] - 20, window["y"] + window["height"] - 4, steps=3)
        page.mouse.up()
        page.keyboard.up("Shift")

    def take_best_tile(self, op):
        self.explorer.select(op)
        self.explorer.open_tab("Tiles")
        self.explorer.panel.locator(".fv-tile-map button", has_text="best").last.click()

    def type(self, label, text):
        field = self.explorer.panel.get_by_label(label)
        field.fill(text)
        field.press("Enter")
        self.explorer.settle()

    def has_won(self):
        self.explorer.settle()
        return "Target met" in self.card.inner_text()


@pytest.fixture
def lesson(visit, server):
    return lambda name: Pupil(visit(f"{server}/?lesson={name}", size=(1280, 720)))


def test_chain(lesson):
    pupil = lesson("chain")
    assert f"That moves {pupil.figure('moved')}" in pupil.words
    pupil.explorer.select("scaled", "shifted", "clipped", "y")
    pupil.explorer.press("g")
    assert pupil.has_won() and f"and {pupil.figure('moved')} move" in pupil.words
    pupil.explorer.click("Next lesson")
    expect(pupil.card).to_contain_text("Launch overhead")


def test_launch(lesson):
    pupil = lesson("launch")
    before = pupil.figure("moved")
    pupil.box_all()
    pupil.explorer.press("g")
    assert pupil.has_won() and pupil.figure("moved") == before and f"no bytes: {before}" in pupil.words


def test_tiles(lesson):
    pupil = lesson("tiles")
    assert f"{pupil.figure('moved')} in all" in pupil.words
    pupil.take_best_tile("y")
    assert pupil.has_won()
    expect(pupil.explorer.page.get_by_role("button", name="Tile 512×512")).to_have_class("unfit")


def test_skip(lesson):
    pupil = lesson("skip")
    explorer, claimed = (
        pupil.explorer,
        dict(row.split("\t") for row in pupil.card.locator("tbody tr").all_inner_texts()),
    )
    explorer.click_edge("a", "y")
    for way in ("retain", "recompute", "retain", "spill", "recompute", "spill", "retain"):
        explorer.panel.locator(f'[data-way="{way}"]').click()
        assert (pupil.figure("latency"), pupil.has_won()) == (claimed[way], way == "retain")
    pupil.card.get_by_role("slider").first.press("Home")
    expect(pupil.card.locator("tr.active")).to_contain_text("recompute")
    assert not pupil.has_won()
    explorer.click("Solution")
    assert pupil.has_won()


def test_too_much(lesson):
    pupil = lesson("too-much")
    assert f"takes {pupil.figure('latency')}" in pupil.words
    pupil.explorer.select("y")
    pupil.explorer.press("s")
    assert pupil.has_won()


def test_greedy(lesson):
    pupil = lesson("greedy")
    assert f"{pupil.figure('moved')} move" in pupil.words
    pupil.box_all()
    pupil.explorer.press("u")
    pupil.explorer.select("wide", "act", "y")
    pupil.explorer.press("g")
    assert pupil.has_won() and pupil.figure("kernels") == "2"


def test_halo(lesson):
    pupil = lesson("halo")
    pupil.explorer.menu("View", "Tile player")
    pupil.explorer.click("Step")
    expect(pupil.explorer.page.locator('[data-played="first"] .again').first).to_be_attached()
    pupil.take_best_tile("second")
    assert pupil.has_won()


def test_attention(lesson):
    pupil = lesson("attention")
    explorer = pupil.explorer
    assert f"{pupil.figure('moved')} move in all" in pupil.words
    explorer.select("scores", "weights", "out")
    explorer.press("g")
    expect(explorer.panel).to_contain_text("Does not fit")
    assert not pupil.has_won()
    explorer.click("Auto")
    expect(explorer.panel.get_by_role("row").filter(has_text="weights")).to_contain_text("online")
    assert pupil.has_won() and f"and {pupil.figure('moved')} move" in pupil.words


def test_split(lesson):
    pupil = lesson("split")
    explorer = pupil.explorer
    assert f"takes {pupil.figure('latency')}" in pupil.words and "type 132" in pupil.words
    explorer.select("loss")
    pupil.type("Split", "132")
    assert pupil.has_won()
    expect(explorer.panel.get_by_role("row").filter(has_text="loss")).to_contain_text("partial results")


def test_decode(lesson):
    pupil = lesson("decode")
    assert f"most of the {pupil.figure('latency')}" in pupil.words
    pupil.explorer.select("decode_out")
    pupil.type("Tile extent on axis 1", "4")
    assert not pupil.has_won()
    pupil.type("Split", "16")
    assert pupil.has_won()
