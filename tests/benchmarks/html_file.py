"""The HTML file of Llama 3 8B with four slides: its size, and its times by the browser's own clock."""

from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from fusionviz.ui.offline.document import project_html
from tests.support.browser import open_browser
from tests.support.html_files import llama_demonstration

_PAINTED = """() => new Promise((resolve) => {
    const look = () => document.querySelector(".fv[aria-busy=false] [data-box]")
        ? requestAnimationFrame(() => setTimeout(() => resolve(performance.now())))
        : setTimeout(look);
    look();
})"""
_NEXT_SLIDE = f"""async () => {{
    const start = performance.now();
    document.querySelector("[aria-label='Next slide']").click();
    return (await ({_PAINTED})()) - start;
}}"""


def _times(browser, path):
    with browser.new_page() as page:
        page.goto(path.as_uri(), wait_until="commit")
        return page.evaluate(_PAINTED), max(page.evaluate(_NEXT_SLIDE) for _ in range(3))


def measure():
    project, start = llama_demonstration(), perf_counter()
    content = project_html(project, print).encode()
    yield "Making Llama 3 8B's HTML file, with the fusers", perf_counter() - start, None, "s"
    yield "Its size", len(content) / 1e6, 3, "MB"
    with TemporaryDirectory() as folder, open_browser() as browser:
        (path := Path(folder, "llama.html")).write_bytes(content)
        opening, playing = zip(*(_times(browser, path) for _ in range(5)), strict=True)
    yield "Opening it", median(opening), 1000, "ms"
    yield "The slowest change of slide", median(playing), 300, "ms"
