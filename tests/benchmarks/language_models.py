"""How soon a language model opens from its config, and what the search makes of a decode step."""

import gc
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import fusionviz
from fusionviz.workspace.gallery import EXAMPLES
from fusionviz.workspace.state import State
from tests.support.tabs import Visitor, server


def measure():
    gc.set_threshold(100_000)  # As the server and the command line do.
    for name, target in (("llama-3-8b", 2000), ("llama-3-70b", 4000)):
        start = perf_counter()
        State.of(fusionviz.load_project(EXAMPLES / "language-models" / f"{name}.json"))
        yield f"Open and price {name}", (perf_counter() - start) * 1000, target, "ms"
    with TemporaryDirectory() as folder:
        visitor, start = Visitor(server(Path(folder))), perf_counter()
        visitor.do("open-example", name="DeepSeek-R1")
        yield "Open, draw and store DeepSeek-R1 on eight H200s", (perf_counter() - start) * 1000, 3000, "ms"
        start = perf_counter()
        visitor.do("tile", "layers.4/mlp/router", tile=32)
        yield "Edit it", (perf_counter() - start) * 1000, 150, "ms"
    graph = fusionviz.load(EXAMPLES / "language-models/llama-3-8b.json", dims={"context": 8192})
    cost = fusionviz.evaluate(graph, fusionviz.fuse(graph, "search"))
    milliseconds = cost.hardware.seconds(cost.latency) * 1000
    yield "A token of llama-3-8b after 8,192, under the search on h100", milliseconds, 8.5, "ms"
    yield "The same, by how far it is below 5.5 ms", max(5.5 - milliseconds, 0), 0.01, "ms"
