from playwright.sync_api import expect

import fusionviz
from fusionviz.generate import generate


def test_fold_find_repeat_colour_and_open_a_selection(explorer, tmp_path):
    page = explorer.page
    fusionviz.save(generate("transformer", {"layers": 30}), tmp_path / "graph.json")
    explorer.upload(tmp_path / "graph.json")
    page.locator("[data-fold]", has_text="layer × 30").click()
    expect(page.locator("[data-fold]")).to_contain_text(["attention", "mlp", "layer × 29"])
    page.locator('[data-fold="layer0/mlp"]').click()
    explorer.select("layer0/mlp/up", "layer0/mlp/up_add")
    expect(explorer.panel).to_contain_text("Grouping would save")
    explorer.press("g")
    explorer.button("Apply to every repeat").click()
    expect(explorer.total("kernels").locator("strong")).to_have_text("840")
    explorer.press("Control+z")
    expect(explorer.total("kernels").locator("strong")).to_have_text("870")
    explorer.press("a", "g")
    expect(explorer.notice).to_contain_text("Made in 29 repeats too")

    explorer.press("/")
    page.keyboard.type("softmax layer17")
    expect(explorer.panel).to_contain_text("1 op found")
    explorer.press("Enter")
    expect(explorer.op("layer17/attention/softmax")).to_be_in_viewport()
    explorer.press("Escape", "x")
    expect(page.locator('[data-fold="layer17/attention"]')).to_be_visible()

    page.get_by_label("Fold", exact=True).select_option("kernels")
    expect(page.locator("[data-fold]").first).to_contain_text("matmul + add")
    minimap = page.locator(".fv-minimap")
    minimap.click(position={"x": 22, "y": minimap.bounding_box()["height"] - 3})
    expect(explorer.op("layer29/mlp/residual")).to_be_in_viewport()
    assert page.locator("[data-op]").count() < 100

    page.get_by_label("Colour by").select_option("bound")
    explorer.button("Costliest").click()
    explorer.settle()
    explorer.panel.get_by_role("button").first.click()
    expect(explorer.op("layer0/mlp/up")).to_be_in_viewport()
    expect(explorer.op("layer0/mlp/up")).to_contain_text("compute")
    explorer.button("Open selection").click()
    expect(page.locator("[data-op]")).to_have_count(2)
    expect(page.locator(".fv-legend")).to_contain_text("transformer (part) · 2 ops")


def test_the_keyboard_alone(explorer):
    explorer.press("?")
    expect(explorer.page.get_by_role("dialog", name="Keys")).to_contain_text("Find ops by name")
    explorer.press("Escape", "End", "e", "e")
    expect(explorer.panel).to_contain_text("a → K3")
    explorer.press("p", "Tab", "Enter")
    explorer.expect_latency(104_304)
    explorer.press("Escape", "Home", "Alt+ArrowDown", "Space", "g")
    assert explorer.kernels() == [["a", "h"], ["n", "y"]]
    explorer.press(".")
    expect(explorer.page.locator(".fv-op.selected")).to_contain_text(["layernorm", "add"])
    explorer.press("Home", "Enter", "u")
    assert explorer.kernels() == [["a"], ["h"], ["n", "y"]]
