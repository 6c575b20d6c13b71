"""What a notebook displays. IPython is no dependency, so `.ci/run` adds it for the last test."""

import json
import subprocess
import sys
from dataclasses import replace

import fusionviz
from fusionviz.generate import generate
from fusionviz.render.notebook import cost_html, graph_html
from tests.support.graphs import ROOT
from tests.support.optional import optional


def test_a_large_graph_and_its_price_stay_short_and_names_stay_text():
    graph = replace(generate("chain", {"length": 300}), name="<b>")
    shown, priced = graph_html(graph), cost_html(fusionviz.evaluate(graph))
    assert "&lt;b&gt;: 300 ops" in shown
    assert priced.count("<tr>") == 21
    assert len(shown + priced) < 5000


def test_ipython_displays_a_graph_a_price_and_a_comparison():
    optional("IPython")
    cell = """
import json, fusionviz
graph = fusionviz.load("examples/worked/matmul/graph.json")
values = graph, fusionviz.evaluate(graph), fusionviz.compare(graph)
print(json.dumps([get_ipython().display_formatter.format(each)[0] for each in values]))
"""
    shell = "from IPython import InteractiveShell as S; s = S.instance()"
    code = f"{shell}; s.display_formatter.active_types += ['text/html']; s.run_cell({cell!r})"
    printed = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, check=True).stdout
    graph, cost, comparison = json.loads(printed)
    assert "data:image/svg+xml" in graph["text/html"]
    assert "3 ops, 50,331,648 MACs" in graph["text/plain"]
    assert cost["text/html"].count("<tr>") == 4
    assert "<td>greedy</td>" in comparison["text/html"]
    assert f"unfused: {cost['text/plain']}" in comparison["text/plain"].splitlines()
