"""From a key press to the painted picture and totals, timed by the browser's own clock."""

import tempfile
from pathlib import Path
from statistics import median

import fusionviz
from fusionviz.generate import generate
from tests.support.browser import Explorer, chromium, serving
from tests.support.models import MINILM_DIMS, minilm

_WATCH = """() => {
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


def _edit_times(browser, graph, path):
    """Groups a new pair of ops each time, so that no answer is one that the server has given before."""
    fusionviz.save(graph, path)
    pairs = [(op.inputs[0], op.name) for op in graph.ops if op.inputs[0] in graph.op and op.family != "view"]
    pairs = [
        pair for pair in pairs if len(graph.readers[pair[0]]) == 1 and graph.op[pair[0]].family != "view"
    ]
    with serving(path) as address:
        explorer = Explorer(browser, address)
        for pair in pairs[:18:2]:
            explorer.select(*pair)
            explorer.settle()
            explorer.page.wait_for_timeout(700)
            explorer.page.evaluate(_WATCH)
            explorer.press("g")
            yield explorer.page.evaluate("window.shown")
        explorer.page.close()


def measure():
    small, real = generate("residual", {"blocks": 10}), fusionviz.load(minilm(), dims=MINILM_DIMS)
    with chromium() as browser, tempfile.TemporaryDirectory() as folder:
        for name, graph, target in ((f"{len(small.ops)} ops", small, 300), ("MiniLM", real, 600)):
            times = list(_edit_times(browser, graph, Path(folder, "graph.json")))
            yield f"Key press to picture and totals, {name}", median(times), target, "ms"
