"""From the last key in the editor to the painted price, timed by the browser's own clock."""

import re
from statistics import median

from fusionviz.workspace.gallery import TEXTS
from tests.benchmarks.page import WATCH
from tests.support.browser import Explorer, open_browser, serving


def _times(browser, address, name):
    """Each key gives the example's number of rows another first digit, so that no price is cached."""
    explorer = Explorer(browser, f"{address}/?view=start")
    explorer.click(name)
    text = explorer.field("PyTorch text")
    at = re.search(r"\d{4}", text.input_value()).start()
    for digit in "35679":
        explorer.settle(background=True)
        text.focus()
        text.evaluate("(field, at) => field.setSelectionRange(at, at + 1)", at)
        explorer.page.evaluate(WATCH)
        explorer.press(digit)
        yield explorer.page.evaluate("window.shown")[0]
    explorer.page.close()


def measure():
    with open_browser() as browser, serving() as address:
        for name in TEXTS:
            yield f"Last key to new price, {name}", median(_times(browser, address, name)), 300, "ms"
