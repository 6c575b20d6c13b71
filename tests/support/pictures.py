"""Takes the manual's pictures of the page: `python -m tests.support.pictures`."""

import os
from itertools import chain
from tempfile import TemporaryDirectory

from tests.support.browser import Explorer, open_browser, serving
from tests.support.graphs import ROOT


def follow_tutorial(explorer):
    """Yields the name of each picture when the page shows it."""
    page = explorer.page
    explorer.menu("Project", "All projects, lessons and examples")
    page.get_by_role("button", name="Llama 3 8B").click()
    explorer.click("one op a kernel")
    explorer.click("Explore the prefill")
    step = explorer.panel.locator("[data-saving]", has_text="Fuse attention")
    step.wait_for()
    yield "first-look"
    step.click()
    explorer.settle()
    explorer.find("layers.0/self_attn/softmax")
    yield "attention"
    explorer.open_tab("Code")
    explorer.click("Triton")
    explorer.op("layers.0/self_attn/context").hover()
    yield "code"
    explorer.press("Escape")
    explorer.click("Compare")
    yield "compare"


def type_and_fuse(explorer):
    """The README's picture."""

    def add_slide(caption):
        explorer.click("Add slide")
        explorer.field("Caption").fill(caption)
        explorer.click("Add")

    explorer.menu("Project", "All projects, lessons and examples")
    explorer.click("Attention by hand")
    add_slide("One kernel for each op")
    explorer.select(*(name for kernel in explorer.kernels() for name in kernel))
    explorer.press("g")
    explorer.settle()
    add_slide("Fused, with online softmax")
    explorer.select("scores")
    explorer.op("scores").hover()
    yield "editor"


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        os.environ["FUSIONVIZ_DATA_DIR"] = folder
        with open_browser() as browser, serving() as address:
            explorer = Explorer(browser, address, size=(1500, 880))
            for name in chain(follow_tutorial(explorer), type_and_fuse(explorer)):
                explorer.page.wait_for_selector("[data-working=false]", timeout=300_000)
                explorer.page.screenshot(path=ROOT / "docs" / "pictures" / f"{name}.png")
