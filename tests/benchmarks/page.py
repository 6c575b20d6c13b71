"""From loading the page, and from a key press, to the painted picture, timed by the browser's own clock."""

import tempfile
from pathlib import Path
from statistics import median

import fusionviz
from fusionviz.generate import generate
from tests.support.browser import Explorer, chromium, serving
from tests.support.models import MINILM_DIMS, minilm

WATCH = """() => {
    window.shown = new Promise((done) => {
        const canvas = document.querySelector("[data-latency]");
        const before = canvas.dataset.latency;
        let pressed;
        addEventListener("keyup", (event) => (pressed ??= event.timeStamp), { once: true, capture: true });
        const observer = new MutationObserver(() => {
            if (canvas.dataset.latency === before) return;
            observer.disconnect();
            requestAnimationFrame(() => setTimeout(() => done(performance.now() - pressed)));
        });
        observer.observe(canvas, { attributeFilter: ["data-latency"] });
    });
}"""


_DRAWN = """new MutationObserver((_, observer) => {
    if (!document.querySelector("[data-latency] .fv-op")) return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => (window.drawnAt = performance.now())));
}).observe(document, { childList: true, subtree: true, attributeFilter: ["data-latency"] })"""


def _times(browser, graph, path, fold):
    """To the first picture, then for each edit. Each groups a new pair, so that no answer is cached."""
    fusionviz.save(graph, path)
    pairs = [(op.inputs[0], op.name) for op in graph.ops if op.inputs[0] in graph.op and op.family != "view"]
    pairs = [
        pair for pair in pairs if len(graph.readers[pair[0]]) == 1 and graph.op[pair[0]].family != "view"
    ]
    with serving(path) as address:
        explorer = Explorer(browser, address, wait_for_fusers=False)
        page = explorer.page
        yield page.wait_for_function("window.drawnAt").json_value()
        if not fold:
            page.get_by_label("Fold", exact=True).select_option("nothing")
        for first, second in pairs[:18:2]:
            explorer.find(first)
            explorer.op(second).click(modifiers=["Shift"])
            explorer.settle(fusers=len(graph.ops) < 1000)
            page.wait_for_timeout(700)
            page.evaluate(WATCH)
            explorer.press("g")
            yield page.evaluate("window.shown")
        page.close()


def measure():
    large, huge = (generate("transformer", {"layers": layers}) for layers in (104, 345))
    cases = [
        ("50 ops", generate("residual", {"blocks": 10}), True, None, 100),
        ("MiniLM", fusionviz.load(minilm(), dims=MINILM_DIMS), True, None, 600),
        (f"{len(large.ops):,} ops", large, True, 4000, 500),
        (f"{len(huge.ops):,} ops", huge, True, 10_000, 1000),
        (f"{len(huge.ops):,} ops, unfolded", huge, False, None, 1000),
        ("3,000 ops that do not fold", generate("chain", {"length": 3000}), True, 4000, 500),
    ]
    with chromium() as browser, tempfile.TemporaryDirectory() as folder:
        browser.add_init_script(_DRAWN)
        for name, graph, fold, draw_target, edit_target in cases:
            drawn, *edits = _times(browser, graph, Path(folder, "graph.json"), fold)
            if fold:
                yield f"Page load to first picture, {name}", drawn, draw_target, "ms"
            yield f"Key press to picture and totals, {name}", median(edits), edit_target, "ms"
