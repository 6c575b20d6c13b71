import re

from playwright.sync_api import expect

from tests.support.graphs import ROOT
from tests.support.pictures import follow_tutorial


def test_the_page_shows_what_the_tutorial_says(visit, server):
    text = " ".join((ROOT / "docs/tutorial.md").read_text(encoding="utf-8").split())
    explorer = visit(server, wait_for_fusers=False)
    steps, total = follow_tutorial(explorer), explorer.total("latency")

    assert next(steps) == "first-look"
    expect(total).to_contain_text(re.search(r"top left is ([\d.]+ ms)", text)[1])
    assert next(steps) == "attention"
    expect(total).to_contain_text(re.search(r"total falls to ([\d.]+ ms)", text)[1])
    expect(explorer.panel).to_contain_text(re.search(r"\d+% skipped", text)[0])
    explorer.type("Depth", 1024)
    expect(explorer.panel).to_contain_text("Does not fit")
    explorer.press("Control+z")
    assert next(steps) == "code"
    expect(explorer.page.locator(".fv-code")).to_contain_text("for k0 in range(i3 + 1):")
    explorer.press("Escape")
    explorer.click("Explore the decode")
    explorer.click("vLLM's kernels")
    expect(total).to_contain_text(re.search(r"a token takes ([\d.]+ ms)", text)[1])
