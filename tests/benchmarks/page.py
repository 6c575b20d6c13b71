"""From loading the page, and from a key press, to the painted picture, timed by the browser's own clock."""

import tempfile
from pathlib import Path
from statistics import median
from urllib.request import urlopen

import fusionviz
from fusionviz.generate import generate
from tests.support.browser import Explorer, open_browser, serving
from tests.support.models import MINILM_DIMS, minilm

# Gives the times from the next key press until the totals, and then the charts, have been painted.
WATCH = """() => {
    const page = document.querySelector("[data-latency]");
    const before = page.dataset.latency;
    let pressed;
    addEventListener("keydown", (event) => (pressed = event.timeStamp), { once: true, capture: true });
    const painted = (isShown) => new Promise((done) => {
        const observer = new MutationObserver(() => {
            if (page.dataset.latency === before || !isShown()) return;
            observer.disconnect();
            requestAnimationFrame(() => setTimeout(() => done(performance.now() - pressed)));
        });
        observer.observe(page, { attributeFilter: ["data-latency", "aria-busy"] });
    });
    window.shown = Promise.all([painted(() => true), painted(() => page.ariaBusy === "false")]);
}"""

_DRAWN = """new MutationObserver((_, observer) => {
    if (!document.querySelector("[data-latency] .fv-op")) return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => (window.drawnAt = performance.now())));
}).observe(document, { childList: true, subtree: true, attributeFilter: ["data-latency"] })"""


def _times(browser, graph, arguments, fold):
    """To the first picture, then for each edit. Each groups a new pair, so that no answer is cached."""
    pairs = [(op.inputs[0], op.name) for op in graph.ops if op.inputs[0] in graph.op and op.family != "view"]
    pairs = [
        pair for pair in pairs if len(graph.readers[pair[0]]) == 1 and graph.op[pair[0]].family != "view"
    ]
    with serving(*arguments) as address:
        urlopen(f"{address}/_stcore/health").close()  # The port opens a second before the server has started.
        explorer = Explorer(browser, address, wait_for_fusers=False)
        page = explorer.page
        yield page.wait_for_function("window.drawnAt").json_value()
        if not fold:
            explorer.menu("View", "Nothing")
        for first, second in pairs[:18:2]:
            explorer.find(second)
            explorer.find(first)
            explorer.op(second).click(modifiers=["Shift"])
            explorer.settle()
            page.wait_for_timeout(300)
            page.evaluate(WATCH)
            explorer.press("g")
            yield page.evaluate("window.shown")
        page.close()


def measure():
    large, huge = (generate("transformer", {"layers": layers}) for layers in (104, 345))
    cases = [
        ("50 ops", generate("residual", {"blocks": 10}), True, None, 100),
        ("MiniLM", fusionviz.load(minilm(), dims=MINILM_DIMS), True, 1500, 100),
        (f"{len(large.ops):,} ops", large, True, 4000, 100),
        ("3,000 ops that do not fold", generate("chain", {"length": 3000}), True, 4000, 100),
        (f"{len(huge.ops):,} ops", huge, True, 10_000, 150),
        (f"{len(huge.ops):,} ops, unfolded", huge, False, None, 150),
    ]
    with open_browser() as browser, tempfile.TemporaryDirectory() as folder:
        for name, graph, fold, draw_target, edit_target in cases:
            fusionviz.save(graph, path := Path(folder, "graph.json"))
            with browser.browser.new_context() as context:  # With an empty cache.
                context.add_init_script(_DRAWN)
                drawn, *edits = _times(context, graph, [minilm() if name == "MiniLM" else path], fold)
            if fold:
                yield f"Page load to first picture, {name}", drawn, draw_target, "ms"
            yield (
                f"Key press to picture and totals, {name}",
                median(each[0] for each in edits),
                edit_target,
                "ms",
            )
            yield "From then to the charts", median(last - first for first, last in edits), 300, "ms"
