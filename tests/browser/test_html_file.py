"""The exported HTML file, in a browser with no server."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect

import fusionviz
from fusionviz import Kernel, Schedule
from fusionviz.generate import generate
from fusionviz.ui.offline.document import project_html
from tests.support.graphs import graph_of
from tests.support.html_files import with_slides

_MOVING = "() => document.getAnimations().filter((each) => each.effect.target.matches('.fv-hull')).length"


@pytest.fixture
def export(tmp_path):
    def export(project):
        (path := tmp_path / "slides.html").write_text(project_html(project, pytest.fail), encoding="utf-8")
        return path.as_uri()

    return export


def caption(reader):
    return reader.page.locator(".fv-captions p:visible")


def test_four_slides_are_made_in_the_page_and_played_from_the_file(visit, server, tmp_path):
    author, shown = visit(f"{server}/?view=start"), []

    def add_slide(text):
        author.click("Add slide")
        author.page.keyboard.type(text)
        author.press("Enter")
        shown.append((text, author.latency, author.kernels()))

    author.click("SwiGLU")
    add_slide("Unfused")
    author.select("gate_up.matmul", "gate", "up", "y.silu", "y")
    author.press("g")
    add_slide("Fused")
    author.click("256")
    add_slide("A tile too large")
    author.click("64")
    add_slide("The right tile")
    file = author.download("slides", tmp_path)

    reader = visit(file.as_uri())
    for text, latency, kernels in shown:
        assert (reader.latency, reader.kernels()) == (latency, kernels)
        expect(caption(reader)).to_have_text(text)
        expect(reader.panel.get_by_text("Does not fit:")).to_have_count(int(text == "A tile too large"))
        reader.press("ArrowRight")
    expect(reader.panel).to_contain_text("Tile 64×64")
    expect(reader.button("Next slide")).to_be_disabled()
    reader.click("Slide 2")
    reader.page.wait_for_function(f"() => ({_MOVING})() === 0")
    reader.press("PageUp")
    reader.page.wait_for_function(_MOVING)  # The kernel's shape fades, and is then gone.
    expect(reader.page.locator(".fv-hull")).to_have_count(0)

    reader.select("y")
    reader.press("g", "u", "Control+z")
    assert reader.latency == shown[0][1]
    for tab, words in {"Tiles": "Latency ÷ the best", "Memory": "Slow memory", "Code": "produce y"}.items():
        reader.open_tab(tab)
        expect(reader.panel).to_contain_text(words)
    reader.menu("Schedule", "search")
    assert reader.latency < shown[0][1]
    reader.open_tab("Device")
    expect(reader.page.locator(".fv-dock")).to_contain_text("Priced for h100, bfloat16, sizes tokens=8192.")

    author.upload(file)
    expect(author.page.get_by_role("list", name="Slides").get_by_role("listitem")).to_have_count(4)


def test_a_folded_model_opens_at_the_layer_that_a_slide_changes(visit, export):
    graph = generate("transformer", {"layers": 5})
    unfused = fusionviz.fuse(graph, "unfused")
    at = next(at for at, op in enumerate(graph.ops) if op.name.startswith("layer1/") and op.kind == "softmax")
    pair = tuple(op.name for op in graph.ops[at - 1 : at + 1])
    edited = Schedule((*unfused.kernels[: at - 1], Kernel(pair), *unfused.kernels[at + 1 :]))
    project = with_slides(
        graph, {"Before": unfused, "After": edited}, fuser_options={"search": {"time_limit": 0}}
    )
    reader = visit(export(project))
    assert list(pair) not in reader.kernels() and [pair[0]] in reader.kernels()
    reader.press("ArrowRight")
    assert list(pair) in reader.kernels() and reader.latency == fusionviz.evaluate(graph, edited).latency
    expect(reader.op(pair[1])).to_be_in_viewport()

    reader.press("x")
    expect(reader.page.locator("[data-op]")).to_have_count(0)
    reader.page.locator("[data-fold=layer0] .fv-kind").click()
    expect(reader.page.locator("[data-frame=layer0]")).to_be_visible()
    reader.click("Slide 1")
    reader.open_tab("Kernels")
    rows, layer = reader.page.locator(".fv-kernel-table tbody tr"), len(graph.ops) // 5
    expect(rows).to_have_count(len(graph.ops))
    rows.nth(at + layer).click()
    repeat, first = at + layer + 1, at - layer + 1
    expect(reader.notice).to_contain_text(f"K{repeat} has the same kinds of ops, tile and price as K{first},")
    expect(reader.op(graph.ops[first - 1].name)).to_contain_class("selected")


def test_on_a_phone_and_in_a_sandboxed_frame_a_users_text_stays_text(visit, export, browser, tmp_path):
    name, text = "</script><img/src=x>", "</title></style><!-- <b>bold</b> &lt; __proto__"
    graph = graph_of({"x": (4, 4)}, f"{name} relu x", f"__proto__ neg {name}")
    schedules = {text: fusionviz.fuse(graph, "unfused"), "constructor": fusionviz.fuse(graph, "tvm")}
    address = export(replace(with_slides(graph, schedules), name=text))
    reader = visit(address, size=(375, 700), scheme="dark")
    expect(caption(reader)).to_have_text(text)
    reader.click("Next slide")
    assert reader.kernels() == [[name, "__proto__"]] and reader.page.title().startswith(text)
    assert reader.page.locator("img, b").count() == 0
    assert reader.page.evaluate("document.querySelector('.fv').scrollWidth") == 375

    (talk := tmp_path / "talk.html").write_text(
        f'<iframe sandbox="allow-scripts" src="{address}" width="1000" height="600"></iframe>'
    )
    with browser.new_page() as page:
        page.goto(talk.as_uri())
        frame = page.frame_locator("iframe")
        frame.get_by_role("button", name="Next slide").click()
        expect(frame.locator(".fv-captions p:visible")).to_have_text("constructor")
