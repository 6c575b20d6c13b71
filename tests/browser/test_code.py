from playwright.sync_api import expect


def test_the_code_lights_up_follows_edits_and_is_copied(explorer, tmp_path):
    page = explorer.page
    explorer.select("a", "h", "n")
    explorer.press("g")
    explorer.open_tab("Code")
    explorer.click("Triton")
    code, lit = page.locator(".fv-code"), page.locator(".fv-code-line.lit")
    expect(code).to_contain_text("tl.erf(")

    explorer.op("h").hover()
    expect(lit.filter(has_text="tl.dot(")).to_have_count(1)
    expect(lit.filter(has_text="tl.erf(")).to_have_count(0)
    page.locator(".fv-code-line", has_text="tl.erf(").hover()
    expect(explorer.op("a")).to_contain_class("marked")

    explorer.press("Control+z")
    explorer.select("h")
    expect(code).to_contain_text("tl.dot(")
    expect(code).not_to_contain_text("tl.erf(")
    assert explorer.button("Copy").get_attribute("data-copy") == code.text_content().removesuffix("\n")
    assert explorer.button("Copy").get_attribute("data-copy") in explorer.download(
        "all kernels", tmp_path
    ).read_text("utf-8")

    explorer.click("C")
    expect(code).to_contain_text("for (")
    assert explorer.download("all kernels", tmp_path).suffix == ".c"
