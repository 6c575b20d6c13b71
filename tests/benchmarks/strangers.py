"""Start-up, growth with the graph, and a server with ten visitors."""

import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

import fusionviz
from fusionviz import Project
from fusionviz.generate import generate
from tests.benchmarks.page import WATCH
from tests.support.browser import Explorer, open_browser, serving
from tests.support.graphs import WORKED

_COMMAND = """
import re, sys
from fusionviz.cli import main
try:
    main(sys.argv[1:])
finally:
    print(re.search(r"VmHWM:.(.*) kB", open("/proc/self/status").read())[1], file=sys.stderr)
"""


def _run(*arguments):
    start = perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", _COMMAND, *map(str, arguments)], capture_output=True, check=True
    )
    return perf_counter() - start, int(done.stderr.split()[-1])


def _edit_time(explorer):
    explorer.page.evaluate(WATCH)
    explorer.press("r")
    shown = explorer.page.evaluate("window.shown")[0]
    explorer.settle()
    return shown


def _ten_visitors(path):
    graph = generate("transformer", {"layers": 3})
    fusionviz.save(Project(graph, graph.hardware, fuser_options={"search": {"time_limit": 150}}), path)
    with open_browser() as browser, serving(path, "--host", "127.0.0.2", host="127.0.0.2") as address:
        for others in range(10):
            explorer = Explorer(browser.browser.new_context(), address, wait_for_fusers=False)
            explorer.find("layer0/attention/softmax")
            if others in (0, 9):
                explorer.page.locator(".fv-scroller").focus()
                times = [_edit_time(explorer) for _ in range(7)]
                yield f"An edit with {others + 1} of ten visitors searching", median(times), 1000, "ms"


def measure():
    times = [_run("evaluate", WORKED / "skip/graph.json", "--json")[0] for _ in range(9)]
    yield "`evaluate` on a small graph, with start-up", 1000 * median(times), 500, "ms"
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small"), Path(folder, "large")
        fusionviz.save(generate("chain", {"length": 10_000}), small)
        fusionviz.save(generate("chain", {"length": 100_000}), large)
        commands = {
            "evaluate": "evaluate {0} --json",
            "fuse --fuser greedy": "fuse {0} --fuser greedy --json -o {0}.schedule.json",
            "export --format md": "export {0} {0}.schedule.json --format md -o {0}.md",
            "export --format dot": "export {0} {0}.schedule.json --format dot -o {0}.dot",
        }
        for title, line in commands.items():
            few, many = (_run(*(word.format(path) for word in line.split())) for path in (small, large))
            yield f"`{title}` on 100,000 ops", many[0], None, "s"
            yield "Its time ÷ that on 10,000", many[0] / few[0], 15, "×"
            yield "Its memory ÷ that on 10,000", many[1] / few[1], 15, "×"
        yield from _ten_visitors(small)
