"""Typed texts, against what PyTorch computes when it runs them."""

import math

import numpy as np
import pytest

from fusionviz.execute.inputs import starting_values
from fusionviz.importers.typed.importer import read_text
from fusionviz.ops.evaluation import evaluate
from tests.support.graphs import ROOT
from tests.support.optional import optional
from tests.support.typed_texts import EXPRESSIONS, INPUTS, PROGRAMS

torch = optional("torch")


def run(text):
    torch.manual_seed(0)
    variables = {"torch": torch, "nn": torch.nn, "F": torch.nn.functional, "math": math}
    exec(text, variables)
    return variables


def check(graph, given, expected):
    values = starting_values(graph, graph.open_source(), 0, [])
    for name, tensor in given.items():
        values[name] = (tensor.double() if tensor.is_floating_point() else tensor).detach().numpy()
    for op in graph.typed.ops:
        values[op.name] = evaluate(op, [values[name] for name in op.inputs])
    (name,) = graph.outputs
    assert graph.tensor[name].shape == expected.shape
    assert f"torch.{graph.tensor[name].dtype}" == str(expected.dtype)
    is_narrow = any(each.dtype in ("float16", "bfloat16") for each in graph.tensor.values())
    wanted, tolerance = expected.detach().double().numpy(), 2e-2 if is_narrow else 1e-4
    np.testing.assert_allclose(
        values[name], wanted, rtol=tolerance, atol=tolerance * np.abs(wanted).max() / 10
    )


@pytest.mark.parametrize("expressions", EXPRESSIONS)
def test_an_expression_has_the_shape_type_and_values_of_pytorch(expressions):
    variables = run(f"{INPUTS}results = [{expressions}]")
    for at, expected in enumerate(variables["results"]):
        graph = read_text(f"{INPUTS}y = [{expressions}][{at}]", "case")
        given = {name: variables[name] for name in graph.tensor.keys() & variables.keys()}
        check(graph, given, expected)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_computes_what_pytorch_does(name):
    variables = run(PROGRAMS[name])
    check(read_text(PROGRAMS[name], name), {"x": variables["x"]}, variables["y"])


@pytest.mark.parametrize("path", sorted((ROOT / "examples/typed").glob("*.py")), ids=lambda path: path.stem)
def test_an_example_computes_what_pytorch_does(path, monkeypatch):
    text = path.read_text().replace("28672", "24").replace("8192", "5")
    for size in ("4096", "2048", "768"):
        text = text.replace(size, "8")
    made = []
    for name in ("randn", "randn_like"):
        make = getattr(torch, name)
        monkeypatch.setattr(torch, name, lambda *a, make=make, **k: made.append(make(*a, **k)) or made[-1])
    variables, graph = run(text), read_text(text, path.stem)
    sources = [each.name for each in (*graph.inputs, *graph.weights) if each.values is None]
    check(graph, dict(zip(sources, made, strict=True)), variables.get("y", variables.get("x")))
