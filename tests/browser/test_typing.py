from playwright.sync_api import expect


def test_a_graph_is_typed_fused_pointed_at_and_found_again(visit, server):
    explorer = visit(f"{server}/?view=start")
    page, text = explorer.page, explorer.field("PyTorch text")
    rows = page.locator(".fv-text > div > div")
    explorer.click("Softmax by hand")
    explorer.select("shifted", "e")
    explorer.press("g")
    before = explorer.latency

    text.focus()
    explorer.press("Control+End")
    text.press_sequentially("z = y.relu(", delay=30)
    expect(page.locator(".fv-editor [role=alert]")).to_contain_text("Line 7: '(' was never closed")
    expect(rows.nth(6)).to_contain_class("wrong")
    assert explorer.latency == before
    page.reload()
    expect(rows.nth(6)).to_have_text("z = y.relu(")

    text.focus()
    explorer.press("Control+End", ")")
    expect(explorer.op("z")).to_be_visible()
    assert explorer.latency > before
    assert explorer.op("e").get_attribute("data-kernel") == explorer.op("shifted").get_attribute(
        "data-kernel"
    )

    explorer.op("y.sum").hover()
    expect(page.locator(".fv-text .lit")).to_have_text("y = e / e.sum(dim=-1, keepdim=True)")
    rows.nth(4).hover(force=True)
    expect(explorer.op("e")).to_contain_class("marked")
    expect(explorer.op("y")).not_to_contain_class("marked")

    explorer.press("Escape", "Control+z")
    explorer.expect_latency(before)
    assert "relu" not in text.input_value()
    explorer.click("Hide the text")
    expect(text).to_be_hidden()


def test_enter_keeps_the_indentation_and_can_be_undone(visit, server):
    explorer = visit(f"{server}/?view=start")
    explorer.click("Softmax by hand")
    text = explorer.field("PyTorch text")
    text.fill("x = torch.randn(8, 8)\n")
    text.press_sequentially("for layer in range(2):  # twice\nx = x.relu()  # note:\nx = x.exp()")
    lines = ["for layer in range(2):  # twice", "    x = x.relu()  # note:", "    x = x.exp()"]
    assert text.input_value().splitlines()[1:] == lines
    expect(explorer.page.locator("[data-op]")).to_have_count(4)
    explorer.press("Control+z")
    assert not text.input_value().endswith("x.exp()")

    text.fill("x = torch.randn(8, 8)\n")
    text.press_sequentially("def act(x):\nreturn x.relu()\ny = act(x)")
    assert text.input_value().splitlines()[2:] == ["    return x.relu()", "y = act(x)"]
