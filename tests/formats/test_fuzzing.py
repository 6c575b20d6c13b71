"""Damaged files give a result or a message, never a traceback. FUZZ_ROUNDS=5000 looks further."""

import copy
import json
import os
import random
import tempfile
from pathlib import Path

import pytest

import fusionviz
from fusionviz import FusionvizError
from fusionviz.importers.document import Document
from fusionviz.tasks.loader import Opening
from fusionviz.workspace.intake import take_document
from fusionviz.workspace.library import LOCAL_OWNER
from tests.formats.test_onnx_exporters import CASES, SCALES, parse
from tests.formats.test_versions import KEPT
from tests.support.contest import random_problem
from tests.support.graphs import NODE_LIST
from tests.support.random_graphs import random_graph
from tests.support.tabs import server

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 60))
ODD = [
    None,
    True,
    -1,
    0,
    1,
    3,
    0.5,
    1e308,
    10**30,
    10**400,
    float("nan"),
    "",
    "a",
    "\ud800",
    [],
    {},
    [[]],
    [0],
    {"a": 1},
]


def damaged(data, rng):
    data, places = copy.deepcopy(data), []
    pending = [data]
    while pending:
        node = pending.pop()
        for key in node if isinstance(node, dict) else range(len(node)):
            places.append((node, key))
            pending += [node[key]] * isinstance(node[key], dict | list)
    (node, key), (other, other_key) = rng.choices(places, k=2)
    if rng.random() < 0.15:
        del node[key]
    else:
        node[key] = copy.deepcopy(other[other_key] if rng.random() < 0.3 else rng.choice(ODD))
    return data


def open_in_the_page(content):
    """It reads any kind of file, prices what it makes of it, and saves that so that it opens again."""
    with tempfile.TemporaryDirectory() as folder:
        tab = server(Path(folder), Opening(str(KEPT / "graph.json"))).open_tab(LOCAL_OWNER, {})
        before = tab.state.project
        try:
            take_document(tab, Document("file", content), content)
        except FusionvizError as error:
            assert str(error).startswith("file: ")
            assert tab.state.project is before
        else:
            tab.library.save()
            assert (
                server(Path(folder)).open_tab(LOCAL_OWNER, {}).state.cost.latency
                == tab.state.cost.latency
                >= 0
            )


@pytest.mark.parametrize(
    "path", sorted([*KEPT.glob("*.json"), *NODE_LIST.iterdir()]), ids=lambda path: path.name
)
def test_json(path):
    data, rng = json.loads(path.read_bytes()), random.Random(0)
    for _ in range(ROUNDS):
        open_in_the_page(json.dumps(damaged(data, rng)).encode())


def test_every_family_of_op_and_contest_problems(tmp_path):
    for seed in range(ROUNDS):
        fusionviz.save(random_graph(seed), tmp_path / "graph")
        for data in (json.loads((tmp_path / "graph").read_bytes()), random_problem(seed, 5)):
            open_in_the_page(json.dumps(damaged(data, random.Random(seed))).encode())


def test_onnx_bytes():
    models = [parse(f"g ({a}) => (y) {SCALES} {{ {b} }}").SerializeToString() for a, b, _ in CASES.values()]
    rng = random.Random(0)
    for _ in range(4 * ROUNDS):
        content = bytearray(rng.choice([*models, (KEPT / "scheduled.onnx").read_bytes()]))
        for _ in range(rng.choice([1, 1, 3])):
            content[rng.randrange(1, len(content))] = rng.choice([0, 1, 2, 7, 127, 255, rng.randrange(256)])
        open_in_the_page(bytes(content))
