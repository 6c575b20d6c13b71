import json

import pytest

import fusionviz
from tests.support.graphs import WORKED

CASES = sorted(WORKED.glob("*/*.expected.json"))


def test_all_the_examples_are_here():
    assert len(CASES) == 28


@pytest.mark.parametrize("path", CASES, ids=lambda path: f"{path.parent.name}/{path.name.split('.')[0]}")
def test_a_worked_example_gives_its_exact_result(path):
    graph = fusionviz.load(path.with_name("graph.json"))
    schedule = fusionviz.load_schedule(path.with_name(path.name.replace("expected", "schedule")), graph)
    expected, cost = json.loads(path.read_text()), fusionviz.evaluate(graph, schedule)
    assert (cost.latency, cost.feasible) == (expected["latency"], expected["feasible"])
    figures = expected["kernels"][0]
    assert [{name: getattr(kernel, name) for name in figures} for kernel in cost.kernels] == expected[
        "kernels"
    ]
