"""What a notebook displays. `tests/browser/test_jupyter.py` sees it in JupyterLab."""

from dataclasses import replace

import fusionviz
from fusionviz.generate import generate
from fusionviz.render.notebook import cost_html, graph_html


def test_a_large_graph_and_its_price_stay_short_and_names_stay_text():
    graph = replace(generate("chain", {"length": 300}), name="<b>")
    shown, priced = graph_html(graph), cost_html(fusionviz.evaluate(graph))
    assert "&lt;b&gt;: 300 ops" in shown
    assert priced.count("<tr>") == 21
    assert len(shown + priced) < 5000
