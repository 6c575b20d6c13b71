"""Other people's files, mistakes and sizes."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import fusionviz
from fusionviz import FusionvizError
from fusionviz.formats.text import parse_json
from fusionviz.generate import generate
from fusionviz.importers.document import Document
from fusionviz.ir import graph as graph_module
from fusionviz.workspace import state
from tests.support.graphs import NODE_LIST, WORKED
from tests.support.tabs import SKIP, Visitor, server


def graph_file(path, *ops, shape=(4, 4)):
    entries = [{"name": name, "op": kind, "inputs": inputs} for name, kind, *inputs in ops]
    path.write_text(json.dumps({"inputs": [{"name": "x", "shape": shape}], "ops": entries}))
    return path


def test_ops_in_any_order_with_any_names_at_a_path_with_spaces(tmp_path):
    first, second = 'θ: "a" b', "激活 'x':0"
    path = graph_file(tmp_path / "my graph (1).json", (second, "GELU", first), (first, "Linear", "x", "x"))
    command = [sys.executable, "-m", "fusionviz", "evaluate", str(path)]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stderr) == (0, b"")
    assert [(op.name, op.kind) for op in fusionviz.load(path).ops] == [(first, "matmul"), (second, "gelu")]


def test_ids_out_of_order_and_with_gaps(tmp_path):
    data = json.loads((NODE_LIST / "long-skip.json").read_text())
    nodes = [
        node | {"id": 10 * node["id"] + 7, "inputs": [10 * each + 7 for each in node["inputs"]]}
        for node in data["nodes"]
    ]
    (tmp_path / "nodes").write_text(json.dumps(data | {"nodes": nodes[::-1]}))
    shuffled, clean = (
        fusionviz.evaluate(fusionviz.load(each))
        for each in (tmp_path / "nodes", NODE_LIST / "long-skip.json")
    )
    assert [each.latency for each in shuffled.kernels] == [each.latency for each in clean.kernels]


@pytest.mark.parametrize(
    ("ops", "shape", "message"),
    [
        (
            [("end", "relu", "b"), ("a", "add", "x", "b"), ("b", "relu", "a")],
            [4],
            "the ops form a cycle: a → b → a",
        ),
        ([("a", "relu", "a")], [4], "the ops form a cycle: a → a"),
        ([("a", "relu", "X")], [4], "op 'a': unknown input 'X'; did you mean 'x'?"),
        ([("a", "matmul", "x", "x")], [4, 5], "op 'a': "),
        ([("a", "relu", "x")], [-4], "tensor 'x': shape [-4] has a negative extent"),
        (
            [("a", "relu", "x")],
            [2**26, 2**26],
            "tensor 'x': shape [67108864, 67108864] has more than 2^50 elements",
        ),
        ([("a", "relu", "x")], [1] * 17, "tensor 'x': it has 17 axes"),
    ],
)
def test_a_mistake_is_the_same_message_on_the_command_line_and_in_the_page(
    run, tmp_path, ops, shape, message
):
    path, visitor = graph_file(tmp_path / "g.json", *ops, shape=shape), Visitor(server(tmp_path, SKIP))
    result, before = run("evaluate", path), visitor.project
    assert (result.status, result.out, result.err.startswith(f"error: {path}: {message}")) == (2, "", True)
    visitor.do("open-path", value={"path": str(path)})
    assert (f"error: {visitor.notice.removesuffix('.')}\n", visitor.project) == (result.err, before)


def test_a_misspelt_key_is_named_even_if_it_hides_the_kind_of_file():
    with pytest.raises(FusionvizError, match="unknown key 'Kernals'; did you mean 'kernels'"):
        Document("s", b'{"Kernals": []}')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[" * 66 + "]" * 66, "limit is 64"),
        ("[" + "/* " * 10**5, "ends too early"),
        ('["' + '\\"' * 10**5, "ends too early"),
    ],
    ids="123",
)
def test_tangled_json_is_refused(text, message):
    with pytest.raises(FusionvizError, match=message):
        parse_json(text.encode())


def test_too_many_ops_are_refused_wherever_they_come_from(monkeypatch, tmp_path):
    monkeypatch.setattr(state, "MAX_PAGE_OPS", 8)
    visitor = Visitor(server(tmp_path)).do(
        "generate", template="chain", value={"size": 4, "length": 9, "seed": 0}
    )
    assert "It has 9 ops, and the page takes up to 8" in visitor.notice
    monkeypatch.setattr(graph_module, "MAX_OPS", 3)
    for make in (
        lambda: generate("transformer", {"layers": 10**5}),
        lambda: fusionviz.load(WORKED / "skip/graph.json"),
    ):
        with pytest.raises(FusionvizError, match="more than 3 ops"):
            make()


def test_a_chain_of_50_000_ops_needs_no_deep_recursion(run, tmp_path):
    path = graph_file(
        tmp_path / "g", *((f"n{at + 1}", "relu", f"n{at}" if at else "x") for at in range(50_000))
    )
    assert len(run("fuse", path, "--fuser", "stream", "--json").json["kernels"]) == 50_000 // 16


def test_ten_visitors_at_once_each_get_their_own_answer(tmp_path):
    reception = server(tmp_path, SKIP)

    def visit(number):
        visitor = Visitor(reception, f"visitor {number}")
        visitor.tab.state.bench.runs.start({})
        for _ in range(number):
            visitor.do("retain", "a")
        return visitor.parts["latency"]

    with ThreadPoolExecutor(10) as pool:
        assert list(pool.map(visit, range(10))) == [169_840, 104_304] * 5


def test_a_visitors_file_cannot_name_one_of_the_servers(tmp_path):
    data = json.loads((WORKED / "skip/graph.json").read_text()) | {"source": __file__}
    (tmp_path / "g").write_text(json.dumps(data))
    assert Document(tmp_path / "g").project().graph.open_source is not None
    assert Document("g", json.dumps(data).encode()).project().graph.open_source is None
